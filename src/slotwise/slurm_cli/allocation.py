"""What a job's steps share: their numbers, and the job's cpus and GPUs, of which each step locks its own.

The locks are on the bytes of one file, so the kernel frees them however a step ends.
"""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from slotwise.queue.home import PRIVATE, Home, job_folder
from slotwise.queue.messages import MARKER
from slotwise.queue.sbatch.environment import Environment
from slotwise.queue.sbatch.options import OptionError

_TURN, _FIRST_GPU, _FIRST_CPU = 0, 1, 1 << 20
"""The bytes that are locked."""
_PAUSES: Final = (0.01, 0.5)
"""Between a waiting step's tries: the first, and the longest."""


class Allocation:
    """One attempt of a job, as its variables describe it."""

    def __init__(self, environment: Environment) -> None:
        self._environment: Final = environment
        self.cpus: Final = self.number("SLURM_JOB_CPUS_PER_NODE") or self.number("SLOTWISE_CPUS") or 1
        self.memory: Final = self.number("SLOTWISE_MEMORY_MB")
        self.gpus: Final = list(filter(None, environment.get(b"SLOTWISE_GPUS", b"").split(b",")))
        self._file: Final = self._open()

    def number(self, variable: str) -> int:
        text = self._environment.get(variable.encode(), b"")
        return int(text) if text.isdigit() and len(text) < 19 else 0

    def next_step(self) -> int:
        """The file has a byte for each step so far."""
        os.write(self._file, b".")
        return os.lseek(self._file, 0, os.SEEK_CUR) - 1

    def take(self, cpus: int, gpus: int, on_wait: Callable[[], object]) -> list[int]:
        """Waits until it has them all. Gives the places of its GPUs among the job's."""
        pause, longest = _PAUSES
        while True:
            fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _TURN)
            own_cpus = self._lock(_FIRST_CPU, self.cpus, cpus)
            own_gpus = self._lock(_FIRST_GPU, len(self.gpus), gpus)
            has_all = (len(own_cpus), len(own_gpus)) == (cpus, gpus)
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1 if has_all else 0, _TURN)
            if has_all:
                return own_gpus
            if pause == _PAUSES[0]:
                on_wait()
            time.sleep(pause := min(1.5 * pause, longest))

    def _lock(self, first: int, among: int, wanted: int) -> list[int]:
        taken: list[int] = []
        for place in range(among):
            if len(taken) < wanted:
                with suppress(BlockingIOError, PermissionError):
                    fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first + place)
                    taken.append(place)
        return taken

    def _open(self) -> int:
        """Beside the job's output, with which it is forgotten. On a pilot's node the queue has no folder."""
        job, task, attempt = (self.number(f"SLOTWISE_{name}") for name in ("JOB_ID", "TASK_ID", "ATTEMPT"))
        seat = self._environment.get(MARKER, b"").hex()
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        of_queue = job_folder(Home.find().output(os.getuid()), job)
        for folder in (of_queue, Path("/tmp", f"slotwise-steps-{os.getuid()}")):
            with suppress(OSError):
                folder.mkdir(PRIVATE, exist_ok=True)
                if folder.lstat().st_uid == os.getuid():
                    return os.open(folder / f"steps-{seat}-{task}.{attempt}", flags, 0o600)
        raise OptionError(f"Unable to create step for job {job}: cannot write in {of_queue} or /tmp")
