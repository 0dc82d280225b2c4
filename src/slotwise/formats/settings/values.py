"""The kinds of value that several tables use."""

from typing import Annotated

from msgspec import Meta

from slotwise.common.quantities import parse_duration, parse_size
from slotwise.model.resources import LARGEST_AMOUNT


def _duration(value: object) -> int:
    if seconds := parse_duration(str(value)):
        return seconds
    raise ValueError("it must be longer than 0; leave it out for none")


def _duration_or_off(value: object) -> int:
    text = str(value).lower()
    return 0 if text in ("off", "none", "never", "false") else parse_duration(text)


def _host_list(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    if not items or not all(type(item) in (str, int) and str(item).strip(", ") for item in items):
        raise ValueError(f'expected names such as "n[01-16]" or ["a", "b"], not {value!r}')
    return ",".join(map(str, items))


Amount = Annotated[int, Meta(ge=0, le=LARGEST_AMOUNT)]
Size = Annotated[int, lambda value: parse_size(str(value))]
Duration = Annotated[int, _duration]
DurationOrOff = Annotated[int, _duration_or_off]
HostList = Annotated[str, _host_list]
Names = frozenset[str]
