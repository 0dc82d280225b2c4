"""Puts a pool's answers together as a snapshot, and says what the model cannot express."""

import os
import pwd
import re
from collections import Counter
from collections.abc import Iterator
from typing import Final

from slotwise.htcondor.live.deadlines import Silence
from slotwise.htcondor.live.jobs import Jobs, clusters_of
from slotwise.htcondor.live.queries import Answers
from slotwise.htcondor.live.rows import Row, number, text
from slotwise.htcondor.live.slots import Slots
from slotwise.infoprovider.settings import QUEUE_SETTINGS
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner
from slotwise.model.policy import Policy
from slotwise.model.snapshot import Hidden, Schedd, Snapshot

NEGOTIATOR_INTERVAL: Final = 60
NO_PROMISES: Final = Policy(reservation_depth=0)
"""The negotiator starts whatever fits, and keeps no slot for a job that does not."""
_OF_UNKNOWN: Final = "Such a slot counts as taken, such a status as ended, such a universe as vanilla."


def snapshot_of(answers: Answers, queue_attribute: str) -> Snapshot:
    slots = Slots(answers.slots)
    jobs = Jobs(slots, answers.time, queue_attribute, answers.vo_attributes)
    heard = {text(schedd, "Name"): rows for schedd, rows in answers.schedds if not isinstance(rows, Silence)}
    uses = Counter(cluster for rows in heard.values() for cluster in clusters_of(rows))
    ambiguous = {cluster for cluster, schedds in uses.items() if schedds > 1}
    for name, rows in heard.items():
        jobs.add(name, rows, ambiguous)
    unknown = ", ".join(sorted(slots.unknown | jobs.unknown)[:10])
    return Snapshot(
        answers.time,
        "htcondor",
        Cluster(slots.nodes(), policy=NO_PROMISES),
        jobs.running,
        jobs.waiting,
        caller=Owner(_user()),
        name=text(answers.collectors[0], "Name").rpartition("@")[2] if answers.collectors else "",
        version=_version([*answers.collectors, *(schedd for schedd, _ in answers.schedds)]),
        unexplained=slots.unexplained,
        hidden=list(_hidden(answers, slots, jobs)),
        notices=[f"Slotwise does not know HTCondor's {unknown}. {_OF_UNKNOWN}"] if unknown else [],
        plans_known=False,
        start_delay=NEGOTIATOR_INTERVAL,
        schedds=[_schedd(row, text(row, "Name") not in heard) for row, _ in answers.schedds],
        queue_attribute=queue_attribute,
    )


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return ""


def _version(daemons: list[Row]) -> str:
    found = re.search(r"\d+(\.\d+)+", " ".join(text(daemon, "CondorVersion") for daemon in daemons), re.ASCII)
    return found[0] if found else ""


def _schedd(row: Row, silent: bool) -> Schedd:
    settings = {name: text(row, name) for name in QUEUE_SETTINGS if name in row}
    jobs = number(row, "TotalIdleJobs") + number(row, "TotalRunningJobs")
    return Schedd(text(row, "Name"), settings, silent, jobs)


def _hidden(answers: Answers, slots: Slots, jobs: Jobs) -> Iterator[Hidden]:
    for schedd, rows in answers.schedds:
        if isinstance(rows, Silence):
            yield Hidden(f"The schedd {text(schedd, 'Name')} did not list its jobs: {rows.cause}.")
    for kind, ads in (("schedd", answers.schedds), ("slot", answers.slots)):
        if not ads:
            yield Hidden(f"The collector knows of no {kind}, perhaps because it has just started.")
    if slots.unknown or jobs.unknown:
        yield Hidden("Some slots or jobs have a state or kind that Slotwise does not know.")
    if any(job.state == "idle" for job in jobs.waiting):
        yield Hidden("HTCondor matches idle jobs by their Requirements and their users' priorities.")
    if slots.selective:
        yield Hidden("Some slots choose their jobs by a START expression.", _with_nodes(slots.selective))
    if slots.refusing:
        yield Hidden(
            "Some slots start no job: START is false.", _with_nodes(slots.refusing), likely_taken=True
        )


def _with_nodes(slots: set[str]) -> frozenset[str]:
    return frozenset(slots | {slot.partition("@")[2] for slot in slots})
