"""What GLUE says of one queue behind one endpoint. Anyone may have written it, so every part is checked."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Final, Literal

from msgspec import Struct

from slotwise.infoprovider.ldif_entries import Entry

Door = Literal["htcondor-ce", "arc", "htcondor", "slurm"]

LONGEST_NAME: Final = 100
USUAL_PORTS: Final = {"htcondor-ce": 9619, "arc": 443, "htcondor": 9618, "slurm": 22}
_ADDRESS: Final = re.compile(
    r"(?:[a-z][\w+.-]*://)?([a-z0-9][a-z0-9.-]{0,200})(?::(\d{1,5}))?(/.*)?", re.IGNORECASE | re.ASCII
)
_PLACEHOLDER: Final = re.compile(r"4{6}|9{6,}")
_UNLIMITED: Final = 10**9


class Limits(Struct, frozen=True):
    """0 is unknown, or none."""

    seconds: int = 0
    cpus: int = 0
    memory: int = 0
    """Of one job, as are the two above."""
    jobs: int = 0
    queued: int = 0
    node_cpus: int = 0
    node_memory: int = 0
    size: int = 0


class Offer(Struct, frozen=True):
    site: str
    host: str
    port: int
    path: str
    queue: str
    door: Door | None
    """None if pilots cannot be sent through it."""
    interface: str
    state: str
    limits: Limits = Limits()
    data_folder: str = ""

    @property
    def name(self) -> str:
        """It depends on no other offer, so it is the same at every start."""
        port = "" if self.port in (0, USUAL_PORTS.get(self.door or "")) else f"-{self.port}"
        queue = re.sub("[@+]", "_", self.queue.removesuffix(f"@{self.host}"))
        return f"{self.host}{port}_{queue}" if queue and queue != self.host else f"{self.host}{port}"

    def matches(self, pattern: str) -> bool:
        names = (self.name, self.host, self.site, f"{self.site}__{self.host}", f"{self.host}/{self.queue}")
        return any(name and fnmatchcase(name.lower(), pattern.lower()) for name in names)

    def obstacle(self) -> str:
        if not self.door:
            return f"HTCondor cannot submit to {self.interface or 'its kind of'} endpoints"
        if self.state != "production":
            return f"it is {self.state}, not in production"
        is_plain = re.fullmatch(r"(\w[\w.@+-]{0,99})?", self.queue, re.ASCII)
        is_address = re.fullmatch(r"[\w./-]{0,200}", self.path, re.ASCII) and self.port < 1 << 16
        if not (is_plain and is_address and len(self.name) <= LONGEST_NAME):
            return "its address or its queue's name is malformed"
        return ""


def split_address(text: str) -> tuple[str, int, str]:
    """Host, port and path. The host is empty if the text is no address."""
    found = _ADDRESS.fullmatch(text.strip())
    return (found[1].lower(), int(found[2] or 0), found[3] or "") if found else ("", 0, "")


def figure(entry: Entry, *names: str) -> int:
    """The least of those that are really given. Providers write 999999999 or 444444 for what they lack."""
    texts = [text for name in names if re.fullmatch("[0-9]{1,12}", text := entry.value(name).strip())]
    return least(int(text) for text in texts if int(text) < _UNLIMITED and not _PLACEHOLDER.fullmatch(text))


def least(amounts: Iterable[int | None]) -> int:
    return min(filter(None, amounts), default=0)


def admits(rules: Iterable[str], vo: str) -> bool:
    """A rule for one of the VO's groups or roles does not admit all its members."""
    whole = {"all", vo.lower(), f"/{vo.lower()}"}
    verdicts = set()
    for rule in rules:
        deny, subject = re.findall(r"(?s)\A(deny:)?(?:vo:|voms:|fqan:)?(.*)", rule.strip().lower())[0]
        if subject.removesuffix("/capability=null").removesuffix("/role=null").removesuffix("/*") in whole:
            verdicts.add(not deny)
    return verdicts == {True}


def of_class(entries: Iterable[Entry], name: str) -> list[Entry]:
    return [each for each in entries if name.lower() in map(str.lower, each.values("objectClass"))]


def by_key(entries: Iterable[Entry], *keys: str) -> dict[str, list[Entry]]:
    """Under each value of these attributes."""
    index: dict[str, list[Entry]] = {}
    for each in entries:
        for value in keys_of(each, *keys):
            index.setdefault(value, []).append(each)
    return index


def keys_of(entry: Entry, *names: str) -> list[str]:
    return list(dict.fromkeys(value.strip() for name in names for value in entry.values(name)))
