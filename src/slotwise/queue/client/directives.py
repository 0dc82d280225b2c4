"""`slotwise submit` of a script with #SBATCH lines, which hold wherever its own flags say nothing.

## slotwise submit of a batch script

`slotwise submit ./job.sh` and `Queue.submit` honour the script's `#SBATCH` lines. The script may also follow
`env NAME=VALUE`, a shell with its flags, or `python`, but the job then runs the file as it is when it starts.
The flags of `submit` win, and `SBATCH_*` variables are not read. The job has Slurm's variables, and
Slotwise's commands on its path from `~/.cache/slotwise`. The queue keeps its output unless a line or a flag
names a file.
"""

import os
import sys
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from slotwise.common.getopt import UsageError
from slotwise.errors import InputError
from slotwise.queue.client.session import Session
from slotwise.queue.requests import Submit, as_text
from slotwise.queue.sbatch.environment import job_environment, with_commands
from slotwise.queue.sbatch.job import BatchJob
from slotwise.queue.sbatch.options import OptionError, Options
from slotwise.queue.sbatch.script import check_script, directives, refuse_other_directives

_OF_SBATCH_ITSELF: Final = {
    "test-only": "give it to sbatch",
    "wait": "write slotwise submit --wait",
}


def with_directives(
    session: Session, request: Submit, place: int, text: bytes, stated: Collection[str]
) -> Submit:
    """The script has this `text`, and this `place` in the command. `stated` are the fields that flags set."""
    own, name = request.spec, os.fsdecode(request.spec.command[place])
    try:
        if not (options := Options.of(directives(text, name))):
            return request
        check_script(text if text.startswith(b"#!") else b"#!/bin/sh\n" + text)
        refuse_other_directives(text, has_own=True)
        options.refuse({"test-only": _OF_SBATCH_ITSELF["test-only"]})
        cpus, gpus = (getattr(own, field) if field in stated else None for field in ("cpus", "gpus"))
        laid = BatchJob(options, session.ask, session.on_notice).request(request, cpus, gpus)
        environment = job_environment(options, request.environment)
    except (OptionError, UsageError) as error:
        raise InputError(f"in its #SBATCH lines: {' '.join(str(error).splitlines())}", name) from None
    if "wait" in options:
        session.on_notice(f"#SBATCH --wait has no effect here; {_OF_SBATCH_ITSELF['wait']}.")
    spec = replace(laid.spec, **{field: getattr(own, field) for field in stated if field != "files"})
    output, error_file = own.files.output or spec.files.output, own.files.error or spec.files.error
    command = list(own.command)
    if spec.directory != own.directory and (place or b"/" in command[0]):
        command[place] = bytes(Path(os.fsdecode(own.directory), name))
    spec = replace(
        spec,
        command=command,
        name=spec.name or as_text(Path(name).name),
        resources=laid.spec.resources | own.resources,
        at_most_once=spec.at_most_once and not (own.retries and not own.at_most_once),
        files=replace(spec.files, output=output, error=error_file),
        script=b"" if place else text,
    )
    try:
        environment = with_commands(environment, _own_commands(), text)
    except InputError as error:
        session.on_notice(f"The job will not have Slotwise's srun and the rest. {error}")
    return replace(laid, spec=spec, environment=environment)


def _own_commands() -> bytes:
    """A folder of them for this job's path alone. Another Slurm's would take its id for one of their own."""
    from slotwise.slurm.stand_ins import write_stand_ins

    cache = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    folder = Path(
        cache, "slotwise", f"slurm-commands-{zlib.crc32(os.fsencode(sys.executable)):08x}"
    ).absolute()
    write_stand_ins(folder)
    return bytes(folder)
