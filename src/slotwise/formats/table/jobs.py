"""Makes a history of a table's rows: which rows are usable, and what their gaps mean."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import polars as pl

from slotwise.common.quantities import DAY, MINUTE, parse_duration, resource_name
from slotwise.common.zones import READ_AS_UTC, clocks_may_change, parse_zone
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
from slotwise.formats.host_columns import from_python_list, require_few_hosts
from slotwise.formats.requests import PARSERS, PLAIN_SPELLINGS
from slotwise.formats.table.cells import AmbiguousError, Cells, attempt, job_ids
from slotwise.formats.table.header import DURATIONS, METADATA, TIMES, Column, Naming
from slotwise.model.cluster import Cluster, Node
from slotwise.model.policy import PRESETS
from slotwise.model.resources import CPUS, LARGEST_AMOUNT, LATEST_TIME

_AT_LEAST_ONE: Final = ("run", "cpus", "array_size")
_ZERO_SAYS_NOTHING: Final = ("nodes", "tasks", "tasks_per_node", "allocated_cpus", "max_running")
_OUTCOMES: Final = ("cpu_seconds", "backfilled", "status")
"""When and where jobs really ran is of use even to a replay, for its error and its nodes."""
_SUMMARIES: Final = r"(?i)^(grand |sub)?(totals?|sum|average|mean):?$"
_ABSENT: Final = {"job_id": "no job id", "submit": "no submit time", "run": "no run time", "cpus": "no cpus"}
_YEAR_1980: Final = 3652 * DAY
_YEAR_5000: Final = 10**11
_SUBMIT, _START, _END, _RUN, _LIMIT = map(pl.col, ("submit", "start", "end", "run", "limit"))


class JobReader:
    """Makes a history of chunks, which have the table's columns in their order, and then `line`."""

    def __init__(self, source: str, purpose: Purpose, cells: Cells, naming: Naming) -> None:
        self.row_filter = RowFilter()
        self.metadata: dict[str, str] = {}
        self._source, self._purpose, self._cells, self._naming = source, purpose, cells, naming
        has_run = not naming.is_foreign and any(column.name == "run" for column in naming.columns)
        unused = ("line", "end") if has_run else ("line",)
        self._columns = {column.name: column for column in naming.columns if column.name not in unused}
        self._unknown: dict[str, None] = {}
        self._left_out: dict[str, str] = {}
        """A notice for each column that turned out not to be what its heading suggests."""
        self._is_checked = False

    def history(self, chunks: Iterable[pl.DataFrame], format: str) -> History:
        jobs = join_chunks(self._usable(self._typed(self._known(chunk))) for chunk in chunks)
        metadata = _parse_metadata(self.metadata, self._source)
        unused = [name for name in _OUTCOMES if name in jobs.columns and self._purpose == "replay"]
        jobs = jobs.drop(self._left_out, strict=False)
        notices = (*self._left_out.values(), *self._assumptions(jobs, metadata.get("epoch", 0)))
        return History(
            jobs,
            self._source,
            format,
            self.row_filter.skipped,
            (*self._unknown, *unused),
            notices,
            **metadata,
        )

    def _known(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The columns that describe jobs, under their proper names. The others are put aside."""
        known = [rows[:, -1].alias("line")]
        for column in list(self._columns.values()):
            cells = rows[:, column.place]
            if column.name in METADATA:
                if cells.count():
                    self.metadata.setdefault(column.name, str(cells.drop_nulls()[0]))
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
        if flags := " or ".join(map(self._naming.flag, self._naming.ambiguous)):
            yield f"Columns that could stand for the same are not read. Choose with {flags}."
        if self._cells.dates.assumed_utc and len(jobs):
            last = pl.max_horizontal(pl.col("^(submit|start)$").max())
            if clocks_may_change(*jobs.select(pl.min("submit") + epoch, last=last + epoch).row(0)):
                yield READ_AS_UTC

    def _typed(self, rows: pl.DataFrame) -> pl.DataFrame:
        metadata = _parse_metadata(self.metadata, self._source)
        self._cells.dates.follow(metadata.get("timezone"), metadata.get("epoch", 0))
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
            for column, problem in _unit_problems(jobs, self._naming):
                if not column.is_optional:
                    raise InputError(f"{self._naming.headings[column.place]} {problem}", self._source)
                self._leave_out(column, problem)
            jobs = jobs.drop(self._left_out, strict=False)
        jobs = self.row_filter.drop(jobs, _step_rules(jobs))
        jobs = _fill_gaps(_as_own_table(jobs, self._naming) if self._naming.is_foreign else jobs)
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


# The rows that are skipped


def _step_rules(jobs: pl.DataFrame) -> list[SkipRule]:
    """sacct's rows may come under other headings. `1.0` is a step where some row is `1.batch`."""
    ids = jobs["job_id"]
    if ids.dtype == pl.String and ids.str.contains(r"^\d[\d_+]*\.(batch|extern)$").any():
        return [("a step of a Slurm job", pl.col("job_id").str.contains(r"^\d[\d_+]*\.\w+$"), "")]
    return []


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


# Foreign tables: their units are checked, and their rows are brought to the form of Slotwise's own


def _unit_problems(jobs: pl.DataFrame, naming: Naming) -> Iterator[tuple[Column, str]]:
    """Each published column whose numbers cannot be seconds, or what its heading suggests, with advice."""
    span = _END - _START
    run = _RUN if "run" in jobs else span
    signs = {
        **{name: ((), pl.col(name) > _YEAR_5000, 0.5, "it lies past the year 5000", "ms") for name in TIMES},
        "run": (
            ("start", "end"),
            pl.when(span > MINUTE).then(~_RUN.is_between(span / 10, span * 10)),
            0.5,
            "it is far from the time between start and end",
            "min",
        ),
        "limit": (
            (),
            pl.when(_LIMIT > 0).then(run > 2 * _LIMIT + MINUTE),
            0.25,
            "many jobs ran for more than twice as long",
            "min",
        ),
    }

    def is_usual(condition: pl.Expr, share: float, *names: str) -> bool:
        return {*names} <= {*jobs.columns} and (jobs.select(condition.mean()).item() or 0) > share

    is_run = (_LIMIT - run).abs() <= run / 100 + 1
    is_duration = (_SUBMIT < _YEAR_1980 / 10) & (_START > 2 * _YEAR_1980)
    for column in naming.columns:
        if column.name == "limit" and column.is_optional and is_usual(is_run, 0.9, "limit"):
            yield column, f"seems to be the time that jobs ran; if not, give {naming.flag(column)}"
        elif column.name == "submit" and naming.is_foreign and is_usual(is_duration, 0.5, "start"):
            fix = "name the time of submission with --column submit=HEADING"
            yield column, f"lies decades before the start; {fix}"
        elif column.unit is None and column.name in signs and (naming.is_foreign or column.is_optional):
            others, is_odd, share, why, likely = signs[column.name]
            if is_usual(is_odd, share, column.name, *others):
                flags = f"{naming.flag(column, likely)} or {naming.flag(column, 's')}"
                yield column, f"does not seem to be in seconds, since {why}; give its unit, as with {flags}"


def _as_own_table(jobs: pl.DataFrame, naming: Naming) -> pl.DataFrame:
    # A time that never came is often written as 0, or as a day in 1970.
    for name in (name for name in TIMES[1:] if name in jobs):
        is_none = (pl.col(name) < 2 * DAY) & (_SUBMIT > _YEAR_1980)
        jobs = jobs.with_columns(pl.when(~is_none).then(name).alias(name))
    jobs = _with_cpus(jobs.drop("end", strict=False) if "run" in jobs else jobs)
    if "queued" in jobs:  # as for sacct's Eligible
        eligible = pl.min_horizontal("queued", "^start$")
        jobs = jobs.with_columns(queued=pl.when(pl.col("queued") > _SUBMIT).then(eligible))
        jobs = jobs if "earliest_start" in jobs else jobs.with_columns(earliest_start="queued")
    for column in (column for column in naming.columns if column.is_per_cpu):
        total = (pl.col(column.name) * (column.unit or 1.0) * pl.col("cpus")).ceil()
        jobs = jobs.with_columns(pl.when(total > 0).then(total.cast(pl.Int64, strict=False)))
    return jobs.with_columns(
        pl.col("^status$").cast(pl.String).str.to_lowercase().str.extract(r"(\w+)").cast(pl.Categorical),
        from_python_list(pl.col("^used_hosts$").cast(pl.String)),
    )


def _with_cpus(jobs: pl.DataFrame) -> pl.DataFrame:
    """A job holds what it was given, or else what it asked for."""
    counts = [name for name in ("cpus", "allocated_cpus", "asked_cpus") if name in jobs]
    cpus = pl.coalesce(*(pl.when(pl.col(name) > 0).then(name) for name in counts), counts[0])
    jobs = jobs.with_columns(cpus=cpus).drop({counts[0]} - {"cpus"})
    if "asked_cpus" in jobs:
        is_fewer = pl.col("asked_cpus").is_between(1, pl.col("cpus"), "left")
        jobs = jobs.with_columns(pl.when(is_fewer).then("asked_cpus"))
    return jobs


# What a table says of its whole history, as text


def metadata_of(history: History) -> dict[str, str]:
    nodes = history.cluster.nodes if history.cluster else ()
    metadata = {
        "machine_cpus": history.machine_cpus,
        "epoch": history.epoch,
        "timezone": history.timezone,
        "since": history.since,
        "until": history.until,
        "queue_node": len(nodes) == 1 and " ".join(f"{name}={n}" for name, n in nodes[0].resources.items()),
    }
    return {name: str(value) for name, value in metadata.items() if value}


def _parse_metadata(metadata: Mapping[str, str], source: str) -> dict[str, Any]:
    """By the names of a History's fields."""
    readers = {"timezone": ("timezone", parse_zone), "queue_node": ("cluster", _queue_on)}
    fields = {}
    for name, text in metadata.items():
        field, parse = readers.get(name, (name, parse_duration))
        try:
            fields[field] = parse(text)
        except ValueError:
            raise InputError(f"{name} cannot be {text!r}", source) from None
    return {field: value for field, value in fields.items() if value}


def _queue_on(text: str) -> Cluster:
    """From `cpus=8 memory=16000`."""
    pairs = (each.rpartition("=") for each in re.split(r"(?<=[0-9])\s+", text.strip()))
    resources = {resource_name(name): int(count) for name, _, count in pairs}
    if not resources.get(CPUS) or not all(0 <= count <= LARGEST_AMOUNT for count in resources.values()):
        raise ValueError(text)
    return Cluster((Node("local", resources),), policy=PRESETS["share"])
