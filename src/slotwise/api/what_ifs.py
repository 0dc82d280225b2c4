"""The functions that replay a history under other settings: `compare` and `tune`."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from slotwise.api.replays import check_outputs, options_of, replay_result
from slotwise.common.arguments import number
from slotwise.common.files import StrPath, check_report
from slotwise.formats.history import History
from slotwise.inputs import pipeline
from slotwise.inputs.config import ClusterSource, Columns, Settings, as_overrides
from slotwise.inputs.histories import HistorySource
from slotwise.inputs.warm_start import Since
from slotwise.simulator.schedule import Progress
from slotwise.sources import history_of

if TYPE_CHECKING:  # `replay` starts sooner without them
    from slotwise.inputs.scenarios import ScenarioSource
    from slotwise.report.comparison import Comparison
    from slotwise.report.tuning import Tuning
    from slotwise.simulator.compare import Compared
    from slotwise.simulator.figures import Figure
    from slotwise.simulator.tune import Tuned


def compare(
    history: HistorySource,
    vs: "ScenarioSource | Iterable[ScenarioSource]",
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
    rank_by: str = "mean_wait",
    costs: Settings | None = None,
    shakes: int | None = None,
    seed: int = 0,
    learn: bool = True,
    report: StrPath | None = None,
    progress: Progress | None = None,
) -> "Comparison":
    """Say what each scenario would change, and for whom. The baseline is what `replay` does.

    Unless `learn` is false, both sides also have the rules that the history's real start times show.
    A scenario is a text such as "nodes=+20 policy=sjf", or a dict of the same.
    `rank_by` is the figure that says which is best, such as "p95_wait" or "gpu.mean_wait".
    `costs` are the power and the prices of nodes, as in {"kwh": 0.25, "watts": 700, "idle_watts": 250}.
    `shakes` is how many more replays each side has, with slightly moved arrival times, to measure noise.
    `progress` is called now and then with how many replays are done, and how many there are.
    """
    from slotwise.inputs.scenarios import parse_specs
    from slotwise.simulator.compare import MOST_SHAKES, run_comparison
    from slotwise.simulator.figures import parse_figure

    specs, figure = parse_specs(vs), parse_figure(rank_by)
    number("seed", seed, 0)
    if shakes is not None:
        number("shakes", shakes, 1, MOST_SHAKES)
    files: list[object] = [each.settings.get(key) for each in specs for key in ("cluster", "classes")]
    check_report(report, history, cluster, classes, *files)
    options = options_of(cluster, procs, policy, settings, classes, since, until, ssh, columns)
    workload, config = pipeline.load(history_of(history), options, "replay", partial(check_report, report))
    compared = run_comparison(
        workload,
        config.options,
        specs,
        shakes,
        seed,
        progress,
        is_typed=True,
        lessons=learn,
        figures=[figure],
        costs=as_overrides(costs or {}),
    )
    result = comparison_result(compared, figure)
    if report is not None:
        from slotwise.report.html import write_comparison

        files += [*config.options.paths.values(), *config.paths]
        write_comparison(
            result, report, lambda place: compared.experiment.replay(place + 1), result.history, *files
        )
    return result


def tune(
    history: HistorySource,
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
    longest_wait: float = 1.25,
    learn: bool = True,
    later_out: StrPath | None = None,
    report: StrPath | None = None,
    progress: Progress | None = None,
) -> "Tuning":
    """Find the policy with the least bounded slowdown. The baseline is what `replay` does.

    Unless `learn` is false, each half also has the rules that its own real start times show.
    `longest_wait` is how many times the baseline's longest wait is acceptable.
    `later_out` is a CSV or Parquet file to write the later half to.
    `progress` is called now and then with how much is done, and how much there is.
    """
    from slotwise.simulator.tune import check_allowance, run_tuning, with_stated_policy

    check_allowance(longest_wait)
    check = partial(check_outputs, later_out, report)
    check(history, cluster, classes)
    options = options_of(cluster, procs, policy, settings, classes, since, until, ssh, columns)
    workload, config = pipeline.load(history_of(history), with_stated_policy(options), "replay", check)
    whole = pipeline.as_read(workload, config)
    tuned = run_tuning(whole, config.options, longest_wait, later_out, progress, learn)
    result = _tuning(whole, tuned, longest_wait)
    if report is not None:
        from slotwise.report.html import write_report
        from slotwise.report.tuning import tuning_document

        write_report(tuning_document(result), report, whole, *config.options.paths.values())
    return result


def comparison_result(compared: "Compared", rank_by: "Figure | None" = None) -> "Comparison":
    """`rank_by` must be one of the figures that were compared. It is the mean wait by default."""
    from slotwise.report.comparison import BoughtFor, Comparison, Scenario, Unmatched
    from slotwise.simulator.figures import MEAN_WAIT

    rank_by = rank_by or MEAN_WAIT
    baseline, experiment = replay_result(compared.baseline), compared.experiment
    scenarios = (
        Scenario(
            name=spec.name,
            settings=spec.settings,
            cluster=setup.inputs.cluster,
            load=setup.load,
            summary=result.scenario.summary,
            changes=result.changes,
            groups=result.groups,
            stranded=Unmatched(*stranded),
            admitted=Unmatched(*admitted),
            notices=notices,
            untouched=untouched,
            baseline_lost=result.baseline.summary.lost_utilization or 0,
            clipped=setup.clipped,
            cost=result.scenario.cost,
            baseline_cost=result.baseline.cost,
            rank_by=rank_by,
            bought_for=tuple(BoughtFor(*each) for each in bought_for.items()),
            dominant_users=tuple(result.dominant_users.get(rank_by.group, ())),
        )
        for spec, setup, result, stranded, admitted, notices, bought_for, untouched in compared.outcomes
    )
    return Comparison(
        history=baseline.history,
        skipped=baseline.skipped,
        no_effect=tuple(name for name in baseline.no_effect if name not in experiment.grouped_by),
        notices=baseline.notices,
        baseline=baseline,
        scenarios=tuple(scenarios),
        shakes=compared.shakes,
        shake_seconds=experiment.jitter_seconds,
        seed=compared.seed,
        rank_by=rank_by,
    )


def _tuning(history: History, tuned: "Tuned", longest_wait: float) -> "Tuning":
    from slotwise.report.tuning import Trial, Tuning

    choice, best = tuned.choice, replay_result(tuned.best)
    comparison = comparison_result(tuned.tested) if tuned.tested else None
    baseline = comparison.baseline if comparison else best
    earlier, *tried = (
        Trial(settings, metrics.slowdown, metrics.mean_wait, metrics.max_wait)
        for settings, metrics in [({}, choice.baseline), *choice.tried]
    )
    return Tuning(
        history=history,
        skipped=baseline.skipped,
        no_effect=baseline.no_effect,
        notices=tuned.notices,
        baseline=baseline,
        best=best,
        settings=choice.settings,
        paste=tuple(choice.file.lines(choice.settings)) if choice.settings else (),
        paste_into=choice.file.name,
        split=tuned.split,
        comparison=comparison,
        longest_wait=longest_wait,
        earlier=earlier,
        tried=tuple(tried),
    )
