"""HTCondor as a site for pilots: a BatchSystem over condor_submit, condor_q, condor_status and condor_rm.

Pilots are jobs of the vanilla or the grid universe. One that has left the queue is known by its event log.
File names are relative to the site's private folder. The bindings are not used, since they need a fork,
and the factory has threads, a lock and a port to hand down.

## Pilots on HTCondor

A pilot's script and keys are transferred, so no file system need be shared. It is removed at its walltime or
after an eviction. Its own output is streamed; if the pool forbids that, add `stream_output = false` to
`options`. Your `requirements` and `transfer_input_files` are added to Slotwise's. Only your jobs with the
factory's `SlotwiseSite` are counted or cancelled.

A grid resource is told the pilot's walltime, cpus, memory and `partition` in these, which `options` override:

- `condor`, a schedd or an HTCondor-CE: `maxWallTime` and `batch_runtime`; `request_cpus` and `xcount`;
  `request_memory` and `maxMemory`; `batch_queue` and `remote_queue`
- `arc`: `WallTime`; `request_cpus`; `IndividualPhysicalMemory`; `QueueName`
- `batch` and others: `batch_runtime`; `request_cpus`, `NodeNumber` and `SMPGranularity`; `request_memory`;
  `batch_queue`

Only `condor` is tested against a real resource. Behind one, only a pilot that exits by itself returns its
output. While a resource is down, its pilots stay idle and cannot be removed, so set `max_queue_time`.
"""

import json
import math
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from html import escape
from typing import Final

import msgspec

from slotwise.common.batch_system import (
    SCRIPT_HEAD,
    BatchJob,
    CommandResult,
    Ending,
    JobState,
    SiteFiles,
    Size,
    Submission,
    attempt,
    store,
)
from slotwise.common.ssh import digest
from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import Site
from slotwise.formats.settings.site_options import submit_options
from slotwise.htcondor.ads import (
    GRID,
    HELD,
    IDLE,
    IN_A_SLOT,
    REMOVED,
    RUNNING,
    VANILLA,
    Ad,
    number,
    plain_ads,
    text,
)
from slotwise.htcondor.pool import SLOT_USAGE, SlotTable
from slotwise.model.cluster import Cluster, Node, host_of
from slotwise.model.snapshot import Snapshot

_ANSWER_LOST: Final = re.compile(
    r"^$|failed to commit(?!.*ERROR)|timed out|timeout|connection (reset|closed)", re.IGNORECASE | re.DOTALL
)
_WRAPPER: Final = """\
exec 2>&1
export PATH="${{PATH:-/usr/local/bin:/usr/bin:/bin}}" HOME="${{HOME:-$PWD}}"
export SLOTWISE_PILOT={factory}-$1 SLOTWISE_SECRETS="$PWD/secrets-$1"
mkdir -m 700 "$SLOTWISE_SECRETS" && tar -xmof {secrets} -C "$SLOTWISE_SECRETS" || exit
shift
"""

_NUMBER: Final = "$(slotwise_number)"
_WALLTIME_NOTE: Final = "Slotwise pilot of seconds:"
_NEVER_STARTED: Final = "(MY.NumJobStarts ?: 0) == 0"
_FITS: Final = "TARGET.Cpus >= RequestCpus && TARGET.Memory >= RequestMemory"

_JOB_IDS: Final = ["ClusterId", "ProcId", "SlotwisePilot"]
_JOB_ATTRIBUTES: Final = [
    *[*_JOB_IDS, "JobStatus", "NumJobStarts", "JobCurrentStartDate"],
    *["RemoteHost", "HoldReason", "GridResourceUnavailableTime"],
]
_STATES: Final[dict[int, JobState]] = {IDLE: "queued", HELD: "held", **dict.fromkeys(IN_A_SLOT, "running")}
_READ_SLOTS: Final = (
    f"condor_status -constraint 'DynamicSlot =!= true' -json -attributes {','.join(SLOT_USAGE)}"
)

_EVENT_TYPES: Final = (0, 1, 4, 5, 7, 9, 24)
_SUBMIT, _EXECUTE, _EVICTED, _TERMINATED, _SHADOW_EXCEPTION, _ABORTED, _RECONNECT_FAILED = _EVENT_TYPES
_EVENT_NUMBERS: Final = "|".join(f"{kind:03}" for kind in _EVENT_TYPES)
_READ_LOGS: Final = (
    f"date +%z; find . -name '*.log' -mtime -7 -exec grep -a -H -A2 -E '^({_EVENT_NUMBERS}) ' {{}} +; true"
)
_HEADING: Final = re.compile(r"([0-9]{3}) \(([0-9]+)\.([0-9]+)\.[0-9]+\) (\S+[ T][0-9:]{8})\S* (.*)")
_CLOCK_SLACK: Final = 2


class CondorSite:
    """The pilots of one factory at one site, which the attribute SlotwiseSite marks."""

    def __init__(self, files: SiteFiles, site: Site) -> None:
        self._files, self._site = files, site
        self._schedd = f" -name {shlex.quote(site.schedd)}" if site.schedd else ""
        self._mark = f"{files.site}.{files.factory}"
        # Condor-C copies a job's attributes to the schedd that runs it, which may be this one.
        universe = "==" if site.grid_resource else "!="
        ours = f'SlotwiseSite =?= "{self._mark}" && JobUniverse {universe} {GRID}'
        self._preamble = f"""ours={shlex.quote(ours)}' && Owner =?= "'$(id -un)'"'\n"""

    def submit(self, submission: Submission) -> dict[str, str]:
        result = self._attempt("condor_submit", self._script(submission))
        found = re.search(r"^([0-9]+)\.0 - \1\.([0-9]+)$", result.said, re.MULTILINE)
        if result.status or not found or int(found[2]) + 1 != len(submission.tags):
            is_definite = bool(result.status) and not found and not _ANSWER_LOST.search(result.said)
            raise result.error("condor_submit", is_definite)
        return {tag: f"{found[1]}.{index}" for index, tag in enumerate(submission.tags)}

    def jobs(self) -> list[BatchJob]:
        # The logs come second: a job's end is written there before it leaves the queue.
        query = f'condor_q{self._schedd} -allusers -constraint "$ours" -json -attributes "$attributes"'
        attributes = ",".join(_JOB_ATTRIBUTES)
        preamble = f"{self._preamble}attributes={attributes}\nread_logs() {self._files.visit(_READ_LOGS)}"
        queue, logs = self._files.connection.ask(preamble, query, "read_logs")
        listed = {job.id: job for job in read_queue(queue) if self._files.number(job.tag) is not None}
        return list((listed | {job.id: job for job in read_logs(logs, self._files.factory)}).values())

    def absent(self, tags: list[str]) -> set[str]:
        """By their logs, in which the schedd notes each job that it takes."""
        numbers = " ".join(map(str, self._files.numbers(tags)))
        unlogged = self._files.visit(f'for n in {numbers}; do [ -s "$n.log" ] || echo "$n"; done')
        answer = self._files.connection.ask(f"find_unlogged() {unlogged}", "find_unlogged")[0]
        return {self._files.tag(int(each)) for each in answer.split() if each.isdecimal()}

    def cancel(self, tags: list[str], only_queued: bool = False) -> None:
        if names := ",".join(map(self._files.tag, self._files.numbers(tags))):
            waiting = f" && (JobStatus == {IDLE} || JobStatus == {HELD})" if only_queued else ""
            named = f'stringListMember(SlotwisePilot, "{names}")'
            chosen = shlex.quote(f" && {named} && JobStatus != {REMOVED}{waiting}")
            result = self._attempt("condor_rm", f'condor_rm{self._schedd} -constraint "$ours"{chosen}')
            if result.status and not re.fullmatch(r"Couldn't find/remove all jobs matching .*", result.said):
                raise result.error("condor_rm")

    def output(self, tags: list[str]) -> dict[str, str]:
        numbers = self._files.numbers(tags)
        return self._files.collect(
            {self._files.tag(each): [f"{each}.out", f"{each}.log"] for each in numbers}
        )

    def snapshot(self) -> Snapshot | None:
        if self._site.grid_resource:
            return None
        return read_slots(self._files.connection.ask("", _READ_SLOTS)[0])

    def close(self, clean: bool = False) -> list[str]:
        return self._files.close(clean)

    def _attempt(self, name: str, body: str) -> CommandResult:
        preamble = self._preamble + attempt(f"run_{name}", body)
        return CommandResult.read(self._files.connection.ask(preamble, f"run_{name}")[0])

    def _script(self, submission: Submission) -> str:
        files = self._files
        name, archive = files.pack(submission.secrets)
        secrets = f"{name}.tar"
        wrapper = _WRAPPER.format(factory=files.factory, secrets=secrets)
        script = (SCRIPT_HEAD + wrapper + submission.script).encode()
        executable = f"pilot-{digest(script)}.sh"
        own = {
            "arguments": _NUMBER,
            "output": f"{_NUMBER}.out",
            "log": f"{_NUMBER}.log",
            "+SlotwisePilot": f'"{files.factory}-{_NUMBER}"',
            "+SlotwiseSite": f'"{self._mark}"',
            "batch_name": f"slotwise.{self._mark}",
        }
        queue = f"queue slotwise_number in ({' '.join(map(str, files.numbers(submission.tags)))})\n"
        description = describe(self._site, submission, executable, secrets, own) + queue
        steps = [files.enter(), store(secrets, archive), store(executable, script), f"chmod 700 {executable}"]
        steps += [store("pilots.sub", description.encode()), f"condor_submit{self._schedd} -terse pilots.sub"]
        return " &&\n".join(steps)


def describe(site: Site, submission: Submission, script: str, secrets: str, own: dict[str, str]) -> str:
    """A submit description, without its queue statement. Only the values in `own` may hold macros."""
    size, options = submission.size, submit_options(site.options)
    requirements = _requirements(submission.avoid, options.pop("requirements", ""))
    universe = _grid(site, size, requirements) if site.grid_resource else _vanilla(site, requirements)
    archives = [f"../{'/'.join(each.split('/')[-3:])}" for each in submission.archives]  # free of commas
    inputs = ", ".join(filter(None, [secrets, *archives, options.pop("transfer_input_files", "")]))
    settings = {
        "request_cpus": size.cpus,
        "request_memory": size.memory or "",
        "request_gpus": size.gpus or "",
        "notification": "never",
        "executable": script,
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_input_files": inputs,
        "transfer_output_files": '""',
        # A grid job that was too short to be seen running stays idle while its output is fetched.
        "periodic_remove": _overdue(size) if site.grid_resource else _removal(size),
        "submit_event_notes": f"{_WALLTIME_NOTE} {size.seconds}",
    }
    lines = [
        f"{name} = {_literal(str(value))}" for name, value in (settings | universe | options).items() if value
    ]
    return "\n".join([*lines, *(f"{name} = {value}" for name, value in own.items()), ""])


def _literal(value: str) -> str:
    return " ".join(value.splitlines()).rstrip("\\ ").replace("$", "$(DOLLAR)")


def _removal(size: Size) -> str:
    """Past its walltime, or back in the queue after an eviction."""
    return f"({_overdue(size)}) || (JobStatus == {IDLE} && !({_NEVER_STARTED}))"


def _overdue(size: Size) -> str:
    age = "time() - (JobCurrentStartExecutingDate ?: EnteredCurrentStatus)"
    return f"JobStatus == {RUNNING} && {age} > {size.seconds}"


def _requirements(avoid: frozenset[str], given: str) -> str:
    hosts = sorted(host for host in avoid if re.fullmatch(r"[\w.-]+", host, re.ASCII))
    elsewhere = [f'substr(strcat(TARGET.Machine, "."), 0, {len(host) + 1}) != "{host}."' for host in hosts]
    return " && ".join(f"({each})" for each in (_NEVER_STARTED, given, *elsewhere) if each)


def _vanilla(site: Site, requirements: str) -> dict[str, object]:
    return {
        "universe": "vanilla",
        "requirements": requirements,
        "accounting_group": site.account,
        "stream_output": "true",  # or that of a pilot that is removed would be lost
    }


def _grid(site: Site, size: Size, requirements: str) -> dict[str, object]:
    settings: dict[str, object] = {"universe": "grid", "grid_resource": site.grid_resource}
    kind = site.grid_resource.split()[0].lower()
    if kind == "arc":
        return settings | {"arc_resources": _arc_resources(site, size)}
    settings |= {"batch_queue": site.partition, "batch_project": site.account, "batch_runtime": size.seconds}
    if kind != "condor":
        return settings | {"+NodeNumber": size.cpus, "+SMPGranularity": size.cpus}
    gpus = " && TARGET.GPUs >= RequestGPUs" if size.gpus else ""
    return settings | {
        "+remote_JobUniverse": VANILLA,
        "+remote_Requirements": f"{requirements} && {_FITS}{gpus}",
        "+remote_PeriodicRemove": _removal(size),
        "+remote_ShouldTransferFiles": '"YES"',
        "+remote_WhenToTransferOutput": '"ON_EXIT"',
        # What the job router of an HTCondor-CE reads.
        "+xcount": size.cpus,
        "+maxMemory": size.memory,
        "+maxWallTime": math.ceil(size.seconds / 60),
        "+remote_queue": site.partition and json.dumps(site.partition, ensure_ascii=False),
    }


def _arc_resources(site: Site, size: Size) -> str:
    """In ARC's job description language, where memory is in bytes for each slot. HTCondor adds the slots."""
    elements = {
        "QueueName": escape(site.partition),
        "WallTime": size.seconds,
        "IndividualPhysicalMemory": size.memory * 2**20 // size.cpus,
    }
    return "".join(f"<{name}>{value}</{name}>" for name, value in elements.items() if value)


def read_slots(listing: str) -> Snapshot:
    """Each slot in condor_status's JSON as a node of its own, with what is in use there but not by whom."""
    slots = SlotTable(_json_ads(listing, SLOT_USAGE, "condor_status", "slots", required=["Name"]))
    nodes = (
        Node(name, slot.resources, exclusive=not slot.partitionable)
        for name, slot in slots.by_name.items()
        if slot.resources
    )
    return Snapshot(int(time.time()), "htcondor", Cluster(tuple(nodes)), unexplained=slots.unexplained)


def read_queue(listing: str) -> list[BatchJob]:
    """The pilots in condor_q's JSON."""
    return [_job(ad) for ad in _json_ads(listing, _JOB_ATTRIBUTES, "condor_q", "jobs", required=_JOB_IDS)]


def _json_ads(listing: str, names: list[str], program: str, kind: str, required: Sequence[str]) -> list[Ad]:
    with suppress(msgspec.DecodeError):
        ads = plain_ads(msgspec.json.decode(listing.strip() or "[]", type=list[Ad]), names)
        if all(name in ad for ad in ads for name in required):
            return ads
    raise UnreachableError(f"`{program}` gave an answer that is not a list of {kind}: {listing[-200:]!r}")


def _job(ad: Ad) -> BatchJob:
    """One that is on its way out of the queue is `unknown` until its log tells how it ended."""
    state = _STATES.get(number(ad, "JobStatus"), "unknown")
    if state == "queued" and number(ad, "NumJobStarts"):
        state = "unknown"
    reason = "the grid resource does not answer" if number(ad, "GridResourceUnavailableTime") else ""
    reason = text(ad, "HoldReason") if state == "held" else reason
    start = None if state == "queued" else number(ad, "JobCurrentStartDate") or None
    id, host = f"{number(ad, 'ClusterId')}.{number(ad, 'ProcId')}", host_of(text(ad, "RemoteHost"))
    return BatchJob(text(ad, "SlotwisePilot"), id, state, host, start, None, reason)


@dataclass
class _Event:
    job: str
    time: int | None
    text: str


def read_logs(listing: str, factory: str) -> list[BatchJob]:
    """Those that have ended, from the output of _READ_LOGS."""
    zone = listing.partition("\n")[0]
    logs: dict[tuple[str, str], dict[int, _Event]] = defaultdict(dict)
    event = _Event("", None, "")
    for pilot, separator, line in re.findall(r"^\./([0-9]+)\.log([:-])(.*)", listing, re.MULTILINE):
        if heading := _HEADING.match(line):
            event = _Event(f"{int(heading[2])}.{int(heading[3])}", _time(heading[4], zone), heading[5])
            if separator == ":":
                logs[pilot, event.job].setdefault(int(heading[1]), event)
        elif line != "...":
            event.text += f"\n{line.strip()}"
    return [
        _ended(f"{factory}-{pilot}", log)
        for (pilot, _), log in logs.items()
        if log.keys() & {_TERMINATED, _ABORTED}
    ]


def _ended(tag: str, log: dict[int, _Event]) -> BatchJob:
    last, start = log.get(_TERMINATED) or log[_ABORTED], log.get(_EXECUTE)
    host = re.search(r"(?:SlotName: \S*@|alias=)([\w.-]+)", start.text) if start else None
    reason = re.sub(r"^\([01]\) ", "", [*last.text.splitlines(), "", ""][1])
    ending = _ending(log, reason)
    reason = "" if ending in ("completed", "timeout", "preempted") else reason
    return BatchJob(
        tag, last.job, ending, host[1] if host else "", start.time if start else None, last.time, reason
    )


def _ending(log: dict[int, _Event], reason: str) -> Ending:
    if _TERMINATED in log:
        return "completed" if "(return value 0)" in reason else "failed"
    if "PeriodicRemove" not in reason:
        return "cancelled"
    if log.keys() & {_RECONNECT_FAILED, _SHADOW_EXCEPTION}:
        return "node lost"
    return "timeout" if _EXECUTE not in log or _has_used_its_time(log) else "preempted"


def _has_used_its_time(log: dict[int, _Event]) -> bool:
    """HTCondor 25 leaves the note out of the log, but the expression that removed the job has it too."""
    texts = "\n".join(log[code].text for code in (_SUBMIT, _ABORTED) if code in log)
    walltime = re.search(rf"(?:{_WALLTIME_NOTE}|EnteredCurrentStatus\) >) ([0-9]+)", texts)
    start, end = log[_EXECUTE].time, (log.get(_EVICTED) or log[_ABORTED]).time
    return bool(walltime and start and end and end - start >= int(walltime[1]) - _CLOCK_SLACK)


def _time(stamp: str, zone: str) -> int | None:
    with suppress(ValueError):
        return int(datetime.fromisoformat(stamp + zone).timestamp())
    return None
