"""The figures that users rank by or set goals for, such as `p95_wait` or `gpu.mean_wait`.

## Figures

`--rank-by` and `--goal` take `mean_wait`, `median_wait`, `max_wait`, `mean_bounded_slowdown`, or a percentile
from `p1_wait` to `p99_wait`. A group may come first, as in `gpu.p95_wait` or `account.bio.max_wait`.
"""

import re
from typing import Final, NamedTuple

import polars as pl

from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.inputs.job_groups import ALL_JOBS, JobGroup, split_group
from slotwise.simulator.statistics import WAIT, percentile, wait_figures

_WORDS: Final = {
    "mean_wait": "mean wait",
    "median_wait": "median wait",
    "max_wait": "longest wait",
    "mean_bounded_slowdown": "bounded slowdown",
}
_PERCENTILE: Final = re.compile(r"p([1-9]\d?)_wait")


class Figure(NamedTuple):
    """One measure of the waiting of a group of jobs."""

    group: JobGroup = ALL_JOBS
    name: str = "mean_wait"

    @property
    def key(self) -> str:
        """As it is typed, and as `changes` has it."""
        return f"{self.group.key}.{self.name}" if self.group.key else self.name

    @property
    def label(self) -> str:
        """For a table: "95% wait of GPU jobs"."""
        measure = _WORDS.get(self.name) or f"{self._percent}% wait"
        return f"{measure} of {self.group.words}" if self.group.key else measure

    @property
    def words(self) -> str:
        """For a sentence: "the 95% wait of GPU jobs"."""
        return f"the {self.label}"

    @property
    def is_wait(self) -> bool:
        """If so, it is in seconds."""
        return self.name.endswith("_wait")

    @property
    def measure(self) -> pl.Expr:
        """Over a schedule that has only the group's jobs. It is null if there is none."""
        return wait_figures()[self.name] if self.name in _WORDS else percentile(WAIT, self._percent)

    @property
    def _percent(self) -> int:
        return int(self.name.removeprefix("p").removesuffix("_wait"))


MEAN_WAIT: Final = Figure()
SLOWDOWN: Final = Figure(name="mean_bounded_slowdown")
USUAL_FIGURES: Final = tuple(
    Figure(name=name)
    for name in ("mean_wait", "median_wait", "p95_wait", "p99_wait", "max_wait", "mean_bounded_slowdown")
)
"""Those that every comparison has."""


def parse_figure(text: str) -> Figure:
    """Of `[GROUP.]FIGURE`."""
    if not isinstance(text, str):
        raise InputError(f"a figure is a text such as 'p95_wait', not {type(text).__name__}")
    group, name = split_group(text)
    if name in _WORDS or _PERCENTILE.fullmatch(name):
        return Figure(group, name)
    known = [*_WORDS, "p90_wait", "p95_wait", "p99_wait"]
    raise InputError(f"{text!r} is no figure; {suggestion(name, known)}")
