"""The commands that take a history, from `export` and `replay` to `stats` and `explain`."""

from functools import partial
from os.path import exists
from typing import Any, Final

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import ProgressBar, show, show_json, show_line, show_result
from slotwise.report.tables import GRIDS

_SCHEDULERS: Final = ("slurm", "htcondor", "queue")
_cluster_and_policy: Final = options.together(
    options.cluster, options.accounting, options.procs, options.classes, options.policy, options.settings
)
_learn: Final = partial(click.option, "--learn/--no-learn")
baseline: Final = options.together(
    options.history_source,
    _cluster_and_policy,
    options.since,
    _learn(default=True, help="Add the rules that real start times show, which is the default."),
)
_fairness: Final = click.option(
    "--fairness", is_flag=True, help="Say who got less than their due, and how small groups were served."
)
_anonymizing: Final = options.together(
    click.option("--anonymize", is_flag=True, help="Replace every name, id and date, to share the history."),
    click.option(
        "--keep",
        metavar="KINDS",
        multiple=True,
        callback=lambda _context, _option, given: ",".join(given).lower().replace(",", " ").split(),
        help="What not to replace: partition, qos, class, feature, resource, host or dates.",
    ),
)


@click.command()
@click.argument("history", required=False)
@options.history_source
@options.since
@_cluster_and_policy
@_learn(default=False, help="Add the rules that real start times show. The default is not to.")
@_fairness
@options.jobs_out
@options.report
@options.json
def replay(history: str | None, source: str | None, fairness: bool, json: bool, **arguments: Any) -> None:
    """Schedule a history again, and say what users would have waited.

    HISTORY is a folder from `slotwise export`, the output of sacct or condor_history,
    a jobcomp log, or an SWF, Maui, CSV or Parquet file. A file may be gzipped.
    Without one, a generated example is replayed.

    \b
    Examples:
      slotwise replay
      slotwise replay trace.swf.gz --policy conservative
      slotwise replay trace.swf.gz --report replay.html
      slotwise replay --from slurm --since 90d
      slotwise replay --from queue --cluster new.toml
      slotwise replay jobs.csv --procs 512 --jobs-out schedule.csv
      slotwise replay workload.trace --cluster slotwise.toml --json
      slotwise replay sacct.txt --cluster slurm.conf --set nodes.batch=+20
      slotwise replay workload.trace --cluster maui.cfg --set BACKFILLPOLICY=BESTFIT
      slotwise replay jobs.csv --cluster slotwise.toml --classes ducc.classes
      slotwise replay trace.swf.gz --policy fair-share --set limits.user.jobs=20
      slotwise replay trace.swf.gz --set policy.reservation_depth=4
    \f
    The example has 50,000 jobs for 64 unlike nodes, or for the machine that you give. With `--classes`, its
    jobs are dealt out to the fair-share ones. `--procs` is refused if the cluster file has nodes.

    `--from queue` has the queue's own node, policy, classes and reservations, which the other flags change.
    To `--set` a key of a class, also give the file that defines it. `--set local.KEY` drops the node's slots.
    A file from `slotwise history` keeps only the node's resources, and is replayed under `share` by default.
    """
    history = _one_history(history, source)
    with ProgressBar("Replaying") as bar:
        hosts = arguments["jobs_out"] is not None
        result = slotwise.replay(history, **arguments, progress=bar.update, hosts=hosts)
    if fairness:
        _show_fairness(result, json)
        return
    from slotwise.report.replay import replay_document

    show_result(result, replay_document, json)


@click.command()
@click.argument("history", required=False)
@options.history_source
@options.since
@options.cluster
@options.procs
@options.settings
@click.option(
    "--what-if/--no-what-if",
    default=None,
    help="Replay the whole period with the largest waste mended, or nothing. The default is what is quick.",
)
@click.option(
    "--grid",
    type=click.Choice(GRIDS),
    default="jobs",
    metavar="FIGURE",
    help=f"What the size × duration grid shows: {', '.join(GRIDS)}.",
)
@click.option(
    "--grid-by",
    type=click.Choice(["limit", "run"]),
    default="limit",
    help="The duration that makes the grid's columns.",
)
@_fairness
@options.jobs_out
@options.report
@options.json
def stats(grid: str, grid_by: str, fairness: bool, json: bool, **arguments: Any) -> None:
    """Report a period: its usage by month, account and user, its waits and its waste.

    HISTORY is a folder from `slotwise export`, the output of sacct or condor_history,
    a jobcomp log, or an SWF, Maui, CSV or Parquet file. A file may be gzipped.

    \b
    Examples:
      slotwise stats trace.swf.gz
      slotwise stats --from slurm --since 2025-03-01 --until 2025-04-01 --report march.html
      slotwise stats --from slurm --since 2025-01-01 --ssh login
      slotwise stats --from queue
      slotwise stats sacct.txt --cluster slurm.conf --fairness
      slotwise stats workload.trace --procs 128 --grid wait
      slotwise stats jobs.parquet --cluster slotwise.toml --json
    \f
    Hours, utilization and waste count the part of every job that lies in the period. `jobs` and the waits
    count the jobs that were submitted in it. Time without jobs at either end of a stated period counts as
    idle, unless it is over 31 days or comes after the export. Dates and months are in the cluster's
    `timezone`, or else the history's. If a scheduler wrote Unix times they are in this machine's, and
    otherwise in UTC.

    For whole hours, usage equals that of `sreport -t seconds`, with these exceptions. The idle part of a
    reservation counts as idle. A parent account has only its own jobs. A job whose end Slurm lost ends at its
    limit. A suspension that reaches beyond the period is spread evenly, unless the file is from `sacct -T`. A
    file from `sacct` without `-D` has only each job's last attempt.

    By default, the what-if replays up to 3,000 jobs with 3 shakes. Of more, it takes the 3,000 in a row in
    which that user's work met the most waiting. It replays nothing over 6,000 jobs with those already there,
    or over 3 million jobs × nodes, and on more than a few nodes it gives up after 10 seconds. `--what-if`
    lifts these bounds.
    """
    history = required_history(arguments.pop("history"), arguments.pop("source"))
    with ProgressBar("Measuring"):
        result = slotwise.stats(history, **arguments)
    if fairness:
        _show_fairness(result, json)
        return
    from slotwise.report.stats_page import mending_document, stats_document

    if not json:
        show(stats_document(result, grid, grid_by))
    with ProgressBar("Mending the largest waste"):
        mending = result.what_if
    if json:
        show_json(result.to_dict())
    elif mending:
        show_line("")
        show(mending_document(result))


@click.command()
@click.argument("history", required=False)
@options.history_source
@options.since
@options.together(options.cluster, options.accounting, options.procs, options.policy, options.settings)
@click.option("--rules-out", metavar="FILE.toml", help="Write the learned rules as a cluster file.")
@options.report
@options.json
def explain(history: str | None, source: str | None, json: bool, **arguments: Any) -> None:
    """Say where the real waiting went, and learn the rules that no file states.

    HISTORY must have start times. Give whatever files the site has: what they state comes first.

    \b
    Examples:
      slotwise explain trace.swf.gz
      slotwise explain --from slurm --since 90d --report waiting.html
      slotwise explain sacct.txt --rules-out slotwise.toml
      slotwise explain jobs.csv --cluster slotwise.toml --json
    \f
    `--rules-out` writes the rules with the tables of the slotwise.toml that was given or inferred. It has no
    holds, chains or doubts, and no size for a pool. A file that anything else wrote or changed is never
    written over. Give the result to `--cluster`, or to `--rules` beside a slurm.conf or maui.cfg.
    """
    history = required_history(history, source)
    with ProgressBar("Explaining"):
        result = slotwise.explain(history, **arguments)
    from slotwise.report.explanation import explanation_document

    show_result(result, explanation_document, json)


@click.command()
@click.argument("history", required=False)
@click.argument("out", required=False, metavar="OUT")
@options.history_source
@click.option(
    "--to",
    "format",
    type=click.Choice(["swf", "maui", "csv", "parquet", "toml"], case_sensitive=False),
    help="The format, whatever the suffix.",
)
@_anonymizing
@options.since
@options.cluster
@options.settings
@options.json
def convert(history: str | None, out: str | None, source: str | None, json: bool, **arguments: Any) -> None:
    """Write a history as SWF, a Maui trace, CSV or Parquet.

    HISTORY is a folder from `slotwise export`, the output of sacct or condor_history,
    a jobcomp log, or an SWF, Maui, CSV or Parquet file. A file may be gzipped.
    The suffix of OUT names the format to write. With .toml, it gets
    the cluster that is inferred from where the jobs ran.

    \b
    Examples:
      slotwise convert trace.swf.gz jobs.parquet
      slotwise convert workload.trace jobs.csv
      slotwise convert jobs.csv workload --to maui
      slotwise convert sacct.txt shared.parquet --anonymize
      slotwise convert sacct.txt slotwise.toml
      slotwise convert --from slurm --since 365d jobs.parquet
    \f
    The suffixes are `.swf`, `.trace` or `.maui`, `.csv`, `.parquet` and `.toml`, and `.gz` may follow. The
    command names whatever the format cannot hold. `/dev/stdout` and pipes get CSV unless `--to` says
    otherwise.
    """
    if source is not None and out is None:
        history, out = None, history
    history = required_history(history, source)
    if out is None:
        raise click.UsageError("Missing argument 'OUT'.")
    with ProgressBar("Converting"):
        result = slotwise.convert(history, out, **arguments)
    from slotwise.report.replay import conversion_document

    show_result(result, conversion_document, json)


@click.command()
@click.argument("folder")
@click.option("--since", metavar="TIME", help="A date, or a duration before the end. The default is 30d.")
@click.option("--until", metavar="TIME", help="When the period ends. The default is now.")
@click.option("--ssh", metavar="HOST", help="Ask on another machine.")
@_anonymizing
@options.json
def export(json: bool, **arguments: Any) -> None:
    """Save all that a replay needs of this Slurm in a new folder.

    That is its jobs, configuration, limits, usage, outages and reservations. It needs no root.
    The folder is a HISTORY for every other command, and brings its own cluster.

    \b
    Examples:
      slotwise export march --since 2025-03-01 --until 2025-04-01
      slotwise export shared --since 90d --ssh login --anonymize
    \f
    [The export folder](formats.md#the-export-folder) lists what it saves.
    """
    with ProgressBar("Exporting"):
        result = slotwise.export(**arguments)
    from slotwise.report.replay import export_document

    show_result(result, export_document, json)


def _show_fairness(result: "slotwise.Replay | slotwise.Stats", json: bool) -> None:
    from slotwise.report.fairness import fairness_page
    from slotwise.report.replay import input_section

    if json:
        show_json(result.to_dict() | {"fairness": result.fairness.to_dict()})
    else:
        show([*fairness_page(result), input_section(result)])


def _one_history(history: str | None, source: str | None) -> str | None:
    if history is not None and source is not None:
        raise click.UsageError("give a HISTORY or --from, not both")
    if source is not None and source.lower() not in _SCHEDULERS and not exists(source):  # noqa: PTH110 - never raises
        raise click.UsageError(f"--from takes slurm, htcondor or queue, not {source!r}")
    return history if source is None else source


def required_history(history: str | None, source: str | None) -> str:
    if (named := _one_history(history, source)) is None:
        raise click.UsageError("Missing argument 'HISTORY'. Give a file, or --from slurm, htcondor or queue.")
    return named
