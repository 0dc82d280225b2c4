"""The lines that `--on-end` gives. Each runs in its user's runner, on a seat that holds no resources."""

import os
from collections.abc import Collection, Iterator
from typing import Final

from slotwise.queue.config import Config
from slotwise.queue.home import Home, job_folder
from slotwise.queue.messages import Ended, Program, Report, Start, Task
from slotwise.queue.server.jobs import JobTable, state_of
from slotwise.queue.server.records import JobRecord
from slotwise.queue.server.retry_policy import MOST_LOSSES

HOOK_FAILED: Final = "its --on-end "
"""Starts the reason that tells of it."""
LONGEST_HOOK: Final = 600
MOST_AT_ONCE: Final = 4
"""For each runner, so that cancelling many jobs starts no flood."""
_LOG: Final = "on-end.log"
_TO_THE_LOG: Final = b'mkdir -p "${0%/*}" && exec >>"$0" 2>&1; exec "$(command -v bash || echo sh)" -c "$1"'


class Hooks:
    """Starts each at least once for each end of its job, and notes a failure in the job's reason."""

    def __init__(self, table: JobTable, home: Home) -> None:
        self._table: Final = table
        self._home: Final = home
        self._seats: Final[dict[int, tuple[str, int]]] = {}
        """By seat, the runner and the job of each that has been sent and has not ended."""
        self._begun: Final[set[int]] = set()
        self._awaited: Final[dict[int, str]] = {}
        """By job, the runner that it waits for to say hello."""

    def due(self) -> Iterator[JobRecord]:
        """A job that has been retried meanwhile keeps its hook for its next end."""
        for job, tries in list(self._table.owing_hooks.items())[: 100 * MOST_AT_ONCE]:
            record = self._table.find(job)
            running = [self._table.find(each) for _, each in self._seats.values()]
            if record is None or record.end is None:
                del self._table.owing_hooks[job]
            elif tries >= MOST_LOSSES:
                self._settle(record, "could not be started")
            elif sum(each.uid == record.uid for each in running if each) < MOST_AT_ONCE:
                yield from [record] * all(each is None or each.id != job for each in running)

    def await_runner(self, job: JobRecord, runner: str) -> None:
        """Each new runner counts as a try, as it may never come up."""
        self._table.owing_hooks[job.id] += self._awaited.get(job.id) != runner
        self._awaited[job.id] = runner

    def start(self, job: JobRecord, runner: str, config: Config) -> Start:
        database, spec = self._table.database, job.spec
        seat = database.next_number("seats")
        self._seats[seat] = runner, job.id
        self._table.owing_hooks[job.id] += 1
        state = state_of(job)
        told = {
            "JOB_NAME": spec.name,
            "JOB_STATE": state,
            "JOB_REASON": "" if state == "done" else job.reason,
            "EXIT_CODE": 0 if state == "done" else "" if job.code is None else job.code,
        }
        variables = {f"SLOTWISE_{name}".encode(): str(value).encode() for name, value in told.items()}
        command = [b"/bin/sh", b"-c", _TO_THE_LOG, os.fsencode(self._log(job)), spec.on_end]
        environment = database.environment(job.environment) | variables
        program = Program(
            job.id,
            command,
            spec.directory,
            environment,
            LONGEST_HOOK,
            0,
            config.grace,
            spec.umask,
            spec.limits,
        )
        return Start(seat, program, [Task(0, 0)], 0)

    def on_report(self, runner: str, report: Report) -> None:
        sent_to, job = self._seats.get(report.seat, ("", 0))
        if sent_to != runner:
            return
        has_ended, record = isinstance(report, Ended), self._table.find(job)
        if has_ended:
            del self._seats[report.seat]
        if record is not None and report.seat not in self._begun:
            self._settle(record, "")
        (self._begun.discard if has_ended else self._begun.add)(report.seat)
        if record is not None and isinstance(report, Ended) and report.outcome != "done" and record.end:
            how = (
                "reached its time limit"
                if report.outcome == "timeout"
                else report.note or f"exited with {report.code}"
            )
            self._note_failure(record, f"{how}; its output is in {self._log(record)}")

    def forget_runner(self, runner: str, but: Collection[int] = ()) -> None:
        """Those that it never began are sent again."""
        for seat in [seat for seat, (each, _) in self._seats.items() if each == runner and seat not in but]:
            del self._seats[seat]
            self._begun.discard(seat)

    def _settle(self, record: JobRecord, failure: str) -> None:
        record.owes_hook = False
        self._table.owing_hooks.pop(record.id, None)
        self._awaited.pop(record.id, None)
        self._table.database.save_job(record)
        if failure:
            self._note_failure(record, failure)

    def _note_failure(self, record: JobRecord, failure: str) -> None:
        earlier = "" if state_of(record) == "done" else record.reason
        record.reason = "; ".join(filter(None, (earlier, HOOK_FAILED + failure)))
        self._table.database.save_job(record)

    def _log(self, job: JobRecord) -> str:
        return str(job_folder(self._home.output(job.uid), job.id) / _LOG)
