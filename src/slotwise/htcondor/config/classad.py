"""Evaluates the ClassAd expressions of a config, where there is no ad, so every attribute is undefined.

HTCondor's own bindings are optional, and take longer to import than `slotwise slots` takes to answer.
"""

import re
from typing import Final

from slotwise.htcondor.config.classad_functions import Unsupported, call
from slotwise.htcondor.config.classad_values import ERROR, UNDEFINED, Value, binary, choose, unary

DEEPEST: Final = 100

_TOKEN: Final = (
    r'(?as)//[^\n]*|/\*.*?(?:\*/|\Z)|("(?:[^"\\]|\\.)*+"?|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?'
    r"|[A-Za-z_][\w.]*|=\?=|=!=|>>>|<<|>>|[<>=!]=|&&|\|\||\?:|\S)"
)
_LEVELS: Final = (
    "?:",
    "||",
    "&&",
    "|",
    "^",
    "&",
    "== != =?= =!= is isnt",
    "< <= > >=",
    "<< >> >>>",
    "+ -",
    "* / %",
)
_BINDING: Final = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}
_CONSTANTS: Final[dict[str, Value]] = {"true": True, "false": False, "error": ERROR}


def evaluate(text: str, has_tight_elvis: bool = False) -> Value | None:
    """None if the text is no expression."""
    try:
        return _Parser(text, has_tight_elvis).whole()
    except SyntaxError:
        return None


def as_number(text: str, has_tight_elvis: bool = False) -> float | None:
    if re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", text):
        return int(text)
    value = evaluate(text, has_tight_elvis)
    return value + 0 if isinstance(value, int | float) and abs(value) < 2**63 else None


class _Parser:
    """Evaluates as it reads: no expression has an effect, so a branch not taken does no harm."""

    def __init__(self, text: str, has_tight_elvis: bool) -> None:
        self._binding = _BINDING | {"?:": len(_LEVELS) + 1} if has_tight_elvis else _BINDING
        self._tokens: list[str] = ["", *filter(None, reversed(re.findall(_TOKEN, text)))]
        self._depth = 0

    def whole(self) -> Value:
        value = self._expression()
        self._expect("")
        return value

    def _expression(self) -> Value:
        value = self._operation(1)
        if not self._accept("?"):
            return value
        self._descend()
        if_true = self._expression()
        self._expect(":")
        value = choose(value, if_true, self._expression())
        self._depth -= 1
        return value

    def _operation(self, weakest: int) -> Value:
        value = self._operand()
        while (level := self._binding.get(self._tokens[-1].lower(), 0)) >= weakest:
            value = binary(self._tokens.pop().lower(), value, self._operation(level + 1))
        return value

    def _operand(self) -> Value:
        self._descend()
        token = self._tokens.pop()
        value = unary(token, self._operand()) if token in ("-", "+", "!", "~") else self._primary(token)
        while self._accept("["):
            value = binary("[", value, self._expression())
            self._expect("]")
        self._depth -= 1
        return value

    def _primary(self, token: str) -> Value:
        if token == "(":
            value = self._expression()
            self._expect(")")
            return value
        if token == "{":
            return self._items("}")
        if re.match("[A-Za-z_]", token):
            return (
                call(token, self._items(")"))
                if self._accept("(")
                else _CONSTANTS.get(token.lower(), UNDEFINED)
            )
        return _literal(token)

    def _items(self, closer: str) -> list[Value]:
        items: list[Value] = []
        while not self._accept(closer):
            if items:
                self._expect(",")
            items.append(self._expression())
        return items

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > DEEPEST:
            raise Unsupported(f"an expression is nested more than {DEEPEST} deep")

    def _accept(self, token: str) -> bool:
        if found := self._tokens[-1] == token:
            self._tokens.pop()
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise SyntaxError


def _literal(token: str) -> Value:
    if len(token) > 1 and token[0] == token[-1] == '"':
        return token[1:-1].replace('\\"', '"')
    if re.match("0[0-9]+$", token):
        raise SyntaxError  # ClassAds no longer have octal numbers
    if re.fullmatch("[0-9]{1,19}", token):
        return int(token)
    if re.match(r"\.?[0-9]", token):
        return float(token)
    raise SyntaxError
