"""Reads a history from a file of any format, a data frame or a live scheduler, and writes one to a file.

To add a format, write its module and give it a row in READERS, and one in WRITERS if it can be written.
A format's module is imported only when a file may be of it.

## Histories

A history is the list of jobs that `replay`, `stats` and the like read. Its format is recognised from its
content. It may be gzipped, and may come from a pipe or `/dev/stdin`. Text must be UTF-8. UTF-16, other
packing such as xz, zip or tar, workbooks, databases, and the logs of PBS, LSF and Grid Engine are refused by
name.

Every record either becomes a job or is counted under a reason, with the line of the first. If all are
skipped, the command stops with the commonest reason. Fields that hold values but change nothing are named in
the output.

Slotwise writes its own table, which holds everything, as well as SWF and Maui's trace. It only reads the
others.
"""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from pathlib import Path
from time import time as now
from typing import TYPE_CHECKING, Any, BinaryIO, Final, NamedTuple, TypeVar

import polars as pl

from slotwise.common.files import Source, StrPath, format_by_suffix, open_output, open_source
from slotwise.common.quantities import DAY
from slotwise.common.zones import local_zone
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.history import REQUIRED, History, Purpose
from slotwise.formats.table.header import Header, find_header, missing_columns, name_columns, proper_names
from slotwise.inputs.config import ClusterConfig, ReplayOptions, parse_file
from slotwise.inputs.period import LEAST_OVERRUN, without_later
from slotwise.inputs.warm_start import Since, is_whole, unix_time
from slotwise.model.cluster import Cluster

if TYPE_CHECKING:
    from slotwise.formats.maui.syntax import MauiOptions
    from slotwise.inputs.cluster_file import ParsedFile
    from slotwise.slurm.export import Export

HistorySource = StrPath | pl.DataFrame | pl.LazyFrame | History
"""The texts "slurm" and "htcondor" stand for that scheduler's history, as "queue" does in the API."""
_Given = TypeVar("_Given", bound=HistorySource | None)

USUAL_DAYS: Final = 30
MOST_DAYS: Final = 3660
NO_TABLE: Final = "--column goes with a HISTORY that is a table: CSV, Parquet or a data frame"
_NO_FOLDER: Final = (
    "a folder is a history only if it is an export, or has one file named sacct*, or has HTCondor's files"
    " history or history.*; name a file, and give a slurm.conf to --cluster"
)

_OTHER_SCHEDULERS: Final = {
    "an accounting log of PBS or Torque": rb"\d\d/\d\d/\d{4} [\d:.]{8,};(?:[A-Za-z]|[0-9a-f]{2,4});",
    "the output of PBS's or Torque's qstat": (
        rb'Job Id: \d\S*\s+Job_Name = |Job [iI][dD] +(?:Name +User|Username +Queue)|\s*"pbs_version" ?:'
        rb"|.{0,99}<Job_Id>"
    ),
    "an accounting or event log of LSF (lsb.acct, lsb.events)": rb'"(?:JOB|MBD|EVENT)_\w+" "\d',
    "the output of LSF's bjobs, bhist or bacct": (
        rb"JOBID +USER +(?:STAT|JOB_NAME) |Job <\d+(?:\[\d+\])?>, |Accounting information about jobs that"
    ),
    "an accounting file of Grid Engine (SGE)": (
        rb'(?:[^:\n]*:){5}\d+:[^:\n]*:-?\d+(?::\d+){3}:|\d{10,16}:(?:acct|new_job|job_log):|\{"job_number":'
    ),
    "the output of Grid Engine's (SGE's) qacct or qstat": rb"=+\r?\nqname |job-ID +prior ",
}


def read_source(source: HistorySource, config: ClusterConfig, purpose: Purpose) -> History:
    """The history of a file or a data frame. One that has been read already is left as it is."""
    columns = config.options.columns
    if isinstance(source, History):
        if columns:
            raise InputError(NO_TABLE)
        return source
    if isinstance(source, str | os.PathLike):
        maui = config.file.maui if config.file else None
        history = read_history(source, purpose, config.cluster, maui, config.timezone, columns)
    else:
        history = history_from_frame(_as_frame(source), purpose, config.timezone, columns)
    return _with_losses_told(history)


def _with_losses_told(history: History) -> History:
    """Where most records are gone, that is the cause of whatever a command goes on to find."""
    lost = sum(each.count for each in history.skipped.values())
    if lost <= len(history.jobs):
        return history
    reason, most = max(history.skipped.items(), key=lambda item: item[1].count)
    example = f" ({most.example})" if most.example else ""
    if history.jobs.is_empty():
        share = "every record" if most.count == lost else f"{most.count:,} of {lost:,} records"
        problem = f"no record is a usable job. This one is skipped, like {share}: {reason}{example}"
        raise InputError(problem, history.source, most.first_line)
    notice = (
        f"Most records were skipped, {lost:,} of {lost + len(history.jobs):,}, so the figures leave out most"
        f" of the work. The commonest reason is: {reason}, first at line {most.first_line}."
    )
    return replace(history, notices=(notice, *history.notices))


# Files


class _ReadArguments(NamedTuple):
    """What a format's reader may need beside the file."""

    purpose: Purpose
    cluster: Cluster | None
    maui: "MauiOptions | None"
    zone: tzinfo | None
    columns: Mapping[str, str]
    """The headings that the user named."""


def read_history(
    path: StrPath,
    purpose: Purpose,
    cluster: Cluster | None = None,
    maui: "MauiOptions | None" = None,
    zone: tzinfo | None = None,
    columns: Mapping[str, str] | None = None,
) -> History:
    """Read a history in any format, whichever the content is. With `columns`, it is a table.

    A table's dates are in the cluster's zone, or in `zone` while the cluster is not yet known.
    """
    how = _ReadArguments(
        purpose, cluster, maui, cluster.timezone if cluster else zone, proper_names(columns or {})
    )
    readers = [each for each in READERS if each.is_table or not how.columns]
    if os.path.isdir(path):  # noqa: PTH112 - never raises
        for reader in reversed(readers):
            if reader.read_folder and (history := reader.read_folder(path)):
                return history
        raise InputError(_NO_FOLDER, path)
    with open_source(path) as source:
        for reader in readers:
            if history := reader.read(source, how):
                return history
        if how.columns:
            problem = "--column names the headings of a CSV or Parquet table, but no line here has them"
            raise InputError(problem, source.name)
        raise InputError(_why_unrecognised(source), source.name)


def _read_parquet(source: Source, how: _ReadArguments) -> History | None:
    if not source.head.startswith(b"PAR1"):
        return None
    from slotwise.formats.table.files import read_parquet

    frame, metadata = read_parquet(source)
    return history_from_frame(frame, how.purpose, how.zone, how.columns, source.name, metadata)


def _read_htcondor(source: Source, how: _ReadArguments) -> History | None:
    if b"qdate" not in source.head[: 1 << 16].lower():
        return None
    from slotwise.htcondor.history import read_condor_history

    return read_condor_history(source)


def _read_htcondor_folder(folder: StrPath) -> History | None:
    from slotwise.htcondor.history import read_condor_folder

    return read_condor_folder(folder)


def is_export(path: StrPath) -> bool:
    return os.path.isfile(Path(path, "export.json"))  # noqa: PTH113 - never raises


def _read_export(folder: StrPath) -> History | None:
    if not is_export(folder):
        return None
    from slotwise.slurm.export import read_folder

    return read_folder(folder)


def _read_sacct(source: Source, how: _ReadArguments) -> History | None:
    signs = (b"jobid", b"elapsed", b"ncpus", b"tres", b'"jobs"', b'"meta"', b"|", b"  completed ")
    head = source.head[: 1 << 16].lower()
    if head.startswith(b"; ") or not any(sign in head for sign in signs):
        return None
    from slotwise.slurm.sacct.reader import read_slurm

    return read_slurm(source, how.zone, has_columns=bool(how.columns))


def _read_csv(source: Source, how: _ReadArguments) -> History | None:
    header = _header(source, how.columns)
    if header is None or (not how.columns and missing_columns(header.headings, {})):
        return None
    from slotwise.formats.table.files import read_csv

    naming = name_columns(header.headings, how.columns, source.name, header.line)
    return read_csv(source, header, naming, how.purpose, how.zone)


def _read_swf(source: Source, how: _ReadArguments) -> History | None:
    from slotwise.formats.swf import looks_like_swf, read_swf

    return read_swf(source, how.purpose) if looks_like_swf(source.head) else None


def _read_maui(source: Source, how: _ReadArguments) -> History | None:
    from slotwise.formats.maui.syntax import MauiOptions
    from slotwise.formats.maui.workload import looks_like_workload, read_workload

    if _other_scheduler(source.head) or not looks_like_workload(source.head):
        return None
    return read_workload(source, how.purpose, how.cluster, how.maui or MauiOptions())


class Reader(NamedTuple):
    read: Callable[[Source, _ReadArguments], History | None]
    """None if the file is of another format, of which it has then looked only at the head."""
    is_table: bool = False
    """Whether --column can name its headings."""
    read_folder: Callable[[StrPath], History | None] | None = None


READERS: Final = (
    Reader(_read_parquet, is_table=True),
    Reader(_read_htcondor, read_folder=_read_htcondor_folder),
    Reader(_read_sacct, is_table=True, read_folder=_read_export),
    Reader(_read_csv, is_table=True),
    Reader(_read_swf),
    Reader(_read_maui),
)
"""The first that recognises a file reads it, and the last that recognises a folder."""


def _header(source: Source, columns: Mapping[str, str]) -> Header | None:
    return find_header(source.head, partial(missing_columns, given=columns), 1 if columns else 2)


def _other_scheduler(head: bytes) -> str | None:
    signs = _OTHER_SCHEDULERS.items()
    return next((what for what, sign in signs if re.search(b"(?m)^(?:%b)" % sign, head[: 1 << 12])), None)


def _why_unrecognised(source: Source) -> str:
    from slotwise.formats.maui.resources import looks_like_resources
    from slotwise.htcondor.history import why_no_history
    from slotwise.inputs.cluster_file import looks_like_slurm

    head = source.head
    if what := _other_scheduler(head):
        advice = f"make a CSV table of it, with the columns {', '.join(REQUIRED)}"
        return f"this is {what}, which Slotwise does not read; {advice}"
    if problem := why_no_history(head):
        return problem
    if header := _header(source, {}):
        name_columns(header.headings, {}, source.name, header.line)  # refuses, and says what is missing
    if not head.strip():
        return "the file is empty"
    if looks_like_resources(head):
        return "this is a Maui resource trace, which describes a cluster; give it to --cluster"
    if looks_like_slurm(head):
        return "this is a slurm.conf, which describes a cluster; give it to --cluster, beside a history"
    return (
        "this is not a history: it is no output of sacct or condor_history, its lines have neither SWF's "
        f"18 fields nor Maui's 44, and no header names the columns {', '.join(REQUIRED)} with commas, "
        "semicolons, tabs or bars between them. For a table with other headings, give --column NAME=HEADING"
    )


# Data frames


def history_from_frame(
    frame: pl.DataFrame,
    purpose: Purpose,
    zone: tzinfo | None = None,
    columns: Mapping[str, str] | None = None,
    source: str = "frame",
    metadata: Mapping[str, str] | None = None,
) -> History:
    """Read a table of jobs, or sacct's. Its rows are numbered from 1, as lines are."""
    from slotwise.formats.table.files import read_frame

    given = proper_names(columns or {})
    if "cpus" not in frame:
        from slotwise.slurm.sacct.reader import read_slurm_frame

        if history := read_slurm_frame(frame, source, zone, has_columns=bool(given)):
            return history
    return read_frame(frame, source, metadata, name_columns(frame.columns, given, source), purpose, zone)


def _as_frame(source: object) -> pl.DataFrame:
    """pandas, Arrow and DuckDB hand over their tables through Arrow's stream interface."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if not hasattr(source, "__arrow_c_stream__"):
        raise InputError(f"a history is a path, a data frame or a History, not {type(source).__name__}")
    try:
        return pl.Series(_Stream(source)).struct.unnest()
    except (ImportError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"the {type(source).__name__} cannot be read as a table: {error}") from None


class _Stream:
    """Hides all else of a frame, since Polars would drop the index of one that it knows for pandas'."""

    def __init__(self, frame: Any) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__


# Live schedulers


def fetch(
    source: _Given, options: ReplayOptions, with_slurm_conf: bool = True, with_steps: bool = True
) -> tuple[_Given | StrPath | History, ReplayOptions]:
    """The history of "slurm" or "htcondor", and the options to go on with. An export brings its cluster."""
    scheduler = source.lower() if isinstance(source, str) else None
    with_conf = with_slurm_conf and options.cluster is None and options.procs is None
    if scheduler == "slurm":
        return _fetch_slurm(options, with_conf, with_steps)
    if options.ssh is not None:
        raise InputError("--ssh goes with --from slurm")
    if scheduler == "htcondor":
        from slotwise.htcondor.history import fetch_history

        until = unix_time(options.until, "--until")
        start = unix_time(options.since, end=until)
        if start is not None and until is not None and start >= until:
            raise InputError("--since must be before --until")
        since = options.since if is_whole(options.since) else None
        return fetch_history(start), replace(options, since=since, until=until)
    if isinstance(source, str | os.PathLike) and (jobs := _jobs_of_site(source)):
        from slotwise.slurm.export import CONFIG

        if options.file:
            return jobs, replace(options, cluster=options.file.in_place_of(str(Path(source, CONFIG))))
        return jobs, replace(options, cluster=_config_in(source)) if with_conf else options
    return source, options


def _jobs_of_site(folder: StrPath) -> StrPath | None:
    """The history of a folder that holds a Slurm site: an export, or sacct's output saved by hand."""
    if not os.path.isdir(folder):  # noqa: PTH112 - never raises
        return None
    if is_export(folder):
        return folder
    from slotwise.slurm.export import JOBS

    files = list(Path(folder).glob("sacct*"))
    # Without its manifest, an export may be cut short, and has no period.
    return files[0] if len(files) == 1 and not files[0].name.startswith(JOBS) else None


def _fetch_slurm(options: ReplayOptions, with_conf: bool, with_steps: bool) -> tuple[History, ReplayOptions]:
    """By way of an export. Its folder stays until the end, since each scenario reads the configuration."""
    from slotwise.slurm.export import read_folder, write_folder

    folder = tempfile.mkdtemp(prefix="slotwise-slurm-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_folder(export_of_slurm(options, with_conf, with_steps), folder)
    history, cluster, notices = read_folder(folder), options.cluster, []
    if history.jobs.filter(pl.col("start") + pl.col("run") > history.since).is_empty():
        raise InputError("Slurm's accounting has no job that ran in this period; give an earlier --since")
    if options.since is None:
        notices.append(f"The history is that of {USUAL_DAYS} days. Give --since for another period.")
    if with_conf:
        cluster, notice = _parse_fetched(folder)
        notices.append(notice)
    history = replace(history, source="slurm", timezone=local_zone(), notices=(*notices, *history.notices))
    return history, replace(options, cluster=cluster, since=None, until=None, ssh=None)


def export_of_slurm(options: ReplayOptions, with_conf: bool = True, with_steps: bool = True) -> "Export":
    from slotwise.common.ssh import LOCAL_SHELL, remote_shell
    from slotwise.slurm.live.history import fetch_export

    since, until = _period(options.since, options.until)
    overrun = min(LEAST_OVERRUN, max(0, int(now()) - until))
    if options.ssh is None and not shutil.which("sacct"):
        raise UnreachableError("Slurm's sacct is not on PATH; run this on a login node, or give --ssh HOST")
    shell = LOCAL_SHELL if options.ssh is None else remote_shell(options.ssh)
    return fetch_export(shell, since, until, with_conf, with_steps, overrun)


def _period(since: Since | None, until: Since | None) -> tuple[int, int]:
    if is_whole(since):
        raise InputError("Slurm is asked for a period: give --since a date, or a duration such as 365d")
    present = int(now()) + 1
    end = min(present, unix_time(until, "--until") or present)
    start = unix_time(f"{USUAL_DAYS}d" if since is None else since, end=end) or 0
    if start >= end:
        raise InputError("--since must be in the past, and before --until")
    if end - start > MOST_DAYS * DAY:
        raise InputError(f"Slurm is asked for at most {MOST_DAYS:,} days; give a later --since")
    return start, end


def _parse_fetched(folder: str) -> tuple["ParsedFile | None", str]:
    """Slurm's configuration, with a notice."""
    from slotwise.inputs.cluster_file import ClusterFile

    instead = "Give --cluster slurm.conf for its nodes and policy."
    try:
        parsed = _config_in(folder)
        ClusterFile(parsed)
    except InputError as error:
        return None, f"This Slurm's configuration could not be read: {error}. {instead}"
    return parsed, "The nodes and the policy are those that this Slurm has now." if parsed else instead


def _config_in(folder: StrPath) -> "ParsedFile | None":
    from slotwise.slurm.export import CONFIG

    return parse_file(path) if (path := Path(folder, CONFIG)).exists() else None


# Writing


def _write_swf(history: History, file: BinaryIO) -> tuple[str, ...]:
    from slotwise.formats.swf import write_swf

    return write_swf(history, file)


def _write_maui(history: History, file: BinaryIO) -> tuple[str, ...]:
    from slotwise.formats.maui.writer import write_workload

    return write_workload(history, file)


def _write_jobs(format: str, history: History, file: BinaryIO) -> tuple[str, ...]:
    from slotwise.formats.table.files import write_jobs

    write_jobs(history, file, format)
    return ()


class Writer(NamedTuple):
    write: Callable[[History, BinaryIO], tuple[str, ...]]
    """Returns the names of the columns that the format cannot hold."""
    suffixes: tuple[str, ...]
    is_table: bool = False
    """Whether it holds any columns, and the history's period."""


WRITERS: Final = {
    "swf": Writer(_write_swf, (".swf",)),
    "csv": Writer(partial(_write_jobs, "csv"), (".csv",), is_table=True),
    "parquet": Writer(partial(_write_jobs, "parquet"), (".parquet",), is_table=True),
    "maui": Writer(_write_maui, (".trace", ".maui")),
}
HISTORY_SUFFIXES: Final = {suffix: name for name, writer in WRITERS.items() for suffix in writer.suffixes}
TABLE_SUFFIXES: Final = {suffix: name for suffix, name in HISTORY_SUFFIXES.items() if WRITERS[name].is_table}


def write_history(history: History, path: StrPath, format: str | None = None) -> tuple[str, ...]:
    """Write in `format`, or as the suffix says. Returns the names of what the format cannot hold."""
    format = (format or format_by_suffix(path, HISTORY_SUFFIXES)).lower()
    if not (writer := WRITERS.get(format)):
        raise InputError(f"{format!r} is not a format; choose swf, maui, csv or parquet")
    with open_output(path) as file:
        lost = writer.write(without_later(history), file)
    bounds = {} if writer.is_table else {"since": history.since, "until": history.until}
    return (*lost, *(name for name, time in bounds.items() if time is not None))


def write_table(frame: pl.DataFrame, path: StrPath) -> None:
    """Write any frame as CSV or Parquet, as the suffix says."""
    from slotwise.formats.table.files import write_rows

    format = format_by_suffix(path, TABLE_SUFFIXES)
    with open_output(path) as file:
        write_rows(frame, file, format)
