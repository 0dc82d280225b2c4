"""Reads and writes the Standard Workload Format of the Parallel Workloads Archive.

The rules for reading one record are in swf_scanner.py, which is compiled.

## SWF

This is the format of the
[Parallel Workloads Archive](https://www.cs.huji.ac.il/labs/parallel/workload/swf.html).

- The machine is one pool of `MaxProcs` cpus, or else of `MaxNodes`.
- `UnixStartTime` and `TimeZoneString`, or else `TimeZone`, give the calendar. Ids and times are not shifted.
- `cpus` is the requested processors, or else the allocated ones. `limit` is the requested time, or else the
  run time.
- Requested memory is in KB per processor. Used memory counts in waste, unless it mostly repeats the request.
- User, group and queue become `user`, `group` and `class`. Names work as well as numbers.
- Wait, cpu time, status and partition tell what happened. Executable, preceding job and think time have no
  effect.

A record has 18 fields, or as many as most of the file's first {_SAMPLED_RECORDS} have, if that is 9 or more.
Decimals are cut off, except in cpu time. A record is skipped if its submit time is negative, if it has no run
time or no processors, or if a number is unreadable. In writing, names become numbers and an array becomes a
record for each task.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, Final

import polars as pl
from librt.strings import BytesWriter

from slotwise.common.files import Source
from slotwise.common.zones import stated_zone
from slotwise.formats.history import History, Purpose, Skipped, join_chunks, task_rows, unpack
from slotwise.formats.swf_scanner import FIELD_NAMES, FIELDS, LIMIT, SwfColumns, SwfScanner
from slotwise.model.resources import LARGEST_AMOUNT

STATUS_WORDS: Final = {"0": "failed", "1": "completed", "5": "cancelled"}


# Reading

_NEVER_USED: Final = ("executable", "preceding job", "think time")
_OUTCOMES: Final = ("wait time", "cpu time", "used memory", "status", "partition")
_USED_MEMORY: Final = FIELD_NAMES.index("used memory")
_MEMORIES: Final = r"(?-u)^\s*(?:[-+.\w]+\s+){6}(?<used>[-+.\w]+)(?:\s+[-+.\w]+){2}\s+(?<asked>[-+.\w]+)"
_TELLING_KEYS: Final = ("maxprocs", "maxnodes", "maxjobs", "maxrecords")
_ZONE_KEYS: Final = ("timezonestring", "timezone")
_SAMPLED_RECORDS: Final = 50
_CHUNK_BYTES: Final = 1 << 20


def looks_like_swf(head: bytes) -> bool:
    fields = _usual_fields(head)
    has_header = head.lstrip().startswith(b";")
    return FIELDS <= fields < 2 * FIELDS or (
        has_header and (fields > LIMIT or not _header(head).keys().isdisjoint(_TELLING_KEYS))
    )


def read_swf(source: Source, purpose: Purpose) -> History:
    fields = _usual_fields(source.head)
    scanner = SwfScanner(fields if fields > LIMIT else FIELDS)
    memories = _UsedMemory()
    jobs = join_chunks([_chunk(columns, scanner.labels) for columns in _scan(source, scanner, memories)])
    jobs = memories.added_to(jobs)
    header, notices = _header(source.head), list[str]()
    return History(
        jobs,
        source.name,
        "swf",
        {each.reason: Skipped(each.count, each.first_line, each.example) for each in scanner.faults.values()},
        _no_effect(scanner.stated, fields, purpose),
        machine_cpus=_machine_cpus(header, notices),
        epoch=_number(header, "unixstarttime") or 0,
        timezone=stated_zone((header.get(key, "") for key in _ZONE_KEYS), "header's", notices),
        notices=tuple(notices),
    )


def _usual_fields(head: bytes) -> int:
    """How many fields most of the first records have. Some tools write more or fewer than 18."""
    bodies = (line.partition(b";")[0] for line in head.splitlines())
    sample = islice(filter(bytes.strip, bodies), _SAMPLED_RECORDS)
    counts = Counter(len(body.split()) for body in sample if re.match(rb"\s*(-?[\d.]+\s+){4}", body))
    return max(counts, key=lambda fields: (counts[fields], fields == FIELDS), default=0)


def _scan(source: Source, scanner: SwfScanner, memories: "_UsedMemory") -> Iterator[SwfColumns]:
    """Blocks are small, to stay in the cache; chunks are large, since each costs many calls to Polars."""
    columns = SwfColumns()
    for block in source.blocks():
        if len(columns.job_id) > _CHUNK_BYTES:
            yield columns
            columns = SwfColumns()
        scanner.scan(block, columns)
        memories.note(block, is_stated=bool(scanner.stated >> _USED_MEMORY & 1))
    yield columns


class _UsedMemory:
    """Reads the KB that each processor used. Few traces state them, so the scanner does not keep them.

    Some only repeat the request there, and then nothing was measured.
    """

    def __init__(self) -> None:
        self._line, self._is_copy = 1, False
        self._found: list[pl.DataFrame] = []

    def note(self, block: bytes, is_stated: bool) -> None:
        if self._is_copy:
            return
        if is_stated:
            text = block.decode("latin-1").encode()
            lines = pl.read_lines(text, name="text", row_index_name="line", row_index_offset=self._line)
            fields = pl.col("text").str.extract_groups(_MEMORIES).struct.unnest()
            rows = lines.select("line", fields.cast(pl.Float64, strict=False)).filter(pl.col("used") > 0)
            self._found.append(rows)
            self._is_copy = 2 * (rows["used"] == rows["asked"]).sum() > len(rows)
        self._line += block.count(b"\n")

    def added_to(self, jobs: pl.DataFrame) -> pl.DataFrame:
        if self._is_copy or not self._found:
            return jobs
        total = (
            (pl.col("used") * pl.coalesce("^allocated_cpus$", "cpus") / 1024).ceil().clip(0, LARGEST_AMOUNT)
        )
        rows = jobs.join(pl.concat(self._found), "line", "left", maintain_order="left")
        return join_chunks(
            [rows.with_columns(total_used_memory_mb=total.cast(pl.Int64)).drop("used", "asked")]
        )


def _chunk(columns: SwfColumns, labels: list[str | None]) -> pl.DataFrame:
    def integers(packed: BytesWriter) -> pl.Series:
        return unpack(packed.getvalue(), pl.Int64, 8)

    def positions(packed: BytesWriter) -> pl.Series:
        return unpack(packed.getvalue(), pl.UInt32, 4)

    names = pl.Series(labels, dtype=pl.Categorical)
    statuses = names.clone().scatter([int(code) + 1 for code in STATUS_WORDS], list(STATUS_WORDS.values()))
    run, limit = integers(columns.run), integers(columns.limit)
    guessed = limit <= 0
    table = {
        "job_id": integers(columns.job_id),
        "submit": integers(columns.submit),
        "run": run,
        "cpus": integers(columns.cpus),
        "limit": run.zip_with(guessed, limit),
        "limit_guessed": guessed,
        "start": _where_stated(integers(columns.start)),
        "user": names.gather(positions(columns.user)),
        "group": names.gather(positions(columns.group)),
        "class": names.gather(positions(columns.queue)),
        "memory_mb": _where_stated(integers(columns.memory_mb)),
        "allocated_cpus": _where_stated(integers(columns.allocated_cpus)),
        "used_partition": names.gather(positions(columns.partition)),
        "cpu_seconds": _where_stated(unpack(columns.cpu_seconds.getvalue(), pl.Float64, 8)).round(6),
        "status": statuses.gather(positions(columns.status)),
        "line": positions(columns.line),
    }
    return pl.DataFrame(table)


def _where_stated(values: pl.Series) -> pl.Series:
    unknown = values < 0
    return values.set(unknown, None) if unknown.any() else values


def _no_effect(stated: int, fields: int, purpose: Purpose) -> tuple[str, ...]:
    idle = _NEVER_USED + _OUTCOMES if purpose == "replay" else _NEVER_USED
    names = [name for field, name in enumerate(FIELD_NAMES) if stated >> field & 1 and name in idle]
    return (*names, f"fields after the {FIELDS}th") if fields > FIELDS else tuple(names)


def _header(head: bytes) -> dict[str, str]:
    """The first word of each `; Key: value` comment, by its key in lower case."""
    pairs = re.findall(rb";[ \t]*(\w+)[ \t]*:[ \t]*([\w/+:-]+)", head)
    return {key.decode().lower(): value.decode() for key, value in reversed(pairs)}


def _number(header: dict[str, str], key: str) -> int | None:
    text = header.get(key, "")
    return int(text) if re.fullmatch(r"-?\d{1,12}", text) else None


def _machine_cpus(header: dict[str, str], notices: list[str]) -> int | None:
    for key in ("maxprocs", "maxnodes"):
        if 0 < (size := _number(header, key) or 0) <= LARGEST_AMOUNT:
            if key == "maxnodes":
                notices.append(f"The header has no MaxProcs, so MaxNodes stands in: {size} cpus.")
            return size
    return None


# Writing

_LABELS: Final = ("user", "group", "class", "used_partition")
_HELD: Final = (
    *("job_id", "submit", "run", "cpus", "limit", "limit_guessed", "start", "memory_mb"),
    *("allocated_cpus", "cpu_seconds", "total_used_memory_mb", "status", "line", *_LABELS),
)


def write_swf(history: History, file: BinaryIO) -> tuple[str, ...]:
    """Returns what SWF cannot hold. Names become numbers, and an array becomes a record for each task.

    Ids and times are not shifted.
    """
    jobs = task_rows(history.jobs, history.source).select(history.jobs.columns)
    if "as_allocated" in jobs and "queued" in jobs:  # SWF has one arrival, and waits count from it
        jobs = jobs.with_columns(submit=pl.coalesce("queued", "submit")).sort("submit", maintain_order=True)
    lost = [c.name for c in jobs.iter_columns() if c.name not in _HELD and c.null_count() < len(c)]
    if "limit" in jobs.columns and jobs["limit"].has_nulls():
        lost.append("the absence of a limit")
    if jobs.height > history.jobs.height or "task" in jobs or not _is_numeric(jobs["job_id"]):
        jobs = jobs.with_columns(job_id=pl.int_range(1, pl.len() + 1))
        lost.append("job_id")
    named = [name for name in _LABELS if name in jobs.columns and not _is_numeric(jobs[name])]
    jobs = jobs.with_columns(_numbered(jobs[name]) for name in named)
    absent = [pl.lit(None, pl.Int64).alias(name) for name in _HELD if name not in jobs.columns]
    records = jobs.with_columns(absent).select(field.alias(str(i)) for i, field in enumerate(_fields()))
    file.write(_header_text(history, records.height).encode())
    file.flush()
    records.write_csv(file, include_header=False, separator=" ", null_value="-1", float_scientific=False)
    return (*lost, *(f"{name} names" for name in named))


def _is_numeric(column: pl.Series) -> bool:
    if column.dtype.is_integer():
        return True
    return column.unique().cast(pl.String).str.contains(r"^(0|[1-9][0-9]{0,14})$").all()


def _numbered(column: pl.Series) -> pl.Series:
    names = column.drop_nulls().unique(maintain_order=True)
    return column.replace_strict(names, range(1, len(names) + 1), default=None, return_dtype=pl.Int64)


def _fields() -> list[pl.Expr]:
    col, unknown = pl.col, pl.lit(-1)
    allocated = pl.coalesce("allocated_cpus", "cpus")
    codes = {word: code for code, word in STATUS_WORDS.items()} | {code: code for code in "234"}
    return [
        col("job_id"),
        col("submit"),
        pl.when(col("start") >= col("submit")).then(col("start") - col("submit")),
        col("run"),
        allocated,
        (col("cpu_seconds") / allocated).round(6).cast(pl.String).str.strip_suffix(".0"),
        col("total_used_memory_mb") * 1024 // allocated,
        col("cpus"),
        pl.when(col("limit_guessed").cast(pl.Boolean)).then(None).otherwise("limit"),
        col("memory_mb") * 1024 // col("cpus"),
        col("status").cast(pl.String).replace_strict(codes, default=None),
        col("user"),
        col("group"),
        unknown,
        col("class"),
        col("used_partition"),
        unknown,
        unknown,
    ]


def _header_text(history: History, records: int) -> str:
    entries = {
        "Version": "2.2",
        "Conversion": "Slotwise",
        "MaxJobs": records,
        "MaxRecords": records,
        "UnixStartTime": history.epoch,
        "TimeZoneString": history.timezone,
        "MaxProcs": history.machine_cpus,
    }
    return "".join(f"; {key}: {value}\n" for key, value in entries.items() if value is not None)
