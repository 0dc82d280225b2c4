"""The arguments that several commands share."""

from collections.abc import Callable
from functools import partial, reduce
from os.path import exists
from typing import Any, Final, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., None])
_SCHEDULERS: Final = ("slurm", "htcondor", "queue")


def assignments(
    example: str, _context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    values = {}
    for assignment in given:
        key, equals, value = assignment.partition("=")
        if not (key.strip() and equals):
            raise click.BadParameter(f"{assignment!r} is not {option.metavar}, such as {example}")
        values[key.strip()] = value.strip()
    return values


def together(*several: Callable[[Any], Any]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda so_far, option: option(so_far), reversed(several), command)


def _settings(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    return {
        **context.meta.get(__name__, {}),
        **assignments("policy.backfill=best-fit", context, option, given),
    }


def _setting_as_option(name: str, description: str) -> Callable[[Command], Command]:
    """`--NAME FILE` is short for `--set NAME=FILE`."""

    def keep(context: click.Context, _option: click.Parameter, path: str | None) -> None:
        if path is not None:
            context.meta.setdefault(__name__, {})[name] = path

    return click.option(
        f"--{name}", metavar="FILE", is_eager=True, expose_value=False, callback=keep, help=description
    )


cluster = click.option(
    "--cluster", metavar="FILE", help="The cluster's nodes and policy: slotwise.toml, slurm.conf or maui.cfg."
)
accounting = together(
    _setting_as_option("associations", "With slurm.conf: the output of `sacctmgr -P show assoc`, or a dump."),
    _setting_as_option("qos", "With slurm.conf: the output of `sacctmgr -P show qos`."),
)
procs = click.option("--procs", type=int, metavar="N", help="A machine of one node with N cpus.")
classes = click.option(
    "--classes", metavar="FILE", help="Classes that share the cluster: ducc.classes or slotwise.toml."
)
policy = click.option(
    "--policy",
    metavar="NAME",
    help="easy (the default), fcfs, conservative, fair-share, share, sjf or smallest.",
)
settings = click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_settings,
    help="Override one setting of the cluster file. Repeatable.",
)
since = click.option(
    "--since", metavar="TIME", help="When the history starts: a date, a duration before its end, or all."
)
columns = click.option(
    "--column",
    "columns",
    metavar="NAME=HEADING",
    multiple=True,
    callback=partial(assignments, "cpus=processors or limit=walltime:min"),
    help="Which of a table's columns is NAME, such as cpus or limit. Repeatable.",
)
jobs_out = click.option("--jobs-out", metavar="FILE", help="Write a row per job to a .csv or .parquet file.")
report = click.option(
    "--report", metavar="FILE.html", help="Also write a report with charts, as one file that opens offline."
)
json = click.option("--json", is_flag=True, help="Print one JSON document instead of text.")

_SOURCE: Final = (
    click.option(
        "--from",
        "source",
        metavar="SOURCE",
        help="slurm, htcondor, queue, a saved snapshot or a history. The default is what is here.",
    ),
    click.option("--ssh", metavar="HOST", help="Ask Slurm on another machine."),
    click.option(
        "--at", metavar="TIME", help="Where to stop a history's replay: seconds on its clock, or a date."
    ),
    *(cluster, procs, policy, classes, settings, columns),
)


history_source = together(
    click.option("--from", "source", metavar="SOURCE", help="In place of HISTORY: slurm, htcondor or queue."),
    click.option("--until", metavar="TIME", help="With slurm: when the history ends. The default is now."),
    click.option("--ssh", metavar="HOST", help="With slurm: ask on another machine."),
    columns,
)


def one_history(history: str | None, source: str | None) -> str | None:
    if history is not None and source is not None:
        raise click.UsageError("give a HISTORY or --from, not both")
    if source is not None and source.lower() not in _SCHEDULERS and not exists(source):  # noqa: PTH110 - never raises
        raise click.UsageError(f"--from takes slurm, htcondor or queue, not {source!r}")
    return history if source is None else source


def required_history(history: str | None, source: str | None) -> str:
    if (named := one_history(history, source)) is None:
        raise click.UsageError("Missing argument 'HISTORY'. Give a file, or --from slurm, htcondor or queue.")
    return named


def source(command: Command) -> Command:
    """The options that choose a snapshot, named as the arguments of `slotwise.snapshot`."""
    return together(*_SOURCE)(command)
