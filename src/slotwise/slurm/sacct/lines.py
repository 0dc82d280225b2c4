"""An export as frames of `line` and `text`, and records that run over several lines."""

from collections.abc import Callable, Iterable, Iterator
from typing import Final

import polars as pl

from slotwise.common.source import LONGEST_LINE, Source
from slotwise.errors import InputError

CHUNK_SIZE = 1 << 24
TEXT: Final = pl.col("text")


def numbered_lines(source: Source) -> Iterator[pl.DataFrame]:
    """Without the blank ones. A job's name may be in any encoding, and is not kept, so no byte is refused."""
    first = 1
    for block in source.blocks(CHUNK_SIZE):
        text = block if block.isascii() else block.decode(errors="replace").replace("\ufeff", "").encode()
        lines = pl.read_lines(text, name="text", row_index_name="line", row_index_offset=first)
        first += len(lines)
        yield lines.filter(TEXT.str.contains(r"[^\s,;|]"))


def records(
    chunks: Iterable[pl.DataFrame], opens: Callable[[pl.DataFrame], pl.Series], source: str
) -> Iterator[pl.DataFrame]:
    """Joins each line that opens no record to the one before. Other columns are summed, except `line`."""
    held = None
    for chunk in chunks:
        lines = chunk if held is None else pl.concat([held, chunk])
        if lines.is_empty():
            continue
        opening = opens(lines).scatter(0, True)
        last = opening.arg_true()[-1]
        held = lines[last:]
        if held["text"].str.len_bytes().sum() > LONGEST_LINE:
            raise InputError(f"a record is longer than {LONGEST_LINE >> 20} MB", source, held["line"][0])
        yield _joined(lines[:last], opening[:last])
    if held is not None:
        yield _joined(held, pl.int_range(len(held), eager=True) == 0)


def _joined(lines: pl.DataFrame, opening: pl.Series) -> pl.DataFrame:
    if opening.all():
        return lines
    is_alone = opening & opening.shift(-1, fill_value=True)
    parts = lines.with_columns(line=pl.when(opening).then("line").forward_fill()).filter(~is_alone)
    joined = parts.group_by("line").agg(TEXT.str.join("\n"), pl.exclude("line", "text").sum())
    return pl.concat([lines.filter(is_alone), joined]).sort("line")
