"""Reads what `condor_history` prints, and the schedd's own history files."""

from collections.abc import Iterator
from os import fspath
from pathlib import Path
from typing import Final

from slotwise.common.files import Source, StrPath, open_source
from slotwise.errors import InputError
from slotwise.formats.history import History, RowFilter
from slotwise.htcondor.history.jobs import history_of
from slotwise.htcondor.history.shapes import ads_of, long_ads

_AT_ONCE: Final = 1 << 24


def read_condor_history(source: Source) -> History | None:
    """None if the file has none of its shapes."""
    sieve = RowFilter()
    ads = ads_of(source, sieve)
    return None if ads is None else history_of(ads, sieve, source.name)


def read_condor_folder(folder: StrPath) -> History:
    """A PER_JOB_HISTORY_DIR, or a spool with `history` and its rotations. Lines count on through them."""
    files = sorted(file for file in Path(folder).glob("history*") if file.name.split(".")[0] == "history")
    if not files:
        problem = "a folder is a history only if it has HTCondor's files, named history or history.*"
        raise InputError(f"{problem}; name a file", folder)
    return history_of(long_ads(_joined(files), fspath(folder)), RowFilter(), fspath(folder))


def _joined(files: list[Path]) -> Iterator[bytes]:
    """In large blocks, since each file may have only one ad."""
    text = bytearray()
    for file in files:
        with open_source(file) as source:
            if source.head.strip() and b"qdate" not in source.head.lower():
                raise InputError(
                    "this is not one of HTCondor's history files; move it out of the folder", file
                )
            for block in source.blocks():
                text += block
                if len(text) >= _AT_ONCE:
                    yield bytes(text)
                    text.clear()
        text += b"\n"
    yield bytes(text)
