"""Turns the lines of a Standard Workload Format file into packed columns of usable jobs."""

# Compiled by mypyc.

# Compiled by mypyc.

import math
from typing import Final

from librt.strings import BytesWriter, write_f64_le, write_i64_le, write_u32_le
from librt.vecs import vec
from mypy_extensions import i64, u32

from slotwise.formats.scanners import EXACT_DIGITS, LINE_FEED, MINUS, POINT, SEMICOLON, SPACE, ZERO
from slotwise.model.resources import LARGEST_AMOUNT, LATEST_TIME

FIELD_NAMES: Final = (
    *("job number", "submit time", "wait time", "run time", "allocated processors", "cpu time"),
    *("used memory", "requested processors", "requested time", "requested memory", "status", "user"),
    *("group", "executable", "queue", "partition", "preceding job", "think time"),
)
FIELDS: Final = 18
JOB: Final = 0
SUBMIT: Final = 1
WAIT: Final = 2
RUN: Final = 3
ALLOCATED: Final = 4
CPU_TIME: Final = 5
REQUESTED: Final = 7
LIMIT: Final = 8
MEMORY: Final = 9
STATUS: Final = 10
USER: Final = 11
GROUP: Final = 12
QUEUE: Final = 14
PARTITION: Final = 15

# What can be wrong with a line
SOUND: Final = 0
WRONG_FIELDS: Final = 1
UNREADABLE: Final = 2
NO_SUBMIT: Final = 3
NO_RUN: Final = 4
NO_CPUS: Final = 5
TOO_LARGE: Final = 6

UNKNOWN: Final = -1
SMALL_LABELS: Final = 2048
"""Users, groups and the like below this number are their own codes. Others are looked up."""


class SwfColumns:
    """Little-endian numbers, negative where the record does not say."""

    def __init__(self) -> None:
        self.job_id = BytesWriter()
        self.submit = BytesWriter()
        self.run = BytesWriter()
        self.cpus = BytesWriter()
        self.limit = BytesWriter()
        self.start = BytesWriter()
        self.memory_mb = BytesWriter()
        self.allocated_cpus = BytesWriter()
        self.cpu_seconds = BytesWriter()
        # The rest have 32 bits. All but `line` are positions in the scanner's `labels`.
        self.user = BytesWriter()
        self.group = BytesWriter()
        self.queue = BytesWriter()
        self.partition = BytesWriter()
        self.status = BytesWriter()
        self.line = BytesWriter()


class Fault:
    """A reason to skip records, with the first record that had it."""

    def __init__(self, reason: str, first_line: i64, example: str) -> None:
        self.reason = reason
        self.example = example
        self.first_line = first_line
        self.count: i64 = 0


class SwfScanner:
    """Scans one file, a block of lines at a time."""

    def __init__(self, usual_fields: i64) -> None:
        self.labels: list[str | None] = [None, *map(str, range(SMALL_LABELS))]
        self.faults: dict[int, Fault] = {}
        self.stated: i64 = 0
        """Bit N is set once field N has held a value."""
        self._usual_fields = usual_fields
        self._codes: dict[bytes, int] = {}
        self._line: i64 = 0
        self._values = vec[i64]([UNKNOWN] * FIELDS)
        self._cpu_fraction = 0.0
        self._unreadable = ""

    def scan(self, block: bytes, columns: SwfColumns) -> None:
        """Read the next block of the file, which ends with a line feed."""
        at: i64 = 0
        while at < len(block):
            self._line += 1
            at, fields = self._read_line(block, at)
            if not fields:
                continue
            for absent in range(fields, FIELDS):
                self._values[absent] = UNKNOWN
            fault = self._fault(fields)
            if fault == SOUND:
                self._write_request(columns)
                self._write_outcome(columns)
            else:
                self._skip(fault, fields)

    def _read_line(self, block: bytes, at: i64) -> tuple[i64, i64]:
        """Fill `_values`. Returns where the next line starts, and how many fields this one has."""
        values, stated = self._values, self.stated
        field: i64 = 0
        self._cpu_fraction = 0.0
        byte: i64 = block[at]
        while True:
            while byte <= SPACE and byte != LINE_FEED:
                at += 1
                byte = block[at]
            if byte in (LINE_FEED, SEMICOLON):
                break
            first = at
            negative = byte == MINUS
            if negative:
                at += 1
                byte = block[at]
            value: i64 = 0
            while ZERO <= byte <= ZERO + 9 and at - first < EXACT_DIGITS:
                value = value * 10 + byte - ZERO
                at += 1
                byte = block[at]
            has_digits = at > first + i64(negative)
            if byte > SPACE or not has_digits or (value >= SMALL_LABELS and STATUS <= field <= PARTITION):
                at, value = self._read_unusual(block, first, at, field, value)
                byte = block[at]
            if field < FIELDS:
                values[field] = -value if negative else value
                stated |= i64(not negative) << field
            field += 1
        while block[at] != LINE_FEED:
            at += 1
        self.stated = stated
        return at + 1, field

    def _read_unusual(self, block: bytes, first: i64, at: i64, field: i64, whole: i64) -> tuple[i64, i64]:
        """Finish a field that is more than a few digits. Returns its end and its magnitude."""
        is_label = STATUS <= field <= PARTITION
        fraction, scale = 0.0, 1.0
        if block[at] == POINT:
            at += 1
            while ZERO <= block[at] <= ZERO + 9:
                scale *= 0.1
                fraction += float(i64(block[at]) - ZERO) * scale
                at += 1
        digits_end = at if at > first and block[at - 1] >= ZERO else first
        while block[at] > SPACE and block[at] != SEMICOLON:
            at += 1
        if is_label and (at > digits_end or whole >= SMALL_LABELS):
            return at, self._code(block[first:at])
        if at > digits_end and field < FIELDS:
            return at, self._magnitude(block[first:at], field)
        if field == CPU_TIME:
            self._cpu_fraction = fraction
        return at, whole

    def _code(self, word: bytes) -> i64:
        if word not in self._codes:
            self._codes[word] = len(self.labels) - 1
            self.labels.append(word.decode(errors="backslashreplace"))
        return self._codes[word]

    def _magnitude(self, word: bytes, field: i64) -> i64:
        try:
            number = abs(float(word))
        except ValueError:
            number = math.nan
        if number <= LATEST_TIME:
            return abs(int(word)) if word.isdigit() else int(number)
        self._unreadable = self._unreadable or f"{FIELD_NAMES[field]} is {word.decode(errors='replace')}"
        return 0

    def _fault(self, fields: i64) -> i64:
        """Why the line that was just read is no job, if it is none."""
        values, cpus = self._values, self._cpus()
        if fields != FIELDS and fields != self._usual_fields:
            return WRONG_FIELDS
        if self._unreadable:
            return UNREADABLE
        if values[SUBMIT] < 0:
            return NO_SUBMIT
        if values[RUN] <= 0:
            return NO_RUN
        if cpus <= 0:
            return NO_CPUS
        if cpus > LARGEST_AMOUNT or float(cpus) * float(values[MEMORY]) > 1024.0 * LARGEST_AMOUNT:
            return TOO_LARGE
        return SOUND

    def _skip(self, fault: i64, fields: i64) -> None:
        if fault not in self.faults:
            reason, example = self._words(fields)[fault]
            self.faults[fault] = Fault(reason, self._line, example)
        self.faults[fault].count += 1
        self._unreadable = ""

    def _words(self, fields: i64) -> dict[int, tuple[str, str]]:
        """For each fault, its reason and what shows it in this line."""
        values = self._values
        return {
            WRONG_FIELDS: ("wrong number of fields", f"it has {fields}, not {self._usual_fields}"),
            UNREADABLE: ("unreadable number", self._unreadable),
            NO_SUBMIT: ("no submit time", f"submit time is {values[SUBMIT]}"),
            NO_RUN: ("no run time", f"run time is {values[RUN]}"),
            NO_CPUS: ("no cpus", f"{values[REQUESTED]} requested, {values[ALLOCATED]} allocated"),
            TOO_LARGE: ("request too large", f"{self._cpus()} processors with {values[MEMORY]} KB each"),
        }

    def _cpus(self) -> i64:
        values = self._values
        return values[REQUESTED] if values[REQUESTED] > 0 else values[ALLOCATED]

    def _write_request(self, columns: SwfColumns) -> None:
        values, cpus = self._values, self._cpus()
        write_i64_le(columns.job_id, values[JOB])
        write_i64_le(columns.submit, values[SUBMIT])
        write_i64_le(columns.cpus, cpus)
        write_i64_le(columns.limit, values[LIMIT])
        memory_mb = (values[MEMORY] * cpus + 1023) // 1024 if values[MEMORY] > 0 else i64(UNKNOWN)
        write_i64_le(columns.memory_mb, memory_mb)
        write_u32_le(columns.user, _position(values[USER]))
        write_u32_le(columns.group, _position(values[GROUP]))
        write_u32_le(columns.queue, _position(values[QUEUE]))
        write_u32_le(columns.line, u32(self._line))

    def _write_outcome(self, columns: SwfColumns) -> None:
        values = self._values
        allocated = values[ALLOCATED]
        write_i64_le(columns.run, values[RUN])
        write_i64_le(columns.start, values[SUBMIT] + values[WAIT] if values[WAIT] >= 0 else i64(UNKNOWN))
        write_i64_le(columns.allocated_cpus, allocated if allocated > 0 else i64(UNKNOWN))
        cpu_time = float(values[CPU_TIME]) + self._cpu_fraction  # the average over the processors
        write_f64_le(columns.cpu_seconds, cpu_time * float(allocated if allocated > 0 else self._cpus()))
        write_u32_le(columns.partition, _position(values[PARTITION]))
        write_u32_le(columns.status, _position(values[STATUS]))


def _position(code: i64) -> u32:
    return u32(max(code + 1, 0))
