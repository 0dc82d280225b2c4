"""The facts of a site that no scheduler knows, and that a complete GLUE tree needs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from slotwise.errors import InputError

CONTACT_TYPES: Final = ("general", "security", "sysadmin", "usersupport")
LOCATION: Final = {
    name.lower(): f"GLUE2Location{name}"
    for name in ("Address", "Place", "Country", "PostCode", "Latitude", "Longitude")
}
_MOST_DEGREES: Final = {"latitude": 90, "longitude": 180}


@dataclass(frozen=True)
class Site:
    """What is empty or None was not stated."""

    name: str
    host: str
    endpoint: str
    vos: Sequence[str]
    benchmarks: Mapping[str, float]
    location: Mapping[str, str]
    """By the keys of LOCATION."""
    contacts: Mapping[str, str]
    """By type, a URI."""
    os_name: str
    os_version: str
    platform: str
    swap: int | None

    def check(self) -> None:
        if self.endpoint and "://" not in self.endpoint:
            example = "condor://ce.example.org:9619"
            raise InputError(f"the endpoint {self.endpoint!r} is no URL; write it like {example}")
        if not all(name.strip() for name in (*self.vos, *self.benchmarks)):
            raise InputError("a VO or benchmark has an empty name")
        if re.search("[\ud800-\udfff]", "".join((self.name, self.host, *self.vos, *self.benchmarks))):
            raise InputError("the name of the site, its host, a VO or a benchmark is not UTF-8 text")
        for kind, value in self.benchmarks.items():
            if not 0 < value < math.inf:
                raise InputError(f"the benchmark {kind} must be a positive number, not {value}")
        for key, text in self.location.items():
            _check_location(key, text)
        for kind, uri in self.contacts.items():
            if kind not in CONTACT_TYPES:
                raise InputError(f"{kind!r} is no type of contact; choose from {', '.join(CONTACT_TYPES)}")
            if not re.fullmatch(r"[A-Za-z][\w+.-]*:\S+", uri):
                raise InputError(f"the contact {uri!r} is neither an email address nor a URL")


def contact_uri(text: str) -> str:
    return f"mailto:{text}" if "@" in text and ":" not in text else text


def _check_location(key: str, text: str) -> None:
    if key not in LOCATION or not text:
        raise InputError(f"{key}={text} is no part of a location; state any of {', '.join(LOCATION)}")
    most = _MOST_DEGREES.get(key)
    if most and not (re.fullmatch(r"-?[0-9]{1,3}(\.[0-9]+)?", text) and abs(float(text)) < most):
        raise InputError(f"the {key} is {text!r}, but must be degrees between -{most} and {most}, like 46.23")
