"""Reads and writes histories in every format. A format's module is imported only when it is needed."""

import os
import re
from collections.abc import Mapping
from datetime import tzinfo
from functools import partial
from typing import TYPE_CHECKING, Final

import polars as pl

from slotwise.common.files import Source, StrPath, format_by_suffix, open_output, open_source
from slotwise.errors import InputError
from slotwise.formats.history import REQUIRED, History, Purpose
from slotwise.formats.table.header import Header, find_header
from slotwise.formats.table.naming import missing_columns, name_columns, proper_names
from slotwise.model.cluster import Cluster

if TYPE_CHECKING:
    from slotwise.formats.maui.options import MauiOptions

TABLE_SUFFIXES: Final = {".csv": "csv", ".parquet": "parquet"}
HISTORY_SUFFIXES: Final = {".swf": "swf", **TABLE_SUFFIXES, ".trace": "maui", ".maui": "maui"}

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
    zone, given = cluster.timezone if cluster else zone, proper_names(columns or {})
    if os.path.isdir(path) and not given:  # noqa: PTH112 - never raises
        from slotwise.htcondor.history import read_condor_folder

        return read_condor_folder(path)
    with open_source(path) as source:
        if source.head.startswith(b"PAR1"):
            from slotwise.formats.table.parquet import read_parquet

            frame, metadata = read_parquet(source)
            return history_from_frame(frame, purpose, zone, given, source.name, metadata)
        if not given and b"qdate" in source.head[: 1 << 16].lower():
            from slotwise.htcondor.history import read_condor_history

            if history := read_condor_history(source):
                return history
        if _may_be_slurm(source.head):
            from slotwise.slurm.sacct.reader import read_slurm

            if history := read_slurm(source, zone, bool(given)):
                return history
        header = find_header(source.head, partial(missing_columns, given=given), 1 if given else 2)
        if header and (given or not missing_columns(header.headings, given)):
            from slotwise.formats.table.readers import read_csv

            naming = name_columns(header.headings, given, source.name, header.line)
            return read_csv(source, header, naming, purpose, zone)
        if given:
            problem = "--column names the headings of a CSV or Parquet table, but no line here has them"
            raise InputError(problem, source.name)
        return _read_trace(source, header, purpose, cluster, maui)


def history_from_frame(
    frame: pl.DataFrame,
    purpose: Purpose,
    zone: tzinfo | None = None,
    columns: Mapping[str, str] | None = None,
    source: str = "frame",
    metadata: Mapping[str, str] | None = None,
) -> History:
    """Read a table of jobs, or sacct's. Its rows are numbered from 1, as lines are."""
    from slotwise.formats.table.readers import read_frame

    given = proper_names(columns or {})
    if "cpus" not in frame:
        from slotwise.slurm.sacct.reader import read_slurm_frame

        if history := read_slurm_frame(frame, source, zone, bool(given)):
            return history
    return read_frame(frame, source, metadata, name_columns(frame.columns, given, source), purpose, zone)


def write_history(history: History, path: StrPath, format: str | None = None) -> tuple[str, ...]:
    """Write in `format`, or as the suffix says. Returns the names of what the format cannot hold."""
    format = (format or format_by_suffix(path, HISTORY_SUFFIXES)).lower()
    if format not in HISTORY_SUFFIXES.values():
        raise InputError(f"{format!r} is not a format; choose swf, maui, csv or parquet")
    with open_output(path) as file:
        if format == "swf":
            from slotwise.formats.swf_writer import write_swf

            return write_swf(history, file)
        if format == "maui":
            from slotwise.formats.maui.writer import write_workload

            return write_workload(history, file)
        from slotwise.formats.table.writers import write_jobs

        write_jobs(history, file, format)
        return ()


def write_table(frame: pl.DataFrame, path: StrPath) -> None:
    """Write any frame as CSV or Parquet, as the suffix says."""
    from slotwise.formats.table.writers import write_rows

    format = format_by_suffix(path, TABLE_SUFFIXES)
    with open_output(path) as file:
        write_rows(frame, file, format)


def _may_be_slurm(head: bytes) -> bool:
    """A quick look, which spares other formats the import of its reader."""
    signs = (b"jobid", b"elapsed", b"ncpus", b"tres", b'"jobs"', b'"meta"', b"|", b"  completed ")
    opening = head[: 1 << 16].lower()
    return not opening.startswith(b"; ") and any(sign in opening for sign in signs)


def _read_trace(
    source: Source,
    header: Header | None,
    purpose: Purpose,
    cluster: Cluster | None,
    maui: "MauiOptions | None",
) -> History:
    from slotwise.formats.swf import looks_like_swf, read_swf

    if looks_like_swf(source.head):
        return read_swf(source, purpose)
    for what, sign in _OTHER_SCHEDULERS.items():
        if re.search(b"(?m)^(?:%b)" % sign, source.head[: 1 << 12]):
            advice = f"make a CSV table of it, with the columns {', '.join(REQUIRED)}"
            raise InputError(f"this is {what}, which Slotwise does not read; {advice}", source.name)
    from slotwise.formats.maui.options import MauiOptions
    from slotwise.formats.maui.workload import looks_like_workload, read_workload

    if looks_like_workload(source.head):
        return read_workload(source, purpose, cluster, maui or MauiOptions())
    from slotwise.htcondor.history.attributes import why_no_history

    if problem := why_no_history(source.head):
        raise InputError(problem, source.name)
    if header:
        name_columns(header.headings, {}, source.name, header.line)  # refuses, and says what is missing
    raise InputError(_why_unrecognised(source.head), source.name)


def _why_unrecognised(head: bytes) -> str:
    from slotwise.formats.maui.resources import looks_like_resources
    from slotwise.inputs.cluster_file import looks_like_slurm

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
