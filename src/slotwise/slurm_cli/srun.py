"""`srun`: within a job it runs a step. Elsewhere it is `slotwise exec` of a job that runs one.

## srun

Outside a job, `srun` submits one and runs it in this terminal. Within a job it runs a step: `--ntasks` copies
of the command, or the programs of `--multi-prog`, each with its `SLURM_PROCID`. If neither the step nor its
job states a number of tasks, the step has as many as fit at its `--cpus-per-task`, or else one. With `ALL` in
`--export`, a variable's current value wins over one that the option lists.

Steps in the background share the job. Each waits until its cpus and GPUs are free of other steps, unless it
has `--overlap`. A step's memory is limited only by its job's. There is no PMI, so `--mpi` is refused for more
than one task: start an MPI program with `mpirun`. A `--jobid` of another job is refused too.
"""

import os
from functools import partial
from typing import Final

from slotwise.common.getopt import getopt
from slotwise.queue.messages import CLUSTER
from slotwise.queue.sbatch.environment import Environment, own_environment
from slotwise.queue.sbatch.options import BAD_OPTION, OF_ANY_JOB, REFUSED, OptionError, Options, cannot_honour
from slotwise.slurm_cli import own_folder, say, show_usage, show_version

BAD_USAGE: Final = BAD_OPTION
_REFUSED: Final = {
    **dict.fromkeys(("prolog:", "epilog:", "task-prolog:", "task-epilog:"), "it runs no prologs or epilogs"),
    "het-group:": "a job has one component",
    "no-allocate|Z": "every step is part of a job",
    "relative|r:": "a job runs on one machine",
}
_OPTIONS: Final = f"""{OF_ANY_JOB} {" ".join(_REFUSED)}
    exact immediate|I:: jobid: kill-on-bad-exit|K:: label|l mpi: multi-prog overlap pty:: unbuffered|u wait|W:
    accel-bind: bcast:: bcast-exclude: compress:: cpu-bind|cpu_bind: disable-status|X msg-timeout:
    preserve-env|E quit-on-interrupt send-libs:: slurmd-debug: threads|T: whole"""
_VARIABLES: Final = {
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_OVERLAP": "overlap",
    "SLURM_OVERCOMMIT": "overcommit",
    "SLURM_OPEN_MODE": "open-mode",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_GPU_BIND": "gpu-bind",
    "SLURM_MPI_TYPE": "mpi",
}
"""The options that they set. A later one wins."""


def main(arguments: list[str]) -> int:
    given, command = getopt(arguments, _OPTIONS, permutes=False)
    options = Options.of(
        [(name, os.environ[each]) for each, name in _VARIABLES.items() if each in os.environ], given
    )
    if "version" in options:
        return show_version()
    if "help" in options or "usage" in options:
        return show_usage("srun [OPTIONS] COMMAND [ARGUMENT...]", _OPTIONS, _REFUSED)
    options.refuse(REFUSED | _REFUSED)
    if not command:
        raise OptionError("No command given to execute.")
    if ":" in command:
        raise cannot_honour("a hetjob", "a job has one component")
    environment = own_environment()
    job = (
        environment.get(b"SLURM_JOB_ID")
        if environment.get(b"SLURM_CLUSTER_NAME") == CLUSTER.encode()
        else None
    )
    if "jobid" in options and os.fsencode(options["jobid"]) != job:
        raise cannot_honour("--jobid", "a step can be started only from within its job")
    if job is None and b"SLOTWISE_CPUS" not in environment:
        return _run_as_job(options, arguments, command, environment)
    from slotwise.slurm_cli.steps import Step

    return Step(options, command, environment).run()


def _run_as_job(options: Options, arguments: list[str], command: list[str], environment: Environment) -> int:
    """The job runs this same call, which is then a step, and sees to the files, directory and variables."""
    from msgspec.structs import replace

    from slotwise.queue.client.attached import run_attached
    from slotwise.queue.client.caller import callers_request, current_directory
    from slotwise.queue.client.session import Session
    from slotwise.queue.home import Home
    from slotwise.queue.requests import Spec
    from slotwise.queue.sbatch.environment import with_commands
    from slotwise.queue.sbatch.job import BatchJob

    options.refuse(
        {"immediate": "it cannot give up on a job that must wait", "test-only": "give it to sbatch"}
    )
    notify = (lambda _: None) if "quiet" in options else partial(say, "srun")
    session = Session(Home.find(), notify)
    words = [own_folder() + b"/srun", *map(os.fsencode, arguments)]
    name = os.fsencode(command[0]).rpartition(b"/")[2].decode(errors="replace")
    environment = with_commands(environment, own_folder()) | {b"SLOTWISE_HOME": bytes(session.home.root)}
    base = callers_request(Spec(words, current_directory(), name), environment, True)
    of_job = Options({name: options[name] for name in options.keys() - {"chdir", "output", "error", "input"}})
    request = BatchJob(of_job, session.ask, notify).request(base)
    request = replace(request, environment=environment)
    return run_attached(session, request, "pty" in options, program="srun")
