"""The byte-by-byte scanners for text files: white-space separated fields, and CSV.

They take blocks that end with a line feed, and write packed columns that Polars takes over whole.
"""

# Compiled by mypyc.

# Compiled by mypyc.

import re
from typing import Final

from librt.strings import BytesWriter, read_i64_le, write_f64_le, write_i64_le, write_u32_le
from librt.vecs import vec
from mypy_extensions import i64, u8, u32

from slotwise.model.resources import LATEST_TIME

LINE_FEED: Final = 10
SPACE: Final = 32
"""This and every byte below it counts as white space."""
QUOTE: Final = 34
HASH: Final = 35
MINUS: Final = 45
POINT: Final = 46
ZERO: Final = 48
SEMICOLON: Final = 59


# Fields that white space separates

NOWHERE: Final = -1
EXACT_DIGITS: Final = 15
"""A float holds every number of this many digits."""
HASH_BUCKETS: Final = 4096

_INTEGER: Final = re.compile(rb"[+-]?\d{1,30}")
_DECIMAL: Final = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


class FieldColumn:
    """A column that a FieldScanner fills. It reads its own fields from a block of lines.

    It is not told of the rows that repeat or lack its field. It gives them its last value when it next
    reads one, so a field that never changes costs nothing.
    """

    def __init__(self) -> None:
        self.packed = BytesWriter()
        """Little-endian values, up to the last row that was read."""
        self.rows: i64 = 0
        self.offset: i64 = 0
        """How many bytes were scanned before this block."""

    def read(self, block: bytes, first: i64, row: i64) -> i64:
        """Take the field that begins at `first` as the value of `row`. Returns where it ends."""
        raise NotImplementedError


class Texts(FieldColumn):
    """For a first field that seldom repeats. Every row must be read, and each text ends with a space."""

    def read(self, block: bytes, first: i64, row: i64) -> i64:
        packed, at = self.packed, first
        while block[at] > SPACE:
            packed.append(block[at])
            at += 1
        packed.append(SPACE)
        return at


class Labels(FieldColumn):
    """Text that repeats, as 32-bit codes."""

    def __init__(self, longest: i64 = 1 << 32) -> None:
        """Only the first `longest` bytes of a text are kept."""
        super().__init__()
        self._longest = longest
        self.codes: dict[str, int] = {}
        self._code: i64 = 0
        self._recent = vec[i64]([-1] * (2 * HASH_BUCKETS))
        """By hash, where a text stood and its code. One that stood in this block is spared the dict."""

    def read(self, block: bytes, first: i64, row: i64) -> i64:
        at, cut = first, first + self._longest
        mixed: i64 = 0
        byte: i64 = block[at]
        while byte > SPACE and at < cut:
            mixed = (mixed * 37 + byte) & (HASH_BUCKETS - 1)
            at += 1
            byte = block[at]
        bucket = 2 * mixed
        if not _repeats(block, self._recent[bucket] - self.offset, first, at - first + i64(at < cut)):
            self._recent[bucket] = self.offset + first
            self._recent[bucket + 1] = self.codes.setdefault(decode(block[first:at]), len(self.codes))
        while self.rows < row:
            write_u32_le(self.packed, u32(self._code))
            self.rows += 1
        self._code = self._recent[bucket + 1]
        write_u32_le(self.packed, u32(self._code))
        self.rows += 1
        return at if byte <= SPACE else _field_end(block, at)


class Numbers(FieldColumn):
    def __init__(self) -> None:
        super().__init__()
        self.unreadable: dict[int, str] = {}
        """By row, the fields that are no usable number. Their value is 0."""
        self.last_unreadable: i64 = -1

    def _refuse(self, word: bytes, row: i64) -> i64:
        self.unreadable[row], self.last_unreadable = decode(word), row
        return 0


class Integers(Numbers):
    def __init__(self) -> None:
        super().__init__()
        self._value: i64 = 0

    def read(self, block: bytes, first: i64, row: i64) -> i64:
        at, value = _digits(block, first, first + EXACT_DIGITS, 0)
        if block[at] > SPACE:
            at = _field_end(block, at)
            value = -1 if _is_minus_one(block, first, at) else self._read_unusual(block[first:at], row)
        while self.rows < row:
            write_i64_le(self.packed, self._value)
            self.rows += 1
        self._value = value
        write_i64_le(self.packed, value)
        self.rows += 1
        return at

    def _read_unusual(self, word: bytes, row: i64) -> i64:
        if _INTEGER.fullmatch(word) and abs(int(word)) <= LATEST_TIME:
            return int(word)
        return self._refuse(word, row)


class Decimals(Numbers):
    def __init__(self) -> None:
        super().__init__()
        self._value = 0.0

    def read(self, block: bytes, first: i64, row: i64) -> i64:
        at, digits = _digits(block, first, first + EXACT_DIGITS, 0)
        scale = 1.0
        if block[at] == POINT and at > first:
            point = at
            at, digits = _digits(block, point + 1, first + EXACT_DIGITS, digits)
            for _ in range(point + 1, at):
                scale *= 10.0
        value = float(digits) / scale
        if block[at] > SPACE:
            at = _field_end(block, at)
            value = -1.0 if _is_minus_one(block, first, at) else self._read_unusual(block[first:at], row)
        while self.rows < row:
            write_f64_le(self.packed, self._value)
            self.rows += 1
        self._value = value
        write_f64_le(self.packed, value)
        self.rows += 1
        return at

    def _read_unusual(self, word: bytes, row: i64) -> float:
        if _DECIMAL.fullmatch(word) and abs(float(word)) <= LATEST_TIME:
            return float(word)
        return float(self._refuse(word, row))


class FieldRun:
    """Neighbouring fields, which are passed over whole if their bytes are those that they had last time.

    That pays, since most of a wide record repeats the one before.
    """

    def __init__(self, columns: list[FieldColumn]) -> None:
        self.columns = vec[FieldColumn](columns)
        self.numbers = vec[Numbers]([column for column in columns if isinstance(column, Numbers)])
        self.first: i64 = NOWHERE
        """Where in this block the columns' last values were read, if they can serve again."""
        self.size: i64 = 0


class FieldScanner:
    """Splits lines into columns.

    A row is a line that has a field. A comment begins with a field's `#`, or any in the last field.
    """

    def __init__(self, names: Texts, runs: list[list[FieldColumn]], line: i64) -> None:
        """`names` takes each line's first field, and `runs` the others. `line` counts those before."""
        self._names = names
        self._runs = vec[FieldRun]([FieldRun(columns) for columns in runs])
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
            if _repeats(block, run.first, first, run.size + 1):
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

    def _found_unreadable(self, run: FieldRun) -> bool:
        for column in run.numbers:  # noqa: SIM110 - a generator would be slower
            if column.last_unreadable == self.rows:
                return True
        return False


def decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def _skip_padding(block: bytes, at: i64) -> i64:
    byte: i64 = block[at]
    while byte == SPACE or (byte < SPACE and byte != LINE_FEED):
        at += 1
        byte = block[at]
    return at


def _is_field(block: bytes, at: i64) -> bool:
    return block[at] != LINE_FEED and block[at] != HASH


def _field_end(block: bytes, at: i64) -> i64:
    while block[at] > SPACE:
        at += 1
    return at


def _count_surplus(block: bytes, end: i64) -> i64:
    """How many fields follow the last column's, which stops at `end`."""
    count: i64 = 0
    at = _skip_padding(block, end)
    while _is_field(block, at):
        count += 1
        at = _skip_padding(block, _field_end(block, at))
    while count and block[end - 1] > SPACE:
        end -= 1
        if block[end] == HASH:
            return 0
    return count


def _repeats(block: bytes, earlier: i64, at: i64, size: i64) -> bool:
    """Whether the bytes at `at` are those at `earlier`. Near the block's end the answer is always no."""
    if earlier < 0 or at + size + 8 > len(block):
        return False
    while size >= 8:
        if read_i64_le(block, earlier) != read_i64_le(block, at):
            return False
        earlier, at, size = earlier + 8, at + 8, size - 8
    one: i64 = 1
    return (read_i64_le(block, earlier) ^ read_i64_le(block, at)) & ((one << 8 * size) - 1) == 0


def _digits(block: bytes, at: i64, stop: i64, value: i64) -> tuple[i64, i64]:
    """Append the digits before `stop` to `value`. Returns where they end, and the result."""
    digit = i64(block[at]) - ZERO
    while 0 <= digit <= 9 and at < stop:
        value = value * 10 + digit
        at += 1
        digit = i64(block[at]) - ZERO
    return at, value


def _is_minus_one(block: bytes, first: i64, end: i64) -> bool:
    return end == first + 2 and block[first] == MINUS and block[first + 1] == ZERO + 1


# CSV

CELL_END: Final = 31
RECORD_END: Final = 30


class CsvRecords:
    """The whole records at the start of a block, in a form that needs no quotes. Empty rows are dropped.

    Polars reads that form quickly. Left to itself it gives no line numbers, and one stray quote or ragged
    row costs the whole file.
    """

    def __init__(self, block: bytes, separator: u8, line: i64) -> None:
        self.text = BytesWriter()
        self.lines = BytesWriter()
        self.widths = BytesWriter()
        """For each record, in 32 bits like `lines`: how many cells it has, up to its last filled one."""
        self.consumed: i64 = 0
        """Less than the block's size if it ends inside quotes."""
        self.next_line = line
        self._separator = separator
        self._quoted_lines: i64 = 0
        while self.consumed < len(block):
            is_whole = self._copy_record(block)
            if not is_whole:
                break

    def _copy_record(self, block: bytes) -> bool:
        text, separator, at = self.text, self._separator, self.consumed
        record_start: i64 = len(text)
        cells: i64 = 0
        width: i64 = 0
        self._quoted_lines = 0
        while True:
            cell_start: i64 = len(text)
            byte: u8 = block[at]
            while byte <= SPACE and byte != LINE_FEED and byte != separator:
                at += 1
                byte = block[at]
            if byte == QUOTE:
                at = self._copy_quoted(block, at + 1)
                if at == len(block):
                    text.truncate(record_start)
                    return False
                byte = block[at]
            filled_end: i64 = len(text)
            while byte != separator and byte != LINE_FEED:
                text.append(_harmless(byte))
                if byte > SPACE:
                    filled_end = len(text)
                at += 1
                byte = block[at]
            if filled_end < len(text):
                text.truncate(filled_end)
            at += 1
            cells += 1
            width = cells if filled_end > cell_start else width
            if byte == LINE_FEED:
                self._end_record(record_start, at, width)
                return True
            text.append(CELL_END)

    def _copy_quoted(self, block: bytes, at: i64) -> i64:
        """Returns the place after the closing quote, or the block's size if there is none."""
        while at < len(block):
            if block[at] == QUOTE:
                at += 1
                if block[at] != QUOTE:
                    break
            elif block[at] == LINE_FEED:
                self._quoted_lines += 1
            self.text.append(_harmless(block[at]))
            at += 1
        return at

    def _end_record(self, record_start: i64, at: i64, width: i64) -> None:
        if width:
            self.text.append(RECORD_END)
            write_u32_le(self.lines, u32(self.next_line))
            write_u32_le(self.widths, u32(width))
        else:
            self.text.truncate(record_start)
        self.consumed = at
        self.next_line += 1 + self._quoted_lines


def _harmless(byte: u8) -> u8:
    if RECORD_END <= byte <= CELL_END:
        return SPACE
    return byte
