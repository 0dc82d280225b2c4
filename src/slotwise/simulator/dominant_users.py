"""Finds a user whose jobs make up most of a mean wait, or of its change, so that the mean misleads."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import polars as pl

from slotwise.inputs.job_groups import JobGroup
from slotwise.simulator.samples import BLOCKS, EVERYONE, Grouping, Sample, by_block
from slotwise.simulator.significance import FEWEST_IN_GROUP, Change, least_wait, mean_wait_change

MOST: Final = 0.5


class DominantUser(NamedTuple):
    """A user who has most of a group's waiting in the baseline, or most of the change in it."""

    user: str
    """The user's name."""
    jobs: int
    """The user's jobs."""
    share_of_waiting: float
    """The user's share of the baseline's waiting."""
    share_of_change: float
    """The user's share of the time that users gain, or lose if they lose more. 0 if this user does not."""
    baseline_mean_wait: float
    """The user's mean wait in the baseline."""
    mean_wait: float
    """The same in the scenario."""
    others: Change
    """The change in the mean wait of the group's other jobs."""


def dominant_users(
    before: list[Sample],
    after: list[Sample],
    grouping: Grouping,
    readings: Sequence[tuple[Sample, Sample]] = (),
    is_exact: bool = True,
) -> dict[JobGroup, list[DominantUser]]:
    """For each group that has a figure, the one with most of the change first. See `changes_between`."""
    found: dict[JobGroup, list[DominantUser]] = {}
    for group in before[0].users:
        for number, jobs, old, new, *shares in _candidates(before[0], after[0], group).iter_rows():
            olds, news, *pairs = (
                [_without(number, sample, group) for sample in samples]
                for samples in (before, after, *readings)
            )
            others = mean_wait_change(olds, news, [(old, new) for old, new in pairs], is_exact)
            if others and (user := grouping.users[number]) is not None:
                waiting, change = shares
                found.setdefault(group, []).append(
                    DominantUser(user, jobs, waiting, change, old / jobs, new / jobs, others)
                )
    return found


def _candidates(before: Sample, after: Sample, group: JobGroup) -> pl.DataFrame:
    """Each one's number and jobs, total waits on both sides, and shares of the waiting and of the change."""
    old, new = (
        each.users[group].group_by(user=pl.col("cell") // BLOCKS).agg(pl.sum("jobs", "wait"))
        for each in (before, after)
    )
    users = old.join(new.select("user", new="wait"), "user")
    difference = pl.col("new") - pl.col("wait")
    along = (difference * difference.sum().sign()).clip(0)
    users = users.with_columns(waiting=pl.col("wait") / pl.sum("wait"), change=along / along.sum())
    least = least_wait(before) * pl.sum("jobs")
    has_waiting = (pl.col("waiting") > MOST) & (pl.sum("wait") > least)
    has_change = (pl.col("change") > MOST) & (along.sum() > least)
    has_others = pl.sum("jobs") - pl.col("jobs") >= FEWEST_IN_GROUP
    return users.fill_nan(0).filter(has_waiting | has_change, has_others).sort("change", descending=True)


def _without(user: int, sample: Sample, group: JobGroup) -> Sample:
    """As if the group's other jobs were all that there are."""
    cells = by_block(sample.users[group].remove(pl.col("cell") // BLOCKS == user), EVERYONE)
    figures = {"mean_run": sample.figures["mean_run"]}
    if len(cells):
        figures["mean_wait"] = cells.select(pl.sum("wait") / pl.sum("jobs")).item()
    return Sample(figures, cells, None, {})
