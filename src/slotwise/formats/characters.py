"""The bytes that the scanners look for."""

# Compiled by mypyc.

from typing import Final

LINE_FEED: Final = 10
SPACE: Final = 32
"""This and every byte below it counts as white space."""
QUOTE: Final = 34
MINUS: Final = 45
POINT: Final = 46
ZERO: Final = 48
SEMICOLON: Final = 59
