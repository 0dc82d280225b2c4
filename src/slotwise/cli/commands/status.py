"""`slotwise status`"""

import shutil
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

import click

from slotwise.cli import job_options, job_tables, job_words, options
from slotwise.cli.page import INDENT, Page
from slotwise.cli.terminal import show_json, show_text

if TYPE_CHECKING:
    from slotwise import Queue

MOST_OPEN, MOST_ENDED, MOST_ATTEMPTS = 40, 8, 10
WATCH_EVERY: Final = 1.0
_OWN_SCREEN, _OLD_SCREEN = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


@click.command()
@job_options.ids
@click.option("--all", "-a", "whole", is_flag=True, help="Every job, or with an ID every failed task.")
@click.option("--user", "-u", metavar="NAME", help="Only this user's jobs.")
@click.option("--watch", "-w", is_flag=True, help="Keep the screen up to date, until Ctrl-C.")
@options.json
def status(ids: tuple[str, ...], whole: bool, user: str | None, watch: bool, json: bool) -> None:
    """List open jobs and the last few that ended, or show some in detail.

    \b
    Examples:
      slotwise status --watch
      slotwise status 12         a job, with its failed tasks
      slotwise status 12_3       a task's attempts
    """
    queue = job_options.open_queue()
    if json and watch:
        raise click.UsageError("--json prints one document, so it takes no --watch")
    if json:
        attempts = {"attempts": [each for job in queue.details(ids) for each in job.attempts]} if ids else {}
        show_json(job_words.document(queue.status(ids or None, user=user)) | job_words.document(attempts))
    elif watch:
        _watch(lambda rows: _details(queue, ids, whole) if ids else _table(queue, user, whole, rows))
    else:
        (_details(queue, ids, whole) if ids else _table(queue, user, whole, MOST_OPEN + MOST_ENDED)).show()


def _table(queue: "Queue", user: str | None, whole: bool, rows: int) -> Page:
    page, ended = Page(), min(MOST_ENDED, rows // 3)
    listing = (
        queue.status(user=user)
        if whole
        else queue.status(user=user, most_open=rows - ended, most_ended=ended)
    )
    job_tables.add_listing(page, listing)
    for notice in listing.notices:
        page.gap()
        page.paragraph(notice, INDENT)
    return page


def _details(queue: "Queue", ids: tuple[str, ...], whole: bool) -> Page:
    page = Page()
    for job, attempts in queue.details(ids, most=None if whole else MOST_ATTEMPTS + 1):
        shown = attempts if whole else attempts[:MOST_ATTEMPTS]
        job_tables.add_job(page, job, shown, is_cut=len(shown) < len(attempts))
    return page


def _watch(page: Callable[[int], Page]) -> None:
    if not sys.stdout.isatty():
        raise click.UsageError("--watch needs a terminal")
    page(1)  # a bad id is then reported on the ordinary screen
    show_text(_OWN_SCREEN)
    try:
        while True:
            height = shutil.get_terminal_size().lines
            lines = [f"{INDENT}{time.strftime('%H:%M:%S')}  Ctrl-C leaves", ""]
            lines += page(max(height - 6, 1)).text().splitlines()
            show_text(_HOME + "\n".join(line + _ERASE_LINE for line in lines[:height]) + _ERASE_BELOW)
            time.sleep(WATCH_EVERY)
    except KeyboardInterrupt:
        pass
    finally:
        show_text(_OLD_SCREEN)
