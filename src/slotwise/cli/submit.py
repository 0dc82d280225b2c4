"""`slotwise submit` and `reserve`. Scripts call them in loops, so they import as little as they can."""

import sys
from typing import Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import as_json, show_json, show_line


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[--] COMMAND...")
@click.option("--array", "-a", metavar="IDS", help="A task for each id: 1-100, 1-100:2, 1,5,9-12 or 1-100%4.")
@options.job
@options.files
@click.option("--hold", is_flag=True, help="Do not start until released.")
@click.option("--wait", is_flag=True, help="Return when the job has ended, with exit 1 unless it succeeded.")
@options.json
def submit(command: tuple[str, ...], wait: bool, json: bool, **arguments: Any) -> None:
    """Queue a command, and print the job's id.

    It runs in this directory and environment, with no shell. A task sees SLOTWISE_JOB_ID,
    SLOTWISE_TASK_ID and SLOTWISE_ATTEMPT.

    \b
    Examples:
      slotwise submit -- python train.py
      slotwise submit --gpus 1 --time 2h --after 12 -- python evaluate.py
      slotwise submit --array 1-1000 -j 8 -- sh -c 'gzip part$SLOTWISE_TASK_ID'
    \f
    Flags end where the command begins. For pipes and variables, submit `sh -c '...'`.

    `--output` and `--error` take [Slurm's patterns](slurm-commands.md#patterns), and an array's must name the
    task. Without `--error`, both streams go to one file. Missing folders are made, and a file that cannot be
    opened fails the task with exit 1. `logs` reads such a file, and `forget` leaves it.

    A shell script that is named by its path, as in `./job.sh`, runs with the text that it had when it was
    submitted. Where no private copy would keep its `$0` and `BASH_SOURCE` right, a hidden copy lies beside it
    while it runs, or it runs in place and the task fails if it is edited meanwhile. `retry` takes the file as
    it is by then, unless other tasks of the job still wait. Any other program, and `bash job.sh`, is read
    when it starts. A script's [#SBATCH lines](slurm-commands.md#slotwise-submit-of-a-batch-script) are
    honoured.

    An array may have {queue.requests.MOST_TASKS} tasks, a command with its environment
    {queue.server.admission.LARGEST_PROGRAM:bytes}, and a job with its lines
    {queue.requests.LARGEST_REQUEST:bytes}. The queue holds {queue.server.admission.MOST_OPEN_JOBS} open jobs,
    where an array is one. A user may have {queue.server.daemon.MOST_CONNECTIONS} commands talking to the
    server.

    `--json` prints [the job](json.md#job).
    """
    queue = options.open_queue()
    _announce(queue, queue.submit(command, **options.typed(arguments)), json, wait)


@click.command()
@click.option("--time", "-t", metavar="DURATION", help="How long to hold it. By default, as long as you may.")
@click.option("--memory", "--mem", metavar="SIZE", help="The machine must have this much.")
@options.job_class
@options.job_name
@click.option("--wait", is_flag=True, help="Return when the machine is held.")
@options.json
def reserve(wait: bool, json: bool, **arguments: Any) -> None:
    """Hold the whole machine, and print the hold's id.

    The hold waits its turn like a job. No job then starts until it is cancelled or its time is up.

    \b
    Example:
      id=$(slotwise reserve --time 1h --wait); ./benchmark; slotwise cancel $id
    \f
    Without `--class`, it is in the default class for reservations. In a shared queue, a user other than root
    may have one reservation, within `queue.max_reserve`.

    `--json` prints [the job](json.md#job).
    """
    queue = options.open_queue()
    _announce(queue, queue.reserve(**arguments), json, wait, started=True)


def _announce(queue: "slotwise.Queue", job: int, json: bool, wait: bool, started: bool = False) -> None:
    code = 0
    if not json:
        show_line(str(job))
    if wait:
        from slotwise.cli.following import Waiter

        code = Waiter(queue).wait([job], started=started)
    if json:
        show_json(as_json(queue.job(job)))
    sys.exit(code)
