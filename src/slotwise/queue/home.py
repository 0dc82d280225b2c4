"""The folder in which a queue keeps its state and its tasks' output, and the room that is left there.

On a network file system each host has a folder of its own. No two machines then open one store, which
is what makes SQLite unsafe there, and none waits for a socket or a lock that another machine holds.

## The queue's folder

The queue keeps its state in `queue` under [`SLOTWISE_HOME`](settings.md#environment-variables). On NFS,
Lustre, GPFS, FUSE and the like that is `queue@HOST`, so each login node has its own queue and ids. A file
system without locks or Unix sockets is refused.

- `store.sqlite` has the jobs, their environments and their attempts. Its schema version is SQLite's
  `user_version`, and later releases migrate it. `copy.sqlite` is for repairs.
- `output/UID/JOB/.../TASK.ATTEMPT.out` and `.err` have what each attempt printed, or link to its `--output`
  file.
- `spare` is room for `cancel` and `forget` on a full disk.
- `server.log` has the failures of the server and the runners.

Output leaves the last 16th of the disk, or at most {_KEPT_FOR_THE_STORE:bytes}, to the store. In a shared
queue, once less than half of the disk and less than {_SCARCE:bytes} are free, a user's output may take half
of what is left.
"""

import errno
import os
from pathlib import Path
from typing import Final, Literal, NamedTuple

from slotwise.errors import InputError, UnreachableError

SYSTEM_HOME: Final = Path("/var/lib/slotwise")
NETWORK_FILE_SYSTEMS: Final = frozenset(
    {"nfs", "nfs4", "lustre", "gpfs", "beegfs", "panfs", "wekafs", "ceph", "cifs", "smb3", "afs", "9p"}
    | {"fuse", "gfs2", "ocfs2", "pvfs2", "dvs", "virtiofs"}
)
PRIVATE: Final = 0o700
PASSABLE: Final = 0o711
Stream = Literal["out", "err"]
STREAMS: Final[tuple[Stream, Stream]] = ("out", "err")
DROPPED: Final = "some output was dropped"
"""In the note of an attempt whose output could not all be written."""
_TASKS_PER_FOLDER: Final = 1000
BLOCK: Final = 4096
NO_ROOM: Final = (errno.ENOSPC, errno.EDQUOT)
_KEPT_FOR_THE_STORE: Final = 64 << 20
_SCARCE: Final = 2 << 30


class Home:
    """The paths of one queue, and the lock that its server holds."""

    def __init__(self, root: Path) -> None:
        self.root: Final = root
        self.is_remote: Final = file_system(root) in NETWORK_FILE_SYSTEMS
        self.folder: Final = root / (f"queue@{os.uname().nodename}" if self.is_remote else "queue")
        self.store: Final = self.folder / "store.sqlite"
        self.copy: Final = self.folder / "copy.sqlite"
        self.spare: Final = self.folder / "spare"
        self.socket: Final = self.folder / "server.sock"
        self._lock: Final = self.folder / "server.lock"
        self.log: Final = self.folder / "server.log"
        self.cluster_file: Final = root / "slotwise.toml"
        """It is loaded if no other has been."""
        self.runners: Final = self.folder / "runners"
        self.pilots: Final = self.folder / "pilots"
        """The factory's own."""
        self.pilot_socket: Final = self.folder / "pilots.sock"
        self.transfers: Final = self.folder / "transfers"
        """A record of each hidden file that the server has in a job's directory."""

    @classmethod
    def find(cls, folder: str | os.PathLike[str] | None = None) -> "Home":
        """The one that is named, or else the machine's shared queue, or else the caller's own."""
        if named := folder or os.environ.get("SLOTWISE_HOME"):
            return cls(Path(os.path.realpath(os.path.expanduser(named))))  # noqa: PTH111 - never raises
        if (system := cls(SYSTEM_HOME)).is_shared():
            return system
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
        return cls(Path(os.path.realpath(state), "slotwise"))

    def exists(self) -> bool:
        return os.path.exists(self.store) or os.path.exists(self.copy)  # noqa: PTH110 - never raises

    def is_shared(self) -> bool:
        return os.path.exists(self.folder / "shared")  # noqa: PTH110 - never raises

    def output(self, uid: int) -> Path:
        return self.folder / "output" / str(uid)

    def notices(self) -> list[str]:
        others = sorted(
            each.name.partition("@")[2] for each in self.root.glob("queue@*") if each != self.folder
        )
        if not others:
            return []
        return [f"Each host has its own queue in {self.root}. There are others on {', '.join(others)}."]

    def prepare(self, shared: bool = False) -> None:
        """Make the folders. A queue that has once been shared stays so."""
        if shared and os.geteuid():
            raise InputError("only root can start a shared queue, since it runs jobs as their submitters")
        try:
            self.root.mkdir(PRIVATE, parents=True, exist_ok=True)
            self.folder.mkdir(PRIVATE, exist_ok=True)
            self._check_owner()
            self.runners.mkdir(PRIVATE, exist_ok=True)
            (self.folder / "output").mkdir(PRIVATE, exist_ok=True)
            if shared:
                self._share()
            self.folder.chmod(PASSABLE if self.is_shared() else PRIVATE)
        except OSError as error:
            raise UnreachableError(
                f"cannot keep a queue in {self.root}: {error.strerror}. SLOTWISE_HOME names another folder"
            ) from None

    def prepare_output(self, uid: int) -> Path:
        folder = self.output(uid)
        folder.mkdir(PRIVATE, exist_ok=True)
        if uid != os.geteuid():
            os.chown(folder, uid, -1, follow_symlinks=False)
        return folder

    def lock(self) -> int | None:
        """The right to be the server, which lasts while the descriptor is open. None if another has it."""
        import fcntl  # most commands find a server running

        try:
            descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(descriptor)
                raise
        except BlockingIOError:
            return None
        except OSError as error:
            raise UnreachableError(
                f"cannot lock {self.folder}: {error.strerror}. Set SLOTWISE_HOME to a folder on a local disk"
            ) from None
        return descriptor

    def is_locked_by(self, descriptor: int) -> bool:
        """False once the folder has been deleted or moved, though a new one may be in its place."""
        try:
            return os.path.samestat(os.fstat(descriptor), self._lock.stat())
        except FileNotFoundError:
            return False

    def _check_owner(self) -> None:
        if self.folder.lstat().st_uid == os.geteuid():
            return
        if self.is_shared():
            raise UnreachableError(f"the shared queue in {self.root} has no server; root must start it")
        raise UnreachableError(f"the queue in {self.root} is another user's; set SLOTWISE_HOME to your own")

    def _share(self) -> None:
        (self.folder / "shared").touch(0o600)
        (self.folder / "output").chmod(PASSABLE)
        self.root.chmod(self.root.stat().st_mode | PASSABLE)


def file_system(path: Path) -> str:
    """The type of the one on which a path lies, or would. All FUSE ones count as one type."""
    kind, depth = "", 0
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, point, found = line.split(b" ")[:3]
        mount = os.fsdecode(point.decode("unicode_escape").encode("latin-1"))
        if len(mount) >= depth and f"{path}/".startswith(mount.rstrip("/") + "/"):
            kind, depth = os.fsdecode(found).partition(".")[0], len(mount)
    return kind


def job_folder(root: Path, job: int) -> Path:
    return root / str(job)


def output_path(root: Path, job: int, task: int, attempt: int, stream: Stream) -> Path:
    """A stream to which nothing was written has no file."""
    return root / output_name(job, task, attempt, stream)


def output_name(job: int, task: int, attempt: int, stream: Stream) -> str:
    """Within the root. For a short task, making a `Path` costs as much as writing the file."""
    return f"{job}/{task - task % _TASKS_PER_FOLDER}/{task}.{attempt}.{stream}"


def link_output(path: Path, target: bytes) -> None:
    """A stream that goes to a file of the job's own has a link to it, in the place of its `output_path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.fsdecode(target))


class Disk(NamedTuple):
    """The room on the disk that holds a queue, and how much of it the tasks' output may take."""

    size: int
    free: int
    """Bytes. Where files run out first, it is as much less."""
    per_file: int = BLOCK
    """What a file counts as, however little it holds."""

    @classmethod
    def of(cls, path: Path) -> "Disk":
        found = os.statvfs(path)
        if not found.f_blocks:  # some FUSE file systems state no size
            return cls(1 << 60, 1 << 60)
        size = found.f_blocks * found.f_frsize
        free = (found.f_bavail if os.geteuid() else found.f_bfree) * found.f_frsize
        if not found.f_files:
            return cls(size, free)
        per_file = max(size // found.f_files, BLOCK)
        return cls(size, min(free, found.f_favail * per_file), per_file)

    @property
    def room(self) -> int:
        """For output, which leaves the last of the disk to the store."""
        return max(self.free - min(self.size // 16, _KEPT_FOR_THE_STORE), 0)

    @property
    def is_full(self) -> bool:
        return self.room < max(self.per_file, 1 << 20)

    @property
    def ample_room(self) -> int:
        """What may be written before room is scarce, and the users of a shared queue must share it."""
        return max(self.free - self._scarce, 0)

    def is_over_share(self, taken: int, times: int = 1) -> bool:
        """Whether a user who has taken this since room became scarce has so many times what is left."""
        return taken > max(times * self.room, self._scarce // 64)

    def is_filled_by(self, taken: int) -> bool:
        """Whether, with no room left, a user who has taken this since it became scarce is to blame."""
        return taken > self._scarce // 4

    @property
    def _scarce(self) -> int:
        return min(self.size // 2, _SCARCE)


def open_private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
