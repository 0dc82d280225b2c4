"""The usual `slotwise submit` without Click, which takes a quarter of its time to load.

Any other flag, and any mistake, is left to the command in `submit.py`, which words it.
"""

import os
import sys
from typing import Any, Final

from slotwise.common.getopt import getopt
from slotwise.common.startup import import_msgspec_lightly
from slotwise.common.text import printable
from slotwise.compiled import Guard
from slotwise.errors import InputError, UnreachableError

TEXTS: Final = (
    "account|A: array|a: class: error|e: gpu-memory: memory|mem: name: on-end: output|o: site: time|t:"
)
NUMBERS: Final = "cpus|c: gpus: max-fails: max-running|j: priority: retries:"
LISTS: Final = "after: after-any: input:"
SWITCHES: Final = "at-most-once debug hold"
_UNREACHABLE: Final = 3


def run(arguments: list[str]) -> None:
    """Returns only if it has done nothing."""
    Guard.prefers_sources = True
    import_msgspec_lightly()
    from slotwise.queue.client.session import Session
    from slotwise.queue.client.submit import submit_command
    from slotwise.queue.home import Home

    notices: list[str] = []
    try:
        options, command = parse(arguments)
        job = submit_command(
            Session(Home.find(), notices.append), command, options.pop("array", None), options
        )
    except (InputError, MemoryError):
        return
    except UnreachableError as error:
        print(printable(f"slotwise: {error}"), file=sys.stderr)
        sys.exit(_UNREACHABLE)
    for notice in notices:
        print(printable(f"note: {notice}"), file=sys.stderr)
    try:
        os.write(1, b"%d\n" % job)
    except OSError:
        _announce_slowly(job)
    sys.exit(0)


def parse(arguments: list[str]) -> tuple[Any, list[str]]:
    """The options as Click would give them, and the command. Raises InputError if it cannot be sure."""
    table = f"{TEXTS} {NUMBERS} {LISTS} {SWITCHES}"
    given, command = getopt(arguments, table, permutes=False)
    spelt = {"--", *(f"--{name}" for name in table.replace(":", "").replace("|", " ").split())}
    flags = (word for word in arguments[: len(arguments) - len(command)] if word.startswith("--"))
    if any(flag.partition("=")[0] not in spelt for flag in flags):
        raise InputError("a flag is abbreviated")
    options: dict[str, Any] = {}
    for name, text in given:
        key = {"class": "job_class", "input": "inputs"}.get(name, name.replace("-", "_"))
        if not _is_in(NUMBERS, name):
            options[key] = _is_in(SWITCHES, name) or (
                (*options.get(key, ()), text) if _is_in(LISTS, name) else text
            )
        elif text.removeprefix("-").isdecimal() and len(text) < 20:
            options[key] = int(text)
        else:
            raise InputError("that is no number")
    return options, command


def _announce_slowly(job: int) -> None:
    """As any command does when its stdout is closed, full or busy."""
    import click

    from slotwise.cli.output import exit_codes, show_line

    try:
        with exit_codes(click.Context(click.Command("submit")), "slotwise"):
            show_line(str(job))
    except click.exceptions.Exit as exit:
        sys.exit(exit.exit_code)


def _is_in(table: str, name: str) -> bool:
    return any(entry.rstrip(":").partition("|")[0] == name for entry in table.split())
