"""The limits of associations and QOS.

Of each kind of limit, only the first that is stated binds: the partition's QOS, the job's, then the
associations. A job still counts against the others.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Line
from slotwise.engine.measures import Measures
from slotwise.engine.refusal import Refusal
from slotwise.engine.request import SEAT
from slotwise.engine.slurm.accounts import Member
from slotwise.model.priority import JOBS, NODES
from slotwise.model.slurm import BILLING, Qos


class Allowance:
    """What is left of one limit. A node counts once, however many of the holder's jobs it runs."""

    def __init__(self, holder: str, measure: str, most: i64) -> None:
        self.holder: Final = holder
        self.measure: Final = measure
        self.most: Final = most
        self.left = most
        self.jobs_on: Final[dict[int, int]] = {}


class Charge:
    def __init__(self, allowance: Allowance, amount: i64, binds: bool) -> None:
        self.allowance: Final = allowance
        self.amount: Final = amount
        self.binds: Final = binds
        self.is_of_jobs: Final = allowance.measure == JOBS
        self.is_of_nodes: Final = allowance.measure == NODES

    def is_short(self) -> bool:
        return self.binds and self.amount > self.allowance.left

    def pay(self, seats: vec[i64], sign: i64) -> None:
        """For a run that starts (1) or ends (-1)."""
        allowance = self.allowance
        if not self.is_of_nodes:
            allowance.left -= sign * self.amount
            return
        for seat in range(0, len(seats), SEAT):
            jobs = allowance.jobs_on.pop(seats[seat], 0) + sign
            if jobs:
                allowance.jobs_on[seats[seat]] = jobs
        allowance.left = allowance.most - len(allowance.jobs_on)


class Rule:
    def __init__(self, kind: str, holder: str, most: dict[str, int]) -> None:
        self.kind: Final = kind
        self.holder: Final = holder
        self.most: Final = most


class Allowances:
    def __init__(self, measures: Measures) -> None:
        self._measures: Final = measures
        self._open: Final[dict[tuple[str, str], Allowance]] = {}

    def charges(self, line: Line, billing: float, member: Member, qos: list[Qos]) -> list[Charge] | Refusal:
        """What each of a line's jobs takes while it runs, or why it may not run even alone."""
        charges: list[Charge] = []
        stated: dict[tuple[str, str], Rule] = {}
        rules = _rules_of_qos(member, qos)
        for rule in rules + _rules_of_associations(member):
            for measure, most in rule.most.items():
                first = stated.setdefault((rule.kind, measure), rule)
                binds = first is rule or (rule.kind == "together" and first not in rules)
                asked = int(billing) if measure == BILLING else self._measures.of(line, measure)
                if binds and asked > most:
                    return Refusal("over a limit", measure, asked, most, rule.holder)
                if asked and rule.kind != "job":
                    allowance = self._open.setdefault(
                        (rule.holder, measure), Allowance(rule.holder, measure, most)
                    )
                    charges.append(Charge(allowance, asked, binds))
        return charges


def _rules_of_qos(member: Member, in_order: list[Qos]) -> list[Rule]:
    rules: list[Rule] = []
    for qos in in_order:
        holder = f"the limit of QOS {qos.name}"
        rules += [
            Rule("job", f"{holder} for one job", qos.per_job),
            Rule("user", f"{holder} for user {member.given.user}", qos.per_user),
            Rule("account", f"{holder} for account {member.given.account}", qos.per_account),
            Rule("together", holder, qos.together),
        ]
    return rules


def _rules_of_associations(member: Member) -> list[Rule]:
    rules: list[Rule] = []
    per_user: dict[str, int] = {}
    for each in member.lineage:
        holder = _holder(each)
        per_user = each.given.per_user | per_user
        rules += [
            Rule("job", f"{holder} for one job", each.given.per_job),
            Rule("together", holder, each.given.together),
        ]
    return [*rules, Rule("user", f"{_holder(member)} alone", per_user)]


def _holder(member: Member) -> str:
    user = f"user {member.given.user} in " if member.is_user else ""
    return f"the limit of {user}account {member.given.account}"
