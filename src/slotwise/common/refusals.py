"""The words for the engine's refusals, and for whose limit or which rule is in the way."""

from slotwise.common.quantities import clock
from slotwise.model.priority import SECONDS
from slotwise.model.refusal import LimitHolder, PartitionRule, Refusal
from slotwise.model.resources import MEMORY, SIZES
from slotwise.model.slurm import RUN_SECONDS, USED_SECONDS


def word(refusal: Refusal) -> tuple[str, str]:
    """The reason, which many jobs share, and the particulars of this one."""
    subject = subject_of(refusal)
    unit = " MB" if subject in SIZES else ""
    asked, there = f"{refusal.asked}{unit}", f"{refusal.available}{unit}"
    if refusal.holder and refusal.holder.is_slurms():
        asked, there = (amount_words(each, subject) for each in (refusal.asked, refusal.available))
        subject = "time" if subject == SECONDS else measure_words(subject)
    words = {
        "unknown partition": ("names an unknown partition", f"the cluster has no partition {subject}"),
        "unknown reservation": ("names an unknown reservation", f"the cluster has no reservation {subject}"),
        "partition rule": (
            "is turned away by its partition",
            f"{subject} {rule_words(refusal.rule)}" if refusal.rule else "",
        ),
        "not admitted": ("is not admitted to its reservation", f"the access list of {subject} leaves it out"),
        "limit too long": (
            "asks for more time than its partition allows",
            f"{asked} s; {subject} allows {there} s",
        ),
        "no such node": ("matches no node", f"no node in service has {subject}"),
        "more than there is": (
            f"needs more {subject} than {f'its {refusal.within}' if refusal.within else 'the cluster'} has",
            f"{asked}; the nodes it may use have {there}",
        ),
        "more than a node has": (
            f"needs more {subject} than any node has",
            f"{asked} on one; the most is {there}",
        ),
        "too few nodes": ("needs more nodes than there are", f"{asked}; {there} are large enough"),
        "no layout": (
            "has tasks that do not all fit at once",
            f"{asked} tasks; there is room for {there}"
            if refusal.asked
            else "its groups need the same nodes",
        ),
        "no gap": (
            "is kept out by reservations",
            "they leave no time that is long enough on the nodes it needs",
        ),
        "no such size": (
            "matches no machine's size",
            f"class {subject} takes only machines of the size asked for, {asked} MB in whole quanta",
        ),
        "not in class": ("is not admitted to its class", f"its user is not among those of class {subject}"),
        "over a limit": (
            f"needs more {subject} than a limit allows",
            f"{asked}; {holder_words(refusal.holder)} is {there}" if refusal.holder else "",
        ),
        "under a limit": (
            f"asks for less {subject} than its QOS needs",
            f"{asked}; the least in QOS {refusal.holder.name} is {there}" if refusal.holder else "",
        ),
        "no association": ("has no association", f"its user may not use account {subject} in its partition"),
        "qos not allowed": (
            "names a QOS that it may not use",
            f"its association does not allow QOS {subject}",
        ),
        "no turn": ("never gets its turn", "it still waits when all else has ended"),
    }
    return words[refusal.cause]


def measure_words(measure: str) -> str:
    """Slurm's limits on resources times time are stated in minutes."""
    for prefix, words in ((RUN_SECONDS, "running minutes"), (USED_SECONDS, "minutes")):
        if measure.startswith(prefix):
            return f"{words} of {measure.removeprefix(prefix)}"
    return measure


def amount_words(amount: int, measure: str) -> str:
    """In the unit in which the limit is stated."""
    if measure == SECONDS:
        return clock(amount)
    if measure.startswith((RUN_SECONDS, USED_SECONDS)):
        return f"{-(-amount // 60):,}"
    return f"{amount:,}{' MB' if measure in SIZES else ''}"


def subject_of(refusal: Refusal) -> str:
    if refusal.cause != "no such node":
        return refusal.subject
    return (
        " and ".join(map(" ".join, refusal.unmet))
        or "a place in its partition, pool, node set and reservation"
    )


def rule_words(rule: PartitionRule) -> str:
    """To follow the partition's name."""
    names, unit = ", ".join(rule.names), "MB of memory" if rule.subject == MEMORY else rule.subject
    return {
        "closed": rule.subject,
        "allows": f"admits only the {rule.subject} {names}",
        "denies": f"bars the {rule.subject} {names}",
        "max nodes": f"allows a job at most {rule.bound} nodes, not {rule.asked}",
        "min nodes": f"takes only jobs of at least {rule.bound} nodes, not {rule.asked}",
        "max on a node": f"allows at most {rule.bound} {unit} on a node, not {rule.asked}",
    }[rule.kind]


def holder_words(holder: LimitHolder) -> str:
    kind, name, per, member, share, partition = holder
    alone = {"job": " for one job", "node": " for one job on each node"}
    if kind == "association":
        user = f"user {member} in " if member else ""
        where = f" in partition {partition}" if partition else ""
        return f"the limit of {user}account {name}{where}" + (alone | {"user": " alone"}).get(per, "")
    each = (alone | {"": ""}).get(per, f" for {per} {member}")
    return {
        "class cap": f"the {f'{share:.0%} ' if share else ''}cap of class {name}",
        "class size": f"the limit for one job in class {name}",
        "allotment": f"the allotment of user {name}",
        "array": "the cap of the array",
        "license": f"the count of licence {name}",
    }.get(kind, f"the limit of {kind} {name}{each}")
