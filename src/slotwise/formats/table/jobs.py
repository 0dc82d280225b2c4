"""Makes a history of a table's rows: which rows are usable, and what their gaps mean."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import (
    COLUMNS,
    MILLISECONDS,
    MS,
    REQUIRED,
    History,
    Purpose,
    join_chunks,
    whole_seconds,
)
from slotwise.formats.host_columns import require_few_hosts
from slotwise.formats.requests import PARSERS, PLAIN_SPELLINGS
from slotwise.formats.sieve import Rule, Sieve
from slotwise.formats.table.cells import DURATIONS, TIMES, Cells, attempt, job_ids
from slotwise.formats.table.dates import AmbiguousError
from slotwise.formats.table.facts import parse_facts
from slotwise.formats.table.header import FACTS
from slotwise.model.resources import LARGEST_AMOUNT, LATEST_TIME

_AT_LEAST_ONE: Final = ("run", "cpus", "array_size")
_ZERO_SAYS_NOTHING: Final = ("nodes", "tasks", "tasks_per_node", "allocated_cpus", "max_running")
_OUTCOMES: Final = ("cpu_seconds", "backfilled", "status")
"""When and where jobs really ran is of use even to a replay, for its error and its nodes."""
_ABSENT: Final = {"job_id": "no job id", "submit": "no submit time", "run": "no run time", "cpus": "no cpus"}


class JobTable:
    """Takes chunks whose columns have their proper names, with `line` among them."""

    def __init__(self, source: str, purpose: Purpose, cells: Cells) -> None:
        self.sieve = Sieve()
        self.facts: dict[str, str] = {}
        self._source, self._purpose, self._cells = source, purpose, cells
        self._unknown: dict[str, None] = {}

    def take_known(
        self, rows: pl.DataFrame, headings: Sequence[str], names: Sequence[str | None]
    ) -> pl.DataFrame:
        """Rename the first columns of `rows` by `names`, and put aside those that describe no job."""
        known = []
        for column, heading, name in zip(rows.iter_columns(), headings, names, strict=False):
            if name == "line" or (name == "end" and "run" in names):
                name = None
            if name and name not in FACTS:
                known.append(column.alias(name))
            elif column.null_count() < len(column):
                if name:
                    self.facts.setdefault(name, str(column.drop_nulls()[0]))
                else:
                    self._unknown[heading or "a column without a name"] = None
        return pl.DataFrame([*known, *rows.get_columns()[len(names) :]])

    def history(self, chunks: Iterable[pl.DataFrame], format: str) -> History:
        jobs = join_chunks(self._usable(self._typed(chunk)) for chunk in chunks)
        facts = parse_facts(self.facts, self._source)
        idle = [name for name in _OUTCOMES if name in jobs.columns and self._purpose == "replay"]
        return History(jobs, self._source, format, self.sieve.skipped, (*self._unknown, *idle), **facts)

    def _typed(self, rows: pl.DataFrame) -> pl.DataFrame:
        facts = parse_facts(self.facts, self._source)
        self._cells.dates.follow(facts.get("timezone"), facts.get("epoch", 0))
        typed, evidence, rules = [rows["line"]], [], list[Rule]()
        for column in rows.drop("line").iter_columns():
            values, unread = self._convert(column, rows["line"])
            typed.append(values)
            if unread.any():
                example = f"{column.name} is {column.filter(unread)[0]}"
                evidence.append(unread.alias(f"unread {column.name}"))
                rules.append((f"unreadable {column.name}", pl.nth(-len(evidence)), example))
        evidence.reverse()
        return self.sieve.sift(pl.DataFrame(typed + evidence), rules)[:, : len(typed)]

    def _convert(self, column: pl.Series, lines: pl.Series) -> tuple[pl.Series, pl.Series]:
        try:
            return self._cells.convert(column)
        except AmbiguousError as error:
            line = lines.filter(column == error.cell)[0]
            raise InputError(f"{column.name} {error}", self._source, line) from None
        except pl.exceptions.PolarsError:
            raise InputError(
                f"column {column.name} cannot be read from {column.dtype}", self._source
            ) from None

    def _usable(self, jobs: pl.DataFrame) -> pl.DataFrame:
        jobs = _fill_gaps(jobs)
        if "hosts" in jobs:
            require_few_hosts(jobs["hosts"].unique())
        rules = [*_range_rules(jobs), *_syntax_rules(jobs), *_purpose_rules(jobs, self._purpose)]
        jobs = self.sieve.sift(jobs, rules)
        jobs = jobs.with_columns(_spelt_plainly(jobs[name]) for name in PLAIN_SPELLINGS if name in jobs)
        return jobs.with_columns(job_ids(jobs["job_id"]))  # a row such as "Total" may have made them text


def _fill_gaps(jobs: pl.DataFrame) -> pl.DataFrame:
    """As in SWF, -1 is no value, and the run time stands in for a limit of -1 or 0."""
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


def _range_rules(jobs: pl.DataFrame) -> Iterator[Rule]:
    for name, reason in _ABSENT.items():
        yield reason, pl.col(name).is_null(), f"{name} is empty"
    for name in (column.name for column in _quantities(jobs)):
        value, example = pl.col(name), pl.concat_str(pl.lit(f"{name} is "), pl.col(name))
        yield _ABSENT.get(name, f"{name} out of range"), value < int(name in _AT_LEAST_ONE), example
        largest = LATEST_TIME if name in TIMES + DURATIONS + MILLISECONDS else LARGEST_AMOUNT
        yield f"{name} out of range", value > largest, example


def _syntax_rules(jobs: pl.DataFrame) -> Iterator[Rule]:
    for name in filter(PARSERS.__contains__, jobs.columns):
        texts = jobs[name].drop_nulls().unique()
        if wrong := [text for text in texts if attempt(PARSERS[name], text) is None]:
            yield f"unreadable {name}", pl.col(name).is_in(wrong), pl.format(f"{name} is {{}}", name)


def _purpose_rules(jobs: pl.DataFrame, purpose: Purpose) -> Iterator[Rule]:
    if purpose == "stats" and "start" in jobs.columns:
        example = pl.format("start is {} and submit is {}", "start", "submit")
        yield "started before it was submitted", pl.col("start") < pl.col("submit"), example
