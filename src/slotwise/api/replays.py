"""The functions that take a history: from `read` and `export` to `replay`, `stats` and `explain`.

`inputs` prepares their arguments, `simulator` does the work, and its values become `report`'s results.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from os import fspath
from typing import TYPE_CHECKING

from slotwise.common.files import StrPath, check_output, check_report, format_by_suffix
from slotwise.formats.history import RECORD, History, Purpose
from slotwise.inputs import pipeline
from slotwise.inputs.config import ClusterSource, Columns, Settings, as_typed, parse_options
from slotwise.inputs.histories import (
    HISTORY_SUFFIXES,
    TABLE_SUFFIXES,
    HistorySource,
    export_of_slurm,
    write_history,
)
from slotwise.inputs.inference import write_cluster
from slotwise.inputs.period import site_zone
from slotwise.inputs.recorded import never_started
from slotwise.inputs.warm_start import Since
from slotwise.report.results import Conversion, Exported, LearnedRules, Replay
from slotwise.simulator.job_columns import Order
from slotwise.simulator.replay import Replayed, run_replay
from slotwise.simulator.schedule import Progress
from slotwise.sources import find_host, history_of

if TYPE_CHECKING:  # `replay` starts sooner without them
    from slotwise.report.explanation import Explanation
    from slotwise.report.stats import Stats

options_of = partial(parse_options, find_host=find_host)


def read(
    history: HistorySource,
    *,
    purpose: Purpose = "replay",
    cluster: ClusterSource | None = None,
    settings: Settings | None = None,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
) -> History:
    """Read a history once, to look at its jobs or to use it many times.

    `purpose` is "replay", "stats" or "convert", which differ in the records that they can use.
    """
    options = options_of(cluster, settings=settings, since=since, until=until, ssh=ssh, columns=columns)
    return pipeline.history_alone(history_of(history), options, purpose)


def convert(
    history: HistorySource,
    out: StrPath,
    *,
    format: str | None = None,
    cluster: ClusterSource | None = None,
    settings: Settings | None = None,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
    anonymize: bool = False,
    keep: Collection[str] = (),
) -> Conversion:
    """Write a history to `out`, in the `format` swf, maui, csv or parquet. Without one, the suffix decides.

    With toml, it is the cluster that is written, as it is inferred from the history. `keep` names what to
    leave as it is when anonymizing, such as `["partition", "qos"]`.
    """
    keep = _checked_keep(keep, anonymize)
    check_output(out, history, cluster)
    format = (format or format_by_suffix(out, HISTORY_SUFFIXES | {".toml": "toml"})).lower()
    options = options_of(cluster, settings=settings, since=since, until=until, ssh=ssh, columns=columns)
    converted = pipeline.history_alone(history_of(history), options, "convert")
    if anonymize:
        from slotwise.formats.anonymizing import anonymized

        converted = anonymized(converted, keep)
    if format == "toml":
        write_cluster(converted, out)
    return Conversion(
        history=converted,
        out=fspath(out),
        is_cluster=format == "toml",
        lost=() if format == "toml" else write_history(converted, out, format),
        skipped=converted.skipped,
        no_effect=converted.no_effect,
        notices=converted.notices,
    )


def export(
    folder: StrPath,
    *,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    anonymize: bool = False,
    keep: Collection[str] = (),
) -> Exported:
    """Save all that Slurm knows of a period in a new folder, which is then a history with its own cluster."""
    from slotwise.slurm.anonymizing import anonymized_export
    from slotwise.slurm.export import check_folder, write_folder

    keep = _checked_keep(keep, anonymize)
    check_folder(folder)
    found = export_of_slurm(options_of(since=since, until=until, ssh=ssh))
    found = anonymized_export(found, keep) if anonymize else found
    write_folder(found, folder)
    manifest = found.manifest
    return Exported(
        fspath(folder),
        manifest.since,
        manifest.until,
        *found.counts(),
        found.names(),
        manifest.missing,
        anonymize,
    )


def _checked_keep(keep: Collection[str], anonymize: bool) -> Collection[str]:
    kinds = [keep] if isinstance(keep, str) else keep
    if kinds:
        from slotwise.formats.anonymizing import check_keep

        check_keep(kinds, anonymize)
    return kinds


def replay(
    history: HistorySource | None = None,
    *,
    cluster: ClusterSource | None = None,
    procs: int | None = None,
    classes: StrPath | None = None,
    policy: str | None = None,
    settings: Settings | None = None,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
    order: Order | None = None,
    learn: bool = False,
    jobs_out: StrPath | None = None,
    report: StrPath | None = None,
    progress: Progress | None = None,
    hosts: bool = True,
) -> Replay:
    """Schedule a history again, or with none a generated example.

    `order` is a column name, a Polars expression or a function of a JobRow; the lowest goes first, and
    ties keep submit order.
    With `learn`, the rules that the history's real start times show are added to those that are stated.
    `progress` is called now and then with how many jobs are done, and how many there are.
    Without `hosts`, the jobs do not name their nodes, which saves time and memory.
    """
    check = partial(check_outputs, jobs_out, report)
    check(history, cluster, classes)
    options = options_of(cluster, procs, policy, settings, classes, since, until, ssh, columns)
    if learn:
        workload, inputs = pipeline.prepare_to_learn(history_of(history), options, check)
    else:
        inputs = pipeline.prepare(history_of(history), options, check)
    pipeline.refuse_unused(inputs.unused_overrides())
    lessons = None
    if learn:
        from slotwise.simulator.learning.learner import lessons_of

        lessons = lessons_of(workload, inputs)
    result = replay_result(run_replay(inputs, order, jobs_out, progress, hosts, lessons))
    if report is not None:
        from slotwise.report.html import write_report
        from slotwise.report.replay import replay_document

        write_report(replay_document(result), report, result.history, *inputs.config.options.paths.values())
    return result


def stats(
    history: HistorySource,
    *,
    cluster: ClusterSource | None = None,
    procs: int | None = None,
    settings: Settings | None = None,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
    jobs_out: StrPath | None = None,
    report: StrPath | None = None,
    what_if: bool | None = None,
) -> "Stats":
    """Measure the schedule that a history records: a period's usage, its waits and its waste.

    The result's `what_if` says what mending the largest waste would do, and is replayed when it is read.
    By default it covers as much as is quick. If `what_if` is true it covers the period, and if false nothing.
    """
    from slotwise.report.stats import Stats
    from slotwise.simulator.mending import mend
    from slotwise.simulator.recorded_figures import measure_recorded

    check = partial(check_outputs, jobs_out, report)
    check(history, cluster)
    options = options_of(
        cluster, procs, settings=settings, since=since, until=until, ssh=ssh, columns=columns
    )
    workload, config = pipeline.load(history_of(history, every_attempt=True), options, "stats", check)
    read, config = pipeline.infer(workload, config, needs_size=False)
    zone = site_zone(read, config.timezone)
    figures = measure_recorded(read, config.cluster, zone, jobs_out)
    result = Stats(
        history=read,
        cluster=config.cluster,
        no_effect=read.no_effect,
        zone=zone,
        arguments=as_typed(history, options),
        mend=None
        if what_if is False
        else partial(mend, workload, config, figures.jobs, in_full=bool(what_if)),
        **figures._replace(notices=(*read.notices, *config.assumed, *figures.notices))._asdict(),
    )
    if report is not None:
        from slotwise.report.html import write_report
        from slotwise.report.stats_page import stats_document

        write_report(stats_document(result), report, read, *config.options.paths.values())
    return result


def explain(
    history: HistorySource,
    *,
    cluster: ClusterSource | None = None,
    procs: int | None = None,
    policy: str | None = None,
    settings: Settings | None = None,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
    rules_out: StrPath | None = None,
    report: StrPath | None = None,
) -> "Explanation":
    """Say where a history's real waiting went, and which rules it shows that no file states.

    `rules_out` is a slotwise.toml to write those rules to.
    """
    from slotwise.report.explanation import Explanation
    from slotwise.simulator.explain import run_explanation

    check = partial(check_outputs, rules_out, report, suffixes={".toml": "toml"})
    check(history, cluster)
    options = options_of(cluster, procs, policy, settings, None, since, until, ssh, columns)
    workload, inputs = pipeline.prepare_to_learn(history_of(history), options, check)
    read = replace(inputs.history, jobs=inputs.history.jobs.drop(RECORD))
    sums = run_explanation(workload, inputs, rules_out)._asdict()
    lessons = sums.pop("lessons")
    result = Explanation(
        history=read,
        skipped=read.skipped | never_started(read),
        no_effect=(),
        notices=(*read.notices, *inputs.assumed, *lessons.notices),
        cluster=lessons.learned.cluster,
        jobs=lessons.jobs,
        learned=LearnedRules.of(lessons.learned),
        **sums,
    )
    if report is not None:
        from slotwise.report.explanation import explanation_document
        from slotwise.report.html import write_report

        write_report(explanation_document(result), report, read, *options.paths.values())
    return result


def check_outputs(
    table: StrPath | None,
    report: StrPath | None,
    *inputs: object,
    suffixes: Mapping[str, str] = TABLE_SUFFIXES,
) -> None:
    check_report(report, *inputs)
    if table is not None:
        check_output(table, *inputs)
        format_by_suffix(table, suffixes)


def replay_result(replayed: Replayed) -> Replay:
    inputs, schedule = replayed.inputs, replayed.schedule
    return Replay(
        history=inputs.history,
        cluster=inputs.cluster,
        ignored=inputs.ignored(),
        jobs=schedule.jobs,
        never_run=schedule.never_run,
        shares=schedule.shares,
        preemptions=schedule.preemptions,
        summary=replayed.summary,
        trust=replayed.trust,
        learned=replayed.lessons and LearnedRules.of(replayed.lessons.learned),
        skipped=replayed.skipped,
        no_effect=replayed.no_effect,
        notices=replayed.notices,
    )
