"""Puts into words why a job can never run."""

from slotwise.engine.refusal import Refusal
from slotwise.model.resources import SIZES


def word(refusal: Refusal) -> tuple[str, str]:
    """The reason, which many jobs share, and the particulars of this one."""
    subject = refusal.subject
    unit = " MB" if subject in SIZES else ""
    asked, there = f"{refusal.asked}{unit}", f"{refusal.available}{unit}"
    words = {
        "unknown partition": ("names an unknown partition", f"the cluster has no partition {subject}"),
        "unknown reservation": ("names an unknown reservation", f"the cluster has no reservation {subject}"),
        "partition rule": ("is turned away by its partition", f"{subject} {refusal.holder}"),
        "not admitted": ("is not admitted to its reservation", f"the access list of {subject} leaves it out"),
        "limit too long": (
            "asks for more time than its partition allows",
            f"{asked} s; {subject} allows {there} s",
        ),
        "no such node": ("matches no node", f"no node in service has {subject}"),
        "more than there is": (
            f"needs more {subject} than {refusal.holder or 'the cluster'} has",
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
            f"{asked}; {refusal.holder} is {there}",
        ),
    }
    return words[refusal.cause]
