"""Limits on what may run at once: those of the policy, class caps, allotments and process counts.

Each is a counter of what is left. A task is charged when it starts or is planned, so a plan never
finds its limit used up. A line that a counter cannot pay for is parked until the counter rises.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.classes import Classes, Rules
from slotwise.engine.jobs import Line
from slotwise.engine.measures import Measures
from slotwise.engine.refusal import Refusal
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster
from slotwise.model.priority import JOBS, NODES, credential
from slotwise.model.resources import FOREVER, MEMORY

NO_COUNTER: Final = -1


class Bound:
    def __init__(self, holder: str, measure: str, most: int, is_cap: bool = False) -> None:
        self.holder: Final = holder
        """Whose limit it is, in words. It also tells the counters apart."""
        self.measure: Final = measure
        self.most: Final = most
        self.is_cap: Final = is_cap


class Limits:
    def __init__(self, cluster: Cluster, classes: Classes, measures: Measures) -> None:
        self._classes: Final = classes
        self._measures: Final = measures
        self._allotments: Final = cluster.sharing.allotments
        self._pools: Final = classes.pool_capacities(measures.resources)
        self._tables: Final[dict[tuple[str, bool], dict[str, dict[str, int]]]] = {}
        for limit in cluster.policy.limits:
            table = self._tables.setdefault((limit.kind, limit.per_user), {})
            table.setdefault(limit.name, {}).update(limit.most)
        self._counters: Final[dict[tuple[str, str], int]] = {}
        self._left = vec[i64]()
        self._caps: Final[set[int]] = set()
        self._private: Final[set[int]] = set()
        """The counters that belong to one array each."""
        self._vacant: Final[list[int]] = []
        self._parked: Final[dict[int, list[Line]]] = {}

    def refusal(self, line: Line) -> Refusal | None:
        """What keeps a line's jobs from running even alone."""
        rules = self._classes.for_owner(line.owner)
        if rules.given.users and line.owner.user not in rules.given.users:
            return Refusal("not in class", rules.name)
        for bound in self._bounds(line, rules) + self._per_job(rules):
            asked = self._measures.of(line, bound.measure)
            if asked > bound.most:
                return Refusal("over a limit", bound.measure, asked, bound.most, bound.holder)
        return None

    def enrol(self, line: Line) -> None:
        for bound in self._bounds(line, self._classes.for_owner(line.owner)):
            key = (bound.holder, bound.measure)
            if key not in self._counters:
                self._counters[key] = self._open(bound)
            self._add_charge(line, self._counters[key], bound)

    def standing(self, line: Line) -> list[tuple[Bound, int]]:
        """Each bound on a line's jobs, with what is left of it."""
        found: list[tuple[Bound, int]] = []
        for bound in self._bounds(line, self._classes.for_owner(line.owner)):
            counter = self._counters.get((bound.holder, bound.measure))
            found.append((bound, bound.most if counter is None else self._left[counter]))
        return found

    def set_apart(self, line: Line) -> None:
        """Hold an array's own line to its class's count of processes."""
        for bound in self._per_job(self._classes.for_owner(line.owner)):
            self._add_private(line, bound)

    def cap(self, line: Line, tasks: i64) -> None:
        """Let only so many tasks of an array's own line run at a time."""
        self._add_private(line, Bound("the cap of the array", JOBS, tasks))

    def close(self, line: Line) -> None:
        """Let other arrays have the counters of a line that is done with."""
        self._vacant.extend([counter for counter in list(line.charges)[::2] if counter in self._private])

    def left(self, counter: i64) -> i64:
        return self._left[counter]

    def short_counter(self, line: Line) -> i64:
        for cell in range(0, len(line.charges), 2):
            if self._left[line.charges[cell]] < line.charges[cell + 1]:
                return line.charges[cell]
        return NO_COUNTER

    def is_held_by_cap_alone(self, line: Line) -> bool:
        """A class's cap is shared within the class, so preempting there can make room under it."""
        return self._caps.issuperset(self._short_counters(line))

    def is_held_privately(self, line: Line) -> bool:
        return not self._private.isdisjoint(self._short_counters(line))

    def park(self, line: Line) -> None:
        self._parked.setdefault(self.short_counter(line), []).append(line)

    def charge(self, line: Line, tasks: i64 = 1) -> None:
        for cell in range(0, len(line.charges), 2):
            self._left[line.charges[cell]] -= tasks * line.charges[cell + 1]

    def refund(self, line: Line) -> list[Line]:
        """Returns the lines that were parked for the counters."""
        self.charge(line, -1)
        freed: list[Line] = []
        for cell in range(0, len(line.charges), 2):
            if line.charges[cell] in self._parked:
                freed += self._parked.pop(line.charges[cell])
        return freed

    def _short_counters(self, line: Line) -> list[int]:
        cells = range(0, len(line.charges), 2)
        return [line.charges[c] for c in cells if self._left[line.charges[c]] < line.charges[c + 1]]

    def _bounds(self, line: Line, rules: Rules) -> list[Bound]:
        user, given = line.owner.user, rules.given
        if rules.is_shared and not (self._tables or given.cap or given.cap_share):
            return []
        bounds = [Bound(f"the cap of class {rules.name}", key, most, True) for key, most in given.cap.items()]
        if given.cap_share:
            holder = f"the {given.cap_share:.0%} cap of class {rules.name}"
            pool = zip(self._measures.resources, self._pools[rules.pools[0]], strict=True)
            bounds += [Bound(holder, name, int(total * given.cap_share + 1e-9), True) for name, total in pool]
        allotment = self._allotments.get(user, self._allotments.get(ANYONE))
        if allotment is not None and not rules.is_shared:
            bounds.append(Bound(f"the allotment of user {user}", MEMORY, allotment))
        for (kind, per_user), table in self._tables.items():
            name = credential(line.owner, kind)
            if name:
                holder = f"the limit of {kind} {name}" + (f" for user {user}" if per_user else "")
                bounds += [
                    Bound(holder, *each) for each in (table.get(ANYONE, {}) | table.get(name, {})).items()
                ]
        return bounds

    def _per_job(self, rules: Rules) -> list[Bound]:
        most = rules.given.max_processes
        return [Bound(f"the limit for one job in class {rules.name}", NODES, most)] if most else []

    def _open(self, bound: Bound) -> int:
        self._left = append(self._left, min(bound.most, FOREVER))
        if bound.is_cap:
            self._caps.add(len(self._left) - 1)
        return len(self._left) - 1

    def _add_private(self, line: Line, bound: Bound) -> None:
        counter = self._vacant.pop() if self._vacant else self._open(bound)
        self._left[counter] = min(bound.most, FOREVER)
        self._private.add(counter)
        self._add_charge(line, counter, bound)

    def _add_charge(self, line: Line, counter: i64, bound: Bound) -> None:
        amount = min(self._measures.of(line, bound.measure), FOREVER)
        if amount:
            line.charges = append(append(line.charges, counter), amount)
