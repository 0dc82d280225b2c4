"""A field's type in words, and the table of several fields."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from .markdown import paragraphs, series, table
from .source import find

_BUILT_IN: Final = {
    "int": "integer",
    "float": "number",
    "str": "text",
    "bool": "boolean",
    "bytes": "bytes",
    "Any": "any value",
    "object": "any value",
    "pl.DataFrame": "rows",
}


def type_words(node: ast.expr | None, module: str, words: Mapping[str, str]) -> str:
    """`words` has those for None, for parsers and aliases by their names, and for classes by their paths."""

    def inner(part: ast.expr) -> str:
        return type_words(part, module, words)

    match node:
        case None:
            return ""
        case ast.Constant(str(quoted)):
            return inner(ast.parse(quoted, mode="eval").body)
        case ast.BinOp(left, _, right):
            choices = f"{inner(left)}, {inner(right)}".replace(" or ", ", ").split(", ")
            return series(filter(None, choices), "or")
        case ast.Subscript(ast.Name("Literal"), values):
            literals = values.elts if isinstance(values, ast.Tuple) else [values]
            return series((f"`{each}`" for each in map(ast.literal_eval, literals) if each), "or")
        case ast.Subscript(ast.Name("Annotated"), ast.Tuple([plain, parser])):
            return words.get(ast.unparse(parser)) or inner(plain)
        case ast.Subscript(ast.Name("dict" | "Mapping"), ast.Tuple([_, value])):
            return f"{words.get('dict', 'dict')} of {inner(value)}"
        case ast.Subscript(ast.Name("Iterator"), item):
            return f"iterator of {inner(item)}"
        case ast.Subscript(ast.Name(generic)) if find(module, generic):
            return inner(ast.Name(generic))
        case ast.Subscript(ast.Name("PathLike")):
            return "path"
        case ast.Subscript(_, ast.Tuple([item, ast.Constant()])):
            return f"list of {inner(item)}"
        case ast.Subscript(_, item):
            return "list" if isinstance(item, ast.Tuple) else f"list of {inner(item)}"
    name = ast.unparse(node)
    if name in words or not (found := find(module, name)):
        return words.get(name, _BUILT_IN.get(name, f"`{name}`"))
    if isinstance(found.node, ast.Assign):
        return type_words(found.node.value, found.module, words)
    return words.get(found.path, words.get("class", f"`{name}`"))


def field_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The last cell is a docstring. Its further paragraphs follow the table."""
    split = [(cells, *doc.partition("\n\n")) for *cells, doc in rows]
    cells = [(*cells, first) for cells, first, _, _ in split]
    return paragraphs(table(headings, cells), *(f"In {row[0][0]}:\n\n{row[3]}" for row in split if row[3]))
