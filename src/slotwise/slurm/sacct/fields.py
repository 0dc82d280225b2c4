"""sacct's field names in lower case, which of them a history needs, and the command that exports those."""

from collections.abc import Collection
from typing import Final

EXPORTED: Final = (
    "JobID,User,Group,Account,Partition,QOS,Submit,Eligible,Start,End,ElapsedRaw,TimelimitRaw,State,"
    "NNodes,NCPUS,ReqCPUS,ReqMem,AllocTRES,NodeList,Flags"
)
"""Names and comments are left out, since they may hold separators and line breaks."""

OPTIONS: Final = "-a -X -D -P --noconvert"
COMMAND: Final = f"SLURM_TIME_FORMAT=%s sacct {OPTIONS} -S now-30days -E now -o {EXPORTED} > jobs.txt"

XDMOD: Final = (
    *("jobid", "jobidraw", "cluster", "partition", "qos", "account", "group", "gid", "user", "uid"),
    *("submit", "eligible", "start", "end", "elapsed", "exitcode", "state", "nnodes", "ncpus", "reqcpus"),
    *("reqmem", "reqtres", "alloctres", "timelimit", "nodelist", "jobname"),
)

TIMES: Final = ("submit", "eligible", "start", "end")
NAMES: Final = ("user", "group", "account", "qos", "partition", "cluster", "reservation")

SOURCES: Final = {
    "id": ("jobidslurm", "jobid", "jobidraw"),
    **{name: (name,) for name in (*TIMES, *NAMES, "state", "nodelist", "flags", "totalcpu")},
    "reqmem": ("allocmem", "reqmem"),
    "user": ("user", "uid"),
    "group": ("group", "gid"),
    "elapsed": ("elapsedraw", "elapsed"),
    "limit": ("timelimitraw", "timelimit"),
    "cpus": ("alloccpus", "ncpus"),
    "nodes": ("allocnodes", "nnodes", "reqnodes"),
    "reqcpus": ("reqcpus", "reqtres"),
    "tres": ("alloctres", "reqtres"),
    "gres": ("allocgres", "reqgres", "ngpus"),
}
"""For each fact, the fields that tell it, the best first. JobIDSlurm, AllocMem and NGpus are slurm2sql's."""

IN_DATABASE: Final = {
    **{f"time{name}": name for name in TIMES},
    "idjob": "jobidraw",
    "iduser": "uid",
    "idgroup": "gid",
    "timelimit": "timelimitraw",
    "tresalloc": "alloctres",
    "tresreq": "reqtres",
    "cpusreq": "reqcpus",
    "nodesalloc": "allocnodes",
    "flags": "flagbits",
}
"""The columns of slurmdbd's job table, which some data sets publish, as sacct's fields."""

FREE_TEXT: Final = frozenset(
    ("jobname", "comment", "admincomment", "systemcomment", "constraints", "container", "extra", "workdir")
) | {"submitline", "stdin", "stdout", "stderr", "wckey", "mcslabel", "licenses"}
"""sacct escapes nothing, so these may hold separators and line breaks."""

KNOWN: Final = FREE_TEXT.union(XDMOD, *SOURCES.values(), ("maxrss", "cputime", "cputimeraw", "priority"))

_NEEDS: Final = {
    "JobID": [{"jobid"}, {"jobidraw"}],
    "Submit": [{"submit"}, {"eligible"}],
    "Elapsed": [{"start", "end"}, {"elapsed"}, {"elapsedraw"}],
    "NCPUS": [{name} for name in (*SOURCES["cpus"], "reqcpus", *SOURCES["tres"])],
}


def wanted(fields: Collection[str]) -> list[str]:
    """The best field that an export has for each fact."""
    best = (next((name for name in names if name in fields), None) for names in SOURCES.values())
    return [name for name in dict.fromkeys(best) if name]


def lacking(fields: Collection[str]) -> list[str]:
    return [need for need, ways in _NEEDS.items() if not any(way.issubset(fields) for way in ways)]


def export_again(problem: str) -> str:
    return f"{problem}. Export the history with: {COMMAND}"
