"""`PilotTracker`: what is known of one site's pilots, from the site's list, their own links and the clock.

A pilot counts against the limits until there is evidence that it has ended, and an empty list is none:
sites give those when they are unwell. It then takes the pilot's own leaving, or the end of its time.

## When a site fails

The factory reads the demand once a second. It queries a site every 4 s after a change, slowing to 30 s while
pilots are queued and 60 s while all run. With no pilots and no demand it makes no call. Leases, pauses and
limits go by elapsed time, so setting this machine's clock changes nothing.

- A pilot that reaches its walltime, is preempted, idles out or loses its node is no fault, and is replaced.
- If a submission is refused, or a pilot is held, fails in its first minute or ends before it joins, the site
  is paused for 5 s, doubling to 5 minutes. One pilot at a time then tries it. A pilot that is held, or has
  not joined after 15 minutes, is cancelled.
- A node on which pilots fail, or tasks fail that succeed elsewhere, is avoided for 5 minutes, doubling to
  2 hours. Not all nodes are avoided at once.
- A site that does not answer is asked again after 2 s, doubling to 2 minutes. Other sites go on.
- If a submission gets no answer, its pilots are looked for by their tags. Those that `scontrol` or the job
  log also lacks after 20 s no longer count. The rest are cancelled after 30 s, and count until the site
  lists another pilot. One is given up, once, to try the site again, so a site that accepts a cancellation
  and ignores it can have one pilot too many.
- If a site lists none of the pilots, each counts until it has left the server, its walltime has passed, or
  `pilots stop` writes it off. If it lists only some, that is believed after 30 s.
- While the demand cannot be read, nothing is submitted and no running pilot is taken away.
- A factory that cannot start is tried again at least once a minute, and `status` gives its error.
- When a site leaves the file, its pilots are cancelled. If it was the last, run `pilots stop`.

## Nodes on which every task fails

After 5 failures in a row, a node gets no more tasks while those on other nodes are watched. If one of them
succeeds, or lasts 10 s and three times as long as the failures, the node is avoided. A node on which tasks
used to succeed must first fail two more. If the others fail too, the tasks are at fault and the node goes
on. It also goes on if no other node takes a task within 20 s, or 10 minutes while the job's earlier tasks
still run elsewhere. A retry goes to another node than the one where it failed, unless it has waited a minute.
"""

from enum import Enum, auto
from typing import Final

from slotwise.common.batch_system import BatchJob, Size
from slotwise.pilots.ledger import Ledger, backoff
from slotwise.pilots.situation import Pilot
from slotwise.pilots.states import (
    FINAL_ENDINGS,
    PLANNED,
    QUEUED,
    RUNNING,
    SITE_ENDINGS,
    VANISHED,
    Cancellation,
    PilotEvent,
    PilotRecord,
)
from slotwise.queue.requests import DemandReport, JoinedPilot

MOST_PAST: Final = 100
MOST_UNCOLLECTED: Final = 1000
EARLY_FAILURE: Final = 60.0
"""Seconds from a pilot's start. To fail sooner is a fault of its site or node."""
TIME_TO_PROVE: Final = 10.0
"""Where pilots do not join, one that has run for so long is taken to work."""
TIME_TO_JOIN: Final = 900.0
"""Seconds from a pilot's start, which its set-up has to fit in."""
TIME_TO_EXIT: Final = 120.0
OVERTIME: Final = 300.0
"""So long after its walltime, a pilot that its site does not list must be over."""
MISSING_LONG: Final = 300.0
"""For so long a pilot may be missing."""
MISSING_SHORT: Final = 30.0
"""The same for one that the site never confirmed, or leaves out of a list of others."""
TIME_TO_ARRIVE: Final = 20.0
"""For a submission that got no answer. It is less than MISSING_SHORT, so that asking precedes cancelling."""
ASSUMED_WALLTIME: Final = 4 * 3600
_UNLISTED: Final = "the site does not list it"
_VANISHED: Final = "vanished from the site's queue"


class _Listing(Enum):
    """What a site's list is worth as evidence against a pilot that it lacks."""

    HAS_OTHERS = auto()
    EMPTY = auto()
    IMPLAUSIBLE = auto()
    """It is empty, though the site has confirmed pilots."""


class PilotTracker:
    """One site's pilots. It applies the events of `states`, and blames the site or a node for faults."""

    def __init__(self, ledger: Ledger, prefix: str, pilots_join: bool, idle_timeout: float) -> None:
        self.site: Final = ledger.data.sites[prefix]
        self.pilots: Final = self.site.pilots
        self.is_draining = False
        """All that the factory has at the site is to go."""
        self.is_full = False
        """The limits leave no room for a pilot to test the site with."""
        self.members: dict[str, JoinedPilot] = {}
        """Those whose own links show that they live."""
        self.unreported: Final = {each.tag for each in self.site.past if each.ending in FINAL_ENDINGS}
        """Endings that the demand source has yet to hear of."""
        self.changed = 0.0
        """When something last happened that makes more changes likely."""
        self._ledger: Final = ledger
        self._prefix: Final = prefix
        self._pilots_join: Final = pilots_join
        self._idle_timeout: Final = idle_timeout
        self._described: dict[str, JoinedPilot] = {}
        """The members, or those that a demand source only supposes to be at work."""
        self._black_holes: Final[dict[str, str]] = {}
        self._past: list[Pilot] | None = None
        for record in list(self.pilots.values()):
            if record.state is PLANNED:
                del self.pilots[record.tag]
            elif record.state is QUEUED and not record.id:
                record.apply(PilotEvent.ANSWER_LOST)

    def live(self) -> list[Pilot]:
        return [self._as_pilot(record) for record in self.pilots.values()]

    def past(self) -> list[Pilot]:
        if self._past is None:
            self._past = [self._as_pilot(record) for record in self.site.past]
        return self._past

    def unconfirmed(self, now: float) -> list[str]:
        """Those that the site never confirmed, and has had time to take in."""
        return [
            tag
            for tag, each in self.pilots.items()
            if each.missing_since and now >= each.missing_since + TIME_TO_ARRIVE
            if not (each.id or each.started or each.cancel_accepted)
        ]

    def submittable(self, room: int) -> int:
        """How much of the room may be filled at once: all but one place, until the site confirms a pilot.

        If the answer to a submission is lost, a pilot in that place shows whether an empty list is true.
        """
        records = self.pilots.values()
        are_given_up = self.site.health.has_written_off or all(each.cancellation for each in records)
        is_only_hope = room == 1 and are_given_up
        return room if is_only_hope or any(each.id for each in records) else max(room - 1, 0)

    def cancel(self, record: PilotRecord, why: str, how: Cancellation = Cancellation.ALWAYS) -> None:
        """Marks it for the controller, or drops it if it was never sent."""
        if record.state is PLANNED:
            del self.pilots[record.tag]
        elif how > record.cancellation:
            record.set_cancellation(how, why)

    def on_listing(self, jobs: list[BatchJob], absent: set[str], now: float) -> None:
        """`absent` are those of `unconfirmed` that a second source lacks too."""
        listed = {job.tag: job for job in sorted(jobs, key=lambda job: job.state not in SITE_ENDINGS)}
        for job in listed.values():
            self._ledger.note_tag(job.tag)
            if job.state not in SITE_ENDINGS:
                record = self.pilots[job.tag] if job.tag in self.pilots else self._adopt(job.tag, now)
                self._note_listed(record, job, now)
        if listed:
            listing, self.site.health.has_written_off = _Listing.HAS_OTHERS, False
        else:
            listing = (
                _Listing.IMPLAUSIBLE if any(each.id for each in self.pilots.values()) else _Listing.EMPTY
            )
        for record in [each for each in self.pilots.values() if each.state is not PLANNED]:
            if (found := listed.get(record.tag)) is None:
                self._note_missing(record, listing, record.tag in absent, now)
            elif found.state in SITE_ENDINGS and not self._is_in_touch(record.tag):
                self._note_ending(record, found, now)
        over = (tag for tag, job in listed.items() if job.state in FINAL_ENDINGS and tag not in self.pilots)
        self.unreported.update(tag for tag in over if tag in self.members)

    def on_supply(self, supply: DemandReport, known_since: float, now: float) -> None:
        """The source has heard of the endings, and has answered without a break since `known_since`."""
        self.unreported.clear()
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
                self._note_no_member(record, known_since, now)
        if supply.black_holes or self._black_holes:
            self._blame_black_holes(supply.black_holes, now)

    def on_time(self, now: float) -> None:
        """Gives up on pilots of which nothing has been heard until well after their walltime."""
        for record in [each for each in self.pilots.values() if each.tag not in self.members]:
            is_lost = record.missing_since is not None and now >= record.missing_since + MISSING_SHORT
            begun = record.started or ((record.last_listed or record.submitted) if is_lost else None)
            if begun is None or now <= max(begun + record.size.seconds, record.last_listed or 0) + OVERTIME:
                continue
            if self._pilots_join and not (record.id or record.started):
                record.queued_until = now  # it would have joined, had it run
            if record.started or record.cancel_accepted:
                self._end(record, VANISHED, now, now)
            else:
                self.cancel(record, _UNLISTED, Cancellation.IF_QUEUED)

    def _as_pilot(self, record: PilotRecord) -> Pilot:
        is_going = bool(record.cancel_reason or record.left)
        course = (record.submitted, record.for_hole, record.shown_state, record.started, record.ended)
        return Pilot(
            record.tag, self.site.name, record.size, *course, is_going, self._described.get(record.tag)
        )

    def _owns(self, tag: str) -> bool:
        return tag.rpartition("-")[0] == self._prefix

    def _is_in_touch(self, tag: str) -> bool:
        return tag in self.members and self.members[tag].takes_tasks

    def _in_past(self, tag: str) -> PilotRecord | None:
        return next((each for each in self.site.past if each.tag == tag), None)

    def _adopt(self, tag: str, now: float) -> PilotRecord:
        """One that was taken to have ended, or that the ledger lacks, which may be as large as any."""
        site, settings = self.site, self.site.settings
        if record := self._in_past(tag):
            site.past.remove(record)
            self._ledger.charge(site.name, -record.cost)
            record.ended, record.ending, record.cost, record.cancel_accepted = None, "", 0, None
            record.apply(PilotEvent.REAPPEARED)
        else:
            size = site.largest or Size(settings.cpus or 1, settings.walltime or ASSUMED_WALLTIME)
            record = PilotRecord(tag, size, submitted=now, queued_until=now)
            record.apply(PilotEvent.LOST_TRACK)
        self._ledger.note_tag(tag)
        self.unreported.discard(tag)
        self.pilots[tag], site.is_used, self._past = record, True, None
        return record

    def _note_listed(self, record: PilotRecord, job: BatchJob, now: float) -> None:
        before = record.state
        record.id, record.reason, record.last_listed, record.missing_since = job.id, job.reason, now, None
        if job.state == "running" or record.tag in self.members:
            self._note_running(record, job, now)
        elif job.state == "queued" and record.started is None:
            record.apply(PilotEvent.SEEN_QUEUED)
            record.queued_until = now
        else:
            record.apply(PilotEvent.LOST_TRACK)
            if job.state == "held":
                self._cancel_for_fault(record, "was held", now)
            elif job.state == "queued":
                self.cancel(record, "it went back to the site's queue", Cancellation.IF_QUEUED)
        if record.state is not before:
            self.changed = now

    def _note_running(self, record: PilotRecord, job: BatchJob, now: float) -> None:
        record.apply(PilotEvent.SEEN_RUNNING)
        record.host = job.host or record.host
        started = _note_start(record, job, now)
        if record.cancellation is Cancellation.IF_QUEUED:
            record.set_cancellation(Cancellation.NONE)
        if not (self._pilots_join or record.working_since) and now >= started + TIME_TO_PROVE:
            self._note_working(record, now)
        if record.working_since and not record.fault:
            self.site.health.note_host(record.host, record.working_since)
            if now >= started + EARLY_FAILURE:
                self.site.health.note_lasting(record.submitted)

    def _note_working(self, record: PilotRecord, now: float) -> None:
        record.working_since = now
        self.site.health.note_working(record.host, now)

    def _note_member(self, record: PilotRecord, now: float) -> None:
        if record.only_if_queued or record.left or not record.working_since:
            record.set_cancellation(Cancellation.NONE)
        record.apply(PilotEvent.SEEN_RUNNING)
        record.started, record.left = record.started or now, None
        if not record.working_since:
            self._note_working(record, now)

    def _note_no_member(self, record: PilotRecord, known_since: float, now: float) -> None:
        if record.working_since:
            record.left = record.left or now
            if now > max(record.left, known_since) + TIME_TO_EXIT:
                self.cancel(record, "it has left, but has not ended")
        elif record.state is RUNNING and now > max(record.started or now, known_since) + TIME_TO_JOIN:
            self._cancel_for_fault(record, f"ran for {TIME_TO_JOIN / 60:.0f} minutes and never joined", now)

    def _note_missing(self, record: PilotRecord, listing: _Listing, is_absent: bool, now: float) -> None:
        health = self.site.health
        record.missing_since = record.missing_since or now
        if record.tag in self.members:
            return
        record.apply(PilotEvent.LOST_TRACK)
        missing_for = now - record.missing_since
        patience = MISSING_LONG if record.id else backoff(MISSING_SHORT, MISSING_LONG, max(health.faults, 1))
        if is_absent:
            record.fault = "is not at the site"  # so that the submission's own error stays the site's
            self._end_missing(record, missing_for, now)
        elif self._has_gone(record, listing, missing_for):
            self._end_missing(record, missing_for, now)
        elif self._may_write_off(record, listing):
            health.has_written_off = True
            self._end_missing(record, missing_for, now)
        elif missing_for >= patience and not record.cancellation:
            if record.id and not record.working_since:
                self._blame(record, _VANISHED, now)
            elif not (record.id or health.has_written_off):  # or it may as well start
                self.cancel(record, _UNLISTED, Cancellation.IF_QUEUED)

    def _has_gone(self, record: PilotRecord, listing: _Listing, missing_for: float) -> bool:
        if record.left:
            return True
        if listing is _Listing.HAS_OTHERS:
            return bool(record.cancel_accepted) or missing_for >= MISSING_SHORT
        return bool(record.cancel_accepted) and self.is_draining and not record.only_if_queued

    def _may_write_off(self, record: PilotRecord, listing: _Listing) -> bool:
        """To make room for a test of the site. One is enough: the next list with a pilot settles the rest."""
        is_needed = self.is_full and not (self.is_draining or self.site.health.has_written_off)
        return is_needed and listing is _Listing.EMPTY and bool(record.cancel_accepted) and not record.id

    def _end_missing(self, record: PilotRecord, missing_for: float, now: float) -> None:
        may_have_run = not self._pilots_join and missing_for > 2 * MISSING_LONG
        if not (record.id or record.started or may_have_run):
            record.queued_until = now  # it never arrived, and costs nothing
        self._end(record, VANISHED, now, now)

    def _note_ending(self, record: PilotRecord, job: BatchJob, now: float) -> None:
        record.id, record.host, record.reason = job.id, job.host or record.host, job.reason
        end = max(min(job.end or now, now), record.last_listed or 0, record.started or 0)
        if record.started or record.host or job.state != "cancelled" or (job.start or now) < (job.end or 0):
            _note_start(record, job, end)
        else:
            record.queued_until = end
        if job.start and job.end:  # right even if the site's clock is not
            record.queued_until = min(record.queued_until, end - (job.end - job.start))
        self._end(record, job.state, end, now)

    def _end(self, record: PilotRecord, ending: str, end: float, now: float) -> None:
        site, ran = self.site, min(max(end - record.queued_until, 0), record.size.seconds)
        record.apply(PilotEvent.FINISHED)
        record.ending, record.ended, record.cost = ending, end, ran * record.size.cpus
        self._ledger.charge(site.name, record.cost)
        del self.pilots[record.tag]
        site.past, self._past = [*site.past, record][-MOST_PAST:], None
        site.uncollected = [*site.uncollected, record.tag][-MOST_UNCOLLECTED:]
        self.changed = now
        if ending in FINAL_ENDINGS:
            self.unreported.add(record.tag)
        if fault := self._fault_in_ending(record, ran):
            self._blame(record, fault, now)
        elif ending in ("completed", "timeout") and not (record.fault or record.cancellation):
            site.health.note_lasting(record.submitted)

    def _fault_in_ending(self, record: PilotRecord, ran: float) -> str:
        """Empty if the site and the node are not to blame."""
        ending, was_cancelled = record.ending, bool(record.cancel_accepted)
        if ending in ("preempted", "node lost") or (record.cancellation and ending != "failed"):
            return ""
        if ending == VANISHED:
            return "" if record.working_since else _VANISHED
        if record.started is None:
            return f"was {'cancelled' if ending == 'cancelled' else 'ended'} by the site before it started"
        if self._pilots_join and not record.working_since:
            return "" if was_cancelled and not record.only_if_queued else f"ended ({ending}) before it joined"
        if was_cancelled:
            return ""
        if ending == "failed" and ran < EARLY_FAILURE:
            return f"failed after {ran:.0f} s"
        if not self._pilots_join and ending != "timeout" and ran < min(TIME_TO_PROVE, self._idle_timeout):
            return f"ended ({ending}) after only {ran:.0f} s"
        return ""

    def _cancel_for_fault(self, record: PilotRecord, fault: str, now: float) -> None:
        if not record.cancellation:
            self._blame(record, fault, now)
        self.cancel(record, f"it {fault}")

    def _blame(self, record: PilotRecord, fault: str, now: float, is_the_node: bool = False) -> None:
        if not record.fault:
            place = f" on {record.host}" if record.host else ""
            record.fault = f"{fault}: {record.reason}" if record.reason and not is_the_node else fault
            error = f"a pilot{place} {record.fault}"
            self.site.health.blame(record.host, error, record.submitted, now, is_the_node)

    def _blame_black_holes(self, found: dict[str, str], now: float) -> None:
        """Each waits until the site has named the node, as it may know it by another name than the pilot."""
        self._black_holes.update({tag: host for tag, host in found.items() if self._owns(tag)})
        for tag, host in list(self._black_holes.items()):
            record = self.pilots.get(tag) or self._in_past(tag)
            if record and not (record.host or record.ended):
                continue
            del self._black_holes[tag]
            if record:
                record.host = record.host or host
                self._blame(record, "failed tasks that succeed elsewhere", now, is_the_node=True)


def _note_start(record: PilotRecord, job: BatchJob, latest: float) -> float:
    told = min(max(job.start, record.submitted), latest) if job.start else None
    record.started = min(record.started or latest, told or latest)
    if told:
        record.queued_until = min(told, record.started)
    return record.started
