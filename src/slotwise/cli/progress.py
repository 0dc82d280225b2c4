"""A progress bar on stderr, which appears only on a terminal and only once a run feels long."""

import sys
from threading import Timer
from typing import TYPE_CHECKING, Final, Self

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE: Final = 0.5


class ProgressBar:
    """Pulses until the first `update` tells how much there is to do."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._timer = Timer(PATIENCE, self._appear)
        self._display: Progress | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._display is not None:
            self._display.stop()

    def update(self, done: int, total: int) -> None:
        if self._display is not None:
            self._display.update(self._display.task_ids[0], completed=done, total=total)

    def _appear(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        display.add_task(self._description, total=None)
        display.start()
        self._display = display
