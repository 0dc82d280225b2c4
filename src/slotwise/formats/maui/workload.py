"""Reads Maui's workload trace: simulator input and output, and the daily files under `stats/`.

A batch of records passes through four steps: its text fields become facts, its times and its
shapes are settled, and the result is put together as the columns of a history.
"""

import re
from datetime import tzinfo
from typing import Final

import polars as pl

from slotwise.common.files import Source
from slotwise.common.zones import parse_zone
from slotwise.errors import InputError
from slotwise.formats.history import COLUMNS, REQUIRED, History, Purpose, RowFilter, Skipped
from slotwise.formats.maui import columns, layout
from slotwise.formats.maui.facts import FAULT, NOTICE, Decoder, fact, prefixed
from slotwise.formats.maui.options import MauiOptions
from slotwise.formats.maui.parsers import field_parsers
from slotwise.formats.maui.records import read_records
from slotwise.formats.maui.shapes import add_class_slots, settle_shapes
from slotwise.formats.maui.times import scale_run_times, settle_times
from slotwise.formats.maui.values import parse_alternatives
from slotwise.model.cluster import Cluster

MOST_NAMES: Final = 100
"""How many things without effect are named. Unknown flags and extensions have no other bound."""

_RECORD_START: Final = re.compile(
    rb"(?:^|\r)[ \t]*[^\s#;]\S*(?:[ \t]+\S+){7}(?:[ \t]+-?\d+){4}(?:[ \t]+\S+){3}[ \t]+[<>=!]{1,2}[ \t]",
    re.MULTILINE,
)
_EMPTY_TRACE: Final = re.compile(rb"(?:\s|#.*+)*+VERSION[ \t]+\d+(?:\s*#[ \t]*JobID|(?:\s|#.*+)*+\Z)")


def looks_like_workload(head: bytes) -> bool:
    """Whether some line begins as a record does, or the head is Maui's own or only states a version."""
    return bool(_EMPTY_TRACE.match(head) or (re.search(rb"[ \t][<>=!]", head) and _RECORD_START.search(head)))


def read_workload(source: Source, purpose: Purpose, cluster: Cluster | None, options: MauiOptions) -> History:
    """For a replay this reads as Maui's simulator does, and for statistics as its profiler does."""
    reader = _Reader(purpose, cluster, options)
    try:
        batches = [reader.convert(records) for records in read_records(source, reader.row_filter)]
        jobs = _finish(batches)
        jobs = add_class_slots(jobs, purpose, cluster, reader.row_filter)
    except InputError as error:
        raise InputError(error.problem, source.name, error.line) from None
    notices = [_word_notice(words, tally) for words, tally in reader.notices.skipped.items()]
    zone = _stated_zone(source.head, notices)
    return History(
        jobs,
        source.name,
        "maui",
        reader.row_filter.skipped,
        reader.no_effect(),
        tuple(notices),
        machine_cpus=int(_stated(source.head, layout.MACHINE_CPUS, rb"\d{1,12}") or 0) or None,
        epoch=int(_stated(source.head, layout.EPOCH, rb"-?\d{1,12}") or 0),
        timezone=zone,
    )


class _Reader:
    def __init__(self, purpose: Purpose, cluster: Cluster | None, options: MauiOptions) -> None:
        self.purpose: Final = purpose
        self.cluster: Final = cluster
        self.options: Final = options
        self.parsers: Final = field_parsers(purpose, cluster, options)
        self.decoder: Final = Decoder()
        self.row_filter: Final = RowFilter()
        self.notices: Final = RowFilter()
        """Counts records by notice, as the other row_filter does by reason. What it drops is kept."""

    def convert(self, records: pl.DataFrame) -> pl.DataFrame:
        rows = self._decode(records)
        faults = [(reason, text.is_not_null(), text) for reason, text in prefixed(rows, FAULT).items()]
        rows = settle_times(
            self.row_filter.drop(rows, faults), self.purpose, self.options.repair, self.row_filter
        )
        if self.purpose == "replay":
            rows = scale_run_times(rows, self._reference_speed())
        rows = settle_shapes(
            rows, self.cluster if self.purpose == "replay" else None, self.options, self.row_filter
        )
        rows = columns.add_columns(rows, self.purpose)
        self.decoder.unused |= dict.fromkeys(columns.without_effect(rows, self.purpose))
        for words, applies in prefixed(rows, NOTICE).items():
            self.notices.drop(rows.select("line", applies), [(words, applies, "")])
        return columns.select_jobs(rows, self.purpose)

    def no_effect(self) -> tuple[str, ...]:
        names = sorted(self.decoder.unused, key=lambda name: (name not in layout.FIELDS, name))
        rest = [f"{len(names) - MOST_NAMES} more"] if len(names) > MOST_NAMES else []
        return (*names[:MOST_NAMES], *rest)

    def _decode(self, records: pl.DataFrame) -> pl.DataFrame:
        """Replace the text fields by the facts that they state."""
        # Maui names a job's own priority reservation after the job.
        is_foreign = pl.col("reservation").cast(pl.String) != pl.col("job id")
        records = records.with_columns(pl.when(is_foreign).then("reservation"))
        facts: dict[str, pl.Series] = {}
        for field, parser in self.parsers.items():
            for column in self.decoder.decode(records[field], parser):
                facts[column.name] = column.fill_null(facts[column.name]) if column.name in facts else column
        return self._pair_alternatives(records.drop(self.parsers).with_columns(**facts))

    def _pair_alternatives(self, rows: pl.DataFrame) -> pl.DataFrame:
        if "other_tasks" not in rows:
            return rows
        others = fact(rows, "other_limits", pl.Categorical)
        limits = pl.concat_str(fact(rows, "limit").fill_null(0), others, separator=",", ignore_nulls=True)
        lists = rows.select(pl.concat_str("other_tasks", limits, separator=" ")).to_series()
        return rows.with_columns(self.decoder.decode(lists, parse_alternatives))

    def _reference_speed(self) -> float:
        speeds = [node.speed for node in self.cluster.nodes if node.speed] if self.cluster else []
        return self.options.reference_speed or min(speeds, default=0.0)


def _finish(batches: list[pl.DataFrame]) -> pl.DataFrame:
    """Join the batches, and settle what only the whole trace can tell."""
    always = pl.DataFrame(schema={name: COLUMNS[name] for name in (*REQUIRED, "limit", "tasks", "line")})
    jobs = pl.concat([always, *(batch for batch in batches if batch.height)], how="diagonal")
    numbers = jobs["job_id"].cast(pl.Int64, strict=False)
    if numbers.cast(pl.String).eq_missing(jobs["job_id"]).all():
        jobs = jobs.with_columns(numbers)
    if "cpu_seconds" in jobs and not jobs["cpu_seconds"].sum():  # usage was not recorded
        jobs = jobs.drop("cpu_seconds")
    return jobs.with_columns(pl.col(pl.Boolean).fill_null(False))


def _word_notice(words: str, tally: Skipped) -> str:
    if tally.count == 1:
        return f"{words} (1 record, on line {tally.first_line})."
    return f"{words} ({tally.count:,} records, the first on line {tally.first_line})."


def _stated(head: bytes, name: str, spelling: bytes) -> str:
    comment = re.search(rb"# %b: (%b)\s" % (name.encode(), spelling), head)
    return comment[1].decode() if comment else ""


def _stated_zone(head: bytes, notices: list[str]) -> tzinfo | None:
    name = _stated(head, layout.TIMEZONE, rb"[\w/+:-]{1,64}")
    try:
        return parse_zone(name) if name else None
    except ValueError:
        notices.append(f"The trace's time zone {name} is unknown, and is passed over.")
        return None
