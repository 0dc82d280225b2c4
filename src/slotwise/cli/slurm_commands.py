"""`slotwise slurm-commands`."""

from shlex import quote

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import note, show_json, show_line


@click.command("slurm-commands")
@click.argument("folder")
@options.json
def slurm_commands(folder: str, json: bool) -> None:
    """Put sbatch, squeue and the rest in a folder.

    With FOLDER on the path, #SBATCH scripts and tools such as Snakemake, submitit and Hydra run
    on this machine's queue unchanged.

    \b
    Example:
      slotwise slurm-commands ~/slurm; export PATH=~/slurm:$PATH; sbatch job.sh
    \f
    [Slurm's commands](slurm-commands.md) lists what they take. No other program of those names is ever
    replaced. They name the Python that wrote them, so run this again if you move Slotwise.
    """
    written = slotwise.slurm_commands(folder)
    if json:
        show_json(written.to_dict())
        return
    for notice in written.notices:
        note(notice)
    show_line(f"Wrote {', '.join(written.commands)} in {written.folder}.")
    if not written.is_on_path:
        show_line(f'To use them: export PATH={quote(written.folder)}:"$PATH"')
