"""Dependencies between jobs: who waits for whom, and what follows when a job ends.

The queue's server and the replay both keep theirs here. Jobs are plain numbers.
"""

# Compiled by mypyc.

from typing import Final


class Consequences:
    """What the end of one job means for those that waited for it."""

    def __init__(self) -> None:
        self.freed: Final[list[int]] = []
        """They wait for nothing more."""
        self.unsatisfiable: Final[list[int]] = []
        """They needed it to succeed, and so can never run."""


class Dependencies:
    """A table of the jobs that wait for others to end."""

    def __init__(self) -> None:
        self._awaited: Final[dict[int, set[int]]] = {}
        self._dependents: Final[dict[int, dict[int, bool]]] = {}
        """By job, those that wait for it, and whether each needs it to succeed."""

    def add(self, job: int, earlier: int, *, needs_success: bool = False) -> None:
        """Slurm's `afterany`, or with `needs_success` its `afterok`."""
        self._awaited.setdefault(job, set()).add(earlier)
        self._dependents.setdefault(earlier, {})[job] = needs_success

    def is_waiting(self, job: int) -> bool:
        return job in self._awaited

    def awaited_by(self, job: int) -> list[int]:
        """The jobs whose end it still waits for, in rising order."""
        return sorted(self._awaited[job]) if job in self._awaited else []

    def dependents_of(self, job: int) -> set[int]:
        """The jobs that were submitted to run after it, directly or not. Empty once it has ended."""
        found: set[int] = set()
        pending = [job]
        while pending:
            later = set(self._dependents.get(pending.pop(), {})) - found
            pending.extend(later)
            found |= later
        return found

    def end(self, job: int, *, succeeded: bool = True) -> Consequences:
        """Takes a job out of the table. Its dependents are listed in the order in which they were added."""
        consequences = Consequences()
        self._awaited.pop(job, None)
        for later, needs_success in self._dependents.pop(job, {}).items():
            awaited = self._awaited.get(later)
            if awaited is None or job not in awaited:  # it was cancelled while it waited
                continue
            awaited.remove(job)
            if not awaited:
                del self._awaited[later]
            if needs_success and not succeeded:
                consequences.unsatisfiable.append(later)
            elif not awaited:
                consequences.freed.append(later)
        return consequences
