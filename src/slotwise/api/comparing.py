"""Replays a history under several scenarios, and holds each against the baseline."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Final

import polars as pl

from slotwise.api.rehearsing import refuse_unused
from slotwise.common.arguments import number
from slotwise.common.files import StrPath, check_report
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.scenarios import (
    Draft,
    Options,
    ScenarioSource,
    Setup,
    blaming,
    draft,
    refuse_ignored,
    replay_with,
    set_up,
)
from slotwise.inputs.site import (
    ClusterSource,
    Columns,
    HistorySource,
    Settings,
    Since,
    Site,
    as_overrides,
    fetched,
)
from slotwise.report.comparison import Comparison, Scenario, Unmatched
from slotwise.simulator.experiment import RECORD, Experiment, Records, Replication, ScenarioResult, SideResult
from slotwise.simulator.experiment import Experiment as Contest
from slotwise.simulator.process_pool import ProcessPool, pool_size
from slotwise.simulator.schedule import Progress
from slotwise.simulator.tasks import job_sizes

MOST_SCENARIOS: Final = 200
MOST_SHAKES: Final = 1000
USUAL_SHAKES: Final = (2, 19)
JOBS_A_SIDE: Final = 900_000
"""By default, each side's replays have at most this many jobs in all."""
_RESTATES: Final = "the replay has the same cluster, policy and jobs as the baseline"


def compare(
    history: HistorySource,
    vs: ScenarioSource | Iterable[ScenarioSource],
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
    shakes: int | None = None,
    seed: int = 0,
    report: StrPath | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Say what each scenario would change, and for whom. The baseline is what `replay` does.

    A scenario is a text such as "nodes=+20 policy=sjf", or a dict of the same.
    `shakes` is how many more replays each side has, with slightly moved arrival times, to measure noise.
    `progress` is called now and then with how many replays are done, and how many there are.
    """
    drafts = _drafts(vs)
    number("seed", seed, 0)
    if shakes is not None:
        number("shakes", shakes, 1, MOST_SHAKES)
    check_report(report, history, cluster, classes)
    history, cluster, since = fetched(history, cluster, procs, since, until, ssh)
    options = Options(cluster, procs, None, as_overrides(policy, settings or {}), classes, since)
    site = Site(*options, columns=columns)
    files = (each.settings.get(key) for each in drafts for key in ("cluster", "classes"))
    inputs = (history, cluster, classes, site.resource_trace, *files)
    check_report(report, *inputs)
    loaded = site.load(history, "replay")
    result, experiment = compare_drafts(loaded, options, drafts, shakes, seed, progress, is_typed=True)
    if report is not None:
        from slotwise.report.html.comparison import write_comparison

        write_comparison(result, report, lambda place: experiment.replay(Replication(place + 1, 0)), *inputs)
    return result


def compare_drafts(
    loaded: History,
    options: Options,
    drafts: list[Draft],
    shakes: int | None,
    seed: int,
    progress: Progress | None,
    is_typed: bool = False,
) -> tuple[Comparison, Experiment]:
    """Scenarios that a user typed are refused if the replay would ignore them."""
    numbered = replace(loaded, jobs=loaded.jobs.with_row_index(RECORD))
    setups = _set_up_all(numbered, options, drafts)
    if is_typed:
        _refuse_ignored(numbered, options, drafts, setups)
    jobs = int(job_sizes(setups[0].side.history.jobs).sum())
    shakes = shakes or min(max(JOBS_A_SIDE // max(jobs, 1) - 1, USUAL_SHAKES[0]), USUAL_SHAKES[1])
    contest = Contest([each.side for each in setups], len(loaded.jobs), shakes, seed)
    with ProcessPool(contest.experiment, pool_size(jobs)) as crew:
        baseline = replay_with(loaded, options)
        findings = contest.run(crew, progress)
    known = set(map(_gist, (*baseline.notices, *setups[0].notices)))
    result = Comparison(
        history=baseline.history,
        skipped=baseline.skipped,
        no_effect=tuple(name for name in baseline.no_effect if name not in contest.experiment.cells),
        notices=baseline.notices,
        baseline=baseline,
        scenarios=tuple(
            _scenario(*each, numbered, known, setups[0])
            for each in zip(drafts, setups[1:], findings, strict=True)
        ),
        shakes=shakes,
        shake_seconds=contest.experiment.shake_seconds,
        seed=seed,
    )
    return result, contest.experiment


def _drafts(vs: ScenarioSource | Iterable[ScenarioSource]) -> list[Draft]:
    sources = list(vs) if isinstance(vs, Iterable) and not isinstance(vs, str | Mapping) else [vs]
    if not 1 <= len(sources) <= MOST_SCENARIOS:
        raise InputError(
            f"give from 1 to {MOST_SCENARIOS} scenarios, as in --vs 'policy=sjf' --vs 'load=1.2'"
        )
    drafts = [draft(source) for source in sources]
    named: dict[str, Draft] = {}
    for each in drafts:
        if named.setdefault(each.name, each) != each:
            raise InputError(f"two scenarios are named {each.name}")
    return drafts


def _set_up_all(history: History, options: Options, drafts: list[Draft]) -> list[Setup]:
    """The baseline is the first."""
    setups = [set_up(history, options, {})]
    for each in drafts:
        with blaming(each.name):
            setups.append(set_up(history, options, each.settings))
    return setups


def _refuse_ignored(history: History, options: Options, drafts: list[Draft], setups: list[Setup]) -> None:
    """A scenario may restate the baseline only as one of a range, such as every policy."""
    baseline, *others = setups
    refuse_unused(baseline.unused)
    for each, setup in zip(drafts, others, strict=True):
        with blaming(each.name):
            refuse_ignored(history, options, baseline, each.settings, setup)
    if all(each.side.is_same(baseline.side) for each in others):
        with blaming(drafts[0].name):
            raise InputError(f"it would change nothing: {_RESTATES}")


def _scenario(
    draft: Draft, setup: Setup, finding: ScenarioResult, history: History, known: set[str], baseline: Setup
) -> Scenario:
    restates = [f"{_RESTATES.capitalize()}."] if setup.side.is_same(baseline.side) else []
    notices = dict.fromkeys((*restates, *setup.notices, *finding.account.notices))
    return Scenario(
        name=draft.name,
        settings=draft.settings,
        cluster=setup.side.cluster,
        load=setup.side.load,
        summary=finding.account.summary,
        changes=finding.changes,
        groups=finding.groups,
        stranded=_unmatched(history, finding.stranded, finding.account, setup.side.history),
        admitted=_unmatched(history, finding.admitted, finding.baseline, history),
        notices=tuple(each for each in notices if _gist(each) not in known),
    )


def _gist(notice: str) -> str:
    """Without the count at its end."""
    return notice.rstrip("0123456789,.")


def _unmatched(history: History, records: Records, refuser: SideResult, fitted: History) -> Unmatched:
    """Most are refused in the replay, but some already when the history is `fitted` to the cluster."""
    if not records:
        return Unmatched(0, 0.0, "")
    jobs = history.jobs[list(records)]
    sizes = job_sizes(jobs)
    work = (jobs["cpus"].cast(pl.Float64) * jobs["run"] * sizes).sum()
    first = refuser.never_run.filter(pl.col("job_id") == jobs["job_id"][0])
    reasons = ["job {job_id}: {reason}; {detail}".format(**row) for row in first.head(1).to_dicts()]
    line = jobs["line"][0] if "line" in jobs else 0
    reasons += [
        f"job {jobs['job_id'][0]}: {why}" for why, n in fitted.skipped.items() if n.first_line == line
    ]
    return Unmatched(int(sizes.sum()), float(work), next(iter(reasons), ""))
