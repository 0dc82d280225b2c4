"""Waiting for jobs. The server answers as soon as they have ended, so nothing polls but for progress."""

import math
import time
from collections.abc import Callable

from slotwise.queue.commands.link import Link
from slotwise.queue.requests import ENDED, Job, Wait

Progress = Callable[[list[Job]], object]


class Watch:
    def __init__(
        self, link: Link, deadline: float, started: bool, progress: Progress | None, every: float
    ) -> None:
        self.seen: dict[int, Job] = {}
        self._link, self._deadline, self._started, self._progress = link, deadline, started, progress
        self._every = every if progress else math.inf

    def wait(self, jobs: list[int]) -> list[Job]:
        asked = jobs
        pending = self._look(asked, 0) if jobs else []
        while pending:
            if (left := self._deadline - time.monotonic()) <= 0:
                raise TimeoutError(
                    f"job {pending[0]} has not {'started' if self._started else 'ended'} in time"
                )
            asked = pending
            pending = self._look(asked, min(left, self._every))
        if len(asked) < len(jobs):  # an end counts as told only by a wait that found no job open
            self._link.wait(Wait(jobs, 0))
        return [self.seen[job] for job in jobs]

    def _look(self, jobs: list[int], timeout: float) -> list[int]:
        """Gives those that are still awaited."""
        found = self._link.wait(Wait(jobs, None if timeout == math.inf else timeout, self._started))
        self.seen |= {job.id: job for job in found}
        if self._progress:
            self._progress(list(self.seen.values()))
        return [job.id for job in found if job.state not in ENDED and not (self._started and job.start)]
