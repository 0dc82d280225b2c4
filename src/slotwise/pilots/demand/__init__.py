"""Demand sources, which tell a factory what work waits and what its pilots run, and what they share.

The queue's is in `service`. The others are a number in a file, Swift, an HTCondor pool and a Dask scheduler.
In their pilots' scripts, values reach a command only through variables, so none is ever read as code.

## The payload

Each placeholder in `pilots.payload` is also a variable, so `{cpus}` is `$SLOTWISE_CPUS`. A value is never
read as shell code, in quotes or out of them. In a here-document, use the variables. Other braces are left
alone.

- `{site}` and `{tag}` are the site's name and the pilot's unique tag.
- `{cpus}`, `{memory}` and `{gpus}` are its size. Memory is in MB, and 0 if it is left to the site.
- `{seconds}` is its walltime, and `{end}` the Unix time by which work should be over.
- `{secrets}` is a private folder with the files of `send`.
- `{contact}` is the collector, the Dask scheduler or the site's Swift service.

A payload or worker is the site's batch job, so it sees that job's variables, but for `SLURM_ARRAY_*` and
`SLURM_SUBMIT_DIR`.

```toml
[pilots]
demand = "file"
file.path = "demand"
payload = "my-worker --threads {cpus} --name {tag} --until {end}"

[sites.campus]
kind = "slurm"
cpus = 16
```
"""

import math
import re
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Final, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from slotwise.common.batch_system import Size
from slotwise.common.event_loop import SteadyClock
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.pilots.situation import Pilot
from slotwise.pilots.sizing import Backlog, lifetime, resources_of
from slotwise.pilots.states import RUNNING
from slotwise.queue.requests import DemandQuery, DemandReport, JoinedPilot, TaskDemand

T = TypeVar("T")
Values = Mapping[str, str | int]

steady_time: Final = SteadyClock().now
"""A live factory's time: Unix seconds that run steadily, whatever is done to the machine's clock."""
LARGEST_SENT: Final = 1 << 20
_PIECE: Final = re.compile(r"""\$\{|\{\w+\}|\$\(|(?<!\S)#|.""", re.DOTALL)
_REFERENCES: Final = {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}


class Payload(Struct, frozen=True):
    """What a pilot runs."""

    script: str
    """All that /bin/sh runs, the site's `setup` included. See `Submission`."""
    secrets: dict[str, bytes] = {}
    archives: tuple[str, ...] = ()


class DemandSource(ABC):
    """Whom a factory serves. `payload` is called from the sites' threads, and the rest from one other."""

    pilots_join = False
    """Whether a working pilot shows in `DemandReport.members`, so that one that never does has failed."""

    def start(self) -> None:  # noqa: B027
        """Raises InputError or UnreachableError if it cannot be served. `close` is called even then."""

    @abstractmethod
    def survey(self, news: DemandQuery, pilots: list[Pilot]) -> DemandReport:
        """The demand now, asked about once a second. `pilots` are those that have not ended.

        If it raises InputError or UnreachableError the demand is not known, which is not the same as none:
        the factory then submits nothing, takes no running pilot away, and brings the same news again.
        Where pilots do not join, the factory itself cancels those that the rule retires.
        """

    @abstractmethod
    def payload(self, name: str, site: Site, size: Size) -> Payload: ...

    def troubles(self) -> list[str]:
        """What keeps pilots from their work just now."""
        return []

    def close(self) -> None:  # noqa: B027
        """Ends whatever `start` began."""


class WorkerDemand(DemandSource):
    """A source whose pilots run the user's `payload`, or else the worker that goes with the demand."""

    def __init__(self, table: PilotsTable, own_files: Mapping[str, str]) -> None:
        """Pilots take `own_files` along, which are paths by the names that they get. Some may be empty."""
        self._table: Final = table
        sent = {Path(path).name: path for path in table.send}
        self._files: Final = sent | {name: path for name, path in own_files.items() if path}

    def start(self) -> None:
        self._secrets()

    def worker(self, name: str, site: Site, size: Size) -> tuple[str, Values]:
        """Its script, and the values that this and the user's payload get."""
        return "", {}

    def payload(self, name: str, site: Site, size: Size) -> Payload:
        worker, values = self.worker(name, site, size)
        known: Values = {"site": name, **asdict(size), **values}
        lines = [
            *exports(known),
            f'export SLOTWISE_TAG="$SLOTWISE_PILOT" SLOTWISE_END=$(($(date +%s) + {lifetime(size)}))',
            setup_lines(site),
            filled(self._table.payload, [*known, "tag", "end", "secrets"]) or worker,
        ]
        return Payload("\n".join([*lines, ""]), self._secrets())

    def _secrets(self) -> dict[str, bytes]:
        return {name: _content(path) for name, path in self._files.items()}


class FirstSeen:
    """Since when each of some things has been so without a break."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def note(self, names: list[str], now: float) -> dict[str, float]:
        self._since = {name: self._since.get(name, now) for name in names}
        return self._since


class AssumedSupply:
    """Where nothing tells what pilots do, those that run are taken to serve the demand, oldest first."""

    def __init__(self, shrinks: bool, offer: Callable[[Pilot], dict[str, int]] | None = None) -> None:
        """Unless it `shrinks`, none is idle while there is any demand, since any may be the one at work."""
        self._shrinks = shrinks
        self._offer = offer or (lambda pilot: resources_of(pilot.size))
        self._idleness = FirstSeen()

    def supply(self, demand: list[TaskDemand], pilots: list[Pilot], now: float) -> DemandReport:
        """`demand` includes the work that runs."""
        backlog = Backlog((need, need.tasks) for need in demand)
        may_leave = self._shrinks or not backlog
        running = [pilot for pilot in pilots if pilot.state == RUNNING and not pilot.is_cancelled]
        running.sort(key=lambda pilot: pilot.submitted)
        tasks = {pilot.tag: backlog.serve(self._offer(pilot), math.inf, pilot.site) for pilot in running}
        spare = [tag for tag, count in tasks.items() if not count]
        idle = self._idleness.note(spare if may_leave else [], now)
        # Only the idle are members, for the rule to retire. Of the others the site alone can tell.
        members = [
            member_of(each, now, idle[each.tag], takes_tasks=False) for each in running if each.tag in idle
        ]
        return DemandReport([replace(need, tasks=count) for need, count in backlog.waiting], members)


def member_of(
    pilot: Pilot, now: float, idle_since: float | None, host: str = "", takes_tasks: bool = True
) -> JoinedPilot:
    """It has nothing free, since what it can serve has been taken off the demand."""
    end = (now if pilot.started is None else pilot.started) + lifetime(pilot.size)
    resources = resources_of(pilot.size)
    return JoinedPilot(pilot.tag, host, resources, dict.fromkeys(resources, 0), end, idle_since, takes_tasks)


class Polled(Generic[T]):
    """Keeps a factory, which asks every second, from passing each question on to somebody's server.

    An answer or a failure stands for `seconds`, or for as long as it took if that is longer.
    """

    def __init__(self, ask: Callable[[], T], seconds: float) -> None:
        self._ask, self._seconds = ask, seconds
        self._answer: T | UnreachableError
        self._due = float("-inf")

    def __call__(self) -> T:
        if (start := time.monotonic()) >= self._due:
            try:
                self._answer = self._ask()
            except UnreachableError as error:
                self._answer = error
            end = time.monotonic()
            self._due = end + max(self._seconds, end - start)
        if isinstance(self._answer, UnreachableError):
            raise self._answer.with_traceback(None)
        return self._answer


def setup_lines(site: Site) -> str:
    """Shell lines that end the script if the site's `setup` fails."""
    verdict = '[ $? = 0 ] || { echo "slotwise: the last command of the set-up failed"; exit 1; }'
    return f"{site.setup}\n{verdict}\n" if site.setup else ""


def exports(values: Values) -> list[str]:
    return [f"export SLOTWISE_{name.upper()}={shlex.quote(str(value))}" for name, value in values.items()]


def filled(command: str, names: Collection[str]) -> str:
    """With each `{name}` turned into its variable, as one word within or outside quotes."""
    pieces, quote, skip_to = [], "", 0
    around: list[str] = []
    for found in _PIECE.finditer(command):
        piece = found[0]
        if found.start() < skip_to:
            pass
        elif piece[0] == "{" and piece[1:-1] in names:
            piece = _REFERENCES[quote] % f"SLOTWISE_{piece[1:-1].upper()}"
        elif piece == "\\" and quote != "'":
            skip_to = found.end() + 1
        elif piece == "#" and not quote:
            skip_to = f"{command}\n".index("\n", found.start())
        elif piece in ("'", '"') and quote in ("", piece):
            quote = "" if quote else piece
        elif (piece == "$(" and quote != "'") or (piece == "(" and not quote):
            around.append(quote)
            quote = ""
        elif piece == ")" and not quote and around:
            quote = around.pop()
        pieces.append(piece)
    return "".join(pieces)


def _content(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(LARGEST_SENT + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", path) from None
    if len(content) > LARGEST_SENT:
        raise InputError(f"a file that pilots take along may have {LARGEST_SENT >> 20} MB at most", path)
    return content
