"""`plan`, which searches for the nodes to buy."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import partial

from slotwise.api.replays import options_of
from slotwise.api.what_ifs import comparison_result
from slotwise.common.arguments import number
from slotwise.common.files import StrPath, check_report
from slotwise.inputs import pipeline
from slotwise.inputs.config import ClusterSource, Columns, Settings
from slotwise.inputs.histories import HistorySource
from slotwise.inputs.scenarios import ScenarioSource, parse_spec, parse_specs
from slotwise.inputs.warm_start import Since
from slotwise.report.plan import Option, Plan, Unreachable, nodes_words
from slotwise.simulator.goals import Money, Question, parse_question
from slotwise.simulator.plan import MOST_REPLAYS, Planned, Search, Trial, run_planning
from slotwise.simulator.purchase_search import Purchase
from slotwise.simulator.schedule import Progress
from slotwise.sources import history_of


def plan(
    history: HistorySource,
    buy: Mapping[str, Money],
    *,
    goal: str | Iterable[str] = (),
    budget: Money | None = None,
    rank_by: str | None = None,
    vs: ScenarioSource | Iterable[ScenarioSource] = (),
    assume: ScenarioSource | None = None,
    cluster: ClusterSource | None = None,
    procs: int | None = None,
    classes: StrPath | None = None,
    policy: str | None = None,
    settings: Settings | None = None,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
    replays: int | None = None,
    seed: int = 0,
    learn: bool = True,
    report: StrPath | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Find the cheapest purchase that meets each `goal`, or else the best within a `budget`.

    `buy` has the price of one node of each group, and a goal is a text such as "gpu.p95_wait<=4h".
    `rank_by` is the figure that a budget is spent on, which is the mean wait by default.
    `vs` are further alternatives that cost nothing, and `assume` holds throughout. Both are scenarios.
    `replays` is the most that the search may make.
    """
    question = parse_question(buy, goal, budget, rank_by)
    specs, assumed = parse_specs(vs) if vs else [], parse_spec(assume, "--assume").settings if assume else {}
    search = Search(
        None if replays is None else number("replays", replays, 1, MOST_REPLAYS),
        number("seed", seed, 0),
        learn,
    )
    files = [
        each.get(key)
        for each in (assumed, *(spec.settings for spec in specs))
        for key in ("cluster", "classes")
    ]
    check_report(report, history, cluster, classes, *files)
    options = options_of(cluster, procs, policy, settings, classes, since, until, ssh, columns)
    workload, config = pipeline.load(history_of(history), options, "replay", partial(check_report, report))
    planned = run_planning(workload, config.options, question, specs, assumed, search, progress)
    result = _plan(planned, question, assumed)
    if report is not None:
        from slotwise.report.html import write_report
        from slotwise.report.plan_page import plan_document

        write_report(
            plan_document(result),
            report,
            result.history,
            *files,
            *config.options.paths.values(),
            *config.paths,
        )
    return result


def _plan(planned: Planned, question: Question, assumed: dict[str, str]) -> Plan:
    comparison = comparison_result(planned.compared, question.figure)
    scenarios = dict(zip(planned.ranges, comparison.scenarios, strict=True))

    def option(trial: Trial, purchase: Purchase | None = None) -> Option:
        buy = dict(zip(question.prices, purchase or [0] * len(question.prices), strict=True))
        return Option(
            name=nodes_words(buy) if purchase else trial.spec.name,
            settings=trial.spec.settings,
            buy=buy,
            cost=_plain(sum((price * buy[group] for group, price in question.prices.items()), Fraction())),
            figures=trial.figures,
            unserved=trial.unserved,
            meets_goal=trial.score <= 0 if question.goals else None,
            ranges=planned.ranges.get(trial.side, {}),
            scenario=scenarios.get(trial.side),
        )

    ordered = sorted(planned.purchases.items(), key=lambda item: item[1].score)
    options = {purchase: option(trial, purchase) for purchase, trial in ordered}
    best = None if planned.best is None else options[planned.best]
    budget = None if question.budget is None else _plain(question.budget)
    largest = options[planned.ceiling]
    if largest is not best and any(planned.ceiling) and (question.goals or largest.cost > (budget or 0)):
        del options[planned.ceiling]  # it would dwarf the others
    found = planned.obstacles
    return Plan(
        history=comparison.history,
        skipped=comparison.skipped,
        no_effect=comparison.no_effect,
        notices=comparison.notices,
        baseline=comparison.baseline,
        prices={group: _plain(price) for group, price in question.prices.items()},
        goals=question.goals,
        budget=budget,
        figure=question.figure,
        assumed=assumed,
        best=best if best and (budget is None or best.cost <= budget) else None,
        options=tuple(sorted(options.values(), key=lambda each: each.cost)),
        alternatives=tuple(map(option, planned.alternatives)),
        unreachable=found
        and Unreachable(largest, {name: option(each) for name, each in found.steps}, found.late),
        is_exhaustive=planned.is_exhaustive,
        replays=planned.compared.experiment.replays,
    )


def _plain(amount: Fraction) -> float:
    return int(amount) if amount.denominator == 1 else float(amount)
