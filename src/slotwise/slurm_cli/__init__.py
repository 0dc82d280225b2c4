"""Slurm's commands, as a thin layer over the queue. `slurm.stand_ins` writes the programs that call `run`.

The command NAME is the module NAME, whose `main(arguments)` gives the exit code. It reads its options with
`common.getopt`. An InputError or UnreachableError comes out as `NAME: error: ...`, with exit 1. A module
may name another code for a bad option in `BAD_USAGE`.

A job from sbatch has these keys in `Spec.sbatch`, each only if it was given, unless marked *:

    partition, qos, account, comment, wckey, constraint, reservation, licenses, gres, nice, dependency,
    export, distribution, hint, open-mode, gpus, gpus-per-node, mincpus, ntasks-per-node and its like,
    cpus-per-gpu                            as they were typed
    ntasks, cpus-per-task, gpus-per-task    numbers. The spec's own fields are the whole job's.
    gpu-bind                                also from --tres-bind, as `Resources.gpu_binding`
    mem-per-cpu, mem-per-gpu                in MB
    exclusive, overcommit, no-requeue, wrap empty
    submit-dir *, submit-host *

## Where they differ from Slurm

- Steps have no record, so `scancel 12.0` cannot end one. Their usage counts in `.batch`.
- A step's `--ntasks-per-node` is its number of tasks, even if the job has more.
- A job whose dependency can never be met is cancelled.
- Only a whole array can be held or updated, and `requeuehold` of a task holds the array.
- A requeued job can start at once, and keeps its `Submit` time.
- A time limit ends the job on time, and its owner can raise it.
- `CANCELLED by UID` names the job's owner.
- In `sacct`, tasks that were cancelled before they ran share a line, a task that waits is `PENDING`, and `-X`
  has `TotalCPU`.
- A job that states no memory shows 0, unless the queue has a default.
- An unknown field or user in `squeue` or `sinfo` is an error, with exit 1.
- `SLURM_GPUS_PER_TASK` is set in the script.
- `scontrol show job` has no `LastSchedEval` or `Scheduler`, and gives `NumNodes=1`.
- `--json` and `--yaml` are refused. `sacctmgr` and `sshare` list nothing.
"""

import gc
import io
import os
import sys
from collections.abc import Iterable
from importlib import import_module

from slotwise.common.getopt import UsageError
from slotwise.common.startup import import_msgspec_lightly
from slotwise.errors import InputError, UnreachableError

SLURM_VERSION = "24.11.0"
"""The release whose options and output these follow. Tools choose their flags by it."""
_INTERRUPTED, _CLOSED_PIPE = 130, 141


def run(name: str) -> None:
    """Be that program. It does not return."""
    gc.disable()  # imports make many objects and no garbage
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="surrogateescape")
    import_msgspec_lightly()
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
        for line in str(error).split("\n"):
            say(name, f"error: {line}")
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


def show_usage(call: str, table: str, refused: Iterable[str] = ()) -> int:
    """Of sbatch and srun."""
    import textwrap

    from slotwise.queue.sbatch.options import REFUSED

    taken = sorted(entry.rstrip(":").split("|") for entry in set(table.split()).difference(REFUSED, refused))
    spelt = " ".join("/".join(f"-{'-' * (len(name) > 1)}{name}" for name in names) for names in taken)
    print(f"Usage: {call}", textwrap.fill(spelt, 100, break_on_hyphens=False), sep="\n")
    print("These are as in Slurm, and work on Slotwise's queue. See reference/slurm-commands.md.")
    return 0


def own_folder() -> bytes:
    """That of the program which runs, where the other commands are too."""
    return os.fsencode(os.path.realpath(sys.argv[0])).rpartition(b"/")[0]
