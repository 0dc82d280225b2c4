"""Which modules are compiled, and the guard that keeps a stale build out of use.

A build leaves a stamp with a fingerprint of the sources that it compiled. If they have changed
since, or SLOTWISE_INTERPRETED is set, the extension modules are passed over and the sources run.
"""

import os
import sys
import zlib
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path

STAMP = "compiled.stamp"
FOLDERS = (
    *("clusters/htcondor/native", "engine", "engine/slurm", "formats/native"),
    *("model", "rehearsal/native", "views/glue/native"),
)
"""Named in full, since every command would pay for a search."""


def sources(package: Path) -> list[Path]:
    found = (path for folder in FOLDERS for path in (package / folder).glob("*.py"))
    return sorted(path for path in found if path.name != "__init__.py")


def fingerprint(package: Path) -> str:
    return " ".join(f"{zlib.crc32(path.read_bytes()):08x}" for path in sources(package))


def use_build_if_fresh() -> bool:
    """Say whether compiled modules will be used. Call it before any of them is imported."""
    package = Path(__file__).parent
    stamp = package / STAMP
    fresh = stamp.exists() and stamp.read_text() == fingerprint(package)
    if fresh and not os.environ.get("SLOTWISE_INTERPRETED"):
        return True
    for folder in {str(path.parent) for path in sources(package)}:
        sys.path_importer_cache[folder] = FileFinder(folder, (SourceFileLoader, SOURCE_SUFFIXES))
    return False
