"""`if`, `elif`, `else` and `endif`. Everything here raises ValueError for what the startd refuses."""

import re
from dataclasses import dataclass
from typing import Final

from slotwise.formats.slots import Place
from slotwise.htcondor.config.macros import Macros
from slotwise.htcondor.config.templates import is_template
from slotwise.htcondor.config.text import shorten
from slotwise.htcondor.config.versions import OLDEST, Version

DEEPEST: Final = 63

_TRUTHS: Final = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}
_NUMBER: Final = r"-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"


@dataclass
class _Branch:
    place: Place
    active: bool = False
    settled: bool = False
    """No later branch of this `if` can be taken."""
    in_else: bool = False


class Conditionals:
    """The `if`s that are open in one file."""

    def __init__(self, macros: Macros) -> None:
        self._macros = macros
        self._open: list[_Branch] = []

    @property
    def active(self) -> bool:
        return not self._open or self._open[-1].active

    def follow(self, line: str, place: Place) -> bool:
        """Whether the line was a conditional."""
        if not (match := re.match(r"(?i):?(if|elif|else|endif)(?:\s+|$)", line)):
            return False
        keyword = match[1].lower()
        if keyword == "if":
            if len(self._open) == DEEPEST:
                raise ValueError(f"ifs are nested more than {DEEPEST} deep")
            self._open.append(_Branch(place, settled=not self.active))
        elif not self._open:
            raise ValueError(f"this {keyword} has no if")
        if keyword == "endif":
            self._open.pop()
        else:
            self._branch(keyword, line[match.end() :], place)
        return True

    def close(self) -> None:
        if self._open:
            raise self._open[-1].place.error("this if has no endif")

    def _branch(self, keyword: str, condition: str, place: Place) -> None:
        branch = self._open[-1]
        if branch.in_else:
            raise ValueError(f"{keyword} cannot follow else")
        branch.in_else = keyword == "else"
        branch.active = not branch.settled and (branch.in_else or holds(condition, self._macros, place))
        branch.settled |= branch.active


def holds(condition: str, macros: Macros, place: Place) -> bool:
    text = macros.expand(condition, place).strip()
    plain = text.removeprefix("!").strip()
    is_met = False if not plain and "$" in condition else _is_met(plain.lower(), macros)
    return is_met != text.startswith("!")


def _is_met(text: str, macros: Macros) -> bool:
    if text in _TRUTHS:
        return _TRUTHS[text]
    if re.fullmatch(_NUMBER, text):
        return float(text) != 0
    if match := re.fullmatch(r"defined(?:\s+use\s+(\w+)(?::(\w*))?|\s+([\w./]+))?", text):
        category, template, name = match.groups("")
        return is_template(category, template, macros) if category else _is_defined(name, macros)
    if match := re.fullmatch(r"version(?=.*\s)\s*(!?)([<=>]=?)\s*v?(\d{1,9}(?:\.\d{1,9}){1,2})", text):
        return _version_is(match[2], tuple(map(int, match[3].split("."))), macros) != bool(match[1])
    raise ValueError(
        f"{shorten(text)} is no condition for `if`, which takes true, false, a number, `defined NAME` or"
        " `version >= 23.9`; put an expression in a macro and write `if $INT(MACRO)`"
    )


def _is_defined(word: str, macros: Macros) -> bool:
    return bool(word in _TRUTHS or re.fullmatch(_NUMBER, word) or macros.raw(word))


def _version_is(comparison: str, version: Version, macros: Macros) -> bool:
    if version[0] < 6:
        raise ValueError("no version of HTCondor is below 6")
    macros.tests_version = True
    macros.knows_newer |= version > OLDEST
    own = macros.release.version[: len(version)]
    return ("=" if own == version else "<" if own < version else ">") in comparison
