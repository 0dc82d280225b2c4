"""GLUE's access rules, which say whose jobs a VO view or a share counts."""

import re
from collections.abc import Sequence


def admits(rules: Sequence[str], group: str, account: str, roles: frozenset[str]) -> bool:
    """With no rules, every job counts. A job's VO is its group or its account."""
    names = {group.lower(), account.lower(), *map(_plain, roles or [f"/{group}"])}
    names |= {role.lower().lstrip("/").partition("/")[0] for role in roles}
    denied = [rule for rule in rules if rule.lower().startswith("deny:")]
    allowed = [rule for rule in rules if rule not in denied]
    if any(_subject(rule) in names for rule in denied):
        return False
    return not allowed or any(rule.upper() == "ALL" or _subject(rule) in names for rule in allowed)


def _subject(rule: str) -> str:
    return _plain(re.sub(r"(?i)^(deny:\s*)?((vo|voms|fqan):\s*)?", "", rule))


def _plain(role: str) -> str:
    return role.lower().removesuffix("/capability=null").removesuffix("/role=null")
