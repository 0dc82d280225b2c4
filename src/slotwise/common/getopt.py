"""Reads a command line as GNU's getopt_long does, since Slurm's commands are called that way.

A table has one word for each option: its names between bars, then `:` if it takes a value, or `::` if it may
have one attached. `"account|A: hold|H exclusive::"` has three options, each known by its first name.
"""

from collections.abc import Iterable, Iterator

from slotwise.errors import InputError

Given = tuple[str, str]
"""An option's first name and its value, which is empty if it has none."""


class UsageError(InputError):
    """An option is unknown, or lacks its value. The words are getopt's."""


def getopt(arguments: Iterable[str], table: str, permutes: bool = True) -> tuple[list[Given], list[str]]:
    """The options in their order, and the other words. Unless it `permutes`, the first word ends options."""
    known: dict[str, tuple[str, int]] = {}
    for entry in table.split():
        names = entry.rstrip(":").split("|")
        known |= dict.fromkeys(names, (names[0], entry.count(":")))
    options: list[Given] = []
    words: list[str] = []
    rest = iter(arguments)
    for word in rest:
        if word == "--":
            break
        if word.startswith("--"):
            options.append(_long(word, rest, known))
        elif word.startswith("-") and word != "-":
            options.extend(_short(word, rest, known))
        else:
            words.append(word)
            if not permutes:
                break
    return options, [*words, *rest]


def _long(word: str, rest: Iterator[str], known: dict[str, tuple[str, int]]) -> Given:
    typed, has_value, value = word[2:].partition("=")
    longer = [each for each in known if len(each) > 1 and each.startswith(typed)]
    if not longer:
        raise UsageError(f"unrecognized option '{word}'")
    if typed not in longer and len({known[each] for each in longer}) > 1:
        choices = " ".join(f"'--{each}'" for each in longer)
        raise UsageError(f"option '{word}' is ambiguous; possibilities: {choices}")
    spelt = typed if typed in longer else longer[0]
    name, colons = known[spelt]
    if has_value and not colons:
        raise UsageError(f"option '--{spelt}' doesn't allow an argument")
    if colons == 1 and not has_value:
        value = _next(rest, f"option '--{spelt}' requires an argument")
    return name, value


def _short(word: str, rest: Iterator[str], known: dict[str, tuple[str, int]]) -> Iterator[Given]:
    for place, letter in enumerate(word[1:], 2):
        if letter not in known:
            raise UsageError(f"invalid option -- '{letter}'")
        name, colons = known[letter]
        value = word[place:] if colons else ""
        if colons == 1 and not value:
            value = _next(rest, f"option requires an argument -- '{letter}'")
        yield name, value
        if colons:
            return


def _next(rest: Iterator[str], problem: str) -> str:
    if (value := next(rest, None)) is None:
        raise UsageError(problem)
    return value
