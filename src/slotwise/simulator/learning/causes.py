"""Divides the real waiting among its causes.

Each job's wait is cut into a few equal parts, and the engine is asked in the middle of each what keeps the
job waiting. So the parts add up exactly, and the cost does not grow with the length of the queue.
"""

from typing import Final

import polars as pl

from slotwise.formats.history import FOLLOWS
from slotwise.inputs.learned import LIKELY
from slotwise.model import waiting
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, is_real
from slotwise.simulator.learning.real_schedule import WAIT, RealSchedule
from slotwise.simulator.learning.usage import Usage, held_by, holder_of
from slotwise.simulator.learning.walk import Walk

CAUSES: Final = (
    "capacity",
    "priority",
    "limit",
    "chain",
    "outage",
    "closed_hours",
    "hold",
    "delay",
    "unexplained",
)
PROBES: Final = 40_000
"""About so many are made in all, or one for each job if that is more."""
MOST_PROBES: Final = 64
"""Of one job."""

_OF_OBSTACLES: Final = {
    waiting.NOTHING: "unexplained",
    waiting.DELAY: "delay",
    waiting.PRIORITY: "priority",
    waiting.LIMIT: "limit",
    waiting.CLOSED: "closed_hours",
    waiting.OUTAGE: "outage",
    waiting.UNKNOWN: "unexplained",
}
_CAUSE: Final = pl.Enum(CAUSES)


def probes_of(real: RealSchedule) -> pl.DataFrame:
    """A `row` and a `time` for each part of a wait, with the `seconds` that it stands for."""
    jobs = real.jobs.filter(real.measured, WAIT > 0).select("row", "eligible", wait=WAIT)
    wait, count, part = pl.col("wait"), pl.col("count"), pl.col("part")
    share = wait / wait.cast(pl.Float64).sum() * max(PROBES, len(jobs))
    counts = share.ceil().cast(pl.Int64).clip(1, pl.min_horizontal(wait, MOST_PROBES))
    parts = (
        jobs.with_columns(count=counts).with_columns(part=pl.int_ranges("count")).explode("part").drop_nulls()
    )
    begins, ends = wait * part // count, wait * (part + 1) // count
    # Always the middle would take a rule that ends every hour for one that never does.
    offset = (pl.col("row") * 37 + part * 61) % 100 * (ends - begins) // 100
    return parts.select("row", time=pl.col("eligible") + begins + offset, seconds=ends - begins)


def attribute(
    real: RealSchedule, walk: Walk, delays: pl.DataFrame, cluster: Cluster, room: pl.Series
) -> pl.DataFrame:
    """The `seconds` of each `row` and `cause`. With `capacity` or `outage`, a `resource` may have lacked.

    For a row whose limit may be `room`, that names the resource.
    """
    probes = walk.probes.filter(pl.col("seconds") > 0)
    probes = probes.join(
        delays.select("row", "released", FOLLOWS, "doubt"), "row", "left", maintain_order="left"
    )
    own = held_by(real.jobs, holder_of("user"), {"own": pl.col("cpus")}, probes)["own"]
    obstacle, is_kept = (
        pl.col("obstacle"),
        (pl.col("time") < pl.col("released")) & (pl.col("doubt") <= LIKELY),
    )
    room = room.gather(probes["row"])
    lacks_room = (obstacle >= waiting.NO_ROOM) | ((obstacle == waiting.LIMIT) & room.is_not_null())
    has_rule = obstacle.is_in([waiting.LIMIT, waiting.CLOSED, waiting.OUTAGE])
    is_chain = is_kept & pl.col(FOLLOWS).is_not_null()
    cause = (
        pl.when(is_chain & ~has_rule & (own > 0))
        .then(pl.lit("chain"))
        .when(is_chain & ~has_rule & ~lacks_room)
        .then(pl.lit("priority"))  # its earlier job waits too
        .when(is_kept & ~is_chain & ~has_rule)
        .then(pl.lit("hold"))
        .when(lacks_room)
        .then(pl.lit("capacity"))
        .when(
            (obstacle == waiting.PRIORITY)
            & (real.jobs["start"].gather(probes["row"]) - pl.col("time") <= real.lag)
        )
        .then(pl.lit("delay"))
        .otherwise(obstacle.replace_strict(_OF_OBSTACLES, default=None))
    )
    names = {waiting.NO_ROOM + n: name if is_real(name) else CPUS for n, name in enumerate(walk.resources)}
    probes = probes.with_columns(cause=cause.cast(_CAUSE)).with_columns(
        resource=pl.when(pl.col("cause") == "capacity").then(
            obstacle.replace_strict(names, default=None).fill_null(room)
        )
    )
    return _with_nodes_out(real, probes, cluster).select("row", "cause", "resource", "seconds")


def _with_nodes_out(real: RealSchedule, probes: pl.DataFrame, cluster: Cluster) -> pl.DataFrame:
    """Nodes that are out could have served a part of the waiting cpus. That part of the lack is theirs."""
    out = cluster.total(CPUS) - pl.col("in_service")
    if not probes.select((out > 0).any()).item():
        return probes
    wanted = Usage(real.jobs.select("cpus", start="eligible", end="start")).at(probes["time"])
    part = pl.when(pl.col("cause") == "capacity").then((out / wanted.clip(1)).clip(0, 1)).otherwise(0)
    probes = probes.with_columns(lost=(part * pl.col("seconds")).cast(pl.Int64))
    lost = probes.filter(pl.col("lost") > 0).with_columns(seconds="lost", cause=pl.lit("outage", _CAUSE))
    return pl.concat([probes.with_columns(pl.col("seconds") - pl.col("lost")), lost])
