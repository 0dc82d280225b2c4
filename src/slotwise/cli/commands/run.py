"""`slotwise run`"""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from slotwise.cli import job_options, job_words, options, units
from slotwise.cli.job_progress import JobProgress
from slotwise.cli.terminal import note, show_json, warn
from slotwise.cli.waiting import FAILED

if TYPE_CHECKING:
    from slotwise.api.queue_runs import Run
    from slotwise.queue.requests import Attempt, Job


@click.command()
@click.argument("file")
@job_options.job
@click.option("--fresh", is_flag=True, help="Run every line, even if an earlier run finished some.")
@click.option("--quiet", "-q", is_flag=True, help="Print only failures. `slotwise logs` has the output.")
@options.json
def run(file: str, quiet: bool, json: bool, **arguments: Any) -> None:
    """Run each line of a file as a shell command, and wait.

    FILE may be - for stdin. Each line's output is printed whole as it ends. After a failure or
    an interruption, the same command runs only the lines that are not done.

    \b
    Examples:
      slotwise run commands.txt
      slotwise run sweep.txt --gpus 1 --retries 2
      ls *.log | sed 's/^/gzip /' | slotwise run - -j 4
    """
    began, queue = time.monotonic(), job_options.open_queue()
    submitted = queue.submit_lines(sys.stdin.buffer if file == "-" else file, **arguments)
    with _cancelled_by_signals(submitted):
        if submitted.already_done or submitted.resumed:
            done = f"{submitted.already_done:,} of {units.counted(len(submitted), 'line')} done"
            warn(f"Resuming as job {submitted.id}, with {done}. --fresh would run them all.")
        job, failures = _watch(submitted, quiet, shows_output=not (quiet or json))
    _name_failures(submitted, failures)
    if not quiet or job.state != "done":
        again = " The same command runs the rest." * bool(
            submitted.can_resume and job.start and job.state != "done"
        )
        warn(f"Job {job.id}: {job_words.counts([job])} in {units.duration(time.monotonic() - began)}.{again}")
    if json:
        outcome = {"already_done": submitted.already_done, "failures": job_words.document(failures)}
        show_json(job_words.document(job) | outcome)
    sys.exit(0 if job.state == "done" else FAILED)


def _watch(submitted: "Run", quiet: bool, shows_output: bool) -> tuple["Job", list["Attempt"]]:
    failures: dict[int, Attempt] = {}
    with JobProgress(quiet) as progress:
        for job, logs in submitted.watch():
            for log in logs:
                if log.attempt.outcome != "done":
                    failures[log.attempt.task] = log.attempt
                for piece in log.read() if shows_output else ():
                    progress.show(piece)
            progress.update([job])
    return job, [failures[line] for line in sorted(failures)]


def _name_failures(submitted: "Run", failures: list["Attempt"]) -> None:
    for attempt in failures[: job_words.MOST_NAMED]:
        command = job_words.shortened(submitted.line(attempt.task), 200)
        warn(f"line {attempt.task} failed ({job_words.ending(attempt)}): {command}")
    if rest := failures[job_words.MOST_NAMED :]:
        more = units.counted(len(rest), "more line")
        warn(f"{more} failed, which `slotwise status {submitted.id} --all` names.")


@contextmanager
def _cancelled_by_signals(submitted: "Run") -> Iterator[None]:
    """A hangup is not one of them: the job outlives its terminal."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        submitted.cancel()
        again = "The same command" if submitted.can_resume else f"`slotwise retry {submitted.id}`"
        warn(f"Cancelled job {submitted.id}. {again} resumes it.")
        submitted.wait()
        raise
    except BrokenPipeError:
        note(f"Job {submitted.id} goes on, though nothing reads its output.")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
