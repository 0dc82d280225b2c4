"""Takes in new jobs, and resumes the run of a file where the last one stopped."""

from collections import Counter
from itertools import chain
from typing import Final

from msgspec import structs

from slotwise.errors import InputError
from slotwise.queue.config import class_for
from slotwise.queue.requests import Spec, Submit, Submitted
from slotwise.queue.server.accounts import owner_of
from slotwise.queue.server.archive import digest
from slotwise.queue.server.book import Book
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.entry import Entry, ask_of, default_name, state_of
from slotwise.queue.server.progress import DONE, Progress
from slotwise.queue.server.records import JobRecord
from slotwise.queue.server.validation import check_submit
from slotwise.queue.task_ids import count

MOST_OPEN_JOBS: Final = 1_000_000


class Admission:
    def __init__(self, book: Book, dispatcher: Dispatcher) -> None:
        self._book: Final = book
        self._archive: Final = book.archive
        self._dispatcher: Final = dispatcher
        self._config: Final = dispatcher.config

    def submit(self, request: Submit, uid: int) -> Submitted:
        check_submit(request)
        token = f"{uid}:{request.token}"
        if (known := self._archive.job_with_token(token)) is not None:
            return Submitted(known.id)
        draft = self._draft(request, token, uid)
        earlier = self._unfinished_run(draft) if request.resume else None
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

    def _draft(self, request: Submit, token: str, uid: int) -> JobRecord:
        spec = self._with_defaults(request)
        run_key = digest(str(uid).encode(), spec.directory, spec.file) if spec.file else None
        lines = digest(*request.lines) if spec.file else None
        user, now = owner_of(uid).user, self._book.now
        draft = JobRecord(0, token, uid, user, now, b"", run_key, lines, request.held, spec=spec)
        for job in chain(spec.after, spec.after_any):
            self._book.record(job)
        if refusal := self._dispatcher.refusal(ask_of(draft)):
            raise InputError(f"the job could never run: {refusal}")
        if len(self._book.open) >= MOST_OPEN_JOBS:
            raise InputError(f"the queue holds {MOST_OPEN_JOBS:,} open jobs at most; an array counts as one")
        return draft

    def _with_defaults(self, request: Submit) -> Spec:
        spec, config = request.spec, self._config
        return structs.replace(
            spec,
            name=spec.name or ("reservation" if spec.reserve else default_name(spec.command, spec.file)),
            job_class=class_for(config, spec.job_class, request.debug, spec.reserve),
            limit=spec.limit or (None if spec.reserve else config.default_time),
            memory=spec.memory or (0 if spec.reserve else config.default_memory),
        )

    def _unfinished_run(self, draft: JobRecord) -> JobRecord | None:
        """One that was done while nobody watched counts, or a lost terminal would have all run twice."""
        last = self._archive.last_run(draft.run_key) if draft.run_key else None
        return last if last is not None and not (last.told and state_of(last) == "done") else None

    def _resume(self, entry: Entry, draft: JobRecord) -> Submitted:
        record, notices = entry.record, []
        record.token = draft.token
        if record.end is not None and not any(job >= record.id for job in _followed(draft.spec)):
            record.spec, record.environment = draft.spec, draft.environment
            entry.ask = ask_of(record)
            self._archive.save_spec(record)
        elif record.spec != draft.spec:
            notices.append(f"Job {record.id} keeps the options that it has.")
        self._dispatcher.retry(entry, [])
        self._book.hold(entry, False)
        self._book.touch(entry)
        return Submitted(record.id, record.done, True, self._archive.last_serial(), notices)

    def _add(self, record: JobRecord, lines: list[bytes], edited: JobRecord | None) -> Submitted:
        record.id = self._archive.next_number("jobs")
        entry = Entry(record, Progress(count(record.spec.array)))
        if edited is not None:
            self._carry_over(self._book.entry(edited), entry, lines)
        self._archive.add_job(record, lines)
        self._book.admit(entry)
        notices = [f"Job {record.id} will not run: {record.reason}."] if record.skipped_for else []
        if (done := entry.progress.counts[DONE]) and edited is not None:
            notices.append(
                f"The output of the lines that are done is that of job {edited.id}, or of one before it."
            )
        return Submitted(record.id, done, done > 0, self._archive.last_serial(), notices)

    def _carry_over(self, earlier: Entry, entry: Entry, lines: list[bytes]) -> None:
        """A line that is there twice runs twice, so each that was done excuses one."""
        places = (place for place in range(earlier.progress.size) if earlier.progress[place] == DONE)
        done = Counter(self._archive.line(earlier.record.id, place) for place in places)
        for place, line in enumerate(line for chunk in lines for line in chunk.split(b"\n")):
            if done[line]:
                done[line] -= 1
                entry.progress[place] = DONE


def _followed(spec: Spec) -> list[int]:
    """A job may follow only earlier ones, so that no jobs can wait for each other."""
    return spec.after + spec.after_any
