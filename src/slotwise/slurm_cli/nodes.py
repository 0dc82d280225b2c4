"""The queue's machine and pilots as Slurm's nodes, for sinfo and scontrol. All are in one partition."""

import os
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from slotwise.common.card_resources import cards_in
from slotwise.model.cluster import machine_of
from slotwise.model.resources import CPUS, GPU_PARTS, GPUS, MEMORY, SHARDS, is_real
from slotwise.queue.client.snapshot import job_defaults, queue_snapshot
from slotwise.queue.home import Home
from slotwise.queue.messages import CLUSTER, PARTITION
from slotwise.queue.requests import MOST_TASKS
from slotwise.slurm.syntax import format_duration
from slotwise.slurm_cli import SLURM_VERSION
from slotwise.slurm_cli.fields import Style
from slotwise.slurm_cli.listing import MIN_JOB_AGE
from slotwise.slurm_cli.printed import host_list, instant


class NodeRecord(NamedTuple):
    name: str
    resources: Counter[str]
    in_use: Counter[str]
    features: str
    is_pilot: bool

    def state(self) -> str:
        used = self.in_use[CPUS]
        return "allocated" if used >= self.resources[CPUS] else "mixed" if used else "idle"

    def host(self) -> str:
        return self.name.partition(":")[0]

    def gres(self, amounts: Counter[str]) -> str:
        """Of those that the node has."""
        return (
            ",".join(f"{name}:{amounts[own]}" for name, own in _gres_names(self.resources).items())
            or "(null)"
        )

    def load(self) -> str:
        return "N/A" if self.is_pilot else f"{os.getloadavg()[0]:.2f}"

    def free_memory(self) -> str:
        return (
            "N/A" if self.is_pilot else str(os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20)
        )


def nodes() -> list[NodeRecord]:
    snapshot = queue_snapshot(Home.find())
    in_use: defaultdict[str, Counter[str]] = defaultdict(Counter)
    shared: defaultdict[str, set[str]] = defaultdict(set)
    for holds in (*(job.holds for job in snapshot.running), snapshot.unexplained):
        for place, amounts in holds.items():
            in_use[machine_of(place)].update(amounts)
            shared[machine_of(place)].update(() if GPUS in amounts else cards_in(amounts))
    return [
        NodeRecord(
            node.name,
            _real(node.resources),
            _real(in_use[node.name]) + Counter({GPUS: len(shared[node.name])}),
            ",".join(sorted(node.features)) or "(null)",
            node.name in snapshot.node_ends,
        )
        for node in snapshot.cluster.nodes
    ]


def _real(amounts: dict[str, int]) -> Counter[str]:
    """Without the resources by which the engine counts parts of cards."""
    parts = (SHARDS,) if GPU_PARTS in amounts else ()
    return Counter({name: amount for name, amount in amounts.items() if is_real(name) and name not in parts})


def _tres(amounts: Counter[str], **more: int) -> str:
    """By Slurm's names, with `more` after the memory."""
    gres = {f"gres/{name}": amounts[own] for name, own in _gres_names(amounts).items()}
    return Style("scontrol").tres({"cpu": amounts[CPUS], "mem": amounts[MEMORY], **more, **gres})


def _gres_names(resources: Counter[str]) -> dict[str, str]:
    """By Slurm's name, Slotwise's."""
    return {"gpu" if name == GPUS else name: name for name in +resources if name not in (CPUS, MEMORY)}


def node_lines(node: NodeRecord) -> list[str]:
    cpus, memory = node.resources[CPUS], node.resources[MEMORY]
    return [
        f"NodeName={node.name} CoresPerSocket={cpus}",
        f"CPUAlloc={node.in_use[CPUS]} CPUEfctv={cpus} CPUTot={cpus} CPULoad={node.load()}",
        f"AvailableFeatures={node.features}",
        f"ActiveFeatures={node.features}",
        f"Gres={node.gres(node.resources)}",
        f"NodeAddr={node.host()} NodeHostName={node.host()} Version={SLURM_VERSION}",
        f"RealMemory={memory} AllocMem={node.in_use[MEMORY]} FreeMem={node.free_memory()} Sockets=1 Boards=1",
        f"State={node.state().upper()} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
        f"Partitions={PARTITION}",
        f"CfgTRES={_tres(node.resources, billing=cpus)}",
        f"AllocTRES={_tres(node.in_use)}",
    ]


def partition_lines(members: list[NodeRecord]) -> list[str]:
    total = sum((node.resources for node in members), Counter[str]())
    limit, memory = job_defaults()
    return [
        f"PartitionName={PARTITION}",
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL",
        "AllocNodes=ALL Default=YES QoS=N/A",
        f"DefaultTime={format_duration(limit) if limit else 'NONE'} DisableRootJobs=NO GraceTime=0 Hidden=NO",
        "MaxNodes=1 MaxTime=UNLIMITED MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
        f"Nodes={host_list(node.name for node in members) or '(null)'}",
        "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO",
        "OverTimeLimit=NONE PreemptMode=OFF",
        f"State=UP TotalCPUs={total[CPUS]} TotalNodes={len(members)} SelectTypeParameters=NONE",
        "JobDefaults=(null)",
        f"DefMemPerNode={memory or 'UNLIMITED'} MaxMemPerNode=UNLIMITED",
        f"TRES={_tres(total, node=len(members), billing=total[CPUS])}",
    ]


def config_lines() -> list[str]:
    """The settings of Slurm's that tools look for, as the queue behaves."""
    settings = {
        "AccountingStorageEnforce": "none",
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "ClusterName": CLUSTER,
        "DefMemPerNode": job_defaults()[1] or "UNLIMITED",
        "DependencyParameters": "kill_invalid_depend",
        "GresTypes": "gpu",
        "JobRequeue": 1,
        "MaxArraySize": MOST_TASKS,
        "MaxMemPerNode": "UNLIMITED",
        "MinJobAge": f"{MIN_JOB_AGE} sec",
        "PrivateData": "none",
        "SchedulerType": "sched/backfill",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SLURM_VERSION": SLURM_VERSION,
    }
    heading = f"Configuration data as of {instant(int(time.time()))}"
    return [heading, *(f"{key:23} = {value}" for key, value in settings.items())]
