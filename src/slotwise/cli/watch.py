"""`status --watch`: a page that is kept up to date on the terminal's second screen."""

import math
import os
import select
import shutil
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Final, Self

import click

from slotwise.cli.output import rendered, show_text
from slotwise.errors import UnreachableError
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home
from slotwise.queue.overview import Overview
from slotwise.queue.requests import ShowOverview, TakeSnapshot
from slotwise.report.document import Document, Gap, Verbatim
from slotwise.report.overview import BLOCKS, PLAIN_BLOCKS, Screen, overview_document

WATCH_EVERY: Final = 2.0
_AT_FIRST: Final = 0.4
"""Seconds between the first pictures, since the use of cpus takes two looks."""
MOST_FORECAST: Final = 5000
"""With more open jobs, a snapshot would hold the server up."""
_FORECAST_SHARE: Final = 0.01
"""The most of the time that likely starts may take."""
_FORECAST_VALID: Final = 30.0
_OWN_SCREEN, _OLD_SCREEN = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[2K", "\x1b[J"


def watch_queue(user: str | None) -> None:
    _check_terminal()
    with closing(Connection(Home.find())) as connection:
        _keep_showing(QueueScreen(connection, user).page)


def watch_page(page: Callable[[], Document]) -> None:
    _check_terminal()
    rendered(page())  # a bad id is then reported on the ordinary screen
    _keep_showing(lambda _: [Verbatim([f"{time.strftime('%H:%M:%S')}   q leaves"]), Gap(), *page()])


class QueueScreen:
    """Asks for the overview, and now and then for a snapshot. After the first time it starts no server."""

    def __init__(self, connection: Connection, user: str | None) -> None:
        self._connection, self._user = connection, user
        self._view = connection.ask(ShowOverview(user), Overview)
        self._starts: dict[int, int] = {}
        self._forecast_of: object = None
        self._forecast_at, self._forecast_cost = -math.inf, 0.0

    def page(self, screen: Screen) -> Document:
        """While the server is away, it is the last picture."""
        try:
            request = ShowOverview(self._user, screen.height, list(self._starts)[: screen.height])
            view = self._connection.ask_if_running(request, Overview)
            alarm = "" if view else "The server is not running. This is how it was last seen."
            if view:
                self._view = view
                self._forecast()
        except UnreachableError as error:
            alarm = f"This is how the queue was last seen, as {error}."
        return overview_document(self._view, self._starts, screen, alarm)

    def _forecast(self) -> None:
        view, began = self._view, time.monotonic()
        if view.open_jobs > MOST_FORECAST or not any(job.state == "waiting" for job in view.waiting):
            self._starts, self._forecast_of = {}, None
            return
        jobs = [*(job for job, _ in view.running), *view.waiting]
        state = {(job.id, job.state, job.waiting, job.running, job.limit, job.priority) for job in jobs}
        pause = max(self._forecast_cost / _FORECAST_SHARE, _FORECAST_VALID * (state == self._forecast_of))
        if began < self._forecast_at + pause:
            return
        from slotwise.advice.usual_starts import usual_starts  # the engine takes long to load
        from slotwise.formats.snapshot_file import decode_snapshot

        began = time.monotonic()
        if data := self._connection.ask_if_running(TakeSnapshot(looks_first=False), bytes):
            starts = usual_starts(decode_snapshot(data))
            self._starts = {int(job): starts[job] for job in sorted(starts, key=starts.__getitem__)}
        self._forecast_of, self._forecast_at, self._forecast_cost = state, began, time.monotonic() - began


class Terminal:
    """The second screen, with keys read one by one. It is put back on leaving, and during Ctrl-Z."""

    def __init__(self) -> None:
        self._keys = sys.stdin.fileno() if _is_in_foreground() else None
        self._modes = None if self._keys is None else termios.tcgetattr(self._keys)
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def __enter__(self) -> Self:
        signal.set_wakeup_fd(self._waker)
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.signal(signal.SIGTSTP, self._suspend)
        self._take()
        return self

    def __exit__(self, *_: object) -> None:
        self._put_back()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGWINCH, signal.SIGTERM, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)
        os.close(self._woken)
        os.close(self._waker)

    def screen(self) -> Screen:
        size = os.get_terminal_size(sys.stdout.fileno())
        columns, lines = size if all(size) else shutil.get_terminal_size()
        return Screen(columns, lines, BLOCKS if "utf" in sys.stdout.encoding.lower() else PLAIN_BLOCKS)

    def show(self, text: str, height: int) -> None:
        """Erasing comes first, since after a full line it would take the last character."""
        lines = text.splitlines()[:height]
        page = "\n".join(_ERASE_LINE + line for line in lines) + f"\n{_ERASE_BELOW}" * (len(lines) < height)
        show_text(_HOME + page.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))

    def stays(self, seconds: float) -> bool:
        """Waits, unless a key or a new size comes first. False if the user leaves."""
        ready = select.select([self._woken, *([] if self._keys is None else [self._keys])], [], [], seconds)[
            0
        ]
        if self._woken in ready:
            os.read(self._woken, 4096)
        if self._keys is not None and self._keys in ready:
            keys = os.read(self._keys, 4096)
            return bool(keys) and b"q" not in keys.lower()
        return True

    def _take(self) -> None:
        if self._keys is not None:
            tty.setcbreak(self._keys)
        show_text(_OWN_SCREEN)

    def _put_back(self) -> None:
        if self._keys is not None and self._modes is not None:
            with suppress(termios.error):  # the terminal may be gone
                termios.tcsetattr(self._keys, termios.TCSAFLUSH, self._modes)
        show_text(_OLD_SCREEN)

    def _suspend(self, *_: object) -> None:
        self._put_back()
        signal.raise_signal(signal.SIGSTOP)
        self._take()


def _keep_showing(page: Callable[[Screen], Document]) -> None:
    with suppress(KeyboardInterrupt), Terminal() as terminal:
        pauses = [_AT_FIRST] * 2
        while True:
            screen = terminal.screen()
            terminal.show(rendered(page(screen)), screen.height)
            if not terminal.stays(pauses.pop() if pauses else WATCH_EVERY):
                return


def _check_terminal() -> None:
    if not sys.stdout.isatty():
        raise click.UsageError("--watch needs a terminal")


def _is_in_foreground() -> bool:
    try:
        return sys.stdin is not None and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False
