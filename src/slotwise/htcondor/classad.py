"""The ClassAd language: its values, operators and functions, and the C idioms that HTCondor reads text with.

Expressions are evaluated without an ad, clock or file, so every attribute is undefined. A fault is a value.
HTCondor's own bindings are optional, and take longer to import than `slotwise slots` takes to answer.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, Final

from slotwise.formats.config_files import matching


class Absent(Enum):
    UNDEFINED = "undefined"
    ERROR = "error"


UNDEFINED: Final = Absent.UNDEFINED
ERROR: Final = Absent.ERROR

Value = bool | int | float | str | list["Value"] | Absent

DEEPEST: Final = 100
LONGEST_TEXT: Final = 1 << 20
SPACE: Final = " \t\r\n\f\v"

_NUMBER: Final = (
    r"(?ai)\s*([-+]?(?:(0x[0-9a-f]{1,200}(?:\.[0-9a-f]*)?(?:p[-+]?\d\d?)?)"
    r"|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?))"
)
_TOKEN: Final = (
    r'(?as)//[^\n]*|/\*.*?(?:\*/|\Z)|("(?:[^"\\]|\\.)*+"?|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?'
    r"|[A-Za-z_][\w.]*|=\?=|=!=|>>>|<<|>>|[<>=!]=|&&|\|\||\?:|\S)"
)
_LEVELS: Final = (
    *("?:", "||", "&&", "|", "^", "&"),
    *("== != =?= =!= is isnt", "< <= > >=", "<< >> >>>", "+ -", "* / %"),
)
"""The binary operators, from those that bind last."""
_BINDING: Final = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}
_CONSTANTS: Final[dict[str, Value]] = {"true": True, "false": False, "error": ERROR}
_FAULTS: Final = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What Python raises where ClassAds give `error`."""


class Unsupported(Exception):
    """An expression that the startd may understand, but Slotwise does not."""


def evaluate(text: str, has_tight_elvis: bool = False) -> Value | None:
    """None if the text is no expression."""
    try:
        return _Parser(text, has_tight_elvis).expression_until("")
    except SyntaxError:
        return None


def as_number(text: str, has_tight_elvis: bool = False) -> float | None:
    if re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", text):
        return int(text)
    value = evaluate(text, has_tight_elvis)
    return value + 0 if isinstance(value, int | float) and abs(value) < 2**63 else None


def spell(value: Value) -> str:
    if isinstance(value, Absent):
        return value.value
    if isinstance(value, list):
        return "{ " + ",".join(f'"{item}"' if isinstance(item, str) else spell(item) for item in value) + " }"
    if isinstance(value, float):
        return f"{value:.15E}" if value else "0.0"
    return value if isinstance(value, str) else str(value).lower()


def leading_number(text: str) -> tuple[float, str]:
    """What `atof` makes of the text, and the rest, which it ignores."""
    if not (match := re.match(_NUMBER, text)):
        return 0.0, text
    return float.fromhex(match[1]) if match[2] else float(match[1]), text[match.end() :]


def split_list(text: str, separators: str = ", \t\r\n") -> list[str]:
    """The items of a StringList, trimmed. Empty ones are left out."""
    parts = [text] if separators == "" else re.split(f"[{re.escape(separators)}]", text)
    return [item for part in parts if (item := part.strip(SPACE))]


def substring(text: str, start: int, length: int | None = None) -> str:
    """A negative start or length counts from the end."""
    return text[start:][:length]


class _Parser:
    """Evaluates as it reads: no expression has an effect, so a branch not taken does no harm."""

    def __init__(self, text: str, has_tight_elvis: bool) -> None:
        self._binding = _BINDING | {"?:": len(_LEVELS) + 1} if has_tight_elvis else _BINDING
        self._tokens: list[str] = ["", *filter(None, reversed(re.findall(_TOKEN, text)))]
        """The next one is the last, and the empty one ends the text."""
        self._depth = 0

    def expression_until(self, closer: str) -> Value:
        value = self._expression()
        self._take(closer)
        return value

    def _expression(self) -> Value:
        value = self._operation(weakest=1)
        if self._tokens[-1] != "?":
            return value
        self._take("?")
        self._descend()
        value = _choose(value, self.expression_until(":"), self._expression())
        self._depth -= 1
        return value

    def _operation(self, weakest: int) -> Value:
        value = self._operand()
        while (level := self._binding.get(self._tokens[-1].lower(), 0)) >= weakest:
            value = _binary(self._tokens.pop().lower(), value, self._operation(level + 1))
        return value

    def _operand(self) -> Value:
        self._descend()
        token = self._tokens.pop()
        value = _unary(token, self._operand()) if token in ("-", "+", "!", "~") else self._primary(token)
        while self._tokens[-1] == "[":
            self._take("[")
            value = _binary("[", value, self.expression_until("]"))
        self._depth -= 1
        return value

    def _primary(self, token: str) -> Value:
        if token == "(":
            return self.expression_until(")")
        if token == "{":
            return self._items_until("}")
        if not re.match("[A-Za-z_]", token):
            return _literal(token)
        if self._tokens[-1] != "(":
            return _CONSTANTS.get(token.lower(), UNDEFINED)
        self._take("(")
        return _call(token, self._items_until(")"))

    def _items_until(self, closer: str) -> list[Value]:
        items: list[Value] = []
        while self._tokens[-1] != closer:
            if items:
                self._take(",")
            items.append(self._expression())
        self._take(closer)
        return items

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > DEEPEST:
            raise Unsupported(f"an expression is nested more than {DEEPEST} deep")

    def _take(self, token: str) -> None:
        if self._tokens[-1] != token:
            raise SyntaxError
        self._tokens.pop()


def _literal(token: str) -> Value:
    if len(token) > 1 and token[0] == token[-1] == '"':
        return token[1:-1].replace('\\"', '"')
    if re.match("0[0-9]+$", token):
        raise SyntaxError  # ClassAds have no octal numbers
    if re.fullmatch("[0-9]{1,19}", token):
        return int(token)
    if re.match(r"\.?[0-9]", token):
        return float(token)
    raise SyntaxError


def _binary(symbol: str, left: Value, right: Value) -> Value:
    if symbol in ("=?=", "is", "=!=", "isnt"):
        return (type(left) is type(right) and left == right) == (symbol in ("=?=", "is"))
    if symbol in ("&&", "||"):
        return _logic(_truth(left), _truth(right), decisive=symbol == "||")
    if symbol == "?:":
        return right if left is UNDEFINED else left
    if isinstance(left, Absent) or isinstance(right, Absent):
        return ERROR if ERROR in (left, right) else UNDEFINED
    if isinstance(left, str) and isinstance(right, str) and symbol in _COMPARISONS:
        return _COMPARISONS[symbol](left.lower(), right.lower())
    if symbol == "[":
        return (
            left[right] if isinstance(left, list) and type(right) is int and 0 <= right < len(left) else ERROR
        )
    if isinstance(left, int | float) and isinstance(right, int | float):
        return _guarded(_ON_NUMBERS[symbol], left, right)
    return ERROR


def _unary(symbol: str, value: Value) -> Value:
    if symbol == "!":
        return known if isinstance(known := _truth(value), Absent) else not known
    return _binary("^", value, -1) if symbol == "~" else _binary(symbol, 0, value)


def _choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    known = _truth(condition)
    return known if isinstance(known, Absent) else if_true if known else if_false


def _truth(value: Value) -> bool | Absent:
    if isinstance(value, int | float):
        return bool(value)
    return UNDEFINED if value is UNDEFINED else ERROR


def _logic(left: bool | Absent, right: bool | Absent, decisive: bool) -> Value:
    for side in (left, right):
        if side is decisive or side is ERROR:
            return side
    return UNDEFINED if UNDEFINED in (left, right) else not decisive


def _guarded(function: Callable[..., Value], *arguments: Value) -> Value:
    """Calls a function, with integers kept to 64 bits."""
    try:
        value = function(*arguments)
    except _FAULTS:
        return ERROR
    if isinstance(value, float) and not math.isfinite(value):
        return ERROR
    return (value + 2**63) % 2**64 - 2**63 if type(value) is int else value


def _divide(left: float, right: float) -> float:
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> float:
    return operator.index(left) - operator.index(right) * _divide(left, right)


_COMPARISONS: Final[Mapping[str, Callable[[Any, Any], bool]]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ON_NUMBERS: Final[Mapping[str, Callable[[Any, Any], Any]]] = {
    **_COMPARISONS,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda left, right: left << right % 64,
    ">>": lambda left, right: left >> right % 64,
    ">>>": lambda left, right: left % 2**64 >> right % 64,
}


def _call(name: str, arguments: list[Value]) -> Value:
    if function := _TOLERANT.get(name.lower()):
        return _guarded(function, *arguments)
    if name.lower() not in _STRICT:
        raise Unsupported(f"Slotwise does not know the ClassAd function {name}()")
    if ERROR in arguments or UNDEFINED in arguments:
        return ERROR if ERROR in arguments else UNDEFINED
    return _guarded(_STRICT[name.lower()], *arguments)


def _real(value: Any) -> float:
    if not isinstance(value, str):
        return float(value)
    number, rest = leading_number(value)
    if rest == value:
        raise ValueError(value)
    return number


def _whole(rounding: Callable[[float], int]) -> Callable[[Any], int]:
    return lambda value: value if type(value) is int else rounding(_real(value))


def _numbers(values: list[Any]) -> list[float]:
    numbers = [value + 0 for value in values if value is not UNDEFINED]
    return list(map(float, numbers)) if float in map(type, numbers) else numbers


def _power(base: float, exponent: float) -> float:
    power = math.pow(base, exponent)
    return round(power) if type(base) is type(exponent) is int and exponent >= 0 else power


def _quantize(amount: float, steps: Any) -> Any:
    steps = steps if isinstance(steps, list) else [steps]
    if enough := [step for step in steps if step >= amount and len(steps) > 1]:
        return enough[0]
    return math.ceil(amount / steps[-1]) * steps[-1] if steps[-1] else amount


def _split(text: str, separators: str = ", \t") -> list[Any]:
    return split_list(text, separators)


def _compare(left: str, right: str) -> int:
    return (left > right) - (left < right)


def _regexp(pattern: str, text: str, options: str = "") -> Value:
    try:
        return bool(matching(("(?i)" if "i" in options.lower() else "") + pattern, [text], "search"))
    except (re.error, RecursionError):
        return ERROR
    except TimeoutError as error:
        raise Unsupported(f"regexp(): {error}") from None


def _join(glue: str, *values: Any) -> str:
    items = values[0] if isinstance(values[0], list) else values
    if len(glue) * len(items) > LONGEST_TEXT:
        raise Unsupported(f"join() makes a text of more than {LONGEST_TEXT >> 20} MB")
    return glue.join(map(spell, items))


def _is(kind: type) -> Callable[[Value], bool]:
    return lambda value: type(value) is kind


_TOLERANT: Final[Mapping[str, Callable[..., Value]]] = {
    "ifthenelse": _choose,
    "isundefined": lambda value: value is UNDEFINED,
    "iserror": lambda value: value is ERROR,
    "isboolean": _is(bool),
    "isinteger": _is(int),
    "isreal": _is(float),
    "isstring": _is(str),
    "islist": _is(list),
}
"""The functions that look at undefined and error. The others pass them on."""
_STRICT: Final[Mapping[str, Callable[..., Value]]] = {
    "int": _whole(math.trunc),
    "floor": _whole(math.floor),
    "ceiling": _whole(math.ceil),
    "ceil": _whole(math.ceil),
    "round": _whole(round),
    "real": _real,
    "bool": lambda value: (
        {"true": True, "false": False}[value.lower()] if _is(str)(value) else value + 0 != 0
    ),
    "string": spell,
    "pow": _power,
    "quantize": _quantize,
    "min": lambda values: min(_numbers(values), default=UNDEFINED),
    "max": lambda values: max(_numbers(values), default=UNDEFINED),
    "sum": lambda values: sum(_numbers(values)),
    "avg": lambda values: sum(_numbers(values)) / len(values),
    "size": len,
    "member": lambda value, values: any(_binary("==", value, each) is True for each in values),
    "strcat": lambda *values: "".join(map(spell, values)),
    "join": _join,
    "substr": substring,
    "toupper": lambda value: spell(value).upper(),
    "tolower": lambda value: spell(value).lower(),
    "strcmp": lambda left, right: _compare(spell(left), spell(right)),
    "stricmp": lambda left, right: _compare(spell(left).lower(), spell(right).lower()),
    "regexp": _regexp,
    "split": _split,
    "stringlistsize": lambda *listed: len(_split(*listed)),
    "stringlistmember": lambda word, *listed: word in _split(*listed),
    "stringlistimember": lambda word, text, *rest: word.lower() in _split(text.lower(), *rest),
}
