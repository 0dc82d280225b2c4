"""The server's plain data on jobs, tasks, seats and runners. The store keeps the records by these names."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, Final

from msgspec import Struct, field, msgpack

from slotwise.model.resources import GPUS
from slotwise.queue.gpu_tools.cards import Card
from slotwise.queue.messages import Began, Ended, Task
from slotwise.queue.raw_ids import long_id
from slotwise.queue.requests import Attempt, Delivery, Spec

WAITING: Final = 0
DISPATCHED: Final = 1
DONE: Final = 2
FAILED: Final = 3
CANCELLED: Final = 4
SKIPPED: Final = 5
"""Cancelled because an earlier job did not succeed."""
CHUNK: Final = 512
"""So many are stored together."""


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
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    excused: int = 0
    """The tasks that were left failed when it was last retried, which `max_fails` does not count."""
    first_raw_id: int | None = None
    """That of an array's first task. See `raw_ids`."""
    spec: Spec = Spec()

    def raw_id(self, task: int, index: int) -> int:
        if not self.spec.array:
            return self.id
        return long_id(self.id, task) if self.first_raw_id is None else self.first_raw_id + index

    def delivery(self) -> Delivery | None:
        return msgpack.decode(self.delivered, type=Delivery) if self.delivered else None


class HookRecord(Struct, frozen=True):
    """A job's `on_end` for one of its ends, until it has started. It outlives the job."""

    id: int
    job: int
    uid: int
    line: bytes
    directory: bytes
    environment: bytes
    """A digest."""
    variables: dict[bytes, bytes]
    umask: int
    limits: bytes


class TaskStates:
    """The state of each of a job's tasks, in a byte. Those beyond the bytes that are kept are waiting."""

    __slots__ = ("_changed", "_first_waiting", "_states", "counts", "size")

    def __init__(self, size: int, chunks: Iterable[tuple[int, bytes]] = ()) -> None:
        self.size: Final = size
        self._states: Final = bytearray()
        for chunk, states in chunks:
            self._extend_to(chunk * CHUNK + len(states))
            self._states[chunk * CHUNK : chunk * CHUNK + len(states)] = states
        self.counts: Final = [self._states.count(state) for state in range(SKIPPED + 1)]
        self.counts[WAITING] += size - len(self._states)
        self._first_waiting = 0
        self._changed: tuple[int, ...] | set[int] = ()  # most jobs wait, and an empty set is large

    def __getitem__(self, index: int) -> int:
        return self._states[index] if index < len(self._states) else WAITING

    def __setitem__(self, index: int, state: int) -> None:
        self._extend_to(index + 1)
        self.counts[self._states[index]] -= 1
        self.counts[state] += 1
        self._states[index] = state
        self._note_change(index, index, state)

    def copy(self, indices: range) -> bytearray:
        """Of some tasks in a row."""
        return self._states[indices.start : indices.stop].ljust(len(indices), bytes([WAITING]))

    def take(self, most: int) -> list[int]:
        """The indices of the first tasks that wait, which count as dispatched from now on."""
        indices: list[int] = []
        while (left := min(most - len(indices), self.counts[WAITING])) > 0:
            index = self._states.find(WAITING, self._first_waiting)
            self._first_waiting = index = len(self._states) if index < 0 else index
            self._extend_to(min(index + left, self.size))
            ahead = self._states[index : index + left]
            in_a_row = range(index, index + len(ahead) - len(ahead.lstrip(bytes([WAITING]))))
            self.move(in_a_row, WAITING, DISPATCHED)
            indices += in_a_row
        return indices

    def take_first(self, last: Collection[int]) -> list[int]:
        """As `take(1)`, but the indices in `last` come after all others."""
        if not last or len(last := [p for p in last if self[p] == WAITING]) == self.counts[WAITING]:
            return self.take(1)
        for index in last:
            self[index] = DISPATCHED
        first = self.take(1)
        for index in last:
            self[index] = WAITING
        return first

    def move(self, indices: range, old: int, new: int) -> int:
        """Change those that are in one state, and say how many were."""
        if not indices or not self.counts[old]:
            return 0
        self._extend_to(indices[-1] + 1)
        cut = slice(indices.start, indices[-1] + 1, indices.step)
        states = self._states[cut]
        if moved := states.count(old):
            self._states[cut] = states.replace(bytes([old]), bytes([new]))
            self.counts[old] -= moved
            self.counts[new] += moved
            self._note_change(indices[states.find(old)], indices[states.rfind(old)], new)
        return moved

    def take_changes(self) -> Iterator[tuple[int, bytes]]:
        changed, self._changed = self._changed, ()
        return ((chunk, bytes(self._states[chunk * CHUNK : (chunk + 1) * CHUNK])) for chunk in changed)

    def _extend_to(self, length: int) -> None:
        if length > len(self._states):
            self._states.extend(bytes(length - len(self._states)))

    def _note_change(self, first: int, last: int, state: int) -> None:
        if state == WAITING:
            self._first_waiting = min(self._first_waiting, first)
        if isinstance(self._changed, tuple):
            self._changed = set()
        self._changed.update(range(first // CHUNK, last // CHUNK + 1))


class SeatRecord(Struct, omit_defaults=True):
    """A seat that a runner has been given, or is about to be."""

    id: int
    runner: str
    job: int
    node: str
    slot: str
    devices: dict[str, tuple[str, ...]]
    start: float
    tasks: dict[int, tuple[int, int]]
    """By id, in order, those that have neither ended nor been returned: each one's index and attempt."""
    cancelled: set[int] = field(default_factory=set, name="doomed")
    """Those of them that have been cancelled."""
    preempted: bool = False
    began: Began | None = None
    requeued: set[int] = field(default_factory=set)
    """Those of its tasks that are to run again, however they end."""
    resources: dict[str, int] | None = None
    """What it holds, if its job has come to ask for something else."""
    has_new_limit: bool = False
    gpu_memory: int = 0
    """The MB that it holds of a card that it may share."""
    copies_files: bool = False
    """As in its `Start`."""
    arrived: dict[int, Ended] = field(default_factory=dict)
    """The tasks whose results are all here. They end when those are in place, whatever their pilot does."""

    def task(self, task: int, line: bytes) -> Task:
        return Task(task, self.tasks[task][1], line)

    def gpu_share(self, cards: Iterable[Card]) -> float | None:
        """The part that it holds of one of these cards. None if it has its GPUs to itself."""
        size = next((card.memory for card in cards if (card.id,) == self.devices.get(GPUS)), 0)
        return self.gpu_memory / size if 0 < self.gpu_memory < size else None

    def current(self) -> Attempt:
        """The attempt that runs, or is about to."""
        task, (_, attempt) = next(iter(self.tasks.items()))
        began = self.began if self.began and self.began.task == task else None
        start, cards = began.time if began else self.start, list(self.devices.get(GPUS, ()))
        unknown = (None, None, None, False, "")
        return Attempt(
            0,
            self.job,
            task,
            attempt,
            self.node,
            start,
            *unknown,
            cards=cards,
            pid=began.pid if began else None,
        )


class PilotRecord(Struct, frozen=True):
    tag: str
    host: str
    resources: dict[str, int]
    ids: dict[str, tuple[str, ...]]
    end: float
    lease: float


class RunnerRecord(Struct, omit_defaults=True):
    """A runner on this machine, or a pilot."""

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


def keep_newest(table: dict[Any, Any], most: int) -> None:
    """Bounds a table of things that the server can afford to forget."""
    while len(table) > most:
        del table[next(iter(table))]
