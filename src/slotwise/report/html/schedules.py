"""The reports of `replay` and `stats`, which each tell of one schedule."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from slotwise.common import units
from slotwise.common.files import StrPath
from slotwise.common.text import counted
from slotwise.report.blocks import Block, Cell, Figures, Report, Section, Table, Text, name_of
from slotwise.report.html import common
from slotwise.report.load import Run, load_section
from slotwise.report.results import Measured, Replay, Stats
from slotwise.report.schedule import schedule_section
from slotwise.report.shares import MOST_NAMES, shares_section
from slotwise.report.utilization_words import utilization_remark
from slotwise.report.waits import grid_section, waits_section
from slotwise.simulator.recorded import recorded_schedule
from slotwise.simulator.statistics import Summary
from slotwise.simulator.trust import Trust


def write_replay(result: Replay, path: StrPath, *inputs: object) -> None:
    account = common.account_section(result, common.Discretion(*inputs), result)
    common.write(
        _replay(result, account) if result.summary.jobs else common.without_jobs("replay", result, account),
        path,
    )


def write_stats(result: Stats, path: StrPath, *inputs: object) -> None:
    account = common.account_section(result, common.Discretion(*inputs))
    common.write(
        _stats(result, account) if result.summary.jobs else common.without_jobs("stats", result, account),
        path,
    )


def _replay(result: Replay, account: Section) -> Report:
    run = common.run_of("Simulated", result)
    real = (
        [Run("Real", recorded_schedule(result.history), result.cluster, is_reference=True)]
        if result.trust
        else []
    )
    answer: list[Block] = [
        Text(_waits_in_words(result.summary) + _preemptions(result)),
        summary_figures(result.summary),
        common.trust_callout(result.trust),
    ]
    load, waits, *others = sections(result, [*real, run], run)
    parts = [load, waits, against_real(result.trust), *others, account]
    headline = f"Under {result.policy_words}, {_headline(result.summary, 'would wait')}"
    return Report("replay", common.title_of(result), common.scope_of(result), headline, answer, parts)


def _stats(result: Stats, account: Section) -> Report:
    run = Run("Real", result.jobs, result.cluster)
    answer: list[Block] = [
        Text(_waits_in_words(result.summary) + _habits(result)),
        summary_figures(result.summary),
        Text("These are the times that the history records. Nothing here is simulated.", "quiet"),
    ]
    headline = _headline(result.summary, "waited").capitalize()
    parts = [*sections(result, [run], run), account]
    return Report("stats", common.title_of(result), common.scope_of(result), headline, answer, parts)


def sections(result: Measured, runs: Sequence[Run], chosen: Run) -> list[Section]:
    """The charts hold the `runs` side by side, and what has room for only one shows the `chosen`."""
    clock = common.clock_of(result, runs)
    alone = [
        grid_section(chosen.jobs),
        shares_section(chosen),
        schedule_section(chosen, clock),
    ]
    named = [replace(each, subject=chosen.name) for each in alone] if len(runs) > 1 else alone
    return [load_section(runs, clock, result.summary), waits_section(runs), *named]


def _headline(summary: Summary, verb: str) -> str:
    busy = "" if summary.utilization is None else f", with the cpus {summary.utilization:.0%} busy"
    if summary.lost_utilization:
        busy += f", of which {100 * summary.lost_utilization:.0f} points are lost to preemption"
    return f"jobs {verb} {units.duration(summary.mean_wait)} on average{busy}."


def _waits_in_words(summary: Summary) -> str:
    if not summary.max_wait:
        return "Every job started at once."
    half = f"within {units.duration(summary.median_wait)}" if summary.median_wait else "at once"
    words = f"At least half of the jobs started {half}"
    if summary.p95_wait and summary.jobs >= 20:
        words += f", and 19 in 20 within {units.duration(summary.p95_wait)}"
    if summary.by_size["mean_wait"].n_unique() == 1:
        return f"{words}."
    worst = summary.by_size.sort("mean_wait").row(-1, named=True)
    size = "1 cpu" if worst["max_cpus"] == 1 else f"{units.size_name(worst)} cpus"
    return f"{words}. Jobs of {size} waited longest: {units.duration(worst['mean_wait'])} on average."


def _preemptions(result: Replay) -> str:
    if result.preemptions.is_empty():
        return ""
    lost = result.lost_work
    return f" {counted(lost.count, 'preemption')} cost {units.percent(lost.share)} of all work."


def _habits(result: Stats) -> str:
    profile = result.profile
    habits = {
        " Jobs ran for {:.0%} of the cpu time that they asked for.": profile.limit_accuracy,
        " They used {:.0%} of the cpu time that they held.": profile.efficiency,
    }
    return "".join(words.format(share) for words, share in habits.items() if share is not None)


def summary_figures(summary: Summary) -> Figures:
    return Figures(
        {
            "Mean wait": Cell(units.duration(summary.mean_wait)),
            "Median wait": Cell(units.duration(summary.median_wait)),
            "95% start within": Cell(units.duration(summary.p95_wait)),
            "Longest wait": Cell(units.duration(summary.max_wait)),
            "Utilization": Cell(
                units.percent(summary.utilization), utilization_remark(summary, units.brief_percent)
            ),
        }
    )


def against_real(trust: Trust | None) -> Section:
    blocks: list[Block] = []
    if trust:
        sizes = trust.by_size.to_dicts()
        blocks.append(_errors("size", "cpus", [(units.size_name(row), row) for row in sizes]))
        if len(partitions := trust.by_partition.head(MOST_NAMES).to_dicts()) > 1:
            blocks.append(
                _errors("partition", "partition", [(name_of(row["partition"]), row) for row in partitions])
            )
    return Section("Simulated against real", blocks)


def _errors(by: str, kind: str, rows: Sequence[tuple[str, dict[str, Any]]]) -> Table:
    real, simulated = "real_mean_wait", "simulated_mean_wait"
    longest = max(max(row[real], row[simulated]) for _, row in rows) or 1
    return Table(
        f"Mean wait by {by}",
        [kind, "jobs", "real", "simulated", "error"],
        [
            [
                name,
                units.count(row["jobs"]),
                Cell(units.duration(row[real]), bar=row[real] / longest, tone="quiet"),
                Cell(units.duration(row[simulated]), bar=row[simulated] / longest),
                units.change(row["error"]),
            ]
            for name, row in rows
        ],
    )
