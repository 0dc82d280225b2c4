"""The folder in which a queue keeps its state.

On a network file system each host has a folder of its own. No two machines then open one store, which
is what makes SQLite unsafe there, and none waits for a socket or a lock that another machine holds.
"""

import fcntl
import os
from pathlib import Path
from typing import Final

from slotwise.errors import InputError, UnreachableError

SYSTEM_HOME: Final = Path("/var/lib/slotwise")
NETWORK_FILE_SYSTEMS: Final = frozenset(
    {"nfs", "nfs4", "lustre", "gpfs", "beegfs", "panfs", "wekafs", "ceph", "cifs", "smb3", "afs", "9p"}
    | {"fuse", "gfs2", "ocfs2", "pvfs2", "dvs", "virtiofs"}
)
PRIVATE: Final = 0o700
PASSABLE: Final = 0o711


class Home:
    def __init__(self, root: Path) -> None:
        self.root: Final = root
        self.is_remote: Final = file_system(root) in NETWORK_FILE_SYSTEMS
        self.folder: Final = root / (f"queue@{os.uname().nodename}" if self.is_remote else "queue")
        self.store: Final = self.folder / "store.sqlite"
        self.copy: Final = self.folder / "copy.sqlite"
        self.spare: Final = self.folder / "spare"
        self.socket: Final = self.folder / "server.sock"
        self.log: Final = self.folder / "server.log"
        self.runners: Final = self.folder / "runners"
        self.pilots: Final = self.folder / "pilots"
        """The factory's own."""
        self.pilot_socket: Final = self.folder / "pilots.sock"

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
        try:
            descriptor = os.open(self.folder / "server.lock", os.O_RDWR | os.O_CREAT, 0o600)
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
            return os.path.samestat(os.fstat(descriptor), (self.folder / "server.lock").stat())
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
