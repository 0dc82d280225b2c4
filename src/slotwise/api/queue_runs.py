"""A job made of shell lines, watched by the caller who submitted it."""

from collections.abc import Iterator
from typing import Final

from slotwise.api.queue_link import Link
from slotwise.api.queue_logs import Log, logs_of
from slotwise.queue import task_ids
from slotwise.queue.requests import (
    ENDED,
    LINES_PER_CHUNK,
    Attempt,
    Change,
    Changed,
    Job,
    Submit,
    Submitted,
    Target,
    Wait,
)

LOOK_EVERY: Final = 0.2
_OWN_FAULTS: Final = ("failed", "timeout", "memory")


class Run:
    def __init__(self, link: Link, request: Submit, answer: Submitted) -> None:
        self.id: Final = answer.job
        self.can_resume: Final = bool(request.spec.file)
        self.resumed: Final = answer.resumed
        self.already_done: Final = answer.already_done
        """Lines that an earlier run of the file finished."""
        self._link, self._request, self._serial = link, request, answer.serial
        self._ids = task_ids.TaskIds(request.spec.array)

    def __len__(self) -> int:
        return len(self._ids)

    def line(self, number: int) -> str:
        place = next(self._ids.places([(number, number, 1)]))[0]
        chunk, within = divmod(place, LINES_PER_CHUNK)
        return self._request.lines[chunk].split(b"\n")[within].decode(errors="replace")

    def watch(self) -> Iterator[tuple[Job, list[Log]]]:
        """The job as it goes, with the lines that have since printed something or failed.

        A line comes once. A failure that may be retried comes at the end, if it was the line's last attempt.
        """
        while True:
            job = self._wait(LOOK_EVERY)
            for page in self._link.pages(Target(self.id), "notable", self._serial):
                yield job, logs_of(page, [each for each in page.ended if self._is_final(each)])
            self._serial = page.serial
            if job.state in ENDED:
                break
        if job.failed:
            yield job, [log for log in failures(self._link, self.id) if not self._is_final(log.attempt)]

    def wait(self) -> Job:
        return self._wait(None)

    def cancel(self) -> None:
        self._link.ask(Change("cancel", [Target(self.id)]), Changed)

    def _wait(self, timeout: float | None) -> Job:
        return self._link.wait(Wait([self.id], timeout))[0]

    def _is_final(self, attempt: Attempt) -> bool:
        return attempt.outcome == "done" or (
            attempt.outcome in _OWN_FAULTS and not self._request.spec.retries
        )


def failures(link: Link, job: int) -> Iterator[Log]:
    for page in link.pages(Target(job), "unsuccessful", latest=True):
        yield from logs_of(page, [each for each in page.ended if each.outcome in (*_OWN_FAULTS, "lost")])
