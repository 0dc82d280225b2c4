"""The folders in which tasks run where no file system is shared. Those that hold files outlast the pilot."""

import os
import pwd
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from slotwise.formats.settings.pilots import TASK_FILES, USUAL_FOLDER


class TaskFiles:
    """Makes the folders for one pilot's tasks, and removes those that stay empty."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def make(cls, folder: str, name: str, environment: Mapping[str, str]) -> "TaskFiles":
        """In the site's `folder` if the node can write there, since sites clear a job's temporary files."""
        homes = [Path(home) for home in _homes(environment) if os.access(home, os.W_OK)]
        for home in [Path("/")] if folder.startswith("/") else homes:
            root = home / (folder.removeprefix("~/") or USUAL_FOLDER) / TASK_FILES / name
            with suppress(OSError):
                root.mkdir(0o700, parents=True)
                return cls(root)
        return cls(Path(tempfile.mkdtemp(prefix=f"slotwise-{name}-")))

    def folder_for(self, job: int) -> Path:
        folder = self.root / f"job-{job}"
        with suppress(OSError):  # the task then fails to enter it, and says so
            folder.mkdir(exist_ok=True)
        return folder

    def holds_files(self, job: int) -> bool:
        with suppress(OSError), os.scandir(self.root / f"job-{job}") as entries:
            return any(entries)
        return False

    def remove_empty(self) -> None:
        for folder in [*self.root.glob("job-*"), self.root]:
            with suppress(OSError):
                folder.rmdir()


def _homes(environment: Mapping[str, str]) -> list[str]:
    """HTCondor's scratch folder may stand in for the home folder."""
    home, scratch = environment.get("HOME", ""), environment.get("_CONDOR_SCRATCH_DIR")
    if scratch and Path(home).is_relative_to(scratch):
        with suppress(KeyError):
            return [pwd.getpwuid(os.getuid()).pw_dir]
        return []
    return [home] if home else []
