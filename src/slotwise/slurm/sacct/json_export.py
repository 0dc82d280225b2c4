"""`sacct --json`, from Slurm 21.08 on, as the cells that `sacct -P` would have printed."""

from collections.abc import Callable
from typing import Any, Final

import msgspec
import polars as pl
from msgspec import Struct, field

from slotwise.common.files import Source
from slotwise.errors import InputError
from slotwise.slurm.sacct.fields import export_again
from slotwise.slurm.syntax import NO_VALUE

BATCH: Final = 1 << 16


class _Job(Struct, gc=False):
    """What is kept of a job. Its steps and the rest are passed over unparsed."""

    job_id: int
    time: dict[str, Any]
    tres: dict[str, Any]
    state: dict[str, Any]
    array: dict[str, Any] | None = None
    het: dict[str, Any] | None = None
    required: dict[str, Any] | None = None
    association: dict[str, Any] | None = None
    reservation: dict[str, Any] | None = None
    flags: list[str] | None = None
    user: str | None = None
    group: str | None = None
    account: str | None = None
    qos: str | None = None
    partition: str | None = None
    cluster: str | None = None
    nodes: str | None = None
    constraints: str | None = None
    licenses: str | None = None


class _Export(Struct):
    jobs: list[_Job]
    errors: list[dict[str, Any]] = field(default_factory=list)
    meta: Any = None


def _numbers(*names: str) -> pl.Struct:
    return pl.Struct(dict.fromkeys(names, pl.Int64))


_TEXTS: Final = ("group", "account", "qos", "partition", "cluster", "constraints", "licenses")
_TRES: Final = pl.List(pl.Struct({"type": pl.String, "name": pl.String, "count": pl.Int64}))
_SCHEMA: Final = pl.Struct(
    {
        "job_id": pl.Int64,
        "time": _numbers("submission", "eligible", "start", "end", "elapsed", "limit"),
        "tres": pl.Struct({"allocated": _TRES, "requested": _TRES}),
        "state": pl.Struct({"current": pl.String}),
        "array": _numbers("job_id", "task_id"),
        "het": _numbers("job_id", "job_offset"),
        "required": _numbers("CPUs"),
        "association": pl.Struct({"user": pl.String}),
        "reservation": pl.Struct({"name": pl.String}),
        "flags": pl.List(pl.String),
        **dict.fromkeys(("user", "nodes", *_TEXTS), pl.String),
    }
)
_AS_IN_OLD_VERSIONS: Final = {
    r'"current":\[\]': '"current":null',
    r'\{"infinite":false,"number":(-?\d+),"set":true\}': "${1}",
    r'\{"infinite":\w+,"number":[^,]+,"set":\w+\}': "null",
    r'"current":\[[^\]]*("(?:REQUEUED|RESIZING|REVOKED)")[^\]]*\]': '"current":${1}',
    r'"current":\[("\w+")[^\]]*\]': '"current":${1}',
}
"""Since 23.02 a number may be wrapped, and since 23.11 a state is a list: its base, and then flags.

The flags that end a run come before the base, as in the text that sacct prints.
"""


def read_json(source: Source, add: Callable[[pl.DataFrame], None]) -> str:
    """Gives `add` each batch of cells, and returns the version of Slurm. Jobs count as lines, from 1."""
    try:
        jobs, version = _jobs_and_version(source)
        for first in range(0, max(len(jobs), 1), BATCH):
            lines = msgspec.json.Encoder(order="deterministic").encode_lines(jobs[first : first + BATCH])
            text = pl.read_lines(lines)[:, 0]
            for new, old in _AS_IN_OLD_VERSIONS.items():
                text = text.str.replace_all(new, old)
            cells = _cells(text.str.json_decode(_SCHEMA).struct.unnest())
            add(cells.with_row_index("line", first + 1))
    except (msgspec.ValidationError, pl.exceptions.ComputeError) as error:
        raise InputError(export_again(f"this is not the JSON of sacct: {error}"), source.name) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the JSON is cut short or damaged: {error}", source.name) from None
    return version


def _jobs_and_version(source: Source) -> tuple[list[_Job], str]:
    content = source.read()
    text = content if content.isascii() else content.decode(errors="replace")
    jobs, version = [], ""
    for export in msgspec.json.Decoder(_Export).decode_lines(text):
        if export.errors and not export.jobs:
            said = export.errors[0].get("description") or export.errors[0].get("error")
            raise InputError(f"sacct gave no jobs, but an error: {said}", source.name)
        jobs += export.jobs
        match export.meta:
            case {"slurm": {"release": str(release)}} | {"Slurm": {"release": str(release)}}:
                version = max(version, release)
    return jobs, version


def _cells(jobs: pl.DataFrame) -> pl.DataFrame:
    time, entry = pl.col("time").struct, pl.element().struct
    name = pl.concat_str(entry["type"], entry["name"].replace("", None), separator="/", ignore_nulls=True)
    allocated, requested = (
        pl.col("tres").struct[kind].list.eval(pl.format("{}={}", name, entry["count"])).list.join(",")
        for kind in ("allocated", "requested")
    )
    return jobs.select(
        *_TEXTS,
        *(time[name] for name in ("eligible", "start", "end")),
        jobid=pl.coalesce(_member("array", "_", "task_id"), _member("het", "+", "job_offset"), "job_id"),
        user=pl.coalesce(pl.col("user").replace("", None), pl.col("association").struct["user"]),
        submit=time["submission"],
        elapsedraw=time["elapsed"],
        timelimitraw=time["limit"],
        state=pl.col("state").struct["current"],
        alloctres=allocated,
        reqtres=requested,
        reqcpus=pl.col("required").struct["CPUs"],
        nodelist="nodes",
        flags=pl.col("flags").list.join(","),
        reservation=pl.col("reservation").struct["name"],
    ).cast(pl.String)


def _member(whole: str, mark: str, place: str) -> pl.Expr:
    leader, number = pl.col(whole).struct["job_id"], pl.col(whole).struct[place]
    return pl.when(leader > 0, number.is_between(0, NO_VALUE - 1)).then(
        pl.format(f"{{}}{mark}{{}}", leader, number)
    )
