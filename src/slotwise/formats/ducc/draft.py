"""Classes and pools as they were written, in either form, before inheritance and checks."""

from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn, Protocol

from slotwise.errors import InputError


class Place(Protocol):
    """Where something was written."""

    def refuse(self, problem: str, error: type[InputError] = InputError) -> NoReturn: ...


class Percent(float):
    """A cap that is a part of the pool, not a count."""


class Stanza:
    """A class or a pool. Its keys are spelt as in slotwise.toml, and its values are already parsed."""

    def __init__(self, name: str, place: Place) -> None:
        self.name, self.place = name, place
        self.values: dict[str, Any] = {}
        self.places: dict[str, Place] = {}

    def set(self, key: str, value: object, place: Place) -> None:
        self.values[key], self.places[key] = value, place

    @property
    def parent(self) -> str:
        return str(self.values.get("parent", ""))


class Ignored(NamedTuple):
    """A key that has no effect, and the class or user that has it."""

    key: str
    owner: str


class Draft:
    def __init__(self, grammar: str | None = None) -> None:
        self.grammar = grammar
        """The version of DUCC whose grammar the file matched. None is slotwise.toml."""
        self.not_newer_because = ""
        """Why 3.0 refuses a file that matched the grammar of 2013."""
        self.classes: dict[str, Stanza] = {}
        self.pools: dict[str, Stanza] = {}
        self.allotments: dict[str, int] = {}
        self.memory_quantum = 0
        self.ignored: list[Ignored] = []
        self.notices: list[str] = []

    @property
    def pool_for_the_rest(self) -> str:
        """Where unlisted nodes go. `nodes` in slotwise.toml is a whole list, and a node file only a start."""
        tops = (name for name, pool in self.pools.items() if not (pool.parent or "nodes" in pool.values))
        return next(tops, "")


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    from slotwise.common.text import suggestion

    return f"there is no {what} {name}; {suggestion(name, list(known)[:100])}"
