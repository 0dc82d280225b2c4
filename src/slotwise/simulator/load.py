"""A cluster's outages and closed hours under a scenario's `load`.

Users submit little during an outage, and long jobs when those may start. If the arrivals moved and the
calendar did not, a scenario would mostly measure that the two no longer fit.
"""

import math
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

import polars as pl

from slotwise.engine import Clock
from slotwise.formats.history import History
from slotwise.model.cluster import Cluster, Outage
from slotwise.model.reservation import Access, Reservation

Event = TypeVar("Event", Outage, Reservation)


def origin_of(history: History) -> int:
    """The time from which a load changes the arrivals."""
    first: int = history.jobs.select(pl.min("submit").fill_null(0)).item()
    return first if history.since is None else history.since


def with_calendar_under(load: float, cluster: Cluster, history: History) -> Cluster:
    """Reservations that admit somebody, or recur, stay where they are."""
    if load == 1:
        return cluster
    origin, clock = origin_of(history), Clock(history.epoch, cluster.timezone or history.timezone)

    def moved(moment: datetime | int | None) -> int | None:
        if moment is None:
            return None
        time = clock.seconds(moment)
        return origin + int((time - origin) / load) if time > origin else time

    def shifted(event: Event, is_size: bool = False) -> Event:
        start, end = moved(event.start), moved(event.end)
        if start is not None and end is not None and start > origin and not is_size:
            # The waiting for an outage grows as its length squared, and there are now more of them in a day.
            end = start + math.ceil((end - start) * math.sqrt(load))
        return replace(event, start=start, end=end)

    return replace(
        cluster,
        outages=tuple(shifted(each, each.kind == "absent") for each in cluster.outages),
        reservations=tuple(
            each
            if each.weekly or each.access != Access()
            else replace(shifted(each), known_from=moved(each.known_from))
            for each in cluster.reservations
        ),
        closed_hours=tuple(replace(each, pace=(origin, load)) for each in cluster.closed_hours),
    )
