"""The hub with real Dask, and the test in the place of the server."""

import http.client
import socket
import stat
import subprocess
from urllib.parse import urlsplit

import dask.config
import psutil
import pytest
from msgspec import msgpack

from slotwise import InputError, UnreachableError
from slotwise.pilots.agent_args import KEY_FILE, Route
from slotwise.pilots.hub import Hub, HubError, hub_contact
from slotwise.queue import sockets as wire
from slotwise.queue.messages import Join, Orders
from tests.pilots.linked import CONTACT, PilotLauncher, private_network
from tests.queue.rig import kill, until
from tests.testbed.components import SYSTEM_PATH

STEPS = ["python", "imports", "reached", "tls", "joined"]
LAX = {
    "distributed.scheduler.preload": ["raise SystemExit"],
    "distributed.worker.preload": ["raise SystemExit"],
    "distributed.comm.require-encryption": False,
}


@pytest.fixture(scope="module", autouse=True)
def network():
    with private_network():
        yield


@pytest.fixture
def launcher(tmp_path):
    made = PilotLauncher(tmp_path)
    yield made
    made.recall()


@pytest.fixture
def server(tmp_path):
    with wire.listen(tmp_path / "socket") as listener:
        listener.settimeout(90)
        yield listener


@pytest.fixture
def hub(launcher):
    with dask.config.set(LAX), Hub(launcher.keys, CONTACT, 0, launcher.folder / "socket") as made:
        yield made


def accept(server):
    """The connection, and the `Join` that opens it."""
    connection, _ = server.accept()
    connection.settimeout(90)
    with connection.makefile("rb") as stream:
        return connection, msgpack.decode(stream.read(*wire.LENGTH.unpack(stream.read(4))), type=Join)


def listeners(pid=None):
    sockets = psutil.Process(pid).net_connections("inet")
    return {tuple(each.laddr) for each in sockets if each.status == "LISTEN"}


def http_status(address, path):
    """None if it does not speak HTTP."""
    connection = http.client.HTTPConnection(*address, timeout=60)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except (ConnectionError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def probe_lines(launcher, **options):
    code, output = launcher.send(probe=True, **options).ending()
    return code, [line.removeprefix("slotwise-probe: ") for line in output.splitlines()]


def test_keys_and_port_are_private_and_kept(tmp_path):
    first = hub_contact(folder := tmp_path / "keys", CONTACT, 0)
    assert hub_contact(folder, CONTACT, 0) == first
    assert hub_contact(folder, "::1", 4321) == ("tls://[::1]:4321", first[1])
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600, 0o600]


def test_a_port_that_pilots_may_dial_is_not_given_up(launcher):
    port = urlsplit(launcher.address).port
    with socket.create_server((CONTACT, port)):
        for stated in (0, port):
            with pytest.raises(UnreachableError, match=f"port {port} of {CONTACT}.* is taken"):
                Hub(launcher.keys, CONTACT, stated, None)
        assert Hub(launcher.keys, CONTACT, 0, None, may_move=True).contact.address != launcher.address


def test_a_contact_that_is_not_this_machine_and_a_spoilt_key_are_named(launcher):
    with pytest.raises(InputError, match="`contact`"):
        Hub(launcher.keys, "192.0.2.1", 0, None)
    (launcher.keys / "pilot.pem").write_text("spoilt")
    with pytest.raises(InputError, match=r"pilot\.pem: this is no key"), Hub(launcher.keys, CONTACT, 0, None):
        pass


def test_only_tls_is_served_and_nothing_else_listens(tmp_path, server):
    launcher = PilotLauncher(tmp_path, "127.0.0.7")
    with dask.config.set(LAX), Hub(launcher.keys, "127.0.0.7", 0, tmp_path / "socket"):
        agent = launcher.send()
        with accept(server)[0]:
            contact = ("127.0.0.7", urlsplit(launcher.address).port)
            assert (listeners(), listeners(agent.pid), listeners(agent.transport_process())) == (
                {contact},
                set(),
                set(),
            )
            assert http_status(contact, "/health") is None
            launcher.recall()


def test_each_session_has_a_connection_and_leaves_nothing(launcher, server, hub, capfd):
    agent = launcher.send()
    connection, first = accept(server)
    connection.close()
    connection, second = accept(server)
    with connection:
        kill(agent.transport_process())
        while connection.recv(1000):
            pass
    connection, third = accept(server)
    with connection:
        connection.sendall(wire.frame(Orders(0, retire=True)))
    assert first.hello.runner == second.hello.runner == third.hello.runner
    assert agent.ending()[0] == 0
    until(lambda: not hub._sessions)
    assert capfd.readouterr() == ("", "")


def test_a_probe_tells_each_step(launcher, hub):
    assert probe_lines(launcher) == (0, STEPS)


def test_a_probe_names_the_step_that_fails(launcher):
    code, (line,) = probe_lines(launcher, python="~/no such/python")
    assert (code, line.startswith("failed python: "), "~" in line) == (1, True, False)
    (launcher.folder / "distributed.py").write_text("raise ImportError('it is not here')")
    code, (*passed, line) = probe_lines(launcher, setup=f"export PYTHONPATH={launcher.folder}:$PYTHONPATH")
    assert (code, passed) == (1, STEPS[:1])
    assert line.startswith("failed imports: ")
    assert "it is not here" in line
    refused = f"failed reached: cannot reach {launcher.address}: connection refused"
    assert probe_lines(launcher) == (1, [*STEPS[:2], refused])


def test_a_pilot_takes_the_address_that_answers_and_finds_a_relay_that_has_moved(launcher, hub):
    dead, file = ("tls://127.0.0.9:9", "tls://192.0.2.1:9"), launcher.folder / "relay"
    assert probe_lines(launcher, route=Route((*dead, launcher.address))) == (0, STEPS)
    code, lines = probe_lines(launcher, route=Route(dead, str(file)))
    assert (code, [each in lines[-1] for each in dead]) == (1, [True, True])
    file.write_text(launcher.address)
    assert probe_lines(launcher, route=Route(dead, str(file))) == (0, STEPS)


def test_a_pilot_with_another_key_is_refused(launcher, hub):
    secrets = {KEY_FILE: hub_contact(launcher.folder / "other", CONTACT, 0).key}
    code, output = launcher.send(secrets=secrets).ending()
    assert (code, "the hub has another key" in output, hub._sessions) == (1, True, set())


def test_a_pilot_of_another_version_says_so(launcher, hub, monkeypatch):
    monkeypatch.setattr("slotwise.pilots.hub.VERSIONS", "Slotwise 9 with Dask 8")
    code, output = launcher.send().ending()
    assert (code, "the server has Slotwise 9 with Dask 8" in output) == (1, True)


def test_a_pilot_that_never_reaches_the_hub_gives_up_and_says_why(launcher):
    agent, ahead = launcher.send(has_offset=True), iter(range(100_000))
    until(lambda: launcher.set_offset(next(ahead) / 4) or agent.poll() is not None)
    code, output = agent.ending()
    assert (code, "connection refused" in output) == (1, True)


def test_the_hub_looks_up_no_route_to_the_outside(launcher, monkeypatch):
    asked = set()
    connect = socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda self, to: asked.add(to[0]) or connect(self, to))
    with Hub(launcher.keys, CONTACT, 0, None):
        assert asked <= {CONTACT}


def address(verb, host):
    subprocess.run(["ip", "addr", verb, f"{host}/32", "dev", "lo"], env={"PATH": SYSTEM_PATH}, check=True)


def test_the_hub_serves_again_after_its_address_was_lost_with_all_connections(tmp_path, server):
    address("add", host := "10.9.9.1")
    launcher = PilotLauncher(tmp_path, host)
    with Hub(launcher.keys, host, 0, tmp_path / "socket") as hub:
        launcher.send()
        connection, first = accept(server)
        carrier = launcher.agents[0].transport_process()
        address("del", host)
        for comm in list(hub._sessions):  # as TCP's time-outs do in the end
            comm.stream.io_loop.add_callback(comm.abort)
        with connection:
            while connection.recv(1000):
                pass
        kill(carrier)  # unless it has noticed, and ended
        address("add", host)
        connection, second = accept(server)
        with connection:
            connection.sendall(wire.frame(Orders(0, retire=True)))
        assert (first.hello.runner, launcher.agents[0].ending()[0]) == (second.hello.runner, 0)
        hub.check()


def failure_of(hub):
    try:
        hub.check()
    except HubError as error:
        return str(error)
    return None


def test_a_contact_that_moves_to_another_address_is_noticed(launcher, monkeypatch):
    answers = iter([{CONTACT}, set(), {CONTACT}, {"127.0.0.9"}])
    monkeypatch.setattr("slotwise.pilots.hub.own_addresses", lambda _: next(answers))
    monkeypatch.setattr("slotwise.pilots.hub.CONTACT_PERIOD", 0)
    with Hub(launcher.keys, CONTACT, 0, None) as hub:
        assert "new address, 127.0.0.9" in until(lambda: failure_of(hub))
