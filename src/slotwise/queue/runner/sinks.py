"""Where the tasks' output goes."""

import os
from pathlib import Path
from typing import Protocol

from slotwise.queue.messages import Task
from slotwise.queue.outputs import Stream, output_path


class Outlet(Protocol):
    def write(self, data: memoryview, /) -> int:
        """How much was taken. After BlockingIOError or a full disk's error, the rest is offered again."""

    def close(self) -> None: ...


class Sink(Protocol):
    def open(self, seat: int, job: int, task: Task, stream: Stream) -> Outlet:
        """Called at the stream's first byte. It may fail as `Outlet.write` does."""


class FileSink:
    def __init__(self, root: Path) -> None:
        """It keeps to this very folder: a queue made anew in its place must not get an old task's output."""
        root.mkdir(parents=True, exist_ok=True)
        self._root = Path(f"/proc/self/fd/{os.open(root, os.O_PATH)}")

    def open(self, seat: int, job: int, task: Task, stream: Stream) -> Outlet:
        """The runner's umask keeps the files and folders private."""
        path = output_path(self._root, job, task.id, task.attempt, stream)
        try:
            return path.open("wb", buffering=0)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            return path.open("wb", buffering=0)
