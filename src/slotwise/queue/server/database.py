"""The queries on the store. Nothing else knows its tables."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Final

from msgspec import json, msgpack, structs

from slotwise.queue.home import DROPPED
from slotwise.queue.messages import Outcome
from slotwise.queue.raw_ids import RAW_IDS
from slotwise.queue.requests import (
    LINES_PER_CHUNK,
    MOST_TASKS,
    Asked,
    Attempt,
    FindJobs,
    ListAttempts,
    ListTasks,
    Spec,
    Target,
)
from slotwise.queue.server.records import HookRecord, JobRecord, RunnerRecord, SeatRecord, TaskStates
from slotwise.queue.server.store import Row, Store
from slotwise.queue.task_ids import TaskIds, count_tasks
from slotwise.queue.task_listing import ListedAttempt

_COLUMNS: Final = JobRecord.__struct_fields__[:-1]
_SAVE_JOB: Final = (
    f"INSERT INTO jobs VALUES ({', '.join('?' * len(_COLUMNS))}) ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(
        f"{name} = excluded.{name}" for name in ("token", "environment", *_COLUMNS[_COLUMNS.index("held") :])
    )
)
_AMONG: Final = "IN (SELECT value FROM json_each(?))"
_ATTEMPT: Final = "serial, job, task, attempt, node, start, end, outcome, code, printed, note"
_OUTPUT: Final = "stdout_bytes, stderr_bytes, origin, cpu_seconds, peak_memory, cards"
_KINDS: Final = {
    "all": "1",
    "printed": f"(printed OR instr(note, '{DROPPED}'))",
    "unsuccessful": "outcome != 'done'",
    "notable": "(printed OR outcome != 'done')",
}
_IS_LATEST: Final = """NOT EXISTS (SELECT 1 FROM attempts AS later
    WHERE later.job = attempts.job AND later.task = attempts.task AND later.attempt > attempts.attempt)"""
_SPEC: Final = msgpack.Decoder(Spec)


def digest(*parts: bytes) -> bytes:
    total = hashlib.blake2b(digest_size=20)
    for part in parts:
        total.update(len(part).to_bytes(8))
        total.update(part)
    return total.digest()


class Database:
    """Reads and writes jobs, attempts, seats and runners. Nothing is on disk until the store commits."""

    def __init__(self, store: Store) -> None:
        self.store: Final = store
        self.environment: Final = lru_cache(64)(self._environment)
        self._chunk: Final = lru_cache(16)(self._read_chunk)

    def next_number(self, name: str) -> int:
        """None is given out twice, even if what had it is forgotten."""
        number: int = (self.store.fact(name) or 0) + 1
        self.store.set_fact(name, number)
        return number

    # Jobs

    def add_job(self, job: JobRecord, lines: list[bytes]) -> None:
        self.save_spec(job)
        self.store.write_each("INSERT INTO lines VALUES (?, ?, ?)", ((job.id, *c) for c in enumerate(lines)))
        self.save_job(job)

    def save_spec(self, job: JobRecord) -> None:
        self.store.write("REPLACE INTO specs VALUES (?, ?)", job.id, msgpack.encode(job.spec))

    def save_job(self, job: JobRecord, states: TaskStates | None = None) -> None:
        self.store.write(_SAVE_JOB, *structs.astuple(job)[:-1])
        changes = states.take_changes() if states else ()
        self.store.write_each("REPLACE INTO progress VALUES (?, ?, ?)", ((job.id, *c) for c in changes))

    def states(self, job: JobRecord) -> TaskStates:
        chunks = self.store.read("SELECT chunk, states FROM progress WHERE job = ?", job.id)
        return TaskStates(count_tasks(job.spec.array), chunks)

    def job(self, job: int) -> JobRecord | None:
        return next(self._jobs("id = ?", job), None)

    def job_with_token(self, token: str) -> JobRecord | None:
        return next(self._jobs("token = ?", token), None)

    def runs(self, key: bytes) -> Iterator[JobRecord]:
        """From the latest, back to the first that was not seen to succeed."""
        first = "SELECT min(id) FROM jobs WHERE run_key = ?1 AND (NOT told OR failed OR cancelled)"
        return self._jobs(f"run_key = ?1 AND id >= ({first}) ORDER BY id DESC", key)

    def open_jobs(self) -> Iterator[JobRecord]:
        return self._jobs("end IS NULL ORDER BY id")

    def skipped_for(self, job: int) -> list[JobRecord]:
        return list(self._jobs("skipped_for = ?", job))

    def skipped(self) -> list[JobRecord]:
        return list(self._jobs("skipped_for IS NOT NULL"))

    def ended_jobs(self, user: str | None, most: int | None) -> tuple[list[JobRecord], int]:
        """The latest, and how many there are in all."""
        where, users = ("end IS NOT NULL", []) if user is None else ("end IS NOT NULL AND user = ?", [user])
        (total,) = self.store.read(f"SELECT count(*) FROM jobs WHERE {where}", *users).fetchone()
        latest = self._jobs(f"{where} ORDER BY end DESC LIMIT ?", *users, -1 if most is None else most)
        return list(latest), total

    def latest_ended(self, user: str | None, most: int) -> list[JobRecord]:
        """A user's are looked for among the last thousand."""
        last = "SELECT id FROM jobs WHERE end IS NOT NULL ORDER BY end DESC LIMIT ?1"
        where = f"id IN ({last}) AND (?2 IS NULL OR user = ?2) ORDER BY end DESC LIMIT ?3"
        return list(self._jobs(where, most if user is None else 1000, user, most))

    def ended_since(self, request: ListTasks, most: int) -> list[int]:
        """The first ids. The index of ends says where the first page begins, and spares it old jobs."""
        oldest = "SELECT min(id + 0) FROM jobs INDEXED BY jobs_by_end WHERE end >= ?"
        first = request.first[0] or self.store.read(oldest, request.since).fetchone()[0]
        query = f"""SELECT id FROM jobs NOT INDEXED WHERE id >= ? AND end >= ? AND (? OR uid {_AMONG})
            ORDER BY id LIMIT ?"""
        uids = json.encode(request.uids).decode()
        return [job for (job,) in self.store.read(query, first, request.since, not request.uids, uids, most)]

    def ids_of(self, uid: int, ended_before: float | None) -> list[int]:
        query = "SELECT id FROM jobs WHERE uid = ?1 AND (?2 IS NULL OR end < ?2) ORDER BY id"
        return [job for (job,) in self.store.read(query, uid, ended_before)]

    def find(self, request: FindJobs, uid: int) -> list[int]:
        query = "SELECT id FROM jobs WHERE id BETWEEN ? AND ? AND (uid = ? OR NOT ?) ORDER BY id DESC LIMIT ?"
        most = 1 if request.latest else -1
        rows = self.store.read(query, request.first, request.last, uid, request.latest, most)
        return sorted(job for (job,) in rows)

    def untold(self, uid: int) -> list[int]:
        return sorted(
            job for (job,) in self.store.read("SELECT id FROM jobs WHERE uid = ? AND NOT told", uid)
        )

    def mark_told(self, jobs: list[int]) -> None:
        self.store.write_each("UPDATE jobs SET told = 1 WHERE id = ?", ([job] for job in jobs))

    def forget(self, jobs: list[int]) -> None:
        self.store.write_each("DELETE FROM jobs WHERE id = ?", ([job] for job in jobs))
        for table in ("specs", "lines", "progress", "attempts"):
            self.store.write_each(f"DELETE FROM {table} WHERE job = ?", ([job] for job in jobs))
        self.prune_environments()

    def prune_environments(self) -> None:
        in_use = "SELECT environment FROM jobs UNION ALL SELECT environment FROM hooks"
        self.store.write(f"DELETE FROM environments WHERE digest NOT IN ({in_use})")

    def keep_environment(self, variables: dict[bytes, bytes]) -> bytes:
        encoded = msgpack.encode(variables)
        key = digest(encoded)
        self.store.write("INSERT OR IGNORE INTO environments VALUES (?, ?)", key, encoded)
        return key

    def line(self, job: int, index: int) -> bytes:
        return self._chunk(job, index // LINES_PER_CHUNK)[index % LINES_PER_CHUNK]

    # Raw ids

    def take_raw_ids(self, count: int) -> int | None:
        """The first of so many in a row. None if open jobs leave no such row.

        As in Slurm they begin anew when they run out, and are then taken from jobs that have ended.
        """
        for first in (self.store.fact("next raw id") or RAW_IDS.start, RAW_IDS.start):
            while first + count <= RAW_IDS.stop:
                holders = self._holders(first, first + count - 1)
                if ends := [ids.stop for job, ids in holders if job.end is None]:
                    first = max(ends)
                    continue
                ended = ([job.id] for job, _ in holders)
                self.store.write_each("UPDATE jobs SET first_raw_id = NULL WHERE id = ?", ended)
                self.store.set_fact("next raw id", first + count)
                return int(first)
        return None

    def task_with(self, raw_id: int) -> list[Target]:
        for job, ids in self._holders(raw_id, raw_id) if raw_id in RAW_IDS else ():
            task = TaskIds(job.spec.array)[ids.index(raw_id)]
            return [Target(job.id, [(task, task, 1)])]
        return []

    def _holders(self, first: int, last: int) -> list[tuple[JobRecord, range]]:
        """The jobs that have any raw id from the first to the last, each with all of its own."""
        before = "SELECT ifnull(max(first_raw_id), 0) FROM jobs WHERE first_raw_id <= ?1"
        jobs = self._jobs(f"first_raw_id BETWEEN ({before}) AND ?2", first, last)
        found = ((job, job.first_raw_id or 0, count_tasks(job.spec.array)) for job in jobs)
        return [(job, range(own, own + count)) for job, own, count in found if own + count > first]

    # Attempts

    def add_attempts(self, rows: Iterable[Row]) -> None:
        """Each has the fields of an `Attempt` but its serial, with the job's round after the note.

        It has no pid, and ends with an encoded `Asked` or None.
        """
        self.store.write_each(f"INSERT INTO attempts VALUES (NULL{', ?' * 18})", rows)

    def keep_asked(self, job: int, asked: Asked) -> None:
        """For the job's attempts so far, as it is about to ask for something else."""
        query = "UPDATE attempts SET asked = ? WHERE job = ? AND asked IS NULL"
        self.store.write(query, msgpack.encode(asked), job)

    def carry_output(self, old: int, new: int, tasks: dict[int, int], delivered: int) -> int:
        """Give the tasks of a new job, as attempt 0, the output of those of an old one that are done.

        Returns the serial that stands for `delivered` among the new attempts.
        """
        done = self.attempts(ListAttempts(Target(old), which="printed", latest=True), MOST_TASKS)
        kept = [each for each in done if each.task in tasks]
        rows = [
            (
                *(new, tasks[a.task], 0, a.node, a.start, a.end, a.outcome, a.exit_code, True, a.note, 0),
                *(a.stdout_bytes, a.stderr_bytes, msgpack.encode(a.origin or (old, a.task, a.attempt))),
                *(None, None, None, None),
            )
            for a in kept
        ]
        cut = sum(each.serial <= delivered for each in kept)
        self.add_attempts(rows[:cut])
        serial = self.last_serial()
        self.add_attempts(rows[cut:])
        return serial

    def origins(self, run_keys: set[bytes]) -> set[tuple[int, int]]:
        """The uid and id of each job whose output has been carried over to a run with one of these keys."""
        query = "SELECT uid, origin FROM jobs JOIN attempts ON job = id WHERE run_key = ? AND NOT attempt"
        rows = (row for key in run_keys for row in self.store.read(query, key))
        return {(uid, msgpack.decode(origin)[0]) for uid, origin in rows}

    def last_attempts(self, job: int, tasks: list[int]) -> dict[int, int]:
        query = f"SELECT task, max(attempt) FROM attempts WHERE job = ? AND task {_AMONG} GROUP BY task"
        return dict(self.store.read(query, job, json.encode(tasks).decode()))

    def outcomes(self, job: JobRecord, task: int) -> list[Outcome]:
        """Since the job was last retried by hand."""
        query = "SELECT outcome FROM attempts WHERE job = ? AND task = ? AND round = ?"
        return [outcome for (outcome,) in self.store.read(query, job.id, task, job.round)]

    def last_cards(self, job: int) -> list[str]:
        row = self.store.read(
            "SELECT cards FROM attempts WHERE job = ? ORDER BY serial DESC LIMIT 1", job
        ).fetchone()
        return str(row[0]).split(",") if row and row[0] else []

    def latest_runs(self, job: int, most: int) -> list[tuple[float, float, Outcome, float | None]]:
        """Of a job's last attempts: start, end, outcome and cpu seconds."""
        query = """SELECT start, end, outcome, cpu_seconds FROM attempts INDEXED BY attempts_by_job
            WHERE job = ? AND attempt ORDER BY serial DESC LIMIT ?"""
        return self.store.read(query, job, most).fetchall()

    def last_serial(self) -> int:
        return int(self.store.read("SELECT ifnull(max(serial), 0) FROM attempts").fetchone()[0])

    def attempts(self, request: ListAttempts, most: int) -> list[Attempt]:
        job, spans, after = request.target.job, request.target.tasks, request.after
        where = (
            f"job = ? AND serial > ? AND {_KINDS[request.which]} AND {_IS_LATEST if request.latest else 1}"
        )
        rows: list[Any] = []
        if not spans:
            query = f"SELECT {_ATTEMPT}, {_OUTPUT} FROM attempts WHERE {where} ORDER BY serial LIMIT ?"
            rows += self.store.read(query, job, after, most)
        for first, last, step in spans:
            query = f"""SELECT {_ATTEMPT}, {_OUTPUT} FROM attempts INDEXED BY attempts_by_task
                WHERE {where} AND task BETWEEN ? AND ? AND (task - ?) % ? = 0 ORDER BY serial LIMIT ?"""
            rows += self.store.read(query, job, after, first, last, first, step, most)
        return [_attempt(*row) for row in sorted(set(rows))[:most]]

    def task_beyond(self, job: int, first: int, last: int, attempts: int) -> int | None:
        """The task up to which those from the first to the last have had so many attempts, if they have."""
        query = (
            "SELECT task FROM attempts WHERE job = ? AND task BETWEEN ? AND ? ORDER BY task LIMIT 1 OFFSET ?"
        )
        return next((task for (task,) in self.store.read(query, job, first, last, attempts)), None)

    def attempts_between(self, job: int, first: int, last: int, request: ListTasks) -> list[ListedAttempt]:
        """By task. It leaves out most that the request does not want, but none that was cancelled."""
        outcomes = json.encode([*request.outcomes, "cancelled"]).decode()
        among = "job = ?1 AND task BETWEEN ?2 AND ?3"
        query = f"""SELECT task, attempt, node, start, end, outcome, code, cpu_seconds, peak_memory, asked
            FROM attempts INDEXED BY attempts_by_task WHERE {among} AND attempt
            AND (end >= ?4 OR outcome = 'cancelled')
            AND (?5 OR task IN (SELECT task FROM attempts WHERE {among} AND outcome {_AMONG}))
            ORDER BY task, attempt"""
        takes_all = request.with_superseded or not request.outcomes
        rows = self.store.read(query, job, first, last, request.since, takes_all, outcomes)
        return [ListedAttempt(*row) for row in rows]

    def finished_tasks(self, after_job: int, after_task: int, most: int) -> list[Any]:
        """Each one's last attempt: with max(), SQLite takes the other columns from that row."""
        query = """SELECT job, task, max(attempt), node, start, end, outcome, code,
            cpu_seconds, peak_memory, asked FROM attempts WHERE (job, task) > (?, ?) AND attempt
            GROUP BY job, task ORDER BY job, task LIMIT ?"""
        return self.store.read(query, after_job, after_task, most).fetchall()

    def all_attempts(self, after: tuple[int, int, int], most: int) -> list[Any]:
        """As `finished_tasks`, with the earlier attempts too."""
        query = """SELECT job, task, attempt, node, start, end, outcome, code, cpu_seconds, peak_memory, asked
            FROM attempts WHERE (job, task, attempt) > (?, ?, ?) AND attempt
            ORDER BY job, task, attempt LIMIT ?"""
        return self.store.read(query, *after, most).fetchall()

    # Hooks

    def add_hook(self, hook: HookRecord) -> None:
        self.store.write(
            "INSERT INTO hooks VALUES (?, ?, ?)", hook.id, hook.environment, msgpack.encode(hook)
        )

    def remove_hook(self, hook: HookRecord) -> None:
        self.store.write("DELETE FROM hooks WHERE id = ?", hook.id)

    def hooks(self) -> list[HookRecord]:
        rows = self.store.read("SELECT record FROM hooks ORDER BY id")
        return [msgpack.decode(record, type=HookRecord) for (record,) in rows]

    # Seats and runners

    def save(self, record: SeatRecord | RunnerRecord) -> None:
        self.store.write(f"REPLACE INTO {_table(record)} VALUES (?, ?)", record.id, msgpack.encode(record))

    def remove(self, record: SeatRecord | RunnerRecord) -> None:
        self.store.write(f"DELETE FROM {_table(record)} WHERE id = ?", record.id)

    def seats(self) -> list[SeatRecord]:
        rows = self.store.read("SELECT record FROM seats ORDER BY id")
        return [msgpack.decode(record, type=SeatRecord) for (record,) in rows]

    def runners(self) -> list[RunnerRecord]:
        rows = self.store.read("SELECT record FROM runners")
        return [msgpack.decode(record, type=RunnerRecord) for (record,) in rows]

    def _jobs(self, where: str, *values: object) -> Iterator[JobRecord]:
        query = f"SELECT jobs.*, spec FROM jobs JOIN specs ON job = id WHERE {where}"
        for *columns, spec in self.store.read(query, *values):
            yield JobRecord(*columns, spec=_SPEC.decode(spec))  # type: ignore[misc]

    def _environment(self, key: bytes) -> dict[bytes, bytes]:
        (variables,) = self.store.read("SELECT variables FROM environments WHERE digest = ?", key).fetchone()
        return msgpack.decode(variables, type=dict[bytes, bytes])

    def _read_chunk(self, job: int, chunk: int) -> list[bytes]:
        query = "SELECT text FROM lines WHERE job = ? AND chunk = ?"
        return bytes(self.store.read(query, job, chunk).fetchone()[0]).split(b"\n")


def _attempt(*row: Any) -> Attempt:
    *first, printed, note, stdout_bytes, stderr_bytes, origin, cpu_seconds, peak_memory, cards = row
    output = (stdout_bytes, stderr_bytes, origin and tuple(msgpack.decode(origin)))
    used = (cpu_seconds, peak_memory, cards.split(",") if cards else [])
    return Attempt(*first, bool(printed), note, *output, *used)  # type: ignore[call-arg]


def _table(record: SeatRecord | RunnerRecord) -> str:
    return "seats" if isinstance(record, SeatRecord) else "runners"
