"""Cuts an export into rows of text cells: `sacct -P`, plain `sacct`, a jobcomp log, CSV or a data frame.

Slurm escapes nothing, so free text such as a job's name may hold separators and line breaks.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Final

import polars as pl

from slotwise.common.files import LONGEST_LINE, Source
from slotwise.common.quantities import MINUTE
from slotwise.errors import InputError
from slotwise.formats.history import RowFilter
from slotwise.formats.table.header import Header
from slotwise.slurm.sacct.fields import (
    FREE_TEXT,
    NAMES,
    OF_USAGE,
    RULER,
    SOURCES,
    TIMES,
    ExportLayout,
    export_again,
    wanted,
)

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


# sacct -P

MOST_NAMES: Final = 5000
_LABELS: Final = (
    *NAMES,
    "uid",
    "gid",
    "state",
    "flags",
    "nodelist",
    "constraints",
    "licenses",
    "maxrss",
    *OF_USAGE,
)
"""A job can be replayed without these."""
_SEPARATORS: Final = pl.col("separators")
_TRES: Final = r"(?:(?:billing=[\w.]+,)?cpu=[\w.]+(?:,(?:[d-z]|bb/)[\w/:.-]*=[\w.]+)*)?"
"""Names come in the alphabet's order, which shows where one list ends if commas separate the cells too."""
_CLOCKS: Final = ("elapsed", "suspended", "cputime", "totalcpu", "usercpu", "systemcpu", "exitcode")
_COUNTS: Final = (*SOURCES["cpus"], *SOURCES["nodes"], "reqcpus", "elapsedraw", "uid", "gid")
_SHAPES: Final = {
    **dict.fromkeys(SOURCES["id"], r"\d+(?:_\[[\d,:%.-]*\]?|[_+]\d+)?(?:\.[\w+.-]+)?"),
    **dict.fromkeys(TIMES, r"\d[\dTZ:/. +-]{7,}(?:[AP]M)?|(?i:none|unknown)"),
    **dict.fromkeys(_COUNTS, r"[\d.]*[KM]?"),
    **dict.fromkeys(_CLOCKS, r"(?:[\d-]+:[\d:.]+|INVALID)?"),
    "timelimit": r"(?:[\d-]+:[\d:]+|(?i:unlimited|partition_limit|invalid))?",
    "timelimitraw": r"\d*|(?i:unlimited|partition_limit|invalid)",
    **dict.fromkeys(SOURCES["tres"], _TRES),
    "state": r"[A-Za-z_]+(?: by -?\d+)?",
    "reqmem": r"[\d.]*(?: ?[KMGTP]i?B?)?[cn?]?",
    "nodelist": r"(?:[\w. -]|\[[\d,-]+\])*(?:,[A-Za-z](?:[\w.-]|\[[\d,-]+\])*)*",
    "flags": r"(?:(?:Sched|Start)\w+(?:,(?:Sched|Start)\w+)*|\w*)",
}


class ParsableSplitter:
    """Most rows have as many separators as the header. The rest are matched against their fields' forms."""

    def __init__(self, layout: ExportLayout, row_filter: RowFilter, source: str) -> None:
        self._fields, self._separator = layout.fields, layout.separator
        self._row_filter, self._source = row_filter, source
        self.ambiguous = 0
        """How many rows have lost a name or a state that could not be told from the free text beside it."""
        self._places = {name: layout.fields.index(name) for name in wanted(layout.fields)}
        self._full = len(layout.fields) - 1
        self._end = f"(?:{pl.escape_regex(layout.separator)})*$"
        free = [place for place, name in enumerate(layout.fields) if name in FREE_TEXT]
        self._first_free, self._last_free = min(free, default=None), max(free, default=None)
        between = layout.fields[min(free, default=0) : max(free, default=0)]
        self._seen = {
            name: dict[str, None]() for name in self._places if name in between and name in (*NAMES, "state")
        }
        self._unclear: list[pl.DataFrame] = []

    def rows(self, chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Those that have several readings come last, when the others have shown which names there are."""
        separators = TEXT.str.count_matches(self._separator, literal=True)
        counted = (lines.with_columns(separators=separators) for lines in chunks)
        yield from map(self._cells, records(counted, self._opens, self._source))
        if self._unclear:
            yield self._resolved(pl.concat(self._unclear))

    def _opens(self, lines: pl.DataFrame) -> pl.Series:
        """An id or a time before all free text shows where a row begins, and one after it where it ends."""
        is_whole = lines["separators"] >= self._full
        if self._first_free is None or self._last_free is None or is_whole.all():
            return is_whole | True
        anchors = [place for place, name in enumerate(self._fields) if name in (*SOURCES["id"], *TIMES)]
        separator, begins = pl.escape_regex(self._separator), is_whole & False
        if anchors[0] < self._first_free:
            begins = lines["text"].str.contains(
                f"^{self._pattern(self._fields[: anchors[0] + 1])}{separator}"
            )
        if anchors[-1] > self._last_free:
            ending = f"{separator}{self._pattern(self._fields[self._last_free + 1 :])}{self._end}"
            ends = is_whole & is_whole.shift(-1, fill_value=False)
            unsure = (~ends).arg_true()
            ends.scatter(unsure, lines["text"].gather(unsure).str.contains(ending))
            is_stray = (lines["separators"] < self._first_free) & ends.shift(fill_value=True)
            return (ends | is_stray).shift(fill_value=True) | (begins & is_whole)
        if anchors[0] < self._first_free:
            return begins | (is_whole & ~(begins & ~is_whole).shift(fill_value=False))
        return self._opens_by_count(lines, is_whole)

    def _opens_by_count(self, lines: pl.DataFrame, is_whole: pl.Series) -> pl.Series:
        """Short lines are joined until they have separators enough."""
        before = (_SEPARATORS.cum_sum() - _SEPARATORS).over(
            pl.lit(is_whole).cum_sum(), is_whole
        ) // self._full
        follows = pl.lit(is_whole).shift() & ((_SEPARATORS > 0) | (self._first_free == 0))
        return lines.select(is_whole | follows | (before > before.shift())).to_series().fill_null(True)

    def _cells(self, rows: pl.DataFrame) -> pl.DataFrame:
        last = max(self._places.values())
        ends_freely = self._first_free is not None and self._first_free > last
        ends_freely &= self._separator != ","  # lists have commas too
        is_plain = rows["separators"] >= self._full if ends_freely else rows["separators"] == self._full
        plain = rows if is_plain.all() else rows.filter(is_plain)
        parts = plain["text"].str.split_exact(self._separator, last).struct.unnest()
        cells = pl.DataFrame(
            [plain["line"], *(parts[:, at].alias(name) for name, at in self._places.items())]
        )
        for name, seen in self._seen.items():
            seen |= dict.fromkeys(cells[name].unique().head(MOST_NAMES - len(seen)))
        if len(plain) < len(rows):
            cells = pl.concat([cells, *self._uneven(rows.filter(~is_plain))]).sort("line")
        if rows["text"].str.contains(r'["\x20]').any():
            cells = cells.with_columns(pl.exclude("line").str.strip_chars(' "'))
        return cells

    def _uneven(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Where lists account for all the extra commas, free text is taken to have none."""
        if self._separator == ",":
            pattern = f"^{self._pattern(self._fields, '[^,]*')}{self._end}"
            found = rows.select("line", TEXT.str.extract_groups(pattern).struct.unnest())
            is_found = found[:, 1].is_not_null()
            yield found.filter(is_found).select("line", *self._places)
            rows = rows.filter(~is_found)
        yield self._matched(rows)

    def _matched(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A cell counts only if it is the same whether free text takes the most or the least."""
        least, most = self._readings({})
        has_choices = len(FREE_TEXT.intersection(self._fields)) > 1
        rows = rows.with_columns(least=least, **({"most": most} if has_choices else {}))
        has_no_match = pl.col("least").struct[0].is_null()
        rules = [
            ("fewer cells than columns", has_no_match & (self._full > _SEPARATORS), ""),
            ("more cells than columns", has_no_match, ""),
        ]
        rows = self._row_filter.drop(rows, rules)
        if has_choices and not (is_clear := rows["least"] == rows["most"]).all():
            self._unclear.append(rows.filter(~is_clear))
            rows = rows.filter(is_clear)
        return rows.unnest("least").select("line", *self._places)

    def _resolved(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Names are taken to be among those of the plain rows. One that stays ambiguous is left out."""
        least, most = pl.col("least").struct, pl.col("most").struct
        shapes = {
            name: "|".join(map(pl.escape_regex, seen))
            for name, seen in self._seen.items()
            if seen and rows.select((least[name] != most[name]).any()).item()
        }
        narrowed = dict(zip(("least", "most"), self._readings(shapes), strict=True))
        rows = rows.with_columns(
            pl.when(each.struct[0].is_not_null()).then(each).otherwise(name).alias(name)
            for name, each in narrowed.items()
        )
        differs = pl.any_horizontal(least[name] != most[name] for name in self._places if name not in _LABELS)
        rows = self._row_filter.drop(rows, [("cells that cannot be told apart", differs, "")])
        is_lost = (least[name] != most[name] for name in self._places if name not in OF_USAGE)
        self.ambiguous += rows.select(pl.any_horizontal(is_lost).sum()).item()
        agreed = (pl.when(least[name] == most[name]).then(least[name]).fill_null("") for name in self._places)
        return rows.select("line", *agreed)

    def _readings(self, shapes: dict[str, str]) -> Iterator[pl.Expr]:
        """The cells if free text takes the least, and if it takes the most."""
        for text in (".*?", ".*"):
            yield TEXT.str.extract_groups(f"(?s)^{self._pattern(self._fields, text, shapes)}{self._end}")

    def _pattern(
        self, fields: tuple[str, ...], free_text: str = "", shapes: dict[str, str] | None = None
    ) -> str:
        other = f"[^{pl.escape_regex(self._separator[0])}\n]*"
        cells = []
        for place, name in enumerate(fields):
            shape = free_text if name in FREE_TEXT else _SHAPES.get(name, other)
            shape = f"(?:{other}={other})?" if shape == _TRES and self._separator != "," else shape
            shape = "[^,=\n]*" if name in NAMES and self._separator == "," else shape  # not a list's item
            shape = (shapes or {}).get(name, shape)
            group = f"?P<{name}>" if self._places.get(name) == place else "?:"
            cells.append(f'"?({group}{shape})"?')
        pattern = pl.escape_regex(self._separator).join(cells)
        return pattern.replace(r"\w", "[[:word:]]").replace(r"\d", "[0-9]")  # Unicode's classes are huge


# Plain sacct

_FILLER = "\x00"


class FixedWidthSplitter:
    """The dashes below the header show the columns."""

    def __init__(self, layout: ExportLayout, row_filter: RowFilter, source: str) -> None:
        self._fields, self._row_filter, self._source = layout.fields, row_filter, source
        self._spans: list[tuple[int, int]] = []

    def rows(self, chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        lines = filter(len, map(self._below_ruler, chunks))
        return map(self._cells, records(lines, self._opens, self._source))

    def _below_ruler(self, lines: pl.DataFrame) -> pl.DataFrame:
        is_ruler = lines["text"].str.contains(RULER)
        if is_ruler.any():
            self._spans = [dashes.span() for dashes in re.finditer("-+", lines["text"].filter(is_ruler)[0])]
        return lines.filter(~is_ruler).with_columns(_a_character_a_byte(TEXT))

    def _opens(self, lines: pl.DataFrame) -> pl.Series:
        """A line goes on in the next if a name broke it, so that only the two together fill the columns."""
        before = TEXT.shift()
        is_rest = ~self._is_aligned(before) & self._is_aligned(before + "\n" + TEXT)
        return lines.select(~is_rest.fill_null(False)).to_series()

    def _is_aligned(self, text: pl.Expr) -> pl.Expr:
        """An editor may have trimmed the blanks at the end."""
        if len(self._spans) != len(self._fields):
            return text.is_null()
        gaps = (text.str.slice(end, 1).is_in([" ", ""]) for _, end in self._spans)
        reaches_the_end = (text.str.len_chars() > self._spans[-1][0]) | text.str.contains(r"^\d+\S*\.")
        return pl.all_horizontal(*gaps, reaches_the_end)

    def _cells(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = self._row_filter.drop(rows, [("not in the header's columns", ~self._is_aligned(TEXT), "")])
        spans = dict(zip(self._fields, self._spans, strict=False))
        cells = {
            name: TEXT.str.slice(start, end - start).str.replace_all(_FILLER, "", literal=True)
            for name in wanted(self._fields)
            for start, end in [spans.get(name, (0, 0))]
        }
        return rows.select("line", **{name: cell.str.strip_chars() for name, cell in cells.items()})


def _a_character_a_byte(text: pl.Expr) -> pl.Expr:
    """sacct counts widths in bytes. U+FFFD stands for a stray one."""
    for extra, letters in enumerate((r"\x80-\u07ff", r"\u0800-\ufffc", r"\U00010000-\U0010ffff"), 1):
        text = text.str.replace_all(f"[{letters}]", "${0}" + _FILLER * extra)
    return text


# The log of jobcomp/filetxt: unquoted `Key=value` pairs, a line for each job that ended

JOBCOMP_OPENING: Final = "^JobId=[0-9]+ UserId="
# A job's name and folder may hold anything, keys included. Slurm's own come later, so the last ones count.
_JOBCOMP_RECORD: Final = (
    r"(?s)^JobId=(?P<id>[0-9]+) UserId=(?P<user>[^(]*)\([0-9]+\) GroupId=(?P<group>[^(]*)\([0-9]+\) Name=.*"
    r" JobState=(?P<state>[A-Z_]+) Partition=(?P<partition>[^ ]*) TimeLimit=(?P<timelimitraw>[^ ]*)"
    r" StartTime=(?P<start>[^ ]*) EndTime=(?P<end>[^ ]*) NodeList=(?P<nodelist>[^ ]*)"
    r" NodeCnt=(?P<nnodes>[^ ]*) ProcCnt=(?P<ncpus>[^ ]*) WorkDir=.* ReservationName=(?P<reservation>[^ ]*)"
    r"(?: Gres=(?P<reqgres>[^ ]*))?(?: Tres=(?P<reqtres>[^ ]*))? Account=(?P<account>.*?) QOS=(?P<qos>[^ ]*)"
    r" WcKey=.* Cluster=(?P<cluster>[^ ]*) SubmitTime=(?P<submit>[^ ]*) EligibleTime=(?P<eligible>[^ ]*)"
    r"(?: ArrayJobId=(?P<array>[0-9]+) ArrayTaskId=(?P<task>[0-9]+))?"
    r"(?: (?:Het|Pack)JobId=(?P<leader>[0-9]+) (?:Het|Pack)JobOffset=(?P<offset>[0-9]+))? DerivedExitCode="
)


def jobcomp_rows(source: Source, row_filter: RowFilter) -> Iterator[pl.DataFrame]:
    if b" SubmitTime=" not in source.head:
        raise InputError(export_again("this jobcomp log is too old to have submit times"), source.name)
    job = pl.coalesce(pl.format("{}_{}", "array", "task"), pl.format("{}+{}", "leader", "offset"), "id")
    for rows in records(
        numbered_lines(source), lambda lines: lines["text"].str.contains(JOBCOMP_OPENING), source.name
    ):
        rows = rows.with_columns(TEXT.str.extract_groups(_JOBCOMP_RECORD).alias("cells")).unnest("cells")
        rows = row_filter.drop(rows, [("not a whole jobcomp record", pl.col("id").is_null(), "")])
        yield rows.with_columns(
            pl.col("state").replace("PENDING", "REQUEUED"),  # the state that it has gone back to
            pl.col("cluster").replace("unknown", ""),
            jobid=job,
        ).drop("text", "id", "array", "task", "leader", "offset")


# What other programs have made of an export


def is_quoted(layout: ExportLayout, head: bytes, above: int) -> bool:
    """Whether a spreadsheet or a CSV library has saved it."""
    if len(layout.separator) != 1 or not above or not layout.separator.isascii():
        return False
    has_quoted_cell = re.search(rb'(?m)(^|[,;])"[^"]*"([,;]|\r?$)', head)
    return b'"' in head.splitlines()[above - 1] or (layout.separator in ",;" and bool(has_quoted_cell))


def quoted_rows(
    source: Source, layout: ExportLayout, above: int, row_filter: RowFilter
) -> Iterable[pl.DataFrame]:
    from slotwise.formats.table.files import text_rows

    cells = {name: pl.nth(layout.fields.index(name)).fill_null("") for name in wanted(layout.fields)}
    too_wide = (
        "more cells than columns",
        pl.col("width") > len(layout.fields),
        pl.format("it has {}", "width"),
    )
    for rows in text_rows(source, Header(list(layout.fields), layout.separator, above)):
        rows = row_filter.drop(rows, [too_wide]).select("line", **cells)
        yield rows.remove(
            pl.all_horizontal(pl.col(name).str.to_lowercase().str.ends_with(name) for name in cells)
        )


def frame_cells(frame: pl.DataFrame, layout: ExportLayout, source: str) -> pl.DataFrame:
    """The cells as sacct printed them, before a data-frame library gave them types."""
    cells = []
    for name in wanted(layout.fields):
        column = frame[:, layout.fields.index(name)]
        try:
            cells.append(_as_text(column, name).fill_null("").alias(name))
        except pl.exceptions.PolarsError:
            raise InputError(f"column {column.name} cannot be read from {column.dtype}", source) from None
    return pl.DataFrame(cells).with_row_index("line", 1)


def _as_text(column: pl.Series, field: str) -> pl.Series:
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        column = column.dt.epoch("s")
    elif column.dtype in (pl.Datetime, pl.Date):
        return column.cast(pl.Datetime).dt.to_string("%Y-%m-%dT%H:%M:%S")
    elif column.dtype in (pl.Duration, pl.Time):  # DuckDB takes 01:30:00 for a time of day
        column = column.cast(pl.Duration).dt.total_seconds() // (MINUTE if field == "timelimitraw" else 1)
    elif column.dtype == pl.List:
        return column.cast(pl.List(pl.String)).list.join(",")
    elif column.dtype.is_float() or column.dtype.is_decimal():  # whole numbers, of which one was missing
        column = column.cast(pl.Float64).fill_nan(None)
        if not field.startswith("jobid"):  # where 3.0 may be a step
            return column.cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String).str.strip_chars()
