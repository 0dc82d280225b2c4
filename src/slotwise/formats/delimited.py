"""Splits CSV into records and cells, and rewrites it in a form that needs no quotes.

Polars reads that form quickly. Left to itself it gives no line numbers, and one stray quote or
ragged row costs the whole file.
"""

# Compiled by mypyc.

from typing import Final

from librt.strings import BytesWriter, write_u32_le
from mypy_extensions import i64, u8, u32

from slotwise.formats.characters import LINE_FEED, QUOTE, SPACE

CELL_END: Final = 31
RECORD_END: Final = 30


class Records:
    """The whole records at the start of a block that ends with a line feed. Empty rows are dropped."""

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
        while self.consumed < len(block) and self._copy_record(block):
            pass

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
