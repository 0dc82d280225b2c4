"""Users have stores of every version. The samples are never rewritten: a new version adds one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from slotwise.queue import requests
from slotwise.queue.home import Home
from slotwise.queue.server.configuration import stored_config
from slotwise.queue.server.handler import RequestHandler
from slotwise.queue.server.store import Store

OWNER = 0
NOW = 1_000_010.0


def test_a_store_of_version_1_opens_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_setaffinity", lambda pid, cpus: None)
    home = Home(tmp_path)
    home.prepare()
    with closing(sqlite3.connect(home.store)) as database:
        database.executescript(Path(__file__).with_name("store-v1.sql").read_text())
    with closing(Store(home)) as store:
        config = stored_config(store, home)
        handler = RequestHandler(home, store, config, NOW)
        jobs = handler.answer(requests.Status([1, 2, 3, 4, 5, 6]), OWNER).jobs
        attempts = handler.answer(requests.ListAttempts(requests.Target(3)), OWNER)
        assert handler.table.database.line(3, 2) == b"echo c"
        assert handler.table.database.environment(handler.table.open[3].record.environment) == {
            b"COLOUR": b"blue"
        }
    assert [(job.name, job.state, job.reason) for job in jobs] == [
        ("done", "done", ""),
        ("failed", "failed", "exit code 1"),
        ("lines", "running", ""),
        ("held", "held", ""),
        ("after", "dependent", "after job 3"),
        ("skipped", "cancelled", "job 2 failed"),
    ]
    lines = jobs[2]
    assert (lines.done, lines.running, lines.waiting, lines.limit, lines.memory_mb) == (1, 1, 1, 60, 100)
    ran = [(each.task, each.node, each.outcome) for each in (*attempts.ended, *attempts.running)]
    assert ran == [(1, "n1:f-0", "done"), (2, "n1:f-0", None)]
    assert [(each.tag, each.lease) for each in handler.pool.pilots.values()] == [("f-0", 600)]
    assert (attempts.ended[0].stdout_bytes, attempts.ended[0].origin) == (None, None)
    assert config.pilots.sites["campus"].kind == "slurm"
