"""What the store keeps of a job, a seat and a runner."""

from msgspec import Struct

from slotwise.queue.messages import Began, Task
from slotwise.queue.requests import Attempt, Spec


class JobRecord(Struct, gc=False):
    """A row of `jobs`, in the order of its columns, and then the job's spec."""

    id: int
    token: str
    uid: int
    user: str
    submit: float
    environment: bytes
    """A digest, since most jobs share theirs."""
    run_key: bytes | None
    """Equal for one user's runs of one file in one directory."""
    lines_digest: bytes | None
    held: bool = False
    dependent: bool = False
    skipped_for: int | None = None
    """It was cancelled because this job, which it follows, did not succeed."""
    round: int = 0
    """How often it has been retried by hand, which gives each task its retries anew."""
    eligible: float = 0.0
    start: float | None = None
    end: float | None = None
    told: bool = False
    """A `wait` has reported its end."""
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    code: int | None = None
    reason: str = ""
    delivered: bytes | None = None
    """An encoded `Delivery`."""
    abandoned: bool = False
    """What read the output of its `run` went away."""
    spec: Spec = Spec()


class SeatRecord(Struct, omit_defaults=True):
    id: int
    runner: str
    job: int
    node: str
    slot: str
    devices: dict[str, tuple[str, ...]]
    start: float
    tasks: dict[int, tuple[int, int]]
    """By id, in order, those that have neither ended nor been returned: each one's place and attempt."""
    doomed: set[int] = set()
    """Those of them that have been cancelled."""
    preempted: bool = False
    began: Began | None = None

    def task(self, task: int, line: bytes) -> Task:
        return Task(task, self.tasks[task][1], line)

    def current(self) -> Attempt:
        """The attempt that runs, or is about to."""
        task, (_, attempt) = next(iter(self.tasks.items()))
        start = self.began.time if self.began and self.began.task == task else self.start
        return Attempt(0, self.job, task, attempt, self.node, start, None, None, None, False, "")


class PilotRecord(Struct, frozen=True):
    tag: str
    host: str
    resources: dict[str, int]
    ids: dict[str, tuple[str, ...]]
    end: float
    lease: float


class RunnerRecord(Struct, omit_defaults=True):
    id: str
    uid: int
    node: str
    boot: str
    greeted: bool = False
    """It has said hello, so it may have been sent tasks."""
    heard: int = 0
    tasks_run: int = 0
    pilot: PilotRecord | None = None
    inheritance: int = 0
    """A checksum of the limits and cpus that it has from the server that started it."""
