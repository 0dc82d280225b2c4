"""Plays the server's part against a real runner."""

import os
import time
from pathlib import Path

from msgspec import msgpack

from slotwise.queue import sockets
from slotwise.queue.home import output_path
from slotwise.queue.messages import Began, Ended, Hello, Orders, Program, Reports, Start, Task
from slotwise.queue.runner import processes
from slotwise.queue.runner.launch import launch_runner, socket_path

PATIENCE = 30


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def is_alive(pid):
    process = processes.look_up(pid)
    return process is not None and not process.is_dead


class Driver:
    def __init__(self, home: Path, uid=None, output=None):
        self.home, self.folder, self.output = home, home / "runners", output or home / "output"
        self.id = os.urandom(6).hex()
        self.reports, self.seat, self.stream = [], 0, None
        self.folder.mkdir(mode=0o700, exist_ok=True)
        launch_runner(self.folder, self.id, self.output, uid)
        self.pid = self.connect().pid

    def connect(self):
        self.socket = sockets.connect(socket_path(self.folder, self.id))
        self.socket.settimeout(PATIENCE)
        self.stream = self.socket.makefile("rb")
        return self.receive()

    def hang_up(self):
        self.stream.close()
        self.socket.close()

    def receive(self):
        (length,) = sockets.LENGTH.unpack(self.stream.read(sockets.LENGTH.size))
        message = msgpack.decode(self.stream.read(length), type=Hello | Reports)
        news = message.unheard if isinstance(message, Hello) else message
        self.reports[news.first - 1 :] = news.reports
        return message

    def send(self, *orders, heard=0):
        self.socket.sendall(sockets.frame(Orders(heard, list(orders))))

    def start(self, *lines, command=(), window=PATIENCE, variables=(), **settings):
        """The job is numbered as the seat is, and the tasks from 0."""
        self.seat += 1
        settings = {"directory": bytes(self.home)} | settings
        environment = {b"PATH": b"/usr/bin:/bin"} | dict(variables)
        program = Program(self.seat, list(map(os.fsencode, command)), environment=environment, **settings)
        tasks = [Task(number, 1, os.fsencode(line)) for number, line in enumerate(lines or [""])]
        self.send(Start(self.seat, program, tasks, window))
        return self.seat

    def wait(self, kind, seat, task=None):
        seen = 0
        while True:
            for report in self.reports[seen:]:
                if isinstance(report, kind) and report.seat == seat and task in (None, _task(report)):
                    return report
            seen = len(self.reports)
            self.receive()

    def run(self, *lines, **settings):
        return self.wait(Ended, self.start(*lines, **settings), max(len(lines) - 1, 0))

    def printed(self, seat, task=0, stream="out"):
        path = output_path(self.output, seat, task, 1, stream)
        return path.read_text() if path.exists() else ""

    def pid_in(self, name):
        path = self.home / name
        return int(eventually(lambda: path.exists() and path.read_text()))


def _task(report):
    return report.task if isinstance(report, Began | Ended) else None


def fill(disk):
    ballast = disk / "ballast"
    with ballast.open("wb", buffering=0) as file:
        file.write(bytes(2 << 20))
    return ballast
