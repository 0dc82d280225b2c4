"""The one table of limits: the policy's own, and those of classes, arrays, licences, associations and QOS.

Each limit is a counter of what is left of a measure, and `Limits._rules` lists those that apply to a job.
A new thing to count is a few lines in `Measures.of`.

Of each kind of Slurm's limits, only the first that is stated binds: the partition's QOS, the job's, then
the associations. A job still counts against the others.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.classes import Classes, ClassRules
from slotwise.engine.jobs import Charge, JobGroup, LimitCounter, Run
from slotwise.engine.measures import UNLIMITED_SECONDS, Measures
from slotwise.engine.placement.request import nodes_in
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner
from slotwise.model.priority import IDLE_JOBS, JOBS, NODES, SECONDS, credential
from slotwise.model.refusal import LimitHolder, Refusal
from slotwise.model.resources import FOREVER, LICENSE, MEMORY
from slotwise.model.slurm import ACCRUING, RUN_SECONDS, SUBMITTED, USED_SECONDS, AccountTree, Qos, SlurmPolicy

Table = tuple[LimitHolder, dict[str, int]]
"""A holder, and its most of each measure."""


class Limits:
    """Finds the limits on a group's jobs, and keeps their counters."""

    def __init__(self, cluster: Cluster, classes: Classes, measures: Measures) -> None:
        policy, sharing = cluster.policy, cluster.sharing
        self._accounting: Final = policy.accounting()
        self._slurm: Final = policy.slurm or policy.slurm_limits
        self._accounts: Final = AccountTree(self._slurm.associations if self._slurm else ())
        self._licenses: Final = cluster.licenses
        self._has_minimums: Final = self._accounting is not None and any(
            q.least for q in self._accounting.qos
        )
        self.stated: Final = set[str]() if self._accounting is None else _stated_in(self._accounting)
        """The measures that Slurm's limits on several jobs have."""
        self.limits_idle_jobs: Final = any(IDLE_JOBS in limit.most for limit in policy.limits)
        self.knows_budgets = False
        """Budgets bind in a snapshot, which tells what is spent of them."""
        self._has_general: Final = bool(policy.limits) or self._accounting is not None
        self.has_any: Final = self._has_general or bool(
            sharing.classes or sharing.allotments or cluster.licenses or cluster.closed_hours
        )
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
        for rule in self._all_rules(group):
            counter, asked = rule.counter, self.asked(group, rule.counter)
            if rule.binds and asked > counter.most and counter.measure != ACCRUING:
                return Refusal("over a limit", counter.measure, asked, counter.most, holder=counter.holder)
        return self._under_minimum(group) if self._has_minimums else None

    def barring(self, owner: Owner, partition: str) -> Refusal | None:
        """Why Slurm would take no job of an owner's in a partition."""
        if self._slurm is None or "associations" not in self._slurm.enforces or owner.user == ANYONE:
            return None
        own, qos = self._accounts.of(owner, partition), self._accounts.qos_of(owner, partition)
        if self._accounts.listed(own.account, own.user, partition) is None:
            return Refusal("no association", own.account)
        allowed = self._accounts.allowed_qos(owner, partition) or tuple(
            [each.name for each in self._slurm.qos]
        )
        is_barred = "qos" in self._slurm.enforces and bool(allowed) and qos not in allowed
        return Refusal("qos not allowed", qos) if is_barred else None

    def asked(self, group: JobGroup, counter: LimitCounter) -> int:
        """What one of a measured group's jobs needs of a limit in order to start."""
        measure = counter.measure
        if counter.holder.is_slurms():
            group = self._measures.as_allocated(group)
        if counter.holder.per == "node":
            return -(-self._measures.of(group, measure) // max(1, self._measures.of(group, NODES)))
        amount = self._measures.of(group, measure)
        is_of_time = measure == SECONDS or measure.startswith((RUN_SECONDS, USED_SECONDS))
        if self._accounting is None or not (is_of_time and counter.holder.is_slurms()):
            return amount
        if measure.startswith(USED_SECONDS) and not (
            counter.is_per_job or "safe" in self._accounting.enforces
        ):
            return min(amount, 1)  # a job starts while anything is left of a budget
        qos = self._accounting.qos_named(self._accounts.qos_of(group.owner, group.partition()))
        return int(amount * qos.usage_factor) if qos.usage_factor_safe else amount

    def minimums(self, owner: Owner, partition: str) -> dict[str, tuple[int, str]]:
        """By measure, the least that a job must ask for, and the QOS that says so."""
        limiting = self._limiting_qos(owner, partition) if self._has_minimums else []
        return {measure: (n, qos.name) for qos in reversed(limiting) for measure, n in qos.least.items()}

    def register(self, group: JobGroup) -> None:
        """Give a group its charges."""
        for rule in self._all_rules(group):
            if rule.counter.is_of_queue:
                group.rules = append(group.rules, rule)
            elif not rule.counter.is_per_job:
                self._add_charge(group, rule.counter, rule.binds)

    def binding(self, group: JobGroup) -> list[LimitCounter]:
        """Those that a job must be within to be submitted and to start."""
        counters = [rule.counter for rule in self._all_rules(group) if rule.binds]
        return [each for each in counters if each.measure not in (ACCRUING, IDLE_JOBS)]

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

    def count_submitted(self, owner: Owner, partition: str, tasks: i64) -> None:
        for rule in self._rules(owner, partition):
            if rule.counter.measure == SUBMITTED:
                rule.counter.left -= tasks

    def count_off(self, run: Run, seconds: i64) -> None:
        """Give back so much of the time that a run has left. A negative time takes it again."""
        seconds = min(seconds, min(run.request.time_limit, UNLIMITED_SECONDS) - run.counted_off)
        run.counted_off += seconds
        for charge in run.group.charges:
            charge.counter.left += seconds * charge.each_second

    def _all_rules(self, group: JobGroup) -> list[Charge]:
        rules = self._rules(group.owner, group.partition())
        if not self._licenses:
            return rules
        return rules + [
            Charge(self._counter(LimitHolder("license", name), LICENSE + name, self._licenses[name]), 0, True)
            for name, _ in group.licenses()
            if name in self._licenses
        ]

    def _under_minimum(self, group: JobGroup) -> Refusal | None:
        for measure, (least, qos) in self.minimums(group.owner, group.partition()).items():
            asked = self._measures.of(self._measures.as_allocated(group, at_most=True), measure)
            if asked < least:
                return Refusal("under a limit", measure, asked, least, holder=LimitHolder("QOS", qos))
        return None

    def _limiting_qos(self, owner: Owner, partition: str) -> list[Qos]:
        slurm = self._accounting
        return [] if slurm is None else slurm.limiting_qos(self._accounts.qos_of(owner, partition), partition)

    def _rules(self, owner: Owner, partition: str) -> list[Charge]:
        """The limits on an owner's jobs, as charges that have no amount yet."""
        rules = self._classes.for_owner(owner)
        if rules.is_unlimited and not self._has_general:
            return _NO_RULES
        key = (owner.user, owner.group, owner.account, owner.job_class, owner.qos, partition)
        found = self._known_rules.get(key)
        if found is None:
            tables = (
                self._of_class(owner, rules) + self._of_credentials(owner, partition) + _per_job_in(rules)
            )
            found = self._known_rules[key] = [
                Charge(self._counter(holder, measure, most), 0, True)
                for holder, table in tables
                for measure, most in table.items()
            ]
            found += self._of_accounting(owner, partition)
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

    def _of_credentials(self, owner: Owner, partition: str) -> list[Table]:
        tables: list[Table] = []
        for (kind, per_user), by_name in self._by_credential.items():
            name = partition if kind == "partition" else credential(owner, kind)
            if name:
                holder = LimitHolder(kind, name, "user", owner.user) if per_user else LimitHolder(kind, name)
                tables.append((holder, by_name.get(ANYONE, {}) | by_name.get(name, {})))
        return tables

    def _of_accounting(self, owner: Owner, partition: str) -> list[Charge]:
        """Limits on all of an association's jobs together bind at every level, unless a QOS states one."""
        rules: list[Charge] = []
        first: dict[tuple[str, str], LimitHolder] = {}
        for holder, table in self._slurm_tables(owner, partition) if self._accounting else []:
            for measure, most in table.items():
                stated_by = first.setdefault((holder.per, measure), holder)
                binds = stated_by == holder or (not holder.per and stated_by.kind == "association")
                rules.append(Charge(self._counter(holder, measure, most), 0, binds))
        return rules

    def _slurm_tables(self, owner: Owner, partition: str) -> list[Table]:
        """The strongest first."""
        lineage = self._accounts.lineage_of(owner, partition)
        own = LimitHolder("association", lineage[0].account, "", lineage[0].user, 0.0, lineage[0].partition)
        tables: list[Table] = []
        for qos in self._limiting_qos(owner, partition):
            tables += [
                (LimitHolder("QOS", qos.name, "job"), qos.per_job),
                (LimitHolder("QOS", qos.name, "node"), qos.per_node),
                (LimitHolder("QOS", qos.name, "user", own.member), qos.per_user),
                (LimitHolder("QOS", qos.name, "account", own.name), qos.per_account),
                (LimitHolder("QOS", qos.name), self._unspent(qos.together, qos.used)),
            ]
        per_user: dict[str, int] = {}
        for each in lineage:
            per_user = each.per_user | per_user
            holder = LimitHolder("association", each.account, "", each.user, 0.0, each.partition)
            tables += [
                (holder._replace(per="job"), each.per_job),
                (holder._replace(per="node"), each.per_node),
                (holder, self._unspent(each.together, each.used)),
            ]
        return [*tables, (own._replace(per="user"), per_user)]

    def _unspent(self, table: dict[str, int], used: dict[str, int]) -> dict[str, int]:
        return {
            measure: max(0, most - used.get(measure, 0))
            for measure, most in table.items()
            if self.knows_budgets or not measure.startswith(USED_SECONDS)
        }

    def _counter(self, holder: LimitHolder, measure: str, most: int) -> LimitCounter:
        counter = self._counters.get((holder, measure))
        if counter is None:
            distinct = self.counts_distinct_nodes and measure == NODES and holder.is_slurms()
            counter = self._counters[holder, measure] = LimitCounter(holder, measure, most, distinct)
        return counter

    def _add_charge(self, group: JobGroup, counter: LimitCounter, binds: bool) -> None:
        amount = needed = min(self.asked(group, counter), FOREVER)
        if self._accounting is not None and counter.measure.startswith((RUN_SECONDS, USED_SECONDS)):
            qos = self._accounting.qos_named(self._accounts.qos_of(group.owner, group.partition()))
            amount = needed if qos.usage_factor_safe else min(int(needed * qos.usage_factor), FOREVER)
        is_wall = counter.measure == USED_SECONDS + JOBS  # GrpWall does not count what running jobs have left
        charge = Charge(counter, 0 if is_wall else amount, binds)
        charge.needed = needed
        if amount:
            group.charges = append(group.charges, charge)
        if counter.counts_time_left:
            charge.each_second = charge.amount // max(1, self._measures.of(group, SECONDS))


_NO_RULES: Final[list[Charge]] = []


def _stated_in(slurm: SlurmPolicy) -> set[str]:
    tables = [table for each in slurm.associations for table in (each.together, each.per_user)]
    tables += [table for each in slurm.qos for table in (each.together, each.per_user, each.per_account)]
    return {measure for table in tables for measure in table}


def _per_job_in(rules: ClassRules) -> list[Table]:
    most = rules.given.max_processes
    return [(LimitHolder("class size", rules.name, "job"), {NODES: most})] if most else []
