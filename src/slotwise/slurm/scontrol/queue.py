"""One walk over Slurm's waiting jobs, for the signs that its plan holds more than it shows."""

from typing import Final

from mypy_extensions import i64

from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import RunningJob, WaitingJob

_QUEUEING: Final = frozenset(["", "Priority", "Resources", "BeginTime"])
"""The reasons of a job that only waits its turn."""


class QueueSurvey:
    def __init__(
        self, waiting: list[WaitingJob], expected: dict[str, int], now: i64, turn: i64, horizon: i64
    ) -> None:
        """The scheduler comes round every `turn` seconds, and plans as far as the time `horizon`."""
        self.eligible = 0
        self.planned_nodes: set[str] = set()
        # Each of these has the jobs of its kind by partition.
        self.contested: dict[str, list[WaitingJob]] = {}
        self.unplanned: dict[str, list[WaitingJob]] = {}
        self.arrays: dict[str, list[WaitingJob]] = {}
        self.roaming: dict[str, list[WaitingJob]] = {}
        for job in waiting:
            if job.planned_start is not None:
                self._note_plan(job)
            elif job.state != "idle" and not (job.state == "deferred" and job.earliest_start <= now + turn):
                continue
            elif job.submit >= now - turn or (job.reason in _QUEUEING and expected.get(job.id, 0) < horizon):
                _note(self.unplanned, job)
            self.eligible += 1
            _note(self.contested, job)

    def _note_plan(self, job: WaitingJob) -> None:
        self.planned_nodes.update(job.planned_holds)
        if job.tasks > 1:
            _note(self.arrays, job)
        if len(job.shapes) > 1:
            _note(self.roaming, job)


def _note(by_partition: dict[str, list[WaitingJob]], job: WaitingJob) -> None:
    for shape in job.shapes:
        jobs = by_partition.get(shape.scope.partition)
        if jobs is None:
            jobs = by_partition[shape.scope.partition] = []
        jobs.append(job)


def first_release(running: list[RunningJob], nodes: frozenset[str]) -> int:
    """When the first job on any of these nodes is due to end."""
    first: int = FOREVER
    for job in running:
        if job.end is not None and job.end < first and not nodes.isdisjoint(job.holds):
            first = job.end
    return first


def held_outside(running: list[RunningJob], partition: str) -> set[str]:
    """The nodes on which jobs of other partitions run."""
    return {node for job in running if job.partition != partition for node in job.holds}
