"""How pilots bear on advice: their nodes end, and more of them may come."""

from dataclasses import replace
from typing import Final

from slotwise.advice.outlook import Outlook
from slotwise.advice.reasons import Reason, refusals
from slotwise.common.site_features import site_features, site_in
from slotwise.common.text import counted
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.reservation import Reservation
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import PilotSite, Snapshot

_STATUS: Final = "See `slotwise pilots status`."


def lasting(snapshot: Snapshot, shapes: list[Shape], start: int) -> list[Shape]:
    """Each kept to the nodes that last until it would end. One with no limit needs only to start."""
    found = []
    for shape in shapes:
        end = start + (0 if shape.limit == FOREVER else shape.limit)
        names = frozenset(
            n.name for n in snapshot.cluster.nodes if snapshot.node_ends.get(n.name, end) >= end
        )
        filters = [
            replace(g.nodes, hosts=g.nodes.hosts & names if g.nodes.hosts else names) for g in shape.groups
        ]
        if all(each.hosts for each in filters):
            pairs = zip(shape.groups, filters, strict=True)
            groups = [TaskGroup(g.tasks, g.per_task, g.tasks_per_node, nodes) for g, nodes in pairs]
            found.append(Shape(groups, shape.limit, shape.scope))
    return found


def with_ends_reserved(snapshot: Snapshot) -> Snapshot:
    """So that no window outlasts its pilot."""
    if not snapshot.node_ends:
        return snapshot
    ends = [Reservation(f"end of {name}", frozenset([name]), end) for name, end in snapshot.node_ends.items()]
    cluster = snapshot.cluster
    return replace(snapshot, cluster=replace(cluster, reservations=(*cluster.reservations, *ends)))


def pilot_reasons(snapshot: Snapshot, shape: Shape, owner: Owner) -> list[Reason]:
    """What the sites offer a job that does not start now. All say `never` if none could run it."""
    group, *others = shape.groups
    kept_to = site_in(group.nodes.features)
    sites = [site for site in snapshot.pilot_sites if kept_to in ("", site.name)]
    if (
        others
        or group.tasks > 1
        or group.nodes.features != site_features(kept_to)
        or shape.scope.exclusive
        or not sites
    ):
        return []
    limit = None if shape.limit == FOREVER else shape.limit
    misfits = {site.name: site.misfit(group.per_task, limit) for site in sites}
    if all(misfits.values()):
        fix = "Ask for less, or allow larger or longer pilots."
        return [
            Reason("pilots", f"A pilot at {n} {why}.", True, {"site": n}, fix) for n, why in misfits.items()
        ]
    offers = [_offer(site) for site in sites if not misfits[site.name]]
    return _beyond_limits(snapshot, Shape([TaskGroup(1, group.per_task, 1)], shape.limit), owner) or offers


def _beyond_limits(snapshot: Snapshot, shape: Shape, owner: Owner) -> list[Reason]:
    """The policy's limits that it would break even on a pilot of its own."""
    alone = Cluster((Node("pilot", shape.groups[0].per_task),), policy=snapshot.cluster.policy)
    outlook = Outlook(Snapshot(snapshot.time, snapshot.source, alone))
    return [] if outlook.state.group([shape], owner).requests else refusals(outlook, [shape], owner)


def pilot_notices(snapshot: Snapshot) -> list[str]:
    return [f"Pilots can add nodes. {_offer(site).text}" for site in snapshot.pilot_sites]


def _offer(site: PilotSite) -> Reason:
    if site.coming:
        verb = "is" if site.coming == 1 else "are"
        text = f"{counted(site.coming, 'pilot')} at {site.name} {verb} queued or starting."
    elif site.obstacle:
        text = f"No pilot is being sent to {site.name}: {site.obstacle.rstrip('.')}."
    else:
        text = f"A pilot is sent to {site.name} when a job needs one."
    facts = {"site": site.name, "coming": site.coming}
    return Reason("pilots", text, facts=facts, fix=_STATUS if site.coming or site.obstacle else "")
