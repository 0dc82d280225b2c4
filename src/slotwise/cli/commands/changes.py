"""`slotwise cancel`, `hold`, `release`, `retry` and `forget`"""

from typing import Any, Final

import click

from slotwise.cli import job_options, job_words, options
from slotwise.cli.terminal import show_json, show_text
from slotwise.common.text import counted

_WORDS: Final = {
    "cancel": ("Cancelled", "waiting or running tasks"),
    "hold": ("Held", "tasks that are free to start"),
    "release": ("Released", "held jobs"),
    "retry": ("Queued again", "failed or cancelled tasks"),
    "forget": ("Forgot", "jobs that ended long enough ago"),
}
_ALL: Final = click.option("--all", is_flag=True, help="All of your jobs.")


def _changing(command: options.Command) -> options.Command:
    return options.together(job_options.ids, _ALL, options.json)(command)


@click.command()
@_changing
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
@_changing
def hold(**arguments: Any) -> None:
    """Keep jobs from starting, until they are released.

    Tasks that already run go on.
    """
    _change("hold", **arguments)


@click.command()
@_changing
def release(**arguments: Any) -> None:
    """Let held jobs start.

    With no ID it releases all of yours.
    """
    _change("release", **arguments)


@click.command()
@_changing
def retry(**arguments: Any) -> None:
    """Queue again the tasks that failed or were cancelled.

    The job keeps its id, and earlier attempts keep their output. With no ID it is your latest job.
    """
    _change("retry", **arguments)


@click.command()
@click.option("--older-than", metavar="DURATION", help="Only jobs that ended longer ago, such as 30d.")
@_changing
def forget(**arguments: Any) -> None:
    """Delete ended jobs and their output.

    \b
    Examples:
      slotwise forget 12
      slotwise forget --older-than 30d
    """
    _change("forget", **arguments)


def _change(verb: str, ids: tuple[str, ...], json: bool, **arguments: Any) -> None:
    queue = job_options.open_queue()
    changed = getattr(queue, verb)(ids or None, **arguments)
    did, needed = _WORDS[verb]
    if json:
        show_json(job_words.document(changed))
    elif changed.jobs:
        is_whole = changed.tasks <= len(changed.jobs) and not any("_" in each for each in ids)
        tasks = "" if is_whole else f" ({counted(changed.tasks, 'task')})"
        show_text(f"{did}: {job_words.job_ids(changed.jobs)}{tasks}\n")
    else:
        jobs = queue.status(ids).jobs[: job_words.MOST_NAMED]
        states = "".join(f" Job {job.id} is {job.state}." for job in jobs)
        show_text(f"Nothing to {verb}: found no {needed}.{states}\n")
