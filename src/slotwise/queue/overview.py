"""The answer to `ShowOverview`: what the machine and the jobs have asked for, and what they now use.

Anyone may ask, so it has figures of other users' jobs, but no process, command or message of theirs.
"""

from msgspec import Struct

from slotwise.queue.requests import Job


class Use(Struct, frozen=True):
    """Cpus, and MB. None is not known, as on a pilot or before the first look."""

    cpus: float | None = None
    memory: int | None = None
    gpu_memory: int | None = None


class CardState(Struct, frozen=True):
    """One GPU or MIG device. Sizes are MB."""

    label: str
    name: str
    total: int | None
    asked: int | None
    """By those that share it. None if a job has it whole."""
    used: int | None
    busy: int | None
    """Percent."""
    holders: list[tuple[int, str]]
    """Each job, and its user."""
    outsiders: list[tuple[int, int | None]]
    """Each process that is no job's, and its MB."""
    is_closed: bool
    """It takes no job now."""


class Overview(Struct, frozen=True):
    host: str
    resources: dict[str, int]
    asked: dict[str, int]
    used: Use
    """These are of the server's own machine, and `used` counts all its processes."""
    cards: list[CardState]
    running: list[tuple[Job, Use]]
    """With what their running tasks use together."""
    waiting: list[Job]
    ended: list[Job]
    """The latest first."""
    open_jobs: int
    running_jobs: int
    waiting_jobs: int
    running_tasks: int
    waiting_tasks: int
    is_counted_in_full: bool
    """Otherwise there are so many jobs that only the first ones' waiting tasks are counted."""
    pilots: int
    notices: list[str]
