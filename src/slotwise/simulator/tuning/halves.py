"""Cuts a history in two by its count of jobs, in submit order."""

from dataclasses import replace
from typing import Final, NamedTuple

from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.simulator.arrivals import in_submit_order

FEWEST_JOBS: Final = 2


class Split(NamedTuple):
    earlier_jobs: int
    later_jobs: int
    """These two count the records that were read, of which the cluster may yet refuse some."""
    first_later_job: str
    time: int
    """When that job was submitted, in Unix seconds."""


class Halves(NamedTuple):
    earlier: History
    later: History
    """It begins on an empty cluster, and an odd job goes to it."""

    @property
    def split(self) -> Split:
        earlier, later = self.earlier.jobs, self.later.jobs
        return Split(len(earlier), len(later), str(later["job_id"][0]), later["submit"][0] + self.later.epoch)


def halve(history: History) -> Halves:
    """Jobs from before the history's opening stay with the earlier half, and do not count."""
    whole = replace(in_submit_order(history), may_be_cut=False)
    jobs = whole.jobs
    carried = 0 if whole.since is None else int((jobs["submit"] < whole.since).sum())
    if (count := len(jobs) - carried) < FEWEST_JOBS:
        problem = f"tuning needs jobs to search on and later ones to test on, and there are {count} in all"
        raise InputError(problem, history.source or None)
    cut = carried + count // 2
    return Halves(replace(whole, jobs=jobs.head(cut)), replace(whole, jobs=jobs.slice(cut), since=None))
