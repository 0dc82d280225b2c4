"""When past reservations were made. Slurm's database does not say, but the jobs that ran tell a bound."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Final

import polars as pl

from slotwise.formats.history import History
from slotwise.formats.host_columns import hosts_in
from slotwise.model.cluster import Cluster
from slotwise.model.reservation import Reservation

MARGIN: Final = 60
"""A replay may start that job a little later than Slurm did."""


def with_times_made(cluster: Cluster, history: History, past: Sequence[Reservation]) -> Cluster:
    """One of the `past` was not yet known when a job started on its nodes whose limit reached into it.

    The cluster's other reservations never were, so the real starts tell nothing of them.
    """
    real = {(each.name, each.start, each.end) for each in past}
    if not (real and {"start", "limit", "used_hosts"}.issubset(history.jobs.columns)):
        return cluster
    named = (
        pl.col("reservation").cast(pl.String) if "reservation" in history.jobs else pl.lit(None, pl.String)
    )
    jobs = history.jobs.select("start", "used_hosts", end=pl.col("start") + pl.col("limit"), named=named)
    jobs = jobs.drop_nulls(["start", "used_hosts", "end"]).sort("start", descending=True)
    zone = cluster.timezone or history.timezone or UTC

    def dated(each: Reservation) -> Reservation:
        if (
            not isinstance(each.start, datetime)
            or each.cpus is not None
            or (each.name, each.start, each.end) not in real
        ):
            return each
        opens = int(each.start.replace(tzinfo=each.start.tzinfo or zone).timestamp()) - history.epoch
        admitted = [other.name for other in cluster.reservations if other.overrides(each)] + [each.name]
        across = jobs.filter(
            pl.col("start") < opens, pl.col("end") > opens, ~pl.col("named").is_in(admitted).fill_null(False)
        ).unique("used_hosts", keep="first", maintain_order=True)
        for start, hosts in across.select("start", "used_hosts").iter_rows():
            if not each.nodes.isdisjoint(hosts_in(hosts)):
                return replace(each, known_from=min(start + MARGIN, opens))
        return each

    return replace(cluster, reservations=tuple(map(dated, cluster.reservations)))
