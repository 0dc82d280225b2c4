"""Slotwise's own `sbatch`, `scontrol` and the rest: how they are written, and told from a real Slurm's."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Final

from slotwise.errors import InputError
from slotwise.slurm import BASH_ENV, COMMANDS, COMMANDS_FOLDER, SLURM_CONF

MARK: Final = "# Written by slotwise slurm-commands."
"""The second line of each."""
WANTS_REAL_SLURM: Final = "SLOTWISE_WANTS_REAL_SLURM"
_LONGEST_FIRST_LINE: Final = 127
_PYTHON_FLAGS: Final = "-IS"
"""A job's PYTHONPATH must not reach these programs, and `site` would double Python's start."""

PAST_STAND_INS: Final = f"""\
is_stand_in() {{
  [ -f "$1" ] && {{ read -r line && read -r line; }} 2>/dev/null <"$1" && [ "$line" = '{MARK}' ]
}}
case ${{SLURM_CONF-}} in */{SLURM_CONF})
  SLURM_CONF=${{SLOTWISE_SLURM_CONF-}}; [ -n "$SLURM_CONF" ] || unset SLURM_CONF
esac
for name in {" ".join(COMMANDS)}; do
  is_stand_in "$(command -v $name)" || continue
  PATH=$(IFS=:; set -f; for folder in $PATH; do
    if is_stand_in "$folder/$name"; then last=$last:$folder; else first=$first:$folder; fi
  done; all=$first$last; echo "${{all#:}}")
  export PATH {WANTS_REAL_SLURM}=1
done
"""
"""Shell lines that put stand-ins last on the path, make them fail, and give a job back its own SLURM_CONF.

They may run on another machine.
"""

_KEEP_ON_PATH: Final = f"""\
{MARK}
# Each bash of a job reads this after its profiles. It keeps this folder before any other Slurm on the path.
_slotwise_commands=${{BASH_SOURCE%/*}}
_slotwise_keep_path() {{
  local rest=${{PATH-}}:
  while [[ $rest && ! -x ${{rest%%:*}}/srun ]]; do rest=${{rest#*:}}; done
  [[ ${{{WANTS_REAL_SLURM}-}} || ${{rest%%:*}}/srun -ef $_slotwise_commands/srun ]] ||
    export PATH=$_slotwise_commands${{PATH:+:$PATH}} || :
  _slotwise_path=${{PATH-}}
}}
_slotwise_trap='{{ [[ ${{PATH-}} == "${{_slotwise_path-:}}" ]] || _slotwise_keep_path "$_"; }} 2>/dev/null'
trap "$_slotwise_trap" RETURN
declare -F command_not_found_handle >/dev/null || command_not_found_handle() {{
  case $1 in {"|".join(COMMANDS)}) exec "$_slotwise_commands/$1" "${{@:2}}";; esac
  echo "${{BASH_SOURCE[1]-$0}}: line $BASH_LINENO: $1: command not found" >&2
  return 127
}}
if [[ -r ${{SLOTWISE_BASH_ENV-}} ]]; then . "$SLOTWISE_BASH_ENV"; else . /dev/null; fi
[[ ${{SLOTWISE_WATCH_PATH-}} ]] && trap "$_slotwise_trap" DEBUG
unset SLOTWISE_WATCH_PATH _slotwise_trap
"""
"""RETURN comes after each `source`. DEBUG comes before each command, which costs time, so only a script
that may set its path has it. With exported functions instead, `srun ... &` would give a shell's pid.
"""
_NO_REAL_SLURM: Final = (
    "This is a job of Slotwise, and this is the command of a real Slurm."
    f" Put ${COMMANDS_FOLDER} first on PATH, or unset SLURM_CONF to reach that Slurm\n"
)
"""A real command refuses this as its configuration, and quotes it. It would take our job ids for its own."""


def is_stand_in(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(1024).split(b"\n")[1:2] == [MARK.encode()]
    except OSError:
        return False


def real_command(name: str, path: str | None = None) -> str | None:
    """The first of that name on the path that is no stand-in."""
    folders = os.get_exec_path() if path is None else path.split(os.pathsep)
    found = (shutil.which(name, path=folder or os.curdir) for folder in folders)
    return next((each for each in found if each and not is_stand_in(Path(each))), None)


def real_conf() -> str:
    """SLURM_CONF, or within a job what that was when it was submitted."""
    named = os.environ.get("SLURM_CONF", "")
    return os.environ.get("SLOTWISE_SLURM_CONF", "") if named.endswith(f"/{SLURM_CONF}") else named


def write_stand_ins(folder: Path) -> None:
    paths = [folder / name for name in COMMANDS]
    if other := next((path for path in paths if os.path.lexists(path) and not is_stand_in(path)), None):
        raise InputError("this is not Slotwise's, so nothing was written; name another folder", other)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            _write(path, os.fsencode(_program(path.name)))
        _write(folder / BASH_ENV, _KEEP_ON_PATH.encode())
        _write(folder / SLURM_CONF, _NO_REAL_SLURM.encode())
    except OSError as error:
        raise InputError(f"cannot write Slurm's commands there: {error.strerror}", folder) from None


def _write(path: Path, text: bytes) -> None:
    """At one stroke, since running jobs may be calling the one that is there."""
    if not (os.access(path, os.X_OK) and path.read_bytes() == text):
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        draft.touch(0o777, exist_ok=False)
        draft.write_bytes(text)
        draft.replace(path)


def _program(name: str) -> str:
    import site

    import msgspec
    import mypy_extensions

    ours, needed = Path(__file__).parents[2], (Path(msgspec.__file__).parent, Path(mypy_extensions.__file__))
    packages = [str(ours), *(str(each.parent) for each in needed), *site.getsitepackages()]
    lines = [f"#!{sys.executable} {_PYTHON_FLAGS}", MARK]
    if len(os.fsencode(lines[0])) > _LONGEST_FIRST_LINE or len(lines[0].split()) > 2:
        python = f"{shlex.quote(sys.executable)} {_PYTHON_FLAGS}"
        lines = ["#!/bin/sh", MARK, f"""'''exec' {python} "$0" "$@" #'''"""]
    refusal = f"{name}: no Slurm is here, only the commands of Slotwise's queue; ask that with --from queue"
    lines += ["import os, sys", f"if {WANTS_REAL_SLURM!r} in os.environ: sys.exit({refusal!r})"]
    lines += [f"sys.path += {list(dict.fromkeys(packages))!a}"]
    return "\n".join([*lines, "from slotwise.slurm_cli import run", f"run({name!r})", ""])
