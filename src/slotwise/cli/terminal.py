"""Writes to the terminal. Text that came from users is shown, never obeyed."""

import json
import os
import sys
from typing import Any

from slotwise.errors import InputError


def printable(text: str) -> str:
    """With control characters spelt out, so that they cannot move the cursor or forge a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show_json(document: dict[str, Any]) -> None:
    for notice in document.get("notices", ()):
        warn(f"note: {notice}")
    show_text(json.dumps(document, indent=2, allow_nan=False) + "\n")


def show_text(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"cannot write the output: {error.strerror}") from None
