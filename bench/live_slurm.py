"""`showbf` on Slurm's output, which a stand-in for scontrol serves from files."""

import random
import time

from bench.measure import REFERENCE, SLOTWISE, report, time_commands
from slotwise.slurm.live import QUERIES
from tests.testbed.recordings import serve

SMALL = REFERENCE / "slurm/scenarios/gpus/24.11"
CPUS, MEMORY, PER_PARTITION, PLANNED = 64, 256_000, 2500, 500


def showbf(scratch):
    _measure("6 nodes", SMALL, scratch, 0.25)
    write_cluster(scratch / "large", nodes=10_000, jobs=100_000)
    _measure("10,000 nodes and 100,000 jobs", scratch / "large", scratch, 1)


def _measure(what, recording, scratch, target):
    path = f"PATH={serve(recording, scratch / 'bin')}"
    (cost,) = time_commands(["env", path, SLOTWISE, "showbf", "--from", "slurm"])
    report(f"showbf on Slurm, {what}", cost.seconds, "s", f"{cost.megabytes:.0f} MB", at_most=target)


def write_cluster(folder, nodes, jobs):
    """The records of the small cluster with other values: nine nodes in ten are busy, and the rest wait."""
    folder.mkdir()
    small = {name: (SMALL / name).read_text() for name in QUERIES}
    now = int(time.time())
    listing = _Listing(small, now)
    for number in range(nodes):
        listing.add_node(number)
    for rank in range(jobs - len(listing.jobs)):
        listing.add_waiting(rank, nodes)
    partition = small["partitions-all.txt"].splitlines()[0]
    partitions = [
        _with(partition, PartitionName=_partition(first), Default="NO" if first else "YES", Nodes=members)
        for first in range(0, nodes, PER_PARTITION)
        for members in [_range(first, min(PER_PARTITION, nodes - first))]
    ]
    config = [f"Configuration data as of {_date(now)}", *small["config.txt"].splitlines()[1:]]
    contents = (listing.jobs, listing.nodes, partitions, small["reservations.txt"].splitlines(), config)
    for name, lines in zip(QUERIES, contents, strict=True):
        with (folder / name).open("w") as file:
            file.writelines(f"{line}\n" for line in lines)


class _Listing:
    def __init__(self, small, now):
        self.jobs, self.nodes, self._now, self._random = [], [], now, random.Random(1)
        running, _, waiting = (line.partition(" TresPer")[0] for line in small["jobs-all.txt"].splitlines())
        self._running, self._waiting = running, waiting
        self._node = small["nodes-detail.txt"].splitlines()[-2]

    def add_node(self, number):
        used = 0
        for _ in range(self._random.randint(1, 7) if number % 10 else 0):
            cpus = self._random.choice((1, 2, 4, 8))
            used += cpus
            start = self._now - self._random.randrange(3600)
            times = {
                "StartTime": _date(start),
                "EndTime": _date(start + self._random.randrange(3600, 86_400)),
            }
            self._add_job(self._running, number, cpus, NodeList=_range(number, 1), NumNodes=1, **times)
        sizes = {"CPUEfctv": CPUS, "CPUTot": CPUS, "CoresPerSocket": CPUS, "RealMemory": MEMORY}
        use = {"CPUAlloc": used, "AllocMem": 1000 * used, "State": "MIXED" if used else "IDLE"}
        self.nodes.append(_with(self._node, NodeName=_range(number, 1), **sizes, **use))

    def add_waiting(self, rank, nodes):
        width, first = self._random.choice((1, 1, 1, 2, 4)), self._random.randrange(nodes // 4) * 4
        record, start = self._waiting.replace(" SchedNodeList=g2", ""), "Unknown"
        if rank < PLANNED:
            record = self._waiting.replace("=g2", f"={_range(first, width)}")
            start = _date(self._now + self._random.randrange(3600, 86_400))
        cpus = width * self._random.choice((1, 4, 16, 64))
        values = {"StartTime": start, "NumNodes": f"{width}-{width}", "Priority": 1_000_000 - rank}
        self._add_job(record, first, cpus, Reason="Priority", **values)

    def _add_job(self, record, node, cpus, **values):
        user = self._random.randrange(500)
        values |= {"JobId": len(self.jobs) + 1, "UserId": f"user{user}({3000 + user})"}
        values |= {"NumCPUs": cpus, "NumTasks": cpus, "Partition": _partition(node), "ReqNodeList": "(null)"}
        values |= {"TimeLimit": f"{self._random.randint(1, 23):02}:00:00"}
        self.jobs.append(_with(record, SubmitTime=_date(self._now - 7200), EligibleTime=_date(0), **values))


def _with(record, **values):
    fields = (word.partition("=") for word in record.split(" "))
    return " ".join(f"{key}{sign}{values.get(key, value)}" for key, sign, value in fields)


def _partition(node):
    return f"part{node // PER_PARTITION}"


def _range(first, count):
    return f"n{first:06}" if count == 1 else f"n[{first:06}-{first + count - 1:06}]"


def _date(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
