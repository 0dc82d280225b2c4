"""Seeded workloads with what production sites have: preemption, outages, reservations and time limits."""

from bench.slurm_workloads import ACCOUNTS, CORES, Workload

SCHEDULING = """PriorityType=priority/multifactor
PriorityWeightAge=5000
PriorityMaxAge=10
PriorityCalcPeriod=1
AuthInfo=cred_expire=20
SchedulerParameters=bf_interval=10,bf_resolution=10
"""
TWO_MODELS = {
    "NodeName=g[1-6] NodeHostname=head NodeAddr=127.0.0.1 Port=[17011-17016]": (
        f"NodeName=g[4-6] NodeHostname=head NodeAddr=127.0.0.1 Port=[17014-17016] CoresPerSocket={CORES}"
        " RealMemory=64000 Gres=gpu:v100:2\nNodeName=g[1-3] NodeHostname=head NodeAddr=127.0.0.1"
        " Port=[17011-17013]"
    ),
    "NodeName=g[1-6] Name=gpu": (
        "NodeName=g[4-6] Name=gpu Type=v100 File=/run/fakegpu[0-1]\nNodeName=g[1-3] Name=gpu"
    ),
}
MORE_TRES = "AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/gpu:v100,license/solver\nLicenses=solver:6\n"
TYPED_LIMIT = (0, "sacctmgr -i modify qos normal set MaxTRESPerUser=gres/gpu:a100=3")
"""The database knows a model of GPU only once the controller has started."""


def _size(dice):
    if dice.random() < 0.08:
        return f"-N {dice.choice((2, 2, 3))} --ntasks-per-node {CORES}"
    return f"-N 1 -c {dice.choice((1, 2, 2, 4, 4, 8, 8, CORES))}"


def _one_of(*choices):
    """Draws a size, and flags to go with it."""
    return lambda dice: f"{dice.choice(choices)} {_size(dice)}"


def _gpu_job(dice):
    model = dice.choice(("a100:", "a100:", "v100:", ""))
    return f"-p gpu -N 1 -c {dice.choice((2, 4))} --gres gpu:{model}{dice.choice((1, 1, 2))}"


def _limited(dice):
    if dice.random() < 0.25:
        return _gpu_job(dice)
    return f"-p cpu {'-L solver:2' * (dice.random() < 0.1)} {_size(dice)}"


def _production(dice):
    kind = dice.random()
    if kind < 0.2:
        return _gpu_job(dice)
    return f"-p scavenger -q low {_size(dice)}" if kind < 0.4 else f"-p cpu {_size(dice)}"


def drain(nodes, state="drain"):
    return f"scontrol update nodename={nodes} state={state} reason=test"


def resume(nodes):
    return f"scontrol update nodename={nodes} state=resume"


def reserve(name, nodes, seconds, minutes, flags):
    return (
        f"scontrol create reservation ReservationName={name} nodes={nodes} starttime=now+{seconds}"
        f" duration={minutes} {flags}"
    )


SITES = {
    "preempt-partition": Workload(
        11,
        f"""{SCHEDULING}PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=general Nodes=ALL Default=YES MaxTime=60 PriorityTier=1
PartitionName=owner Nodes=n[1-7] MaxTime=60 PriorityTier=2 PreemptMode=OFF""",
        _one_of(*["-p general"] * 7, *["-p owner"] * 3),
    ),
    "preempt-qos": Workload(
        12,
        f"""{SCHEDULING}PriorityWeightQOS=10000
PreemptType=preempt/qos
PreemptMode=REQUEUE
AccountingStorageEnforce=associations,limits,qos
PartitionName=left Nodes=n[1-8] Default=YES MaxTime=60
PartitionName=right Nodes=n[9-10],g[1-6] MaxTime=60""",
        _one_of(*(f"-p {p} -q {q}" for p in ("left", "right") for q in ("normal",) * 4 + ("high", "low"))),
        (
            *ACCOUNTS,
            "modify qos high set Preempt=normal,low MaxJobsPerUser=-1",
            "modify qos normal set Priority=50 PreemptExemptTime=00:00:20",
            "modify qos low set PreemptMode=cancel GraceTime=10 GrpTRES=cpu=-1",
        ),
    ),
    "suspend": Workload(
        13,
        f"""{SCHEDULING}PreemptType=preempt/partition_prio
PreemptMode=SUSPEND,GANG
PartitionName=general Nodes=ALL Default=YES MaxTime=60 PriorityTier=1 OverSubscribe=FORCE:1
PartitionName=owner Nodes=n[1-7] MaxTime=60 PriorityTier=2 OverSubscribe=FORCE:1 PreemptMode=OFF""",
        _one_of(*["-p general --mem 1G"] * 7, *["-p owner --mem 1G"] * 3),
    ),
    "outages": Workload(
        14,
        f"""{SCHEDULING}ReturnToService=0
PartitionName=left Nodes=n[1-8] Default=YES MaxTime=60
PartitionName=right Nodes=n[9-10],g[1-6] MaxTime=60""",
        _one_of("-p left", "-p right"),
        events=(
            (0, reserve("course", "g[5-6]", 120, 2, "users=root")),
            (0, reserve("repair", "n[7-8]", 200, 1, "users=root flags=maint")),
            (30, drain("n[1-2]")),
            (70, drain("n9", "down")),
            (140, resume("n9")),
            (170, resume("n[1-2]")),
            (220, drain("g1")),
            (300, resume("g1")),
        ),
    ),
    "limits": Workload(
        15,
        f"""{SCHEDULING}{MORE_TRES}AccountingStorageEnforce=associations,limits,qos
PartitionName=cpu Nodes=n[1-10],g[5-6] Default=YES MaxTime=60
PartitionName=gpu Nodes=g[1-6] MaxTime=60""",
        _limited,
        (
            *ACCOUNTS,
            "modify account physics set GrpTRESRunMins=cpu=200",
            "modify qos normal set MaxJobsAccruePerUser=15",
        ),
        events=(TYPED_LIMIT,),
        changes=TWO_MODELS,
    ),
    "production": Workload(
        16,
        f"""{SCHEDULING}{MORE_TRES}PriorityWeightFairshare=2000
PriorityDecayHalfLife=10
ReturnToService=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
AccountingStorageEnforce=associations,limits,qos
PartitionName=cpu Nodes=n[1-10] Default=YES MaxTime=60 PriorityTier=2 PreemptMode=OFF
PartitionName=gpu Nodes=g[1-6] MaxTime=60 PriorityTier=2 PreemptMode=OFF TRESBillingWeights=CPU=1,GRES/gpu=8
PartitionName=scavenger Nodes=n[7-10],g[1-6] MaxTime=60 PriorityTier=1""",
        _production,
        (*ACCOUNTS, "modify account biology set GrpTRESRunMins=cpu=160"),
        events=(
            TYPED_LIMIT,
            (0, reserve("repair", "n[5-6]", 180, 1, "users=root flags=maint")),
            (50, drain("n1")),
            (100, drain("g6", "down")),
            (160, resume("n1")),
            (190, resume("g6")),
        ),
        changes=TWO_MODELS,
    ),
}
