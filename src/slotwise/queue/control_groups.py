"""Finds the cgroups that this process is in."""

import os
import re
from pathlib import Path


def own_cgroups(controller: str, proc: Path = Path("/proc/self")) -> list[tuple[Path, Path]]:
    """Each mount point of the controller's v1 hierarchy, with our folder under it. "" asks for v2."""
    try:
        memberships, mounts = (_lines(proc / name) for name in ("cgroup", "mountinfo"))
    except OSError:
        return []
    entries = (line.split(":", 2) for line in memberships)
    paths = [Path(path) for _, controllers, path in entries if controller in controllers.split(",")]
    return [
        (point, point / path.relative_to(root))
        for root, point in _mounts(mounts, controller)
        for path in paths
        if path.is_relative_to(root) and ".." not in path.parts
    ]


def _mounts(lines: list[str], controller: str) -> list[tuple[Path, Path]]:
    """A container sees only a part of the hierarchy, so each mount comes with the cgroup at its top."""
    found = []
    for fields in (line.split(" ") for line in lines):
        kind, options = fields[-3], fields[-1].split(",")
        if (kind == "cgroup" and controller in options) if controller else kind == "cgroup2":
            found.append((_unescaped(fields[3]), _unescaped(fields[4])))
    return found


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().splitlines()]


def _unescaped(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field))
