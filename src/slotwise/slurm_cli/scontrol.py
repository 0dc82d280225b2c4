"""scontrol: shows jobs, nodes and settings in full, and holds, requeues and updates jobs.

## scontrol

It has these commands, and refuses its prompt, `suspend`, `top`, `notify` and the commands for admins:

```text
{_HELP}
```

`hold` and `release` also take `name=NAME`. `update` changes a whole job, and takes
{slurm_cli.job_changes._SETTINGS}. `TimeLimit` also takes `+=` and `-=`, and a job that runs takes `EndTime`.
Changes of resources, files, account, dependency and start need tasks that still wait.
"""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Final

from slotwise.errors import InputError, UnreachableError
from slotwise.queue.messages import PARTITION
from slotwise.queue.requests import Change, ListTasks, Target
from slotwise.slurm_cli import say, show_version
from slotwise.slurm_cli.job_changes import change_each, update_jobs
from slotwise.slurm_cli.job_text import job_lines
from slotwise.slurm_cli.listing import (
    MIN_JOB_AGE,
    JobId,
    id_words,
    is_recent,
    jobs_in,
    may_change,
    pages,
    records_in,
)
from slotwise.slurm_cli.printed import host_list
from slotwise.slurm_cli.queries import UNKNOWN_JOB, Options, complain, host_names

_OPTIONS: Final = "all|a details|d federation future|F hide local oneliner|o quiet|Q sibling verbose|v"
_HELP: Final = """
    show job [ID] | node [NAME] | partition | config | hostnames [LIST] | hostlist[sorted] LIST
    hold IDS | release IDS | requeue IDS | requeuehold IDS | update JobId=ID KEY=VALUE ...
    write batch_script ID [FILE] | ping | version"""
_REFUSED_COMMANDS: Final = """
    abort cancel_reboot create delete getaddrs gethost listjobs listpids liststeps notify pidinfo power reboot
    reconfigure resume schedloglevel setdebug setdebugflags shutdown suspend takeover token top wait_job
"""
_REFUSED_ENTITIES: Final = """
    aliases assoc_mgr bbstat burstbuffer cache daemons dwstat federation frontend licenses slurmd steps
    topology
"""


def main(arguments: list[str]) -> int:
    options = Options("scontrol", arguments, _OPTIONS, {"uid|u:": "it acts as whoever asks"})
    if options.answers_for_itself(_HELP):
        return 0
    if not options.words:
        raise InputError("Slotwise's scontrol is not interactive; name a command, as --help lists them")
    typed, *words = options.words
    command = _keyword(typed, [*_COMMANDS, *_REFUSED_COMMANDS.split()])
    if not command:
        return complain(f"invalid keyword: {typed}")
    if command not in _COMMANDS:
        raise InputError(f"Slotwise's queue cannot honour scontrol {command}")
    if not words and command not in ("ping", "version"):
        return complain(f"too few arguments for keyword:{typed}")
    if command.startswith("requeue") and "SLURM_JOB_ID" in os.environ:
        # Its own job may be ended before it has exited, and submitit would take that for a failure.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return _COMMANDS[command](options, words)


def _keyword(typed: str, keywords: list[str]) -> str:
    """It may be cut short, and in any case."""
    return next((each for each in keywords if typed and each.startswith(typed.lower())), "")


def _show(options: Options, words: list[str]) -> int:
    typed, _, value = words[0].partition("=")
    if typed.lower() in ("jobid", "nodename", "partitionname"):
        typed = typed.lower().removesuffix("id").removesuffix("name")
    entity = _keyword(typed, [*_ENTITIES, *_REFUSED_ENTITIES.split()])
    if not entity:
        return complain(f"invalid entity:{typed} for keyword:show ")
    if entity not in _ENTITIES:
        raise InputError(f"Slotwise's queue cannot honour scontrol show {entity}")
    return _ENTITIES[entity](options, value or ",".join(words[1:]))


def _print_record(options: Options, lines: Iterable[str]) -> None:
    print(" ".join(lines) + " " if "oneliner" in options else "\n   ".join(lines) + "\n")


def _show_jobs(options: Options, named: str) -> int:
    ids = [each for word in id_words(named) if (each := JobId.read(word))]
    if named and not any(map(is_recent, ids)):
        return complain(UNKNOWN_JOB)
    request = ListTasks([each.target for each in ids], since=time.time() - MIN_JOB_AGE, with_order=True)
    records = list(records_in(pages(request)))
    if named and not records:
        return complain(f"Job {named} not found")
    is_one_task = len(ids) == 1 and [span[0] == span[1] for span in ids[0].target.tasks] == [True]
    for record in records[0].one_by_one() if is_one_task else records:
        _print_record(options, job_lines(record))
    if not records and "quiet" not in options:
        print("No jobs in the system")
    return 0


def _show_nodes(options: Options, named: str) -> int:
    from slotwise.slurm_cli.nodes import node_lines, nodes  # a snapshot takes many imports

    known = {node.name: node for node in nodes()}
    for name in host_names(named) or known:
        if name not in known:
            print(f"Node {name} not found")
            return 1
        _print_record(options, node_lines(known[name]))
    return 0


def _show_partition(options: Options, named: str) -> int:
    from slotwise.slurm_cli.nodes import nodes, partition_lines

    if named not in ("", PARTITION):
        print(f"Partition {named} not found")
        return 1
    _print_record(options, partition_lines(nodes()))
    return 0


def _show_config(options: Options, named: str) -> int:
    from slotwise.slurm_cli.nodes import config_lines

    print(*(line for line in config_lines() if named.lower() in ("", line.split()[0].lower())), sep="\n")
    if not named:
        print()
    return 0 if named else _ping(options, [])


def _show_host_names(_: Options, named: str) -> int:
    if names := host_names(named or os.environ.get("SLURM_JOB_NODELIST", "")):
        print(*names, sep="\n")
    else:
        say("scontrol", "error: host list is empty")
    return 0


def _show_host_list(named: str, is_sorted: bool) -> int:
    if named.startswith("/"):
        try:
            named = Path(named).read_text(errors="surrogateescape")
        except OSError as error:
            raise InputError(f"Can not read {named}: {error.strerror}") from None
    names = host_names(named)
    print(host_list(sorted(names, key=lambda n: (n.rstrip("0123456789"), len(n), n)) if is_sorted else names))
    return 0


def _show_no_reservations(_: Options, named: str) -> int:
    print(f"Reservation {named} not found" if named else "No reservations in the system")
    return int(bool(named))


def _ping(_: Options, __: list[str]) -> int:
    """A queue that has yet to be made counts as up, since the first job starts it."""
    try:
        next(pages(ListTasks([Target(0)])), None)
        state = "UP"
    except UnreachableError:
        state = "DOWN"
    print(f"Slurmctld(primary) at {socket.gethostname().partition('.')[0]} is {state}")
    return int(state != "UP")


def _write(_: Options, words: list[str]) -> int:
    if not _keyword(words[0], ["batch_script"]):
        raise InputError(f"Slotwise's queue cannot honour scontrol write {words[0]}")
    if len(words) < 2:
        return complain("too few arguments for keyword:write")
    named = JobId.read(words[1])
    job = next(jobs_in(pages(ListTasks([named.target], with_scripts=True))), None) if named else None
    if not (job and job.spec.script):
        problem = "Access/permission denied" if job and not may_change(job) else "Invalid job id specified"
        return complain(f"job script retrieval failed: {problem}")
    name = words[2] if words[2:] else f"slurm-{job.id}.sh"
    if name == "-":
        sys.stdout.buffer.write(job.spec.script)
        return 0
    try:
        Path(name).write_bytes(job.spec.script)
    except OSError as error:
        return complain(f"failed to open file `{name}`: {error.strerror}")
    print(f"batch script for job {job.id} written to {name}")
    return 0


_ENTITIES: Final[dict[str, Callable[[Options, str], int]]] = {
    "jobs": _show_jobs,
    "nodes": _show_nodes,
    "partitions": _show_partition,
    "config": _show_config,
    "hostnames": _show_host_names,
    "hostlist": lambda _, named: _show_host_list(named, is_sorted=False),
    "hostlistsorted": lambda _, named: _show_host_list(named, is_sorted=True),
    "reservations": _show_no_reservations,
}
_COMMANDS: Final[dict[str, Callable[[Options, list[str]], int]]] = {
    "show": _show,
    "hold": lambda _, words: change_each(Change("hold", []), words),
    "uhold": lambda _, words: change_each(Change("hold", []), words),
    "release": lambda _, words: change_each(Change("release", []), words),
    "requeue": lambda _, words: change_each(Change("requeue", []), words),
    "requeuehold": lambda _, words: change_each(Change("requeue", [], holds=True), words),
    "update": lambda _, words: update_jobs(words),
    "write": _write,
    "ping": _ping,
    "version": lambda _, __: show_version(),
}
