"""Takes in new jobs, and resumes the run of a file where the last one stopped."""

from collections import defaultdict, deque
from itertools import chain
from typing import Final

from msgspec import msgpack, structs

from slotwise.errors import InputError, UnreachableError
from slotwise.model.resources import GPUS
from slotwise.queue.config import class_for
from slotwise.queue.home import Disk, Home
from slotwise.queue.machine import VISIBLE_DEVICES
from slotwise.queue.requests import Delivery, Spec, Submit, Submitted
from slotwise.queue.server.accounts import owner_of
from slotwise.queue.server.archive import digest
from slotwise.queue.server.book import Book
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.entry import Entry, ask_of, default_name
from slotwise.queue.server.gpu_health import GpuHealth
from slotwise.queue.server.inherited_limits import decoded
from slotwise.queue.server.progress import DONE, WAITING, Progress
from slotwise.queue.server.records import JobRecord
from slotwise.queue.server.resumption import find_unfinished_run
from slotwise.queue.server.validation import check_submit
from slotwise.queue.task_ids import count_tasks

MOST_OPEN_JOBS: Final = 1_000_000
_JOB_BYTES, _TASK_BYTES = 500, 50
_COPIES: Final = 4
"""Of a request on disk: in the store, its copy, and the log of each."""


class Admission:
    """Of one job."""

    def __init__(self, book: Book, dispatcher: Dispatcher, gpus: GpuHealth, home: Home, uid: int) -> None:
        self._book: Final = book
        self._archive: Final = book.archive
        self._dispatcher: Final = dispatcher
        self._config: Final = dispatcher.config
        self._gpus: Final = gpus
        self._home: Final = home
        self._uid: Final = uid
        self._shares: Final = uid != 0 and home.is_shared()
        """Whether the submitter must leave some of everything to other users."""
        self._notices: Final[list[str]] = []

    def submit(self, request: Submit) -> Submitted:
        check_submit(request)
        token = f"{self._uid}:{request.token}"
        if (known := self._archive.job_with_token(token)) is not None:
            return self._submitted(known)
        self._check_room(request)
        draft = self._draft(request, token)
        self._remark_on_gpus(request)
        earlier = self._unfinished_run(draft, request) if request.resume else None
        has_same_lines = earlier is not None and earlier.lines_digest == draft.lines_digest
        if earlier is not None and earlier.end is None and not has_same_lines:
            raise InputError(
                f"job {earlier.id} is still running an earlier version of this file. "
                "Wait for it or cancel it, and only the rest will run; or give --fresh to run all now"
            )
        draft.environment = self._archive.keep_environment(request.environment)
        if earlier and has_same_lines and (earlier.end is None or earlier.spec.array == draft.spec.array):
            return self._resume(self._book.entry(earlier), draft)
        return self._add(draft, request.lines, earlier)

    def _draft(self, request: Submit, token: str) -> JobRecord:
        spec, uid = self._with_defaults(request), self._uid
        run_key = digest(str(uid).encode(), spec.directory, spec.file) if spec.file else None
        lines = digest(*request.lines) if spec.file else None
        user, now = owner_of(uid).user, self._book.now
        draft = JobRecord(0, token, uid, user, now, b"", run_key, lines, request.held, spec=spec)
        for job in chain(spec.after, spec.after_any):
            self._book.record(job)
        if refusal := self._dispatcher.refusal(ask_of(draft)):
            causes = [each for each in self._config.notices if spec.gpus and "GPU" in each]
            raise InputError(". ".join([f"the job could never run: {refusal}", *causes]))
        return draft

    def _with_defaults(self, request: Submit) -> Spec:
        spec, config = request.spec, self._config
        return structs.replace(
            spec,
            name=spec.name or ("reservation" if spec.reserve else default_name(spec.command, spec.file)),
            job_class=class_for(config, spec.job_class, request.debug, spec.reserve),
            limit=self._limit_of_reservation(spec) if spec.reserve else spec.limit or config.default_time,
            memory=spec.memory or (0 if spec.reserve else config.default_memory),
            chosen_gpus=self._chosen_gpus(request),
            limits=spec.limits and self._granted_limits(request),
        )

    def _chosen_gpus(self, request: Submit) -> tuple[str, ...]:
        """Within a job the variable is the queue's own, and no choice."""
        visible = request.environment.get(VISIBLE_DEVICES.encode())
        if not (request.spec.gpus and visible) or visible == request.environment.get(b"SLOTWISE_GPUS"):
            return ()
        chosen = self._gpus.chosen_by(visible.decode(errors="replace"))
        if chosen is not None and len(chosen) < request.spec.gpus:
            self._notices.append(
                f"{VISIBLE_DEVICES} names too few of the queue's GPUs, so the job may get any."
            )
            return ()
        return chosen or ()

    def _limit_of_reservation(self, spec: Spec) -> int | None:
        if not self._shares:
            return spec.limit
        most = self._config.max_reserve
        if spec.array or (spec.limit or 0) > most:
            raise InputError(
                f"a user may reserve the shared machine for {most:,} s at most (queue.max_reserve)"
            )
        if own := [job for job, entry in self._book.reservations.items() if entry.record.uid == self._uid]:
            raise InputError(
                f"a user may have one reservation of the shared machine, and you have job {own[0]}"
            )
        if spec.limit is None:
            self._notices.append(f"The machine is shared, so the reservation ends after {most:,} s.")
        return spec.limit or most

    def _check_room(self, request: Submit) -> None:
        store, jobs = self._archive.store, self._book.open
        if store.is_short_of_room:
            raise UnreachableError(store.explain(OSError(0, "no room is left")))
        if len(jobs) >= MOST_OPEN_JOBS:
            raise InputError(f"the queue holds {MOST_OPEN_JOBS:,} open jobs at most; an array counts as one")
        if not self._shares:
            return
        left = MOST_OPEN_JOBS - len(jobs)
        if left <= len(jobs) and left <= sum(entry.record.uid == self._uid for entry in jobs.values()):
            raise InputError(
                "you have as many open jobs as the shared queue has room left; an array counts as one"
            )
        texts = chain(request.lines, request.spec.command, *request.environment.items())
        size = _COPIES * (sum(map(len, texts)) + _JOB_BYTES + _TASK_BYTES * count_tasks(request.spec.array))
        disk, taken = Disk.of(self._home.folder), self._book.scarce_bytes
        if size <= disk.ample_room:
            taken.clear()
        elif disk.is_over_share(taken[self._uid] + size - disk.ample_room):
            raise UnreachableError(
                "the disk of the shared queue is too full for this job; `slotwise forget` frees room"
            )
        else:
            taken[self._uid] += size

    def _granted_limits(self, request: Submit) -> bytes:
        inherited, wanted = self._book.limits, decoded(request.spec.limits)
        if not (lacking := wanted.beyond(inherited.own)):
            return request.spec.limits
        waiting = {
            each.record.spec.limits for each in self._book.open.values() if each.progress.counts[WAITING]
        }
        inherited.give_way_for_job(request.own_limits, waiting)
        self._notices.append(f"The job gets the server's {', '.join(sorted(lacking))}, in place of yours.")
        return wanted.within(inherited.own).encode()

    def _remark_on_gpus(self, request: Submit) -> None:
        chosen = request.environment.get(VISIBLE_DEVICES.encode())
        is_hidden = self._config.cluster.total(GPUS) or (chosen and self._config.pilots)
        if is_hidden and not (request.states_gpus or request.spec.gpus or request.spec.reserve):
            despite = f", whatever your {VISIBLE_DEVICES} says" * bool(chosen)
            self._notices.append(
                f"The job will see no GPU{despite}. --gpus 1 gives it one, and --gpus 0 none."
            )

    def _unfinished_run(self, draft: JobRecord, request: Submit) -> JobRecord | None:
        earlier, notice = find_unfinished_run(self._archive, draft, request)
        self._notices.extend(filter(None, [notice]))
        return earlier

    def _resume(self, entry: Entry, draft: JobRecord) -> Submitted:
        record = entry.record
        record.token, record.abandoned = draft.token, False
        if record.end is not None and not any(job >= record.id for job in _followed(draft.spec)):
            record.spec, record.environment = draft.spec, draft.environment
            entry.ask = ask_of(record)
            self._archive.save_spec(record)
        elif structs.replace(record.spec, limits=b"") != structs.replace(draft.spec, limits=b""):
            self._notices.append(f"Job {record.id} keeps the options that it has.")
        self._dispatcher.retry(entry, [])
        self._book.hold(entry, False)
        self._book.touch(entry)
        return structs.replace(self._submitted(record), resumed=True)

    def _add(self, record: JobRecord, lines: list[bytes], edited: JobRecord | None) -> Submitted:
        record.id = self._archive.next_number("jobs")
        entry = Entry(record, Progress(count_tasks(record.spec.array)))
        if edited is not None:
            self._carry_over(self._book.entry(edited), entry, lines)
        self._archive.add_job(record, lines)
        self._book.admit(entry)
        if record.skipped_for:
            self._notices.append(f"Job {record.id} will not run: {record.reason}.")
        return structs.replace(self._submitted(record), resumed=record.done > 0)

    def _submitted(self, record: JobRecord) -> Submitted:
        delivered = msgpack.decode(record.delivered, type=Delivery) if record.delivered else None
        return Submitted(record.id, record.done, False, self._archive.last_serial(), self._notices, delivered)

    def _carry_over(self, earlier: Entry, entry: Entry, lines: list[bytes]) -> None:
        """A line that is there twice runs twice, so each that was done excuses one."""
        old, new = earlier.record, entry.record
        done: defaultdict[bytes, deque[int]] = defaultdict(deque)
        for place in (place for place in range(earlier.progress.size) if earlier.progress[place] == DONE):
            done[self._archive.line(old.id, place)].append(earlier.ids[place])
        tasks = {}
        for place, line in enumerate(line for chunk in lines for line in chunk.split(b"\n")):
            if done.get(line):
                tasks[done[line].popleft()], entry.progress[place] = entry.ids[place], DONE
        entry.tally()
        delivered = msgpack.decode(old.delivered, type=Delivery) if old.delivered else None
        serial = self._archive.carry_output(old.id, new.id, tasks, delivered.serial if delivered else 0)
        new.delivered = msgpack.encode(structs.replace(delivered, serial=serial)) if delivered else None


def _followed(spec: Spec) -> list[int]:
    """A job may follow only earlier ones, so that no jobs can wait for each other."""
    return spec.after + spec.after_any
