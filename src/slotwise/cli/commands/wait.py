"""`slotwise wait`"""

import sys

import click

from slotwise.cli import job_options, job_words, options
from slotwise.cli.terminal import show_json
from slotwise.cli.waiting import Waiter


@click.command()
@job_options.ids
@click.option("--timeout", metavar="DURATION", help="Give up after so long, with exit 124. The jobs go on.")
@click.option("--started", is_flag=True, help="Wait only until the jobs have started.")
@options.json
def wait(ids: tuple[str, ...], timeout: str | None, started: bool, json: bool) -> None:
    """Wait until jobs have ended.

    The exit code is 1 if any failed or was cancelled. With no ID it is for all of your jobs,
    including those that have ended since you last waited.

    \b
    Examples:
      slotwise wait
      slotwise wait 12 15-20 --timeout 10m
    """
    waiter = Waiter(job_options.open_queue())
    code = waiter.wait(ids or None, timeout, started)
    if json:
        show_json({"jobs": job_words.document(waiter.jobs)})
    sys.exit(code)
