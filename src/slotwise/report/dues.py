"""The share of all use that a fair-share policy promises each user, account or the like."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import prod

from slotwise.model.policy import Policy
from slotwise.model.slurm import PARENT_SHARES, ROOT, Association


def dues(policy: Policy, kind: str, names: Sequence[str]) -> dict[str, float]:
    """For those of the `names` that have one."""
    if policy.slurm and policy.slurm.priority.fair_share and kind == "account":
        accounts = {each.account: each for each in policy.slurm.associations if not each.user}
        return _in_tree(accounts, names) if accounts else {}
    targets = next((named for of_kind, named in policy.priority.targets.items() if of_kind == kind), {})
    return {name: target.percent / 100 for name, target in targets.items()}


def _in_tree(accounts: dict[str, Association], names: Sequence[str]) -> dict[str, float]:
    """Each level is divided among the accounts that ran jobs. Only the lowest get a due."""
    lines = {name: _line(accounts, name) for name in names}
    parents = {child: parent for line in lines.values() for child, parent in pairwise(line)}
    shares = {name: accounts.get(name, Association(name)).shares for name in parents}
    totals: Counter[str] = Counter()
    for child, parent in parents.items():
        totals[parent] += shares[child]
    return {
        name: prod(shares[each] / (totals[parents[each]] or 1) for each in line[:-1])
        for name, line in lines.items()
        if name in parents and name not in totals
    }


def _line(accounts: dict[str, Association], name: str) -> list[str]:
    """From an account up to the root, without those that have their parent's shares."""
    line: dict[str, Association] = {}
    while name != ROOT and name not in line:
        line[name] = accounts.get(name, Association(name))
        name = line[name].parent or ROOT
    return [*(name for name, each in line.items() if each.shares != PARENT_SHARES), ROOT]
