"""What a command that runs elsewhere gets of the caller's: its descriptors, or a pty that is relayed.

Only streams that are terminals are relayed. Pipes and files are handed over as they are, so their bytes pass
through no other process.
"""

import errno
import fcntl
import os
import select
import termios
import tty
from contextlib import suppress
from typing import Any, Final

from slotwise.queue.wrappers.attach import MOST_DESCRIPTORS, TERMINAL

STANDARD: Final = (0, 1, 2)
_PIECE: Final = 1 << 16
_MOST_LEFT: Final = 1 << 20
"""More than a pty holds. A process that the command left behind may write without end."""
_WINDOW_SIZE: Final = bytes(8)
Modes = list[Any]


def inheritable_descriptors() -> list[int]:
    """Those that a child would have, such as the shell's for `<(command)`."""
    found = []
    for descriptor in sorted(map(int, os.listdir("/proc/self/fd"))):  # noqa: PTH208
        with suppress(OSError):  # the listing's own
            if os.get_inheritable(descriptor):
                found.append(descriptor)
    return found[:MOST_DESCRIPTORS]


def is_in_background(descriptor: int) -> bool:
    try:
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    except OSError:  # it is not the controlling terminal
        return False


def is_interactive() -> bool:
    return os.isatty(0) and os.isatty(1) and not is_in_background(0)


def restore_if_raw(descriptor: int, modes: Modes) -> None:
    """A shell may have set modes of its own since, and those stay."""
    with suppress(termios.error):
        now = termios.tcgetattr(descriptor)
        if not (now[tty.LFLAG] & (termios.ISIG | termios.ICANON) or now[tty.OFLAG] & termios.OPOST):
            termios.tcsetattr(descriptor, termios.TCSANOW, modes)


class Pty:
    """A pty that stands in for those of the standard streams that are terminals, or for all if none is."""

    def __init__(self, streams: list[int]) -> None:
        terminals = [each for each in streams if os.isatty(each)]
        self._replaced: Final = terminals or streams
        self._input = 0 if 0 in self._replaced else None
        self._output: Final = min(self._replaced, key=(1, 2, 0).index, default=1)
        self.modes: Final[Modes | None] = termios.tcgetattr(terminals[0]) if terminals else None
        """The terminal's, as they were."""
        self.is_lost = False
        """The caller's terminal has gone."""
        self._master, self._slave = os.openpty()
        self._typed = b""
        self._is_mid_line = False
        os.set_blocking(self._master, False)
        if self.modes:
            termios.tcsetattr(self._slave, termios.TCSANOW, self.modes)
        self.copy_size()

    @property
    def takes_keys(self) -> bool:
        """The terminal is then raw, so that the pty alone edits lines and turns keys into signals."""
        return self.modes is not None and 0 in self._replaced

    def descriptors(self) -> dict[int, int]:
        return dict.fromkeys((TERMINAL, *self._replaced), self._slave)

    def make_raw(self) -> None:
        if self.takes_keys:
            with suppress(termios.error):
                tty.setraw(0, termios.TCSADRAIN)  # what was typed ahead is kept

    def restore(self) -> None:
        if self.takes_keys and self.modes:
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, self.modes)

    def copy_size(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(self._output, termios.TIOCGWINSZ, _WINDOW_SIZE)
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def events(self) -> dict[int, int]:
        """What to poll for."""
        if self._typed:
            return {self._master: select.POLLIN | select.POLLOUT}
        return dict.fromkeys({self._master} | ({0} if self._input == 0 else set()), select.POLLIN)

    def relay(self, ready: set[int]) -> None:
        if self._input in ready:
            self._read_input()
        if self._typed:
            with suppress(BlockingIOError):
                self._typed = self._typed[os.write(self._master, self._typed) :]
        if self._master in ready:
            self._show_piece()

    def drain(self) -> None:
        shown = 0
        while shown < _MOST_LEFT and (size := self._show_piece()):
            shown += size

    def end_line(self) -> None:
        """So that a message does not follow a prompt."""
        if self._is_mid_line and self.modes:
            self._show(b"\r\n")

    def close(self) -> None:
        self.restore()
        os.close(self._master)
        os.close(self._slave)

    def _read_input(self) -> None:
        try:
            self._typed = os.read(0, _PIECE)
        except BlockingIOError:
            return
        except OSError:
            self._typed = b""
        if not self._typed:
            self._input, self.is_lost = None, self.takes_keys
            # The first one may only end a line.
            self._typed = 2 * termios.tcgetattr(self._slave)[tty.CC][termios.VEOF]

    def _show_piece(self) -> int:
        try:
            data = os.read(self._master, _PIECE)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EIO):
                raise
            return 0
        self._show(data)
        return len(data)

    def _show(self, data: bytes) -> None:
        self._is_mid_line = not data.endswith(b"\n")
        while data and not self.is_lost:
            try:
                data = data[os.write(self._output, data) :]
            except BlockingIOError:
                select.select([], [self._output], [])
            except OSError:
                self.is_lost = True
