"""Plays the server's part against an allocator, and checks its promises after every decision."""

from collections import Counter

from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import Owner
from slotwise.model.policy import PRESETS
from slotwise.queue.allocator import Allocator
from slotwise.queue.demand import Requirements
from tests.shared import reference

NOON = 1_800_000_000


def box(policy="share", **resources):
    return Cluster((Node("box", resources),), policy=PRESETS[policy])


def ducc_box(**resources):
    file = read_cluster_file(None, classes=reference("ducc/cases/seed-r1522007/ducc.classes"))
    return file.cluster(None, box(**resources).nodes)


def slots_of(cluster):
    """By the engine's name: the machine, the resources, and whether one job takes it whole."""
    found = {}
    for node in cluster.nodes:
        whole = node.exclusive or cluster.policy.node_access != "shared"
        for slot in node.slots:
            found[f"{slot.name}@{node.name}"] = (node.name, slot.resources, whole or not slot.partitionable)
        if not node.slots:
            found[node.name] = (node.name, node.resources, whole)
    return found


class Server:
    def __init__(self, cluster, now=NOON):
        self.cluster, self.now = cluster, now
        self.allocator = Allocator(cluster, now)
        self.requirements, self.wanted, self.finished = [], Counter(), Counter()
        self.running, self.stopping = [], []
        self.preemptions = 0

    def submit(self, tasks=1, user="ann", job_class="", limit=None, cap=0, whole=False, **resources):
        owner = Owner(user, job_class=job_class)
        self.requirements.append(
            Requirements(owner, {"cpus": 1} | resources, limit, self.now, tasks > 1, cap, whole)
        )
        self.want(len(self.requirements) - 1, tasks)
        return len(self.requirements) - 1

    def want(self, job, tasks):
        self.wanted[job] = tasks
        self.allocator.want(job, self.requirements[job], tasks)

    def schedule(self):
        """Returns the jobs of the new grants."""
        granted, preempted = self.allocator.schedule(self.now)
        for grant in preempted:
            self.running.remove(grant)
            self.stopping.append(grant)
        self.preemptions += len(preempted)
        for grant in granted:
            self.wanted[grant.job] -= 1
            self.running.append(grant)
            self._check(grant)
        return [grant.job for grant in granted]

    def end(self, grant):
        self.allocator.release(grant, self.now)
        if grant in self.stopping:
            self.stopping.remove(grant)
            self.want(grant.job, self.wanted[grant.job] + 1)
        else:
            self.running.remove(grant)
            self.finished[grant.job] += 1

    def end_oldest(self):
        self.end(self.running[0])
        return self.schedule()

    def settle(self):
        """Schedule, and stop whatever is preempted, until nothing is."""
        self.schedule()
        while self.stopping:
            self.end(self.stopping[0])
            self.schedule()

    def reshape(self, cluster):
        self.cluster = cluster
        self.allocator.reshape(cluster, self.now)

    def restart(self):
        self.allocator = Allocator(self.cluster, self.now, self.allocator.usage())
        old, self.stopping = self.running + self.stopping, []
        self.running = [
            self.allocator.adopt(g.job, self.requirements[g.job], g.slot, g.devices, g.start) for g in old
        ]
        for job, tasks in self.wanted.items():
            self.want(job, tasks)

    def shares(self):
        return Counter(grant.job for grant in self.running)

    def _check(self, grant):
        needs, alive = self.requirements[grant.job], self.running + self.stopping
        machine, resources, is_taken_whole = slots_of(self.cluster)[grant.slot]
        neighbours = [each for each in alive if each.node == machine]
        tenants = [each for each in neighbours if each.slot == grant.slot]
        assert grant.node == machine
        assert self.wanted[grant.job] >= 0
        assert not needs.max_running or sum(each.job == grant.job for each in alive) <= needs.max_running
        assert len(grant.devices.get("gpus", ())) >= needs.resources.get("gpus", 0)
        gpus = [gpu for each in neighbours for gpu in each.devices.get("gpus", ())]
        assert len(gpus) == len(set(gpus))
        if any(self.requirements[each.job].whole_machine for each in neighbours):
            assert neighbours == [grant]
        elif is_taken_whole:
            assert tenants == [grant]
        else:
            for name in needs.resources.keys() & resources.keys():
                assert (
                    sum(self.requirements[each.job].resources.get(name, 0) for each in tenants)
                    <= resources[name]
                )
