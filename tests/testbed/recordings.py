"""A stand-in for scontrol that serves recorded output."""

import os
import shlex

from slotwise.slurm.live import QUERIES


def serve(recording, folder, before=""):
    """Writes the program, which first runs the shell text `before`. Returns a PATH that finds it."""
    cases = [
        f'"{command}") exec cat {shlex.quote(str(recording / name))} ;;' for name, command in QUERIES.items()
    ]
    folder.mkdir(exist_ok=True)
    program = folder / "scontrol"
    program.write_text(
        "\n".join(["#!/bin/sh", before, 'case "scontrol $*" in', *cases, "esac", "exit 1", ""])
    )
    program.chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"
