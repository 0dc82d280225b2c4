"""`slotwise run`"""

import signal
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import click

from slotwise.cli import job_options, job_words, options
from slotwise.cli.job_progress import JobProgress
from slotwise.cli.terminal import note, show_json, warn
from slotwise.cli.waiting import FAILED
from slotwise.common import units
from slotwise.common.text import counted
from slotwise.errors import OutputError

if TYPE_CHECKING:
    from slotwise.queue.commands.logs import Log
    from slotwise.queue.commands.runs import Run
    from slotwise.queue.requests import Attempt, Job


@click.command()
@click.argument("file")
@job_options.job
@click.option("--fresh", is_flag=True, help="Run every line, even if an earlier run finished some.")
@click.option("--resume", is_flag=True, help="Go on with the last run, even if it had another environment.")
@click.option("--quiet", "-q", is_flag=True, help="Print only failures. `slotwise logs` has the output.")
@options.json
def run(file: str, quiet: bool, json: bool, **arguments: Any) -> None:
    """Run each line of a file as a shell command, and wait.

    FILE may be - for stdin. Each line's output is printed whole as it ends. After a failure or
    an interruption, the same command in the same environment runs only the lines that are not
    done, and prints the output of all.

    \b
    Examples:
      slotwise run commands.txt
      slotwise run sweep.txt --gpus 1 --retries 2
      ls *.log | sed 's/^/gzip /' | slotwise run - -j 4
    """
    began, queue = time.monotonic(), job_options.open_queue()
    if file == "-" and sys.stdin is None:
        raise click.UsageError("the standard input is closed")
    submitted = queue.submit_lines(sys.stdin.buffer if file == "-" else file, **arguments)
    with _Interruption(submitted) as interruption:
        if submitted.already_done or submitted.resumed:
            done = f"{submitted.already_done:,} of {counted(len(submitted), 'line')} done"
            warn(f"Resuming as job {submitted.id}, with {done}. --fresh would run them all.")
        job, failures, lost = _watch(submitted, interruption, quiet, shows_output=not (quiet or json))
    if interruption.signal:
        sys.exit(128 + interruption.signal)
    _name_failures(submitted, failures)
    for line in list(lost)[: job_words.MOST_NAMED]:
        warn(
            f"line {line} is done, but its output is incomplete: {lost[line]}. --fresh runs all lines again."
        )
    if not quiet or job.state != "done":
        again = " The same command runs the rest." * bool(
            submitted.can_resume and job.start and job.state != "done"
        )
        warn(f"Job {job.id}: {job_words.counts([job])} in {units.duration(time.monotonic() - began)}.{again}")
    if json:
        outcome = {"already_done": submitted.already_done, "failures": job_words.document(failures)}
        show_json(job_words.document(job) | outcome)
    sys.exit(0 if job.state == "done" and not lost else FAILED)


def _watch(
    submitted: "Run", interruption: "_Interruption", quiet: bool, shows_output: bool
) -> tuple["Job", list["Attempt"], dict[int, str]]:
    """Gives the ended job, its failures, and by line what has become of output that is not whole."""
    failures: dict[int, Attempt] = {}
    lost: dict[int, str] = {}
    with JobProgress(quiet) as progress:
        for job, logs in submitted.watch(_descriptor_of_stdout() if shows_output else None):
            interruption.heed(progress.say)
            for log in logs:
                damage = _show(log, progress) if shows_output else submitted.resumed and log.damage()
                if log.attempt.outcome != "done":
                    failures[log.attempt.task] = log.attempt
                elif damage:
                    lost[log.attempt.task] = damage
            progress.update([job])
    return job, [failures[line] for line in sorted(failures) if job.state != "done"], lost


def _show(log: "Log", progress: JobProgress) -> str:
    """Says why that was not all, if it was not."""
    try:
        for piece in log.read():
            progress.show(piece)
    except OutputError:
        return log.damage()
    return ""


def _descriptor_of_stdout() -> int | None:
    try:
        return sys.stdout.fileno()
    except (AttributeError, OSError):  # it is closed, or no file
        return None


def _name_failures(submitted: "Run", failures: list["Attempt"]) -> None:
    for attempt in failures[: job_words.MOST_NAMED]:
        command = job_words.shortened(submitted.line(attempt.task), 200)
        warn(f"line {attempt.task} failed ({job_words.ending(attempt)}): {command}")
    if rest := failures[job_words.MOST_NAMED :]:
        more = counted(len(rest), "more line")
        warn(f"{more} failed, which `slotwise status {submitted.id} --all` names.")


class _Interruption:
    """INT or TERM cancels the job, and the output of lines that still finish is printed. A second leaves.

    A hangup is not caught: the job outlives its terminal.
    """

    def __init__(self, submitted: "Run") -> None:
        self.signal = 0
        self._submitted, self._has_cancelled = submitted, False

    def __enter__(self) -> Self:
        caught = [
            each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN
        ]
        self._before = {each: signal.signal(each, self._catch) for each in caught}
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for each, handler in self._before.items():
            signal.signal(each, handler)
        self.heed(warn)
        if kind is BrokenPipeError and not self.signal:
            self._submitted.abandon()
            note(f"Job {self._submitted.id} goes on, though nothing reads its output.")

    def heed(self, say: Callable[[str], None]) -> None:
        if self.signal and not self._has_cancelled:
            self._submitted.cancel()
            self._has_cancelled, job = True, self._submitted.id
            again = "The same command" if self._submitted.can_resume else f"`slotwise retry {job}`"
            say(f"Cancelled job {job}. {again} resumes it.")

    def _catch(self, number: int, _frame: object) -> None:
        if self.signal:
            raise KeyboardInterrupt
        self.signal = number
