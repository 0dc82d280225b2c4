"""Demand from an HTCondor pool: its idle jobs. Pilots join the pool as glideins, or unprivileged startds."""

import re
import shlex
from collections import Counter
from functools import partial
from importlib.resources import files
from typing import Final

from slotwise.common.batch_system import Size
from slotwise.common.text import Say
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotsTable, PoolTable, Site
from slotwise.htcondor.ads import (
    IDLE,
    REQUESTS,
    RESOURCES,
    RUNNING,
    TIME_LIMITS,
    VANILLA,
    Ad,
    NoAnswer,
    amounts,
    number,
    text,
)
from slotwise.htcondor.daemons import Collector, job_groups, on_one_line
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.pilots.demand import AssumedSupply, FirstSeen, Polled, Values, WorkerDemand, steady_time
from slotwise.pilots.situation import Pilot
from slotwise.pilots.sizing import resources_of
from slotwise.queue.requests import DemandQuery, DemandReport, JoinedPilot, TaskDemand

INTERVAL: Final = 5
TAG: Final = "SlotwiseGlidein"
END: Final = "SlotwiseEnd"
TOKEN: Final = "pool-token"
PASSWORD: Final = "pool-password"
MEMORY_STEP: Final = 128
WORK: Final = f"JobUniverse == {VANILLA} && SlotwisePilot is undefined"
"""A job that a glidein may run. Pilots that wait in the same pool are not among them."""
_STRING_OR_SCOPE: Final = re.compile(r'("(?:[^"\\]|\\.)*")|\bMY\.', re.IGNORECASE)
_SLOT: Final = [TAG, END, "Machine", "LastHeardFrom", "State", "NumDynamicSlots", *RESOURCES.values()]
_GLIDEINS: Final = f"PartitionableSlot && {TAG} isnt undefined"
_JOB: Final = [*REQUESTS.values(), *TIME_LIMITS]


class PoolDemand(WorkerDemand):
    """The demand source for an HTCondor pool."""

    def __init__(self, table: PilotsTable, pool: PoolTable, say: Say) -> None:
        super().__init__(table, {TOKEN: pool.token_file, PASSWORD: pool.password_file})
        self._pool, self._say = pool, say
        self.pilots_join = not table.payload
        self._constraint = one_line(pool.constraint or "true")
        self._ads = Polled(self._ask, INTERVAL)
        self._idleness, self._assumed = FirstSeen(), AssumedSupply(shrinks=False)
        self._updates = FirstSeen()
        self._silent: set[str] = set()

    def start(self) -> None:
        super().start()
        self._ads()

    def survey(self, news: DemandQuery, pilots: list[Pilot]) -> DemandReport:
        """Nothing is done to retire a glidein: it leaves by itself, as only it knows that it is idle."""
        (needs, slots), now = self._ads(), steady_time()
        if not self.pilots_join:
            return self._assumed.supply(needs, pilots, now)
        joined = {pilot.tag: pilot for pilot in pilots if pilot.tag in slots}
        idle = self._idleness.note([tag for tag in joined if not number(slots[tag], "NumDynamicSlots")], now)
        fresh = self._fresh(slots, now)
        members = [_member(pilot, slots[tag], idle.get(tag), tag in fresh) for tag, pilot in joined.items()]
        return DemandReport(needs, members)

    def worker(self, name: str, site: Site, size: Size) -> tuple[str, Values]:
        return _glidein_script(self._pool, self._constraint, name, size), {"contact": self._pool.collector}

    def _fresh(self, slots: dict[str, Ad], now: float) -> set[str]:
        """A collector keeps a killed glidein's ad for a quarter of an hour, and its clock may differ."""
        updates = {f"{tag} {text(slot, 'LastHeardFrom')}": tag for tag, slot in slots.items()}
        since = self._updates.note(list(updates), now)
        patience = 3 * (update_interval(self._pool) + INTERVAL)
        return {tag for update, tag in updates.items() if now - since[update] < patience}

    def _ask(self) -> tuple[list[TaskDemand], dict[str, Ad]]:
        """The demand, and by tag the glideins' slots."""
        states = " || ".join(
            f"JobStatus == {each}" for each in ((IDLE,) if self.pilots_join else (IDLE, RUNNING))
        )
        jobs_of = partial(job_groups, names=_JOB, constraint=f"({states}) && {WORK} && {self._constraint}")
        collector = Collector(self._pool.collector, self._pool.timeout)
        _, schedds = collector.find_daemons()
        slots, queues = collector.slots_and_jobs(_SLOT, schedds, jobs_of, _GLIDEINS)
        return needs_of(self._answered(queues), self._pool.time), {text(slot, TAG): slot for slot in slots}

    def _answered(self, queues: list[tuple[Ad, list[Ad] | NoAnswer]]) -> list[Ad]:
        silent = {text(schedd, "Name"): ads.cause for schedd, ads in queues if isinstance(ads, NoAnswer)}
        if len(silent) == len(queues):
            causes = "; ".join(f"{name}: {cause}" for name, cause in silent.items()) or "it knows of none"
            raise UnreachableError(f"HTCondor: no schedd of {self._pool.collector} answered: {causes}")
        for name in silent.keys() - self._silent:
            self._say(f"the jobs of the schedd {name} are not counted while it is silent: {silent[name]}")
        self._silent = set(silent)
        return [ad for _, ads in queues if not isinstance(ads, NoAnswer) for ad in ads]


def needs_of(groups: list[Ad], usual_time: int) -> list[TaskDemand]:
    counts: Counter[tuple[tuple[tuple[str, int], ...], int]] = Counter()
    for ad in groups:
        resources = {CPUS: 1} | amounts(ad, REQUESTS)
        seconds = min((number(ad, name) for name in TIME_LIMITS if name in ad), default=usual_time)
        if MEMORY in resources:  # a partitionable slot rounds it up
            resources[MEMORY] += -resources[MEMORY] % MEMORY_STEP
        counts[tuple(resources.items()), seconds] += number(ad, "JobCount", 1)
    return [TaskDemand(dict(resources), tasks, seconds) for (resources, seconds), tasks in counts.items()]


def _member(pilot: Pilot, slot: Ad, idle_since: float | None, is_fresh: bool) -> JoinedPilot:
    free = dict.fromkeys((CPUS, MEMORY, GPUS), 0) | amounts(slot, RESOURCES)
    is_open = is_fresh and text(slot, "State") != "Drained"
    host, end = text(slot, "Machine"), number(slot, END)
    return JoinedPilot(pilot.tag, host, resources_of(pilot.size), free, end, idle_since, is_open)


def one_line(constraint: str) -> str:
    if (line := on_one_line(constraint)) is None:
        raise InputError(f"pilots.htcondor.constraint is no ClassAd expression: {constraint!r}")
    return line


def _glidein_script(pool: PoolTable, constraint: str, site: str, size: Size) -> str:
    own = [*_slot_config(size), *_policy_config(pool, constraint, site), *_security_config(pool)]
    config = "\n".join([*own, *pool.config])
    return f"settings={shlex.quote(config)}\n{files(__package__).joinpath('glidein.sh').read_text()}"


def update_interval(pool: PoolTable) -> int:
    return max(1, min(60, pool.idle_timeout // 4))


def _slot_config(size: Size) -> list[str]:
    share = f"$(DETECTED_MEMORY) * min({{{size.cpus}, $(DETECTED_CORES)}}) / $(DETECTED_CORES)"
    return [
        f"NUM_CPUS = {size.cpus}",
        f"MEMORY = {size.memory or share}",
        "use feature : GPUs" if size.gpus else "STARTD_DETECT_GPUS =",
        "SLOT_TYPE_1 = 100%",
        "SLOT_TYPE_1_PARTITIONABLE = true",
        "NUM_SLOTS_TYPE_1 = 1",
        f"MODIFY_REQUEST_EXPR_REQUESTMEMORY = quantize(RequestMemory, {{{MEMORY_STEP}}})",
    ]


def _policy_config(pool: PoolTable, constraint: str, site: str) -> list[str]:
    limits = ", ".join(f"(TARGET.{name} ?: 1e12)" for name in TIME_LIMITS)
    stated = " || ".join(f"TARGET.{name} isnt undefined" for name in TIME_LIMITS)
    of_job = _STRING_OR_SCOPE.sub(lambda found: found[1] or "TARGET.", constraint).replace("$", "$(DOLLAR)")
    name = re.sub(r"[^\w.-]", "_", site, flags=re.ASCII)
    return [
        f'SlotwiseSite = "{name}"',
        "IS_GLIDEIN = true",
        f"STARTD_ATTRS = {TAG} {END} SlotwiseSite IS_GLIDEIN",
        f"JOB_TIME = ifThenElse({stated}, min({{{limits}}}), {pool.time})",
        f"START = {WORK} && ({of_job}) && time() + $(JOB_TIME) <= $({END})",
        "IS_OWNER = false",
        f"STARTD_NOCLAIM_SHUTDOWN = {pool.idle_timeout}",
        f"UPDATE_INTERVAL = {update_interval(pool)}",
        f"STARTD.DAEMON_SHUTDOWN_FAST = time() > $({END})",
        "MASTER.DAEMON_SHUTDOWN_FAST = STARTD_StartTime =?= 0",
    ]


def _security_config(pool: PoolTable) -> list[str]:
    """It obeys only its own daemons and a schedd that the pool has matched with it."""
    methods = ["IDTOKENS"] * bool(pool.token_file) + ["PASSWORD"] * bool(pool.password_file)
    return [
        f"COLLECTOR_HOST = {pool.collector}",
        "CCB_ADDRESS = $(COLLECTOR_HOST)",
        f"SEC_DEFAULT_AUTHENTICATION_METHODS = {' '.join(methods) or 'IDTOKENS'}",
        "SEC_CLIENT_AUTHENTICATION_METHODS = $(SEC_DEFAULT_AUTHENTICATION_METHODS)",
        *(f"SEC_DEFAULT_{feature} = REQUIRED" for feature in ("AUTHENTICATION", "INTEGRITY", "ENCRYPTION")),
        "SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens",
        "SEC_TOKEN_SYSTEM_DIRECTORY = $(LOCAL_DIR)/tokens",
        "SEC_PASSWORD_DIRECTORY = $(LOCAL_DIR)/passwords",
        "SEC_PASSWORD_FILE = $(LOCAL_DIR)/passwords/POOL",
        "SEC_USE_FAMILY_SESSION = false",  # or a collector on the same host rejects its updates
        "TRUSTED = condor@child condor@parent condor@family submit-side@matchsession",
        *(f"ALLOW_{level} = $(TRUSTED)" for level in ("READ", "WRITE", "DAEMON")),
    ]
