"""Reads definitions and their docstrings from the package's source.

Python keeps no docstring of a field, and a compiled class keeps none at all, so the files are parsed.
Modules are named from within the package, as in `formats.swf`.
"""

import ast
import os
import re
from collections.abc import Callable, Iterator, Mapping, Set
from functools import cache
from importlib import import_module
from inspect import cleandoc
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import Any, Final, NamedTuple

import slotwise

from .markdown import code, names, paragraphs, table

PACKAGE: Final = Path(slotwise.__file__).parent
undescribed: Final[list[str]] = []
"""All that a page lists without a description."""

_CONSTANT: Final = re.compile(r"(?<!\$)\{((?:[a-z_]+\.)*_?[A-Z][A-Z\d_]*)(?::(\w+))?\}")


class Definition(NamedTuple):
    """A class, function, field or alias."""

    module: str
    name: str
    node: ast.stmt
    written: str
    """Its docstring, before the constants are filled in."""

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"

    @property
    def doc(self) -> str:
        return filled(self.written, self.module)

    @property
    def is_field(self) -> bool:
        return isinstance(self.node, ast.AnnAssign) and "repr=False" not in ast.unparse(self.node)

    @property
    def annotation(self) -> ast.expr | None:
        """A field's type, or what a function returns."""
        return getattr(self.node, "annotation", None) or getattr(self.node, "returns", None)

    def described(self) -> str:
        return required(self.doc, self.path)

    def own_members(self) -> dict[str, "Definition"]:
        assert isinstance(self.node, ast.ClassDef), self.path
        return {name: each for name, each in _definitions(self.module, self.node.body) if name[0] != "_"}

    def bases(self) -> list["Definition"]:
        assert isinstance(self.node, ast.ClassDef), self.path
        return [base for each in self.node.bases if (base := find(self.module, ast.unparse(each)))]

    def members(self) -> dict[str, "Definition"]:
        """With those that it inherits."""
        inherited = {name: each for base in self.bases() for name, each in base.members().items()}
        return inherited | self.own_members()


def required(description: str | None, what: str) -> str:
    if not description:
        undescribed.append(what)
    return description or ""


def text_of(module: str) -> str:
    path = PACKAGE.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8")


@cache
def tree(module: str) -> ast.Module:
    return ast.parse(text_of(module))


@cache
def find(module: str, name: str) -> Definition | None:
    """What a name means in a module, if the package defines it."""
    if found := dict(_definitions(module, tree(module).body)).get(name):
        return found
    return find(home, name) if (home := _imports(module).get(name)) else None


def definition(path: str) -> Definition:
    module, _, name = path.rpartition(".")
    if not (found := find(module, name)):
        raise LookupError(f"slotwise.{path} does not exist")
    return found


def sections(*modules: str) -> str:
    """Their docstrings, each from its first heading on."""
    parts = []
    for module in modules:
        found = re.search(r"^##+ .*", ast.get_docstring(tree(module)) or "", re.M | re.S)
        parts.append(filled(required(found and found[0], module), module))
    return paragraphs(*parts)


@cache
def _imports(module: str) -> dict[str, str]:
    return {
        alias.name: node.module.removeprefix("slotwise.")
        for node in ast.walk(tree(module))
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("slotwise.")
        for alias in node.names
    }


def _definitions(module: str, body: list[ast.stmt]) -> Iterator[tuple[str, Definition]]:
    for node, following in pairwise([*body, ast.Pass()]):
        match node, following:
            case ast.ClassDef() | ast.FunctionDef() as block, _:
                yield block.name, Definition(module, block.name, block, ast.get_docstring(block) or "")
            case ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]), _:
                text = following.value if isinstance(following, ast.Expr) else None
                doc = cleandoc(str(text.value)) if isinstance(text, ast.Constant) else ""
                yield name, Definition(module, name, node, doc)


# Constants in docstrings


def value_of(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"slotwise.{module}"), name)


def filled(text: str, module: str) -> str:
    return _CONSTANT.sub(lambda m: STYLES[m[2]](m[1] if "." in m[1] else f"{module}.{m[1]}"), text)


def _plain(path: str) -> str:
    value = value_of(path)
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, str):
        return dedent(value).strip()
    return names(map(os.fsdecode, sorted(value) if isinstance(value, Set) else value))


def _bytes(path: str) -> str:
    size = value_of(path)
    return f"{size >> 30} GB" if size >> 30 else f"{size >> 20} MB"


def _list(path: str) -> str:
    return "\n".join(f"- `{key}`: {code(values)}" for key, values in value_of(path).items())


def _table(path: str) -> str:
    """Of a dict of columns, each of which has a comment on its line."""
    found = definition(path)
    lines = text_of(found.module).split("\n")[found.node.lineno : found.node.end_lineno]
    rows = [row for line in lines if (row := re.match(r' *"(\w+)": [^#]*(?:# (.*))?', line))]
    return table(["Column", "Meaning"], [(f"`{row[1]}`", required(row[2], row[1])) for row in rows])


STYLES: Final[Mapping[str | None, Callable[[str], str]]] = {
    None: _plain,
    "bytes": _bytes,
    "lines": lambda path: "\n".join(value_of(path).values()),
    "list": _list,
    "table": _table,
}
