"""`pilots check`: sends a probe to each site, and says which step of a pilot's life fails there, if any.

Probes dial the service's hub if it has the same address, and otherwise a hub of the check's own.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final, TypeVar

from slotwise.common.batch_system import BatchJob, BatchSystem, Size, Submission
from slotwise.common.ssh import Refused
from slotwise.common.text import Say
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, Site
from slotwise.pilots.access import SiteAccess, hub_host
from slotwise.pilots.agent_args import PROBE_PREFIX
from slotwise.pilots.capacity import largest
from slotwise.pilots.controller import Call, SiteCalls, error_text
from slotwise.pilots.demand import Payload, setup_lines, steady_time
from slotwise.pilots.ledger import SiteRecord, factory_pid
from slotwise.pilots.runtime import LiveRuntime, log_in, require_dask, with_all_sites
from slotwise.pilots.states import SITE_ENDINGS
from slotwise.pilots.status import Checked, read_report

Answer = TypeVar("Answer")
OpenAccess = Callable[[str, Site, str], SiteAccess]
"""It takes a site's name, its settings and the prefix of its tags."""

TIME_TO_LISTEN: Final = 10.0
PROBE_SECONDS: Final = 300
TIME_TO_CLEAN: Final = 60.0
FIXES: Final = {
    "log in": "Make sure that `ssh HOST` works in this terminal. Your ~/.ssh/config applies.",
    "query": "The batch system's commands must work in a shell here or, with `ssh`, in a login shell there. "
    "A profile that starts another shell should do so only on a terminal.",
    "install": "The site's `folder` must be writable, with 100 MB free.",
    "tunnel": "If the site forbids ssh's forwarding, set `contact` in [pilots] to an address of this machine "
    "that the nodes can reach, or run Slotwise on the login node.",
    "submit": "Compare the site's partition, account, qos and options with a job that it accepts.",
    "start": "If the site is only busy, try a longer --timeout, or a partition with room.",
    "set-up": "Try the site's `setup` in a batch job. Its last command must succeed.",
    "Python": "Name a Python 3.11 or later as the site's `python`, or make it python3 in its `setup`.",
    "imports": "A stated `python` at a site without `ssh` needs this Slotwise: pip install '.[pilots]'",
    "reach": "Set `contact` in [pilots] to an address of this machine that the nodes can reach, and `port` "
    "to one that the firewalls let through.",
    "TLS": "Something else answers at that address. Check `contact` and `port` in [pilots].",
    "join": "Install the same versions of Slotwise and Dask here and at the site.",
}
_FIX_FOR_A_RELAY: Final = (
    "The nodes must reach the login node. "
    "Set the site's `relay` to a HOST:PORT that its firewall lets through."
)
_MARKS: Final = {
    "set-up": "set-up",
    "Python": "python",
    "imports": "imports",
    "reach": "reached",
    "TLS": "tls",
    "join": "joined",
}
"""By step, what a probe prints when it has passed it."""


def check_sites(
    settings: PilotSettings, only: str | None, folder: Path, timeout: float, say: Say
) -> list[Checked]:
    if settings.pilots.demand == "queue":
        require_dask()  # before anybody types a password
    folder.mkdir(0o700, parents=True, exist_ok=True)
    sites, runtime = _chosen(with_all_sites(settings, folder, say).sites, only), LiveRuntime(folder)
    results = [_log_in(name, site, folder) for name, site in sites.items()]
    reached = [each for each in results if not each.failed]
    with _site_access(settings, folder, say) as open_access, runtime.ended_by_signals():
        if reached:
            say(f"Probing {', '.join(each.site for each in reached)}, for up to {timeout:g} s.")
        probes = [_SiteCheck(each, sites[each.site], open_access, runtime) for each in reached]
        for outcome in [runtime.launch(partial(probe.run, timeout)) for probe in probes]:
            outcome.result()
    if runtime.is_ending:
        for left in filter(None, (each.left for each in results)):
            say(left)
        raise KeyboardInterrupt
    return results


def _chosen(sites: dict[str, Site], only: str | None) -> dict[str, Site]:
    if not sites:
        raise InputError("no site was discovered")
    if only is not None and only not in sites:
        raise InputError(f"there is no site {only}; choose from {', '.join(sites)}")
    return sites if only is None else {only: sites[only]}


def _log_in(name: str, site: Site, folder: Path) -> Checked:
    result = Checked(name)
    if site.ssh:
        try:
            log_in(site, folder)
            result.passed.append("log in")
        except UnreachableError as error:
            _fail(result, "log in", str(error))
    return result


@contextmanager
def _site_access(settings: PilotSettings, folder: Path, say: Say) -> Iterator[OpenAccess | None]:
    table, host = settings.pilots, hub_host(settings)
    if table.demand != "queue":
        yield None
        return
    from slotwise.pilots.hub import Hub, hub_contact

    with ExitStack() as opened:
        if _is_served(host, table.port, folder):
            hub = hub_contact(folder, host, table.port)
        else:
            own = Path(opened.enter_context(TemporaryDirectory(prefix="check-", dir=folder)))
            hub = opened.enter_context(Hub(own, host, table.port, server_socket=None)).contact

        yield lambda name, site, prefix: SiteAccess(name, site, prefix, table, folder, hub, say)


def _is_served(host: str, port: int, folder: Path) -> bool:
    """A service that is just starting is waited for, since it would want the same port."""
    deadline = time.monotonic() + TIME_TO_LISTEN
    while factory_pid(folder) and time.monotonic() < deadline:
        if served := read_report(folder).serving:
            return (hub_host(served), served.pilots.port) == (host, port)
        time.sleep(0.1)
    return False


def _fail(result: Checked, step: str, said: str) -> None:
    result.failed, result.said, result.fix = step, said.strip(), FIXES[step]


class _SiteCheck:
    """One site's probe. With no access, as for any demand but the queue's, it goes as far as the set-up."""

    def __init__(
        self, result: Checked, site: Site, open_access: OpenAccess | None, runtime: LiveRuntime
    ) -> None:
        self._result: Final = result
        self._site: Final = site
        self._runtime: Final = runtime
        prefix = f"swc{os.urandom(4).hex()}"
        self._access: Final = open_access(result.site, site, prefix) if open_access else None
        self._tag: Final = f"{prefix}-1"
        self._calls: Final = SiteCalls(SiteRecord(result.site, site), prefix, runtime)
        self._step = "query"
        self._job: BatchJob | None = None
        self._is_over = True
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
            _fail(self._result, self._step, f"{problem}\n{output}")

    def _try(self, deadline: float) -> str:
        """What stands in the way, as far as the site tells."""
        self._ask("query", lambda system: system.jobs())
        submission = self._submission(self._largest())
        self._pass("submit")
        self._is_over = False
        try:
            self._ask("submit", lambda system: system.submit(submission))
        except Refused:
            self._is_over = True
            raise
        self._pass("start")
        job = self._follow(deadline, SITE_ENDINGS | {"held"})
        if job is None:
            return "The site does not list the probe."
        state = job.state if job.state in SITE_ENDINGS | {"held"} else f"still {job.state}"
        return f"The probe's state is {state}{f' ({job.reason})' * bool(job.reason)}."

    def _pass(self, next_step: str) -> None:
        self._result.passed.append(self._step)
        self._step = next_step

    def _largest(self) -> Size:
        try:
            snapshot = self._ask("snapshot", lambda system: system.snapshot())
        except UnreachableError:  # a factory would go on without it too
            snapshot = None
        return largest(self._site, snapshot)[0]

    def _submission(self, most: Size) -> Submission:
        cpus, site = self._site.min_cpus, self._site
        seconds, memory = min(PROBE_SECONDS, most.seconds), most.memory * cpus // most.cpus
        size = Size(cpus, seconds, memory, min(site.gpus or 0, 1))
        payload = self._prepare(self._access, size) if self._access else Payload("")
        script = f"echo {PROBE_PREFIX} start\n{setup_lines(site)}echo\necho {PROBE_PREFIX} set-up\n"
        return Submission(
            [self._tag], size, script + payload.script, payload.secrets, archives=payload.archives
        )

    def _prepare(self, access: SiteAccess, size: Size) -> Payload:
        if self._site.needs_installation:
            self._pass("install")
        installed = access.install()
        if self._site.has_tunnel:
            self._pass("tunnel")
        route = access.route()
        if self._site.has_tunnel and not route.file:  # it is forbidden, and `contact` may do instead
            self._step = self._result.passed.pop()
        return access.payload(size, route, installed, probe=True)

    def _follow(self, deadline: float, until: frozenset[str], is_clearing: bool = False) -> BatchJob | None:
        began, pause = time.monotonic(), max(90 / self._site.max_calls_per_minute, 1)
        while True:
            jobs = self._ask("query", lambda system: system.jobs())
            job = next((each for each in jobs if each.tag == self._tag), None)
            self._job = job or self._job
            self._is_over = job.state in SITE_ENDINGS if job else is_clearing or self._job is not None
            wake = min(time.monotonic() + min(max(pause, (time.monotonic() - began) / 5), 30), deadline)
            if self._is_over or (job and job.state in until) or time.monotonic() >= deadline:
                return job
            while time.monotonic() < wake:
                if self._runtime.is_ending and not is_clearing:
                    return job
                time.sleep(0.1)

    def _clear_up(self) -> str:
        """Gives the probe's output."""
        tags, output, job = [self._tag], "", self._job
        try:
            if not self._is_over:
                self._ask("cancel", lambda system: system.cancel(tags))
                self._follow(time.monotonic() + TIME_TO_CLEAN, SITE_ENDINGS, is_clearing=True)
            if self._access:
                self._access.close_tunnel(waits=True)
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
        steps = list(_MARKS) if self._access else ["set-up"]
        reached = max((place + 1 for place, step in enumerate(steps) if _MARKS[step] in marks), default=0)
        result.passed += steps[:reached]
        if reached < len(steps):
            words = re.sub(rf"^{PROBE_PREFIX} (failed \S+ |\S+$)", "", output, flags=re.MULTILINE)
            lines = [line for line in words.splitlines() if line.strip()][-20:]
            has_said_why = f"{PROBE_PREFIX} failed" in output
            _fail(result, steps[reached], "\n".join(lines if has_said_why else [*lines, problem]))
            if steps[reached] in ("reach", "TLS") and self._site.has_tunnel:
                result.fix = _FIX_FOR_A_RELAY
            elif steps[reached] == "imports" and self._site.needs_installation:
                result.fix = FIXES["install"]

    def _ask(self, verb: str, perform: Callable[[BatchSystem], Answer]) -> Answer:
        outcome: Future[Answer] = Future()

        def succeed(answer: Any, now: float) -> None:
            outcome.set_result(answer)

        def fail(error: Exception, now: float) -> None:
            is_refused = isinstance(error, Refused)
            outcome.set_exception(error if is_refused else UnreachableError(error_text(error)))

        while not self._calls.is_within_rate(steady_time()):
            time.sleep(0.5)
        self._calls.count(steady_time())
        self._calls.start(Call(verb, perform, succeed, fail, self._tag), steady_time())
        while not outcome.done():
            time.sleep(0.02)
            self._calls.poll(steady_time())
        return outcome.result()
