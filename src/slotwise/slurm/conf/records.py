"""Slurm's `Key=value` settings, each of which knows where it was written and whether it was used."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final, TypeVar

from slotwise.errors import InputError

T = TypeVar("T")

UNKNOWN: Final = "Slotwise does not know it"


@dataclass(eq=False, slots=True)
class Setting:
    key: str
    value: str
    path: str | None = None
    line: int | None = None
    """None if it came from --set."""
    typed_key: str = ""
    """The key of --set from which it came."""
    is_used: bool = False
    reason: str = ""
    """Why it is passed over, where its name alone does not tell."""
    matters: bool = True
    """Whether passing over it for that reason could change a schedule."""

    def error(self, problem: str) -> InputError:
        return InputError(f"{'' if self.line else '--set '}{self.key}: {problem}", self.path, self.line)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except ValueError as error:
            raise self.error(str(error)) from None

    def read(self, parse: Callable[[str], T]) -> T:
        self.is_used = True
        with self.blamed():
            return parse(self.value)

    def pass_over(self, reason: str, matters: bool = True) -> None:
        self.reason, self.matters = reason, matters

    def part(self, key: str, value: str) -> "Setting":
        """One item of this setting's list."""
        return Setting(key, value, self.path, self.line, self.typed_key)


class Record:
    """The settings of a node, a partition or the whole cluster. Of two with one name, the later counts."""

    def __init__(self, settings: Iterable[Setting] = ()) -> None:
        self.settings = {each.key.lower(): each for each in settings}

    def __contains__(self, key: str) -> bool:
        return self.find(key) is not None

    def __iter__(self) -> Iterator[Setting]:
        return iter(self.settings.values())

    def __or__(self, later: Iterable[Setting]) -> "Record":
        return Record([*self, *later])

    def find(self, key: str) -> Setting | None:
        """An empty value stands for none."""
        found = self.settings.get(key.lower())
        return found if found and found.value else None

    def get(self, key: str, parse: Callable[[str], T], default: T) -> T:
        found = self.find(key)
        return found.read(parse) if found else default

    def without(self, *keys: str) -> "Record":
        dropped = {key.lower() for key in keys}
        return Record(each for key, each in self.settings.items() if key not in dropped)

    def pass_over(self, key: str, reason: str, matters: bool = True) -> None:
        if found := self.find(key):
            found.pass_over(reason, matters)
