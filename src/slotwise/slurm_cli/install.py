"""Writes the programs that have the names of Slurm's commands."""

import os
import shlex
import shutil
import site
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Final

import msgspec

from slotwise.compiled import PACKAGE
from slotwise.errors import InputError
from slotwise.slurm.stand_ins import MARK, is_stand_in
from slotwise.slurm_cli import COMMANDS

_LONGEST_FIRST_LINE: Final = 127
_PYTHON_FLAGS: Final = "-IS"
"""A job's PYTHONPATH must not reach these programs, and `site` would double Python's start."""


@dataclass(frozen=True)
class SlurmCommands:
    """The programs that were written."""

    folder: str
    commands: list[str]
    is_on_path: bool
    """Whether the shell now finds each of them there."""
    notices: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def install(named: str | os.PathLike[str]) -> SlurmCommands:
    folder = Path(named).expanduser().absolute()
    paths = [folder / name for name in COMMANDS]
    if other := next((path for path in paths if os.path.lexists(path) and not is_stand_in(path)), None):
        raise InputError("this is not Slotwise's, so nothing was written; name another folder", other)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            _write(path, _program(path.name))
    except OSError as error:
        raise InputError(f"cannot write Slurm's commands there: {error.strerror}", folder) from None
    found = [shutil.which(name) for name in COMMANDS]
    is_on_path = all(each and path.samefile(each) for each, path in zip(found, paths, strict=True))
    return SlurmCommands(str(folder), list(COMMANDS), is_on_path, _note_real_slurm())


def _write(path: Path, text: str) -> None:
    """At one stroke, since running jobs may be calling the one that is there."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(0o777, exist_ok=False)
    draft.write_bytes(os.fsencode(text))
    draft.replace(path)


def _program(name: str) -> str:
    packages = [str(PACKAGE.parent), str(Path(msgspec.__file__).parents[1]), *site.getsitepackages()]
    first_line = f"#!{sys.executable} {_PYTHON_FLAGS}"
    lines = [first_line, MARK]
    if len(os.fsencode(first_line)) > _LONGEST_FIRST_LINE or len(first_line.split()) > 2:
        lines = [
            "#!/bin/sh",
            MARK,
            f"""'''exec' {shlex.quote(sys.executable)} {_PYTHON_FLAGS} "$0" "$@" #'''""",
        ]
    lines += ["import sys", f"sys.path += {list(dict.fromkeys(packages))!a}"]
    return "\n".join([*lines, "from slotwise.slurm_cli import run", f"run({name!r})", ""])


def _note_real_slurm() -> list[str]:
    found = (shutil.which("sbatch", path=each) for each in os.get_exec_path())
    real = next((each for each in found if each and not is_stand_in(Path(each))), None)
    return [f"A real Slurm has {real}. Whichever folder comes first on the path gets your jobs."] * bool(real)
