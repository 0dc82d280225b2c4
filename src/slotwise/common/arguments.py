"""Checks of the API's arguments. A message names the flag, since the command line passes them on."""

from collections.abc import Callable
from typing import Any, Final

from slotwise.errors import InputError

MOST_ON_A_NODE: Final = 1 << 32
"""So that a job's total fits the engine's integers."""


def parsed(flag: str, value: Any, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"--{flag}: {error}") from None


def number(flag: str, value: int, least: int, most: int = MOST_ON_A_NODE) -> int:
    if not (isinstance(value, int) and least <= value <= most):
        raise InputError(f"--{flag} must be a whole number from {least} to {most:,}, not {value!r}")
    return value
