"""What the commands that submit or change jobs share."""

from functools import partial
from typing import Final

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.terminal import note

ids = click.argument("ids", nargs=-1, metavar="[ID]...")
name = click.option("--name", metavar="NAME", help="What status calls the job.")
job_class = click.option("--class", "job_class", metavar="NAME", help="The job's class.")

_EACH_TASK: Final = (
    click.option("--cpus", "-c", type=int, default=1, metavar="N", help="For each task. The default is 1."),
    click.option("--memory", "--mem", metavar="SIZE", help="512M or 4G. A task that uses more is ended."),
    click.option("--gpus", type=int, metavar="N", help="Named in CUDA_VISIBLE_DEVICES. The default is none."),
    click.option(
        "--resource",
        "resources",
        metavar="NAME=N",
        multiple=True,
        callback=partial(options.assignments, "licenses=1"),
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
    click.option("--debug", is_flag=True, help="Move the job to its class's debug class."),
    click.option("--account", "-A", metavar="NAME", help="The job's account."),
)


def job(command: options.Command) -> options.Command:
    """Named as the options of `Queue.submit`."""
    return options.together(*_EACH_TASK, *_WHOLE_JOB, job_class, name)(command)


def open_queue() -> "slotwise.Queue":
    return slotwise.Queue(on_notice=note)
