"""Starts a server in the background, and learns whether it came up."""

import os
import subprocess
import sys
from pathlib import Path

from msgspec import msgpack

from slotwise.errors import UnreachableError
from slotwise.queue.home import Home
from slotwise.queue.requests import Failure, Load
from slotwise.queue.runner.processes import MARKER, NO_TASK


def launch_server(home: Home, lock: int, load: Load | None, takes_over: bool) -> None:
    """The server inherits the lock. With no `load` it goes on as last configured, and leaves when idle."""
    try:
        with open(home.log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            ended = subprocess.run(
                [sys.executable, "-P", "-m", "slotwise.queue.server", home.root, str(lock), "1" * takes_over],
                input=msgpack.encode(load),
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                env=_environment(),
                pass_fds=[lock],
                start_new_session=True,
                check=False,
            )
    except OSError as error:
        raise UnreachableError(f"cannot start a server in {home.root}: {error.strerror}") from None
    finally:
        os.close(lock)
    if ended.stdout:
        raise msgpack.decode(ended.stdout, type=Failure).error()
    if ended.returncode > 0:
        raise UnreachableError(f"the server could not start; see {home.log}")


def _environment() -> dict[str, str]:
    """A server that a task starts must not pass for one of that task's leftovers."""
    environment = {**os.environ, MARKER.decode(): NO_TASK.decode()}
    if paths := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in paths.split(os.pathsep))
    return environment
