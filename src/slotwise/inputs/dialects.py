"""Each kind of cluster file has its own settings to search, and its own way to write them."""

from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple

from slotwise.inputs.scenarios import Options
from slotwise.inputs.site import Site
from slotwise.simulator.experiment import Side
from slotwise.simulator.search_spaces import (
    Candidate,
    SearchSpace,
    maui_space,
    own_space,
    ranks_people,
    slurm_space,
)
from slotwise.slurm.conf.spelling import conf_lines

_OF_SLURM: Final = (
    "The weights of fair share, QOS and partitions were left alone. Slurm's passes take no time in a replay:"
    " watch `sdiag` after widening bf_window or deepening bf_max_job_test."
)
_OF_MAUI: Final = (
    "Only Maui's own backfill, reservations and expansion factor were searched. Add --policy easy to search"
    " Slotwise's policies on the same nodes."
)
_OF_PEOPLE: Final = (
    "The order was left alone, since it says who is owed what. Add --policy easy to search orders too."
)


class Dialect(NamedTuple):
    file: str
    space: SearchSpace
    lines: Callable[[Candidate], list[str]]
    notices: tuple[str, ...]


def dialect_of(options: Options, baseline: Side, longest: int, allowance: float) -> Dialect:
    """`longest` is the baseline's longest wait. A policy of Slotwise's that overrides the file's wins."""
    site, policy = Site(*options), baseline.cluster.policy
    jobs = baseline.history.jobs
    limits = jobs["limit" if "limit" in jobs else "run"]
    if policy.slurm:
        space = slurm_space(policy.slurm, limits, longest)
        return Dialect("slurm.conf", space, partial(conf_lines, conf=site.slurm), (_OF_SLURM,))
    if site.maui_parameters and not any(key.startswith(("policy", "priority")) for key in options.settings):
        return Dialect("maui.cfg", maui_space(policy), _maui_lines, (_OF_MAUI,))
    space = own_space(baseline.cluster, limits, longest, allowance)
    return Dialect("slotwise.toml", space, _toml_lines, (_OF_PEOPLE,) if ranks_people(policy) else ())


def _maui_lines(settings: Candidate) -> list[str]:
    return [f"{key:20}{value}" for key, value in settings.items()]


def _toml_lines(settings: Candidate) -> list[str]:
    def written(value: str) -> str:
        return value if value.replace(".", "").isdecimal() or value in ("true", "false") else f'"{value}"'

    return ["[policy]", *(f"{key.removeprefix('policy.')} = {written(v)}" for key, v in settings.items())]
