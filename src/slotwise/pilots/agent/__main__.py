"""A pilot's process, as `agent_command` starts it."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import DecodeError, json
from msgspec.structs import replace

from slotwise.pilots.agent.brief import Brief, say
from slotwise.pilots.agent.gpus import VARIABLES
from slotwise.pilots.agent.grant import find_grant
from slotwise.pilots.agent.line import Errand
from slotwise.pilots.agent.pilot import Pilot
from slotwise.pilots.agent.probe import Probe
from slotwise.pilots.agent.task_files import TaskFiles
from slotwise.pilots.keys import KEY_FILE


def main() -> int:
    try:
        brief = json.decode(sys.argv[-1], type=Brief)
        tag, key = os.environ["SLOTWISE_PILOT"], Path(os.environ["SLOTWISE_SECRETS"], KEY_FILE).absolute()
    except (DecodeError, KeyError) as error:
        sys.exit(f"slotwise: this pilot was not started by a factory of the same version: {error}")
    place = os.environ.get("_CONDOR_SCRATCH_DIR")
    with TemporaryDirectory(prefix="slotwise-", dir=place, ignore_cleanup_errors=True) as scratch:
        runner = f"{tag}.{os.urandom(4).hex()}"  # a site may run a job twice
        errand = Errand(brief.address, str(key), runner, scratch, os.getpid())
        return Probe(errand).run() if brief.is_probe else _work(brief, tag, errand)


def _work(brief: Brief, tag: str, errand: Errand) -> int:
    grant = find_grant(brief, os.environ)
    if brief.gpus and not grant.gpus.ids:
        sys.exit(
            f"slotwise: this pilot asked for GPUs, but the site names none in {' or '.join(VARIABLES[:2])}"
        )
    if brief.shared_files:
        return Pilot(brief, tag, errand, grant).run()
    files = TaskFiles.make(brief.folder, errand.runner, os.environ)
    try:
        return Pilot(brief, tag, replace(errand, files=str(files.root)), grant).run()
    finally:
        if files.remove_empty():
            say(f"slotwise: files that tasks wrote are kept in {files.root}")


if __name__ == "__main__":
    sys.exit(main())
