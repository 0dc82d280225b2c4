"""Replays a history, or measures what really happened in it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl

from slotwise.common.files import StrPath, check_output, check_report, format_by_suffix
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.fitting import absent_credentials, absent_resources
from slotwise.inputs.histories import TABLE_SUFFIXES, write_table
from slotwise.inputs.site import ClusterSource, Columns, HistorySource, Settings, Since, Site, fetched
from slotwise.model.cluster import Cluster
from slotwise.report.results import Replay, Stats, merge_skipped
from slotwise.simulator.schedule import Order, schedule
from slotwise.simulator.statistics import Summary, measured, summarize
from slotwise.simulator.trust import measure_trust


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
    jobs_out: StrPath | None = None,
    report: StrPath | None = None,
    progress: Callable[[int, int], None] | None = None,
    hosts: bool = True,
) -> Replay:
    """Schedule a history again, or with none a generated example.

    `order` is a column name, a Polars expression or a function of a JobRow; the lowest goes first.
    `progress` is called now and then with how many jobs are done, and how many there are.
    Without `hosts`, the jobs do not name their nodes, which saves time and memory.
    """
    _check_outputs(jobs_out, report, history, cluster, classes)
    history, cluster, since = fetched(history, cluster, procs, since, until, ssh)
    site = Site(cluster, procs, policy, settings, classes, since, columns)
    source = site.history_source(history)
    _check_outputs(jobs_out, report, source, site.resource_trace, *(site.slurm.paths if site.slurm else ()))
    read, machine, assumed = site.for_replay(source)
    refuse_unused(unused_in_slurm(site, machine))
    result = replay_on(site, read, machine, assumed, order, jobs_out, progress, hosts)
    if report is not None:
        from slotwise.report.html.schedules import write_replay

        write_replay(result, report, source, cluster, classes)
    return result


def replay_on(
    site: Site,
    read: History,
    machine: Cluster,
    assumed: tuple[str, ...],
    order: Order | None = None,
    jobs_out: StrPath | None = None,
    progress: Callable[[int, int], None] | None = None,
    hosts: bool = False,
) -> Replay:
    """Replay what `site.for_replay` gave."""
    replayed = schedule(read, machine, order, progress, hosts)
    assumed += (*absent_credentials(machine.policy, replayed.jobs), *absent_resources(machine))
    with ThreadPoolExecutor(1) as beside:
        trust = beside.submit(measure_trust, replayed.jobs.clone(), replayed.records.clone())
        summary = _summarize_and_write(partial(replayed.summary, machine), replayed.jobs, jobs_out)
    return Replay(
        history=read,
        cluster=machine,
        jobs=replayed.jobs,
        summary=summary,
        never_run=replayed.never_run,
        shares=replayed.shares,
        preemptions=replayed.preemptions,
        trust=trust.result(),
        ignored=site.ignored(),
        skipped=merge_skipped(read.skipped, replayed.skipped),
        no_effect=tuple(dict.fromkeys((*read.no_effect, *replayed.no_effect))),
        notices=tuple(dict.fromkeys((*read.notices, *assumed, *replayed.notices))),
    )


def unused_in_slurm(site: Site, machine: Cluster) -> dict[str, str]:
    """By key of the settings, why a replay under the site's slurm.conf ignores it."""
    return site.slurm.unused(machine.policy) if site.slurm else {}


def refuse_unused(unused: dict[str, str]) -> None:
    for key, reason in unused.items():
        raise InputError(f"--set {key}: {reason}")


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
) -> Stats:
    """Measure the schedule that a history records. The cluster matters only for utilization."""
    from slotwise.inputs.recorded import never_started, recorded_schedule
    from slotwise.simulator.statistics import profile

    _check_outputs(jobs_out, report, history, cluster)
    history, cluster, since = fetched(history, cluster, procs, since, until, ssh)
    site = Site(cluster, procs, settings=settings, since=since, columns=columns)
    _check_outputs(jobs_out, report, site.resource_trace)
    read = site.read(history, "stats")
    machine, assumed = site.cluster_for(read)
    jobs = recorded_schedule(read)
    result = Stats(
        history=read,
        cluster=machine,
        jobs=jobs,
        summary=_summarize_and_write(partial(summarize, jobs, machine), jobs, jobs_out),
        profile=profile(measured(jobs)),
        skipped=merge_skipped(read.skipped, never_started(read)),
        no_effect=read.no_effect,
        notices=(*read.notices, *assumed),
    )
    if report is not None:
        from slotwise.report.html.schedules import write_stats

        write_stats(result, report, history, cluster)
    return result


def _check_outputs(jobs_out: StrPath | None, report: StrPath | None, *inputs: object) -> None:
    check_report(report, *inputs)
    if jobs_out is not None:
        check_output(jobs_out, *inputs)
        format_by_suffix(jobs_out, TABLE_SUFFIXES)


def _summarize_and_write(
    measure: Callable[[], Summary], jobs: pl.DataFrame, jobs_out: StrPath | None
) -> Summary:
    """Side by side, since Polars releases the GIL for both."""
    with ThreadPoolExecutor(1) as beside:
        written = jobs.clone()  # Polars needs a frame of its own in each thread
        summary = beside.submit(measure)
        if jobs_out is not None:
            write_table(written, jobs_out)
        return summary.result()
