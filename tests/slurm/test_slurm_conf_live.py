"""What Slotwise makes of slurm.conf and sacctmgr's exports, beside what a real Slurm makes of them."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.model.slurm import PARENT_SHARES, Association, Qos
from slotwise.slurm.conf.exports import COMMANDS
from tests.testbed.components import require_programs
from tests.testbed.sandbox import Sandbox
from tests.testbed.slurm import ACCOUNTS, VERSIONS, Slurm, configure, root_of, start_slurm

TRICKY = r"""
nodename=DEFAULT RealMemory = 4000  # a comment
NodeName=a[08-11] Sockets=2 CoresPerSocket=4 \
    ThreadsPerCore=2 Feature="fast,ib" weight=5
NodeName=b1 CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 MemSpecLimit=500
NodeName=b2 CPUs=12 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2
NodeName=b3 Procs=24 CoresPerSocket=6 ThreadsPerCore=2
NodeName=b4 Boards=2 SocketsPerBoard=2 CoresPerSocket=3
NodeName=b5 Boards=2 Sockets=4 CoresPerSocket=3
NodeName=b6 CPUs=7 ThreadsPerCore=2
NodeName=b7 CPUs=16 Sockets=2
NodeName=b9 CPUs=6 MemSpecLimit=4000
NodeName=c1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 CoreSpecCount=2 TmpDisk=100
NodeName=c2 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 CpuSpecList=0,1,4-5
NodeName=d1 CPUs=0x10 RealMemory=64k Weight+=010 TmpDisk=+5 Features=a\#b,c\d
NodeName=d2 Sockets=2 CoresPerSocket=4 CoreSpecCount=3 CpuSpecList=0 Gres=bandwidth:2KB
NodeName=d3 Boards=4 Sockets=2 CoresPerSocket=2
DownNodes=d3,nosuch State=drained
CommunicationParameters="NoInAddrAny","NoCtldInAddrAny"
PartitionName=five Nodes=d[1-2] MaxTime=5- State=Drained Priority=9 PriorityTier=2 Alternate=nosuch
NodeName=DEFAULT CPUs=4 Features=old
NodeName=r[1-2]x[1,3] Gres=gpu:v100:2,gpu:k80:1,bandwidth:lustre:4K
NodeSet=quick Feature=fast
NodeSet=some Nodes=b[1-3]
PartitionName=DEFAULT MaxTime=1-12 DefMemPerNode=900 PriorityTier=3
PartitionName=one Nodes=quick,some,c1 MaxTime=90:30 MinNodes=2 MaxNodes=4 Default=yes AllowQos=high
partitionname=two nodes=ALL OverSubscribe=EXCLUSIVE DefMemPerCPU=100 MaxCPUsPerNode=4 MaxMemPerNode=3000
PartitionName=three Nodes="" MaxTime=infinite State=drain Priority=7 AllowAccounts=a,b
PartitionName=four Nodes=r1x[1,3] Shared=EXCLUSIVE MaxTime=2-3:4 DenyAccounts=x RootOnly=YES
"""
UNMODELLED = (
    "GrpTRESRunMins=cpu=7 GrpTRESMins=cpu=7 GrpWall=7 GrpJobsAccrue=7 MaxTRESPerNode=cpu=7 MaxTRESMins=cpu=7"
    " MinPrioThresh=7"
)
CHANGES = {
    "GresTypes=gpu": "GresTypes=gpu,bandwidth",
    "NodeName=DEFAULT Sockets=1 ThreadsPerCore=1\n": "",
    "SelectTypeParameters=CR_Core_Memory": "SelectTypeParameters=cr_core_memory",
}


def built(cluster):
    return {node.name: (node.resources, node.features, node.cpus_per_core) for node in cluster.nodes}


@pytest.mark.parametrize("version", VERSIONS)
def test_nodes_and_partitions_are_those_of_slurmctld(tmp_path, version):
    require_programs("slurmctld", "scontrol", "munged")
    configure(tmp_path, "Include more-%c.conf", CHANGES)
    tricky = (
        re.sub(" (AllowQos|AllowAccounts|DenyAccounts)=\\S+", "", TRICKY) if version == "26.05" else TRICKY
    )
    (tmp_path / "slurm/more-demo.conf").write_text(  # 26.05 takes no QOS or account without a database
        re.sub(r"(NodeName=[a-z]\S+)", r"\1 NodeAddr=127.0.0.1", tricky)
    )
    with Sandbox(tmp_path, root_of(version)) as sandbox:
        sandbox.run("bash", "/srv/slurm/boot.sh")
        real = Slurm(sandbox).snapshot().cluster
        shown = (Slurm(sandbox).run(f"scontrol -a show {each}") for each in ("config", "node", "partition"))
        (tmp_path / "shown.txt").write_text("".join(shown))
    for name in ("slurm/slurm.conf", "shown.txt"):
        file = read_cluster_file(tmp_path / name)
        ours = file.cluster(None)
        assert built(ours) == built(real)
        assert ours.partitions == real.partitions
        assert not [each for each in file.slurm.ignored() if "does not know" in each.reason]
        assert ours.policy.slurm.passes.bf_interval == 1


@pytest.mark.parametrize("version", VERSIONS)
def test_every_export_of_sacctmgr_gives_the_same_tree_and_has_every_limit(tmp_path, version):
    accounts = (
        *ACCOUNTS,
        "add qos high Priority=10 MaxTRESPerUser=cpu=8,node=1 MaxWall=90 Flags=OverPartQOS",
        "add account theory parent=physics fairshare=20 GrpTRES=mem=1536,cpu=2 MaxWall=1-00:30:00",
        "add user bob account=theory fairshare=parent MaxJobs=3",
        f"modify user carol set {UNMODELLED} MaxJobsAccrue=7",
        f"modify qos high set {UNMODELLED} MaxJobsAccruePU=7 MaxJobsAccruePA=7 LimitFactor=2 UsageThreshold=1"
        " MaxTRESRunMinsPU=cpu=7 MaxTRESRunMinsPA=cpu=7",
    )
    with start_slurm(tmp_path, version, "AccountingStorageEnforce=limits", accounts=accounts) as slurm:
        for command in COMMANDS.values():
            asked, _, name = command.partition(" > ")
            (tmp_path / "slurm" / name).write_text(slurm.run(asked))
        (tmp_path / "tree").write_text(slurm.run("sacctmgr -p show assoc tree"))
        slurm.run("sacctmgr dump demo file=/srv/dump")
    policies = [
        read_cluster_file(tmp_path / "slurm/slurm.conf", named).policy.slurm
        for named in ({}, {"associations": str(tmp_path / "tree")}, {"associations": str(tmp_path / "dump")})
    ]
    ignored = read_cluster_file(tmp_path / "slurm/slurm.conf").slurm.ignored()
    named = Counter(Path(each.file).name for each in ignored if each.matters)
    assert named == {"associations.txt": 3, "qos.txt": 5}
    assert not [each for each in ignored if "does not know" in each.reason]
    together, per_job = {"memory": 1536, "cpus": 2}, {"seconds": 88_200}
    for policy in policies:
        # A newer dump repeats the QOS that each association inherits.
        found = {(each.account, each.user): replace(each, qos=()) for each in policy.associations}
        assert found["theory", ""] == Association("theory", "", "physics", 20, 0, "", together, {}, per_job)
        bob = Association("theory", "bob", shares=PARENT_SHARES, per_user={"jobs": 3})
        assert replace(found["theory", "bob"], per_job={}) == bob
        assert len(found) == 9
    of_each = {"accruing jobs": 7, "run seconds of cpus": 420}
    limits = {
        "together": of_each | {"used seconds of cpus": 420, "used seconds of jobs": 420},
        "per_user": of_each | {"cpus": 8, "nodes": 1},
        "per_account": of_each,
        "per_job": {"seconds": 5400, "used seconds of cpus": 420},
        "per_node": {"cpus": 7},
    }
    assert policies[0].qos == (Qos("normal"), Qos("high", 10, **limits, overrides_partition=True))
