"""The arguments and options that several commands share."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Final, TypeVar

import click

import slotwise
from slotwise.cli.output import note

Command = TypeVar("Command", bound=Callable[..., None])


def assignments(
    example: str, _context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    """Reads an option that is repeated as KEY=VALUE. The last value of a key counts."""
    values = {}
    for assignment in given:
        key, equals, value = assignment.partition("=")
        if not (key.strip() and equals):
            raise click.BadParameter(f"{assignment!r} is not {option.metavar}, such as {example}")
        values[key.strip()] = value.strip()
    return values


def unique_assignments(
    _context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    """Each has a value, and no name comes twice."""
    found = {}
    for assignment in given:
        name, _, value = (part.strip() for part in assignment.partition("="))
        if not (name and value) or name in found:
            raise click.BadParameter(f"write {assignment!r} as {option.metavar}, once for each name")
        found[name] = value
    return found


def together(*several: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Several options as one decorator."""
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
    _setting_as_option("rules", "What `explain --rules-out` wrote, to lay under a cluster file of any kind."),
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
    "--since", metavar="TIME", help="When the period starts: a date, a duration before its end, or all."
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

source = together(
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
"""The flags that choose a snapshot, named as the arguments of `slotwise.snapshot`.

Without `--from`, the source is the scheduler that is present here. With several or none, the command asks for
`--from`. The queue is present once it has a store, and before that `--from queue` shows the machine as the
queue would find it. Beside HTCondor or the queue, a `/usr/bin/scontrol` counts only with a slurm.conf, a
configless cache, `SLURM_CONF` or `SLURM_CONF_SERVER`. The host of `--ssh` needs only Slurm's commands.

With a history, `--at` stops a replay just after its pass at that time, and the flags from `--cluster` on are
those of `replay`. The time is seconds on the history's clock such as `2d`, Unix seconds, or a date in the
cluster's zone, or else the history's or UTC. Running jobs then end at their limits, and the tasks of array 7
are named `7_0`, `7_1` and so on. `idle_jobs`, closed hours and outages of some cpus are refused, since advice
would not heed them.
"""

history_source = together(
    click.option("--from", "source", metavar="SOURCE", help="In place of HISTORY: slurm, htcondor or queue."),
    click.option(
        "--until", metavar="TIME", help="When the period ends: a date, or a duration before the end."
    ),
    click.option("--ssh", metavar="HOST", help="With slurm: ask on another machine."),
    columns,
)
"""The flags of a command that reads [a history](formats.md#histories).

`--since` and `--until` bound [the period](formats.md#the-period). To read a file that is named `queue`, write
`./queue`.
"""


# Of the queue

ids = click.argument("ids", nargs=-1, metavar="[ID]...")
job_name = click.option("--name", metavar="NAME", help="What status calls the job.")
job_class = click.option("--class", "job_class", metavar="NAME", help="The job's class.")

_EACH_TASK: Final = (
    click.option("--cpus", "-c", type=int, default=1, metavar="N", help="For each task. The default is 1."),
    click.option("--memory", "--mem", metavar="SIZE", help="512M or 4G. A task that uses more is ended."),
    click.option("--gpus", type=int, metavar="N", help="Named in CUDA_VISIBLE_DEVICES. The default is none."),
    click.option("--gpu-memory", metavar="SIZE", help="So much of one card, which it shares with such jobs."),
    click.option(
        "--resource",
        "resources",
        metavar="NAME=N",
        multiple=True,
        callback=partial(assignments, "licenses=1"),
        help="Any other resource of the cluster file. Repeatable.",
    ),
    click.option("--time", "-t", metavar="DURATION", help="Each task's time limit: 90s, 2h or 01:30:00."),
)
_WHOLE_JOB: Final = (
    click.option("--max-running", "-j", type=int, metavar="N", help="Run at most N tasks at once."),
    click.option("--retries", type=int, default=0, metavar="N", help="Run a failed task up to N more times."),
    click.option("--at-most-once", is_flag=True, help="Do not rerun a task that a crash cut short."),
    click.option("--after", multiple=True, metavar="ID,...", help="Start once these jobs have succeeded."),
    click.option("--after-any", multiple=True, metavar="ID,...", help="Start once these jobs have ended."),
    click.option("--max-fails", type=int, metavar="N", help="Start no more tasks once N have failed."),
    click.option(
        "--priority", type=int, default=0, metavar="N", help="Your jobs with a higher one start first."
    ),
    click.option(
        "--on-end", metavar="COMMAND", help="A line for the shell, run here when the job has ended."
    ),
    click.option("--debug", is_flag=True, help="Move the job to its class's debug class."),
    click.option("--account", "-A", metavar="NAME", help="The job's account."),
    click.option(
        "--site", metavar="NAME", help="Run only on this site's pilots, or with `local` only on this machine."
    ),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="PATH",
        help="A file or folder to copy to pilots that do not share this directory. Repeatable.",
    ),
)
job = together(*_EACH_TASK, *_WHOLE_JOB, job_class, job_name)
"""The flags of a job in the queue, named as the options of `Queue.submit`.

- A task that states no `--memory` reserves none, but what it uses counts. When tasks together pass 95% of the
  queue's memory, or the machine has under 5% left, the one that is furthest over what it stated is ended.
  Both margins are at most 1 GB, and pilots have no such guard.
- A bare `--time` is seconds, where `sbatch` reads minutes.
- On a machine with GPUs, a job that asks for none gets a notice, unless it has `--gpus 0`.
- `--retries` may be {queue.server.admission.MOST_RETRIES} at most.
- `--max-fails` cancels the tasks that wait. Running ones go on, and `retry` counts anew.
- `--priority` makes your waiting jobs trade places, so none takes another user's turn. A policy that goes by
  size or time uses it only for ties. A lower job waits until a higher array has started all that it may,
  unless that needs a kind of resource which the lower job does not.
- Jobs with `--gpu-memory` share a card, and their sum never passes its memory. A job that uses 512 MB more
  than it stated is ended if that does not fit beside the others. On a pilot it gets a whole card.
- A task that is lost in a crash runs again without using up `--retries`, but the fifth loss fails it. With
  `--at-most-once`, a task that is lost or preempted fails.
- The line of `--on-end` runs on the queue's machine each time the whole job ends, also if it was cancelled.
  It takes none of the queue's cpus and may last 10 minutes, and a user's lines run four at a time. What it
  leaves in the background is ended with it. After a crash it may run twice. `wait` does not wait for it, and
  `status` tells of one that failed.
- An `--input` is read when a task is given to such a pilot, so an earlier job may write it. In an array, `%a`
  in its path is the task's id. A file that the command names goes along by itself. A task may have
  {queue.transfers.MOST_FILES} files and {queue.transfers.MOST_BYTES:bytes} of inputs, and as much of results.
- `update` replaces all of a job's inputs. An empty `--input` or `--site` takes them away.
"""
files = together(
    click.option("--output", "-o", metavar="PATTERN", help="A file for the output, such as out-%A_%a.txt."),
    click.option("--error", "-e", metavar="PATTERN", help="One for stderr, if not the same."),
)


def typed(arguments: dict[str, Any]) -> dict[str, Any]:
    """Without those that have their defaults because nothing was said."""
    source = click.get_current_context().get_parameter_source
    return {
        name: value for name, value in arguments.items() if source(name) != click.core.ParameterSource.DEFAULT
    }


def open_queue() -> "slotwise.Queue":
    return slotwise.Queue(on_notice=note)
