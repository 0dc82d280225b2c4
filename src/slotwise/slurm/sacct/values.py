"""Gives the cells of sacct's rows their types, and sets aside the steps and what cannot be read."""

from collections.abc import Iterator
from typing import Final

import polars as pl

from slotwise.common.quantities import MINUTE, parse_duration
from slotwise.errors import InputError
from slotwise.formats.host_columns import from_python_list
from slotwise.formats.sieve import Rule, Sieve
from slotwise.formats.table.cells import attempt
from slotwise.formats.table.dates import AmbiguousError, Dates, refuse_serial_dates
from slotwise.model.resources import LARGEST_AMOUNT
from slotwise.slurm.sacct import amounts
from slotwise.slurm.sacct.fields import NAMES, SOURCES, TIMES, export_again
from slotwise.slurm.sacct.states import status_of

NO_VALUE: Final = 0xFFFFFFFE
"""Slurm's own, for any 32-bit number. One more is infinity."""

_CELL: Final = pl.col("cell")
_FACT_OF: Final = {field: fact for fact, fields in SOURCES.items() for field in fields}
_BLANK: Final = (
    *("", "none", "unknown", "n/a", "invalid", "unlimited", "infinite", "partition_limit"),
    *("na", "nan", "nat", "null", "#n/a"),  # from other programs
)
_CHECKED: Final = (*TIMES, "elapsed", "limit", "cpus", "reqcpus", "nodes", "reqmem")
_REWRITTEN: Final = r"^[\d.]+$|^\d+:\d\d$"
"""Durations that sacct does not print so, and whose unit is therefore in doubt."""
_REMEMBERED: Final = 1000
_MAY_BE_CUT: Final = ("line", "state", "nodelist", "flags", "totalcpu", "reservation")


class Values:
    def __init__(self, source: str, sieve: Sieve) -> None:
        self.steps = self.in_doubt = 0
        self._source, self._sieve = source, sieve
        self._dates = Dates(None)
        self._earlier: dict[str, pl.Series] = {}

    def typed(self, cells: pl.DataFrame, may_be_cut: bool = False) -> pl.DataFrame:
        """A column for each fact in SOURCES that the rows tell, or several where a cell holds several."""
        cells = self._without_steps(cells)
        if may_be_cut:
            cells = self._uncut(cells)
        columns, rules = [cells["line"]], list[Rule]()
        for column in cells.drop("line").iter_columns():
            fact = _FACT_OF[column.name]
            try:
                values = self._convert(column, fact)
            except AmbiguousError as error:
                line = cells["line"].filter(column == error.cell)[0]
                raise InputError(export_again(f"{column.name} {error}"), self._source, line) from None
            columns += values.get_columns()
            if fact in (*_CHECKED, "id") and (unread := _unread(column, values[:, 0], fact)).any():
                columns.append(column.zip_with(unread, column.clear(len(column))).alias(f"unread {fact}"))
                example = pl.format(f"{column.name} is '{{}}'", f"unread {fact}")
                rules.append((f"unreadable {column.name}", pl.col(f"unread {fact}").is_not_null(), example))
        return self._sieve.sift(pl.DataFrame(columns), rules).drop("^unread .*$")

    def _without_steps(self, cells: pl.DataFrame) -> pl.DataFrame:
        """A step has no owner. A spreadsheet saves the step 3.0 as 3, and the job 3000 as 3.000 or 3000.0."""
        job = pl.col(next(name for name in SOURCES["id"] if name in cells))
        is_step = job.str.contains(r"^\d+([_+]\d+)?[.,](\d*(\+\d*)?|[A-Za-z]\S*)$")
        if owned := [name for name in ("user", "partition", *SOURCES["limit"]) if name in cells]:
            has_owner = pl.any_horizontal(pl.col(owned) != "")
            is_step = (
                pl.when(has_owner)
                .then(is_step & ~job.str.contains(r"[.,](0{1,2}|\d{3})$"))
                .otherwise(is_step | (job == pl.when(has_owner).then(job).forward_fill()).fill_null(False))
            )
        found = cells.select(is_step).to_series()
        self.steps += int(found.sum())
        return cells.filter(~found) if found.any() else cells

    def _uncut(self, cells: pl.DataFrame) -> pl.DataFrame:
        """At a fixed width, sacct ends a cell that is too long with a plus."""
        for column in cells.drop(_MAY_BE_CUT, strict=False).iter_columns():
            is_cut = column.str.ends_with("+") & ~column.str.contains("_[", literal=True)
            if is_cut.any():
                problem = (
                    f"sacct has cut the {column.name} {column.filter(is_cut)[0]!r} short to fit its column"
                )
                raise InputError(export_again(problem), self._source, cells["line"].filter(is_cut)[0])
        lists = pl.col("^(nodelist|flags|totalcpu)$")
        return cells.with_columns(pl.when(~lists.str.ends_with("+")).then(lists))

    def _convert(self, column: pl.Series, fact: str) -> pl.DataFrame:
        if fact == "id":
            return _ids(column)
        if fact in TIMES:
            return self._times(column)
        if fact == "nodelist":
            hosts = column.to_frame()
            return hosts.select(from_python_list(pl.all())) if column.str.starts_with("[").any() else hosts
        if column.name in ("elapsedraw", "alloccpus", "ncpus", "nnodes"):
            plain = column.cast(pl.UInt32, strict=False)
            if not plain.has_nulls():
                return plain.cast(pl.Int64).to_frame(fact)
        distinct = column.drop_nulls().unique()
        texts = self._plain(distinct) if fact in _CHECKED or column.name == "ngpus" else distinct
        values = texts.to_frame("cell").select(**dict(_readings(column.name, fact, texts)))
        return values[column.cast(pl.Enum(distinct)).to_physical()]

    def _plain(self, distinct: pl.Series) -> pl.Series:
        """Some of a field's earlier cells go along, since they may show what its marks mean."""
        together = pl.concat([distinct, self._earlier.get(distinct.name, distinct.clear())])
        self._earlier[distinct.name] = together.tail(_REMEMBERED)
        return amounts.plain_numbers(together).head(len(distinct))

    def _times(self, column: pl.Series) -> pl.DataFrame:
        """Seconds since 1970, by the clock on the wall where `is_local` says so."""
        times = column.cast(pl.Int64, strict=False)
        is_local = times.is_null()
        if is_local.any():
            iso = column.str.to_datetime("%Y-%m-%dT%H:%M:%S", strict=False, time_unit="ms", cache=False)
            times = times.fill_null(iso.dt.epoch("s"))
            if len(rest := _unread(column, times, column.name).arg_true()):
                spelt = column.gather(rest)
                refuse_serial_dates(spelt)
                unix = _unix_times(spelt)
                times.scatter(rest, unix.fill_null(self._dates.parse(spelt)) if unix.has_nulls() else unix)
                has_zone = spelt.str.contains(r":\d\d(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$")
                is_local.scatter(rest, ~has_zone & unix.is_null())
        if (is_finer := times >= 10**12).any():  # a data frame's milliseconds to nanoseconds
            seconds = column.str.extract(r"^(\d{10})(?:\d{3})+$").cast(pl.Int64)
            times = seconds.zip_with(is_finer.fill_null(False), times)
        found = pl.DataFrame(
            {column.name: times.set(~times.is_between(0, NO_VALUE + 1).fill_null(True), None)}
        )
        return found.with_columns(is_local.alias(f"{column.name}_is_local"))


def _unix_times(cells: pl.Series) -> pl.Series:
    """With decimals, as pandas and slurm2sql save them, or with marks between the thousands."""
    digits = cells.str.replace(r"^(\d{10}|0)[.,]\d*$", "${1}")
    digits = digits.str.replace(
        r"^(\d)[.,](\d{9})\d*[eE]\+?0?9$", "${1}${2}"
    )  # fewer digits have lost the time
    joined = digits.str.replace(r"[.,]0{1,2}$", "").str.replace_all(r"\D", "")
    is_grouped = digits.str.contains(amounts.GROUPED) & (joined.str.len_bytes() == 10)
    return joined.zip_with(is_grouped, digits).cast(pl.Int64, strict=False)


def _ids(column: pl.Series) -> pl.DataFrame:
    """`6_1` is a task of job 6. `21+1` is a part of a heterogeneous job, and its own id is 22."""
    ids = column.cast(pl.Int64, strict=False)
    task, is_part = ids.clear(len(ids)), pl.repeat(False, len(ids), eager=True)
    if len(rest := ids.is_null().arg_true()):
        text = column.gather(rest)
        if text.str.contains(r"[^\d_+]").any():
            text = text.str.replace(r"[.,]0{1,2}$|_\[.*", "")
            text = text.str.replace_all(r"\D", "").zip_with(text.str.contains(amounts.GROUPED), text)
        is_part.scatter(rest, parts := text.str.contains("+", literal=True))
        halves = text.str.replace("+", "_", literal=True).str.splitn("_", 2).struct.unnest()
        first, second = halves.cast(pl.Int64, strict=False)
        first = first.set(second.is_null() & halves[:, 1].is_not_null(), None)
        ids.scatter(rest, (first + second).zip_with(parts, first))
        task.scatter(rest, second.set(parts, None))
    return pl.DataFrame({"job_id": ids, "task": task, "is_part": is_part})


def _readings(field: str, fact: str, distinct: pl.Series) -> Iterator[tuple[str, pl.Expr]]:
    if fact in NAMES:
        first = _CELL.str.replace(",.*", "") if fact == "partition" else _CELL
        first = first.str.strip_suffix(".0") if field in ("uid", "gid") else first.str.normalize("NFC")
        yield fact, pl.when(~_CELL.is_in(["", "(null)", "NULL"])).then(first).cast(pl.Categorical)
    elif fact == "state":
        yield "status", status_of(_CELL)
    elif fact in ("elapsed", "limit"):
        yield fact, _duration(field, distinct)
        if not field.endswith("raw") and distinct.str.contains(_REWRITTEN).any():
            yield f"{fact}_is_rewritten", _CELL.str.contains(_REWRITTEN)
    elif fact == "tres":
        for name, amount in amounts.trackable(_CELL).items():
            yield name if field == "alloctres" else name.replace("tres", "asked"), amount
    elif fact == "reqmem":
        yield from amounts.requested_memory(_CELL).items()
    elif fact == "gres":
        yield (
            ("allocgres", amounts.count(_CELL)) if field == "ngpus" else (field, amounts.generic_gpus(_CELL))
        )
    elif fact == "flags":
        yield "backfilled", pl.when(_CELL != "").then(_CELL.str.contains("(?i)backfill"))
    elif fact == "totalcpu":
        used = pl.coalesce(amounts.seconds(_CELL), _CELL.cast(pl.Float64, strict=False).fill_nan(None))
        yield "cpu_seconds", used.replace(0, None)  # with -X it is always 0
    else:
        yield fact, amounts.count(_CELL)


def _duration(field: str, distinct: pl.Series) -> pl.Expr:
    if field.endswith("raw"):
        return amounts.count(_CELL) * (MINUTE if field == "timelimitraw" else 1)
    found = distinct.to_frame("cell").select(amounts.seconds(_CELL).cast(pl.Int64, strict=False)).to_series()
    rest = found.is_null().arg_true()
    found.scatter(rest, pl.Series([attempt(parse_duration, text) for text in distinct[rest]], dtype=pl.Int64))
    return pl.when(found <= LARGEST_AMOUNT).then(found)


def _unread(column: pl.Series, values: pl.Series, fact: str) -> pl.Series:
    unread = values.is_null() & column.is_not_null()
    if fact != "id" and len(places := unread.arg_true()):
        unread.scatter(places, ~column.gather(places).str.to_lowercase().is_in(_BLANK))
    return unread
