"""The macros that the startd consults, as the numbers and flags that it takes them for."""

from typing import Final

from slotwise.formats.slots import Surprise
from slotwise.htcondor.config.classad import as_number
from slotwise.htcondor.config.classad_functions import Unsupported
from slotwise.htcondor.config.macros import Macros
from slotwise.htcondor.config.text import shorten

LARGEST_INT: Final = 2**31 - 1
OWN_LINE: Final = "put the comment on a line of its own"


class Knobs:
    def __init__(self, macros: Macros) -> None:
        self.macros = macros
        self.surprises = macros.surprises

    def number(self, name: str) -> float | None:
        try:
            return as_number(self.macros.value(name), self.macros.release.has_tight_elvis)
        except Unsupported as error:
            raise self.macros.place(name).error(f"{name}: {error}") from None

    def integer(self, name: str, default: int = 0, least: int = -LARGEST_INT) -> int:
        number = self._required(name, default, "a whole number")
        if not least <= int(number) <= LARGEST_INT:
            bound = f"at least {least:,}" if number < least else f"at most {LARGEST_INT:,}"
            raise self.macros.place(name).error(f"{name} is {int(number):,}, but must be {bound}")
        return int(number)

    def flag(self, name: str, default: bool) -> bool:
        return bool(self._required(name, default, "true or false"))

    def surprise(self, name: str, problem: str, fix: str) -> None:
        self.surprises.append(Surprise(self.macros.place(name), problem, fix))

    def notice(self, name: str, text: str) -> None:
        self.macros.notices.append(self.macros.place(name).note(text))

    def _required(self, name: str, default: int, kind: str) -> float:
        if not (text := self.macros.value(name)):
            return default
        if (number := self.number(name)) is None:
            advice = f"; {OWN_LINE}" if "#" in text else ""
            raise self.macros.place(name).error(f"{name} must be {kind}, not {shorten(text)}{advice}")
        return number
