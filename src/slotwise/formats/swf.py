"""Reads the Standard Workload Format of the Parallel Workloads Archive.

The rules for one record are in native/swf_scanner.py. This module adds the header and makes the table.
"""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo
from itertools import islice
from typing import Final

import polars as pl
from librt.strings import BytesWriter

from slotwise.common.files import Source
from slotwise.common.zones import parse_zone
from slotwise.formats.fields import unpack
from slotwise.formats.history import History, Purpose, RowFilter, Skipped, join_chunks
from slotwise.formats.swf_scanner import FIELD_NAMES, FIELDS, LIMIT, Columns, SwfScanner
from slotwise.model.resources import LARGEST_AMOUNT

STATUS_WORDS: Final = {"0": "failed", "1": "completed", "5": "cancelled"}

_NEVER_USED: Final = ("used memory", "executable", "preceding job", "think time")
_OUTCOMES: Final = ("wait time", "cpu time", "status", "partition")
_TELLING_KEYS: Final = ("maxprocs", "maxnodes", "maxjobs", "maxrecords")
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
    jobs = join_chunks([_chunk(columns, scanner.labels) for columns in _scan(source, scanner)])
    row_filter = RowFilter()
    for reason, fault in scanner.faults.items():
        row_filter.add(reason, Skipped(fault.count, fault.first_line, fault.example))
    header, notices = _header(source.head), list[str]()
    return History(
        jobs,
        source.name,
        "swf",
        row_filter.skipped,
        _no_effect(scanner.stated, fields, purpose),
        machine_cpus=_machine_cpus(header, notices),
        epoch=_number(header, "unixstarttime") or 0,
        timezone=_timezone(header, notices),
        notices=tuple(notices),
    )


def _usual_fields(head: bytes) -> int:
    """How many fields most of the first records have. Some tools write more or fewer than 18."""
    bodies = (line.partition(b";")[0] for line in head.splitlines())
    sample = islice(filter(bytes.strip, bodies), _SAMPLED_RECORDS)
    counts = Counter(len(body.split()) for body in sample if re.match(rb"\s*(-?[\d.]+\s+){4}", body))
    return max(counts, key=lambda fields: (counts[fields], fields == FIELDS), default=0)


def _scan(source: Source, scanner: SwfScanner) -> Iterator[Columns]:
    """Blocks are small, to stay in the cache; chunks are large, since each costs many calls to Polars."""
    columns = Columns()
    for block in source.blocks():
        if len(columns.job_id) > _CHUNK_BYTES:
            yield columns
            columns = Columns()
        scanner.scan(block, columns)
    yield columns


def _chunk(columns: Columns, labels: list[str | None]) -> pl.DataFrame:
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


def _timezone(header: dict[str, str], notices: list[str]) -> tzinfo | None:
    for key in ("timezonestring", "timezone"):
        if key in header:
            try:
                return parse_zone(header[key])
            except ValueError:
                notices.append(f"The header's time zone {header[key]} is unknown, and is passed over.")
    return None
