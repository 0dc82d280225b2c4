"""The reports of `replay`, `convert` and `export`, and the parts that other commands share with them."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import PurePath
from typing import Any, Final

import polars as pl

from slotwise.common import units
from slotwise.common.text import and_more, counted, listed
from slotwise.formats.config_files import Ignored
from slotwise.inputs.period import AFTER
from slotwise.inputs.warm_start import BEFORE
from slotwise.report.document import (
    HTML,
    TERMINAL,
    Cell,
    Column,
    Document,
    Figures,
    Gap,
    Heading,
    Item,
    Items,
    Notice,
    Only,
    Paragraph,
    Section,
    Table,
    Title,
    Tone,
)
from slotwise.report.results import Conversion, Exported, Measured, Replay, Result, first_date, source_name
from slotwise.report.tables import (
    NAMES_IN_HTML,
    NAMES_IN_TERMINAL,
    class_table,
    figure_table,
    name_cell,
    table_by_name,
)
from slotwise.simulator.statistics import Summary
from slotwise.simulator.trust import Level, Trust

NO_JOBS: Final = "No job ran, so there is nothing to measure."
MOST_IGNORED: Final = 50
BY_SIZE_AND_NAME: Final = "By size and by name"
_WAITS: Final = ("jobs", "cpu_seconds", "mean_wait", "median_wait", "p95_wait", "mean_bounded_slowdown")
_TRUST_TONES: Final[dict[Level, Tone]] = {"good": "good", "fair": "warning", "poor": "bad"}


def replay_document(result: Replay) -> Document:
    headline = f"Under {result.policy_words}, jobs would wait {_wait_and_use(result.summary)}."
    yield title("replay", result, f"replayed under {result.policy_words}", headline)
    yield from overview(result)
    if result.summary.jobs:
        yield from against_real(result)
    yield from _classes(result)
    if result.summary.jobs:
        yield Only(HTML, _replay_charts(result))
        yield Section(BY_SIZE_AND_NAME, waits_by_size_and_user(result.summary))
    yield input_section(result, replayed=result)


def conversion_document(result: Conversion) -> Document:
    jobs = counted(len(result.history.jobs), "job")
    yield Heading(f"Wrote {'the cluster inferred from ' * result.is_cluster}{jobs} to {result.out}")
    if result.lost:
        yield Heading("Left out, since the format cannot hold them")
        yield Paragraph(", ".join(result.lost))
    yield input_section(result)


def export_document(result: Exported) -> Document:
    yield Heading(
        f"Saved {counted(result.jobs, 'job')} and {counted(result.steps, 'step')} in {result.folder}"
    )
    yield Paragraph(f"The files are {', '.join(result.files)}.")
    if result.anonymized:
        yield Paragraph(
            "Names are random, but for those of GRES and any that were to be kept. Sizes and durations are"
            " exact, so whoever has the site's own accounting can match the jobs."
        )
    if result.missing:
        yield Heading("What Slurm did not give")
        yield from map(Paragraph, result.missing)
    yield Paragraph(f"To replay it, run: slotwise replay {shlex.quote(result.folder)}")


def _replay_charts(result: Replay) -> Document:
    from slotwise.inputs.recorded import recorded_schedule
    from slotwise.report.charts import NamedSchedule, chart_sections

    schedules = [NamedSchedule.of("Simulated", result, result.cluster)]
    if result.trust:
        real = NamedSchedule("Real", recorded_schedule(result.history), result.cluster, is_reference=True)
        schedules.insert(0, real)
    yield from chart_sections(result, schedules)


# The answer


def title(command: str, result: Measured, subject: str, headline: str) -> Title:
    source = source_name(result)
    if not result.summary.jobs:
        return Title(command, source, subject, "", NO_JOBS)
    return Title(command, source, subject, _scope(result, with_dates=True), headline)


def overview(result: Measured) -> Document:
    """What users waited, and how busy the machine was. HTML has the scope in its title."""
    summary = result.summary
    yield Only(TERMINAL, [Paragraph(_scope(result, with_dates=False) if summary.jobs else NO_JOBS, indent=0)])
    if summary.jobs:
        yield Only(HTML, waits_in_words(summary))
        yield Gap()
        yield summary_figures(summary)


def _scope(result: Measured, with_dates: bool) -> str:
    first, last = result.summary.first_submit or 0, result.summary.last_end or 0
    period = units.duration(last - first)
    if with_dates and (began := first_date(result, first, last)):
        days = (f"{day.day} {day:%b %Y}" for day in (began, began + timedelta(seconds=last - first)))
        period += f" ({' to '.join(dict.fromkeys(days))})"
    machine = units.machine(result.machine)
    return f"{counted(result.summary.jobs, 'job')} over {period} on {machine}{skipped_words(result)}"


def skipped_words(result: Result) -> str:
    """Records from outside the period are not missed."""
    left_out = sum(each.count for reason, each in result.skipped.items() if reason not in (BEFORE, AFTER))
    return f"; {left_out:,} skipped" if left_out else ""


def _wait_and_use(summary: Summary) -> str:
    busy = "" if summary.utilization is None else f", with the cpus {summary.utilization:.0%} busy"
    if summary.lost_utilization:
        busy += f", of which {100 * summary.lost_utilization:.0f} points are lost to preemption"
    return f"{units.duration(summary.mean_wait)} on average{busy}"


def waits_in_words(summary: Summary) -> Document:
    half = f"within {units.duration(summary.median_wait)}" if summary.median_wait else "at once"
    words = f"At least half of the jobs started {half}"
    if summary.p95_wait and summary.jobs >= 20:
        words += f", and 19 in 20 within {units.duration(summary.p95_wait)}"
    if summary.by_size["mean_wait"].n_unique() > 1:
        worst = summary.by_size.sort("mean_wait").row(-1, named=True)
        size = "1 cpu" if worst["max_cpus"] == 1 else f"{units.size_name(worst)} cpus"
        words += f". Jobs of {size} waited longest: {units.duration(worst['mean_wait'])} on average"
    yield Paragraph(f"{words}." if summary.max_wait else "Every job started at once.", indent=0)


def summary_figures(summary: Summary, whole: tuple[int, int] | None = None) -> Figures:
    """`whole` is the period that the page names, if that is not the span of the jobs."""
    tail = {"90%": summary.p90_wait, "95%": summary.p95_wait, "99%": summary.p99_wait}
    percentiles = ", ".join(f"{name} {units.duration(wait)}" for name, wait in tail.items())
    lost = f" ({units.percent(summary.lost_utilization)} preempted)" if summary.lost_utilization else ""
    others = {"memory": summary.memory_utilization, "GPUs": summary.gpu_utilization}
    shares = (f", {units.percent(share)} of {name}" for name, share in others.items() if share is not None)
    cells = {
        "Mean wait": Cell(units.duration(summary.mean_wait)),
        "Median wait": Cell(units.duration(summary.median_wait), percentiles),
        "Longest wait": Cell(units.duration(summary.max_wait)),
        "Bounded slowdown": Cell(units.ratio(summary.mean_bounded_slowdown), "on average"),
        "Utilization": Cell(units.percent(summary.utilization), f"of cpus{lost}{''.join(shares)}"),
    }
    start, end = summary.utilization_start or 0, summary.utilization_end or 0
    if summary.utilization is not None and (start, end) != (
        whole or (summary.first_submit, summary.last_end)
    ):
        cells["  measured over"] = Cell(units.duration(end - start), "without lead-in and draining tail")
    return Figures(cells)


def _classes(result: Replay) -> Document:
    """HTML has the table among its shares."""
    has_classes = not result.shares.is_empty()
    if has_classes:
        yield Only(TERMINAL, [class_table(result.by_class.to_dicts()), Gap()])
        yield from _lost_work(result)
    elif len(result.preemptions):
        yield Only(HTML, _lost_work(result))


def _lost_work(result: Replay) -> Document:
    lost = result.lost_work
    cost = f"{units.hours(lost.cpu_seconds)} cpu hours, {units.percent(lost.share)} of all work"
    yield Paragraph(
        f"Lost to {counted(lost.count, 'preemption')}: {cost}." if lost.count else "Nothing was preempted."
    )


# How far to trust a replay


def against_real(replay: Replay, subject: str = "") -> Document:
    heading, trust = "Against what really happened", replay.trust
    if trust is None:
        words = (
            "The history has no real start times, so the replay cannot be held against what happened."
            " Take the waits as those of a model."
        )
        yield Only(HTML, [Heading(f"{heading}: not checked", "accent"), Paragraph(words)])
        return
    yield Heading(f"{heading} ({counted(trust.jobs, 'job')}): {trust.level}", _TRUST_TONES[trust.level])
    yield Section("Simulated against real", [_errors(trust), Only(HTML, _errors_by_size(trust))], subject)
    yield Gap()
    yield Paragraph(trust.verdict)
    if replay.learned:
        from slotwise.report.rules import learned_section

        yield learned_section(replay.learned)


def _errors(trust: Trust) -> Table:
    names = ("mean", "median", "95%")
    overall = zip(names, trust.real, trust.simulated, trust.errors.values(), strict=True)
    rows = [(Cell(name), trust.jobs, *figures) for name, *figures in overall]
    if len(partitions := trust.by_partition) > 1:
        shown = partitions.head(NAMES_IN_HTML).iter_rows()
        rows += [(name_cell(name, "mean in "), *figures) for name, *figures in shown]
    return _error_table("wait", rows)._replace(terminal_rows=len(names) + NAMES_IN_TERMINAL)


def _errors_by_size(trust: Trust) -> Document:
    figures = ("jobs", "real_mean_wait", "simulated_mean_wait", "error")
    rows = [(Cell(units.size_name(row)), *map(row.get, figures)) for row in trust.by_size.to_dicts()]
    yield _error_table("cpus", rows)._replace(title="Mean wait by size")


def _error_words(error: float | None, seconds: float) -> str:
    """A percentage says nothing where there was hardly any real wait."""
    return f"+{units.duration(seconds)}" if error and error >= units.MOST_CHANGE else units.change(error)


def _error_table(kind: str, rows: Sequence[tuple[Any, ...]]) -> Table:
    """Each row is a name, a count of jobs, a real wait, a simulated one, and the error."""
    longest = max(max(real, simulated) for _, _, real, simulated, _ in rows) or 1
    return Table(
        [kind, Column("jobs", is_html_only=True), "real", "simulated", "error"],
        [
            [
                name,
                units.count(jobs),
                Cell(units.duration(real), bar=real / longest, tone="quiet"),
                Cell(units.duration(simulated), bar=simulated / longest),
                _error_words(error, simulated - real),
            ]
            for name, jobs, real, simulated, error in rows
        ],
    )


# Tables by size and by name


def waits_by_size_and_user(summary: Summary) -> Document:
    sizes = ((units.size_name(row), row) for row in summary.by_size.to_dicts())
    yield figure_table("Waits by size", "cpus", sizes, _WAITS)
    yield from _heaviest("Waits", summary.by_user, _WAITS)


def _heaviest(what: str, frame: pl.DataFrame, figures: Sequence[str]) -> Document:
    """Of the users, groups or the like in the frame's first column, if any has a name."""
    kind, shown = frame.columns[0], frame.head(NAMES_IN_TERMINAL)
    if frame[kind].count():
        some = f" (the {len(shown)} heaviest of {len(frame):,})" if len(shown) < len(frame) else ""
        yield table_by_name(f"{what} by {kind}{some}", kind, shown.to_dicts(), figures)


# What became of the input


def input_section(result: Result, replayed: Replay | None = None) -> Section:
    """What was ignored, left out or assumed. `replayed` is the replay that the result is, or rests on."""
    return Section("Skipped, assumed and ignored", _input_blocks(result, replayed))


def _input_blocks(result: Result, replayed: Replay | None) -> Document:
    if replayed and replayed.ignored:
        yield from _ignored(replayed.ignored)
    skipped = [
        Item(
            Notice(f"{counted(each.count, 'record')}: {reason}"),
            f"first at line {each.first_line}",
            each.example,
        )
        for reason, each in sorted(result.skipped.items(), key=lambda item: -item[1].count)
    ]
    yield Items(skipped, "Skipped")
    if result.no_effect:
        yield Heading("Read, but with no effect")
        yield Paragraph(Notice(", ".join(result.no_effect)))
    yield Items(map(Notice, result.notices), "Notes")
    if replayed:
        model = "Run times are as recorded, users submit the same whatever they wait, and no node fails."
        yield Only(HTML, [Items([model], "Assumed")])
    elif not (result.skipped or result.no_effect or result.notices):
        yield Only(HTML, [Paragraph("Nothing: every record was used as it is.")])


def _ignored(ignored: Sequence[Ignored]) -> Document:
    """A terminal only counts what cannot change a schedule."""
    yield Heading("Ignored in the cluster file")
    yield Items(_by_reason(each for each in ignored if each.matters))
    if harmless := [each for each in ignored if not each.matters]:
        count = f"{counted(len(harmless), 'setting')} that cannot change a schedule, which --json lists"
        yield Only(TERMINAL, [Items([count])])
        yield Only(HTML, [Items(_by_reason(harmless))])


def _by_reason(ignored: Iterable[Ignored]) -> Iterator[Notice]:
    """Without the values, which may be paths, hosts or passwords."""
    by_reason: dict[str, dict[str, list[Ignored]]] = {}
    for each in ignored:
        by_reason.setdefault(each.reason, {}).setdefault(each.parameter, []).append(each)
    for reason, by_name in by_reason.items():
        names = listed((f"{name} ({_places(alike)})" for name, alike in by_name.items()), MOST_IGNORED)
        yield Notice(f"{names}{', which --json lists' * (len(by_name) > MOST_IGNORED)}: {reason}")


def _places(alike: list[Ignored]) -> str:
    first = alike[0]
    place = "--set" if first.line is None else f"{PurePath(first.file).name} line {first.line}".lstrip()
    return place + and_more(len(alike) - 1)
