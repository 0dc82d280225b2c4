"""Splits lines of white-space separated fields into columns.

Most of a wide record repeats the one before. So fields come in runs, and a run whose bytes are
those that it had last time is passed over whole.
"""

# Compiled by mypyc.

from typing import Final

from librt.strings import BytesWriter, write_u32_le
from librt.vecs import vec
from mypy_extensions import i64, u32

from slotwise.formats.characters import LINE_FEED, SPACE
from slotwise.formats.field_columns import Column, Numbers, Texts, field_end, repeats

HASH: Final = 35
NOWHERE: Final = -1


class Run:
    def __init__(self, columns: list[Column]) -> None:
        self.columns = vec[Column](columns)
        self.numbers = vec[Numbers]([column for column in columns if isinstance(column, Numbers)])
        self.first: i64 = NOWHERE
        """Where in this block the columns' last values were read, if they can serve again."""
        self.size: i64 = 0


class FieldScanner:
    """A row is a line that has a field. A comment begins with a field's `#`, or any in the last field."""

    def __init__(self, names: Texts, runs: list[list[Column]], line: i64) -> None:
        """`names` takes each line's first field, and `runs` the others. `line` counts those before."""
        self._names = names
        self._runs = vec[Run]([Run(columns) for columns in runs])
        self._offset: i64 = 0
        self.line = line
        self.rows: i64 = 0
        self.lines = BytesWriter()
        """Each row's line number, in 32 bits."""
        self.fields = BytesWriter()
        """How many fields each row has, in 32 bits."""

    def scan(self, block: bytes) -> None:
        """Read the next block of the file, which ends with a line feed."""
        for run in self._runs:
            run.first = NOWHERE
            for column in run.columns:
                column.offset = self._offset
        self._offset += len(block)
        at: i64 = 0
        while at < len(block):
            self.line += 1
            at = _skip_padding(block, at)
            if _is_field(block, at):
                at, fields = self._read_row(block, at)
                write_u32_le(self.lines, u32(self.line))
                write_u32_le(self.fields, u32(fields))
                self.rows += 1
            while block[at] != LINE_FEED:
                at += 1
            at += 1

    def _read_row(self, block: bytes, at: i64) -> tuple[i64, i64]:
        """Returns where the row's fields end, and how many they are."""
        at = self._names.read(block, at, self.rows)
        fields: i64 = 1
        for run in self._runs:
            first = _skip_padding(block, at)
            if repeats(block, run.first, first, run.size + 1):
                at = first + run.size
                fields += len(run.columns)
                continue
            run.first = NOWHERE
            for column in run.columns:
                at = _skip_padding(block, at)
                if not _is_field(block, at):
                    return at, fields
                at = column.read(block, at, self.rows)
                fields += 1
            if not self._found_unreadable(run):
                run.first, run.size = first, at - first
        return at, fields + _count_surplus(block, at)

    def _found_unreadable(self, run: Run) -> bool:
        for column in run.numbers:  # noqa: SIM110 - a generator would be slower
            if column.last_unreadable == self.rows:
                return True
        return False


def _skip_padding(block: bytes, at: i64) -> i64:
    byte: i64 = block[at]
    while byte == SPACE or (byte < SPACE and byte != LINE_FEED):
        at += 1
        byte = block[at]
    return at


def _is_field(block: bytes, at: i64) -> bool:
    return block[at] != LINE_FEED and block[at] != HASH


def _count_surplus(block: bytes, end: i64) -> i64:
    """How many fields follow the last column's, which stops at `end`."""
    count: i64 = 0
    at = _skip_padding(block, end)
    while _is_field(block, at):
        count += 1
        at = _skip_padding(block, field_end(block, at))
    while count and block[end - 1] > SPACE:
        end -= 1
        if block[end] == HASH:
            return 0
    return count
