"""Decides which call one site gets next, and what follows from its answer."""

import math
from contextlib import suppress
from itertools import takewhile
from typing import Final

from slotwise.common.batch_system import MOST_CANCELLED, BatchJob, BatchSystem, Submission
from slotwise.common.ssh import Refused
from slotwise.errors import UnreachableError
from slotwise.pilots.calls import Call, Extent, Line, World, words_of
from slotwise.pilots.customer import Customer
from slotwise.pilots.endings import YOUTH
from slotwise.pilots.facts import Hole, Order
from slotwise.pilots.health import Health, doubling
from slotwise.pilots.ledger import Ledger, Record
from slotwise.pilots.roll import Roll

SUBMISSION_PERIOD: Final = 600.0
MOST_SUBMITTED: Final = 500
"""In one call."""
MOMENT: Final = 5.0
"""For so long a plan waits for a site's answer, and a site's pilots wait to be sent."""
HOLES_LAST: Final = 90.0
MOST_OUTPUT: Final = 2000
OUTPUTS_KEPT: Final = 10
COLLECTED_AT_ONCE: Final = 20
MEASURING_TRIES: Final = 3


class Steward:
    def __init__(
        self, ledger: Ledger, prefix: str, world: World, customer: Customer, idle_timeout: float
    ) -> None:
        self.roll: Final = Roll(ledger, prefix, customer.pilots_join, idle_timeout)
        self.account: Final = self.roll.account
        self.line: Final = Line(self.account, prefix, world, ledger.folder / "calls.log")
        self.extent: Extent | None = None
        self.kept: list[str] = []
        """The folders at the site that its cleaning has left, as tasks wrote files there."""
        self._ledger: Final = ledger
        self._prefix: Final = prefix
        self._world: Final = world
        self._customer: Final = customer
        self._asked = self._looked = self._measured = -math.inf
        self._must_look = True
        """Before anything is submitted, as after a start or a submission whose answer was lost."""
        self._has_acted = False
        """Since the last look."""
        self._holes_until = 0.0
        self._failed_measures = 0

    def submission_budget(self) -> int:
        return 20 + 5 * self.account.settings.max_pilots

    def submitted_lately(self, now: float) -> int:
        account = self.account
        account.submissions = [each for each in account.submissions if each[0] > now - SUBMISSION_PERIOD]
        return sum(count for _, count in account.submissions) + len(self._unsent())

    def room(self, now: float) -> tuple[int, str]:
        """What its health and rates allow, and what holds it back if that is nothing."""
        health, line = self.account.health, self.line
        if health.silence or (line.call and now > line.since + MOMENT):
            return 0, "It does not answer."
        if now < health.paused_until:
            return 0, "It is backing off."
        if self._must_look or self.extent is None:
            return 0, "It has yet to be looked at."
        if line.call is None and not line.is_within_rate(now):
            return 0, "It has had max_calls_per_minute."
        if (left := self.submission_budget() - self.submitted_lately(now)) <= 0:
            return 0, "It has had as many submissions as it may in 10 minutes."
        if health.has_written_off and self.roll.is_full:
            return (
                0,
                "Pilots that it never confirmed count until their walltime is over, or `pilots stop`.",
            )
        if not health.is_probing:
            return min(left, MOST_SUBMITTED), ""
        probes = [each for each in self.roll.pilots.values() if each.submitted > health.failed]
        return (0, "One pilot is testing it.") if probes else (1, "")

    def holes(self, now: float) -> list[Hole] | None:
        if self.extent is None or self.extent.holes is None:
            return None
        return self.extent.holes if now < self._holes_until else []

    def prepare(self, now: float) -> bool:
        """There is demand, so learn what a plan needs. Says whether that is worth waiting for."""
        self._must_look |= any(self._has_left_young(each) for each in self.roll.pilots.values())
        if self.line.is_free(now) and not (self._unsent() or self._to_cancel(now)):
            if self.extent is None:
                self._start(self._measure(now), now)
            elif self._must_look:
                self._start(self._look(now), now)
            elif self._wants_measuring(now):
                self._start(self._measure(now), now)
        call = self.line.call
        is_learning = call and (call.verb != "query" or self._must_look) and not self.account.health.silence
        return bool(is_learning and now < self.line.since + MOMENT)

    def accept(self, order: Order, now: float) -> None:
        for tag in self._ledger.new_tags(self._prefix, order.count):
            self.roll.pilots[tag] = Record(tag, order.size, now, now, order.for_hole)

    def act(self, now: float) -> None:
        self._dismiss_strays(now)
        if self.line.is_free(now) and (call := self._next_call(now)):
            self._start(call, now)

    def _dismiss_strays(self, now: float) -> None:
        health = self.account.health
        avoids_in_vain = health.is_probing and not health.avoided(now)
        for record in list(self.roll.pilots.values()):
            if self.roll.is_leaving:
                self.roll.dismiss(record, "its site was stopped")
            elif not record.is_sent and (self._must_look or now > record.submitted + 2 * MOMENT):
                self.roll.dismiss(record, "its plan is out of date")
            elif record.avoids_hosts and record.state == "queued" and avoids_in_vain:
                self.roll.dismiss(record, "the nodes that it avoids may be tried again", only_if_queued=True)

    def _next_call(self, now: float) -> Call | None:
        account = self.account
        if dismissed := self._to_cancel(now):
            return self._cancel(dismissed, now)
        if unsent := self._unsent():
            return self._submit(unsent, now)
        if self.roll.is_leaving and account.is_used and not account.pilots:
            return self._look(now) if self._must_look or self._has_acted else self._clean()
        if self._is_output_due():
            return self._collect()
        if account.pilots and now >= self._looked + self._time_between_looks(now):
            return self._look(now)
        return None

    def _start(self, call: Call, now: float) -> None:
        def save() -> None:  # a full disk stops submissions, but not the cleaning up
            with suppress(*(() if call.verb == "submit" else (OSError,))):
                self._ledger.save()

        try:
            self.line.start(call, now, save)
        except OSError as error:
            call.fail(Refused(f"cannot write the ledger in {self._ledger.folder}: {error.strerror}"), now)

    def _has_left_young(self, record: Record) -> bool:
        """It may have died, and is not replaced before the site has been asked."""
        return record.left is not None and self._asked < record.left < (record.started or 0) + YOUTH

    def _unsent(self) -> list[Record]:
        return [each for each in self.roll.pilots.values() if not each.is_sent]

    def _note_silence(self, error: Exception, now: float) -> None:
        self.account.health.note_silence(words_of(error), now)
        self._must_look = True

    def _pace(self, share: float) -> float:
        """The seconds between calls of a kind that may take this share of the site's rate."""
        return 60 / (share * self.account.settings.max_calls_per_minute)

    def _time_between_looks(self, now: float) -> float:
        pilots = self.roll.pilots.values()
        if any(each.cancelled and each.cancelled >= self._looked for each in pilots) and self._has_acted:
            return 0
        longest = 60 if all(each.state == "running" for each in pilots) else 30
        return max(min((now - self.roll.changed) / 4, longest), self._pace(1 / 2), 1)

    def _look(self, now: float) -> Call:
        doubted = self.roll.doubted(now)

        def perform(system: BatchSystem) -> tuple[list[BatchJob], set[str]]:
            jobs = system.jobs()
            with suppress(UnreachableError):
                return jobs, system.absent(doubted) if doubted and not jobs else set()
            return jobs, set()

        def succeed(answer: tuple[list[BatchJob], set[str]], now: float) -> None:
            before = len(self.roll.pilots)
            self._looked, self._must_look, self._has_acted = now, False, False
            self._asked = self.line.since
            self.roll.hear_site(*answer, now)
            if len(self.roll.pilots) < before:
                self._measured = -math.inf

        return Call("query", perform, succeed, self._note_silence)

    def _wants_measuring(self, now: float) -> bool:
        has_queued = any(each.state == "queued" for each in self.roll.pilots.values())
        has_room = self.room(now)[0] and len(self.roll.pilots) < self.account.settings.max_pilots
        pause = max(min((now - self.roll.changed) / 4, 60), 15, self._pace(1 / 4))
        return bool(has_queued or has_room) and now >= self._measured + pause

    def _measure(self, now: float) -> Call:
        site, avoided = self.account.settings, self.account.health.avoided(now)

        def succeed(extent: Extent, now: float) -> None:
            self.extent, self.account.largest = extent, extent.largest
            self._measured, self._holes_until = now, now + HOLES_LAST
            self.account.health.note_nodes(extent.nodes)

        def fail(error: Exception, now: float) -> None:
            """A site whose nodes cannot be read may still take pilots."""
            self._note_silence(error, now)
            self._measured = now
            self._failed_measures += 1
            if self.extent is None and self._failed_measures >= MEASURING_TRIES:
                unseen = self._world.extent(site, None)
                self.extent = Extent(self.account.largest or unseen.largest, unseen.cpus)

        return Call(
            "snapshot", lambda system: self._world.extent(site, system.snapshot(), avoided), succeed, fail
        )

    def _submit(self, unsent: list[Record], now: float) -> Call:
        account, health = self.account, self.account.health
        batch = _first_run(unsent)
        tags, size, avoid = [each.tag for each in batch], batch[0].size, frozenset(health.avoided(now))
        for record in batch:
            record.is_sent, record.avoids_hosts = True, bool(avoid)
        account.is_used = True
        account.submissions.append((now, len(batch)))

        def perform(system: BatchSystem) -> dict[str, str]:
            try:
                payload = self._customer.payload(account.name, account.settings, size)
            except Exception as error:
                raise Refused(words_of(error)) from None
            return system.submit(Submission(tags, size, payload.script, payload.secrets, avoid))

        def succeed(ids: dict[str, str], now: float) -> None:
            for record in batch:
                record.id = ids.get(record.tag, "")
            self.roll.changed = self._looked = now
            self._measured, self._holes_until, self._has_acted = -math.inf, 0, True

        def fail(error: Exception, now: float) -> None:
            is_refused = isinstance(error, Refused)
            for record in (each for each in batch if each.state == "queued"):
                record.state = "unknown"
                if is_refused:
                    self.roll.pilots.pop(record.tag, None)
            if is_refused and avoid:
                health.suspects = {}  # the other nodes may not do
            outcome = "was refused" if is_refused else "got no answer"
            health.fail(f"a submission {outcome}: {words_of(error)}", batch[0].submitted, now)
            self.roll.changed, self._must_look = now, True

        return Call("submit", perform, succeed, fail, f"{_range(tags)} {size.cpus} cpus {size.seconds} s")

    def _to_cancel(self, now: float) -> list[Record]:
        return [each for each in self.roll.pilots.values() if each.dismissal and now >= each.cancel_at]

    def _cancel(self, dismissed: list[Record], now: float) -> Call:
        only_queued = all(each.only_if_queued for each in dismissed)
        batch = [each for each in dismissed if each.only_if_queued == only_queued][:MOST_CANCELLED]
        tags = [each.tag for each in batch]

        def note(now: float, is_accepted: bool) -> None:
            self.roll.changed, self._has_acted = now, True
            for record in (each for each in batch if each.dismissal and each.only_if_queued == only_queued):
                record.cancels += 1
                record.cancel_at = now + max(doubling(5, 600, record.cancels), self._pace(1 / 3))
                if is_accepted and record.cancelled is None:
                    record.cancelled = now

        def fail(error: Exception, now: float) -> None:
            note(now, False)
            self._note_silence(error, now)

        def perform(system: BatchSystem) -> None:
            system.cancel(tags, only_queued)

        return Call("cancel", perform, lambda _, now: note(now, True), fail, _range(tags))

    def _is_output_due(self) -> bool:
        account = self.account
        if self.roll.is_leaving or not account.uncollected:
            return False
        is_wanted = any(each.fault and each.tag in account.uncollected for each in account.past)
        return is_wanted or not account.pilots or len(account.uncollected) >= COLLECTED_AT_ONCE

    def _collect(self) -> Call:
        account = self.account
        tags = account.uncollected[-MOST_CANCELLED:]

        def succeed(outputs: dict[str, str], now: float) -> None:
            account.uncollected = [tag for tag in account.uncollected if tag not in tags]
            for record in account.past:
                if record.tag in tags and (record.fault or record.ending == "failed"):
                    record.output = outputs.get(record.tag, "")[-MOST_OUTPUT:]
            for record in [each for each in account.past if each.output][:-OUTPUTS_KEPT]:
                record.output = None

        return Call(
            "output",
            lambda system: system.output(tags),
            succeed,
            lambda _, now: succeed({}, now),
            _range(tags),
        )

    def _clean(self) -> Call:
        def succeed(folders: list[str], now: float) -> None:
            self.kept = folders
            self.account.is_used, self.account.uncollected, self.account.health = False, [], Health()

        return Call("clean", lambda system: system.close(clean=True), succeed, self._note_silence)


def _first_run(unsent: list[Record]) -> list[Record]:
    """Those that can go in one submission: of one size, and numbered without a gap."""
    first = _number(unsent[0])
    return [
        each
        for index, each in enumerate(takewhile(lambda each: each.size == unsent[0].size, unsent))
        if _number(each) == first + index
    ]


def _number(record: Record) -> int:
    return int(record.tag.rpartition("-")[2])


def _range(tags: list[str]) -> str:
    return tags[0] if len(tags) == 1 else f"{tags[0]} and {len(tags) - 1} more"
