"""Rewrites lines of padded fields with single spaces, which Polars can then split as CSV."""

from librt.strings import BytesWriter, write_u32_le
from mypy_extensions import i64, u8, u32

from slotwise.formats.native.characters import LINE_FEED, SPACE


def squeeze(block: bytes, comment: u8, line: i64) -> tuple[bytes, bytes, bytes, i64]:
    """Drop padding, comments and empty lines from a block that ends with a line feed.

    Returns the text, then each kept line's number and field count as 32-bit integers, and then
    the number of the next block's first line.
    """
    text, numbers, counts = BytesWriter(), BytesWriter(), BytesWriter()
    size: i64 = len(block)
    at: i64 = 0
    while at < size:
        fields: i64 = 0
        byte: u8 = block[at]
        while byte != LINE_FEED and byte != comment:
            if byte <= SPACE:
                at += 1
                byte = block[at]
                continue
            fields += 1
            while byte > SPACE and byte != comment:
                text.append(byte)
                at += 1
                byte = block[at]
            text.append(SPACE)
        if fields:
            text[-1] = LINE_FEED
            write_u32_le(numbers, u32(line))
            write_u32_le(counts, u32(fields))
        while block[at] != LINE_FEED:
            at += 1
        at += 1
        line += 1
    return text.getvalue(), numbers.getvalue(), counts.getvalue(), line
