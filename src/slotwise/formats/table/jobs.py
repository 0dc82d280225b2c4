"""Makes a history of a table's rows: which rows are usable, and what their gaps mean."""

from collections.abc import Iterable, Iterator
from typing import Final

import polars as pl

from slotwise.common.zones import READ_AS_UTC, clocks_may_change
from slotwise.errors import InputError
from slotwise.formats.history import (
    COLUMNS,
    MILLISECONDS,
    MS,
    REQUIRED,
    History,
    Purpose,
    RowFilter,
    SkipRule,
    join_chunks,
    whole_seconds,
)
from slotwise.formats.host_columns import require_few_hosts
from slotwise.formats.requests import PARSERS, PLAIN_SPELLINGS
from slotwise.formats.table.cells import Cells, attempt, job_ids
from slotwise.formats.table.dates import AmbiguousError
from slotwise.formats.table.facts import parse_facts
from slotwise.formats.table.foreign import as_own_table, misfits, step_rules
from slotwise.formats.table.header import DURATIONS, FACTS, TIMES
from slotwise.formats.table.naming import Column, Naming
from slotwise.model.resources import LARGEST_AMOUNT, LATEST_TIME

_AT_LEAST_ONE: Final = ("run", "cpus", "array_size")
_ZERO_SAYS_NOTHING: Final = ("nodes", "tasks", "tasks_per_node", "allocated_cpus", "max_running")
_OUTCOMES: Final = ("cpu_seconds", "backfilled", "status")
"""When and where jobs really ran is of use even to a replay, for its error and its nodes."""
_SUMMARIES: Final = r"(?i)^(grand |sub)?(totals?|sum|average|mean):?$"
_ABSENT: Final = {"job_id": "no job id", "submit": "no submit time", "run": "no run time", "cpus": "no cpus"}


class JobTable:
    """Takes chunks that have the table's columns in their order, and then `line`."""

    def __init__(self, source: str, purpose: Purpose, cells: Cells, naming: Naming) -> None:
        self.row_filter = RowFilter()
        self.facts: dict[str, str] = {}
        self._source, self._purpose, self._cells, self._naming = source, purpose, cells, naming
        has_run = not naming.is_foreign and any(column.name == "run" for column in naming.columns)
        idle = ("line", "end") if has_run else ("line",)
        self._columns = {column.name: column for column in naming.columns if column.name not in idle}
        self._unknown: dict[str, None] = {}
        self._left_out: dict[str, str] = {}
        """A notice for each column that turned out not to be what its heading suggests."""
        self._is_checked = False

    def history(self, chunks: Iterable[pl.DataFrame], format: str) -> History:
        jobs = join_chunks(self._usable(self._typed(self._known(chunk))) for chunk in chunks)
        facts = parse_facts(self.facts, self._source)
        idle = [name for name in _OUTCOMES if name in jobs.columns and self._purpose == "replay"]
        jobs = jobs.drop(self._left_out, strict=False)
        notices = (*self._left_out.values(), *self._assumptions(jobs, facts.get("epoch", 0)))
        return History(
            jobs, self._source, format, self.row_filter.skipped, (*self._unknown, *idle), notices, **facts
        )

    def _known(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The columns that describe jobs, under their proper names. The others are put aside."""
        known = [rows[:, -1].alias("line")]
        for column in list(self._columns.values()):
            cells = rows[:, column.place]
            if column.name in FACTS:
                if cells.count():
                    self.facts.setdefault(column.name, str(cells.drop_nulls()[0]))
            elif column.needs_unit and _has_bare_numbers(cells):
                flag = self._naming.flag(column, "MB")
                self._leave_out(column, f"has numbers without a unit; give it one, as with {flag}")
            else:
                known.append(cells.alias(column.name))
        places = {column.place for column in self._columns.values()}
        for place, heading in enumerate(self._naming.headings):
            if place not in places and rows[:, place].count():
                self._unknown[heading or "a column without a name"] = None
        return pl.DataFrame(known)

    def _leave_out(self, column: Column, problem: str) -> None:
        heading = self._naming.headings[column.place]
        del self._columns[column.name]
        self._unknown[heading] = None
        self._left_out[column.name] = f"The column {heading} is not read. It {problem}."

    def _assumptions(self, jobs: pl.DataFrame, epoch: int) -> Iterator[str]:
        if flags := " or ".join(map(self._naming.flag, self._naming.rivals)):
            yield f"Columns that could stand for the same are not read. Choose with {flags}."
        if self._cells.dates.assumed_utc and len(jobs):
            last = pl.max_horizontal(pl.col("^(submit|start)$").max())
            if clocks_may_change(*jobs.select(pl.min("submit") + epoch, last=last + epoch).row(0)):
                yield READ_AS_UTC

    def _typed(self, rows: pl.DataFrame) -> pl.DataFrame:
        facts = parse_facts(self.facts, self._source)
        self._cells.dates.follow(facts.get("timezone"), facts.get("epoch", 0))
        typed, evidence, rules = [rows["line"]], [], list[SkipRule]()
        for column in rows.drop("line").iter_columns():
            values, unread = self._convert(column, rows["line"])
            named = self._columns[column.name]
            if named.is_optional and not self._is_checked and unread.sum() > values.count():
                self._leave_out(named, f"has other values than {column.name} takes")
                continue
            typed.append(values)
            if unread.any():
                example = f"{column.name} is {column.filter(unread)[0]}"
                evidence.append(unread.alias(f"unread {column.name}"))
                rules.append((f"unreadable {column.name}", pl.nth(-len(evidence)), example))
        evidence.reverse()
        if "job_id" not in rows:
            typed.append(rows["line"].cast(pl.Int64).alias("job_id"))
        return self.row_filter.drop(pl.DataFrame(typed + evidence), rules)[:, : len(typed)]

    def _convert(self, column: pl.Series, lines: pl.Series) -> tuple[pl.Series, pl.Series]:
        named = self._columns[column.name]
        try:
            return self._cells.convert(column, 1 if named.is_per_cpu else named.unit or 1)
        except AmbiguousError as error:
            line = lines.filter(column == error.cell)[0]
            raise InputError(f"{column.name} {error}", self._source, line) from None
        except pl.exceptions.PolarsError:
            if named.is_optional:
                return column.clear(len(column)), column.is_not_null()
            raise InputError(
                f"column {column.name} cannot be read from {column.dtype}", self._source
            ) from None

    def _usable(self, jobs: pl.DataFrame) -> pl.DataFrame:
        if not self._is_checked and len(jobs):
            self._is_checked = True
            for column, problem in misfits(jobs, self._naming):
                if not column.is_optional:
                    raise InputError(f"{self._naming.headings[column.place]} {problem}", self._source)
                self._leave_out(column, problem)
            jobs = jobs.drop(self._left_out, strict=False)
        jobs = self.row_filter.drop(jobs, step_rules(jobs))
        jobs = _fill_gaps(as_own_table(jobs, self._naming) if self._naming.is_foreign else jobs)
        if "hosts" in jobs:
            require_few_hosts(jobs["hosts"], self._source)
        rules = [
            *_range_rules(jobs),
            *_syntax_rules(jobs),
            *_summary_rules(jobs),
            *_purpose_rules(jobs, self._purpose),
        ]
        jobs = self.row_filter.drop(jobs, rules)
        jobs = jobs.with_columns(_spelt_plainly(jobs[name]) for name in PLAIN_SPELLINGS if name in jobs)
        return jobs.with_columns(job_ids(jobs["job_id"]))  # a row such as "Total" may have made them text


def _has_bare_numbers(cells: pl.Series) -> bool:
    return not cells.dtype.is_nested() and (cells.cast(pl.String).cast(pl.Float64, strict=False) > 0).any()


def _fill_gaps(jobs: pl.DataFrame) -> pl.DataFrame:
    """As in SWF, -1 is no value, and the run time stands in for a limit of -1 or 0."""
    if "wait" in jobs.columns:
        start = pl.when(pl.col("wait") >= 0).then(pl.col("submit") + pl.col("wait"))
        jobs = (jobs if "start" in jobs else jobs.with_columns(start=start)).drop("wait")
    if "end" in jobs.columns:
        jobs = jobs.with_columns(run=pl.col("end") - pl.col("start")).drop("end")
        if "run_ms" in jobs.columns:  # a short task may start and end within one second
            is_close = (pl.col("run_ms") - pl.col("run") * MS).abs() < MS
            jobs = jobs.with_columns(run=pl.when(is_close).then(whole_seconds("run")).otherwise("run"))
    if "limit" in jobs.columns and (guessed := jobs["limit"].is_in([-1, 0]).fill_null(False)).any():
        earlier = jobs.get_column("limit_guessed", default=guessed).fill_null(False)
        jobs = jobs.with_columns(
            limit=jobs["run"].zip_with(guessed, jobs["limit"]), limit_guessed=guessed | earlier
        )
    for column in _quantities(jobs):
        gaps = (column == -1) | (column == 0) if column.name in _ZERO_SAYS_NOTHING else column == -1
        if column.name not in REQUIRED and gaps.any():
            jobs = jobs.with_columns(column.set(gaps.fill_null(False), None))
    return jobs


def _spelt_plainly(column: pl.Series) -> pl.Series:
    texts = column.cast(pl.String)
    plain = {text: PLAIN_SPELLINGS[column.name](text) for text in texts.drop_nulls().unique()}
    return texts.replace(plain).cast(column.dtype)


def _quantities(jobs: pl.DataFrame) -> list[pl.Series]:
    numeric = (pl.Int64, pl.Float64)
    return [column for column in jobs.iter_columns() if COLUMNS.get(column.name, pl.Int64) in numeric]


def _range_rules(jobs: pl.DataFrame) -> Iterator[SkipRule]:
    for name, reason in _ABSENT.items():
        yield reason, pl.col(name).is_null(), f"{name} is empty"
    for name in (column.name for column in _quantities(jobs)):
        value, example = pl.col(name), pl.concat_str(pl.lit(f"{name} is "), pl.col(name))
        yield _ABSENT.get(name, f"{name} out of range"), value < int(name in _AT_LEAST_ONE), example
        largest = LATEST_TIME if name in TIMES + DURATIONS + MILLISECONDS else LARGEST_AMOUNT
        yield f"{name} out of range", value > largest, example


def _syntax_rules(jobs: pl.DataFrame) -> Iterator[SkipRule]:
    for name in filter(PARSERS.__contains__, jobs.columns):
        texts = jobs[name].drop_nulls().unique()
        if wrong := [text for text in texts if attempt(PARSERS[name], text) is None]:
            yield f"unreadable {name}", pl.col(name).is_in(wrong), pl.format(f"{name} is {{}}", name)


def _summary_rules(jobs: pl.DataFrame) -> Iterator[SkipRule]:
    """A spreadsheet's row of totals or means would be a job, since an id may be any text."""
    if jobs["job_id"].dtype == pl.String:
        job = pl.col("job_id")
        is_word = ~job.str.contains("[0-9]")
        is_named = job.str.contains(_SUMMARIES) & (is_word.sum() == job.str.contains(_SUMMARIES).sum())
        adds_up = (2 * pl.col(name) == pl.sum(name) for name in ("submit", "cpus"))
        is_sum = is_word & (is_word.sum() == 1) & (pl.len() > 2) & pl.all_horizontal(adds_up)
        found = jobs.select((is_named & ~is_word.all()) | (is_sum & (pl.col("submit") > 0))).to_series()
        if found.any():
            yield "a row of totals", pl.col("line").is_in(jobs["line"].filter(found).implode()), ""


def _purpose_rules(jobs: pl.DataFrame, purpose: Purpose) -> Iterator[SkipRule]:
    if purpose == "stats" and "start" in jobs.columns:
        example = pl.format("start is {} and submit is {}", "start", "submit")
        yield "started before it was submitted", pl.col("start") < pl.col("submit"), example
