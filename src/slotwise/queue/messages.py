"""The protocol between the server and a runner or pilot. Any link that keeps their order can carry it.

The server grants *seats*, which are like claims in HTCondor. A seat holds the resources of one task, and
runs the tasks that it was given one after another. Short tasks go many to a seat, so that they share one
decision and one write to disk.

A link may break at any moment. The runner opens each new one with a `Hello`, which makes up for all that
was lost: it lists the seats that it has, and repeats the reports that the server has not acknowledged.

A pilot that does not share a job's directory also exchanges `transfers`. They are not numbered, and end with
their link: on the next one the pilot asks again for the inputs that it lacks, and offers its results again.

A runner outlives upgrades of the server, so a field may be added only with a default, and none removed.
"""

from typing import Final, Literal

from msgspec import Struct

Interruption = Literal["cancelled", "preempted"]
Outcome = Literal["done", "failed", "timeout", "memory", "lost"] | Interruption
"""`failed` is any exit but 0, a failure to start, or dropped output. `lost` is the runner's end."""
REQUEUED_NOTE: Final = "was requeued"
"""That of a task which is stopped as `preempted` because its owner has asked."""
LARGEST_SCRIPT: Final = 4 << 20
"""As in Slurm."""
MARKER: Final = b"SLOTWISE_SEAT"
"""The variable, set to RUNNER:SEAT, by which a task's processes are known wherever they move."""
NO_TASK: Final = b"none"
"""The marker of the queue's own processes, which a task may happen to start."""
FAULTS: Final[tuple[Outcome, ...]] = ("failed", "timeout", "memory")
"""The outcomes that use up a task's retries."""


Whom = Literal["all", "main", "steps"]
"""Which processes of a task get a signal. `steps` are those that `srun` started, and Slurm's default."""
CLUSTER: Final = "slotwise"
PARTITION: Final = "main"
"""What Slurm's commands and variables call the queue, and the partition of a job that names none."""
STEP_MARKER: Final = b"SLURM_STEP_ID"
"""The variable by which a step's processes are known."""


class Files(Struct, frozen=True, omit_defaults=True):
    """Where a task's streams go, as `patterns` from its directory. With none, the queue keeps its output."""

    output: bytes = b""
    error: bytes = b""
    """With none, stderr goes where stdout does."""
    input: bytes = b""
    appends: bool = False
    """Otherwise each attempt empties the files."""


NO_FILES: Final = Files()


class TimeWarning(Struct, frozen=True):
    """A signal that a task gets before its limit."""

    number: int
    seconds: int
    whom: Whom = "all"


class Program(Struct, frozen=True):
    """What a job's tasks have in common."""

    job: int
    command: list[bytes]
    """Empty if each task has a line for the shell."""
    directory: bytes
    environment: dict[bytes, bytes]
    """Complete, but for the variables that name the job, task, attempt and seat."""
    limit: int | None = None
    """Seconds for each task."""
    memory: int = 0
    """MB for each task's process tree. 0 is not enforced."""
    grace: float = 10.0
    """Seconds from TERM to KILL."""
    umask: int = 0o022
    limits: bytes = b""
    """The submitter's encoded `Limits`. With none, tasks have the runner's."""
    node_memory: int = 0
    """The MB that the queue has on the node. If there are any, the runner reports `Usage`."""
    script: bytes = b""
    runs_copy: bool = False
    files: Files = NO_FILES
    warning: TimeWarning | None = None
    """These four are as in a `Spec`."""
    name: str = ""
    user: str = ""
    is_array: bool = False
    """These three are for `patterns`."""
    task_variables: dict[bytes, bytes] = {}
    """Those that differ from task to task, each as a pattern. One that comes out empty is left unset."""
    rereads_script: bool = False
    """As in a `Spec`."""
    raw_ids: dict[int, int] = {}
    """By task, those of the seat's, if it has patterns and the array has any."""


class Task(Struct, frozen=True, array_like=True, gc=False):
    id: int
    attempt: int
    line: bytes = b""


class Start(Struct, frozen=True, tag=True):
    seat: int
    """Higher than that of any earlier `Start`."""
    program: Program
    tasks: list[Task]
    window: float
    """The first task always starts. Those that have not after so many seconds are returned."""
    copies_files: bool = False
    """The pilot does not share the job's directory. It awaits `Inputs`, and sends `Results`."""


class Stop(Struct, frozen=True, tag=True):
    """End the seat's running task, and return those that have not begun."""

    seat: int
    why: Interruption | Literal["memory"]
    spared: frozenset[int] = frozenset()
    """A running task that is one of these goes on."""
    note: str = ""
    grace: float | None = None
    """In place of the program's."""


class Signal(Struct, frozen=True, tag=True):
    """Send a signal to the seat's running task, if it is one of these. A broken link may lose it."""

    seat: int
    tasks: frozenset[int]
    number: int
    whom: Whom


class SetLimit(Struct, frozen=True, tag=True):
    """The seat's tasks, the running one too, have this limit now. It is repeated after each `Hello`."""

    seat: int
    limit: int | None


Order = Start | Stop | Signal | SetLimit


class Orders(Struct, frozen=True):
    heard: int
    """Reports up to this number are on disk."""
    orders: list[Order] = []
    clock: float | None = None
    """To a pilot: the last one that the server has had from it. Its lease runs from then."""
    retire: bool = False
    """To a pilot: the server has forgotten it. It kills what it still runs, and exits."""
    transfers: list["TransferToPilot"] = []


class Began(Struct, frozen=True, tag=True, array_like=True, gc=False):
    """Left out for a task that has already ended when reports are sent."""

    seat: int
    task: int
    time: float
    pid: int
    born: int
    """The process's start in ticks since boot, which tells it from a later one with the same pid."""


class Ended(Struct, frozen=True, tag=True, array_like=True, gc=False):
    """The task's whole process tree is gone, and its output is written."""

    seat: int
    task: int
    start: float
    end: float
    outcome: Outcome
    code: int | None
    """The exit status, or minus the signal. 126 and 127 are as in a shell."""
    printed: bool
    note: str = ""
    """What went wrong, if the outcome and the code do not say."""
    stdout_bytes: int | None = None
    stderr_bytes: int | None = None
    """What was written of each stream. None is unknown, as of one that went to the job's `Files`."""
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    """What its processes used together, in seconds and MB. None is unknown."""


class Returned(Struct, frozen=True, tag=True, array_like=True, gc=False):
    """These never began. A seat is free once each of its tasks has ended or been returned."""

    seat: int
    tasks: list[int]


class Printed(Struct, frozen=True, tag=True, array_like=True, gc=False):
    """From a pilot, whose output goes home. It comes before the task's `Ended`."""

    seat: int
    task: int
    stream: Literal["out", "err"]
    offset: int
    data: bytes


class Redirected(Struct, frozen=True, tag=True, array_like=True, gc=False):
    """From a pilot, whose task writes a stream to one of its `Files`."""

    seat: int
    task: int
    stream: Literal["out", "err"]
    path: bytes


Report = Began | Ended | Returned | Printed | Redirected


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A file, folder or symbolic link. In a list, a folder comes before what it holds."""

    path: bytes
    mode: int
    """As `stat` gives it, with the type."""
    size: int = 0
    modified: int = 0
    """In nanoseconds."""
    content: bytes = b""
    """A link's target, or an input file's digest."""


class Probe(Struct, frozen=True, tag=True):
    """Asks a pilot whether its node has this very directory."""

    directory: bytes
    name: bytes = b""
    """Of a file that has just been made there."""
    identity: tuple[int, int] | None = None
    """If none could be made: the directory's inode, and when that last changed."""


class Probed(Struct, frozen=True, tag=True):
    directory: bytes
    is_shared: bool


class Inputs(Struct, frozen=True, tag=True):
    """What a seat's tasks find in their folder. It follows the `Start`, and answers `AskInputs`."""

    seat: int
    directory: bytes = b""
    """The job's, with no link in it."""
    entries: list[Entry] | None = None
    """By their absolute paths on the server's machine. None is the last list that this link carried."""
    absolute: dict[bytes, bytes] = {}
    """By an absolute path by which a command may name an input, that input's entry."""
    appended: set[bytes] = set()
    """The files to which the commands only append, whether or not they are among the entries."""
    implied: set[bytes] = set()
    """The entries that go only because a command names them. It may mean to write them anew."""
    problem: str = ""
    """Why the tasks cannot run."""
    runs: int | None = None
    """All this is only for so many of the tasks. The others are to be returned."""


class AskInputs(Struct, frozen=True, tag=True):
    seat: int


class Results(Struct, frozen=True, tag=True):
    """What a task wrote. The server ends the task once they are in place, and then says `Settled`."""

    ended: Ended
    entries: list[Entry]
    """By their paths from the job's directory."""
    given: dict[bytes, tuple[int, int]]
    """Of those that were inputs, the size and `modified` that they came with."""
    data: bytes
    """The files' contents in a row, if they are small. Otherwise the server fetches them."""
    appended: dict[bytes, int] = {}
    """Of those to which the task appended, the size that it found."""


class Settled(Struct, frozen=True, tag=True):
    """The server wants nothing more of a task's results."""

    seat: int
    task: int


class Fetch(Struct, frozen=True, tag=True):
    """Asks the other end for one `Piece`."""

    seat: int
    source: int | bytes
    """The task whose results, or the digest of the input, that it is of."""
    offset: int
    size: int
    clock: float
    """The asker's."""


class Piece(Struct, frozen=True, tag=True):
    asked: Fetch
    data: bytes
    """Less than was asked for if the source cannot be read."""


TransferToPilot = Probe | Inputs | Settled | Fetch | Piece
TransferToServer = Probed | AskInputs | Results | Fetch | Piece


class Reports(Struct, frozen=True, tag=True):
    first: int
    """A runner numbers its reports from 1, without gaps."""
    reports: list[Report]
    clock: float | None = None
    """A pilot's own. It sends one, if need be with no report, several times in each lease."""
    is_leaving: bool = False
    """The pilot starts nothing more. With no seat left, it then waits a little for `retire`."""
    round_trip: float = 0
    """The seconds that the server's answers take to reach a pilot, if it knows."""
    transfers: list[TransferToServer] = []


class Usage(Struct, frozen=True, tag=True):
    """The memory that tasks now use. It is no report: one that is lost is soon outdated."""

    tasks: list[tuple[int, int, int]]
    """Of each: its seat, its id, and MB."""


class Hello(Struct, frozen=True, tag=True):
    runner: str
    version: str
    seats: list[int]
    """Those with a task that is running or may yet begin."""
    unheard: Reports
    pid: int = 0
    is_final: bool = False
    """The runner saved this and exited, so a seat that it has not reported on never began."""


class Join(Struct, frozen=True, tag=True):
    """A pilot opens each link with this in place of a bare `Hello`."""

    hello: Hello
    tag: str
    host: str
    resources: dict[str, int]
    ids: dict[str, tuple[str, ...]]
    seconds_left: float
    """Until it ends its tasks, which is a little before the site ends it."""
    lease: float
    """With no answer for so many seconds, it kills its tasks and exits."""
    shared_files: bool | None = True
    """With None, the server finds out for each job's directory."""
