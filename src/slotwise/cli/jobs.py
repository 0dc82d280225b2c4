"""The commands that list or change the queue's jobs, and `history`, which writes the finished ones."""

import re
from typing import Any, Final

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import as_json, show, show_json, show_line, show_text
from slotwise.common.text import counted, printable
from slotwise.report.document import Document
from slotwise.report.jobs import MOST_NAMED, job_document, job_ids, listing_document
from slotwise.report.terminal import page_width

MOST_OPEN, MOST_ENDED, MOST_ATTEMPTS = 40, 8, 10

_CHANGE_WORDS: Final = {
    "cancel": ("Cancelled", "waiting or running tasks"),
    "hold": ("Held", "tasks that are free to start"),
    "release": ("Released", "held jobs"),
    "retry": ("Queued again", "failed or cancelled tasks"),
    "forget": ("Forgot", "jobs that ended long enough ago"),
}
"""By command: what it did, and what it looks for."""
_change_options: Final = options.together(
    options.ids, click.option("--all", is_flag=True, help="All of your jobs."), options.json
)


@click.command()
@options.ids
@click.option("--all", "-a", "whole", is_flag=True, help="Every job, or with an ID every failed task.")
@click.option("--user", "-u", metavar="NAME", help="Only this user's jobs.")
@click.option("--watch", "-w", is_flag=True, help="Show the machine's use and the queue, until q or Ctrl-C.")
@options.json
def status(ids: tuple[str, ...], whole: bool, user: str | None, watch: bool, json: bool) -> None:
    """List open jobs and the last few that ended, or show some in detail.

    \b
    Examples:
      slotwise status --watch
      slotwise status 12         a job, with its failed tasks
      slotwise status 12_3       a task's attempts
    \f
    It lists up to {MOST_OPEN} open jobs and {MOST_ENDED} ended ones. Two figures such as `3.2/4` are what was
    used and what was asked for. The cards that a job has follow a `#`.

    `--watch` redraws every 2 s. In its bars, `█` is used, `▒` is asked for and idle, and `▓` is used without
    being asked for. The use on pilots is not known. The column `starts` is one forecast, in which jobs run as
    long as like jobs usually have. It is a dash if a job of unknown length is in the way, or if over 5,000
    jobs are open.

    `--json` prints [a listing](json.md#listing) of every job, and with ids also their
    [`attempts`](json.md#attempt).
    """
    queue = options.open_queue()

    def page() -> Document:
        if ids:
            for job, attempts in queue.details(ids, most=None if whole else MOST_ATTEMPTS + 1):
                yield from job_document(job, attempts, most=None if whole else MOST_ATTEMPTS)
        elif whole:
            yield from listing_document(queue.status(user=user), page_width())
        else:
            listing = queue.status(user=user, most_open=MOST_OPEN, most_ended=MOST_ENDED)
            yield from listing_document(listing, page_width())

    if json and watch:
        raise click.UsageError("--json prints one document, so it takes no --watch")
    if json:
        attempts = {"attempts": [each for job in queue.details(ids) for each in job.attempts]} if ids else {}
        show_json(as_json(queue.status(ids or None, user=user)) | as_json(attempts))
    elif watch:
        from slotwise.cli.watch import watch_page, watch_queue

        if ids:
            watch_page(page)
        else:
            watch_queue(user)
    else:
        show(page())


@click.command()
@_change_options
def cancel(**arguments: Any) -> None:
    """End jobs, or some of their tasks.

    Every process of a running task gets TERM, and KILL if it is still there after a grace.

    \b
    Examples:
      slotwise cancel 12 15-20
      slotwise cancel 12_500-1000
    """
    _change("cancel", **arguments)


@click.command()
@_change_options
def hold(**arguments: Any) -> None:
    """Keep jobs from starting, until they are released.

    Tasks that already run go on.
    """
    _change("hold", **arguments)


@click.command()
@_change_options
def release(**arguments: Any) -> None:
    """Let held jobs start.

    With no ID it releases all of yours.
    """
    _change("release", **arguments)


@click.command()
@_change_options
@options.job
def retry(ids: tuple[str, ...], json: bool, **arguments: Any) -> None:
    """Queue again the tasks that failed or were cancelled.

    The job keeps its id, and earlier attempts keep their output. With no ID it is your latest job.
    The other flags change it first, as in `update`.

    \b
    Examples:
      slotwise retry 12 --memory 16G
      slotwise retry --time +100%
    \f
    Jobs that were skipped for the sake of these tasks are queued again too.
    """
    _change("retry", ids, json, **options.typed(arguments))


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@options.job
@options.files
@options.json
def update(ids: tuple[str, ...], json: bool, **arguments: Any) -> None:
    """Change waiting jobs, or the time limit of running ones.

    What is not named stays as it is. --time and --memory may be relative, as in +2h or +50%.

    \b
    Examples:
      slotwise update 12 --time +2h
      slotwise update 15-20 --memory 8G --priority 5
    \f
    `--resource NAME=0` takes a resource away, and `--after ''` a dependency. A running task takes only the
    new limit, counted from its start. The command, the array and the environment cannot change, and a job can
    wait only for earlier ones. In a shared queue, only root can give more time to a job that started ahead of
    another user's which still waits.
    """
    changed = options.open_queue().update(ids, **options.typed(arguments))
    if json:
        show_json(as_json(changed))
    else:
        show_line(
            f"Updated: {job_ids(changed.jobs)}" if changed.jobs else "Nothing to update: it is so already."
        )


@click.command()
@click.option("--older-than", metavar="DURATION", help="Only jobs that ended longer ago, such as 30d.")
@_change_options
def forget(**arguments: Any) -> None:
    """Delete ended jobs and their output.

    \b
    Examples:
      slotwise forget 12
      slotwise forget --older-than 30d
    """
    _change("forget", **arguments)


def _change(verb: str, ids: tuple[str, ...], json: bool, **arguments: Any) -> None:
    queue = options.open_queue()
    changed = getattr(queue, verb)(ids or None, **arguments)
    did, needed = _CHANGE_WORDS[verb]
    if json:
        show_json(as_json(changed))
    elif changed.jobs:
        is_whole = changed.tasks <= len(changed.jobs) and not any("_" in each for each in ids)
        tasks = "" if is_whole else f" ({counted(changed.tasks, 'task')})"
        show_line(f"{did}: {job_ids(changed.jobs)}{tasks}")
    else:
        jobs = queue.status(ids).jobs[:MOST_NAMED]
        states = "".join(f" Job {job.id} is {job.state}." for job in jobs)
        show_line(f"Nothing to {verb}: found no {needed}.{states}")


@click.command()
@click.argument("out", required=False)
@click.option("--json", is_flag=True, help="Print one JSON document instead of CSV.")
def history(out: str | None, json: bool) -> None:
    """Write the queue's finished tasks as a history, for replay and stats.

    OUT is a .csv or .parquet file. Without one, CSV is printed.

    \b
    Examples:
      slotwise history > jobs.csv
      slotwise history jobs.parquet
      slotwise replay --from queue --policy sjf
    \f
    `--json` prints [the rows](formats.md#the-queues-history) under `jobs`, or with a file
    [a conversion](json.md#conversion).
    """
    from slotwise.formats.table.files import csv_blocks

    if out is not None:
        _save_history(out, json)
    elif json:
        jobs = slotwise.Queue().history().jobs.write_json()  # which escapes only the first 32 controls
        jobs = re.sub("[\x7f-\x9f]", lambda control: f"\\u{ord(control[0]):04x}", jobs)
        show_text(f'{{"jobs": {jobs}}}\n')
    else:
        for block in csv_blocks(slotwise.Queue().history()):
            show_text("\n".join(map(printable, block.split("\n"))))


def _save_history(out: str, json: bool) -> None:
    result = slotwise.convert("queue", out)
    if json:
        show_json(result.to_dict())
    else:
        lost = f" The format cannot hold: {', '.join(result.lost)}." if result.lost else ""
        show_line(f"Wrote {counted(len(result.history.jobs), 'task')} to {out}.{lost}")
