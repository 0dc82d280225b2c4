"""The SQLite files: the store, which is synced at every commit, and a copy from which to repair it.

Only the server opens them, and exclusively, so SQLite uses no shared memory. Both count their commits.
A store that is behind its copy has lost some, which SQLite does not tell when its log is damaged.

A spare file holds room that is given up when the disk is full, so that jobs can be cancelled and forgotten.
"""

import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Final

from slotwise.errors import UnreachableError
from slotwise.queue.home import BLOCK, NO_ROOM, Disk, Home, sync_to_disk

MIGRATIONS: Final = (
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
    CREATE TABLE environments (digest BLOB PRIMARY KEY, variables BLOB NOT NULL);
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE, uid INTEGER NOT NULL, user TEXT NOT NULL,
        submit REAL NOT NULL, environment BLOB NOT NULL, run_key BLOB, lines_digest BLOB,
        held INTEGER NOT NULL, dependent INTEGER NOT NULL, skipped_for INTEGER, round INTEGER NOT NULL,
        eligible REAL NOT NULL, start REAL, end REAL, told INTEGER NOT NULL,
        done INTEGER NOT NULL, failed INTEGER NOT NULL, cancelled INTEGER NOT NULL,
        code INTEGER, reason TEXT NOT NULL
    );
    CREATE INDEX jobs_by_end ON jobs (end);
    CREATE INDEX jobs_untold ON jobs (uid) WHERE NOT told;
    CREATE INDEX jobs_by_run ON jobs (run_key) WHERE run_key IS NOT NULL;
    CREATE INDEX jobs_skipped ON jobs (skipped_for) WHERE skipped_for IS NOT NULL;
    CREATE TABLE specs (job INTEGER PRIMARY KEY, spec BLOB NOT NULL);
    CREATE TABLE lines (job INTEGER, chunk INTEGER, text BLOB NOT NULL, PRIMARY KEY (job, chunk));
    CREATE TABLE progress (
        job INTEGER, chunk INTEGER, states BLOB NOT NULL, PRIMARY KEY (job, chunk)
    ) WITHOUT ROWID;
    CREATE TABLE attempts (
        serial INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL, task INTEGER NOT NULL,
        attempt INTEGER NOT NULL, node TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
        outcome TEXT NOT NULL, code INTEGER, printed INTEGER NOT NULL, note TEXT NOT NULL,
        round INTEGER NOT NULL
    );
    CREATE UNIQUE INDEX attempts_by_task ON attempts (job, task, attempt);
    CREATE INDEX attempts_by_job ON attempts (job);
    CREATE TABLE runners (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE seats (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
    """,
    """
    ALTER TABLE jobs ADD COLUMN delivered BLOB;
    ALTER TABLE jobs ADD COLUMN abandoned INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE attempts ADD COLUMN stdout_bytes INTEGER;
    ALTER TABLE attempts ADD COLUMN stderr_bytes INTEGER;
    ALTER TABLE attempts ADD COLUMN origin BLOB;
    """,
    """
    ALTER TABLE jobs ADD COLUMN cpu_seconds REAL;
    ALTER TABLE jobs ADD COLUMN peak_memory INTEGER;
    ALTER TABLE jobs ADD COLUMN excused INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE attempts ADD COLUMN cpu_seconds REAL;
    ALTER TABLE attempts ADD COLUMN peak_memory INTEGER;
    ALTER TABLE attempts ADD COLUMN cards TEXT;
    ALTER TABLE attempts ADD COLUMN asked BLOB;
    CREATE TABLE hooks (id INTEGER PRIMARY KEY, environment BLOB NOT NULL, record BLOB NOT NULL);
    """,
    """
    ALTER TABLE jobs ADD COLUMN first_raw_id INTEGER;
    CREATE INDEX jobs_by_raw_id ON jobs (first_raw_id) WHERE first_raw_id IS NOT NULL;
    """,
)
"""The tables. A later version adds a step here, and never edits one: users have stores of each."""
VERSION: Final = len(MIGRATIONS)
Row = Sequence[Any]
_SET_FACT: Final = "INSERT OR REPLACE INTO facts VALUES (?, ?)"
_DAMAGE: Final = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_LOG_PAGES: Final = 1000
"""Or fewer on a small disk."""
_SPARE, _PIECE = 2 << 20, 256 << 10
_log: Final = logging.getLogger(__name__)


class Store:
    """The open store and its copy. Writes gather in one transaction until `commit`."""

    def __init__(self, home: Home) -> None:
        self._home: Final = home
        self._writes: Final[list[tuple[str, list[Row]]]] = []
        self._copy: sqlite3.Connection | None = None
        self.is_short_of_room = False
        """It has drawn on its spare room, which new jobs must not take."""
        self._checkpointed = self._compacted = -1
        try:
            if not home.exists():
                _create(home.store)
            self._main: Final = self._open_main_on_any_disk()
            self._commits = _commits(self._main)
            self._open_copy()
        except (sqlite3.Error, OSError) as error:
            raise UnreachableError(self.explain(error)) from None
        with suppress(OSError):
            if not self.is_short_of_room:
                self._fill_spare()

    def read(self, query: str, *values: object) -> sqlite3.Cursor:
        return self._main.execute(query, values)

    def write(self, statement: str, *values: object) -> None:
        self.write_each(statement, [values])

    def write_each(self, statement: str, rows: Iterable[Row]) -> None:
        if rows := list(rows):
            if not self._main.in_transaction:
                self._main.execute("BEGIN")
            self._main.executemany(statement, rows)
            self._writes.append((statement, rows))

    def fact(self, name: str) -> Any:
        return next((value for (value,) in self.read("SELECT value FROM facts WHERE name = ?", name)), None)

    def set_fact(self, name: str, value: object) -> None:
        self.write(_SET_FACT, name, value)

    def is_changed(self) -> bool:
        return bool(self._writes)

    def commit(self) -> None:
        if self._writes:
            self.set_fact("commits", self._commits + 1)
            self._main.execute("COMMIT")
            self._commits += 1
            self._repeat_in_copy()
            self._writes.clear()

    def roll_back(self) -> None:
        self._writes.clear()
        self._main.rollback()

    def regain_room(self) -> bool:
        """Tries to make the spare room whole, and a sizeable commit beside it. Says whether it could."""
        try:
            self.compact()
            self._fill_spare()
            self.set_fact("probe", bytes(1 << 18))
            self.commit()
            self.set_fact("probe", None)
            self.commit()
        except (sqlite3.Error, OSError):
            self.roll_back()
            return False
        self.is_short_of_room = False
        if self._copy is None:
            self._renew_copy()
        return True

    def is_full(self, error: Exception) -> bool:
        """Whether this came of a lack of room. SQLite takes a full quota for any other fault of the disk."""
        code = _code(error)
        if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            try:
                with tempfile.TemporaryFile(dir=self._home.folder) as probe:
                    probe.write(os.urandom(_PIECE))
                    os.fsync(probe.fileno())
            except OSError as refusal:
                error = refusal
        return code == sqlite3.SQLITE_FULL or getattr(error, "errno", 0) in NO_ROOM

    def make_room(self) -> bool:
        """On a full disk: reuse the log, or give up some spare room, or at last the copy."""
        self.is_short_of_room = True
        with suppress(sqlite3.Error):
            if self._checkpointed != self._commits:
                self._main.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()
                self._checkpointed = self._commits
                return True
        return self._give_up_room()

    def close(self) -> None:
        for database in filter(None, (self._main, self._copy)):
            database.close()

    def explain(self, error: Exception) -> str:
        if isinstance(error, _DamagedError) or _code(error) in _DAMAGE:
            return (
                f"the queue's store {self._home.store} is damaged ({error}), and has been left as it is. "
                "To restore it from its copy, run: slotwise server repair"
            )
        cause = error.strerror if isinstance(error, OSError) else error
        return (
            f"cannot write to {self._home.folder} ({cause}). Is the disk or your quota full? "
            "No accepted job is lost, and the queue goes on when there is room"
        )

    def compact(self) -> None:
        """Forgotten jobs leave free pages, which only this gives back to the disk."""
        free, pages = (self.read(f"PRAGMA {name}_count").fetchone()[0] for name in ("freelist", "page"))
        if self._compacted != self._commits and free > max(pages // 4, 256):
            self._compacted = self._commits
            for statement in ("PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
                self._main.execute(statement).fetchall()
            self._renew_copy()

    def _give_up_room(self) -> bool:
        self.is_short_of_room = True
        with suppress(FileNotFoundError):
            if (size := self._home.spare.stat().st_size) > _PIECE:
                os.truncate(self._home.spare, size - _PIECE)
            else:
                self._home.spare.unlink()
            return True
        self._drop_copy()
        files = list(self._home.folder.glob(self._home.copy.name + "*"))
        for file in files:
            file.unlink()
        return bool(files)

    def _fill_spare(self) -> None:
        """With bytes that no file system can compress."""
        with self._home.spare.open("ab") as spare:
            spare.write(os.urandom(max(_SPARE - spare.tell(), 0)))

    def _open_main_on_any_disk(self) -> sqlite3.Connection:
        """Its log needs a file, and a migration needs room."""
        while True:
            try:
                return self._open_main()
            except sqlite3.OperationalError as error:
                made_room = self._give_up_room() if self.is_full(error) else False
                if not made_room:
                    raise

    def _open_main(self) -> sqlite3.Connection:
        with _closed_on_error(_open_whole(self._home.store)) as database:
            if _version(database) > VERSION:
                raise UnreachableError(
                    f"{self._home.store} was written by a later Slotwise; upgrade this one"
                )
            database.execute("PRAGMA synchronous = FULL")
            _migrate(database)
        return database

    def _open_copy(self) -> None:
        commits = None
        with suppress(sqlite3.Error):
            self._copy = _open(self._home.copy)
            commits = _commits(self._copy)
            if commits == self._commits and _version(self._copy) == VERSION:
                return
        if commits is not None and commits > self._commits:
            raise _DamagedError("its last changes are missing")
        self._renew_copy()

    def _renew_copy(self) -> None:
        self._drop_copy()
        try:
            _duplicate(self._main, self._home.copy)
            self._copy = _open(self._home.copy)
        except (sqlite3.Error, OSError) as error:
            _log.warning("The store has no current copy: %s", error)

    def _repeat_in_copy(self) -> None:
        if self._copy is None:
            return
        try:
            self._copy.execute("BEGIN")
            for statement, rows in self._writes:
                self._copy.executemany(statement, rows)
            self._copy.execute("COMMIT")
        except sqlite3.Error as error:
            _log.warning("The store's copy cannot be written, and is made anew: %s", error)
            self._renew_copy()

    def _drop_copy(self) -> None:
        if self._copy is not None:
            self._copy.close()
            self._copy = None


class _DamagedError(sqlite3.DatabaseError):
    pass


def repair(home: Home) -> Path | None:
    """Restore a damaged store from its copy, and say where the damaged one is kept. None if it is whole."""
    if not home.exists():
        return None
    home.prepare()
    lock = home.lock()
    if lock is None:
        raise UnreachableError("a server is using the store; end it with: slotwise server stop")
    try:
        return _restore(home)
    finally:
        os.close(lock)


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _restore(home: Home) -> Path | None:
    with suppress(sqlite3.Error), closing(_open_whole(home.store)) as store:
        if _commits(store) >= _commits_in(home.copy):
            return None
    kept = home.folder / time.strftime("damaged-%Y%m%d-%H%M%S")
    try:
        with closing(_open_whole(home.copy)) as copy:
            kept.mkdir(0o700, exist_ok=True)
            for file in home.folder.glob(home.store.name + "*"):
                file.rename(kept / file.name)
            _duplicate(copy, home.store)
    except (sqlite3.Error, OSError) as error:
        raise UnreachableError(
            f"cannot restore the store from {home.copy} ({error}). To begin anew, move {home.folder} away; "
            "it has the jobs' output too"
        ) from None
    return kept


@contextmanager
def _closed_on_error(database: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """Or it would keep its lock."""
    try:
        yield database
    except Exception:
        database.close()
        raise


def _open(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, isolation_level=None)
    with _closed_on_error(database):
        pages = max(min(Disk.of(path.parent).size // BLOCK // 64, _LOG_PAGES), 1)
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = NORMAL;"
            f"PRAGMA wal_autocheckpoint = {pages}; PRAGMA journal_size_limit = {2 * pages * BLOCK}"
        )
    return database


def _open_whole(path: Path) -> sqlite3.Connection:
    if not path.exists() or not path.stat().st_size:
        raise _DamagedError("it is missing or empty")
    with _closed_on_error(_open(path)) as database:
        (result,) = database.execute("PRAGMA quick_check(1)").fetchone()
        if result != "ok" or not _version(database):
            raise _DamagedError("it is no store" if result == "ok" else result.splitlines()[-1])
    return database


def _create(path: Path) -> None:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as empty:
        _migrate(empty)
        _duplicate(empty, path)


def _duplicate(source: sqlite3.Connection, path: Path) -> None:
    """The file appears whole or not at all, so an empty one is never mistaken for a new queue."""
    draft = path.with_suffix(".new")
    try:
        draft.write_bytes(b"")
        draft.chmod(0o600)
        with closing(_open(draft)) as target:
            target.execute("PRAGMA journal_mode = OFF")
            source.backup(target)
            target.execute("PRAGMA journal_mode = WAL")
        sync_to_disk(draft)
        Path(f"{path}-wal").unlink(missing_ok=True)
        draft.rename(path)
        sync_to_disk(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _migrate(database: sqlite3.Connection) -> None:
    for version in range(_version(database), VERSION):
        database.executescript(f"BEGIN; {MIGRATIONS[version]}; PRAGMA user_version = {version + 1}; COMMIT")


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _commits(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT total(value) FROM facts WHERE name = 'commits'").fetchone()[0])


def _commits_in(path: Path) -> int:
    with suppress(sqlite3.Error), closing(_open(path)) as database:
        return _commits(database)
    return 0
