"""The command line: arguments in, tables or JSON out."""

import gc
import io
import sys
from importlib import import_module

INTERRUPTED = 130


def main() -> None:
    _start("slotwise.cli.app")


def showbf() -> None:
    _start("slotwise.cli.app", *([] if sys.argv[1:] == ["--version"] else ["showbf"]))


def provide_glue() -> None:
    _start("slotwise.cli.provider")


def _start(program: str, *command: str) -> None:
    # Imports make many objects and no garbage, so the default threshold only slows the start.
    gc.set_threshold(1_000_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        import_module(program).run([*command, *sys.argv[1:]])
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # spares the collections at exit
