"""Why a job can never run, as values with quantities. `common/refusals.py` puts them into words."""

from typing import Literal, NamedTuple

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
    "under a limit",
    "no association",
    "qos not allowed",
    "no turn",
]


class PartitionRule(NamedTuple):
    """A rule of a partition that a job breaks."""

    kind: Literal["closed", "allows", "denies", "max nodes", "min nodes", "max on a node"]
    subject: str = ""
    """The kind of credential, the resource, or the partition's own words for why it is closed."""
    names: tuple[str, ...] = ()
    bound: int = 0
    asked: int = 0


class LimitHolder(NamedTuple):
    """Whose limit it is. With a measure, it tells one limit from all others."""

    kind: str
    """A credential's, `class cap`, `class size`, `allotment`, `array`, `QOS`, `association` or `license`."""
    name: str = ""
    per: Literal["", "job", "node", "user", "account"] = ""
    """It holds for each of these, and otherwise for all jobs together."""
    member: str = ""
    """That user or account, or an association's user."""
    share: float = 0.0
    """Of a class's cap that is a share of its pool."""
    partition: str = ""
    """Of an association that is for one."""

    def is_slurms(self) -> bool:
        return self.kind in ("QOS", "association")


class Refusal(NamedTuple):
    cause: Cause
    subject: str = ""
    """The partition, reservation, class or resource in question."""
    asked: int = 0
    available: int = 0
    within: Literal["", "partition", "pool"] = ""
    """Whose nodes were counted, if not the whole cluster's."""
    unmet: tuple[tuple[str, str], ...] = ()
    """What no node has together, such as `("feature", "ib")`."""
    rule: PartitionRule | None = None
    holder: LimitHolder | None = None
