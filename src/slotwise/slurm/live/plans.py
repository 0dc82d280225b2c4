"""What Slurm does not show of its plan: further tasks, other partitions, and jobs not yet planned."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from slotwise.model.snapshot import Hidden, Snapshot, WaitingJob
from slotwise.slurm.live.config import Config
from slotwise.slurm.scontrol.queue import QueueSurvey, first_release

_DEPTHS: Final = {"bf_max_job_test": 500, "bf_max_job_part": 0, "bf_max_job_user": 0, "bf_max_job_assoc": 0}


def unseen_plans(
    snapshot: Snapshot, config: Config, flagged: frozenset[str], expected: dict[str, int]
) -> Iterator[Hidden]:
    """`flagged` is the nodes in the state PLANNED."""
    members = defaultdict(frozenset, {each.name: each.nodes for each in snapshot.cluster.partitions})
    horizon = snapshot.time + 60 * config.scheduler("bf_window", 1440)
    queue = QueueSurvey(snapshot.waiting, expected, snapshot.time, snapshot.start_delay, horizon)
    if not config.backfills:
        for name in queue.contested:
            what = f"Slurm does not backfill here, so a new job waits behind those in {name}."
            yield Hidden(what, members[name], likely_taken=True)
        return
    for name, jobs in queue.unplanned.items():
        yield Hidden(f"Slurm shows no plan yet for job {jobs[0].id}, which waits in {name}.", members[name])
    if any(0 < config.scheduler(limit, usual) <= queue.eligible for limit, usual in _DEPTHS.items()):
        what = f"With {queue.eligible:,} jobs waiting, Slurm's backfill may not reach a new one."
        yield Hidden(what, frozenset().union(*(members[name] for name in queue.contested)))
    yield from _further_plans(snapshot, config, queue, members, flagged - queue.planned_nodes)


def _further_plans(
    snapshot: Snapshot,
    config: Config,
    queue: QueueSurvey,
    members: dict[str, frozenset[str]],
    unnamed: frozenset[str],
) -> Iterator[Hidden]:
    """`unnamed` is the PLANNED nodes that no job names."""
    for name, jobs in queue.arrays.items():
        what = f"Job {jobs[0].id} is an array, and Slurm shows the plan of only one of its tasks."
        nodes, after = _could_host(jobs, members[name], snapshot), _soonest(jobs, members[name], snapshot)
        depth = config.scheduler("bf_max_job_array_resv", 20)
        fills = sum(min(job.tasks, depth) * len(job.planned_holds) for job in jobs) >= len(nodes)
        taken = nodes if fills else nodes & unnamed
        yield Hidden(what, taken, likely_taken=True, after=after)
        yield Hidden(what, nodes - taken)
        unnamed -= nodes
    for name, jobs in queue.roaming.items():
        what = f"Job {jobs[0].id} waits in several partitions, and Slurm shows its plan in only one."
        nodes = _could_host(jobs, members[name], snapshot)
        is_elsewhere = not all(nodes.issuperset(job.planned_holds) for job in jobs)
        yield Hidden(what, nodes, likely_taken=is_elsewhere, after=_soonest(jobs, nodes, snapshot))
    yield Hidden("Slurm keeps some nodes for a job that it does not name.", unnamed, likely_taken=True)


def _could_host(jobs: list[WaitingJob], names: frozenset[str], snapshot: Snapshot) -> frozenset[str]:
    """Leaves out the nodes that have none of some resource, such as GPUs, that all these jobs need."""
    needed = set.intersection(*(set(job.shapes[0].groups[0].per_task) for job in jobs))
    return names.intersection(node.name for node in snapshot.cluster.nodes if needed <= node.resources.keys())


def _soonest(jobs: list[WaitingJob], nodes: frozenset[str], snapshot: Snapshot) -> int:
    """No plan begins before something is freed. The start that 22.05 shows for an array is its last."""
    times = [job.earliest_start or job.planned_start or 0 for job in jobs]
    times += [each.end for each in snapshot.cluster.reservations if isinstance(each.end, int)]
    times.append(first_release(snapshot.running, nodes))
    resolution = max(snapshot.plan_resolution, 1)
    return 0 if snapshot.unexplained else min(times) // resolution * resolution
