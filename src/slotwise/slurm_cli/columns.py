"""The formats that squeue and sinfo share: `-o '%.9P %j'`, `-O partition:.9,name`, and `--sort`."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, Generic, NamedTuple, TypeVar

from slotwise.errors import InputError

Row = TypeVar("Row")
_SPECIFIER: Final = re.compile(r"%(\.?)([0-9]{0,4})(.?)((?:[^%]|%%)*)", re.S)
_NAMED: Final = re.compile(r"([^:]*)(?::(\.?)([0-9]{0,4})(.*))?", re.S)
_NAMED_WIDTH: Final = 20


class Printable(NamedTuple, Generic[Row]):
    """A field, as one command has it."""

    heading: str
    text: Callable[[Row], str]
    key: Callable[[Row], Any]
    """By which it sorts."""
    may_be_cut: bool = True


class Column(NamedTuple, Generic[Row]):
    field: Printable[Row]
    width: int
    """0 is as wide as each value."""
    is_right: bool
    suffix: str

    def cell(self, text: str, is_heading: bool = False) -> str:
        if self.width:
            text = text[: self.width] if is_heading or self.field.may_be_cut else text
            text = text.rjust(self.width) if self.is_right else text.ljust(self.width)
        return text + self.suffix


class Formats(Generic[Row]):
    """Reads formats. A field is known by a letter, and by words in any case."""

    def __init__(self, fields: Iterable[tuple[Iterable[str], Printable[Row]]]) -> None:
        self._fields: Final[Mapping[str, Printable[Row]]] = {
            _spelt(name): field for names, field in fields for name in names
        }

    def by_letters(self, form: str) -> list[Column[Row]]:
        if form == "%all":
            form = "|".join(f"%{name}" for name in sorted(self._fields, key=str.swapcase) if len(name) == 1)
        prefix = re.match(r"(?:[^%]|%%)*", form)[0]  # type: ignore[index]
        nothing = Printable[Row]("", lambda _: "", id)
        columns = [Column(nothing, 0, False, prefix.replace("%%", "%"))]
        for dot, width, letter, suffix in _SPECIFIER.findall(form, len(prefix)):
            columns.append(Column(self._field(letter), int(width or 0), bool(dot), suffix.replace("%%", "%")))
        return columns

    def by_words(self, form: str) -> list[Column[Row]]:
        columns = []
        for item in filter(None, form.split(",")):
            name, dot, width, suffix = _NAMED.fullmatch(item).groups()  # type: ignore[union-attr]
            size = _NAMED_WIDTH if width is None else int(width or 0)
            columns.append(Column(self._field(name), size, bool(dot), suffix or ""))
        return columns

    def sort(self, rows: list[Row], order: str) -> None:
        """`order` has letters or words, of which those after a `-` count downwards."""
        for item in reversed(order.split(",")):
            keys = [item] if _spelt(item.lstrip("+-")) in self._fields else re.findall("[+-]?[^+#-]", item)
            for key in reversed(keys):
                rows.sort(key=self._field(key.lstrip("+-"), "sort").key, reverse=key.startswith("-"))

    def _field(self, name: str, use: str = "job format") -> Printable[Row]:
        if (field := self._fields.get(_spelt(name))) is None:
            raise InputError(f"Invalid {use} specification: {name}")
        return field


def print_table(columns: list[Column[Row]], rows: Iterable[Row], has_heading: bool) -> None:
    if has_heading:
        print("".join(column.cell(column.field.heading, is_heading=True) for column in columns))
    for row in rows:
        print("".join([column.cell(column.field.text(row)) for column in columns]))


def _spelt(name: str) -> str:
    return name if len(name) == 1 else name.lower()
