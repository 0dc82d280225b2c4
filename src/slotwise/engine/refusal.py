"""Why a job can never run, as a value with quantities."""

from dataclasses import dataclass
from typing import Literal

Cause = Literal[
    "unknown partition",
    "unknown reservation",
    "partition rule",
    "not admitted",
    "limit too long",
    "no such node",
    "more than a node has",
    "more than there is",
    "too few nodes",
    "no layout",
    "no gap",
    "no such size",
    "not in class",
    "over a limit",
]


@dataclass(frozen=True)
class Refusal:
    cause: Cause
    subject: str = ""
    """The partition, reservation, resource or requirement in question."""
    asked: int = 0
    available: int = 0
    holder: str = ""
    """Whose limit it is, or whose nodes, if not the whole cluster's. For a partition's rule, the rule."""
