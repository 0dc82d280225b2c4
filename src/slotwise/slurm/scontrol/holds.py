"""Makes the jobs' holds add up to what each node says is in use.

A job's record gives only its totals, while a node's are exact and were read later.
"""

from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import RunningJob


def reconcile(
    running: list[RunningJob], in_use: dict[str, dict[str, int]], all_shown: bool
) -> dict[str, dict[str, int]]:
    """Corrects the holds, and returns by node what no job explains."""
    tenants: dict[str, list[RunningJob]] = {}
    for job in running:
        for node in job.holds:
            if node in tenants:
                tenants[node].append(job)
            else:
                tenants[node] = [job]
    for node, jobs in tenants.items():
        if node not in in_use:
            for job in jobs:
                del job.holds[node]
    unexplained: dict[str, dict[str, int]] = {}
    for node, used in in_use.items():
        if rest := _settle(node, tenants.get(node, []), used, all_shown):
            unexplained[node] = rest
    return unexplained


def _settle(node: str, jobs: list[RunningJob], used: dict[str, int], all_shown: bool) -> dict[str, int]:
    excess = {name: -amount for name, amount in used.items()}
    for job in jobs:
        for name, amount in job.holds[node].items():
            excess[name] = excess.get(name, 0) + amount
    rest: dict[str, int] = {}
    for name, amount in excess.items():
        if amount > 0:
            _take_back(node, jobs, name, amount)
        elif amount < 0 and jobs and all_shown and _may_be_theirs(name, jobs):
            _change(_last_to_end(node, jobs, name), node, name, -amount)
        elif amount < 0:
            rest[name] = -amount
    return rest


def _may_be_theirs(resource: str, jobs: list[RunningJob]) -> bool:
    """A job on one node states its cpus exactly, so any more belong to a job that was not listed."""
    return resource != CPUS or any(len(job.holds) > 1 for job in jobs)


def _take_back(node: str, jobs: list[RunningJob], resource: str, excess: int) -> None:
    """From those whose shares are guesses first, and then from those that end soonest."""
    for job in sorted(jobs, key=lambda job: (len(job.holds) == 1, _end(job))):
        if amount := min(excess, job.holds[node].get(resource, 0)):
            _change(job, node, resource, -amount)
            excess -= amount


def _last_to_end(node: str, jobs: list[RunningJob], resource: str) -> RunningJob:
    kind = resource.partition(":")[0]
    return max([job for job in jobs if kind in job.holds[node]] or jobs, key=_end)


def _end(job: RunningJob) -> int:
    return FOREVER if job.end is None else job.end


def _change(job: RunningJob, node: str, resource: str, amount: int) -> None:
    held = job.holds[node] = job.holds[node].copy()  # jobs share these
    held[resource] = held.get(resource, 0) + amount
    if not held[resource]:
        del held[resource]
