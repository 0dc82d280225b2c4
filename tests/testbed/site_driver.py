"""Drives a BatchSystem that lives in a sandbox, as one of its users. Calls and answers cross as pickles."""

import itertools
import pickle
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from slotwise.common.batch_system import Size, Submission
from slotwise.formats.settings.pilots import Site
from tests.testbed.sandbox import wait_for

SERVE = """
import pathlib, pickle, sys
from slotwise.pilots.capacity import holes, largest
from slotwise.pilots.runtime import open_site
name, site, factory = pickle.load(sys.stdin.buffer)
system = open_site(name, site, factory, pathlib.Path.home() / ("a long name " * 12) / factory)

def room():
    snapshot = system.snapshot()
    return *largest(site, snapshot), snapshot and holes(site, snapshot)

system.room = room
while sys.stdin.buffer.peek(1):
    method, arguments = pickle.load(sys.stdin.buffer)
    try:
        answer = getattr(system, method)(*arguments)
    except Exception as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
"""
SMALL = Size(1, 600, 100)
_factories = (f"f{number}" for number in itertools.count())


@contextmanager
def drivers(grid):
    """Gives a function that opens a site, by default for a new factory. Their pilots end with the context."""
    with ExitStack() as stack:

        def open_driver(kind, user="alice", env=None, factory=None, name="site", **settings):
            variables = [f"{key}={value}" for key, value in (env or {}).items()]
            command = [*grid.sandbox.inside(user), *variables, sys.executable, "-c", SERVE]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={})
            stack.enter_context(process)
            return Driver(process, name, Site(kind, **settings), factory or next(_factories))

        yield open_driver
    for user in ("alice", "bob") if grid.slurm else ():
        grid.run("scancel", "--user", user)
    if grid.has_htcondor:
        grid.run("condor_rm", "-all", check=False)


class Driver:
    """Snapshots cannot be pickled, so `room()` gives the largest pilot, the site's cpus and the holes."""

    def __init__(self, process, name, site, factory):
        self._process, self.site, self.factory = process, site, factory
        self._numbers = itertools.count(1)
        self._send((name, site, factory))

    def __getattr__(self, method):
        def call(*arguments):
            self._send((method, arguments))
            answer = pickle.load(self._process.stdout)
            if isinstance(answer, Exception):
                raise answer
            return answer

        return call

    def start(self, count=1, script="exec sleep 1000", size=SMALL, **more):
        """The ids of new pilots, by tag."""
        tags = [f"{self.factory}-{next(self._numbers)}" for _ in range(count)]
        return self.submit(Submission(tags, size, script, **more))

    def states(self):
        return {job.tag: job.state for job in self.jobs()}

    def wait(self, tag, *states):
        found = wait_for(lambda: [j for j in self.jobs() if j.tag == tag and j.state in states], f"{states}")
        return found[0]

    def _send(self, value):
        pickle.dump(value, self._process.stdin)
        self._process.stdin.flush()
