"""What the server tells a factory: the work that waits, and the pilots that have joined."""

from typing import Final

from msgspec import Struct

FILES_KEPT: Final = "its files are in "
"""Starts a pilot's note on a task that ran where no file system is shared, before HOST:FOLDER."""


class Need(Struct, frozen=True):
    """Alike tasks that could start now if there were room: not held, dependent, or beyond a cap or limit."""

    resources: dict[str, int]
    """Of one task: cpus, memory, gpus and others. None is 0."""
    tasks: int
    seconds: int
    """The time that a pilot must have left to be given one: its limit, or else an estimate."""
    usual: float | None = None
    """Seconds that such tasks have really taken, if any has ended."""
    jobs: tuple[int, ...] = ()
    """The first few."""
    is_limit: bool = False
    """Whether `seconds` is a limit, which no task outlasts."""


class Member(Struct, frozen=True):
    """A pilot that has joined."""

    tag: str
    host: str
    resources: dict[str, int]
    free: dict[str, int]
    end: float
    """When its last task must have ended."""
    idle_since: float | None
    takes_tasks: bool
    """False while it is out of touch, suspected or leaving."""
    tasks_run: int = 0


class Supply(Struct, frozen=True):
    needs: list[Need]
    """In the order in which they would be served."""
    members: list[Member]
    local: dict[str, int] = {}
    """The resources of the server's own machine."""
    black_holes: dict[str, str] = {}
    """By the tag of the pilot that showed it to be one, a host on which tasks fail that succeed elsewhere."""
