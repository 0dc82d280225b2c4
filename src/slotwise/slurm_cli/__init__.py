"""Slurm's commands, as a thin layer over the queue. `install` writes the programs that call `run`.

The command NAME is the module NAME, whose `main(arguments)` gives the exit code. It reads its options with
`common.getopt`. An InputError or UnreachableError comes out as `NAME: error: ...`, with exit 1. A module
may name another code for a bad option in `BAD_USAGE`.

A job from sbatch has these keys in `Spec.sbatch`, each only if it was given, unless marked *:

    partition, qos, account, comment, wckey, constraint, reservation, licenses, gres, nice, dependency
                     as they were typed
    ntasks, ntasks-per-node, ntasks-per-core, ntasks-per-gpu, cpus-per-task, cpus-per-gpu, threads-per-core
                     numbers. `Spec.cpus` is the whole job's.
    gpus, gpus-per-node, gpus-per-task
                     as they were typed. `Spec.gpus` is the whole job's.
    mem-per-cpu, mem-per-gpu
                     in MB. `Spec.memory` is the whole job's.
    exclusive, overcommit, no-requeue, wrap
                     empty
    export           as it was typed
    submit-dir *, submit-host *
"""

import gc
import io
import os
import sys
from importlib import import_module

from slotwise.common.getopt import UsageError
from slotwise.errors import InputError, UnreachableError

COMMANDS = ("sbatch", "srun", "squeue", "sacct", "scancel", "sinfo", "scontrol")
SLURM_VERSION = "24.11.0"
"""The release whose options and output these follow. Tools choose their flags by it."""
_INTERRUPTED, _CLOSED_PIPE = 130, 141


def run(name: str) -> None:
    """Be that program. It does not return."""
    gc.disable()  # imports make many objects and no garbage
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="surrogateescape")
    os._exit(call(name, sys.argv[1:]))


def call(name: str, arguments: list[str]) -> int:
    """The command's exit code."""
    command = import_module(f"{__name__}.{name}")
    gc.enable()
    try:
        try:
            code: int = command.main(arguments)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except UsageError as error:
        say(name, f'{error}\nTry "{name} --help" for more information')
        return getattr(command, "BAD_USAGE", 1)
    except (InputError, UnreachableError) as error:
        say(name, f"error: {error}")
        return getattr(error, "code", 1)
    except BrokenPipeError:
        return _CLOSED_PIPE
    except KeyboardInterrupt:
        return _INTERRUPTED
    return code


def say(name: str, message: str) -> None:
    """On stderr, as Slurm's commands do."""
    if sys.stderr:
        print(f"{name}: {message}", file=sys.stderr, flush=True)


def show_version() -> int:
    print(f"slurm {SLURM_VERSION}")
    return 0
