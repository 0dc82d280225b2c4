"""Custom resources, which are stated by count or by their devices' ids."""

import re

from slotwise.model.resources import LARGEST_AMOUNT

Devices = int | tuple[str, ...]
"""How many there are of a custom resource, or their ids."""


def how_many(devices: Devices) -> int:
    return devices if isinstance(devices, int) else len(devices)


def parse_devices(value: object) -> Devices:
    if not isinstance(value, list):
        if not re.fullmatch(r"[0-9]{1,13}(\.0*)?", str(value)) or float(str(value)) > LARGEST_AMOUNT:
            raise ValueError(f"expected a whole number or a list of device ids, not {value!r}")
        return int(float(str(value)))
    ids = tuple(map(str, value))
    if not all(type(each) in (str, int) and re.fullmatch(r"[^\s,]+", str(each)) for each in value):
        raise ValueError(f'expected device ids such as ["GPU-0", "GPU-1"], not {value!r}')
    if len(set(ids)) < len(ids):
        raise ValueError("an id is listed twice")
    return ids
