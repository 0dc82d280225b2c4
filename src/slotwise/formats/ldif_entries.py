"""LDIF entries, the form in which a BDII, a grid's LDAP directory, is read and written."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from ldif import LDIFParser, LDIFWriter

from slotwise.common.files import StrPath, read_text
from slotwise.errors import InputError

LONGEST: Final = 1 << 26
_UNFOLDED: Final = 1 << 30
"""Tools that grep a provider's output expect each value on one line."""
_FIRST_PART: Final = re.compile(r"\s*([^=]*?)\s*=\s*((?:[^,\\]|\\.)*),?(.*)", re.DOTALL)
_ESCAPE: Final = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|(.))")

Value = str | int | float | list[str] | None


class Entry(NamedTuple):
    dn: str
    attributes: dict[str, list[str]]

    def values(self, name: str) -> list[str]:
        """LDAP's names ignore case."""
        return [each for key, some in self.attributes.items() if key.lower() == name.lower() for each in some]

    def value(self, name: str) -> str:
        return next(iter(self.values(name)), "")


class DnParts(NamedTuple):
    """A DN's first part, with its attribute in lower case, and the rest."""

    kind: str
    id: str
    parent: str


class _Parser(LDIFParser):  # type: ignore[misc]
    def _check_dn(self, _earlier: str | None, dn: str) -> None:
        """The library's own pattern takes exponential time on some DNs."""
        if dn and not all("=" in part for part in re.sub(r'\\.|"[^"]*"', "", dn).split(",")):
            raise ValueError(f"{dn[:80]!r} is no distinguished name")


class _Writer(LDIFWriter):  # type: ignore[misc]
    def _unparse_attr(self, name: str, value: str) -> None:
        is_plain = value.isprintable() and not value.endswith(" ")
        super()._unparse_attr(name, value if is_plain else value.encode(errors="replace"))


def entry(dn: str, attributes: Mapping[str, Value]) -> Entry:
    """Without the attributes that have no value, which LDAP would refuse."""
    present = {name: value for name, value in attributes.items() if value not in (None, "", [])}
    return Entry(
        dn, {name: each if isinstance(each, list) else [str(each)] for name, each in present.items()}
    )


def split_dn(dn: str) -> DnParts:
    if not (found := _FIRST_PART.match(dn)):
        return DnParts("", "", "")
    value = _ESCAPE.sub(lambda each: each[2] or bytes([int(each[1], 16)]), found[2].strip().encode())
    return DnParts(found[1].lower(), value.decode(errors="replace"), found[3])


def read_entries(path: StrPath) -> list[Entry]:
    entries, line = [], 1
    # An entry starts at its dn even with no empty line before it, as in files that were only ever grepped.
    for block in re.split(r"(?im)^(?=dn:)", read_text(path, LONGEST)):
        text = re.sub(r"(?i)\Adn:", "dn:", re.sub(r"(?m)^[ \t\r]*\n", "", block + "\n"))
        try:
            for dn, attributes in _Parser(io.BytesIO(text.encode())).parse():
                if dn:
                    entries.append(
                        Entry(dn, {name: list(map(str, each)) for name, each in attributes.items()})
                    )
        except ValueError as error:
            cause = str(error).replace("subsection not found", "a line lacks its colon")
            raise InputError(f"the entry that starts here is not LDIF: {cause}", path, line) from None
        line += block.count("\n")
    return entries


def format_entries(entries: Iterable[Entry]) -> str:
    """A value that could pass for another line, or that a terminal would obey, is written in base64."""
    output = io.BytesIO()
    writer = _Writer(output, cols=_UNFOLDED)
    for each in entries:
        writer.unparse(each.dn, each.attributes)
    return output.getvalue().decode()
