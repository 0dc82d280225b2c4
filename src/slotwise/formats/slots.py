"""A machine's slots, and the share arithmetic that carves them, whichever file describes them.

Amounts and shares are served first, slot by slot. Slots that say `auto` then divide what is left.
A reader states its own rounding and bookkeeping in the pools that it makes. Sizes are in MB.
"""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice, repeat
from typing import Final, NamedTuple

from slotwise.common.quantities import Devices
from slotwise.formats.config_files import Place
from slotwise.model.resources import CPUS, SIZES

STANDARD: Final = (CPUS, *SIZES)
"""What every machine has. All other resources are custom ones, GPUs among them."""
MOST_SLOTS: Final = 10_000
"""On one machine."""


# A machine, and its layout


@dataclass(frozen=True)
class Machine:
    """A machine before it is carved. A figure that is None is this machine's own."""

    cpus: int | None = None
    memory: int | None = None
    disk: int | None = None
    swap: int | None = None
    resources: Mapping[str, Devices] = field(default_factory=dict)
    file_systems: Mapping[str, int] = field(default_factory=dict)
    """Those besides `disk`: mount point or name, and size."""
    host: str | None = None
    htcondor_version: tuple[int, ...] | None = None
    """None leaves it to be told from the config."""


def parse_version(value: object) -> tuple[int, ...]:
    """HTCondor's: 25 is 25.0.0. A number is refused, since TOML reads 25.10 as 25.1."""
    text = str(value).strip()
    if isinstance(value, float) or not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}", text):
        raise ValueError(f'{value!r} is no version of HTCondor; write it as text, like "25.0.3"')
    return (*map(int, text.split(".")), 0, 0)[:3]


@dataclass(frozen=True)
class CarvedSlot:
    name: str
    type: str
    partitionable: bool
    amounts: dict[str, float]
    """Whole numbers, but for the cpus of HTCondor's `minimal` slots."""
    ids: dict[str, tuple[str, ...]]
    backfill: bool = False


class Surprise(NamedTuple):
    """Something that the startd accepts, but that the config's author cannot have meant."""

    place: Place
    problem: str
    fix: str

    def __str__(self) -> str:
        return self.place.note(f"{self.problem}; {self.fix}")


@dataclass(frozen=True)
class Layout:
    """A machine's slots, and what there is to say about them."""

    totals: dict[str, int]
    slots: tuple[CarvedSlot, ...]
    surprises: tuple[Surprise, ...] = ()
    notices: tuple[str, ...] = ()
    depends_on_host: bool = False
    """The config used the machine's name, so another machine of the same size may differ."""
    startd: str = ""
    """For an HTCondor config, the version that it was read for."""

    def unassigned(self) -> dict[str, float]:
        slots = [slot for slot in self.slots if not slot.backfill]
        return {
            name: total - sum(slot.amounts[name] for slot in slots) for name, total in self.totals.items()
        }


# Carving


@dataclass(frozen=True)
class Share:
    """A part of the machine's total."""

    part: Fraction | float


@dataclass(frozen=True)
class Auto:
    """An equal part of what other slots leave, which must come to `least`."""

    least: float = 0


Ask = float | Share | Auto
"""What a slot's description says of one resource."""
Claim = float | Auto
"""The same on a particular machine, where a share has become an amount."""

AUTO: Final = Auto()
MINIMAL: Final = Share(Fraction(1, 128))
WORDS: Final[Mapping[str, Ask]] = {"auto": AUTO, "automatic": AUTO, "min": MINIMAL, "minimal": MINIMAL}


@dataclass(frozen=True, eq=False)
class ResourcePool:
    """One resource of a machine. Each file system is a pool of its own."""

    resource: str
    total: float
    word: Callable[[float], str]
    """Puts an amount into words, such as `512 MB of memory`."""
    split: Callable[[float, int], Iterator[float]]
    rounding: Callable[[Fraction | float], float] = math.floor
    take: Callable[[float, float], float] = operator.sub
    slack: float = 0

    def claim(self, ask: Ask, least: float = 0) -> Claim:
        if isinstance(ask, Auto):
            return Auto(least)
        return max(self.rounding(ask.part * self.total if isinstance(ask, Share) else ask), least)


def exactly(left: float, slots: int) -> Iterator[float]:
    return repeat(left / slots, slots)


def rounded_down(left: float, slots: int) -> Iterator[float]:
    return repeat(left // slots, slots)


def first_get_more(left: float, slots: int) -> Iterator[float]:
    """10 over 4 slots is 3, 3, 2, 2."""
    for waiting in range(slots, 0, -1):
        part = math.ceil(left / waiting)
        left -= part
        yield part


class Shortfall(Exception):
    """The slot at `index` cannot have its part of a pool."""

    def __init__(self, index: int, pool: ResourcePool, problem: str) -> None:
        super().__init__(problem)
        self.index, self.pool = index, pool


def carve(slots: Sequence[Mapping[ResourcePool, Claim]]) -> list[dict[str, float]]:
    """Each slot's amounts by resource."""
    left = _after_fixed_claims(slots)
    sharers = Counter(pool for slot in slots for pool, claim in slot.items() if isinstance(claim, Auto))
    parts = {pool: pool.split(left[pool], count) for pool, count in sharers.items()}

    def settle(index: int, pool: ResourcePool, claim: Claim) -> float:
        if not isinstance(claim, Auto):
            return claim
        if (part := next(parts[pool])) < claim.least:
            raise Shortfall(index, pool, _too_little(pool, left[pool], sharers[pool], claim.least))
        return part

    return [
        {pool.resource: settle(index, pool, claim) for pool, claim in slot.items()}
        for index, slot in enumerate(slots)
    ]


def take_devices(free: list[str], count: int, suits: Callable[[str], bool] | None = None) -> tuple[str, ...]:
    """Removes the first ids that suit from `free`. There may be fewer than `count`."""
    taken = tuple(islice(filter(suits, free), count))
    for device in taken:
        free.remove(device)
    return taken


def amounts_of(unit: str) -> Callable[[float], str]:
    return lambda amount: f"{figure(amount)} {'cpu' if (amount, unit) == (1, 'cpus') else unit}"


def figure(amount: float) -> str:
    return f"{amount + 0:,.4f}".rstrip("0").removesuffix(".")


def _after_fixed_claims(slots: Sequence[Mapping[ResourcePool, Claim]]) -> dict[ResourcePool, float]:
    left: dict[ResourcePool, float] = {}
    for index, slot in enumerate(slots):
        for pool, claim in slot.items():
            before = left.get(pool, pool.total)
            amount = 0 if isinstance(claim, Auto) else claim
            left[pool] = pool.take(before, amount)
            if left[pool] < -pool.slack:
                raise Shortfall(index, pool, _too_much(pool, amount, before, slots))
    return left


def _too_much(
    pool: ResourcePool, amount: float, left: float, slots: Sequence[Mapping[ResourcePool, Claim]]
) -> str:
    asked = sum(claim for slot in slots if not isinstance(claim := slot.get(pool, 0), Auto))
    problem = (
        f"needs {pool.word(amount)} with {pool.word(left)} left, so it is {pool.word(amount - left)} short"
    )
    if asked > amount:
        problem += f" (all slots ask for {pool.word(asked)}; the machine has {pool.word(pool.total)})"
    return problem


def _too_little(pool: ResourcePool, left: float, sharers: int, least: float) -> str:
    among = f" among {sharers:,} slots" if sharers > 1 else ""
    problem = f"takes an auto share of {pool.resource}, with {pool.word(max(left, 0))} left{among}"
    return f"{problem}, so it is {pool.word(least * sharers - left)} short" if least >= 1 else problem
