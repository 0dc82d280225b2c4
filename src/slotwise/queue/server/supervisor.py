"""Keeps the pilots' service running while it is wanted. That is a process of its own, as Dask is large."""

import logging
import subprocess
import sys
from contextlib import suppress
from typing import Final

from msgspec import msgpack

from slotwise.common.event_loop import EventLoop
from slotwise.formats.settings.pilots import PilotSettings
from slotwise.queue.home import Home

PATIENCE: Final = 30.0
"""Seconds that it has to stop in."""
LONGEST_PAUSE: Final = 60.0
_log: Final = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, home: Home, loop: EventLoop) -> None:
        self._home: Final = home
        self._loop: Final = loop
        self._process: subprocess.Popen[bytes] | None = None
        self._settings: PilotSettings | None = None
        self._started = 0.0
        self._pause = 0.0
        self.wake_time: float | None = None
        """When to start it again, or to kill one that does not stop."""

    def is_running(self) -> bool:
        return self._process is not None

    def keep(self, settings: PilotSettings | None, now: float) -> None:
        """Have it run with these settings, or with none not at all."""
        if self._process is not None and self._process.returncode is not None:
            self._note_exit(self._process, now)
        if self._process is not None:
            if settings != self._settings or self.wake_time is not None:
                self._stop(self._process, now)
        elif settings is None:
            self.wake_time = None
        elif settings != self._settings or now >= (self.wake_time or 0):
            self._start(settings, now)

    def _start(self, settings: PilotSettings, now: float) -> None:
        self._settings, self._started, self.wake_time = settings, now, None
        command = [sys.executable, "-P", "-m", "slotwise.pilots.service", str(self._home.root)]
        process = self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=sys.stderr, cwd="/", start_new_session=True
        )

        def attend() -> None:
            assert process.stdin is not None
            with suppress(BrokenPipeError), process.stdin:  # it stays open, as its end tells of ours
                process.stdin.write(msgpack.encode(settings))
                process.stdin.flush()
                process.wait()
            process.wait()

        self._loop.in_background(attend)

    def _stop(self, process: "subprocess.Popen[bytes]", now: float) -> None:
        if self.wake_time is None:
            process.terminate()
            self.wake_time = now + PATIENCE
        elif now >= self.wake_time:
            process.kill()
            self.wake_time = now + 1

    def _note_exit(self, process: "subprocess.Popen[bytes]", now: float) -> None:
        was_asked = self.wake_time is not None
        if not was_asked:
            _log.error("The pilots' service ended with status %s", process.returncode)
        is_fresh_start = was_asked or now > self._started + LONGEST_PAUSE
        self._pause = 0.0 if is_fresh_start else min(2 * self._pause + 0.5, LONGEST_PAUSE)
        self._process, self.wake_time = None, now + self._pause
