"""Sends one probe to a site, and says which step of a pilot's life fails there, if any."""

import os
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Final, TypeVar

from msgspec import Struct

from slotwise.common.batch_system import BatchJob, BatchSystem, Size, Submission
from slotwise.common.ssh import Refused
from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import Site
from slotwise.pilots.agent.brief import PROBE_PREFIX
from slotwise.pilots.calls import Call, Line, words_of
from slotwise.pilots.clock import steady_time
from slotwise.pilots.customer import Payload, setting_up
from slotwise.pilots.endings import ENDINGS
from slotwise.pilots.ledger import Account
from slotwise.pilots.running import RealWorld

Answer = TypeVar("Answer")
Agent = Callable[[Site, Size], Payload]

PROBE_SECONDS: Final = 300
TIME_TO_CLEAN: Final = 60.0
FIXES: Final = {
    "log in": "Make sure that `ssh HOST` works in this terminal. Your ~/.ssh/config applies.",
    "query": "The batch system's commands must work in a shell here or, with `ssh`, in a login shell there.",
    "submit": "Compare the site's partition, account, qos and options with a job that it accepts.",
    "start": "If the site is only busy, try a longer --timeout, or a partition with room.",
    "set-up": "Try the site's `setup` in a batch job. Its last command must succeed.",
    "Python": "Name a Python 3.11 or later as the site's `python`, or make it python3 in its `setup`.",
    "imports": "Install this Slotwise for that Python: in its folder at the site, pip install '.[pilots]'",
    "reach": "Set `contact` in [pilots] to an address of this machine that the nodes can reach, and `port` "
    "to one that the firewalls let through.",
    "TLS": "Something else answers at that address. Check `contact` and `port` in [pilots].",
    "join": "Install the same versions of Slotwise and Dask here and at the site.",
}
_MARKS: Final = {"set-up": "set-up", "Python": "python", "imports": "imports"}
_MARKS.update({"reach": "reached", "TLS": "tls", "join": "joined"})


class Checked(Struct):
    site: str
    passed: list[str] = []
    failed: str | None = None
    """The step, as `FIXES` names it."""
    said: str = ""
    """By the site or the probe."""
    fix: str = ""
    host: str = ""
    left: str = ""
    """What could not be cleared up."""

    def fail(self, step: str, said: str) -> None:
        self.failed, self.said, self.fix = step, said.strip(), FIXES[step]

    def is_unreachable(self) -> bool:
        return self.failed in ("log in", "query")


class Probe:
    """With no `agent`, as for guests, it goes as far as the set-up."""

    def __init__(self, result: Checked, site: Site, agent: Agent | None, world: RealWorld) -> None:
        self._result: Final = result
        self._site: Final = site
        self._agent: Final = agent
        self._world: Final = world
        prefix = f"swc{os.urandom(4).hex()}"
        self._tag: Final = f"{prefix}-1"
        self._line: Final = Line(Account(result.site, site), prefix, world, world.folder / "calls.log")
        self._step = "query"
        self._job: BatchJob | None = None
        self._is_over = False
        """The probe is known not to be in the site's queue."""

    def run(self, timeout: float) -> None:
        try:
            problem = self._try(time.monotonic() + timeout)
        except UnreachableError as error:
            problem = str(error)
        output = "" if self._step == "query" else self._clear_up()
        if self._step == "start" and (PROBE_PREFIX in output or (self._job and self._job.start)):
            self._judge(output, problem)
        else:
            self._result.fail(self._step, f"{problem}\n{output}")

    def _try(self, deadline: float) -> str:
        """What stands in the way, as far as the site tells."""
        self._ask("query", lambda system: system.jobs())
        submission = self._submission(self._largest())
        self._pass("submit")
        try:
            self._ask("submit", lambda system: system.submit(submission))
        except Refused:
            self._is_over = True
            raise
        self._pass("start")
        job = self._follow(deadline, ENDINGS | {"held"})
        if job is None:
            return "The site does not list the probe."
        state = job.state if job.state in ENDINGS | {"held"} else f"still {job.state}"
        return f"The probe's state is {state}{f' ({job.reason})' * bool(job.reason)}."

    def _pass(self, next_step: str) -> None:
        self._result.passed.append(self._step)
        self._step = next_step

    def _largest(self) -> Size:
        try:
            snapshot = self._ask("snapshot", lambda system: system.snapshot())
        except UnreachableError:  # a factory would go on without it too
            snapshot = None
        return self._world.extent(self._site, snapshot).largest

    def _submission(self, largest: Size) -> Submission:
        cpus, site = self._site.min_cpus, self._site
        seconds, memory = min(PROBE_SECONDS, largest.seconds), largest.memory * cpus // largest.cpus
        size = Size(cpus, seconds, memory, min(site.gpus or 0, 1))
        payload = self._agent(site, size) if self._agent else Payload("")
        script = f"echo {PROBE_PREFIX} start\n{setting_up(site)}echo\necho {PROBE_PREFIX} set-up\n"
        return Submission([self._tag], size, script + payload.script, payload.secrets)

    def _follow(self, deadline: float, until: frozenset[str], is_clearing: bool = False) -> BatchJob | None:
        began, pause = time.monotonic(), max(90 / self._site.max_calls_per_minute, 1)
        while True:
            jobs = self._ask("query", lambda system: system.jobs())
            job = next((each for each in jobs if each.tag == self._tag), None)
            self._job = job or self._job
            self._is_over = job.state in ENDINGS if job else is_clearing or self._job is not None
            wake = min(time.monotonic() + min(max(pause, (time.monotonic() - began) / 5), 30), deadline)
            if self._is_over or (job and job.state in until) or time.monotonic() >= deadline:
                return job
            while time.monotonic() < wake:
                if self._world.is_ending and not is_clearing:
                    return job
                time.sleep(0.1)

    def _clear_up(self) -> str:
        """Gives the probe's output."""
        tags, output, job = [self._tag], "", self._job
        try:
            if not self._is_over:
                self._ask("cancel", lambda system: system.cancel(tags))
                self._follow(time.monotonic() + TIME_TO_CLEAN, ENDINGS, is_clearing=True)
            output = self._ask("output", lambda system: system.output(tags)).get(self._tag, "")
            self._ask("clean", lambda system: system.close(clean=True))
            problem = "" if self._is_over else "it has been cancelled, but has not ended"
        except UnreachableError as error:
            problem = str(error)
        if problem:
            self._result.left = f"The probe {self._job.id if self._job else self._tag} may remain: {problem}"
        self._job = job
        return output

    def _judge(self, output: str, problem: str) -> None:
        result = self._result
        result.passed.append("start")
        result.host = self._job.host if self._job else ""
        marks = re.findall(rf"^{PROBE_PREFIX} (\S+)$", output, re.MULTILINE)
        steps = list(_MARKS) if self._agent else ["set-up"]
        reached = max((place + 1 for place, step in enumerate(steps) if _MARKS[step] in marks), default=0)
        result.passed += steps[:reached]
        if reached < len(steps):
            words = re.sub(rf"^{PROBE_PREFIX} (failed \S+ |\S+$)", "", output, flags=re.MULTILINE)
            lines = [line for line in words.splitlines() if line.strip()][-20:]
            has_said_why = f"{PROBE_PREFIX} failed" in output
            result.fail(steps[reached], "\n".join(lines if has_said_why else [*lines, problem]))

    def _ask(self, verb: str, perform: Callable[[BatchSystem], Answer]) -> Answer:
        outcome: Future[Answer] = Future()

        def succeed(answer: Any, now: float) -> None:
            outcome.set_result(answer)

        def fail(error: Exception, now: float) -> None:
            outcome.set_exception(error if isinstance(error, Refused) else UnreachableError(words_of(error)))

        while not self._line.is_within_rate(steady_time()):
            time.sleep(0.5)
        self._line.start(Call(verb, perform, succeed, fail, self._tag), steady_time(), lambda: None)
        while not outcome.done():
            time.sleep(0.02)
            self._line.hear(steady_time())
        return outcome.result()
