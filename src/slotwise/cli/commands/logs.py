"""`slotwise logs`"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from slotwise.cli import job_options, job_words, options
from slotwise.cli.job_progress import JobProgress
from slotwise.cli.terminal import show_json, warn
from slotwise.cli.waiting import FAILED
from slotwise.errors import OutputError

if TYPE_CHECKING:
    from slotwise.queue.commands.logs import Log, Piece
    from slotwise.queue.outputs import Stream
    from slotwise.queue.requests import Job


@click.command()
@job_options.ids
@click.option("--follow", "-f", is_flag=True, help="Go on printing, through retries, until the job ends.")
@click.option("--attempt", type=int, metavar="N", help="This attempt, from 1. The default is the last.")
@click.option("--stdout", is_flag=True, help="Only what went to stdout.")
@click.option("--stderr", is_flag=True, help="Only what went to stderr.")
@click.option("--tail", "-n", type=int, metavar="N", help="Only the last N lines of each.")
@options.json
def logs(ids: tuple[str, ...], stdout: bool, stderr: bool, json: bool, **arguments: Any) -> None:
    """Print what a job printed.

    Its stdout goes to stdout, and its stderr to stderr. With no ID it is your latest job.

    \b
    Examples:
      slotwise logs -f
      slotwise logs 12 > results.txt     an array's tasks, in order
      slotwise logs 12_3 --stderr --tail 20
    """
    queue = job_options.open_queue()
    chosen = ids or str(queue.job().id)
    if json and arguments["follow"]:
        raise click.UsageError("--json prints one document, so it takes no --follow")
    if json:
        show_json({"logs": [_entry(log) for log in queue.logs(chosen, attempt=arguments["attempt"])]})
        return
    streams: list[Stream] = ["out", "err"] if stdout == stderr else ["out"] if stdout else ["err"]
    jobs = queue.status(chosen).jobs
    arrays = {job.id for job in jobs if job.array}
    is_one = len(jobs) == 1 and (not arrays or (len(ids) == 1 and ids[0].partition("_")[2].isdecimal()))
    try:
        if not _show(queue.read(chosen, streams=streams, **arguments), arrays, is_one):
            _explain_silence(jobs[0])
    except OutputError as error:
        warn(f"slotwise: {error}")
        sys.exit(FAILED)


def _explain_silence(job: "Job") -> None:
    if job.state == "failed":
        warn(f"There is no output. {job_words.verdict(job)}")
    elif sys.stderr.isatty():
        warn("There is no output." if job.end else f"There is no output yet. Job {job.id} is {job.state}.")


def _show(pieces: Iterator["Piece"], arrays: set[int], is_one: bool) -> bool:
    """Says whether there was anything. A header names the task and attempt where that is not plain."""
    screen, last = JobProgress(quiet=True), None
    for piece in pieces:
        attempt = piece.attempt
        source = (attempt.job, attempt.task, attempt.attempt)
        if source != last and (last or not is_one):
            again = f", attempt {attempt.attempt}" * (attempt.attempt > 1)
            screen.say(f"==> {job_words.task_id(attempt, attempt.job in arrays)}{again} <==")
        screen.show(piece)
        last = source
    return last is not None


def _entry(log: "Log") -> dict[str, object]:
    paths = {"stdout": log.path("out"), "stderr": log.path("err")}
    found = {name: str(path) if path.exists() else None for name, path in paths.items()}
    return {**job_words.document(log.attempt), **found, "damage": log.damage()}
