"""The lines that `--on-end` gives. Each runs in its user's runner, on a seat that holds no resources."""

import os
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Final

from slotwise.queue.config import Config
from slotwise.queue.home import Home, job_folder
from slotwise.queue.messages import Ended, Program, Report, Start, Task
from slotwise.queue.server.jobs import JobTable, state_of
from slotwise.queue.server.records import HookRecord
from slotwise.queue.server.retry_policy import MOST_LOSSES

HOOK_FAILED: Final = "its --on-end "
"""Starts the reason that tells of it."""
LONGEST_HOOK: Final = 600
MOST_AT_ONCE: Final = 4
"""For each user, so that cancelling many jobs starts no flood."""
_LOG: Final = "on-end.log"
_TO_THE_LOG: Final = b'mkdir -p "${0%/*}" && exec >>"$0" 2>&1; exec "$(command -v bash || echo sh)" -c "$1"'


class Hooks:
    """Starts each at least once for each end of its job, and notes a failure in the job's reason."""

    def __init__(self, table: JobTable, home: Home) -> None:
        self._table: Final = table
        self._home: Final = home
        self._owed: Final[defaultdict[int, OrderedDict[int, HookRecord]]] = defaultdict(OrderedDict)
        """By uid and id, those that have not begun."""
        self._tries: Final[Counter[int]] = Counter()
        self._seats: Final[dict[int, tuple[str, HookRecord]]] = {}
        """By seat, each that has been sent and has not ended, with its runner."""
        self._awaited: Final[dict[int, str]] = {}
        """By id, the runner that each waits for to say hello."""

    def due(self) -> Iterator[HookRecord]:
        """Those of one job run one after the other."""
        for hook in self._table.new_hooks:
            self._owed[hook.uid][hook.id] = hook
        self._table.new_hooks.clear()
        for uid, owed in list(self._owed.items()):
            busy = {hook.job for _, hook in self._seats.values() if hook.uid == uid}
            for hook in list(islice(owed.values(), 100 * MOST_AT_ONCE)):
                if len(busy) >= MOST_AT_ONCE:
                    break
                if hook.job in busy:
                    continue
                if self._tries[hook.id] >= MOST_LOSSES:
                    self._settle(hook)
                    self._note_failure(hook, "could not be started")
                else:
                    busy.add(hook.job)
                    yield hook

    def await_runner(self, hook: HookRecord, runner: str) -> None:
        """Each new runner counts as a try, as it may never come up."""
        self._tries[hook.id] += self._awaited.get(hook.id) != runner
        self._awaited[hook.id] = runner

    def start(self, hook: HookRecord, runner: str, config: Config) -> Start:
        database = self._table.database
        seat = database.next_number("seats")
        self._seats[seat] = runner, hook
        self._tries[hook.id] += 1
        log = self._log(hook) if self._table.find(hook.job) else os.devnull
        command = [b"/bin/sh", b"-c", _TO_THE_LOG, os.fsencode(log), hook.line]
        environment = database.environment(hook.environment) | hook.variables
        program = Program(
            hook.job,
            command,
            hook.directory,
            environment,
            LONGEST_HOOK,
            0,
            config.grace,
            hook.umask,
            hook.limits,
        )
        return Start(seat, program, [Task(0, 0)], 0)

    def on_report(self, runner: str, report: Report) -> None:
        sent_to, hook = self._seats.get(report.seat, ("", None))
        if hook is None or sent_to != runner:
            return
        self._settle(hook)
        if not isinstance(report, Ended):
            return
        del self._seats[report.seat]
        if report.outcome != "done":
            how = "reached its time limit" if report.outcome == "timeout" else f"exited with {report.code}"
            has_run = report.outcome == "timeout" or not report.note
            self._note_failure(hook, f"{how}; its output is in {self._log(hook)}" if has_run else report.note)

    def forget_runner(self, runner: str, but: Collection[int] = ()) -> None:
        """Those that it never began are sent again."""
        for seat in [seat for seat, (each, _) in self._seats.items() if each == runner and seat not in but]:
            del self._seats[seat]

    def _settle(self, hook: HookRecord) -> None:
        if self._owed[hook.uid].pop(hook.id, None):
            self._tries.pop(hook.id, None)
            self._awaited.pop(hook.id, None)
            self._table.database.remove_hook(hook)
            if not (self._owed[hook.uid] or self._table.find(hook.job)):
                self._table.database.prune_environments()
        if not self._owed[hook.uid]:
            del self._owed[hook.uid]

    def _note_failure(self, hook: HookRecord, failure: str) -> None:
        if (record := self._table.find(hook.job)) and record.end:
            earlier = "" if state_of(record) == "done" else record.reason
            record.reason = "; ".join(filter(None, (earlier, HOOK_FAILED + failure)))
            self._table.database.save_job(record)

    def _log(self, hook: HookRecord) -> str:
        return str(job_folder(self._home.output(hook.uid), hook.job) / _LOG)
