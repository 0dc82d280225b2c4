"""Queries to a pool's collector and schedds, through HTCondor's Python bindings, which only this imports.

Each query runs in a process of its own, which is ended when its time is up. The bindings keep the
interpreter's lock while they wait, and give a hung schedd 20 s for each message whatever the settings,
so threads can neither overlap nor limit them.
"""

import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from typing import Any, Final

from slotwise.errors import InputError, UnreachableError
from slotwise.htcondor.ads import GLUE_SETTINGS, Ad, NoAnswer, plain_ads, text

try:
    with warnings.catch_warnings(action="ignore"):  # of a missing config, which a query may yet name
        import classad2
        import htcondor2
except ModuleNotFoundError:
    raise InputError("HTCondor needs its Python bindings: pip install htcondor") from None

AT_ONCE: Final = 16

_LOCATION: Final = ["Name", "MyAddress", "CondorVersion"]
_SCHEDD_ATTRIBUTES: Final = [*_LOCATION, "TotalIdleJobs", "TotalRunningJobs", *GLUE_SETTINGS]
_SAMPLE: Final = 300


@dataclass(frozen=True)
class Collector:
    """A pool's collector, through which its other daemons are found."""

    address: str = ""
    """HOST[:PORT]. With none, it is the one in HTCondor's configuration."""
    timeout: int = 20
    """The seconds that each daemon has for its whole answer."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """CONDOR_CONFIG and _CONDOR_ settings, for these queries alone."""

    def find_daemons(self) -> tuple[list[Ad], list[Ad]]:
        """The collectors, and the schedds by name."""

        def query() -> tuple[list[Ad], list[Ad]]:
            schedds = sorted(self._ads("Schedd", _SCHEDD_ATTRIBUTES), key=lambda ad: text(ad, "Name"))
            return self._ads("Collector", _LOCATION), schedds

        collectors, schedds = self._required(*self._run([query]))
        return collectors, schedds

    def slots_and_jobs(
        self, names: list[str], schedds: list[Ad], jobs_of: Callable[[Ad], list[Ad]], constraint: str = "true"
    ) -> tuple[list[Ad], list[tuple[Ad, list[Ad] | NoAnswer]]]:
        """These attributes of the slots that meet the constraint, and each schedd with its jobs."""
        of_slots = partial(self._ads, "Startd", names, constraint)
        slots, *queues = self._run([of_slots, *(partial(jobs_of, schedd) for schedd in schedds)])
        return self._required(slots), list(zip(schedds, queues, strict=True))

    def _ads(self, kind: str, names: list[str], constraint: str = "true") -> list[Ad]:
        collector = htcondor2.Collector(self.address or None)
        return plain_ads(collector.query(htcondor2.AdType[kind], constraint, names), names)

    def _run(self, queries: Sequence[Callable[[], object]]) -> list[Any]:
        return call_all([partial(self._configured, query) for query in queries], self.timeout)

    def _configured(self, query: Callable[[], object]) -> object:
        """In the query's own process, so the caller's settings stay as they are."""
        if self.environment:
            os.environ.update(self.environment)
            htcondor2.reload_config()
        return query()

    def _required(self, answer: Any) -> Any:
        if isinstance(answer, NoAnswer):
            collector = f"the collector {self.address}".rstrip()
            raise UnreachableError(f"HTCondor: {collector} did not answer: {answer.cause}")
        return answer


def schedd_at(schedd: Ad) -> Any:
    """The bindings' handle for the schedd of this ad."""
    return htcondor2.Schedd(classad2.ClassAd({name: text(schedd, name) for name in _LOCATION}))


def job_ads(schedd: Ad, names: list[str], may_group: bool) -> list[Ad]:
    """The jobs with their ids and hold reasons, or groups of equal ones where that is quicker."""
    query = schedd_at(schedd).query
    if may_group and _is_worth_grouping(plain_ads(query(projection=names, limit=_SAMPLE), names)):
        return job_groups(schedd, names)
    names = [*names, "ClusterId", "ProcId", "HoldReason"]
    return plain_ads(query(projection=names), names)


def job_groups(schedd: Ad, names: list[str], constraint: str = "true") -> list[Ad]:
    """An ad with JobCount and JobIds for each group of jobs that are equal in these attributes."""
    # A schedd tests the constraint on each group, which has only the attributes that were asked for.
    tested = classad2.ClassAd().externalRefs(classad2.ExprTree(constraint))
    groups = schedd_at(schedd).query(constraint, [*names, *tested], opts=htcondor2.QueryOpt.GroupBy)
    return plain_ads(groups, [*names, "JobCount", "JobIds"])


def _is_worth_grouping(sample: list[Ad]) -> bool:
    """A schedd takes twice as long to send a group as to send a job."""
    return len(sample) == _SAMPLE and len({tuple(ad.items()) for ad in sample}) < _SAMPLE * 0.9


def call_all(functions: Sequence[Callable[[], object]], seconds: int) -> list[Any]:
    """What each returns, or NoAnswer. They run side by side, and each has so many seconds."""
    results: list[Any] = [None] * len(functions)
    waiting = deque(enumerate(functions))
    running: dict[int, _Call] = {}
    try:
        while waiting or running:
            while waiting and len(running) < AT_ONCE:
                index, function = waiting.popleft()
                running[index] = _Call(function, seconds)
            first_deadline = min(call.deadline for call in running.values())
            ready = wait([call.pipe for call in running.values()], first_deadline - time.monotonic())
            for index, call in list(running.items()):
                if call.pipe in ready or call.deadline <= time.monotonic():
                    results[index] = running.pop(index).result()
    finally:
        for call in running.values():
            call.end()
    return results


class _Call:
    def __init__(self, function: Callable[[], object], seconds: int) -> None:
        context = get_context("fork")
        self.pipe, far_end = context.Pipe(duplex=False)
        self._process = context.Process(target=_answer, args=(function, far_end))
        self._process.start()
        far_end.close()
        self._seconds = seconds
        self.deadline = time.monotonic() + seconds

    def result(self) -> object:
        try:
            return self.pipe.recv() if self.pipe.poll() else NoAnswer(f"no answer in {self._seconds} s")
        except (EOFError, OSError):
            return NoAnswer("the bindings crashed")
        finally:
            self.end()

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _answer(function: Callable[[], object], pipe: Connection) -> None:
    try:
        pipe.send(function())
    except (Exception, KeyboardInterrupt) as error:
        pipe.send(NoAnswer(str(error).rstrip(".") or type(error).__name__))


def on_one_line(expression: str) -> str | None:
    """The same without comments or line breaks. None if it is no ClassAd expression."""
    try:
        return str(classad2.ClassAd(f"[c = ({expression}\n)]").lookup("c"))
    except classad2.ClassAdException:
        return None
