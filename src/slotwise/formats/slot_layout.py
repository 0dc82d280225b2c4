"""A machine before it is carved, and the layout of its slots afterwards. Sizes are in MB."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from slotwise.errors import InputError
from slotwise.formats.devices import Devices
from slotwise.model.resources import CPUS, SIZES

STANDARD: Final = (CPUS, *SIZES)
"""What every machine has. All other resources are custom ones, GPUs among them."""


class Place(NamedTuple):
    path: str | None = None
    line: int | None = None

    def error(self, problem: str) -> InputError:
        return InputError(problem, self.path, self.line)

    def note(self, text: str) -> str:
        return str(self.error(text))


class Surprise(NamedTuple):
    """Something that the startd accepts, but that the config's author cannot have meant."""

    place: Place
    problem: str
    fix: str

    def __str__(self) -> str:
        return self.place.note(f"{self.problem}; {self.fix}")


@dataclass(frozen=True)
class Machine:
    """A figure that is None is this machine's own."""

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


@dataclass(frozen=True)
class CarvedSlot:
    name: str
    type: str
    partitionable: bool
    amounts: dict[str, float]
    """Whole numbers, but for the cpus of HTCondor's `minimal` slots."""
    ids: dict[str, tuple[str, ...]]
    backfill: bool = False


@dataclass(frozen=True)
class Layout:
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
