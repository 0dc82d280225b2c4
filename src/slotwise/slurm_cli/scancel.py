"""scancel: ends jobs, or sends them a signal.

## scancel

`--signal` goes to the processes that `srun` started, with `--batch` to the script alone, and with `--full` to
every process. `--signal=KILL` cancels the job, which begins with TERM.
"""

import os
import signal
import sys
from collections.abc import Iterator
from typing import Final

from slotwise.errors import InputError
from slotwise.queue.messages import Whom
from slotwise.queue.requests import Change, ListTasks, SendSignal, Target
from slotwise.slurm.typed import signal_number
from slotwise.slurm_cli import say
from slotwise.slurm_cli.fields import job_id
from slotwise.slurm_cli.listing import (
    JobId,
    Record,
    change,
    job_ids,
    may_change,
    pages,
    records_in,
    state_named,
)
from slotwise.slurm_cli.queries import Options, complain

_OPTIONS: Final = """
    account|A: batch|b cron|c ctld full|f hurry|H interactive|i me name|jobname|n: nodelist|w: partition|p:
    qos|q: quiet|Q reservation|R: signal|s: state|t: user|u: verbose|v wckey:
"""
_REFUSED: Final = {"sibling:": "it is in no federation"}
_FILTERS: Final = frozenset("account me name nodelist partition qos reservation state user wckey".split())  # noqa: SIM905
_DENIED: Final = ("Access/permission denied", 210)
_PENDING: Final = ("Job can not be altered now, try again later", 228)
_UNKNOWN: Final = ("Invalid job id specified", 1)
_OVER: Final = ("Job/step already completing or completed", 0)
"""Each of Slurm's errors, with its exit code."""


def main(arguments: list[str]) -> int:
    options = Options("scancel", arguments, _OPTIONS, _REFUSED)
    if options.answers_for_itself("JOB_ID[_TASK_ID] ..."):
        return 0
    options.add_defaults(account="ACCOUNT", name="NAME", partition="PARTITION", qos="QOS", state="STATE")
    options.add_defaults(user="USER", wckey="WCKEY", batch="BATCH", full="FULL")
    ids, states = job_ids("Invalid job id", *options.words), set(map(state_named, options.listed("state")))
    if not states <= {"PENDING", "RUNNING", "SUSPENDED"}:
        valid = "Valid job states are PENDING, RUNNING, and SUSPENDED"
        return complain(f"Invalid job state specified: {options.last['state']}", valid)
    if (number := signal_number(options.last.get("signal", "KILL"))) is None:
        return complain(f"Unknown job signal: {options.last['signal']}")
    if not ids and _FILTERS.isdisjoint(options.last):
        raise InputError("No job identification provided")
    for each in (each for each in ids if each.step not in ("", "batch")):
        raise InputError(
            f"Slotwise's queue cannot signal the step {each.text} alone: it keeps no record of steps"
        )
    request = ListTasks(
        [each.target for each in ids], options.uids("Invalid user name:"), options.listed("name")
    )
    passes = options.filter()
    found = [
        each for each in records_in(pages(request)) if passes(each) and (not states or each.state in states)
    ]
    code = max([0, *_complain_of_ids(options, ids, found, is_cancelling=number == signal.SIGKILL)])
    chosen = [
        each for each in found if may_change(each.job) and ("interactive" not in options or _agrees(each))
    ]
    if "verbose" in options:
        verb = "Terminating" if number == signal.SIGKILL else f"Signal {number} to"
        for record in chosen:
            say("scancel", f"{verb} job {job_id(record)}")
    if chosen:
        _send(options, _targets(options, ids, chosen), number, any(each.step for each in ids))
    return code


def _complain_of_ids(
    options: Options, ids: list[JobId], found: list[Record], is_cancelling: bool
) -> Iterator[int]:
    """Gives an exit code for each complaint. To cancel a job that is over is no error."""
    by_job: dict[int, list[Record]] = {}
    for record in found:
        by_job.setdefault(record.job.id, []).append(record)
    for each in ids:
        records = [record for record in by_job.get(each.target.job, []) if record.is_among(each.target.tasks)]
        if not records:
            problem = _OVER if is_cancelling else _UNKNOWN
            if "quiet" in options or (is_cancelling and "verbose" not in options):
                continue
        elif not may_change(records[0].job):
            problem = _DENIED
        elif not is_cancelling and all(record.state == "PENDING" for record in records):
            problem = _PENDING
        else:
            continue
        say("scancel", f"error: Kill job error on job id {each.text}: {problem[0]}")
        yield problem[1]


def _agrees(record: Record) -> bool:
    print(f"Cancel job_id={job_id(record)} name={record.job.spec.name} [y/n]? ", end="", flush=True)
    return sys.stdin.readline().lower().startswith("y")


def _targets(options: Options, ids: list[JobId], chosen: list[Record]) -> list[Target]:
    """Jobs are named whole where they can be, so that no task slips through by starting meanwhile."""
    if options.last.keys() & {"state", "nodelist", "interactive"}:
        return [record.target() for record in chosen]
    jobs = dict.fromkeys(record.job.id for record in chosen)
    parts = {each.target.job for each in ids if each.target.tasks}
    parts -= {each.target.job for each in ids if not each.target.tasks}
    return [Target(job) for job in jobs if job not in parts] + [
        r.target() for r in chosen if r.job.id in parts
    ]


def _send(options: Options, targets: list[Target], number: int, names_script: bool) -> None:
    """KILL means to cancel, which begins with TERM."""
    whom: Whom = "all" if "full" in options else "main" if "batch" in options or names_script else "steps"
    if number == signal.SIGKILL:
        change(Change("cancel", targets))
    else:
        change(SendSignal(os.urandom(16).hex(), targets, number, whom))
