"""Starts a runner that will outlive its caller."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Final

from slotwise.queue import sockets
from slotwise.queue.runner.last_words import last_words_path
from slotwise.queue.runner.processes import MARKER, NO_TASK

_DETACHED: Final = ("/bin/sh", "-c", '"$@" &', "sh")
"""The shell exits at once, so the runner is no child of the server's."""


def socket_path(folder: Path, runner_id: str) -> Path:
    return folder / f"{runner_id}.sock"


def launch(folder: Path, runner_id: str, output: Path, uid: int | None) -> None:
    """The socket can be connected to on return. It and the last words are the caller's to remove."""
    with (
        sockets.listen(socket_path(folder, runner_id)) as listener,
        open(last_words_path(folder, runner_id), "wb", opener=_private) as last_words,
        open(folder.parent / "server.log", "ab", opener=_private) as log,
    ):
        _sync(folder)
        descriptors = (listener.fileno(), last_words.fileno())
        arguments = [runner_id, output.absolute(), *descriptors, *([] if uid is None else [uid])]
        subprocess.run(
            [*_DETACHED, sys.executable, "-P", "-m", "slotwise.queue.runner", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            cwd="/",
            env={**os.environb, MARKER: NO_TASK},
            pass_fds=descriptors,
            start_new_session=True,
            check=True,
        )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
