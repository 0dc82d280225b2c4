"""Reads a scenario as it is typed after --vs: `[NAME:] KEY=VALUE ...`."""

import re
from typing import Final

from slotwise.errors import InputError

LONGEST: Final = 100_000

_NAME: Final = re.compile(r"([^=:]*):")
_KEY: Final = re.compile(r"([^\s=,;][^\s=]*)\s*=\s*")
_VALUE: Final = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\[\]]*\]|\{[^{}]*\}|[^\s"'])*""")
_NEXT_KEY: Final = re.compile(r"[\w.]+=")


def parse_scenario(text: str) -> dict[str, str]:
    """The name, if there is one, has the key `name`."""
    if len(text) > LONGEST:
        raise InputError(f"a scenario may have {LONGEST:,} characters at most")
    named = _NAME.match(text)
    if named and "[" in named[1]:  # the index of one of Maui's parameters
        named = None
    settings = {"name": named[1].strip()} if named else {}
    rest = _after_gap(text[named.end() :] if named else text)
    while rest:
        key, value, rest = _first_setting(rest)
        if _continues_line(last := next(reversed(settings), ""), key):
            settings[last] += f' {key}="{value}"'
        elif key in settings:
            raise InputError(f"{key} is given twice; each scenario needs a --vs of its own")
        else:
            settings[key] = value
    return settings


def _continues_line(last: str, key: str) -> bool:
    """As CPUs does in `NodeName=new[1-20] CPUs=64`, which is one setting of slurm.conf."""
    if last.lower() not in ("nodename", "partitionname", "downnodes") or not key[0].isupper():
        return False
    from slotwise.slurm.conf import nodes, partitions

    return key.lower() in map(str.lower, (*nodes.KEYS, *partitions.KEYS))


def _first_setting(text: str) -> tuple[str, str, str]:
    if not (key := _KEY.match(text)):
        raise InputError(f"{text.split()[0]!r} is not KEY=VALUE, such as policy=sjf or nodes=+20")
    rest = text[key.end() :]
    if key[0][-1].isspace() and _NEXT_KEY.match(rest):
        return key[1], "", rest
    value = found[0] if (found := _VALUE.match(rest)) else ""
    rest = rest[len(value) :]
    if rest.startswith(("'", '"')):
        raise InputError(f"the quotes in the value of {key[1]} do not match")
    value = value.rstrip(",;")
    is_quoted = re.fullmatch(r""""[^"]*"|'[^']*'""", value)
    return key[1], value[1:-1] if is_quoted else value, _after_gap(rest)


def _after_gap(text: str) -> str:
    return text.lstrip(" \t\r\n\f\v\N{NO-BREAK SPACE},;").lstrip()
