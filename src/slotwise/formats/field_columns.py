"""The kinds of column that a field scanner fills. Each reads its own fields from a block of lines.

A column is not told of the rows that repeat or lack its field. It gives them its last value when
it next reads one, so a field that never changes costs nothing.
"""

# Compiled by mypyc.

import re
from typing import Final

from librt.strings import BytesWriter, read_i64_le, write_f64_le, write_i64_le, write_u32_le
from librt.vecs import vec
from mypy_extensions import i64, u32

from slotwise.formats.characters import MINUS, POINT, SPACE, ZERO
from slotwise.model.resources import LATEST_TIME

EXACT_DIGITS: Final = 15
"""A float holds every number of this many digits."""
SLOTS: Final = 4096

_INTEGER: Final = re.compile(rb"[+-]?\d{1,30}")
_DECIMAL: Final = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


class Column:
    def __init__(self) -> None:
        self.packed = BytesWriter()
        """Little-endian values, up to the last row that was read."""
        self.rows: i64 = 0
        self.offset: i64 = 0
        """How many bytes were scanned before this block."""

    def read(self, block: bytes, first: i64, row: i64) -> i64:
        """Take the field that begins at `first` as the value of `row`. Returns where it ends."""
        raise NotImplementedError


class Texts(Column):
    """For a first field that seldom repeats. Every row must be read, and each text ends with a space."""

    def read(self, block: bytes, first: i64, row: i64) -> i64:
        packed, at = self.packed, first
        while block[at] > SPACE:
            packed.append(block[at])
            at += 1
        packed.append(SPACE)
        return at


class Labels(Column):
    """Text that repeats, as 32-bit codes."""

    def __init__(self, longest: i64 = 1 << 32) -> None:
        """Only the first `longest` bytes of a text are kept."""
        super().__init__()
        self._longest = longest
        self.codes: dict[str, int] = {}
        self._code: i64 = 0
        self._recent = vec[i64]([-1] * (2 * SLOTS))
        """By hash, where a text stood and its code. One that stood in this block is spared the dict."""

    def read(self, block: bytes, first: i64, row: i64) -> i64:
        at, cut = first, first + self._longest
        mixed: i64 = 0
        byte: i64 = block[at]
        while byte > SPACE and at < cut:
            mixed = (mixed * 37 + byte) & (SLOTS - 1)
            at += 1
            byte = block[at]
        slot = 2 * mixed
        if not repeats(block, self._recent[slot] - self.offset, first, at - first + i64(at < cut)):
            self._recent[slot] = self.offset + first
            self._recent[slot + 1] = self.codes.setdefault(decode(block[first:at]), len(self.codes))
        while self.rows < row:
            write_u32_le(self.packed, u32(self._code))
            self.rows += 1
        self._code = self._recent[slot + 1]
        write_u32_le(self.packed, u32(self._code))
        self.rows += 1
        return at if byte <= SPACE else field_end(block, at)


class Numbers(Column):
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
            at = field_end(block, at)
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
            at = field_end(block, at)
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


def decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def field_end(block: bytes, at: i64) -> i64:
    while block[at] > SPACE:
        at += 1
    return at


def repeats(block: bytes, earlier: i64, at: i64, size: i64) -> bool:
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
