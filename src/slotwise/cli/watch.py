"""`status --watch`: a page that is kept up to date on the terminal's second screen."""

import shutil
import sys
import time
from collections.abc import Callable
from typing import Final

import click

from slotwise.cli.output import rendered, show_text
from slotwise.report.document import Document
from slotwise.report.terminal import INDENT

WATCH_EVERY: Final = 1.0
_OWN_SCREEN, _OLD_SCREEN = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


def watch_page(page: Callable[[int], Document]) -> None:
    """`page` takes how many rows there is room for."""
    if not sys.stdout.isatty():
        raise click.UsageError("--watch needs a terminal")
    rendered(page(1))  # a bad id is then reported on the ordinary screen
    show_text(_OWN_SCREEN)
    try:
        while True:
            height = shutil.get_terminal_size().lines
            lines = [f"{INDENT}{time.strftime('%H:%M:%S')}  Ctrl-C leaves", ""]
            lines += rendered(page(max(height - 6, 1))).splitlines()
            show_text(_HOME + "\n".join(line + _ERASE_LINE for line in lines[:height]) + _ERASE_BELOW)
            time.sleep(WATCH_EVERY)
    except KeyboardInterrupt:
        pass
    finally:
        show_text(_OLD_SCREEN)
