"""The protocol between a client and the server: each request, and its answer.

Identity is no part of a request: the server takes it from the socket. Commands, folders and environments
are bytes, as the kernel has them. Times are Unix seconds, and sizes MB.
"""

import os
from typing import Final, Literal

from msgspec import Struct

from slotwise.errors import InputError, UnreachableError
from slotwise.queue.gpu_variables import HIP, ROCR, visible_devices
from slotwise.queue.messages import CLUSTER, NO_FILES, Files, Outcome, TimeWarning, Whom
from slotwise.queue.task_ids import Span

MOST_TASKS: Final = 10_000_000
LARGEST_REQUEST: Final = 256 << 20
LINES_PER_CHUNK: Final = 1024
_OF_BATCH_JOBS: Final = (b"SLURM_JOB_ID", b"_CONDOR_JOB_AD", b"PBS_JOBID", b"LSB_JOBID", b"SGE_TASK_ID")


JobState = Literal["waiting", "held", "dependent", "running", "done", "failed", "cancelled"]
ENDED: Final = ("done", "failed", "cancelled")


class Spec(Struct, frozen=True, omit_defaults=True):
    """What a job is. The store keeps it, so a field may be added only with a default."""

    command: list[bytes] = []
    """Empty for a file of lines, and for a reservation."""
    directory: bytes = b"/"
    name: str = ""
    cpus: int = 1
    memory: int = 0
    gpus: int = 0
    resources: dict[str, int] = {}
    limit: int | None = None
    job_class: str = ""
    account: str = ""
    array: list[Span] = []
    """Rising. A job that is no array has the one task 0."""
    max_running: int = 0
    after: list[int] = []
    """These must be done."""
    after_any: list[int] = []
    """These must have ended, in any way."""
    retries: int = 0
    at_most_once: bool = False
    reserve: bool = False
    file: bytes = b""
    """The absolute path of the file that its lines came from."""
    umask: int = 0o022
    limits: bytes = b""
    """The submitter's encoded `Limits`."""
    chosen_gpus: tuple[str, ...] = ()
    """Those to which the submitter's CUDA_VISIBLE_DEVICES keeps it, if that is fewer than the queue has."""
    gpu_memory: int = 0
    """The MB that it needs of one card, which it shares with others that state theirs. `gpus` is then 1."""
    priority: int = 0
    """Of a user's jobs, those with a higher one start first."""
    max_fails: int = 0
    """When so many tasks have failed, those that wait are cancelled. 0 is never."""
    begin: float = 0.0
    """It does not start before."""
    after_start: list[int] = []
    """These must have started or ended."""
    after_failure: list[int] = []
    """These must have ended without being done."""
    is_singleton: bool = False
    """It waits for its user's earlier jobs of the same name."""
    script: bytes = b""
    """The text that the command's first word had when it was submitted."""
    runs_copy: bool = False
    """It always runs that text, as under sbatch. Otherwise it does only if the file has changed since."""
    rereads_script: bool = False
    """It has been retried, so it has no `script`, and its tasks run the text that they find as they start."""
    files: Files = NO_FILES
    warning: TimeWarning | None = None
    on_end: bytes = b""
    """A line for the shell, which runs each time the job ends."""
    is_local: bool = False
    """It runs on no pilot."""
    sbatch: dict[str, str] | None = None
    """Of a job that sees Slurm's variables: what sbatch was told or knew, beyond the fields above."""
    wrapper: list[bytes] = []
    """A program and its arguments, which runs in the command's place and is given the command's words."""
    inputs: list[bytes] = []
    """The files and folders that go to a pilot which does not share the directory. They start from it."""
    site: str = ""
    """It runs only on that site's pilots."""


class View(Struct, frozen=True):
    """What one process may use of the machine."""

    cpus: list[int]
    gpus: str | None
    """Its CUDA_VISIBLE_DEVICES, or what ROCm's variables leave."""
    path: bytes
    """Where it finds nvidia-smi."""
    is_pinned: bool = False
    """The queue is to have no more than this."""
    is_allotted: bool = False
    """A batch system has given it these GPUs, and the machine's others are not its own."""

    @classmethod
    def own(cls, is_pinned: bool = False) -> "View":
        is_amd = (ROCR in os.environ or HIP in os.environ) and not os.access("/dev/nvidiactl", os.F_OK)
        gpus = visible_devices(os.environ, is_amd)
        visible = None if gpus is None else os.fsencode(gpus).decode(errors="replace")
        is_own_job = os.environ.get("SLURM_CLUSTER_NAME") == CLUSTER  # the queue sets Slurm's variables too
        is_allotted = not os.environb.keys().isdisjoint(_OF_BATCH_JOBS[is_own_job:])
        return cls(
            sorted(os.sched_getaffinity(0)), visible, os.environb.get(b"PATH", b""), is_pinned, is_allotted
        )


class Delivery(Struct, frozen=True):
    """How far `run` has written a job's output to one file or pipe."""

    serial: int
    """Of the last attempt."""
    destination: str
    size: int
    checksum: int
    """Of the last bytes before `size`."""


class Target(Struct, frozen=True):
    """A job, or some of its tasks."""

    job: int
    tasks: list[Span] = []
    """Empty is all of them."""


class Job(Struct, frozen=True):
    """A job as `status` shows it. The command and directory are empty for another user's."""

    id: int
    """Its id."""
    name: str
    """Its name."""
    user: str
    """Its owner."""
    state: JobState
    """It is `running` while any task runs, and `done` if every task succeeded. It ends as `failed` if any
    task failed, and otherwise as `cancelled` if any was.
    """
    reason: str
    """Why it waits, or what its last failure was."""
    command: list[str]
    """Its program and arguments."""
    directory: str
    """Where it runs."""
    job_class: str
    """Its class."""
    cpus: int
    """The cpus of each task."""
    memory_mb: int
    """The memory of each task, or 0."""
    gpus: int
    """The GPUs of each task."""
    limit: int | None
    """The time limit of each task."""
    array: str
    """Its task ids as they are typed, with `...` past 100 ranges. Empty if it is no array."""
    submit: float
    """When it was submitted."""
    start: float | None
    """When its first task started."""
    end: float | None
    """When it ended."""
    exit_code: int | None
    """Once it has ended: 0 if it is done, or else that of its last failure."""
    tasks: int
    """How many tasks it has."""
    waiting: int
    """The tasks that wait."""
    running: int
    """The tasks that run."""
    done: int
    """The tasks that succeeded."""
    failed: int
    """The tasks that failed."""
    cancelled: int
    """The tasks that were cancelled."""
    priority: int = 0
    """Its `--priority`."""
    gpu_memory_mb: int = 0
    """Its `--gpu-memory`."""
    cards: list[str] = []
    """The GPUs that its running tasks hold, or that it last had, as the maker's tool numbers them."""
    cpu_seconds: float | None = None
    """The cpu time of the attempts that have ended."""
    peak_memory_mb: int | None = None
    """The highest peak of any of them."""
    used_cpus: float | None = None
    """How many cpus its last attempts kept busy on average. `wait` does not tell."""


class Attempt(Struct, frozen=True, gc=False):
    """One run of one task."""

    serial: int
    """It rises in the order in which attempts ended, and is 0 while it runs."""
    job: int
    """Its job's id."""
    task: int
    """Its task's id."""
    attempt: int
    """Its number, from 1."""
    node: str
    """Where it ran."""
    start: float
    """When it started."""
    end: float | None
    """When it ended."""
    outcome: Outcome | None
    """How it ended, or None while it runs. `lost` is the end of its runner or pilot."""
    exit_code: int | None
    """Its exit code. A negative one is a signal."""
    printed: bool
    """Whether it has any output."""
    note: str
    """What the queue says of its end."""
    stdout_bytes: int | None = None
    """What it wrote to stdout, if that is known."""
    stderr_bytes: int | None = None
    """What it wrote to stderr, if that is known."""
    origin: tuple[int, int, int] | None = None
    """For attempt 0: the job, task and attempt that did this line before its file was edited."""
    cpu_seconds: float | None = None
    """The cpu time of all its processes. Without a cgroup, it may miss orphans and the children of a program
    that ignores SIGCHLD.
    """
    peak_memory_mb: int | None = None
    """The most that any one process had resident, or that all had together at a look, every 0.1 to 2 s. For a
    small task that ends before the first look, it is an estimate.
    """
    cards: list[str] = []
    """The GPUs that it was given, as the maker's tool numbers them."""
    pid: int | None = None
    """Its main process on its node, while it runs."""


class Server(Struct, frozen=True):
    """The server, as `server status` shows it."""

    pid: int
    """Its process."""
    version: str
    """Its version of Slotwise."""
    home: str
    """Its folder."""
    started: float
    """When it started."""
    shared: bool
    """Whether it serves every user."""
    cluster_file: str | None
    """The file that it has loaded."""
    resources: dict[str, int]
    """What its machine has."""
    in_use: dict[str, int]
    """What is in use of that."""
    waiting: int
    """The tasks that wait."""
    running: int
    """The tasks that run."""
    runners: list[int]
    """The runners' pids."""
    notices: list[str]
    """Its remarks."""
    default_time: int | None = None
    """The limit of a job that states none."""
    default_memory: int = 0
    """The memory of a job that states none."""
    settings: dict[str, str] = {}
    """What overrides the cluster file."""


class Listing(Struct, frozen=True):
    """Jobs, as `status` and `wait` are given them."""

    jobs: list[Job]
    """The jobs, by id."""
    left_out: int = 0
    """How many more there are."""
    notices: list[str] = []
    """The server's remarks, such as that the queue is paused."""


class Submitted(Struct, frozen=True):
    job: int
    already_done: int = 0
    """Lines that an earlier run of the file finished."""
    resumed: bool = False
    serial: int = 0
    """The attempts that end from now on have higher ones."""
    notices: list[str] = []
    delivered: Delivery | None = None


class Changed(Struct, frozen=True):
    """What a command changed."""

    jobs: list[int]
    """The jobs on which it had an effect."""
    tasks: int
    """How many of their tasks that concerns."""


class Attempts(Struct, frozen=True):
    ended: list[Attempt]
    """By serial. If `more`, ask again after the last."""
    more: bool
    running: list[Attempt]
    job: Job
    output: bytes
    """The folder that `home.output_path` starts from."""
    serial: int = 0
    """The attempts that end from now on have higher ones."""


class Request(Struct, frozen=True, tag=True, kw_only=True):
    """Each may be repeated if its answer is lost."""

    own_limits: bytes = b""
    """The client's encoded `Limits`, if it would start a new server in place of one that has less."""


class Submit(Request, frozen=True):
    """Answered with `Submitted`."""

    token: str
    """A repeat with the same token adds nothing."""
    spec: Spec
    environment: dict[bytes, bytes] = {}
    lines: list[bytes] = []
    """One for each task, joined by newlines into chunks of LINES_PER_CHUNK."""
    held: bool = False
    debug: bool = False
    resume: bool = False
    """Go on from the caller's last run of the same file, directory and environment, unless that is done."""
    resumes_any: bool = False
    """Whatever its environment was."""
    states_gpus: bool = True
    view: View | None = None
    is_trial: bool = False
    """It is only checked, and answered with job 0."""


class Status(Request, frozen=True):
    """Answered with a `Listing` of these jobs, or with none of everyone's."""

    jobs: list[int] = []
    user: str | None = None
    most_open: int | None = None
    """The running ones go first, and then the oldest."""
    most_ended: int | None = None
    """The newest go first."""


class Wait(Request, frozen=True):
    """Answered with a `Listing` when these jobs have ended, or at the timeout."""

    jobs: list[int]
    timeout: float | None = None
    started: bool = False
    """It is enough that they have started."""
    tells: bool = True
    """Whether the answer counts as telling the caller of their end."""


Cursor = tuple[str, int]
"""A point in the server's log of changes."""


class Changes(Struct, frozen=True):
    cursor: Cursor
    jobs: list[int] | None
    """None says that any may have changed."""


class WaitForChanges(Request, frozen=True):
    """Answered with `Changes` when some job of the caller's has changed, or at the timeout."""

    since: Cursor = ("", 0)
    timeout: float | None = None


class FindOwnFolder(Request, frozen=True):
    """Answered with `bytes`: the folder of the caller's output, which no other user can enter."""


class NoteDelivery(Request, frozen=True):
    """From `run`. Answered with None."""

    job: int
    delivered: Delivery | None
    """None says that the reader has gone, and wants no more."""


class Outstanding(Request, frozen=True):
    """Answered with `list[int]`: the caller's jobs that are open, or whose end no `Wait` has told."""

    within: int = 0
    """The job from which it is asked. Only later ones count, and none that follows it."""


class FindJobs(Request, frozen=True):
    """Answered with `list[int]`: the ids in a range that have a job."""

    first: int = 1
    last: int = 1 << 62
    latest: bool = False
    """Only the caller's last."""


class FindTask(Request, frozen=True):
    """Answered with `list[Target]`: the task that has this raw id, if one does."""

    raw_id: int


class Change(Request, frozen=True):
    """Answered with `Changed`. `hold` and `release` take whole jobs."""

    verb: Literal["cancel", "hold", "release", "retry", "requeue", "forget"]
    """`requeue` also stops tasks that run and takes those that are done, and they all run again."""
    targets: list[Target]
    """With none, it is for all of the caller's jobs."""
    ended_before: float | None = None
    """Only for jobs that ended before this time."""
    holds: bool = False
    """The jobs in which tasks are queued again are held."""


class Update(Request, frozen=True):
    """Answered with `Changed`. Tasks that run keep all but their limit."""

    jobs: list[int]
    spec: Spec
    fields: list[str]
    """Those of the `spec` that the jobs take."""
    retried: list[Target] = []
    """These are then retried. Only the jobs that have such tasks are changed, and they may have ended."""
    merges: bool = False
    """The files and resources that the `spec` does not name stay as they are."""
    own: dict[int, dict[Literal["limit", "memory"], int]] = {}
    """By job, values that it alone takes."""


class SendSignal(Request, frozen=True):
    """Answered with `Changed`, which counts the running tasks that are sent it."""

    token: str
    """A repeat with the same token sends nothing."""
    targets: list[Target]
    number: int
    whom: Whom = "all"


class ListAttempts(Request, frozen=True):
    """Answered with `Attempts`."""

    target: Target
    after: int = 0
    which: Literal["all", "printed", "unsuccessful", "notable"] = "all"
    """`notable` ones printed something or were unsuccessful."""
    latest: bool = False
    """Only those that no later attempt of the same task has followed."""


class ListTasks(Request, frozen=True):
    """Answered with a `task_listing.TaskPage`, of everyone's jobs. A list that is empty lets all pass."""

    targets: list[Target] = []
    """One that does not exist is passed over."""
    uids: list[int] = []
    names: list[str] = []
    since: float | None = None
    """Tasks that ended before are left out. With None, all that have ended are."""
    until: float | None = None
    """Jobs that were submitted later are left out."""
    outcomes: list[Outcome] = []
    """Of the tasks' last attempts, where those have ended."""
    with_superseded: bool = False
    with_scripts: bool = False
    with_order: bool = False
    first: tuple[int, int] = (0, 0)
    """The job and task at which the page begins."""


class ListHistory(Request, frozen=True):
    """Answered with `HistoryPage`."""

    after: int = 0
    """A job's id."""
    after_task: int = -1
    after_attempt: int = 0
    every_attempt: bool = False


class HistoryJob(Struct, frozen=True):
    id: int
    user: str
    submit: float
    eligible: float
    """When its last hold or dependency ended."""
    spec: Spec
    """Without what only its owner may see, such as its command and directory."""
    group: str = ""


class Asked(Struct, frozen=True, array_like=True):
    """What some attempts of a job had, before it was updated."""

    cpus: int
    memory: int
    gpus: int
    limit: int | None
    gpu_share: float | None = None
    """Of its one card, if it shared that."""


class HistoryPage(Struct, frozen=True):
    jobs: list[HistoryJob]
    tasks: list[tuple[int, int, int, str, float, float, Outcome, int | None, float | None, int | None]]
    """The last attempt of each: job, task, attempt, node, start, end, outcome, code, cpu seconds and peak MB.

    It is empty at the end.
    """
    asked: list[tuple[int, int, int, Asked]] = []
    """Of those that had something else than their job's spec now says: job, task, attempt, and what."""


class TakeSnapshot(Request, frozen=True):
    """Answered with `bytes`, in the format of a saved snapshot."""

    looks_first: bool = True
    """At the GPUs, for which the server stands still."""


class NameCards(Request, frozen=True):
    """Answered with None. For a while, snapshots have each card as a resource, even if no job shares one."""


class ShowOverview(Request, frozen=True):
    """Answered with an `overview.Overview`."""

    user: str | None = None
    most: int = 50
    """Of the jobs that run, of those that wait, and of those that have ended."""
    first: list[int] = []
    """Waiting jobs to list before the oldest."""


class Describe(Request, frozen=True):
    """Answered with `Server`."""


class Load(Request, frozen=True):
    """Replace the configuration. Answered with `Server`."""

    cluster: str | None = None
    """An absolute path. If nothing at all is given, what was last loaded is read again."""
    classes: str | None = None
    settings: dict[str, str] = {}
    view: View | None = None
    """Through which to detect the machine. None is the last one."""


class Shutdown(Request, frozen=True):
    """Answered with `Server`. Running tasks go on."""


class TaskDemand(Struct, frozen=True):
    """Alike tasks that could start now if there were room: not held, dependent, or beyond a cap or limit."""

    resources: dict[str, int]
    """What one task needs: cpus, memory, gpus and others."""
    tasks: int
    """How many tasks there are."""
    seconds: int
    """The time that a pilot must have left to be given one: its limit, or else an estimate."""
    usual: float | None = None
    """Seconds that such tasks have really taken, if any has ended."""
    jobs: tuple[int, ...] = ()
    """The first few of their jobs."""
    is_limit: bool = False
    """Whether `seconds` is a limit, which no task outlasts."""
    site: str = ""
    """The only one whose pilots may run them."""


class JoinedPilot(Struct, frozen=True):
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


class DemandReport(Struct, frozen=True):
    """What the server tells a factory: the work that waits, and the pilots that have joined."""

    needs: list[TaskDemand]
    """In the order in which they would be served."""
    members: list[JoinedPilot]
    local: dict[str, int] = {}
    """The resources of the server's own machine."""
    black_holes: dict[str, str] = {}
    """By the tag of the pilot that showed it to be one, a host on which tasks fail that succeed elsewhere."""


class DemandQuery(Request, frozen=True, tag="Survey"):
    """From the factory. Answered with `DemandReport`, as it is after these have taken effect."""

    retire: list[str] = []
    """The tags of pilots to let go, if they are still idle."""
    ended: list[str] = []
    """The tags of pilots whose site says that they have ended, and their processes with them."""
    unfit: dict[int, str] = {}
    """By job, why no pilot could run it."""
    trouble: str = ""
    """Why jobs wait for a pilot."""
    has_one_host: bool = False
    """No pilot is on its way to a second host."""
    failure: str = ""
    """The one among these reasons that says what is broken, and which the user may have to mend."""


class SwitchPilots(Request, frozen=True):
    """Answered with `Server`. Off ends the factory and retires all pilots, until a `Submit` or a `Load`."""

    on: bool


AnyRequest = (
    Submit
    | Status
    | Wait
    | WaitForChanges
    | FindOwnFolder
    | NoteDelivery
    | Outstanding
    | FindJobs
    | FindTask
    | Change
    | Update
    | SendSignal
    | ListAttempts
    | ListTasks
    | ListHistory
    | TakeSnapshot
    | NameCards
    | ShowOverview
    | Describe
    | Load
    | Shutdown
    | DemandQuery
    | SwitchPilots
)


class ServerTooLimitedError(UnreachableError):
    """A server that the client started could give jobs their limits, and this one cannot."""


class NeverRunsError(InputError):
    """A job asks for more than the queue could ever give it."""


class AlreadyRunningError(InputError):
    """An update concerns only tasks that have yet to start, and the job has none."""


_KINDS: Final[dict[str, type[InputError]]] = {
    "never_runs": NeverRunsError,
    "already_running": AlreadyRunningError,
}
"""The bad inputs that a client tells apart."""


class Failure(Struct, frozen=True):
    """In place of an answer."""

    message: str
    bad_input: bool
    wants_new_server: bool = False
    kind: str = ""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        kind = next((name for name, each in _KINDS.items() if isinstance(error, each)), "")
        return cls(str(error), isinstance(error, InputError), isinstance(error, ServerTooLimitedError), kind)

    def error(self) -> Exception:
        if self.wants_new_server:
            return ServerTooLimitedError(self.message)
        return (_KINDS.get(self.kind, InputError) if self.bad_input else UnreachableError)(self.message)


def as_text(typed: str | None) -> str:
    """An argument as a request can carry it: bytes that are no UTF-8 are replaced."""
    return os.fsencode(typed or "").decode(errors="replace")
