"""The relay as a process, with the test in the place of ssh, the hub and the pilots."""

import ast
import json
import os
import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from slotwise.pilots import relay
from tests.pilots.linked import private_network

NAME = b"slotwise-0123456789abcdef"
PYTHON = os.environ.get("SLOTWISE_TEST_OLD_PYTHON", sys.executable)


class Relay(subprocess.Popen):
    def __init__(self, folder, name, host="127.0.0.1", port=0):
        pipe = subprocess.PIPE
        super().__init__([PYTHON, "-I", "-S", relay.__file__], 0, stdin=pipe, stdout=pipe, stderr=pipe)
        self.forwarded = folder / name / "hub"
        settings = {"host": host, "port": port, "name": NAME.decode(), "forwarded": str(self.forwarded)}
        self.stdin.write(json.dumps(settings | {"file": str(folder / "relay")}).encode() + b"\n")
        self.addresses = self.stdout.readline().decode().split()[1:]

    def dial(self):
        return socket.create_connection(("127.0.0.1", int(self.addresses[0].rpartition(":")[2])), 60)


@pytest.fixture(autouse=True)
def network():
    with private_network():
        yield


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("r")  # a socket's path must be short


@pytest.fixture
def running(folder):
    with Relay(folder, "one") as process, socket.socket(socket.AF_UNIX) as hub:
        hub.bind(str(process.forwarded))
        hub.listen()
        hub.settimeout(60)
        yield process, hub


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def test_it_is_written_for_the_oldest_python_of_a_login_node():
    tree = ast.parse(Path(relay.__file__).read_text(), feature_version=(3, 6))
    imported = {each.names[0].name for each in ast.walk(tree) if isinstance(each, ast.Import)}
    imported |= {each.module for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)}
    assert imported <= sys.stdlib_module_names


@pytest.mark.parametrize("seed", range(3))
def test_pilots_bytes_arrive_whole_both_ways_even_if_the_reader_is_late(running, seed):
    (process, hub), dice = running, random.Random(seed)
    up, down = (b"\x16" + NAME + dice.randbytes(dice.randrange(3_000_000)) for _ in range(2))
    with process.dial() as pilot, ThreadPoolExecutor() as pool:
        pilot.sendall(up[:9])
        sending = pool.submit(pilot.sendall, up[9:])
        with hub.accept()[0] as served:
            answering = pool.submit(served.sendall, down)
            with served.makefile("rb") as stream:
                assert stream.read(len(up)) == up
            hearing = pool.submit(read_all, pilot)
            sending.result()
            answering.result()
        assert hearing.result() == down


def test_only_those_who_give_the_pilots_name_are_passed_on(running):
    process, hub = running
    with process.dial() as silent, process.dial() as stranger, process.dial() as pilot:
        silent.sendall(b"GET / HTTP/1.0\r\n\r\n")
        stranger.sendall(bytes(4096) + NAME)
        assert stranger.recv(1) == b""
        pilot.sendall(NAME)
        with hub.accept()[0] as served:
            assert served.recv(100) == NAME
        hub.setblocking(False)
        with pytest.raises(BlockingIOError):
            hub.accept()


def test_it_outlives_a_tunnel_that_is_not_there_and_ends_with_the_factory(folder):
    with Relay(folder, "one") as process:
        with process.dial() as pilot:
            pilot.sendall(NAME)
            assert pilot.recv(1) == b""
        process.stdin.write(b"\n")
        assert process.stdout.read(1) == b"\n"
    assert (process.returncode, [each.name for each in folder.iterdir()]) == (0, ["relay"])


def test_a_new_one_ends_the_one_that_ssh_left_behind_and_takes_its_port(folder):
    with Relay(folder, "one", host="") as first, Relay(folder, "two", host="") as second:
        assert (first.wait(60), first.forwarded.parent.exists()) == (0, False)
        assert second.addresses == first.addresses == (folder / "relay").read_text().split()


def test_a_port_that_is_taken_is_given_up_unless_it_is_stated(folder):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        (folder / "relay").write_text(f"tls://127.0.0.1:{port}")
        with Relay(folder, "one", port=port) as stated:
            assert f"port {port} is taken" in stated.stderr.read().decode()
        with Relay(folder, "two") as moved:
            assert moved.addresses == (folder / "relay").read_text().split() != [f"tls://127.0.0.1:{port}"]
