"""Cuts each shape of history into a row for each ad: its `line`, and a column of text for each attribute.

Strings are without their quotes, expressions are as ClassAds write them, and what is undefined is null.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Final

import msgspec
import polars as pl

from slotwise.errors import InputError
from slotwise.formats.condor_history.attributes import ADVICE, BY_LOWER_CASE, TEXTS
from slotwise.formats.sieve import Sieve
from slotwise.formats.source import LONGEST_LINE, Source

_BLOCK: Final = 1 << 24
_ADS_AT_ONCE: Final = 8192
_NAMES: Final = "|".join(BY_LOWER_CASE)
_BETWEEN_ADS: Final = r"\n(?:\*\*\*[^\n]*|[ \t\r]*)\n"
_NO_VALUE: Final = ("", "undefined", "UNDEFINED", "None", "error", "[?]", "[??]")
_HEADER: Final = r"(?im)^.*(?<![^\s,;|\"])QDate(?![^\s,;|\"]).*$"


def ads_of(source: Source, sieve: Sieve) -> Iterator[pl.DataFrame] | None:
    head = source.head.lstrip().replace(b"\r", b"\n")
    if re.match(rb'\[\s*\{\s*"', head):
        return _json_list(source)
    if re.match(rb'\{[ \t]*"', head):
        return _json_lines(source)
    if re.search(rb"(?im)^[ \t]*QDate[ \t]*=[^;\n]*$", head):
        return long_ads(source.blocks(_BLOCK))
    header = re.search(_HEADER, head[: 1 << 16].decode(errors="replace"))
    named = BY_LOWER_CASE.keys() & re.findall(r"\w+", header[0].lower()) if header else set()
    is_header = header and "=" not in header[0] and named - {"qdate", "user"}
    return _columns(source, header[0].strip(), sieve) if header and is_header else None


def long_ads(blocks: Iterable[bytes]) -> Iterator[pl.DataFrame]:
    """`Name = value` lines, with an empty line or a `***` line after each ad."""
    rest, line = "\n", 1
    for block in blocks:
        ads = _split_ads(rest + block.decode(errors="replace"))
        rest, whole = ads[-1], ads.head(-1)
        if len(rest) > LONGEST_LINE:
            raise InputError(f"an ad is longer than {LONGEST_LINE >> 20} MB; {ADVICE}")
        lengths = whole.str.count_matches("\n", literal=True).cast(pl.Int64)
        yield _attributes(whole, lengths.cum_sum() - lengths + line)
        line += int(lengths.sum())
    yield _attributes(pl.Series([rest]), pl.Series([line]))


def _split_ads(text: str) -> pl.Series:
    """Each begins with a line feed, and has as many as it has lines, the one after it included."""
    return pl.Series([text]).str.replace_all(_BETWEEN_ADS, "\n\0\n").str.split("\0").explode()


def _attributes(ads: pl.Series, lines: pl.Series) -> pl.DataFrame:
    pairs = ads.str.extract_all(rf"(?i-u:\n[ \t]*(?:{_NAMES})[ \t]*=)[^\n]*")
    cells = (
        pl.DataFrame({"line": lines.cast(pl.UInt32), "pair": pairs})
        .explode("pair")
        .drop_nulls()
        .select("line", pl.col("pair").str.splitn("=", 2).struct.rename_fields(["name", "value"]))
        .unnest("pair")
    )
    names = {name: BY_LOWER_CASE[name.strip().lower()] for name in cells["name"].unique()}
    cells = cells.with_columns(
        pl.col("name").replace_strict(names, return_dtype=pl.String), pl.col("value").str.strip_chars()
    )
    if cells.is_empty():
        return cells.select("line")
    table = cells.pivot("name", index="line", values="value", aggregate_function="last")
    texts = pl.col([name for name in TEXTS if name in table])
    quoted = texts.str.extract(r'^("[^"]*"|[^\s"(]*)$').str.strip_chars('"')  # -af:l prints no quotes
    return _without_undefined(table.with_columns(quoted))


def _json_list(source: Source) -> Iterator[pl.DataFrame]:
    """Its ads are numbered from 1, in place of lines."""
    try:
        ads = msgspec.json.decode(source.read(), type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"this is not one whole JSON list ({error}); {ADVICE}", source.name) from None
    for first in range(0, len(ads), _ADS_AT_ONCE):
        lines = b"\0".join(ads[first : first + _ADS_AT_ONCE]).translate(bytes.maketrans(b"\n\r\0", b"  \n"))
        yield _json_ads(lines, first + 1, source.name)


def _json_lines(source: Source) -> Iterator[pl.DataFrame]:
    line = 1
    for block in source.blocks(_BLOCK):
        yield _json_ads(block, line, source.name)
        line += block.count(b"\n")


def _json_ads(block: bytes, first_line: int, source: str) -> pl.DataFrame:
    rows = _lines(block, first_line)
    keys = rows["text"].str.extract_all(rf'(?i-u:"(?:{_NAMES})")').explode().drop_nulls().unique()
    spellings = [key.strip('"') for key in keys.sort()]
    try:
        cells = pl.read_ndjson(
            rows["text"].str.join("\n").item().encode(),
            schema=dict.fromkeys(spellings or ["QDate"], pl.String),
        )
        cells = cells.hstack([rows["line"]])
    except pl.exceptions.PolarsError:
        cut = rows.filter(~pl.col("text").str.contains(r"^\{.*\}$"))["line"]
        raise InputError(
            f"this is not an ad in JSON; {ADVICE}", source, cut[0] if len(cut) else None
        ) from None
    columns = []
    for name in dict.fromkeys(BY_LOWER_CASE[key.lower()] for key in spellings):
        cell = pl.coalesce(key for key in spellings if key.lower() == name.lower()).alias(name)
        is_expression = cell.str.starts_with("/Expr(")
        inside = None if name in TEXTS else cell.str.strip_prefix("/Expr(").str.strip_suffix(")/")
        columns.append(pl.when(is_expression).then(inside).otherwise(cell).alias(name))
    return _without_undefined(cells.select("line", *columns))


def _columns(source: Source, header: str, sieve: Sieve) -> Iterator[pl.DataFrame]:
    """As `-af:h` prints them, with spaces between them or with `,` or `t` among its options."""
    separator = next((each for each in "\t,;|" if each in header), None)
    headings = [heading.strip(' "').lower() for heading in header.split(separator)]
    text = pl.col("text")
    cell = rf'\s*"[^"]*"\s*[{separator}]|[^{separator}]*[{separator}]'
    split = (text + separator).str.extract_all(cell) if separator else text.str.extract_all(r'"[^"]*"|\S+')
    count, line, has_begun = pl.col("cells").list.len(), 1, False
    uneven = f"not {len(headings)} columns" + ("" if separator else "; -af:ht keeps values with spaces apart")
    for block in source.blocks(_BLOCK):
        rows = _lines(block, line, strips=" \r" if separator else None)
        line += block.count(b"\n")
        is_header = text.str.strip_chars() == header
        rows = rows.filter(~is_header, has_begun | is_header.cum_max(), text.str.contains(r"\w"))
        rows = sieve.sift(rows.with_columns(cells=split), [(uneven, count != len(headings), text)])
        has_begun = True
        yield _without_undefined(rows.select("line", **_named_cells(headings, separator or "")))


def _named_cells(headings: list[str], separator: str) -> dict[str, pl.Expr]:
    cells = {
        name: pl.col("cells").list.get(place).str.strip_chars(f' "{separator}')
        for place, name in enumerate(headings)
    }
    named = {BY_LOWER_CASE[name]: cell for name, cell in cells.items() if name in BY_LOWER_CASE}
    named |= {name: _plain_number(cell, separator) for name, cell in named.items() if name not in TEXTS}
    if "id" in cells:  # from -af:j
        parts = cells["id"].str.split_exact(".", 1).struct
        return {"ClusterId": parts[0], "ProcId": parts[1]} | named
    return named


def _plain_number(cell: pl.Expr, separator: str) -> pl.Expr:
    """A spreadsheet may have saved it, with decimal commas between semicolons or else thousands set off."""
    if separator == ";":
        return cell.str.replace(r"^(\d+),(\d{1,2}|\d{4,})$", "$1.$2")
    is_grouped = cell.str.contains(r"^\d{1,3}(,\d{3})+(\.\d+)?$")
    return pl.when(is_grouped).then(cell.str.replace_all(",", "")).otherwise(cell)


def _lines(block: bytes, first: int, strips: str | None = None) -> pl.DataFrame:
    text = (
        pl.Series("text", [block.decode(errors="replace")]).str.split("\n").explode().str.strip_chars(strips)
    )
    return text.to_frame().with_row_index("line", first).filter(pl.col("text") != "")


def _without_undefined(ads: pl.DataFrame) -> pl.DataFrame:
    return ads.with_columns(pl.when(~pl.col(name).is_in(_NO_VALUE)).then(name) for name in ads.columns[1:])
