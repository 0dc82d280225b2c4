"""What `replay` does with its inputs: make the schedule, and measure it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Final, NamedTuple

import polars as pl

from slotwise.common.files import StrPath
from slotwise.formats.history import RECORD, Skipped
from slotwise.inputs.histories import write_table
from slotwise.inputs.pipeline import Inputs
from slotwise.inputs.reconcile import idle_rule_notices
from slotwise.simulator.job_columns import Order
from slotwise.simulator.schedule import Progress, Schedule, schedule
from slotwise.simulator.statistics import Summary
from slotwise.simulator.trust import Trust, measure_trust

if TYPE_CHECKING:
    from slotwise.simulator.learning.learner import Lessons

RECONSTRUCTED: Final = (
    "Some jobs keep a hold or a chain that was read from their real start. Trust is measured without those."
)


class Replayed(NamedTuple):
    """A replay and its figures. The last three tell of the inputs and the schedule together."""

    inputs: Inputs
    schedule: Schedule
    summary: Summary
    trust: Trust | None
    lessons: "Lessons | None"
    skipped: dict[str, Skipped]
    no_effect: tuple[str, ...]
    notices: tuple[str, ...]


def run_replay(
    inputs: Inputs,
    order: Order | None = None,
    jobs_out: StrPath | None = None,
    progress: Progress | None = None,
    hosts: bool = False,
    lessons: "Lessons | None" = None,
) -> Replayed:
    """With `lessons`, the history must have the column RECORD."""
    stated, inputs = inputs, lessons.learned.under(inputs) if lessons else inputs
    history, cluster = inputs.history, inputs.cluster
    made = predicted = schedule(history, cluster, order, progress, hosts)
    notices = (*history.notices, *inputs.assumed, *idle_rule_notices(cluster, made.jobs), *made.notices)
    notices += lessons.notices if lessons else ()
    if lessons and history is not stated.history:
        predicted = schedule(stated.history, cluster, order, hosts=False)
        notices += (RECONSTRUCTED,)
    with ThreadPoolExecutor(1) as beside:
        measuring = beside.submit(measure_trust, predicted.jobs.clone(), predicted.records.clone())
        summary = summarize_and_write(partial(made.summary, cluster), made.jobs, jobs_out)
    if (trust := measuring.result()) and lessons:
        trust = trust._replace(waiting=lessons.by_partition(), doubts=lessons.learned.doubts)
    return Replayed(
        replace(inputs, history=replace(history, jobs=stated.history.jobs.drop(RECORD, strict=False))),
        made,
        summary,
        trust,
        lessons,
        skipped=merge_skipped(history.skipped, made.skipped),
        no_effect=tuple(dict.fromkeys((*history.no_effect, *made.no_effect))),
        notices=tuple(dict.fromkeys(notices)),
    )


def summarize_and_write(
    measure: Callable[[], Summary], jobs: pl.DataFrame, jobs_out: StrPath | None
) -> Summary:
    """Side by side, since Polars releases the GIL for both."""
    with ThreadPoolExecutor(1) as beside:
        written = jobs.clone()  # Polars needs a frame of its own in each thread
        summary = beside.submit(measure)
        if jobs_out is not None:
            write_table(written, jobs_out)
        return summary.result()


def merge_skipped(first: dict[str, Skipped], second: dict[str, Skipped]) -> dict[str, Skipped]:
    merged = first | second
    for reason in first.keys() & second.keys():
        earlier = min(first[reason], second[reason], key=lambda records: records.first_line)
        merged[reason] = Skipped(
            first[reason].count + second[reason].count, earlier.first_line, earlier.example
        )
    return merged
