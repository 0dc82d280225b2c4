"""squeue: the jobs that wait or run, and those that have just ended.

## squeue

A job that has ended stays for five minutes, and `-t all` shows it. `--start` gives the starts that the
scheduler has planned, and `N/A` for the jobs behind those. The priority is a job's place in the scheduler's
order, counted from the last. `SQUEUE_FORMAT`, `SQUEUE_FORMAT2` and `SLURM_TIME_FORMAT` are read.
"""

import time
from collections.abc import Callable
from typing import Any, Final

from slotwise.errors import InputError
from slotwise.queue.requests import ListTasks
from slotwise.queue.task_ids import count_tasks
from slotwise.slurm_cli.columns import Column, Formats, Printable, print_table
from slotwise.slurm_cli.fields import FIELDS, Field, Style
from slotwise.slurm_cli.listing import (
    ENDED_STATES,
    MIN_JOB_AGE,
    STATES,
    Record,
    is_recent,
    job_ids,
    pages,
    records_in,
    state_named,
)
from slotwise.slurm_cli.printed import date_line
from slotwise.slurm_cli.queries import UNKNOWN_JOB, Options, complain, repeatedly

_OPTIONS: Final = """
    account|A: all|a array|r array-unique expand-patterns federation format|o: Format|O: hide iterate|i:
    jobs|j:: local long|l me name|n: noconvert nodelist|nodes|w: noheader|h only-job-state partition|p:
    priority|P qos|q: reservation|R: sibling sort|S: start states|t: user|users|u: verbose|v
"""
_REFUSED: Final = {"steps|s::": "it keeps no record of steps", "licenses|L:": "it has no licences"}
_FORMATS: Final = {
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "only-job-state": "%.18i %.2t",
}
_USUAL_FORMAT: Final = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_OPEN: Final = frozenset(["PENDING", "RUNNING", "COMPLETING"])


def main(arguments: list[str]) -> int:
    options = Options("squeue", arguments, _OPTIONS, _REFUSED)
    if options.answers_for_itself():
        return 0
    if "jobs" not in options:
        options.refuse_words()
    options.add_defaults(account="ACCOUNT", array="ARRAY", name="NAMES", partition="PARTITION", qos="QOS")
    options.add_defaults(sort="SORT", states="STATES", user="USERS")
    if not options.last.keys() & {"format", "Format", "long"}:
        options.add_defaults(Format="FORMAT2", format="FORMAT")
    return repeatedly(options, lambda: _show(options))


def _show(options: Options) -> int:
    style = Style(
        "squeue", converts="noconvert" not in options, expands_patterns="expand-patterns" in options
    )
    formats = Formats((each.squeue.split()[1:], _printable(each, style)) for each in FIELDS if each.squeue)
    columns, states = _columns(options, formats), _states(options)
    ids = job_ids(
        "Invalid job id:", *(value for name, value in options.given if name == "jobs"), *options.words
    )
    request = ListTasks(
        [each.target for each in ids],
        options.uids("Invalid user:"),
        options.listed("name"),
        None if states.isdisjoint(ENDED_STATES.values()) else time.time() - MIN_JOB_AGE,
        outcomes=[outcome for outcome, state in ENDED_STATES.items() if state in states],
        with_order=True,
    )
    passes = options.filter()
    records = [each for each in records_in(pages(request)) if each.state in states and passes(each)]
    if len(ids) == 1 and not (records or is_recent(ids[0])):
        return complain(UNKNOWN_JOB)
    named = {each.target.job for each in ids if count_tasks(each.target.tasks) == 1 and each.target.tasks}
    records = [
        each
        for record in records
        for each in (record.one_by_one() if "array" in options or record.job.id in named else [record])
    ]
    formats.sort(records, options.last.get("sort", "S" if "start" in options else "P,t,-Q"))
    if options.last.keys() & {"long", "iterate", "verbose"} and "noheader" not in options:
        print(date_line())
    print_table(columns, records, "noheader" not in options)
    return 0


def _columns(options: Options, formats: Formats[Record]) -> list[Column[Record]]:
    if "format" in options:
        return formats.by_letters(options.last["format"])
    if "Format" in options:
        return formats.by_words(options.last["Format"])
    return formats.by_letters(next((_FORMATS[name] for name in _FORMATS if name in options), _USUAL_FORMAT))


def _states(options: Options) -> frozenset[str]:
    states = set()
    for word in options.listed("states"):
        if word.lower() == "all":
            return frozenset(STATES)
        if (state := state_named(word)) is None:
            valid = f"Valid job states include: {','.join(STATES).lower()}"
            raise InputError(f"Invalid job state specified: {word}\n{valid}")
        states.add(state)
    return frozenset(states or (["PENDING"] if "start" in options else _OPEN))


def _printable(field: Field, style: Style) -> Printable[Record]:
    heading = field.squeue.split()[0]
    is_raw_id = "JobID" in field.squeue.split()  # ours are long, and a part of one may be another job's
    may_be_cut = field.kind != "duration" and not is_raw_id
    return Printable(heading, style.printer(field), _sort_key(field, heading), may_be_cut)


def _sort_key(field: Field, heading: str) -> Callable[[Record], Any]:
    if heading in ("JOBID", "ARRAY_TASK_ID"):
        return lambda record: (record.job.id, record.attempt.task)
    if field.kind == "tres":
        return lambda record: list(field.value(record).values())
    return lambda record: ((value := field.value(record)) is None, value)
