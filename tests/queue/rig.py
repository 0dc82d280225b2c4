"""A real queue in a folder, driven through its requests."""

import os
import signal
import time
import uuid
from contextlib import suppress
from pathlib import Path

from slotwise.queue import requests
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home


def until(condition, what="the condition", seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def kill(pid, how=signal.SIGKILL):
    """Returns when the process has ended."""
    with suppress(ProcessLookupError):
        os.kill(pid, how)
    until(lambda: not is_alive(pid), f"the end of process {pid}")


class Rig:
    def __init__(self, folder, home=None):
        self.folder, self.home = folder, Home.find(home or folder / "home")
        self.connection = Connection(self.home)
        self.ask = self.connection.ask

    def start(self, cluster="[local]\ncpus = 2\n", **load):
        path = self.folder / "cluster.toml"
        path.write_text(cluster)
        return self.connection.start(requests.Load(str(path), **load))

    def request(self, script, tasks=0, held=False, environment=None, **spec):
        """A shell script, run in the folder. An array's tasks count from 1."""
        command = [b"sh", b"-c", script.encode()]
        array = [(1, tasks, 1)] if tasks else []
        described = requests.Spec(command, os.fsencode(self.folder), array=array, **spec)
        variables = {b"PATH": os.defpath.encode()} | (environment or {})
        return requests.Submit(uuid.uuid4().hex, described, variables, held=held)

    def submit(self, script, **options):
        return self.ask(self.request(script, **options), requests.Submitted).job

    def job(self, job):
        return self.ask(requests.Status([job]), requests.Listing).jobs[0]

    def jobs(self):
        return self.ask(requests.Status(), requests.Listing).jobs

    def wait(self, job, started=False):
        (found,) = self.ask(requests.Wait([job], 120, started), requests.Listing).jobs
        assert found.start if started else found.end, found
        return found

    def change(self, verb, job, *tasks):
        return self.ask(requests.Change(verb, [requests.Target(job, list(tasks))]), requests.Changed)

    def attempts(self, job):
        return self.ask(requests.ListAttempts(requests.Target(job)), requests.Attempts).ended

    def server(self):
        return self.ask(requests.Describe(), requests.Server)

    def kill_for_good(self, how=signal.SIGKILL):
        """The server, which then stays away until a request. Returns it as it was."""
        server = self.server()
        self.home.socket.unlink()  # which tells its watchdog that it was stopped
        kill(server.pid, how)
        return server

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def close(self):
        """Leaves no process."""
        if self.home.exists() and (self.connection.describe() or any(self.home.runners.iterdir())):
            self.ask(requests.Change("cancel", []), requests.Changed)
            self.ask(requests.Wait(self.ask(requests.Outstanding(), list[int]), 30), requests.Listing)
        self.connection.stop()
        self.connection.close()
