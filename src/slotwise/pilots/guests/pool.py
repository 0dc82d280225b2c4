"""An HTCondor pool: its idle jobs are the demand, and pilots join it as glideins."""

from collections import Counter
from collections.abc import Callable
from typing import Final

from slotwise.common.batch_system import Size
from slotwise.errors import UnreachableError
from slotwise.formats.settings.guests import PoolTable
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.htcondor.live.deadlines import Silence
from slotwise.htcondor.live.rows import Row, number, text
from slotwise.htcondor.live.slots import RESOURCES, amounts
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.pilots.clock import steady_time
from slotwise.pilots.customer import Payload
from slotwise.pilots.facts import Pilot
from slotwise.pilots.guests import glidein
from slotwise.pilots.guests.counting import Headcount, Spells
from slotwise.pilots.guests.polling import Polled
from slotwise.pilots.guests.pool_queries import REQUESTS, ask, one_line
from slotwise.pilots.guests.scripts import files_to_send, payload_of
from slotwise.pilots.rules.backlog import resources_of
from slotwise.queue.requests import Survey
from slotwise.queue.supply import Member, Need, Supply

INTERVAL: Final = 5


class PoolGuest:
    def __init__(self, table: PilotsTable, pool: PoolTable, say: Callable[[str], None]) -> None:
        self._table, self._pool, self._say = table, pool, say
        self.pilots_join = not table.payload
        self._keys = {glidein.TOKEN: pool.token_file, glidein.PASSWORD: pool.password_file}
        self._constraint = one_line(pool.constraint or "true")
        self._ads = Polled(self._ask, INTERVAL)
        self._idleness, self._headcount = Spells(), Headcount(shrinks=False)
        self._updates = Spells()
        self._silent: set[str] = set()

    def start(self) -> None:
        files_to_send(self._table, self._keys)
        self._ads()

    def survey(self, news: Survey, pilots: list[Pilot]) -> Supply:
        """Nothing is done to retire a glidein: it leaves by itself, as only it knows that it is idle."""
        (needs, slots), now = self._ads(), steady_time()
        if not self.pilots_join:
            return self._headcount.supply(needs, pilots, now)
        joined = [(pilot, slots[pilot.tag]) for pilot in pilots if pilot.tag in slots]
        idle = self._idleness.note(
            [pilot.tag for pilot, slot in joined if not number(slot, "NumDynamicSlots")], now
        )
        fresh = self._fresh(slots, now)
        return Supply(
            needs, [_member(each, slot, idle.get(each.tag), each.tag in fresh) for each, slot in joined]
        )

    def payload(self, name: str, site: Site, size: Size) -> Payload:
        script = glidein.script(self._pool, self._constraint, name, size)
        files = files_to_send(self._table, self._keys)
        return payload_of(self._table, name, site, size, script, {"contact": self._pool.collector}, files)

    def close(self) -> None:
        pass

    def _fresh(self, slots: dict[str, Row], now: float) -> set[str]:
        """A collector keeps a killed glidein's ad for a quarter of an hour, and its clock may differ."""
        updates = {f"{tag} {text(slot, 'LastHeardFrom')}": tag for tag, slot in slots.items()}
        since = self._updates.note(list(updates), now)
        patience = 3 * (glidein.update_interval(self._pool) + INTERVAL)
        return {tag for update, tag in updates.items() if now - since[update] < patience}

    def _ask(self) -> tuple[list[Need], dict[str, Row]]:
        states = "JobStatus == 1" if self.pilots_join else "(JobStatus == 1 || JobStatus == 2)"
        slots, queues = ask(self._pool, f"{states} && {glidein.WORK} && {self._constraint}")
        groups = [row for rows in self._heard(queues) for row in rows]
        return needs_of(groups, self._pool.time), {text(slot, glidein.TAG): slot for slot in slots}

    def _heard(self, queues: dict[str, list[Row] | Silence]) -> list[list[Row]]:
        silent = {name: rows.cause for name, rows in queues.items() if isinstance(rows, Silence)}
        if len(silent) == len(queues):
            causes = "; ".join(f"{name}: {cause}" for name, cause in silent.items()) or "it knows of none"
            raise UnreachableError(f"HTCondor: no schedd of {self._pool.collector} answered: {causes}")
        for name in silent.keys() - self._silent:
            self._say(f"the jobs of the schedd {name} are not counted while it is silent: {silent[name]}")
        self._silent = set(silent)
        return [rows for rows in queues.values() if not isinstance(rows, Silence)]


def needs_of(groups: list[Row], usual_time: int) -> list[Need]:
    counts: Counter[tuple[tuple[tuple[str, int], ...], int]] = Counter()
    for row in groups:
        resources = {CPUS: 1} | amounts(row, REQUESTS)
        seconds = min((number(row, name) for name in glidein.LIMITS if name in row), default=usual_time)
        if MEMORY in resources:  # a partitionable slot rounds it up
            resources[MEMORY] += -resources[MEMORY] % glidein.MEMORY_STEP
        counts[tuple(resources.items()), seconds] += number(row, "JobCount", 1)
    return [Need(dict(resources), tasks, seconds) for (resources, seconds), tasks in counts.items()]


def _member(pilot: Pilot, slot: Row, idle_since: float | None, is_fresh: bool) -> Member:
    free = dict.fromkeys((CPUS, MEMORY, GPUS), 0) | amounts(slot, RESOURCES)
    is_open = is_fresh and text(slot, "State") != "Drained"
    end = number(slot, glidein.END)
    return Member(pilot.tag, text(slot, "Machine"), resources_of(pilot.size), free, end, idle_since, is_open)
