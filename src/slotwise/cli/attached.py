"""`slotwise exec`."""

import sys
from typing import Any

import click

from slotwise.cli import options
from slotwise.cli.output import as_json, show_json


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@options.job
@options.files
@click.option("--hold", is_flag=True, help="Do not start until released.")
@click.option(
    "--pty/--no-pty", default=None, help="By default it has a terminal if stdin and stdout are one."
)
@click.option("--json", is_flag=True, help="At the end, print the job as one JSON document.")
def exec(command: tuple[str, ...], json: bool, **arguments: Any) -> None:
    """Run a command or a shell in this terminal, with its resources.

    It waits its turn like any job. Its input and output are this command's, and so is its
    exit code. With no COMMAND it is your shell. The job ends with this command.

    \b
    Examples:
      slotwise exec --gpus 1 --time 2h
      slotwise exec --cpus 8 --memory 16G -- make -j8
      zcat reads.gz | slotwise exec -c 4 -- ./align > aligned
    \f
    It always runs on this machine, and says on stderr why it waits. With a terminal of its own, the command
    has your window's size and job control. A pipe, a file or another open descriptor is handed over as it is.
    In the background it gets no input from the terminal. The queue keeps no copy for `logs`.

    The exit code is the command's, or 128 plus the signal that ended it, or 127 if there is no such command.
    If the queue ends the job, the code is never 0 and a line on stderr says why.

    - Ctrl-C cancels a job that waits. A running command gets it, and any INT, QUIT, USR1 or USR2 that is sent
      to `exec`.
    - Without a terminal of its own, Ctrl-Z stops the command until `fg`, and it keeps its resources.
    - A limit or `cancel` sends TERM, or HUP to an interactive shell, and KILL after `queue.grace`.
    - The job ends if `exec` gets TERM, is killed or loses its terminal. A restart of the server does no harm.
    - `retry` of such a job fails at once, since no terminal waits for it.

    `--json` prints [the job](json.md#job), after the command's own output.
    """
    queue = options.open_queue()
    jobs: list[int] = []
    code = queue.exec(command or None, on_submit=jobs.append, **options.typed(arguments))
    if json:
        show_json(as_json(queue.job(jobs[0])))
    sys.exit(code)
