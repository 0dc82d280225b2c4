"""What a factory needs of a batch system. Each call is one round trip, and may raise UnreachableError.

A query that fails never passes for an empty queue. After a failed `submit`, the jobs may or may not exist,
unless the error is a `Refused`.
"""

from typing import Literal, Protocol

from msgspec import Struct

from slotwise.errors import UnreachableError
from slotwise.model.snapshot import Snapshot

Ending = Literal["completed", "failed", "cancelled", "timeout", "preempted", "node lost"]
JobState = Literal["queued", "running", "held", "unknown"] | Ending


class Refused(UnreachableError):
    """The site said no, or was never asked: none of the jobs exists."""


class Size(Struct, frozen=True, order=True):
    """Of a pilot, or of a hole for one, on one node."""

    cpus: int
    seconds: int
    memory: int = 0
    """MB. 0 leaves it to the site."""
    gpus: int = 0


class Submission(Struct, frozen=True):
    tags: list[str]
    """One job for each. A tag is `FACTORY-NUMBER`, of letters and digits, and the numbers are consecutive."""
    size: Size
    script: str
    """For /bin/sh. It finds its tag in $SLOTWISE_PILOT, and the secrets in the folder $SLOTWISE_SECRETS."""
    secrets: dict[str, bytes] = {}
    """Files that only the user may read, and that no command line or job attribute holds."""
    avoid: frozenset[str] = frozenset()
    """Hosts."""


class BatchJob(Struct, frozen=True):
    tag: str
    id: str
    state: JobState
    """An `Ending` only on the site's own word."""
    host: str = ""
    start: int | None = None
    end: int | None = None
    reason: str = ""


class BatchSystem(Protocol):
    """It is made for one factory, and sees and touches only the jobs that bear that factory's tags."""

    def submit(self, submission: Submission) -> dict[str, str]:
        """The ids, by tag."""

    def jobs(self) -> list[BatchJob]:
        """With those that ended lately, as far as the site still tells."""

    def absent(self, tags: list[str]) -> set[str]:
        """Those that a second source, beside `jobs`, positively shows not to be there. It changes nothing."""

    def cancel(self, tags: list[str], only_queued: bool = False) -> None:
        """At most MOST_CANCELLED. With `only_queued`, one that has started meanwhile is spared.

        Queued ones are cancelled even if `jobs` leaves them out.
        """

    def output(self, tags: list[str]) -> dict[str, str]:
        """The end of what each printed. It then deletes their files."""

    def snapshot(self) -> Snapshot | None:
        """None where the site's nodes cannot be seen, as behind a grid resource."""

    def close(self, clean: bool = False) -> list[str]:
        """With `clean`, also remove its own files from the site. It returns the folders that hold others."""


MOST_CANCELLED = 100
