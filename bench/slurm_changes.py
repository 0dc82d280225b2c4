"""Seeded workloads with caps, holds and drains, each run before and after a change in the number of nodes."""

import random
from typing import NamedTuple

from bench.slurm_sites import SCHEDULING, drain, reserve, resume
from bench.slurm_workloads import CORES, Job, Workload

JOBS = 450
ARRIVING = 360
PACE = 0.2
"""The seconds between the jobs of a burst."""
SETTINGS = f"""{SCHEDULING}AccountingStorageEnforce=associations,limits,qos
PartitionName=all Nodes=ALL Default=YES MaxTime=60"""
ACCOUNTS = (
    "add account physics,biology,arts",
    "add user alice,dave,grace account=physics",
    "add user bob,erin,heidi account=biology",
    "add user carol,frank account=arts",
)
SUBMITTERS = ("alice", "bob") * 3 + ("carol", "dave") * 2 + ("erin", "frank", "grace", "heidi")


class Change(NamedTuple):
    seed: int
    before: int
    """The number of nodes."""
    after: int
    cap: str
    """A command for sacctmgr."""
    events: tuple = ()
    held: tuple = ()
    """The users who submit their jobs held, and release each burst later."""
    chained: tuple = ()
    """The users whose jobs each depend on the third before it in its burst."""

    def workload(self, side):
        count = getattr(self, side)
        nodes = {"n[1-4]": f"n[1-{count}]", "17001-17004": f"17001-{17000 + count}", "NodeName=g": "#"}
        jobs, releases = self._draw()
        names = tuple(f"n{number + 1}" for number in range(count))
        return Workload(
            self.seed, SETTINGS, None, (*ACCOUNTS, self.cap), (*self.events, *releases), nodes, names, jobs
        )

    def _draw(self):
        """The jobs, and the events that release the held ones. Slurm numbers jobs from 1 as they arrive."""
        dice, jobs, releases, bursts = random.Random(self.seed), [], [], []
        while sum(bursts) < JOBS:
            bursts.append(dice.choice((1, 1, 1, 2, 3, 4, 6, 10, 16, 24)))
        gaps = [dice.expovariate(1) for _ in bursts]
        now, pause = 0, (ARRIVING - sum(bursts) * PACE) / sum(gaps)
        for size, gap in zip(bursts, gaps, strict=True):
            user, first, usual = dice.choice(SUBMITTERS), len(jobs) + 1, 14 * 4 ** dice.random()
            wide = size < 4 and dice.random() < 0.2
            shape = f"-N 2 --ntasks-per-node {CORES}" if wide else f"-N 1 -c {dice.choice((1, 2, 4, 4, 8))}"
            flags = f"{shape} -t {dice.choice((2, 2, 3, 5))}{' --hold' * (user in self.held)}"
            for place in range(size):
                chain = f" -d afterany:{first + place - 3}" * (user in self.chained and place >= 3)
                jobs.append(
                    Job(now := now + PACE, user, flags + chain, round(usual * dice.uniform(0.7, 1.3)))
                )
            if user in self.held:
                ids = ",".join(map(str, range(first, first + size)))
                releases.append((now + dice.uniform(20, 70), f"scontrol release {ids}"))
            now += gap * pause
        return tuple(jobs), releases


def _hold(user, since, until):
    """An admin holds those of a user's jobs that are waiting, and releases them later."""
    command = f"sh -c 'squeue -h -t PD -u {user} -o %i | xargs -r -n 100 scontrol {{}}'"
    return (since, command.format("hold")), (until, command.format("release"))


CHANGES = {
    "job-cap": Change(
        51,
        8,
        10,
        "modify qos normal set MaxJobsPerUser=10",
        ((100, drain("n[1-2]")), (230, resume("n[1-2]"))),
    ),
    "cpu-cap": Change(
        72,
        9,
        12,
        "modify account physics set GrpTRES=cpu=72",
        _hold("bob", 170, 240),
        held=("carol",),
        chained=("erin", "frank"),
    ),
    "every-rule": Change(
        60,
        12,
        10,
        "modify qos normal set MaxTRESPerUser=cpu=48",
        (
            (0, reserve("repair", "n[5-6]", 260, 1, "users=root flags=maint")),
            (60, drain("n[1-3]")),
            (170, resume("n[1-3]")),
            *_hold("alice", 200, 260),
        ),
        held=("carol",),
    ),
}
