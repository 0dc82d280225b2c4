"""The answer to `ListTasks`. It stands apart from the other answers, so that `submit` need not load it."""

from msgspec import Struct

from slotwise.queue.messages import Outcome
from slotwise.queue.requests import Spec
from slotwise.queue.task_ids import Span


class ListedAttempt(Struct, array_like=True, gc=False):
    """One that has ended, runs, or is a task's next after an earlier one."""

    task: int
    attempt: int
    node: str = ""
    start: float | None = None
    end: float | None = None
    outcome: Outcome | None = None
    code: int | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    asked: bytes | None = None
    """An encoded `Asked`, if it had something else than its job's spec now says."""
    is_superseded: bool = False
    """The task was queued again after it."""
    is_stopping: bool = False


class ListedJob(Struct, omit_defaults=True):
    """A job, with those of its tasks that were asked for and are on this page."""

    id: int
    uid: int
    user: str
    spec: Spec
    """Without what only its owner may see, if it is another's."""
    submit: float
    eligible: float
    end: float | None
    first_raw_id: int | None = None
    is_held: bool = False
    is_dependent: bool = False
    is_skipped: bool = False
    """A job that it follows did not end as it needs."""
    awaited: list[int] = []
    is_capped: bool = False
    """It runs as many tasks as it may."""
    is_limited: bool = False
    """A limit of the policy keeps its next task waiting."""
    reason: str = ""
    """As in `status`."""
    attempts: list[ListedAttempt] = []
    """By task."""
    waiting: list[Span] = []
    cancelled: list[Span] = []
    """These two are of tasks that are not in `attempts`, or only as superseded."""


class TaskPage(Struct):
    jobs: list[ListedJob]
    """By id. The last may go on in the next page."""
    next: tuple[int, int] | None
    """The `first` of the next page, if there is one."""
    order: list[tuple[int, int | None]]
    """If it was asked for: the jobs that wait for room, in the scheduler's order, with any planned start."""
