"""Recordings of the newest Slurm, for machines that lack it.

`python -m tests.testbed.newest_slurm` makes them again, in the root that SLOTWISE_TEST_NEWEST_SLURM names.
"""

import json
import shutil
import tempfile
from pathlib import Path

from slotwise.slurm.conf.exports import COMMANDS
from slotwise.slurm.live import QUERIES
from slotwise.slurm.sacct.fields import COMMAND
from tests.testbed.sandbox import wait_for
from tests.testbed.slurm import ACCOUNTS, VERSIONS, start_slurm

FOLDER = Path(__file__).with_name("recorded_newest")
SHARING = """
PartitionName=whole Nodes=n1 Exclusive=NODE
PartitionName=old Nodes=n1 OverSubscribe=EXCLUSIVE
PartitionName=user Nodes=n2 Exclusive=USER
PartitionName=topo Nodes=n3 Exclusive=TOPO
SlurmctldParameters=enable_expedited_requeue
MetricsType=metrics/openmetrics
"""
RUNNING = (
    "-p batch -w n1",
    "-p user",
    "-p batch -w n3",
    "-p mixed -w g1 --gres=gpu:2 --mem-per-gpu=31500",
)
WAITING = ("", "--exclusive", "--exclusive=user", "--exclusive=mcs", "--exclusive=topo", "--oversubscribe")
PROBES = ("whole", "old", "user", "topo", "batch", "mixed")
TOPOLOGIES = """\
- topology: ring
  cluster_default: true
  ring:
    rings:
      - ring: r1
        nodes: n[1-4]
- topology: flat
  flat: true
"""


def save_listings(slurm, folder):
    folder.mkdir(parents=True)
    for name, command in QUERIES.items():
        (folder / name).write_text(slurm.run(command, user="carol"))
    (folder / "topoconf.txt").write_text(slurm.run("scontrol show topoconf", user="carol"))


def starts(slurm, partition):
    job = slurm.submit("carol", f"-p {partition} -t 10")
    slurm.wait_for_backfill()
    started = slurm.state(job) == "RUNNING"
    slurm.run(f"scancel {job}")
    wait_for(lambda: slurm.state(job) in ("", "CANCELLED"), "the end of a probe")
    return started


def record_sharing(scratch):
    with start_slurm(scratch / "site", VERSIONS[-1], SHARING) as slurm:
        for flags in RUNNING:
            slurm.start("alice", f"{flags} -t 60")
        for flags in WAITING:
            slurm.submit("bob", f"-H -t 60 {flags}")
        slurm.run("scontrol create reservation starttime=now+5hours duration=9 nodes=g2 user=bob flags=daily")
        slurm.wait_for_backfill()
        save_listings(slurm, FOLDER / "sharing")
        probes = {partition: starts(slurm, partition) for partition in PROBES}
        (FOLDER / "sharing/started.json").write_text(json.dumps(probes) + "\n")


def record_ring(scratch):
    with start_slurm(scratch / "ring", VERSIONS[-1], files={"topology.yaml": TOPOLOGIES}) as slurm:
        assert slurm.snapshot().hidden
        save_listings(slurm, FOLDER / "ring")


def record_accounting(scratch):
    folder = FOLDER / "accounting"
    folder.mkdir(parents=True)
    with start_slurm(scratch / "database", VERSIONS[-1], accounts=ACCOUNTS) as slurm:
        for user, flags in (("alice", "-N2 -n3"), ("bob", "-p mixed --gres=gpu:2")):
            slurm.run(f"sbatch --wait -o /dev/null -t 5 {flags} --wrap 'sleep 1'", user)
        wait_for(lambda: slurm.run("sacct -a -X -n -o State").count("COMPLETED") == 2, "the accounting")
        listings = "(scontrol show config; scontrol -a show node; scontrol -a show partition) > cluster.txt"
        for line in (COMMAND, listings, *COMMANDS.values()):
            command, _, name = line.partition(" > ")
            (folder / name).write_text(slurm.sandbox.run("sh", "-c", command).stdout)


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    with tempfile.TemporaryDirectory() as temporary:
        for record in (record_sharing, record_ring, record_accounting):
            record(Path(temporary))
