"""Tells Slotwise's own `sbatch`, `scontrol` and the rest from a real Slurm's."""

from pathlib import Path
from typing import Final

MARK: Final = "# Written by slotwise slurm-commands."
"""The second line of each."""


def is_stand_in(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(1024).split(b"\n")[1:2] == [MARK.encode()]
    except OSError:
        return False
