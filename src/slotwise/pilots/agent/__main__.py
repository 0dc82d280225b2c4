"""A pilot's process, as `agent_command` starts it. It runs an `Agent`, or for `pilots check` a `Probe`."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import DecodeError, json

from slotwise.common.event_loop import EventLoop
from slotwise.pilots.agent.environment import GPU_VARIABLES, find_grant
from slotwise.pilots.agent.link import TransportProcess
from slotwise.pilots.agent.pilot import Agent
from slotwise.pilots.agent_args import KEY_FILE, PROBE_PREFIX, AgentArgs, Progress, TransportConfig, say


def main() -> int:
    try:
        args = json.decode(sys.argv[-1], type=AgentArgs)
        tag, key = os.environ["SLOTWISE_PILOT"], Path(os.environ["SLOTWISE_SECRETS"], KEY_FILE).absolute()
    except (DecodeError, KeyError) as error:
        sys.exit(f"slotwise: this pilot was not started by a factory of the same version: {error}")
    place = os.environ.get("_CONDOR_SCRATCH_DIR")
    with TemporaryDirectory(prefix="slotwise-", dir=place, ignore_cleanup_errors=True) as scratch:
        runner = f"{tag}.{os.urandom(4).hex()}"  # a site may run a job twice
        config = TransportConfig(args.route, str(key), runner, scratch, os.getpid())
        return Probe(config).run() if args.is_probe else _work(args, tag, config)


def _work(args: AgentArgs, tag: str, config: TransportConfig) -> int:
    grant = find_grant(args, os.environ)
    if args.gpus and not grant.gpus.ids:
        names = " or ".join(GPU_VARIABLES[:2])
        sys.exit(f"slotwise: this pilot asked for GPUs, but the site names none in {names}")
    return Agent(args, tag, config, grant).run()


class Probe:
    """A pilot that only tries each step of joining the hub once, and says how far it got."""

    def __init__(self, config: TransportConfig) -> None:
        self._loop, self._helpers = EventLoop(), set[int]()
        self._steps = ["imports", "reached", "tls", "joined"]
        self._code: int | None = None
        self._transport = TransportProcess(
            self._loop, self._helpers, config, self._on_progress, lambda _: None, self._on_end
        )

    def run(self) -> int:
        while self._code is None:
            self._loop.turn()
        self._transport.close()
        os.waitpid(self._helpers.pop(), 0)
        return self._code

    def _on_progress(self, progress: Progress) -> None:
        if progress.failure:
            self._fail(progress.failure)
        elif self._code is None:
            say(f"{PROBE_PREFIX} {self._steps.pop(0)}")
            self._code = None if self._steps else 0

    def _on_end(self) -> None:
        self._fail("the process that runs Dask ended")

    def _fail(self, why: str) -> None:
        if self._code is None:
            say(f"{PROBE_PREFIX} failed {self._steps[0]}: {' '.join(why.split())}")
            self._code = 1


if __name__ == "__main__":
    sys.exit(main())
