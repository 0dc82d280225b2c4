"""The one table of limits: the policy's own, those of classes and arrays, and Slurm's associations and QOS.

Each limit is a counter of what is left. `Limits._rules` lists those that apply to a job, so a new kind of
limit is a few lines there, and a new thing to count is a few in `Measures.of`.

Of each kind of Slurm's limits, only the first that is stated binds: the partition's QOS, the job's, then
the associations. A job still counts against the others.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.classes import Classes, ClassRules
from slotwise.engine.jobs import Charge, JobGroup, LimitCounter
from slotwise.engine.nodes import NodeIndex
from slotwise.engine.placement.request import Request, nodes_in
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner
from slotwise.model.policy import Policy
from slotwise.model.priority import CPU_SECONDS, EQUIVALENTS, JOBS, NODES, SECONDS, credential
from slotwise.model.refusal import LimitHolder, Refusal
from slotwise.model.resources import CPUS, FOREVER, MEMORY, is_real
from slotwise.model.slurm import BILLING, AccountTree

WHOLE: Final = 1 << 32
"""The whole cluster, as a share."""

UNLIMITED_SECONDS: Final = 100 * 86_400
"""What a job without a limit counts as."""

Table = tuple[LimitHolder, dict[str, int]]
"""A holder, and its most of each measure."""


class Measures:
    """How big a job is, in each of the ways that priorities, limits and shares count."""

    def __init__(self, node_index: NodeIndex, resources: list[str], policy: Policy) -> None:
        nodes = node_index.nodes
        self.resources: Final = resources
        self.capacity: Final = [sum([node.resources.get(name, 0) for node in nodes]) for name in resources]
        self._per_unit: Final = vec[float](
            [
                WHOLE / total if total and is_real(name) else 0.0
                for name, total in zip(resources, self.capacity, strict=True)
            ]
        )
        self._largest_node: Final[i64] = max([node.resources.get(CPUS, 0) for node in nodes], default=1)
        slurm = policy.slurm or policy.slurm_limits
        self._billing: Final = {name: p.billing for name, p in slurm.partitions.items()} if slurm else {}
        self._bills_largest: Final = slurm is not None and "MAX_TRES" in slurm.priority.flags

    def measure(self, group: JobGroup) -> None:
        """Give a group its totals and its share. A job with several requests counts as the largest."""
        totals = vec[i64]([0] * len(self.resources))
        share = 1.0
        for resource in range(len(totals)):
            for request in group.requests:
                amount: i64 = 0
                for chunk in request.chunks:
                    amount += chunk.units * chunk.need[resource]
                totals[resource] = max(totals[resource], amount)
            share = max(share, float(totals[resource]) * self._per_unit[resource])
        group.totals, group.share = totals, i64(share)

    def measure_once(self, group: JobGroup) -> None:
        if not len(group.totals):
            self.measure(group)

    def of(self, group: JobGroup, measure: str) -> int:
        """For a group that has been measured."""
        if measure == JOBS:
            return 1
        if measure == NODES:
            return max([self._nodes(request) for request in group.requests])
        if measure in (SECONDS, CPU_SECONDS):
            seconds = int(min(group.requests[0].time_limit, UNLIMITED_SECONDS))
            return seconds if measure == SECONDS else seconds * int(group.totals[0])
        if measure == EQUIVALENTS:
            return -(-int(group.share) * self.capacity[0] // WHOLE)
        if measure == BILLING:
            return int(self.billed(self.billable(group), group.partition()))
        return group.totals[self.resources.index(measure)] if measure in self.resources else 0

    def billable(self, group: JobGroup) -> dict[str, int]:
        """The amounts that its partition bills."""
        names = [CPUS, *self._billing.get(group.partition(), {})]
        return {name: self.of(group, name) for name in names if name != BILLING}

    def billed(self, amounts: dict[str, int], partition: str) -> float:
        """By the partition's TRESBillingWeights."""
        weights = self._billing.get(partition)
        if not weights:
            return float(amounts.get(CPUS, 0))
        costs = [float(weight) * amounts.get(name, 0) for name, weight in weights.items()]
        return max(costs) if self._bills_largest else sum(costs, 0.0)

    def _nodes(self, request: Request) -> int:
        """Tasks that may spread count as the fewest nodes that have their cpus."""
        nodes: i64 = 0
        for chunk in request.chunks:
            cpus = chunk.units * chunk.need[0]
            nodes += chunk.units if chunk.most == 1 else (cpus + self._largest_node - 1) // self._largest_node
        return nodes


class Limits:
    """Finds the limits on a group's jobs, and keeps their counters."""

    def __init__(self, cluster: Cluster, classes: Classes, measures: Measures) -> None:
        policy, sharing = cluster.policy, cluster.sharing
        self._accounting: Final = policy.accounting()
        self._accounts: Final = AccountTree(self._accounting.associations if self._accounting else ())
        self._has_general: Final = bool(policy.limits) or self._accounting is not None
        self.has_any: Final = self._has_general or bool(sharing.classes or sharing.allotments)
        self.counts_distinct_nodes = False
        """Whether, as in Slurm, a node counts once however many of a holder's jobs it runs.

        A policy that charges a job when it plans it cannot count so, since the plan's nodes may change.
        """
        self._classes: Final = classes
        self._measures: Final = measures
        self._allotments: Final = sharing.allotments
        self._pools: Final = classes.pool_capacities(measures.resources)
        self._by_credential: Final[dict[tuple[str, bool], dict[str, dict[str, int]]]] = {}
        for limit in policy.limits:
            table = self._by_credential.setdefault((limit.kind, limit.per_user), {})
            table.setdefault(limit.name, {}).update(limit.most)
        self._counters: Final[dict[tuple[LimitHolder, str], LimitCounter]] = {}
        self._known_rules: Final[dict[tuple[str, ...], list[Charge]]] = {}

    def refusal(self, group: JobGroup) -> Refusal | None:
        """What keeps a group's jobs from running even alone."""
        rules = self._classes.for_owner(group.owner)
        if rules.given.users and group.owner.user not in rules.given.users:
            return Refusal("not in class", rules.name)
        for rule in self._rules(group):
            counter, asked = rule.counter, self._measures.of(group, rule.counter.measure)
            if rule.binds and asked > counter.most:
                return Refusal("over a limit", counter.measure, asked, counter.most, holder=counter.holder)
        return None

    def register(self, group: JobGroup) -> None:
        """Give a group its charges."""
        for rule in self._rules(group):
            if not rule.counter.is_per_job:
                self._add_charge(group, rule.counter, rule.binds)

    def binding(self, group: JobGroup) -> list[LimitCounter]:
        return [rule.counter for rule in self._rules(group) if rule.binds]

    def cap_array(self, group: JobGroup, measure: str, most: i64) -> None:
        """Hold the tasks of an array that has a group of its own to so much at a time."""
        self._add_charge(group, LimitCounter(LimitHolder("array"), measure, most, False), True)

    def charge(self, group: JobGroup, tasks: i64) -> None:
        """Tasks are charged when they start or are planned, and refunded by a negative count."""
        for charge in group.charges:
            if not charge.counter.counts_distinct_nodes:
                charge.counter.left -= tasks * charge.amount

    def charge_nodes(self, group: JobGroup, allocation: vec[i64], runs: i64) -> None:
        """For a run that starts (1) or ends (-1)."""
        for charge in group.charges:
            counter = charge.counter
            if counter.counts_distinct_nodes:
                for node in nodes_in(allocation):
                    jobs = counter.jobs_on.pop(node, 0) + runs
                    if jobs:
                        counter.jobs_on[node] = jobs
                counter.left = counter.most - len(counter.jobs_on)

    def _rules(self, group: JobGroup) -> list[Charge]:
        """The limits on a group's jobs, as charges that have no amount yet."""
        owner, rules = group.owner, self._classes.for_owner(group.owner)
        if rules.is_unlimited and not self._has_general:
            return _NO_RULES
        key = (owner.user, owner.group, owner.account, owner.job_class, owner.qos, group.partition())
        found = self._known_rules.get(key)
        if found is None:
            tables = self._of_class(owner, rules) + self._of_credentials(owner) + _per_job_in(rules)
            found = self._known_rules[key] = [
                Charge(self._counter(holder, measure, most), 0, True)
                for holder, table in tables
                for measure, most in table.items()
            ]
            found += self._of_accounting(owner, group.partition())
        return found

    def _of_class(self, owner: Owner, rules: ClassRules) -> list[Table]:
        given = rules.given
        tables = [(LimitHolder("class cap", rules.name), given.cap)]
        if given.cap_share:
            pool = zip(self._measures.resources, self._pools[rules.pools[0]], strict=True)
            most = {name: int(total * given.cap_share + 1e-9) for name, total in pool}
            tables.append((LimitHolder("class cap", rules.name, share=given.cap_share), most))
        allotment = self._allotments.get(owner.user, self._allotments.get(ANYONE))
        if allotment is not None and not rules.is_shared:
            tables.append((LimitHolder("allotment", owner.user), {MEMORY: allotment}))
        return tables

    def _of_credentials(self, owner: Owner) -> list[Table]:
        tables: list[Table] = []
        for (kind, per_user), by_name in self._by_credential.items():
            name = credential(owner, kind)
            if name:
                holder = LimitHolder(kind, name, "user", owner.user) if per_user else LimitHolder(kind, name)
                tables.append((holder, by_name.get(ANYONE, {}) | by_name.get(name, {})))
        return tables

    def _of_accounting(self, owner: Owner, partition: str) -> list[Charge]:
        """Limits on all of an association's jobs together bind at every level, unless a QOS states one."""
        rules: list[Charge] = []
        first: dict[tuple[str, str], LimitHolder] = {}
        for holder, table in self._slurm_tables(owner, partition):
            for measure, most in table.items():
                stated_by = first.setdefault((holder.per, measure), holder)
                binds = stated_by == holder or (not holder.per and stated_by.kind == "association")
                rules.append(Charge(self._counter(holder, measure, most), 0, binds))
        return rules

    def _slurm_tables(self, owner: Owner, partition: str) -> list[Table]:
        """The strongest first."""
        slurm = self._accounting
        if slurm is None:
            return []
        lineage = self._accounts.lineage_of(owner)
        user, account = lineage[0].user, lineage[0].account
        tables: list[Table] = []
        for qos in slurm.limiting_qos(self._accounts.qos_of(owner), partition):
            tables += [
                (LimitHolder("QOS", qos.name, "job"), qos.per_job),
                (LimitHolder("QOS", qos.name, "user", user), qos.per_user),
                (LimitHolder("QOS", qos.name, "account", account), qos.per_account),
                (LimitHolder("QOS", qos.name), qos.together),
            ]
        per_user: dict[str, int] = {}
        for each in lineage:
            per_user = each.per_user | per_user
            tables += [
                (LimitHolder("association", each.account, "job", each.user), each.per_job),
                (LimitHolder("association", each.account, "", each.user), each.together),
            ]
        return [*tables, (LimitHolder("association", account, "user", user), per_user)]

    def _counter(self, holder: LimitHolder, measure: str, most: int) -> LimitCounter:
        counter = self._counters.get((holder, measure))
        if counter is None:
            distinct = self.counts_distinct_nodes and measure == NODES and holder.is_slurms()
            counter = self._counters[holder, measure] = LimitCounter(holder, measure, most, distinct)
        return counter

    def _add_charge(self, group: JobGroup, counter: LimitCounter, binds: bool) -> None:
        amount = min(self._measures.of(group, counter.measure), FOREVER)
        if amount:
            group.charges = append(group.charges, Charge(counter, amount, binds))


_NO_RULES: Final[list[Charge]] = []


def _per_job_in(rules: ClassRules) -> list[Table]:
    most = rules.given.max_processes
    return [(LimitHolder("class size", rules.name, "job"), {NODES: most})] if most else []
