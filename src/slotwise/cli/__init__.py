"""The command line: arguments in, documents or JSON out.

This module has the installed programs' entry points. `app` finds each command in the module of its subject.

## Environment variables

- `SLOTWISE_HOME` is the queue's folder. The default is `/var/lib/slotwise` if a shared queue is there, or
  else `~/.local/state/slotwise`.
- `SLOTWISE_TIMEOUT` is the seconds that a cluster or a site has to answer, which is 60 by default.
- `SLOTWISE_INTERPRETED=1` runs the engine's sources in place of the compiled build.
- `SLURM_CLUSTERS` names the one cluster that Slurm's commands ask. A list, or `all`, is refused. With
  `--ssh`, your value goes before the one on that host.
- `POLARS_MAX_THREADS` is the number of cores that reading, `compare`, `plan` and `tune` use.
- `NO_COLOR` turns colours off.
"""

import gc
import io
import os
import sys
from contextlib import suppress
from importlib import import_module

INTERRUPTED = 130
_APP = "slotwise.cli.app"


def main() -> None:
    _start(_APP)


def showbf() -> None:
    _start(_APP, *([] if sys.argv[1:] == ["--version"] else ["showbf"]))


def provide_glue() -> None:
    _start("slotwise.cli.glue")


def _start(program: str, *command: str) -> None:
    # Imports make many objects and no garbage, so the default threshold only slows the start.
    gc.set_threshold(1_000_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if program == _APP and not command and sys.argv[1:2] == ["submit"]:
            import_module("slotwise.cli.quick_submit").run(sys.argv[2:])
        import_module(program).run([*command, *sys.argv[1:]])
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except SystemExit as exit:
        if not exit.code:
            _leave_at_once()
        raise


def _leave_at_once() -> None:
    """All files are closed by now, and taking Polars apart would cost another 15 ms."""
    with suppress(OSError):  # the usual way out then reports it
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)
