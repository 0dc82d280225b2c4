"""The store's tables. A later version adds a step here, and never edits one: users have stores of each."""

from typing import Final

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
)
VERSION: Final = len(MIGRATIONS)
