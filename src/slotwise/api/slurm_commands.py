"""`slotwise.slurm_commands`."""

import os
import shutil
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from slotwise.slurm import COMMANDS
from slotwise.slurm.stand_ins import real_command, write_stand_ins


@dataclass(frozen=True)
class SlurmCommands:
    """The programs that were written."""

    folder: str
    """Their folder."""
    commands: list[str]
    """Their names."""
    is_on_path: bool
    """Whether the shell now finds each of them there."""
    notices: list[str]
    """A warning if a real Slurm is on the path."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def slurm_commands(folder: str | PathLike[str]) -> SlurmCommands:
    """Write sbatch, srun, squeue, sacct, scancel, sinfo and scontrol there, as programs that use the queue.

    Raises InputError, and writes nothing, if another program there has one of those names.
    """
    place = Path(os.path.abspath(Path(folder).expanduser()))  # noqa: PTH100 - it keeps links
    write_stand_ins(place)
    is_on_path = all((found := shutil.which(name)) and (place / name).samefile(found) for name in COMMANDS)
    real = real_command("sbatch")
    notices = [f"A real Slurm has {real}. Whichever folder comes first on the path gets your jobs."]
    return SlurmCommands(str(place), list(COMMANDS), is_on_path, notices if real else [])
