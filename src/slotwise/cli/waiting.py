"""Waiting for jobs on behalf of `wait`, `submit --wait` and `reserve --wait`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Final

from slotwise.cli import job_words
from slotwise.cli.job_progress import JobProgress

if TYPE_CHECKING:
    from slotwise import Queue
    from slotwise.queue.requests import Job

FAILED: Final = 1
TIMED_OUT: Final = 124
"""As from timeout(1)."""
_LIVE_EVERY, _QUIET_EVERY = 0.25, 30.0


class Waiter:
    def __init__(self, queue: "Queue") -> None:
        self.jobs: list[Job] = []
        """As they were last seen."""
        self._queue, self._progress = queue, JobProgress()
        self._held: set[int] = set()

    def wait(self, ids: Iterable[int | str] | None, timeout: str | None = None, started: bool = False) -> int:
        """Gives the exit code."""
        every = _LIVE_EVERY if self._progress.is_live else _QUIET_EVERY
        with self._progress:
            try:
                self.jobs = self._queue.wait(
                    ids, timeout=timeout, started=started, progress=self._see, every=every
                )
            except TimeoutError as error:
                self._progress.say(f"slotwise: {error}")
                return TIMED_OUT
        bad = [job for job in self.jobs if job.state in ("failed", "cancelled")]
        for job in bad[: job_words.MOST_NAMED]:
            self._progress.say(job_words.verdict(job))
        if bad[job_words.MOST_NAMED :]:
            self._progress.say(f"{len(bad):,} jobs in all did not succeed.")
        return FAILED if bad else 0

    def _see(self, jobs: list["Job"]) -> None:
        self.jobs = jobs
        if held := [job.id for job in jobs if job.state == "held" and job.id not in self._held]:
            self._progress.say(f"Waiting for held {job_words.job_ids(held)}. To go on: slotwise release")
            self._held.update(held)
        self._progress.update(jobs)
