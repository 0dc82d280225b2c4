"""`SiteController`: decides which call one site's batch system gets next, and acts on its answer.

A site has one call under way at a time, within its `max_calls_per_minute`. Nothing here waits for an answer,
so a site that hangs holds up no other.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from itertools import takewhile
from typing import Any, Final, NamedTuple, Protocol

from slotwise.common.batch_system import MOST_CANCELLED, BatchJob, BatchSystem, Submission
from slotwise.common.ssh import Refused
from slotwise.common.text import listed
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import Site
from slotwise.pilots.capacity import Capacity
from slotwise.pilots.demand import DemandSource
from slotwise.pilots.ledger import Ledger, LedgerNotSaved, SiteHealth, SiteRecord, backoff
from slotwise.pilots.situation import Hole, Order
from slotwise.pilots.states import QUEUED, RUNNING, Cancellation, PilotEvent, PilotRecord
from slotwise.pilots.tracker import EARLY_FAILURE, PilotTracker

RATE_PERIOD: Final = 61.0
"""A minute with a second to spare, since a call reaches the site a little after it is counted."""
SUBMISSION_PERIOD: Final = 600.0
MOST_SUBMITTED: Final = 500
"""In one call."""
ANSWER_TIME: Final = 5.0
"""For so long a plan waits for a site's answer. Planned pilots wait twice as long to be sent."""
HOLES_LAST: Final = 90.0
SNAPSHOT_TRIES: Final = 3
MOST_OUTPUT: Final = 2000
OUTPUTS_KEPT: Final = 10
COLLECTED_AT_ONCE: Final = 20
LONGEST_ERROR: Final = 600


class Call(NamedTuple):
    verb: str
    perform: Callable[[BatchSystem], Any]
    """It runs on another thread, and must change nothing that the factory reads."""
    succeed: Callable[[Any, float], None]
    fail: Callable[[Exception, float], None]
    detail: str = ""


class Runtime(Protocol):
    """All that a factory needs of sites, threads and its log. It is live, simulated or a test's."""

    def open(self, name: str, site: Site, prefix: str) -> BatchSystem: ...

    def capacity(self, site: Site, system: BatchSystem | None, avoided: Collection[str] = ()) -> Capacity:
        """It takes the site's snapshot. With no `system`, it goes by the settings alone."""

    def launch(self, work: Callable[[], Any]) -> Future[Any]: ...

    def log_call(self, site: str, call: Call, began: float, ended: float, outcome: str) -> None: ...


class SiteCalls:
    """The calls to one site: one at a time, counted against its rate, and each in the log."""

    def __init__(self, site: SiteRecord, prefix: str, runtime: Runtime) -> None:
        self.current: Call | None = None
        self.began = 0.0
        """When the latest one did."""
        self._site: Final = site
        self._prefix: Final = prefix
        self._runtime: Final = runtime
        self._system: BatchSystem | None = None
        self._outcome: Future[Any] = Future()

    def recent(self, now: float) -> int:
        return len(self._site.calls) - bisect_right(self._site.calls, now - RATE_PERIOD)

    def is_within_rate(self, now: float) -> bool:
        return self.recent(now) < self._site.settings.max_calls_per_minute

    def is_free(self, now: float) -> bool:
        return self.current is None and now >= self._site.health.silent_until and self.is_within_rate(now)

    def count(self, now: float) -> None:
        """Comes before `start`, so that the ledger is saved between them and the rate survives a crash."""
        self._site.calls = [*(each for each in self._site.calls if each > now - RATE_PERIOD), now]

    def start(self, call: Call, now: float) -> None:
        self.current, self.began = call, now
        self._outcome = self._runtime.launch(lambda: call.perform(self._open()))

    def poll(self, now: float) -> None:
        """Acts on the answer, if it has come."""
        if self.current is None or not self._outcome.done():
            return
        call, self.current = self.current, None
        try:
            answer = self._outcome.result()
        except Exception as error:  # whatever one site does, the others go on
            self._runtime.log_call(self._site.name, call, self.began, now, f"failed: {error_text(error)}")
            call.fail(error, now)
        else:
            self._runtime.log_call(self._site.name, call, self.began, now, "ok")
            self._site.health.note_answer()
            call.succeed(answer, now)

    def _open(self) -> BatchSystem:
        if self._system is None:
            self._system = self._runtime.open(self._site.name, self._site.settings, self._prefix)
        return self._system


class Room(NamedTuple):
    """How many pilots a site's health and rates allow now."""

    pilots: int
    obstacle: str = ""
    """A sentence, if they allow none."""


class SiteController:
    """Carries out the factory's plans at one site, and keeps its tracker informed."""

    def __init__(
        self, ledger: Ledger, prefix: str, runtime: Runtime, demand: DemandSource, idle_timeout: float
    ) -> None:
        self.tracker: Final = PilotTracker(ledger, prefix, demand.pilots_join, idle_timeout)
        self.site: Final = self.tracker.site
        self.calls: Final = SiteCalls(self.site, prefix, runtime)
        self.capacity: Capacity | None = None
        self.kept_folders: list[str] = []
        """Those at the site that its cleaning has left, as tasks wrote files there."""
        self._ledger: Final = ledger
        self._prefix: Final = prefix
        self._runtime: Final = runtime
        self._demand: Final = demand
        self._query_began = self._queried = self._measured = -math.inf
        self._must_query = True
        """Before anything is submitted, as after a start or a submission whose answer was lost."""
        self._has_acted = False
        """Since the last query."""
        self._holes_until = 0.0
        self._failed_snapshots = 0

    def room(self, now: float) -> Room:
        health, calls = self.site.health, self.calls
        if health.silence or (calls.current and now > calls.began + ANSWER_TIME):
            return Room(0, "It does not answer.")
        if now < health.paused_until:
            return Room(0, "It is backing off.")
        if self._must_query or self.capacity is None:
            return Room(0, "It has yet to be looked at.")
        if calls.current is None and not calls.is_within_rate(now):
            return Room(0, "It has had max_calls_per_minute.")
        if (left := self._submissions_left(now)) <= 0:
            return Room(0, "It has had as many submissions as it may in 10 minutes.")
        if health.has_written_off and self.tracker.is_full:
            return Room(
                0, "Pilots that it never confirmed count until their walltime is over, or `pilots stop`."
            )
        if not health.is_probing:
            return Room(min(left, MOST_SUBMITTED))
        is_tested = any(each.submitted > health.failed for each in self.site.pilots.values())
        return Room(0, "One pilot is testing it.") if is_tested else Room(1)

    def holes(self, now: float) -> list[Hole] | None:
        if self.capacity is None or self.capacity.holes is None:
            return None
        return self.capacity.holes if now < self._holes_until else []

    def prepare(self, now: float) -> None:
        """There is demand, so ask the site for what a plan needs."""
        self._must_query |= any(self._has_left_early(each) for each in self.site.pilots.values())
        if not self.calls.is_free(now) or self._planned() or self._to_cancel(now):
            return
        if self.capacity is not None and self._must_query:
            self._start(self._query(now), now)
        elif self.capacity is None or self._is_snapshot_due(now):
            self._start(self._snapshot(now), now)

    def is_worth_waiting_for(self, now: float) -> bool:
        """Whether an answer should soon come that a plan ought to know."""
        call = self.calls.current
        if call is None or self.site.health.silence:
            return False
        return (call.verb != "query" or self._must_query) and now < self.calls.began + ANSWER_TIME

    def accept(self, order: Order, now: float) -> None:
        for tag in self._ledger.new_tags(self._prefix, order.count):
            record = PilotRecord(tag, order.size, submitted=now, queued_until=now, for_hole=order.for_hole)
            self.site.pilots[tag] = record

    def act(self, now: float) -> None:
        self._cancel_unwanted(now)
        if not self.calls.is_free(now):
            return
        site = self.site
        if cancelled := self._to_cancel(now):
            self._start(self._cancel(cancelled), now)
        elif planned := self._planned():
            self._start(self._submit(_one_submission(planned), now), now)
        elif self.tracker.is_draining and site.is_used and not site.pilots:
            self._start(self._query(now) if self._must_query or self._has_acted else self._clean(), now)
        elif self._is_output_due():
            self._start(self._collect(), now)
        elif site.pilots and now >= self._queried + self._time_between_queries(now):
            self._start(self._query(now), now)

    def _cancel_unwanted(self, now: float) -> None:
        health, tracker = self.site.health, self.tracker
        avoids_in_vain = health.is_probing and not health.avoided(now)
        for record in list(self.site.pilots.values()):
            if tracker.is_draining:
                tracker.cancel(record, "its site was stopped")
            elif not record.is_sent and (self._must_query or now > record.submitted + 2 * ANSWER_TIME):
                tracker.cancel(record, "its plan is out of date")
            elif avoids_in_vain and record.avoids_hosts and record.state is QUEUED:
                tracker.cancel(record, "the nodes that it avoids may be tried again", Cancellation.IF_QUEUED)

    def _start(self, call: Call, now: float) -> None:
        self.calls.count(now)
        try:
            self._ledger.save()
        except LedgerNotSaved as error:
            if call.verb == "submit":  # a full disk stops submissions, but not the cleaning up
                call.fail(Refused(str(error)), now)
                return
        self.calls.start(call, now)

    def _submissions_left(self, now: float) -> int:
        lately = sum(count for time, count in self.site.submissions if time > now - SUBMISSION_PERIOD)
        return 20 + 5 * self.site.settings.max_pilots - lately - len(self._planned())

    def _has_left_early(self, record: PilotRecord) -> bool:
        """It may have died, and is not replaced before the site has been asked."""
        return (
            record.left is not None
            and self._query_began < record.left < (record.started or 0) + EARLY_FAILURE
        )

    def _planned(self) -> list[PilotRecord]:
        return [each for each in self.site.pilots.values() if not each.is_sent]

    def _note_silence(self, error: Exception, now: float) -> None:
        self.site.health.note_silence(error_text(error), now)
        self._must_query = True

    def _interval(self, share: float) -> float:
        """The seconds between calls of a kind that may take this share of the site's rate."""
        return 60 / (share * self.site.settings.max_calls_per_minute)

    def _time_between_queries(self, now: float) -> float:
        pilots = self.site.pilots.values()
        if self._has_acted and any((each.cancel_accepted or -math.inf) >= self._queried for each in pilots):
            return 0
        longest = 60 if all(each.shown_state is RUNNING for each in pilots) else 30
        return max(min((now - self.tracker.changed) / 4, longest), self._interval(share=1 / 2), 1)

    def _query(self, now: float) -> Call:
        unconfirmed = self.tracker.unconfirmed(now)

        def perform(system: BatchSystem) -> tuple[list[BatchJob], set[str]]:
            jobs = system.jobs()
            with suppress(UnreachableError):
                return jobs, system.absent(unconfirmed) if unconfirmed and not jobs else set()
            return jobs, set()

        def succeed(answer: tuple[list[BatchJob], set[str]], now: float) -> None:
            before = len(self.site.pilots)
            self._query_began, self._queried = self.calls.began, now
            self._must_query = self._has_acted = False
            self.tracker.on_listing(*answer, now)
            if len(self.site.pilots) < before:
                self._measured = -math.inf

        return Call("query", perform, succeed, self._note_silence)

    def _is_snapshot_due(self, now: float) -> bool:
        pause = max(min((now - self.tracker.changed) / 4, 60), 15, self._interval(share=1 / 4))
        if now < self._measured + pause:
            return False
        pilots = self.site.pilots.values()
        has_room = len(pilots) < self.site.settings.max_pilots and self.room(now).pilots > 0
        return has_room or any(each.shown_state is QUEUED for each in pilots)

    def _snapshot(self, now: float) -> Call:
        settings, avoided = self.site.settings, self.site.health.avoided(now)

        def succeed(capacity: Capacity, now: float) -> None:
            self.capacity, self.site.largest = capacity, capacity.largest
            self._measured, self._holes_until = now, now + HOLES_LAST
            self.site.health.note_nodes(capacity.hosts)

        def fail(error: Exception, now: float) -> None:
            """A site whose nodes cannot be read may still take pilots."""
            self._note_silence(error, now)
            self._measured = now
            self._failed_snapshots += 1
            if self.capacity is None and self._failed_snapshots >= SNAPSHOT_TRIES:
                stated = self._runtime.capacity(settings, None)
                self.capacity = Capacity(self.site.largest or stated.largest, stated.cpus)

        return Call(
            "snapshot", lambda system: self._runtime.capacity(settings, system, avoided), succeed, fail
        )

    def _submit(self, batch: list[PilotRecord], now: float) -> Call:
        """The pilots count as sent from here on, since the ledger must say so before the site has them."""
        site, health = self.site, self.site.health
        tags, size, avoid = [each.tag for each in batch], batch[0].size, frozenset(health.avoided(now))
        for record in batch:
            record.apply(PilotEvent.SENT)
            record.avoids_hosts = bool(avoid)
        site.is_used = True
        site.submissions = [each for each in site.submissions if each[0] > now - SUBMISSION_PERIOD]
        site.submissions.append((now, len(batch)))

        def perform(system: BatchSystem) -> dict[str, str]:
            try:
                payload = self._demand.payload(site.name, site.settings, size)
            except Exception as error:
                raise Refused(error_text(error)) from None
            return system.submit(
                Submission(tags, size, payload.script, payload.secrets, avoid, payload.archives)
            )

        def succeed(ids: dict[str, str], now: float) -> None:
            for record in batch:
                record.id = ids.get(record.tag, "")
            self.tracker.changed = self._queried = now
            self._measured, self._holes_until, self._has_acted = -math.inf, 0, True

        def fail(error: Exception, now: float) -> None:
            is_refused = isinstance(error, Refused)
            for record in (each for each in batch if each.state is QUEUED):
                if is_refused:
                    del site.pilots[record.tag]
                else:
                    record.apply(PilotEvent.ANSWER_LOST)
            if is_refused and avoid:
                health.suspects = {}  # the other nodes may not do
            outcome = "was refused" if is_refused else "got no answer"
            health.fail(f"a submission {outcome}: {error_text(error)}", batch[0].submitted, now)
            self.tracker.changed, self._must_query = now, True

        return Call(
            "submit", perform, succeed, fail, f"{listed(tags, most=1)} {size.cpus} cpus {size.seconds} s"
        )

    def _to_cancel(self, now: float) -> list[PilotRecord]:
        return [each for each in self.site.pilots.values() if each.cancel_reason and now >= each.cancel_at]

    def _cancel(self, cancelled: list[PilotRecord]) -> Call:
        how = max(each.cancellation for each in cancelled)
        batch = [each for each in cancelled if each.cancellation is how][:MOST_CANCELLED]
        tags = [each.tag for each in batch]

        def note_try(now: float, is_accepted: bool) -> None:
            self.tracker.changed, self._has_acted = now, True
            for record in (each for each in batch if each.cancellation is how):
                record.cancel_tries += 1
                record.cancel_at = now + max(
                    backoff(5, 600, record.cancel_tries), self._interval(share=1 / 3)
                )
                if is_accepted and record.cancel_accepted is None:
                    record.cancel_accepted = now

        def fail(error: Exception, now: float) -> None:
            note_try(now, is_accepted=False)
            self._note_silence(error, now)

        def perform(system: BatchSystem) -> None:
            system.cancel(tags, only_queued=how is Cancellation.IF_QUEUED)

        return Call(
            "cancel", perform, lambda _, now: note_try(now, is_accepted=True), fail, listed(tags, most=1)
        )

    def _is_output_due(self) -> bool:
        site = self.site
        if self.tracker.is_draining or not site.uncollected:
            return False
        is_wanted = any(each.fault and each.tag in site.uncollected for each in site.past)
        return is_wanted or not site.pilots or len(site.uncollected) >= COLLECTED_AT_ONCE

    def _collect(self) -> Call:
        site = self.site
        tags = site.uncollected[-MOST_CANCELLED:]

        def succeed(outputs: dict[str, str], now: float) -> None:
            site.uncollected = [tag for tag in site.uncollected if tag not in tags]
            for record in site.past:
                if record.tag in tags and (record.fault or record.ending == "failed"):
                    record.output = outputs.get(record.tag, "")[-MOST_OUTPUT:]
            for record in [each for each in site.past if each.output][:-OUTPUTS_KEPT]:
                record.output = None

        def fail(error: Exception, now: float) -> None:
            succeed({}, now)

        return Call("output", lambda system: system.output(tags), succeed, fail, listed(tags, most=1))

    def _clean(self) -> Call:
        def succeed(folders: list[str], now: float) -> None:
            self.kept_folders = folders
            self.site.is_used, self.site.uncollected, self.site.health = False, [], SiteHealth()

        return Call("clean", lambda system: system.close(clean=True), succeed, self._note_silence)


def error_text(error: BaseException) -> str:
    is_foreseen = isinstance(error, InputError | UnreachableError)
    return (str(error) if is_foreseen else f"{type(error).__name__}: {error}")[:LONGEST_ERROR]


def _one_submission(planned: list[PilotRecord]) -> list[PilotRecord]:
    """The first that can go together: of one size, and numbered without a gap."""
    alike = list(takewhile(lambda each: each.size == planned[0].size, planned))
    numbers = [int(each.tag.rpartition("-")[2]) for each in alike]
    return [each for index, each in enumerate(alike) if numbers[index] == numbers[0] + index]
