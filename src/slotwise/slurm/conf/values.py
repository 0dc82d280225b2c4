"""Values as slurm.conf and sacctmgr write them. The parsers raise ValueError with advice."""

import math
import re
from collections.abc import Callable
from typing import Final

from slotwise.common.quantities import DAY, HOUR, MINUTE, parse_duration, parse_size
from slotwise.formats.settings.decoding import advice
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, MEMORY

_ENDLESS: Final = ("unlimited", "infinite", "-1")
_YES: Final = ("yes", "up", "true", "1")
_NO: Final = ("no", "down", "false", "0")
_COUNT: Final = re.compile(r"(?i)\+?(?:0x([0-9a-f]{1,11})|0([0-7]{1,14})|([0-9]{1,13})(?:\.0*)?)(k?)")
_TRES: Final = {"cpu": CPUS, "mem": MEMORY, "node": "nodes", "gpu": GPUS}


def count(text: str) -> int:
    """As in Slurm, a K multiplies by 1024, and 0x and a leading 0 stand for the bases 16 and 8."""
    match = _COUNT.fullmatch(text)
    if match:
        hexadecimal, octal, decimal, kilo = match.groups()
        number = int(hexadecimal or octal or decimal, 16 if hexadecimal else 8 if octal else 10)
    if not match or (number := number << 10 * len(kilo)) > LARGEST_AMOUNT:
        raise ValueError(f"expected a whole number up to {LARGEST_AMOUNT:,}, not {text!r}")
    return number


def most(text: str) -> int | None:
    return None if text.lower() in _ENDLESS else count(text)


def megabytes(text: str) -> int:
    """0 for no limit."""
    return 0 if text.lower() in _ENDLESS else parse_size(text)


def memory(text: str) -> int:
    """Megabytes as slurm.conf has them, where 64K is 65,536 of them. Other units are Slotwise's addition."""
    return count(text) if _COUNT.fullmatch(text) else megabytes(text)


def real(text: str) -> float:
    if not re.fullmatch(r"[-+]?([0-9]{1,13}\.?[0-9]*|\.[0-9]+)([eE][-+]?0?[0-9])?", text):
        raise ValueError(f"expected a number, not {text!r}")
    return float(text)


def boolean(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise ValueError(f"expected YES or NO, not {text!r}")
    return text.lower() in _YES


def seconds(text: str) -> int | None:
    """Rounded up to whole minutes, or None for UNLIMITED. A bare number is minutes, and 1:30 is 90 s."""
    if text.lower() in _ENDLESS:
        return None
    whole = re.sub(r"^([0-9]+-)$", r"\g<1>0", text)
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", whole)
    if match:
        parts = [int(part) for part in match[2].split(":")]
        units = (HOUR, MINUTE, 1) if match[1] or len(parts) == 3 else (MINUTE, 1)
        exact = int(match[1] or 0) * DAY + sum(n * unit for n, unit in zip(parts, units, strict=False))
    elif text[-1:].isalpha() and text[0].isdigit():
        exact = parse_duration(text)
    else:
        raise ValueError(f"{text!r} is not a time; write minutes, 04:00:00, 2-00:00:00 or UNLIMITED")
    return math.ceil(exact / MINUTE) * MINUTE


def clock(duration: int | None) -> str:
    """Seconds as Slurm writes them."""
    if duration is None:
        return "UNLIMITED"
    days, rest = divmod(duration, DAY)
    return f"{f'{days}-' if days else ''}{rest // HOUR:02}:{rest % HOUR // MINUTE:02}:{rest % MINUTE:02}"


def items(text: str) -> list[str]:
    """Each may have quotes of its own."""
    return [item for part in text.split(",") if (item := part.strip().strip('"'))]


def one_of(*choices: str) -> Callable[[str], str]:
    """Takes any letter case, and a plugin's name without its kind."""
    meant = {word.lower(): each for each in choices for word in (each, each.partition("/")[2])}

    def choose(text: str) -> str:
        if text.lower() not in meant:
            raise ValueError(f"{text!r} is unknown; {advice(text, choices)}")
        return meant[text.lower()]

    return choose


def state_among(*choices: str) -> Callable[[str], str]:
    """Slurm looks only at how a state begins, so DRAINED is DRAIN."""
    choose = one_of(*choices)
    return lambda text: (
        next((each for each in choices if text.upper().startswith(each)), None) or choose(text)
    )


def tres(text: str) -> dict[str, str]:
    """From `cpu=4,mem=8G,gres/gpu:a100=2`, the values by Slotwise's names for the resources."""
    found = {}
    for item in items(text):
        name, equals, value = item.partition("=")
        if not (name and equals and value):
            raise ValueError(f"{item!r} is not a resource and its amount, such as cpu=4")
        kind, colon, model = name.strip().lower().removeprefix("gres/").partition(":")
        found[_TRES.get(kind, kind) + colon + model] = value.strip()
    return found


def weights(text: str) -> dict[str, float]:
    """Per unit, which for memory is a megabyte: `mem=0.25G` is a quarter for each gigabyte."""
    found = {}
    for name, written in tres(text).items():
        value = re.sub(r"(?i)(?<=[KMGTP])i?B$", "", written)
        unit = value[-1] if value[-1] in "KMGTPkmgtp" else ""
        power = " KMGTP".index(unit.upper()) - (2 if name == MEMORY else 0) if unit else 0
        found[name] = real(value.removesuffix(unit)) / 1024.0**power
    return found
