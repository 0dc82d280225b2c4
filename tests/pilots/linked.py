"""A real server, hub and pilots, with the test in the place of the batch system."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.pilots.agent_args import KEY_FILE, Route
from slotwise.pilots.agent_script import agent_command
from slotwise.pilots.hub import hub_contact
from slotwise.queue import requests
from slotwise.queue.home import output_path
from slotwise.queue.requests import DemandReport
from slotwise.queue.runner import processes
from tests.queue.rig import Rig, until
from tests.testbed.components import SYSTEM_PATH, require_namespaces

CONTACT = "127.0.0.1"
_CLONE_NEWNET = 0x40000000
_CLUSTER = f"""
local.cpus = 0
pilots.contact = "{CONTACT}"
sites.none = {{kind = "slurm", max_pilots = 0}}
"""
_HUB = f"""
import sys, pathlib
from slotwise.pilots.hub import Hub
with Hub(pathlib.Path(sys.argv[1]), {CONTACT!r}, 0, pathlib.Path(sys.argv[2])):
    print(flush=True)
    sys.stdin.read()
"""
_WITH_OFFSET = """
import pathlib, sys
from slotwise.pilots import agent_args as args
true_clock = args.clock
args.clock = lambda: true_clock() + float(pathlib.Path(sys.argv[1]).read_text())
"""
_HOLDING_ENDS = """
from slotwise.pilots.agent import pilot
pilot._AFTER_SIGNAL = 3600
"""
_RUN_AGENT = 'import runpy; runpy.run_module("slotwise.pilots.agent", run_name="__main__")'


@contextmanager
def private_network():
    """This thread, and all that it starts, has only a loopback of its own."""
    require_namespaces()
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], env={"PATH": SYSTEM_PATH}, check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


class Agent(subprocess.Popen):
    def __init__(self, folder, tag, script, secrets, variables):
        self.tag, self.log = tag, folder / f"{tag}.log"
        (keys := folder / f"{tag}.secrets").mkdir()
        for name, secret in secrets.items():
            (keys / name).write_bytes(secret)
        (temporary := folder / "tmp").mkdir(exist_ok=True)
        own = {"SLOTWISE_PILOT": tag, "SLOTWISE_SECRETS": str(keys), "TMPDIR": str(temporary)}
        with self.log.open("w") as log:
            super().__init__(["sh", "-c", script], env=os.environ | own | variables, stdout=log, stderr=log)

    def ending(self):
        """Its exit status and output."""
        return self.wait(90), self.log.read_text()

    def transport_process(self):
        for pid in processes.children(self.pid):
            with suppress(OSError):
                if b"agent.transport_process" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    return pid
        return None


class PilotLauncher:
    """Sends out pilots that dial the hub whose keys are in `keys`."""

    def __init__(self, folder, contact=CONTACT):
        self.folder, self.keys, self.agents = folder, folder / "keys", []
        self.address, key = hub_contact(self.keys, contact, 0)
        self.secrets = {KEY_FILE: key}

    def send(
        self,
        secrets=None,
        variables=None,
        lease=600,
        size=None,
        probe=False,
        has_offset=False,
        holds_ends=False,
        route=None,
        installed=None,
        **site,
    ):
        """With `holds_ends`, an end that a pilot's own may have caused is held back until that comes."""
        site, table = Site("slurm", **site), PilotsTable(lease=lease)
        route, size = route or Route((self.address,)), size or Size(2, 3600)
        script = f"{site.setup}\n{agent_command(route, site, table, size, probe, installed)}"
        if has_offset:
            self.set_offset(0)
        if patches := _WITH_OFFSET * has_offset + _HOLDING_ENDS * holds_ends:
            patched = f"-c '{patches}{_RUN_AGENT}' {self.folder / 'offset'}"
            script = script.replace("-m slotwise.pilots.agent", patched)
        tag = f"test-{len(self.agents)}"
        self.agents.append(Agent(self.folder, tag, script, secrets or self.secrets, variables or {}))
        return self.agents[-1]

    def set_offset(self, seconds):
        """Puts the clock of pilots that have an offset so far ahead, as a suspension does."""
        (self.folder / "offset.new").write_text(str(seconds))
        (self.folder / "offset.new").rename(self.folder / "offset")

    def recall(self):
        for agent in self.agents:
            agent.terminate()
            agent.send_signal(signal.SIGCONT)
        for agent in self.agents:
            agent.wait(90)


class LinkedQueue(Rig, PilotLauncher):
    """The hub is a process apart from the server's own, so that the test decides when it runs."""

    def __init__(self, folder):
        Rig.__init__(self, folder)
        PilotLauncher.__init__(self, folder)
        self.start(_CLUSTER)
        self.start_hub()

    def start_hub(self):
        command = [sys.executable, "-c", _HUB, self.keys, self.home.pilot_socket]
        self.hub = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.hub.stdout.readline()

    def kill_hub(self):
        with self.hub:
            self.hub.kill()

    def member(self, agent):
        members = self.ask(requests.DemandQuery(), DemandReport).members
        return next((each for each in members if each.tag == agent.tag and each.takes_tasks), None)

    def joined(self, **options):
        agent = self.send(**options)
        until(lambda: self.member(agent) or agent.poll() is not None, "the pilot")
        assert agent.poll() is None, agent.ending()
        return agent

    def output_file(self, job, stream="out"):
        last = self.attempts(job)[-1]
        return output_path(self.home.output(os.getuid()), job, last.task, last.attempt, stream)

    def pid_in(self, name):
        return int(until(lambda: self.lines(name), name)[-1])

    def clear(self):
        """Leaves no job and no pilot."""
        self.ask(requests.Change("cancel", []), requests.Changed)
        self.recall()
        self.ask(requests.DemandQuery(ended=[agent.tag for agent in self.agents]), DemandReport)

    def close(self):
        self.clear()
        self.kill_hub()
        super().close()
