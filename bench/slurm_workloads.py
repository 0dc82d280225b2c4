"""Seeded workloads of sleep jobs for a real Slurm, each with the site that it runs on."""

import random
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

JOBS = 320
ARRIVING = 240
"""The seconds over which jobs arrive. They bring more work than the nodes can do in that time."""
NODES = (*(f"n{number}" for number in range(1, 11)), *(f"g{number}" for number in range(1, 7)))
CORES = 16
HARDWARE = {
    "n[1-4]": "n[1-10]",
    "g[1-2]": "g[1-6]",
    "17001-17004": "17001-17010",
    "17005-17006": "17011-17016",
    "CoresPerSocket=8": f"CoresPerSocket={CORES}",
    "PartitionName=": "#PartitionName=",
    "SchedulerParameters=": "#SchedulerParameters=",
    "PriorityType=": "#PriorityType=",
}
ACCOUNTS = (
    "add account science fairshare=60",
    "add account physics parent=science fairshare=3",
    "add account biology parent=science fairshare=1",
    "add account arts fairshare=40",
    "add qos high priority=100 MaxJobsPerUser=4",
    "add qos low priority=10 UsageFactor=0.5 GrpTRES=cpu=64",
    "add user alice account=physics,arts qos=normal,high,low fairshare=2 priority=10",
    "add user bob account=biology,physics qos=normal,high,low priority=40",
    "add user carol account=arts qos=normal,high,low",
)
OWNERS = ("alice physics",) * 4 + ("bob biology",) * 3 + ("alice arts", "bob physics", "carol arts")


class Job(NamedTuple):
    arrival: float
    user: str
    flags: str
    seconds: int


class Workload(NamedTuple):
    seed: int
    settings: str
    """Lines of slurm.conf."""
    request: Callable | None
    """Draws a job's flags for sbatch."""
    accounts: tuple = ACCOUNTS
    events: tuple = ()
    """What root runs, each after so many seconds."""
    changes: Mapping = MappingProxyType({})
    """To the text of slurm.conf and gres.conf, after those of HARDWARE."""
    nodes: tuple = NODES
    given: tuple = ()
    """Jobs to play in place of drawn ones."""

    def jobs(self):
        return self.given or self._draw()

    def _draw(self):
        dice = random.Random(self.seed)
        for arrival in sorted(dice.uniform(0, ARRIVING) for _ in range(JOBS)):
            user, account = dice.choice(OWNERS).split()
            seconds = round(12 * 7 ** dice.random())
            minutes = (seconds + 10) // 60 + dice.choice((1, 1, 1, 2, 4))
            yield Job(arrival, user, f"-A {account} -t {minutes} {self.request(dice)}", seconds)


def _cpus(dice):
    kind = dice.random()
    if kind < 0.07:
        return f"-N {dice.choice((2, 2, 3, 4))} --ntasks-per-node {dice.choice((8, CORES))}"
    if kind < 0.17:
        return f"-n {dice.choice((2, 4, 8, 12))}"
    return f"-N 1 -c {dice.choice((1, 1, 1, 2, 2, 4, 4, 6, 8, CORES))}"


def _cpus_and_qos(dice):
    return f"{_cpus(dice)} -q {dice.choice(('normal',) * 6 + ('high', 'low'))}"


def _memory_and_gpus(dice):
    if dice.random() < 0.25:
        gpus, memory = dice.choice((1, 1, 1, 2)), dice.choice((8, 16, 30))
        return f"-p gpu -N 1 -c {dice.choice((2, 4, 8))} --gres gpu:{gpus} --mem {memory}G"
    if dice.random() < 0.06:
        return f"-p cpu -N {dice.choice((1, 2, 3))} --exclusive --mem 20G"
    return f"-p cpu -N 1 -c {dice.choice((1, 2, 4, 8))} --mem {dice.choice((1, 2, 4, 8, 12, 24))}G"


def _everything(dice):
    kind = dice.random()
    if kind < 0.45:
        return f"-p cpu {_cpus_and_qos(dice)}"
    if kind < 0.6:
        return f"-p urgent -N 1 -c {dice.choice((1, 2, 4))} --mem-per-cpu {dice.choice((1, 3))}G"
    return _memory_and_gpus(dice)


WORKLOADS = {
    "fifo": Workload(
        1,
        """PriorityType=priority/basic
PartitionName=all Nodes=ALL Default=YES MaxTime=60""",
        _cpus,
    ),
    "fair-share": Workload(
        2,
        """PriorityType=priority/multifactor
PriorityWeightFairshare=10000
PriorityWeightAge=3000
PriorityWeightJobSize=2000
PriorityWeightQOS=2000
PriorityWeightAssoc=500
PriorityMaxAge=5
PriorityDecayHalfLife=3
PriorityCalcPeriod=1
AccountingStorageEnforce=associations,limits,qos
SchedulerParameters=bf_interval=10,bf_resolution=10
PartitionName=all Nodes=ALL Default=YES MaxTime=60""",
        _cpus_and_qos,
    ),
    "gpus": Workload(
        3,
        """PriorityType=priority/multifactor
PriorityWeightAge=1000
PriorityWeightPartition=1000
PriorityWeightTRES=CPU=1000,Mem=2000,GRES/gpu=3000
PriorityMaxAge=10
PriorityCalcPeriod=1
SchedulerParameters=bf_interval=5,bf_resolution=30
PartitionName=cpu Nodes=n[1-10],g[5-6] Default=YES MaxTime=60
PartitionName=gpu Nodes=g[1-6] MaxTime=60 PriorityJobFactor=4""",
        _memory_and_gpus,
    ),
    "mixed": Workload(
        4,
        """PriorityType=priority/multifactor
PriorityWeightFairshare=5000
PriorityWeightAge=5000
PriorityWeightJobSize=1000
PriorityWeightQOS=1000
PriorityFavorSmall=YES
PriorityMaxAge=4
PriorityDecayHalfLife=10
PriorityCalcPeriod=1
AccountingStorageEnforce=associations,limits,qos
SchedulerParameters=bf_interval=15,bf_resolution=20,bf_max_job_test=50,default_queue_depth=30
PartitionName=cpu Nodes=n[1-10] Default=YES MaxTime=60 TRESBillingWeights=CPU=1,Mem=0.25G
PartitionName=urgent Nodes=n[9-10],g[5-6] MaxTime=60 PriorityTier=2
PartitionName=gpu Nodes=g[1-6] MaxTime=60 TRESBillingWeights=CPU=1,GRES/gpu=8""",
        _everything,
        (*ACCOUNTS, "modify account biology set GrpTRES=cpu=72"),
    ),
}
