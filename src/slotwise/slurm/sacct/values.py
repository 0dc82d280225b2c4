"""Parses the cells of sacct's rows. Most columns have few distinct values, and each is parsed once."""

import re
from collections.abc import Callable, Iterator
from typing import Final

import polars as pl

from slotwise.common.quantities import MINUTE, parse_duration
from slotwise.errors import InputError
from slotwise.formats.history import RowFilter, SkipRule, with_columns_or_null
from slotwise.formats.host_columns import from_python_list
from slotwise.formats.requests import parse_licenses
from slotwise.formats.table.cells import (
    DECIMALS_OR_THOUSANDS,
    AmbiguousError,
    Dates,
    attempt,
    refuse_serial_dates,
)
from slotwise.model.priority import NODES
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, LICENSE, MEMORY
from slotwise.slurm import syntax
from slotwise.slurm.sacct import steps
from slotwise.slurm.sacct.fields import NAMES, SOURCES, TIMES, export_again
from slotwise.slurm.syntax import NO_VALUE

_CELL: Final = pl.col("cell")
_FACT_OF: Final = {field: fact for fact, fields in SOURCES.items() for field in fields}
_BLANK: Final = (
    *("", "none", "unknown", "n/a", "invalid", "unlimited", "infinite", "partition_limit"),
    *("na", "nan", "nat", "null", "#n/a"),  # from other programs
)
_CHECKED: Final = (*TIMES, "elapsed", "limit", "cpus", "reqcpus", "nodes", "reqmem")
"""The facts for which a cell that cannot be read costs its row."""
_REWRITTEN: Final = r"^[\d.]+$|^\d+:\d\d$"
"""Durations that sacct does not print so, and whose unit is therefore unknown."""
_REMEMBERED: Final = 1000
_MAY_BE_CUT: Final = (
    "line",
    "state",
    "nodelist",
    "flags",
    "totalcpu",
    "reservation",
    "constraints",
    "licenses",
    "suspended",
    *steps.FIELDS,
)
_GROUPED: Final = r"^[1-9]\d{0,2}([.,'\u2019\s]\d{3})+([.,]0{1,2})?$"
"""A whole number with marks between the thousands."""
_OTHER: Final = re.compile(
    rf"{LICENSE}|(?!({CPUS}|{NODES}|{MEMORY}|{GPUS}|billing|energy|vmem|pages|gpumem|gpuutil)$|\d+$)[^/]+$"
)
"""Licences, GPUs' models and other GRES. No job waits for the remaining TRES."""
_PER_CPU: Final = 1 << 31
"""A flag that some old versions left in the number: 2147486648Mn is 3000Mc."""


class CellParser:
    """Parses one export, a chunk of rows at a time. It drops the steps, and rows that cannot be read."""

    def __init__(self, source: str, row_filter: RowFilter) -> None:
        self.steps = 0
        self._source, self._row_filter = source, row_filter
        self._dates = Dates(None)
        self._earlier: dict[str, pl.Series] = {}
        self._last_job = 0
        self.usage: list[pl.DataFrame] = []
        """What `step_usage` gives for each chunk."""

    def parse(self, cells: pl.DataFrame, may_be_cut: bool = False) -> pl.DataFrame:
        """A column for each fact in SOURCES that the rows tell, or several where a cell holds several."""
        cells = self._without_steps(cells)
        if may_be_cut:
            cells = self._require_uncut(cells)
        columns, rules = [cells["line"]], list[SkipRule]()
        for column in cells.drop("line").iter_columns():
            fact = _FACT_OF[column.name]
            try:
                values = self._parse_column(column, fact)
            except AmbiguousError as error:
                line = cells["line"].filter(column == error.cell)[0]
                raise InputError(export_again(f"{column.name} {error}"), self._source, line) from None
            columns += values.get_columns()
            if fact in (*_CHECKED, "id") and (unread := _unread(column, values[:, 0], fact)).any():
                columns.append(column.zip_with(unread, column.clear(len(column))).alias(f"unread {fact}"))
                example = pl.format(f"{column.name} is '{{}}'", f"unread {fact}")
                rules.append((f"unreadable {column.name}", pl.col(f"unread {fact}").is_not_null(), example))
        return self._row_filter.drop(pl.DataFrame(columns), rules).drop("^unread .*$")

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
        if "maxrss" in cells or "tresusageintot" in cells:
            self._note_usage(cells.with_columns(id=job), found)
        return (cells.filter(~found) if found.any() else cells).drop(steps.FIELDS, strict=False)

    def _note_usage(self, cells: pl.DataFrame, is_step: pl.Series) -> None:
        """A step follows its job. Some programs put a step's figures into the job's own row."""
        job = cells["line"].set(is_step, None).forward_fill().fill_null(self._last_job)
        self._last_job = job[-1] if len(job) else self._last_job
        texts = dict.fromkeys((*steps.FIELDS, *SOURCES["cpus"], "start", "end"), pl.String)
        rows = with_columns_or_null(cells, texts).with_columns(line=job, cpus=pl.coalesce(SOURCES["cpus"]))
        kept = rows.with_columns(is_step=is_step).filter(is_step | (pl.col("maxrss") != "")).collect()
        try:
            times = [self._times(kept[name])[name] for name in ("start", "end")]
        except AmbiguousError:  # the jobs' own times then tell the user
            times = [kept[name].clear(len(kept)).cast(pl.Int64) for name in ("start", "end")]
        self.usage.append(steps.step_usage(kept.with_columns(times)))

    def _require_uncut(self, cells: pl.DataFrame) -> pl.DataFrame:
        """At a fixed width, sacct ends a cell that is too long with a plus."""
        for column in cells.drop(_MAY_BE_CUT, strict=False).iter_columns():
            is_cut = column.str.ends_with("+") & ~column.str.contains("_[", literal=True)
            if is_cut.any():
                problem = (
                    f"sacct has cut the {column.name} {column.filter(is_cut)[0]!r} short to fit its column"
                )
                raise InputError(export_again(problem), self._source, cells["line"].filter(is_cut)[0])
        lists = pl.col("^(nodelist|flags|totalcpu|constraints|licenses|suspended)$")
        return cells.with_columns(pl.when(~lists.str.ends_with("+")).then(lists))

    def _parse_column(self, column: pl.Series, fact: str) -> pl.DataFrame:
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
        values = texts.to_frame("cell").select(**dict(_parse_distinct(column.name, fact, texts)))
        return values[column.cast(pl.Enum(distinct)).to_physical()]

    def _plain(self, distinct: pl.Series) -> pl.Series:
        """Some of a field's earlier cells go along, since they may show what its marks mean."""
        together = pl.concat([distinct, self._earlier.get(distinct.name, distinct.clear())])
        self._earlier[distinct.name] = together.tail(_REMEMBERED)
        return _plain_numbers(together).head(len(distinct))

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


def _parse_distinct(field: str, fact: str, cells: pl.Series) -> Iterator[tuple[str, pl.Expr | pl.Series]]:
    """The columns that a field gives, by name. In an expression, `_CELL` is the cells."""
    if fact in NAMES:
        first = _CELL.str.replace(",.*", "") if fact == "partition" else _CELL
        first = first.str.strip_suffix(".0") if field in ("uid", "gid") else first.str.normalize("NFC")
        yield fact, pl.when(~_CELL.is_in(["", "(null)", "NULL"])).then(first).cast(pl.Categorical)
    elif fact == "state":
        yield "status", _status(_CELL)
    elif field in ("elapsedraw", "timelimitraw"):
        yield fact, _counts(cells) * (MINUTE if field == "timelimitraw" else 1)
    elif fact in ("elapsed", "limit"):
        yield fact, _durations(cells)
        if cells.str.contains(_REWRITTEN).any():
            yield f"{fact}_is_rewritten", _CELL.str.contains(_REWRITTEN)
    elif fact == "suspended":
        yield fact, _durations(cells)
    elif fact == "tres":
        yield from _tres(cells, prefix="tres" if field == "alloctres" else "asked")
    elif fact == "reqmem":
        yield from _requested_memory(cells)
    elif field == "ngpus":
        yield "allocgres", _counts(cells)
    elif fact == "gres":  # until Slurm 20.11
        lists = cells.str.replace_all(r"PER_[A-Z]+:", "")
        yield field, _map(lambda text: syntax.gres_amounts(text).get(GPUS, 0), lists)
    elif fact == "constraints":
        parsed = [syntax.constraint(text) for text in cells.to_list()]
        for place, name in enumerate(("features", "node_set")):
            yield name, pl.Series([(each and each[place]) or None for each in parsed], dtype=pl.Categorical)
        yield "is_intricate", pl.Series([each is None for each in parsed], dtype=pl.Boolean)
    elif fact == "licenses":
        yield "named_licenses", _map(_licenses, cells, pl.Categorical)
    elif fact == "flags":
        yield "backfilled", pl.when(_CELL != "").then(_CELL.str.contains("(?i)backfill"))
    elif fact == "totalcpu":
        as_number = cells.cast(pl.Float64, strict=False).fill_nan(None)
        used = _map(syntax.printed_duration, cells, pl.Float64).fill_null(as_number)
        yield "cpu_seconds", used.replace(0, None)  # with -X it is always 0
    else:
        yield fact, _counts(cells)


def _map(parse: Callable[[str], object], cells: pl.Series, dtype: type[pl.DataType] = pl.Int64) -> pl.Series:
    return pl.Series(list(map(parse, cells.to_list())), dtype=dtype, strict=False)


def _counts(cells: pl.Series) -> pl.Series:
    """sacct gives a count no unit but K or M, so one with another is a size that is out of its column."""
    return _bounded(_map(syntax.count, cells.str.replace(r"(?i)[GTPB]$", "?")))


def _durations(cells: pl.Series) -> pl.Series:
    """As sacct prints them, or else as a person or another program has written them."""
    seconds = _map(syntax.printed_duration, cells, pl.Float64).cast(pl.Int64)
    rest = seconds.is_null().arg_true()
    return _bounded(seconds.scatter(rest, _map(lambda text: attempt(parse_duration, text), cells[rest])))


def _bounded(amounts: pl.Series) -> pl.Series:
    return amounts.set((amounts > LARGEST_AMOUNT).fill_null(False), None)


def _tres(cells: pl.Series, prefix: str) -> Iterator[tuple[str, pl.Series]]:
    # The energy that a job used would make nearly every cell distinct.
    texts = cells.str.replace(r"(^|,)(energy|3)=\d+", "")
    distinct = texts.unique()
    amounts = list(map(syntax.tres_amounts, distinct.to_list()))
    places = texts.cast(pl.Enum(distinct)).to_physical()
    for name in (CPUS, NODES, MEMORY, GPUS):
        yield f"{prefix}_{name}", pl.Series([each.get(name) for each in amounts], dtype=pl.Int64)[places]
    others = [
        ",".join(f"{name}={n}" for name, n in each.items() if n and _OTHER.match(name)) for each in amounts
    ]
    if any(others):
        yield f"{prefix}_others", pl.Series([each or None for each in others], dtype=pl.Categorical)[places]


def _licenses(text: str) -> str | None:
    """Of alternatives, which `|` sets apart since Slurm 25.05, the first."""
    try:
        held = parse_licenses(text.lower().partition("|")[0])
    except ValueError:
        return None
    return ",".join(f"{name}:{count}" for name, count in held if name not in (*_BLANK, "(null)")) or None


def _requested_memory(cells: pl.Series) -> Iterator[tuple[str, pl.Expr]]:
    """ReqMem is the job's total since Slurm 21.08. Before, it ended in `c`, per cpu, or `n`, per node.

    sacct gives each size a unit. One without has been through another program, and is kept apart.
    """
    is_bare = cells.str.contains(r"^\d+(\.\d*)?$")
    texts = cells.set(is_bare, "0").str.replace(r"(?i) ?[cn?]$", "")
    texts = texts.str.replace(r"(?i)^([1-9]\d{0,2})[.,\s](\d{3}(?:[.,]\d\d)? ?[KM])", "${1}${2}")  # thousands
    texts = texts.str.replace(r"^(\d+),(\d\d?(?:\D|$))", "${1}.${2}")  # a decimal comma
    size = pl.lit(_map(lambda text: syntax.megabytes(text, may_be_rounded=True), texts))
    bare = pl.when(is_bare).then(_CELL.cast(pl.Float64, strict=False))
    per = _CELL.str.to_lowercase().str.extract("([cn])$")
    is_flagged = size.is_between(_PER_CPU, 2 * _PER_CPU) & per.is_not_null()
    yield "reqmem", pl.when(is_flagged).then(size - _PER_CPU).otherwise(size)
    yield "bare_memory", pl.when(bare > 0).then(bare)
    yield "per_cpu", is_flagged | (per == "c")
    yield "per_node", per == "n"


def _ids(column: pl.Series) -> pl.DataFrame:
    """`6_1` is a task of job 6. `21+1` is a part of a heterogeneous job, and its own id is 22."""
    ids = column.cast(pl.Int64, strict=False)
    task, is_part = ids.clear(len(ids)), pl.repeat(False, len(ids), eager=True)
    if len(rest := ids.is_null().arg_true()):
        text = column.gather(rest)
        if text.str.contains(r"[^\d_+]").any():
            text = text.str.replace(r"[.,]0{1,2}$|_\[.*", "")
            text = text.str.replace_all(r"\D", "").zip_with(text.str.contains(_GROUPED), text)
        is_part.scatter(rest, parts := text.str.contains("+", literal=True))
        halves = text.str.replace("+", "_", literal=True).str.splitn("_", 2).struct.unnest()
        first, second = halves.cast(pl.Int64, strict=False)
        first = first.set(second.is_null() & halves[:, 1].is_not_null(), None)
        ids.scatter(rest, (first + second).zip_with(parts, first))
        task.scatter(rest, second.set(parts, None))
    return pl.DataFrame({"job_id": ids, "task": task, "is_part": is_part})


def _unix_times(cells: pl.Series) -> pl.Series:
    """With decimals, as pandas and slurm2sql save them, or with marks between the thousands."""
    digits = cells.str.replace(r"^(\d{10}|0)[.,]\d*$", "${1}")
    digits = digits.str.replace(
        r"^(\d)[.,](\d{9})\d*[eE]\+?0?9$", "${1}${2}"
    )  # fewer digits have lost the time
    joined = digits.str.replace(r"[.,]0{1,2}$", "").str.replace_all(r"\D", "")
    is_grouped = digits.str.contains(_GROUPED) & (joined.str.len_bytes() == 10)
    return joined.zip_with(is_grouped, digits).cast(pl.Int64, strict=False)


def _unread(column: pl.Series, values: pl.Series, fact: str) -> pl.Series:
    unread = values.is_null() & column.is_not_null()
    if fact != "id" and len(places := unread.arg_true()):
        unread.scatter(places, ~column.gather(places).str.to_lowercase().is_in(_BLANK))
    return unread


def _plain_numbers(cells: pl.Series) -> pl.Series:
    """Whole numbers that were saved like `2.700`, `2,700.00` or `1e+05`, in digits alone.

    The cells are those of one column, which together show whether `2.000` has decimals.
    """
    if not cells.str.contains(r"^\d[\d.,'\u2019\s]*[.,'\u2019\seE]\+?\d+$").any():
        return cells
    is_grouped, is_round = cells.str.contains(_GROUPED), cells.str.contains(r"^[1-9]\d{0,2}[.,]000$")
    if cells.str.contains(r"^(0|\d{4,})[.,]\d{3}$").any():
        is_grouped &= cells.str.contains(r"\D.*\D")
    elif is_round.any() and not (cells.str.contains(r"^\d+$") | (is_grouped & ~is_round)).any():
        raise AmbiguousError(cells.filter(is_round)[0], DECIMALS_OR_THOUSANDS)
    joined = cells.str.replace_all(r"\D(\d{3})", "${1}").zip_with(is_grouped, cells)
    numbers = joined.str.replace(",", ".").cast(pl.Float64, strict=False)
    whole = numbers.cast(pl.Int64, strict=False)
    return whole.cast(pl.String).zip_with((whole == numbers).fill_null(False), joined)


# Job states, as a history's `status`. A state that is not here says nothing: the times do.

_BASE_STATES: Final = {
    "pd": "pending",
    "r": "running",
    "s": "suspended",
    "cd": "completed",
    "ca": "cancelled",
    "f": "failed",
    "to": "timeout",
    "nf": "node_fail",
    "pr": "preempted",
    "bf": "boot_fail",
    "dl": "deadline",
    "oom": "memory",
}
"""By their short names, in the order of their numbers."""
RUNNING: Final = ("running", "suspended")
ENDED: Final = (*list(_BASE_STATES.values())[3:], "requeued", "resizing", "revoked")
KNOWN_STATES: Final = (
    *("pending", *RUNNING, *ENDED, "configuring", "completing", "expediting", "launch_failed", "stopped"),
    *("requeue_fed", "requeue_hold", "resv_del_hold", "signaling", "special_exit", "stage_out"),
)
_SPELLINGS: Final = {
    **_BASE_STATES,
    **{str(number): status for number, status in enumerate(_BASE_STATES.values())},  # in slurmdbd's table
    "1024": "requeued",
    "8192": "resizing",
    "rq": "requeued",
    "rs": "resizing",
    "rv": "revoked",
    **{status[:9]: status for status in KNOWN_STATES if len(status) > 10},  # cut to sacct's usual width
    **dict.fromkeys(("out_of_memory", "out_of_me"), "memory"),
}


def _status(state: pl.Expr) -> pl.Expr:
    """From `CANCELLED by 1000`, `CANCELLED+`, `CA` or `4`."""
    word = state.str.to_lowercase().str.extract(r"^([a-z_]+|[0-9]+)")
    return word.replace(_SPELLINGS).cast(pl.Categorical)
