"""Parses each form of a history: `-long`, JSON and `-af:h`.

An ad becomes a row: its `line`, and a column of text for each attribute. Strings are without their quotes,
expressions are as ClassAds write them, and what is undefined is null.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Final

import msgspec
import polars as pl

from slotwise.common.files import LONGEST_LINE, Source
from slotwise.errors import InputError
from slotwise.formats.history import RowFilter
from slotwise.htcondor.ads import RESOURCE_NAMES, TIME_LIMITS, TIME_REQUESTS

TEXTS: Final = ("Owner", "User", "AcctGroup", "AccountingGroup", "LastRemoteHost", "GlobalJobId")
WHOLE_NUMBERS: Final = (
    *("ClusterId", "ProcId", "JobStatus", "LastJobStatus", "JobUniverse", "ExitCode", "MaxHosts"),
    *("QDate", "JobMaterializeDate", "DeferralTime", "JobStartDate", "JobCurrentStartDate", "LastVacateTime"),
    *("CompletionDate", "EnteredCurrentStatus", "RemoteWallClockTime", "LastRemoteWallClockTime"),
    *("ServerTime", "NumJobStarts", "NumHolds"),
)
OPERANDS: Final = (
    *("MemoryUsage", "ResidentSetSize", "ImageSize", "DiskUsage", "RequestCpus", "RequestGPUs"),
    *("NumJobStarts", "NumHolds"),
)
"""What an expression may refer to. Each may itself refer to later ones."""
_OTHERS: Final = (
    *("RemoteUserCpu", "RemoteSysCpu", "ExitBySignal", *TIME_LIMITS, *TIME_REQUESTS),
    *(each for name in RESOURCE_NAMES.values() for each in (f"Request{name}", f"{name}Provisioned")),
)
ATTRIBUTES: Final = tuple(dict.fromkeys((*WHOLE_NUMBERS, *TEXTS, *OPERANDS, *_OTHERS)))
"""All that a history needs of a job's ad."""
BY_LOWER_CASE: Final = {name.lower(): name for name in ATTRIBUTES}

ADVICE: Final = "run `condor_history -long > history.txt`, or give --from htcondor"
MOST_HEADERS: Final = 100

_BLOCK: Final = 1 << 24
_ADS_AT_ONCE: Final = 8192
_NAMES: Final = "|".join(BY_LOWER_CASE)
_BETWEEN_ADS: Final = r"\n(?:\*\*\*[^\n]*|[ \t\r]*)\n"
_IN_EVERY_AD: Final = ("qdate", "clusterid")
_NO_VALUE: Final = ("", "undefined", "UNDEFINED", "None", "error", "[?]", "[??]")
_HEADER: Final = r"(?im)^.*(?<![^\s,;|\"])QDate(?![^\s,;|\"]).*$"


def ads_of(source: Source, row_filter: RowFilter) -> Iterator[pl.DataFrame] | None:
    """In chunks. None if the file has none of the forms."""
    head = source.head.lstrip().replace(b"\r", b"\n")
    if re.match(rb'(?:\[\s*\]\s*)*+\[\s*\{\s*"|\{[ \t]*\n\s*"', head):
        return _json_list(source)
    if re.match(rb'\{[ \t]*"', head):
        return _json_lines(source)
    if re.search(rb"(?im)^[ \t]*QDate[ \t]*=[^;\n]*$", head):
        return long_ads(source.blocks(_BLOCK), source.name)
    header = re.search(_HEADER, head[: 1 << 16].decode(errors="replace"))
    return _columns(source, row_filter) if header and _is_header(header[0]) else None


def _is_header(line: str) -> bool:
    named = BY_LOWER_CASE.keys() & re.findall(r"\w+", line.lower())
    return "=" not in line and bool(named - {"qdate", "user"})


def long_ads(blocks: Iterable[bytes], source: str) -> Iterator[pl.DataFrame]:
    """`Name = value` lines, with an empty line, a `***` line or nothing after each ad."""
    rest, line = "\n", 1
    for block in blocks:
        ads = _split_ads(rest + block.decode(errors="replace").replace("\0", ""))
        rest, whole = ads[-1], ads.head(-1)
        if len(rest) > _BLOCK:
            *ended, rest = _cut_apart(rest, is_whole=False)
            whole.append(pl.Series(ended, dtype=pl.String))
        if len(rest) > LONGEST_LINE:
            raise InputError(f"an ad is longer than {LONGEST_LINE >> 20} MB; {ADVICE}", source, line)
        table, line = _attributes(whole, line, source)
        yield table
    yield _attributes(pl.Series([rest]), line, source)[0]


def _split_ads(text: str) -> pl.Series:
    """Each begins with a line feed, and has as many as it has lines, the one after it included."""
    return pl.Series([text]).str.replace_all(_BETWEEN_ADS, "\n\0\n").str.split("\0").explode()


def _cut_apart(text: str, is_whole: bool) -> list[str]:
    """The files of a PER_JOB_HISTORY_DIR end with no separator, so `cat` runs their ads together.

    HTCondor sorts an ad's attributes, so an ad begins where the order starts again. In any other order,
    it begins with an attribute that the ad before it has already.
    """
    found = list(re.finditer(r"\n[ \t]*(\w+)[ \t]*=", text))
    names = [match[1] for match in found]
    lower = [name.lower() for name in names]
    if all(lower.count(name) < 2 for name in _IN_EVERY_AD):
        return [text]
    firsts = _sorted_runs(names, lower, is_whole) or _sorted_runs(lower, lower, is_whole) or _repeats(lower)
    cuts = [0, *(found[first].start() for first in firsts[1:]), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]


def _sorted_runs(keys: list[str], names: list[str], is_whole: bool) -> list[int] | None:
    """Where each run of rising keys begins, if every run is an ad."""
    firsts = [0, *(place for place, (key, following) in enumerate(pairwise(keys), 1) if following <= key)]
    runs = pairwise([*firsts, len(keys)] if is_whole else firsts)
    return firsts if all("qdate" in names[start:end] for start, end in runs) else None


def _repeats(names: list[str]) -> list[int]:
    firsts, seen = [0], set[str]()
    for place, name in enumerate(names):
        if name in seen and not seen.isdisjoint(_IN_EVERY_AD):
            firsts.append(place)
            seen.clear()
        seen.add(name)
    return firsts


def _attributes(
    ads: pl.Series, first_line: int, source: str, is_cut: bool = False
) -> tuple[pl.DataFrame, int]:
    """With the number of the next line. A text in which an attribute repeats has several ads."""
    lengths = ads.str.count_matches("\n", literal=True).cast(pl.Int64)
    lines = lengths.cum_sum() - lengths + first_line
    pairs = ads.str.extract_all(rf"(?i-u:\n[ \t]*(?:{_NAMES})[ \t]*=)[^\n]*")
    is_bare = pairs.list.len() == 0
    if len(others := lines.filter(is_bare).filter(ads.filter(is_bare).str.contains(r"(?i)\bQDate\b"))):
        raise InputError(
            "the jobs from here on are in another form; export all with -long", source, others[0]
        )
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
    next_line = first_line + int(lengths.sum())
    if cells.is_empty():
        return cells.select("line"), next_line
    table = cells.pivot("name", index="line", values="value", aggregate_function="last")
    if not is_cut and sum(table.drop("line").count().row(0)) < len(cells):
        single = pl.Series([ad for text in ads for ad in _cut_apart(text, is_whole=True)])
        return _attributes(single, first_line, source, is_cut=True)
    texts = pl.col([name for name in TEXTS if name in table])
    quoted = texts.str.extract(r'^("[^"]*"|[^\s"(]*)$').str.strip_chars('"')  # -af:l prints no quotes
    return _without_undefined(table.with_columns(quoted)), next_line


def _json_list(source: Source) -> Iterator[pl.DataFrame]:
    """One list, or several, or what `jq` prints of one. Its ads are numbered from 1, in place of lines."""
    try:
        ads = _json_items(source.read())
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"this is not one whole JSON list ({error}); {ADVICE}", source.name) from None
    for first in range(0, len(ads), _ADS_AT_ONCE):
        lines = b"\0".join(ads[first : first + _ADS_AT_ONCE]).translate(bytes.maketrans(b"\n\r\0", b"  \n"))
        yield _json_ads(lines, first + 1, source.name)


def _json_items(text: bytes) -> list[msgspec.Raw]:
    try:
        return msgspec.json.decode(text, type=list[msgspec.Raw])
    except msgspec.DecodeError:
        # No string holds a line feed, so these brackets are between two documents.
        documents = re.sub(rb"([]}])[ \t\r]*+\n\s*+(?=[\[{])", rb"\1,", text)
        items = msgspec.json.decode(b"[%b]" % documents, type=list[msgspec.Raw])
    return [
        ad
        for item in items
        for ad in (
            msgspec.json.decode(item, type=list[msgspec.Raw]) if memoryview(item)[0] == ord("[") else [item]
        )
    ]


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


def _columns(source: Source, row_filter: RowFilter) -> Iterator[pl.DataFrame]:
    """As `-af:h` prints them. Exports may be joined, and each row is read by the last header before it."""
    header, line, text = None, 1, pl.col("text")
    for block in source.blocks(_BLOCK):
        rows = _lines(block, line, strips=" \r").filter(text.str.contains(r"\w"))
        line += block.count(b"\n")
        candidates = rows["text"].filter(rows["text"].str.contains("(?i)QDate")).unique()
        is_header = text.is_in([each for each in candidates if re.match(_HEADER, each) and _is_header(each)])
        rows = rows.with_columns(header=pl.when(is_header).then(text.str.strip_chars()))
        rows = rows.with_columns(pl.col("header").forward_fill().fill_null(pl.lit(header, pl.String)))
        header = rows["header"][-1] if len(rows) else header
        tables = rows.filter(~is_header).drop_nulls("header").partition_by("header")
        if len(tables) > MOST_HEADERS:
            raise InputError(f"there are more than {MOST_HEADERS} different headers; {ADVICE}", source.name)
        yield from (_table(table, table["header"][0], row_filter) for table in tables)
    yield pl.DataFrame(schema={"line": pl.UInt32})


def _table(rows: pl.DataFrame, header: str, row_filter: RowFilter) -> pl.DataFrame:
    """The cells have spaces between them, or what `,` or `t` among the options gives."""
    separator = next((each for each in "\t,;|" if each in header), None)
    headings = [heading.strip(' "').lower() for heading in header.split(separator)]
    text = pl.col("text")
    cell = rf'\s*"[^"]*"\s*[{separator}]|[^{separator}]*[{separator}]'
    split = (text + separator).str.extract_all(cell) if separator else text.str.extract_all(r'"[^"]*"|\S+')
    uneven = f"not {len(headings)} columns" + ("" if separator else "; -af:ht keeps values with spaces apart")
    count = pl.col("cells").list.len()
    ends_with_separator = (count == len(headings) + 1) & text.str.ends_with(separator or "\n")
    rule = (uneven, (count != len(headings)) & ~ends_with_separator, pl.format("it has {}", count))
    rows = row_filter.drop(rows.with_columns(cells=split), [rule])
    return _without_undefined(rows.select("line", **_named_cells(headings, separator or "")))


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
