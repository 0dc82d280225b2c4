"""Checks an output path before the long work that would fill it."""

import os
from pathlib import Path

from slotwise.common.output import format_by_suffix
from slotwise.common.source import StrPath
from slotwise.errors import InputError


def check_output(output: StrPath, *inputs: object) -> None:
    """Refuse a path that cannot be written, or that one of the `inputs` names or was read from."""
    names = (getattr(each, "source", each) for each in inputs)
    try:
        problem = _problem(
            Path(output), [Path(name) for name in names if isinstance(name, str | os.PathLike)]
        )
    except OSError as error:
        problem = error.strerror
    if problem:
        raise InputError(f"cannot write it: {problem}", output)


def check_report(report: StrPath | None, *inputs: object) -> None:
    """Its suffix is checked so that `--report jobs.csv`, typed as if it were a flag, loses no history."""
    if report is not None:
        check_output(report, *inputs)
        format_by_suffix(report, {".html": "html", ".htm": "html"})


def _problem(path: Path, inputs: list[Path]) -> str | None:
    if path.is_dir():
        return "it is a folder"
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        return "permission denied"
    if path.is_file() and any(each.exists() and each.samefile(path) for each in inputs):
        return "it is also an input, which would be lost"
    return None
