"""The commands that replay a history under other settings: `compare` and `tune`."""

from functools import partial
from typing import Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import ProgressBar, show_result
from slotwise.cli.replays import baseline, required_history


@click.command()
@click.argument("history", required=False)
@click.option("--vs", metavar="'KEY=VALUE ...'", multiple=True, help="A scenario. Repeatable.")
@baseline
@click.option(
    "--rank-by",
    default="mean_wait",
    metavar="FIGURE",
    help="What makes a scenario the best: mean_wait by default, or such as p95_wait or gpu.max_wait.",
)
@click.option(
    "--cost",
    "costs",
    metavar="KEY=VALUE",
    multiple=True,
    callback=options.unique_assignments,
    help="kwh, or [GROUP.]watts, idle_watts or hour: to say what each scenario costs to run. Repeatable.",
)
@click.option(
    "--shakes", type=int, metavar="N", help="Replays with shaken arrivals: 2 to 19, by the history's size."
)
@click.option("--seed", type=int, default=0, metavar="N", help="Shake them another way.")
@click.option("--details", is_flag=True, help="Give each scenario's tables, however many there are.")
@options.report
@options.json
def compare(history: str | None, source: str | None, details: bool, json: bool, **arguments: Any) -> None:
    """Say what more nodes, another policy or more load would do, and who gains and loses.

    The baseline is what `slotwise replay --learn` does with the same HISTORY and options. A scenario
    changes any key of --set, or nodes, nodes.NAME, procs, speed, policy, cluster, classes or load.
    Keys such as jobs.limit=used, jobs.memory=used or jobs.account.bio.count=+50% change the jobs.
    Numbers may be relative, as in +20 or -10%. With lift=limits it does without the learned limits.

    \b
    Examples:
      slotwise compare trace.swf.gz --vs policy=sjf --vs procs=+10%
      slotwise compare jobs.txt --cluster slurm.conf --vs nodes=+20 --vs nodes.gpu=+2
      slotwise compare site/ --vs nodes.gpu=+2 --vs nodes.cpu=+8 --rank-by gpu.p95_wait
      slotwise compare jobs.csv --cluster slotwise.toml --vs 'next year: load=1.2 nodes.cpu.count=+20'
      slotwise compare --from slurm --since 90d --vs PriorityWeightAge=5000 --report what-if.html
      slotwise compare site/ --vs jobs.limit=used+20% --vs partitions.batch.MaxTime=1-0
      slotwise compare --from queue --vs cluster=new.toml --json
    \f
    [Scenarios](scenarios.md) lists the keys of `--vs`, the figures of `--rank-by` and the keys of `--cost`.
    Without `--details`, the page has each scenario's tables only for up to three scenarios, and names up to
    25 winners and losers.

    A shake delays each arrival by up to a tenth of the mean run time, and ten minutes at most. There may be
    up to {simulator.compare.MOST_SHAKES}. By default there are 19 for up to 45,000 jobs, 8 for 100,000 and 2
    for over 225,000. The same seed gives the same result on any number of cores.
    """
    history = required_history(history, source)
    with ProgressBar("Comparing") as bar:
        result = slotwise.compare(history, **arguments, progress=bar.update)
    from slotwise.report.comparison_page import comparison_document

    show_result(result, partial(comparison_document, details=details), json)


@click.command()
@click.argument("history", required=False)
@baseline
@click.option(
    "--longest-wait",
    type=float,
    default=1.25,
    metavar="TIMES",
    help="How many times the present longest wait is acceptable: 1.25 by default.",
)
@click.option("--later-out", metavar="FILE", help="Write the later half to a .csv or .parquet file.")
@options.report
@options.json
def tune(history: str | None, source: str | None, json: bool, **arguments: Any) -> None:
    """Find a better policy, and test it on jobs that the search never saw.

    It searches the earlier half of the jobs for the least bounded slowdown, reports on the later
    half, and prints settings to paste. With slurm.conf or maui.cfg they are Slurm's or Maui's own.

    \b
    Examples:
      slotwise tune trace.swf.gz
      slotwise tune jobs.txt --cluster slurm.conf
      slotwise tune jobs.csv --cluster slotwise.toml --longest-wait 1.5 --json
    \f
    The earlier half is the first half of the jobs in submit order. Each half is replayed as a history of its
    own. With learning, the later one begins with the jobs that really ran and waited then. With `--no-learn`
    it begins on an empty cluster, and a replay of `--later-out` under the new settings gives the tuned
    figures exactly. Nodes, limits, classes, fair share and the weights of names are never changed. These are
    searched:

    - With a slotwise.toml, with no file, or with `--policy easy`: `order`, `starvation_guard`, `guard_ratio`,
      `express_limit`, `backfill`, `backfill_metric`, `predict_run_times` and `reservation_depth`. The order
      `share`, or a priority with fair share or points, stays and gets no guard.
    - With a slurm.conf: PriorityWeightJobSize, PriorityFavorSmall, SMALL_RELATIVE_TO_TIME, PriorityWeightAge,
      PriorityMaxAge, bf_min_age_reserve, bf_window, bf_max_job_test, bf_max_job_user and bf_resolution, under
      sched/backfill and priority/multifactor. `SchedulerParameters` and `PriorityFlags` are printed whole.
    - With a maui.cfg: BACKFILLPOLICY, BACKFILLMETRIC, XFACTORWEIGHT, XFMINWCLIMIT, RESERVATIONPOLICY and
      RESERVATIONDEPTH.
    """
    history = required_history(history, source)
    with ProgressBar("Tuning") as bar:
        result = slotwise.tune(history, **arguments, progress=bar.update)
    from slotwise.report.tuning import tuning_document

    show_result(result, tuning_document, json)
