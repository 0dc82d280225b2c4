"""sacct: each task's record, with what it used, until its job is forgotten.

## sacct

The period is since midnight, or all time with `-j`. With `-s` it is one instant, unless you give both `-S`
and `-E`. A job is listed until `slotwise forget` deletes it. `SACCT_FORMAT` and `SLURM_TIME_FORMAT` are read,
and `-e` lists the fields.

Each attempt has one step, `.batch`, whose `MaxRSS` and `TotalCPU` are those of all its processes together.
`MaxRSS` is a whole number of MB. Fields that the queue does not record are blank, such as `MaxVMSize`,
`UserCPU` and `SubmitLine`.
"""

import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Final, NamedTuple

from msgspec import structs

from slotwise.errors import InputError
from slotwise.queue.requests import ListTasks
from slotwise.queue.task_ids import count_tasks, includes_task
from slotwise.slurm.typed import instant_of
from slotwise.slurm_cli.fields import FIELDS, Field, Style, eligible
from slotwise.slurm_cli.listing import ENDED_STATES, JobId, Record, job_ids, pages, records_in, state_named
from slotwise.slurm_cli.printed import UNITS
from slotwise.slurm_cli.queries import Options, complain

_OPTIONS: Final = """
    account|accounts|A: allclusters|L allocations|X allusers|a array brief|b delimiter: duplicates|D
    endtime|E: expand-patterns federation format|fields|o: helpformat|e jobs|j: local long|l name: noconvert
    nodelist|N: noheader|n parsable|p parsable2|P partition|r: qos|q: starttime|S: state|s: truncate|T units:
    user|uid|u: verbose|v wckey|wckeys|W: batch-script|B
"""
_REFUSED: Final = dict.fromkeys(
    """associations|x: completion|c constraints|C: env-vars file|f: flags|F: gid|group|g: ncpus|I: nnodes|i:
    reason|R: timelimit-min|k: timelimit-max|K: use-local-uid whole-hetjob::""".split(),  # noqa: SIM905
    "its sacct does not have this option",
)
_USUAL_FORMAT: Final = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_FORMATS: Final = {
    "brief": "JobID,State,ExitCode",
    "long": """
        JobID JobIDRaw JobName Partition MaxVMSize MaxVMSizeNode MaxVMSizeTask AveVMSize MaxRSS MaxRSSNode
        MaxRSSTask AveRSS MaxPages MaxPagesNode MaxPagesTask AvePages MinCPU MinCPUNode MinCPUTask AveCPU
        NTasks AllocCPUS Elapsed State ExitCode AveCPUFreq ReqCPUFreqMin ReqCPUFreqMax ReqCPUFreqGov ReqMem
        ConsumedEnergy MaxDiskRead MaxDiskReadNode MaxDiskReadTask AveDiskRead MaxDiskWrite MaxDiskWriteNode
        MaxDiskWriteTask AveDiskWrite ReqTRES AllocTRES TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode
        TRESUsageInMaxTask TRESUsageInMin TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutMax
        TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutAve TRESUsageOutTot
    """,
}
_LINES_PER_WRITE: Final = 1000


class _Column(NamedTuple):
    name: str
    width: int
    """Below 0, it is filled on the right."""
    field: Field
    dots: int
    """As in `Field.sacct`."""

    def cell(self, text: str) -> str:
        width = abs(self.width)
        if len(text) > width > 0:
            return text[: width - 1] + "+"
        return text.ljust(width) if self.width < 0 else text.rjust(width)


class _Period(NamedTuple):
    """The time in which a record must have been eligible, or in one of the `states`."""

    start: float
    end: float
    states: frozenset[str]

    def has(self, record: Record, is_named: bool) -> bool:
        attempt, since = record.attempt, eligible(record)
        start, end = attempt.start or attempt.end or math.inf, attempt.end or math.inf
        if not self.states:
            return end >= self.start and (is_named if since is None else since < self.end or is_named)
        if (
            "PENDING" in self.states
            and (is_named if since is None else since < self.end)
            and start > self.start
        ):
            return True
        if "RUNNING" in self.states and attempt.start and start < self.end and end >= self.start:
            return True
        is_over = record.state not in ("PENDING", "RUNNING")
        return (
            is_over and record.state in self.states and self.start <= (attempt.end or time.time()) < self.end
        )


_COLUMNS: Final = sorted(
    (
        _Column(name.lstrip("."), int(width), field, name.count("."))
        for field in FIELDS
        for name, width in (each.split("%") for each in field.sacct.split())
    ),
    key=lambda column: column.name.lower(),
)


def main(arguments: list[str]) -> int:
    options = Options("sacct", arguments, _OPTIONS, _REFUSED)
    if options.answers_for_itself():
        return 0
    options.refuse_words()
    if "helpformat" in options:
        for row in range(0, len(_COLUMNS), 4):
            print("".join(f"{each.name:19} " for each in _COLUMNS[row : row + 4]))
        return 0
    try:
        ids = job_ids("Bad job/step specified:", *(value for name, value in options.given if name == "jobs"))
        states = frozenset(map(_state, options.listed("state")))
    except InputError as error:
        return complain(f"sacct: fatal: {error}")
    try:
        period = _period(options, states)
    except ValueError as error:
        return complain(f"Invalid time specification (pos=0): {error}")
    if period.start >= period.end:
        raise InputError("Start time requested is after end time")
    if "batch-script" in options:
        return _print_scripts(ids)
    columns, request = _columns(options), _request(options, ids, period)
    lines = _lines(options, columns, _records(options, request, ids, period))
    while some := list(islice(lines, _LINES_PER_WRITE)):
        sys.stdout.write("".join(some))
    return 0


def _state(word: str) -> str:
    if (state := state_named(word)) is None:
        raise InputError(f"unrecognized job state value '{word}'")
    return state


def _period(options: Options, states: frozenset[str]) -> _Period:
    """With the defaults that sacct(1) gives under DEFAULT TIME WINDOW. Its last second counts in full."""
    now = time.time()
    start, end = (
        instant_of(options.last[name], now, is_past=True) if name in options else None
        for name in ("starttime", "endtime")
    )
    if end is None and states and start is not None:
        end = start
    if start is None:
        start = 0 if "jobs" in options else now if states else instant_of("today", now)
    return _Period(start, (int(now) if end is None else end) + 1, states)


def _request(options: Options, ids: list[JobId], period: _Period) -> ListTasks:
    uids = [] if "allusers" in options else options.uids("Invalid user id:")
    if not (uids or ids or "allusers" in options) and os.getuid():
        uids = [os.getuid()]
    is_by_end = period.states and period.states <= set(ENDED_STATES.values())
    return ListTasks(
        [each.target for each in ids],
        uids,
        options.listed("name"),
        period.start,
        period.end,
        [outcome for outcome, state in ENDED_STATES.items() if is_by_end and state in period.states],
        with_superseded="duplicates" in options,
    )


def _records(options: Options, request: ListTasks, ids: list[JobId], period: _Period) -> Iterator[Record]:
    """Each that has run is followed by its one step."""
    passes, has_steps = options.filter(), "allocations" not in options
    named = {each.target.job for each in ids if each.target.tasks and count_tasks(each.target.tasks) == 1}
    is_by_step, is_expanded, truncates = (
        any(each.step for each in ids),
        "array" in options,
        "truncate" in options,
    )
    for whole in records_in(pages(request)):
        if not (passes(whole) and period.has(whole, bool(ids))):
            continue
        for record in whole.one_by_one() if is_expanded or whole.job.id in named else (whole,):
            if truncates:
                _truncate(record, period)
            steps = _steps_named(record, ids) if is_by_step else ("",)
            if "" in steps:
                yield record
            if has_steps and record.attempt.start and ("" in steps or "batch" in steps):
                yield structs.replace(record, is_step=True)


def _steps_named(record: Record, ids: list[JobId]) -> tuple[str, ...]:
    own = (each for each in ids if each.target.job == record.job.id)
    return tuple(each.step for each in own if includes_task(each.target.tasks, record.attempt.task))


def _truncate(record: Record, period: _Period) -> None:
    attempt = record.attempt
    if attempt.start:
        attempt.end = min(attempt.end or time.time(), period.end - 1)
        attempt.start = min(max(attempt.start, period.start), attempt.end)


def _columns(options: Options) -> list[_Column]:
    forms = [_FORMATS.get(name, value) for name, value in options.given if name in ("format", *_FORMATS)]
    form = ",".join(forms) or os.environ.get("SACCT_FORMAT") or _USUAL_FORMAT
    return [column for item in re.findall(r"[^,\s]+", form) for column in _named(item)]


def _named(item: str) -> list[_Column]:
    """A name may be cut short, and then means the first that begins so."""
    name, _, width = item.lower().partition("%")
    found = (
        _COLUMNS if name == "all" else [each for each in _COLUMNS if each.name.lower().startswith(name)][:1]
    )
    if not (found and name and re.fullmatch("(-?[0-9]{1,4})?", width)):
        raise InputError(f'Invalid field requested: "{item}"')
    return [each._replace(width=int(width or 0) or each.width) for each in found]


def _lines(options: Options, columns: list[_Column], records: Iterable[Record]) -> Iterator[str]:
    unit = options.last.get("units", "")[:1].upper()
    if unit not in UNITS:
        raise InputError(f"Invalid unit type '{unit}'. Possible options are '{UNITS}'")
    style = Style("sacct", unit, "noconvert" not in options, "expand-patterns" in options)
    line = _line_maker(options, columns)
    if "noheader" not in options:
        is_parsable = "parsable" in options or "parsable2" in options
        yield line([each.name if is_parsable else each.name[: abs(each.width)] for each in columns])
        yield "" if is_parsable else line(["-" * abs(each.width) for each in columns])
    of_jobs = [_blank if each.dots == 2 else style.printer(each.field) for each in columns]
    of_steps = [style.printer(each.field) if each.dots else _blank for each in columns]
    for record in records:
        yield line([text(record) for text in (of_steps if record.is_step else of_jobs)])


def _line_maker(options: Options, columns: list[_Column]) -> Callable[[list[str]], str]:
    delimiter = options.last.get("delimiter", "|")
    if "parsable2" in options:
        return lambda texts: delimiter.join(texts) + "\n"
    if "parsable" in options:
        return lambda texts: delimiter.join(texts) + delimiter + "\n"
    return lambda texts: " ".join(map(_Column.cell, columns, texts)) + " \n"


def _blank(_: Record) -> str:
    return ""


def _print_scripts(ids: list[JobId]) -> int:
    if not ids:
        return complain("sacct: fatal: Options --batch-script and --env-vars require --jobs")
    for page in pages(ListTasks([each.target for each in ids], with_scripts=True)):
        for job in page.jobs:
            print(f"Batch Script for {job.id}", "-" * 80, os.fsdecode(job.spec.script) or "NONE\n", sep="\n")
    return 0
