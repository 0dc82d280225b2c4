"""The pilots that should go whatever else is decided, each with its cause. A busy one is never among them."""

from slotwise.model.resources import GPUS
from slotwise.pilots.facts import Pilot, SiteView, Situation
from slotwise.pilots.rules.backlog import WHOLE_PILOT, Backlog, at_once, resources_of
from slotwise.pilots.rules.shapes import fits
from slotwise.pilots.rules.wording import span


def queued_at(site: SiteView) -> list[Pilot]:
    """Those that can be cancelled, oldest first."""
    queued = [
        each for each in site.pilots if each.state == "queued" and not (each.is_cancelled or each.member)
    ]
    return sorted(queued, key=lambda pilot: pilot.submitted)


def expired(site: SiteView, now: float) -> dict[str, str]:
    limit = site.settings.max_queue_time
    if limit is None:
        return {}
    cause = f"queued for over {span(limit)} (max_queue_time)"
    return {pilot.tag: cause for pilot in queued_at(site) if now - pilot.submitted >= limit}


def with_needless_gpus(site: SiteView, backlog: Backlog) -> dict[str, str]:
    """Other tasks would fit such a queued pilot, but it would wait for GPUs only to leave them idle."""
    users = [need for need, _ in backlog.waiting if need.resources.get(GPUS) or WHOLE_PILOT in need.resources]
    return {
        pilot.tag: "with GPUs that no waiting task could use"
        for pilot in (queued_at(site) if backlog else [])
        if pilot.size.gpus and not any(fits(need, pilot.size) for need in users)
    }


def idle_too_long(site: SiteView, situation: Situation) -> dict[str, str]:
    timeout = situation.settings.idle_timeout
    return {
        pilot.tag: f"idle for {span(timeout)}"
        for pilot in site.pilots
        if pilot.member and not pilot.is_cancelled and pilot.member.idle_since is not None
        if situation.now - pilot.member.idle_since >= timeout
    }


def of_no_use(site: SiteView, backlog: Backlog, now: float) -> dict[str, str]:
    """Idle pilots that can run no waiting task: for lack of time, or while they keep a better one out."""
    causes = {}
    for pilot in site.pilots if backlog else []:
        member = pilot.member
        if member is None or member.idle_since is None or pilot.is_cancelled:
            continue
        times = [need.seconds for need, _ in backlog.waiting if at_once(need, member.resources)]
        if times and min(times) > member.end - now:
            causes[pilot.tag] = "with too little time left for any waiting task"
        elif not times and not site.room and backlog.load(resources_of(site.largest), site.largest.seconds):
            causes[pilot.tag] = "too small for any waiting task"
    return causes
