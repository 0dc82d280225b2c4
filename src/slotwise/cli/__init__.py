"""The command line: arguments in, tables or JSON out."""

import gc
import io
import sys

INTERRUPTED = 130


def main() -> None:
    # Imports make many objects and no garbage, so the default threshold only slows the start.
    gc.set_threshold(1_000_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from slotwise.cli.app import run

        run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # spares the collections at exit
