"""The Python API, from its signatures and docstrings."""

import ast
import copy
from typing import Final

import slotwise

from .commands import every_command
from .fields import type_words
from .markdown import anchor, names, paragraphs, table
from .results import LINKS, attribute_table
from .source import Definition, definition, required, sections

_REACHED: Final = [
    definition(f"queue.client.{path}")
    for path in (
        *("submit.Options", "session.ServerControl", "submit.Run", "logs.Log", "logs.Piece", "logs.Detail"),
        *("functions.futures.JobFuture", "functions.maps.Results"),
    )
]
"""The classes that a public one takes or returns."""
_ONLY_NAMED: Final = ("Snapshot", "JobRow", "Options")
"""Their fields are described as a whole."""
_PUBLIC: Final = [definition(f".{name}") for name in slotwise.__all__ if name != "COMPILED"]


def functions() -> str:
    found = [each for each in _PUBLIC if isinstance(each.node, ast.FunctionDef)]
    return paragraphs(*map(_function, found))


def classes() -> str:
    public = [each for each in _PUBLIC if isinstance(each.node, ast.ClassDef) and each.path not in LINKS]
    public.sort(key=lambda each: (each.module == "errors", not each.module.startswith("api.")))
    return paragraphs(*map(_class, [*public, *_REACHED]))


def _function(function: Definition) -> str:
    assert isinstance(function.node, ast.FunctionDef)
    call = "slotwise " + {"simulate_pilots": "pilots simulate"}.get(
        function.name, function.name.replace("_", "-")
    )
    command = dict(every_command()).get(call)
    flags = {each.name for each in command.params} if command else {"ssh"}
    for argument in (*function.node.args.args, *function.node.args.kwonlyargs):
        is_told = argument.arg in flags or f"`{argument.arg}`" in function.doc + sections("api")
        required("described" * is_told, f"{function.path}({argument.arg})")
    return paragraphs(
        f"### slotwise.{function.name}",
        f"`{_signature(function.node, function.name)}`",
        function.described(),
        f"It returns {_returns(function)}."
        + f" The command is [`{call}`](commands.md{anchor(call)})." * bool(command),
    )


def _class(found: Definition) -> str:
    """One that the caller makes has all its methods listed, and any other those that its docstring names."""
    assert isinstance(found.node, ast.ClassDef)
    members = found.own_members().values()
    has_all = found.module.startswith("api.") or found.name == "ServerControl"
    made_by = [
        f"`{_signature(node, f'slotwise.{found.name}')}`"
        for node in found.node.body
        if isinstance(node, ast.FunctionDef) and node.name == "__init__" and found.module.startswith("api.")
    ]
    methods = [
        (f"`{_signature(each.node, each.name)}`", each.described(), _returns(each))
        for each in members
        if isinstance(each.node, ast.FunctionDef) and (has_all or f"`{each.name}`" in found.doc)
    ]
    fields = [each for each in members if each.is_field]
    is_only_named = found.name in _ONLY_NAMED
    return paragraphs(
        f"### {found.name}",
        *made_by,
        found.described(),
        f"It has {names(each.name for each in fields)}." if is_only_named else attribute_table(fields),
        table(["Method", "What it does", "Returns"], methods),
    )


def _signature(function: ast.FunctionDef, name: str) -> str:
    """Without `self` and the types, whose aliases mean nothing outside the package."""
    arguments = copy.deepcopy(function.args)
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{name}({ast.unparse(arguments).removeprefix('self').removeprefix(', ')})"


def _returns(function: Definition) -> str:
    here = {each.path: f"[{each.name}]({anchor(each.name)})" for each in (*_PUBLIC, *_REACHED)}
    return type_words(function.annotation, function.module, here | LINKS | {"T": "any value"})
