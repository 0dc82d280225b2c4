"""Which modules are compiled, and the guard that keeps a stale build out of use.

All of `engine` and `model` is compiled, and any other module that has the line MARK. A build leaves a stamp
with the name and checksum of each. If one has changed since, or SLOTWISE_INTERPRETED is set, the extension
modules are passed over and the sources run.
"""

import os
import sys
import zlib
from collections.abc import Iterable
from functools import cache
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path

PACKAGE = Path(__file__).parent
STAMP = "compiled.stamp"
MARK = b"\n# Compiled by mypyc.\n"


def sources() -> list[str]:
    """Their paths within the package. Only a build searches for them."""
    names = (path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if path.name != "__init__.py")
    return sorted(
        name.as_posix()
        for name in names
        if name.parts[0] in ("engine", "model") or MARK in (PACKAGE / name).read_bytes()
    )


def fingerprint(names: Iterable[str]) -> str:
    return "".join(f"{name} {zlib.crc32((PACKAGE / name).read_bytes()):08x}\n" for name in names)


class Guard:
    """An import hook that checks the build before its first module is imported."""

    prefers_sources = False
    """Set by a program that needs only a few constants, for which the check would be the greater cost."""

    def __init__(self) -> None:
        try:
            self._modules = {f"slotwise.{name[:-3].replace('/', '.')}" for name in _stamp().split()[::2]}
        except FileNotFoundError:
            self._modules = set()
            use_build_if_fresh()

    def find_spec(self, name: str, path: Iterable[str] | None, target: object = None) -> None:
        if name in self._modules and self.prefers_sources:
            _use_sources_in(path or ())
        elif name in self._modules:
            use_build_if_fresh()


@cache
def use_build_if_fresh() -> bool:
    """Say whether compiled modules will be used."""
    if _is_fresh() and not os.environ.get("SLOTWISE_INTERPRETED"):
        return True
    _use_sources_in(folder for folder, _, _ in os.walk(PACKAGE))
    return False


def _use_sources_in(folders: Iterable[str]) -> None:
    for folder in folders:
        sys.path_importer_cache[folder] = FileFinder(folder, (SourceFileLoader, SOURCE_SUFFIXES))


def _is_fresh() -> bool:
    try:
        stamp = _stamp()
        return stamp == fingerprint(stamp.split()[::2])
    except FileNotFoundError:
        return False


def _stamp() -> str:
    return (PACKAGE / STAMP).read_text()
