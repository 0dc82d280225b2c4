"""A pilot's process, as `agent_command` starts it."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import DecodeError, json

from slotwise.pilots.agent.brief import Brief
from slotwise.pilots.agent.line import Errand
from slotwise.pilots.agent.pilot import Pilot
from slotwise.pilots.agent.probe import Probe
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
        return Probe(errand).run() if brief.is_probe else Pilot(brief, tag, errand).run()


if __name__ == "__main__":
    sys.exit(main())
