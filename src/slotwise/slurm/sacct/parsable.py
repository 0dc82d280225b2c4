"""Cuts the rows of `sacct -P` into cells. Nothing is escaped, so a cell may hold separators and line breaks.

Most rows have just as many separators as the header. The rest are matched against what each field can hold.
"""

from collections.abc import Iterable, Iterator
from typing import Final

import polars as pl

from slotwise.formats.sieve import Sieve
from slotwise.slurm.sacct.fields import FREE_TEXT, NAMES, SOURCES, TIMES, wanted
from slotwise.slurm.sacct.layout import Layout
from slotwise.slurm.sacct.lines import TEXT, records

MOST_NAMES: Final = 5000

_LABELS: Final = (*NAMES, "uid", "gid", "state", "flags", "nodelist")
"""A job can be replayed without these."""
_BARS: Final = pl.col("separators")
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


class Parsable:
    def __init__(self, layout: Layout, sieve: Sieve, source: str) -> None:
        self._fields, self._separator = layout.fields, layout.separator
        self._sieve, self._source = sieve, source
        self.in_doubt = 0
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
            yield self._settled(pl.concat(self._unclear))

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
            doubtful = (~ends).arg_true()
            ends.scatter(doubtful, lines["text"].gather(doubtful).str.contains(ending))
            is_stray = (lines["separators"] < self._first_free) & ends.shift(fill_value=True)
            return (ends | is_stray).shift(fill_value=True) | (begins & is_whole)
        if anchors[0] < self._first_free:
            return begins | (is_whole & ~(begins & ~is_whole).shift(fill_value=False))
        return self._opens_by_count(lines, is_whole)

    def _opens_by_count(self, lines: pl.DataFrame, is_whole: pl.Series) -> pl.Series:
        """Short lines are joined until they have separators enough."""
        before = (_BARS.cum_sum() - _BARS).over(pl.lit(is_whole).cum_sum(), is_whole) // self._full
        follows = pl.lit(is_whole).shift() & ((_BARS > 0) | (self._first_free == 0))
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
            ("fewer cells than columns", has_no_match & (self._full > _BARS), ""),
            ("more cells than columns", has_no_match, ""),
        ]
        rows = self._sieve.sift(rows, rules)
        if has_choices and not (is_clear := rows["least"] == rows["most"]).all():
            self._unclear.append(rows.filter(~is_clear))
            rows = rows.filter(is_clear)
        return rows.unnest("least").select("line", *self._places)

    def _settled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Names are taken to be among those of the plain rows. One that stays in doubt is left out."""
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
        rows = self._sieve.sift(rows, [("cells that cannot be told apart", differs, "")])
        self.in_doubt += int((rows["least"] != rows["most"]).sum())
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
