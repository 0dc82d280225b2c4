"""`slotwise.slurm_commands`."""

from os import PathLike

from slotwise.slurm_cli.install import SlurmCommands, install


def slurm_commands(folder: str | PathLike[str]) -> SlurmCommands:
    """Write sbatch, srun, squeue, sacct, scancel, sinfo and scontrol there, as programs that use the queue.

    Raises InputError, and writes nothing, if another program there has one of those names.
    """
    return install(folder)
