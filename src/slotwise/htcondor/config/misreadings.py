"""Tells where the startd takes the words of a slot type for something else, and how to put that right."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Final, NamedTuple

from slotwise.common.quantities import parse_size
from slotwise.formats.slots import WORDS
from slotwise.htcondor.config.knobs import LARGEST_INT, OWN_LINE
from slotwise.htcondor.config.text import leading_number, shorten
from slotwise.model.resources import CPUS, MEMORY

_SYNONYMS: Final = dict.fromkeys(("core", "cores", "procs", "processors", "threads"), CPUS)


class Misreading(NamedTuple):
    problem: str
    fix: str


def comment(outcomes: Mapping[str, str]) -> Misreading:
    return Misreading(
        f"the comment is read as part of the value, and gives a slot {_listed(outcomes)}", OWN_LINE
    )


def of_default(word: str, outcomes: Mapping[str, str]) -> Iterator[Misreading]:
    if not _is_plain(word):
        problem = f"{shorten(word)} is read as the share of all that is not named: {_listed(outcomes)}"
        yield Misreading(problem, _fix(word) or "remove it, or write a share such as 25% or 1/4")


def of_value(name: str, resource: str, value: str, following: str, outcome: str) -> Iterator[Misreading]:
    """`following` is the next item, which may be this one's unit."""
    if resource == MEMORY:
        spaced = re.fullmatch("(?i)[kmgt]i?b?", following)
        written = f"{value} {following}" if spaced else value
        with suppress(ValueError):
            megabytes = parse_size(written)
            if megabytes > LARGEST_INT:
                yield Misreading(f"`{name}={written}` overflows to {outcome}", "write it in MB")
            elif abs(megabytes - leading_number(value)[0]) >= 1:
                yield Misreading(f"`{name}={written}` is {outcome}", f"write {name}={megabytes}")
            return
    if not _is_plain(value):
        fix = _fix(value) or "write a number, a share such as 25% or 1/4, or auto"
        yield Misreading(f"{shorten(f'{name}={value}')} is {outcome}", fix)
    elif "/" in value and leading_number(value)[0] > leading_number(value.partition("/")[2])[0]:
        yield Misreading(f"`{name}={value}` is a share of the machine, not a division", _fix(value))


def of_size(name: str, value: str, following: str, kb: int, unit: str) -> Iterator[Misreading]:
    """For a startd that knows units, and made `kb` of the value. A bare number is in `unit`."""
    written = f"{value} {following}" if re.fullmatch("(?i)[kmgt]i?b?", following) else value
    outcome = f"{shorten(f'{name}={written}')} is {kb >> 10:,} MB"
    try:
        megabytes = parse_size(written + unit if _is_number(written) else written)
    except ValueError:
        if not _is_number(value):
            yield Misreading(
                outcome, _fix(value) or "write a size such as 2G, or put commas between all items"
            )
        return
    if abs(megabytes - kb / 1024) >= 1:
        yield Misreading(outcome, f"write {name}={megabytes}M")


def intended_name(name: str, known: Sequence[str]) -> str | None:
    """The resource that an unknown name is a slip for. GPUs are often asked of machines that have none."""
    from difflib import get_close_matches

    word, names = name.lower(), {each.lower(): each for each in known}
    rivals = [each for each in names if not (each == CPUS and word.endswith(("pus", "pu")))]
    near = [each for each in rivals if word.startswith(each)] or get_close_matches(word, rivals, 1, 0.75)
    return names[near[0]] if near else _SYNONYMS.get(word)


def _is_plain(value: str) -> bool:
    """Whether the startd heeds all of it, but for a mark at the end."""
    numerator, slash, denominator = value.rstrip(",; ").removesuffix("%").partition("/")
    return value.lower() in WORDS or (
        _is_number(numerator) and (not slash or (_is_number(denominator) and "%" not in value))
    )


def _is_number(text: str) -> bool:
    number, rest = leading_number(text)
    return number >= 0 and rest != text and not rest.strip()


def _fix(value: str) -> str:
    if "$(" in value:
        return "define the macro, since a default cannot hold signs such as % or ="
    if "=" in value or "," in value:
        return "give each resource its own line of a block, or part them all with commas on one line"
    if re.search(r"[\d)]\s*[-+*/]\s*[\d(]", value):
        return "work it out in a macro, and write $INT(MACRO)"
    return ""


def _listed(outcomes: Mapping[str, str]) -> str:
    return ", ".join(outcomes.values())
