"""A job made of shell lines, watched by the caller who submitted it."""

from collections.abc import Iterator
from typing import Final

from slotwise.queue import task_ids
from slotwise.queue.commands.link import Link
from slotwise.queue.commands.logs import Log, logs_of
from slotwise.queue.delivery import delivery, last_delivered
from slotwise.queue.requests import (
    ENDED,
    LINES_PER_CHUNK,
    Attempt,
    Change,
    Changed,
    Job,
    NoteDelivery,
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
        self._link, self._request, self._answer = link, request, answer
        self._ids = task_ids.TaskIds(request.spec.array)

    def __len__(self) -> int:
        return len(self._ids)

    def line(self, number: int) -> str:
        place = next(self._ids.places([(number, number, 1)]))[0]
        chunk, within = divmod(place, LINES_PER_CHUNK)
        return self._request.lines[chunk].split(b"\n")[within].decode(errors="replace")

    def watch(self, destination: int | None = None) -> Iterator[tuple[Job, list[Log]]]:
        """The job as it goes, with the lines that have printed something or failed.

        A line comes once, and those that earlier runs did come first. A failure that may be retried comes at
        the end, if it was the line's last attempt. `destination` is the descriptor to which the caller writes
        the output: what an earlier run wrote there, and is still there, is left out.
        """
        serial = 0 if destination is None else last_delivered(destination, self._answer.delivered)
        while True:
            job = self._wait(LOOK_EVERY, tells=False)
            for page in self._link.pages(Target(self.id), "notable", serial):
                yield job, (logs := logs_of(page, [each for each in page.ended if self._is_news(each)]))
                if logs and destination is not None and self.can_resume:
                    self._note_delivery(destination, logs[-1].attempt.serial)
            serial = page.serial
            if job.state in ENDED:
                break
        if job.failed:
            yield job, [log for log in failures(self._link, self.id) if not self._is_final(log.attempt)]
        self._wait(0)

    def wait(self) -> Job:
        return self._wait(None)

    def cancel(self) -> None:
        self._link.ask(Change("cancel", [Target(self.id)]), Changed)

    def abandon(self) -> None:
        """Nobody wants the rest of the output. The job goes on, but once it is done the file runs anew."""
        self._link.ask(NoteDelivery(self.id, None), type(None))

    def _note_delivery(self, destination: int, serial: int) -> None:
        if delivered := delivery(destination, serial):
            self._link.ask(NoteDelivery(self.id, delivered), type(None))

    def _wait(self, timeout: float | None, tells: bool = True) -> Job:
        return self._link.wait(Wait([self.id], timeout, tells=tells))[0]

    def _is_news(self, attempt: Attempt) -> bool:
        """A failure of an earlier run is being retried."""
        return attempt.outcome == "done" or (attempt.serial > self._answer.serial and self._is_final(attempt))

    def _is_final(self, attempt: Attempt) -> bool:
        return attempt.outcome == "done" or (
            attempt.outcome in _OWN_FAULTS and not self._request.spec.retries
        )


def failures(link: Link, job: int) -> Iterator[Log]:
    for page in link.pages(Target(job), "unsuccessful", latest=True):
        yield from logs_of(page, [each for each in page.ended if each.outcome in (*_OWN_FAULTS, "lost")])
