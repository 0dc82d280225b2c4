"""What is known of one site's pilots, from the site's word, their own links and the clock.

A pilot counts against the limits until there is evidence that it has ended, and an empty list is none:
sites give those when they are unwell. It then takes the pilot's own leaving, or the end of its time.
"""

from typing import Final

from slotwise.common.batch_system import BatchJob, Size
from slotwise.pilots.endings import ENDINGS, FINAL_ENDINGS, INFANCY, VANISHED, YOUTH, fault_in
from slotwise.pilots.facts import Pilot
from slotwise.pilots.health import doubling
from slotwise.pilots.ledger import Ledger, Record
from slotwise.queue.supply import Member, Supply

MOST_PAST: Final = 100
MOST_UNCOLLECTED: Final = 1000
TIME_TO_JOIN: Final = 900.0
"""Seconds from a pilot's start, which its set-up has to fit in."""
TIME_TO_EXIT: Final = 120.0
OVERTIME: Final = 300.0
"""So long after its walltime, a pilot that its site does not list must be over."""
PATIENCE: Final = 300.0
"""For which a pilot may be missing."""
SHORT_PATIENCE: Final = 30.0
"""For one that the site never confirmed, or leaves out of a list of others."""
TIME_TO_ARRIVE: Final = 20.0
"""For a submission that got no answer. It is less than SHORT_PATIENCE, so that asking precedes cancelling."""
USUAL_WALLTIME: Final = 4 * 3600
_UNLISTED: Final = "the site does not list it"


class Roll:
    def __init__(self, ledger: Ledger, prefix: str, pilots_join: bool, idle_timeout: float) -> None:
        self.account: Final = ledger.entries.accounts[prefix]
        self.pilots: Final = self.account.pilots
        self.is_leaving = False
        """All that the factory has at the site is to go."""
        self.is_full = False
        """The limits leave no room for a pilot to test the site with."""
        self.members: dict[str, Member] = {}
        """Those whose own links show that they live."""
        self._described: dict[str, Member] = {}
        """Also those that a customer only supposes to be at work."""
        self.untold: Final = {each.tag for each in self.account.past if each.ending in FINAL_ENDINGS}
        """Endings that the customer has yet to hear of."""
        self.changed = 0.0
        """When something last happened that makes more changes likely."""
        self._ledger: Final = ledger
        self._prefix: Final = prefix
        self._pilots_join: Final = pilots_join
        self._idle_timeout: Final = idle_timeout
        self._black_holes: Final[dict[str, str]] = {}
        for record in list(self.pilots.values()):
            if not record.is_sent:
                del self.pilots[record.tag]
            elif not record.id and record.state == "queued":
                record.state = "unknown"

    def doubted(self, now: float) -> list[str]:
        """Those that the site never confirmed, and has had time to take in."""
        return [
            tag
            for tag, each in self.pilots.items()
            if each.missing and now >= each.missing + TIME_TO_ARRIVE
            if not (each.id or each.started or each.cancelled)
        ]

    def hear_site(self, jobs: list[BatchJob], absent: set[str], now: float) -> None:
        """`absent` are those of `doubted` that a second source lacks too."""
        listed = {job.tag: job for job in sorted(jobs, key=lambda job: job.state not in ENDINGS)}
        for job in listed.values():
            self._ledger.note_tag(job.tag)
            if job.state not in ENDINGS:
                self._note_alive(self.pilots.get(job.tag) or self._adopt(job.tag, now), job, now)
        self.account.health.has_written_off &= not listed
        is_doubted = not listed and any(each.id for each in self.pilots.values())
        for record in [each for each in self.pilots.values() if each.is_sent]:
            if (found := listed.get(record.tag)) is None:
                self._note_missing(record, record.tag in absent, bool(listed), is_doubted, now)
            elif found.state in ENDINGS and not self._is_in_touch(record.tag):
                self._note_ending(record, found, now)
        over = (tag for tag, job in listed.items() if job.state in FINAL_ENDINGS and tag not in self.pilots)
        self.untold.update(tag for tag in over if tag in self.members)

    def hear_customer(self, supply: Supply, known_since: float, now: float) -> None:
        """The customer has answered without a break since `known_since`."""
        were = {tag: each.takes_tasks for tag, each in self.members.items()}
        self._described = {each.tag: each for each in supply.members if self._owns(each.tag)}
        self.members = self._described if self._pilots_join else {}
        if were != {tag: each.takes_tasks for tag, each in self.members.items()}:
            self.changed = now
        for tag in self.members.keys() - self.pilots.keys():
            if self._is_in_touch(tag) or not self._in_past(tag):
                self._adopt(tag, now)
        for record in self.pilots.values():
            if record.tag in self.members:
                self._note_member(record, now)
            elif self._pilots_join:
                self._note_absence(record, known_since, now)
        self._black_holes.update({tag: host for tag, host in supply.black_holes.items() if self._owns(tag)})
        self._blame_black_holes(now)

    def pass_time(self, now: float) -> None:
        for record in list(self.pilots.values()):
            is_lost = record.missing is not None and now >= record.missing + SHORT_PATIENCE
            begun = record.started or ((record.seen or record.submitted) if is_lost else None)
            if begun is None or record.tag in self.members:
                continue
            if now <= max(begun + record.size.seconds, record.seen or 0) + OVERTIME:
                continue
            if self._pilots_join and not (record.id or record.started):
                record.waited = now  # it would have joined, had it run
            if record.started or record.cancelled:
                self._end(record, VANISHED, now, now)
            else:  # it may still be queued
                self.dismiss(record, _UNLISTED, only_if_queued=True)

    def dismiss(self, record: Record, why: str, only_if_queued: bool = False) -> None:
        if not record.is_sent:
            del self.pilots[record.tag]
        elif not record.dismissal or (record.only_if_queued and not only_if_queued):
            _repeal(record)
            record.dismissal, record.only_if_queued = why, only_if_queued

    def at_once(self, room: int) -> int:
        """The last place is kept until the site has confirmed a pilot.

        If an answer is lost, a pilot in that place shows whether the site's empty list is true.
        """
        records = self.pilots.values()
        are_given_up = self.account.health.has_written_off or all(each.dismissal for each in records)
        is_only_hope = room == 1 and are_given_up
        return room if is_only_hope or any(each.id for each in records) else max(room - 1, 0)

    def as_pilot(self, record: Record) -> Pilot:
        is_going = bool(record.dismissal or record.left)
        facts = (record.for_hole, record.state, record.started, record.ended, is_going)
        member = self._described.get(record.tag)
        return Pilot(record.tag, self.account.name, record.size, record.submitted, *facts, member)

    def _owns(self, tag: str) -> bool:
        return tag.rpartition("-")[0] == self._prefix

    def _is_in_touch(self, tag: str) -> bool:
        return tag in self.members and self.members[tag].takes_tasks

    def _in_past(self, tag: str) -> Record | None:
        return next((each for each in self.account.past if each.tag == tag), None)

    def _adopt(self, tag: str, now: float) -> Record:
        """One that was taken to have ended, or that the ledger lacks, which may be as large as any."""
        account, site = self.account, self.account.settings
        if record := self._in_past(tag):
            account.past.remove(record)
            self._ledger.charge(account.name, -record.cost)
            record.ended, record.ending, record.cost, record.cancelled = None, "", 0, None
        else:
            size = account.largest or Size(site.cpus or 1, site.walltime or USUAL_WALLTIME)
            record = Record(tag, size, now, now, is_sent=True)
        self._ledger.note_tag(tag)
        self.untold.discard(tag)
        self.pilots[tag], record.state, account.is_used = record, "unknown", True
        return record

    def _note_alive(self, record: Record, job: BatchJob, now: float) -> None:
        before = record.state
        record.id, record.reason, record.seen, record.missing = job.id, job.reason, now, None
        if job.state == "running" or record.tag in self.members:
            self._note_running(record, job, now)
        elif job.state == "held":
            record.state = "unknown"
            self._condemn(record, "was held", now)
        elif job.state == "queued" and record.started is None:
            record.state, record.waited = "queued", now
        else:
            record.state = "unknown"
            if job.state == "queued":
                self.dismiss(record, "it went back to the site's queue", only_if_queued=True)
        if record.state != before:
            self.changed = now

    def _note_running(self, record: Record, job: BatchJob, now: float) -> None:
        record.state, record.host = "running", job.host or record.host
        started = _note_start(record, job, now)
        if record.only_if_queued:
            _repeal(record)
        if not (self._pilots_join or record.worked) and now >= started + INFANCY:
            self._note_working(record, now)
        if record.worked and not record.fault:
            self.account.health.note_host(record.host, record.worked)
            if now >= started + YOUTH:
                self.account.health.note_lasting(record.submitted)

    def _note_working(self, record: Record, now: float) -> None:
        record.worked = now
        self.account.health.note_working(record.host, now)

    def _note_member(self, record: Record, now: float) -> None:
        if record.only_if_queued or record.left or not record.worked:
            _repeal(record)
        record.state, record.started, record.left = "running", record.started or now, None
        if not record.worked:
            self._note_working(record, now)

    def _note_absence(self, record: Record, known_since: float, now: float) -> None:
        if record.worked:
            record.left = record.left or now
            if now > max(record.left, known_since) + TIME_TO_EXIT:
                self.dismiss(record, "it has left, but has not ended")
        elif record.state == "running" and now > max(record.started or now, known_since) + TIME_TO_JOIN:
            self._condemn(record, f"ran for {TIME_TO_JOIN / 60:.0f} minutes and never joined", now)

    def _note_missing(
        self, record: Record, is_absent: bool, lists_others: bool, is_doubted: bool, now: float
    ) -> None:
        record.missing = record.missing or now
        if record.tag in self.members:
            return
        record.state = "unknown"
        if is_absent:  # so that the submission's own error stays the site's
            record.fault = "is not at the site"
        if is_absent or self._has_gone(record, lists_others, is_doubted, now - record.missing):
            may_have_run = not self._pilots_join and now > record.missing + 2 * PATIENCE
            if not (record.id or record.started or may_have_run):
                record.waited = now  # it never arrived, and costs nothing
            self._end(record, VANISHED, now, now)
        elif now >= record.missing + self._patience(record) and not record.dismissal:
            if record.id and not record.worked:
                self._blame(record, "vanished from the site's queue", now)
            elif not (record.id or self.account.health.has_written_off):  # or it may as well start
                self.dismiss(record, _UNLISTED, only_if_queued=True)

    def _has_gone(self, record: Record, lists_others: bool, is_doubted: bool, missing_for: float) -> bool:
        if record.left or (lists_others and (record.cancelled or missing_for >= SHORT_PATIENCE)):
            return True
        if record.cancelled is None:
            return False
        if self.is_leaving:
            return not record.only_if_queued
        health = self.account.health
        if record.id or is_doubted or not self.is_full or health.has_written_off:
            return False
        health.has_written_off = True  # one is enough: the next list with a pilot in it settles the rest
        return True

    def _patience(self, record: Record) -> float:
        faults = max(self.account.health.faults, 1)
        return PATIENCE if record.id else doubling(SHORT_PATIENCE, PATIENCE, faults)

    def _note_ending(self, record: Record, job: BatchJob, now: float) -> None:
        record.id, record.host, record.reason = job.id, job.host or record.host, job.reason
        end = max(min(job.end or now, now), record.seen or 0, record.started or 0)
        if record.started or record.host or job.state != "cancelled" or (job.start or now) < (job.end or 0):
            _note_start(record, job, end)
        else:
            record.waited = end
        if job.start and job.end:  # right even if the site's clock is not
            record.waited = min(record.waited, end - (job.end - job.start))
        self._end(record, job.state, end, now)

    def _end(self, record: Record, ending: str, end: float, now: float) -> None:
        account, ran = self.account, min(max(end - record.waited, 0), record.size.seconds)
        record.state, record.ending, record.ended, record.cost = "ended", ending, end, ran * record.size.cpus
        self._ledger.charge(account.name, record.cost)
        del self.pilots[record.tag]
        account.past = [*account.past, record][-MOST_PAST:]
        account.uncollected = [*account.uncollected, record.tag][-MOST_UNCOLLECTED:]
        self.changed = now
        if ending in FINAL_ENDINGS:
            self.untold.add(record.tag)
        if fault := fault_in(record, ran, self._pilots_join, self._idle_timeout):
            self._blame(record, fault, now)
        elif ending in ("completed", "timeout") and not (record.fault or record.dismissal):
            account.health.note_lasting(record.submitted)

    def _condemn(self, record: Record, fault: str, now: float) -> None:
        if not record.dismissal:
            self._blame(record, fault, now)
        self.dismiss(record, f"it {fault}")

    def _blame(self, record: Record, fault: str, now: float, is_the_node: bool = False) -> None:
        if not record.fault:
            place = f" on {record.host}" if record.host else ""
            record.fault = f"{fault}: {record.reason}" if record.reason and not is_the_node else fault
            error = f"a pilot{place} {record.fault}"
            self.account.health.blame(record.host, error, record.submitted, now, is_the_node)

    def _blame_black_holes(self, now: float) -> None:
        """Once the site has named the node, as it may know it by another name than the pilot does."""
        for tag, host in list(self._black_holes.items()):
            record = self.pilots.get(tag) or self._in_past(tag)
            if record and not (record.host or record.ended):
                continue
            del self._black_holes[tag]
            if record:
                record.host = record.host or host
                self._blame(record, "failed tasks that succeed elsewhere", now, is_the_node=True)


def _note_start(record: Record, job: BatchJob, latest: float) -> float:
    told = min(max(job.start, record.submitted), latest) if job.start else None
    record.started = min(record.started or latest, told or latest)
    if told:
        record.waited = min(told, record.started)
    return record.started


def _repeal(record: Record) -> None:
    record.dismissal, record.only_if_queued = "", False
    record.cancelled, record.cancel_at, record.cancels = None, 0.0, 0
