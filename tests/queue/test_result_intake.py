"""The server's end of copying files, with a pilot's messages made by hand and threads that the test runs."""

import errno
import os
import stat
import sys
from concurrent.futures import Future
from itertools import count

import pytest

from slotwise.formats.settings.pilots import site_mark
from slotwise.queue.messages import Ended, Entry, Fetch, Piece, Probe, Probed, Results, Settled
from slotwise.queue.requests import Load
from slotwise.queue.server.pilot_files import PilotFiles
from slotwise.queue.transfers import PIECE
from tests.queue.test_pilot_pool import LEASE, SITE, Pilot, World

FILE, FOLDER, LINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777
DATA = bytes(range(256)) * (5 * PIECE // 256)
ENTRIES = [
    Entry(b"a", FILE, 1),
    Entry(b"d", FOLDER),
    Entry(b"d/b", FILE, len(DATA) - 2),
    Entry(b"old", FILE, 1),
]


class Killed(BaseException):
    pass


class Server(World):
    """It has one pilot, which says that it does not share the job's directory when it is asked."""

    def __init__(self, folder):
        self.directory, self.sent, self.fetched = folder / "job", [], 0
        self.directory.mkdir()
        (self.directory / "old").write_text("old")
        super().__init__(folder)
        self.now = self.handler.table.now = (self.directory / "old").stat().st_ctime + 1000
        mark = site_mark("campus", self.config.pilots.sites["campus"])
        self.far = Pilot(self, f"sw0{mark}-1", "n1", 36_000, {"cpus": 1})
        self.pilots.append(self.far)
        self.link()
        self.id = self.submit(directory=bytes(self.directory), environment={b"HF_TOKEN": b"made-up"})
        self.settle()
        self.ended = Ended(next(iter(self.far.running)), 0, self.now, self.now, "done", 0, False)

    def restart(self):
        super().restart()
        self.files = PilotFiles(
            self.home, self, self.handler.table, self.handler.dispatcher, self.handler.pool
        )

    def kill(self):
        self.store.roll_back()
        self.restart()

    def link(self):
        self.far.join()
        self.files.connect(self.far.runner, None)

    def in_background(self, work):
        (future := Future()).set_result(work())
        return future

    def turn(self, seconds=0):
        self.now = self.handler.table.now = self.now + seconds
        self.files.update()
        self.handler.pool.update()
        self.handler.dispatcher.schedule()
        self.files.review_starts()
        self.handler.commit()
        self.far.take_orders()
        self.files.start_work()

    def exchange(self):
        self.turn()
        for each in self.files.take_transfers(self.far.runner):
            self.sent.append(each)
            if isinstance(each, Probe):
                self.files.on_transfers(self.far.runner, [Probed(each.directory, False)])
            elif isinstance(each, Fetch):
                self.fetched += each.size
                self.files.on_transfers(
                    self.far.runner, [Piece(each, DATA[each.offset : each.offset + each.size])]
                )

    def settle(self):
        for _ in range(12):
            self.exchange()

    def offer(self, entries=ENTRIES, **more):
        self.files.on_transfers(self.far.runner, [Results(self.ended, entries, {}, b"", **more)])

    def found(self):
        return {
            str(p.relative_to(self.directory)): p.is_file() and p.read_bytes()
            for p in self.directory.rglob("*")
        }

    def outcomes(self):
        return [each.outcome for each in self.attempts(self.id)]


WHOLE = {"a": DATA[:1], "d": False, "d/b": DATA[1:-1], "old": DATA[-1:]}


@pytest.fixture
def server(tmp_path):
    made = Server(tmp_path)
    yield made
    made.store.close()


def test_secrets_stay_here_once_a_pilot_turns_out_not_to_share_files(server):
    assert b"HF_TOKEN" not in server.far.environment
    assert (server.found(), list(server.home.transfers.iterdir())) == ({"old": b"old"}, [])


@pytest.mark.parametrize("turns", range(9))
@pytest.mark.parametrize("pilot_returns", [True, False])
def test_results_are_whole_and_done_or_absent_whenever_the_server_is_killed(server, turns, pilot_returns):
    server.offer()
    for _ in range(turns):
        server.exchange()
    server.kill()
    if pilot_returns:
        server.link()
        server.offer()
        server.settle()
        assert Settled(server.ended.seat, 0) in server.sent
        assert server.fetched <= 2 * len(DATA) - 2 * PIECE * (turns > 2)
    for _ in range(4):
        server.turn(0 if pilot_returns else LEASE)
    is_done = server.outcomes() == ["done"]
    assert is_done or (not pilot_returns and server.outcomes() == ["lost"])
    assert server.found() == (WHOLE if is_done else {"old": b"old"})
    assert list(server.home.transfers.iterdir()) == []


@pytest.mark.parametrize("renames", range(3))
def test_the_next_server_finishes_the_renames_although_the_pilot_is_gone(server, monkeypatch, renames):
    def rename(*paths, real=os.rename, calls=count()):  # noqa: B008
        if next(calls) == renames:
            raise Killed
        real(*paths)

    monkeypatch.setattr("os.rename", rename)
    server.offer()
    with pytest.raises(Killed):
        server.settle()
    server.kill()
    for _ in range(3):
        server.turn(LEASE)
    assert (server.outcomes(), server.found()) == (["done"], WHOLE)


@pytest.mark.parametrize("step", ["write", "fsync", "unlink"])
def test_an_addition_is_appended_once_whenever_the_server_is_killed(server, monkeypatch, step):
    def die(*arguments, real=getattr(os, step)):  # noqa: B008
        if sys._getframe(1).f_code.co_name in ("write", "_append"):
            raise Killed
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, step, die)
        server.offer(appended={b"old": 0})
        server.settle()
    server.kill()
    for _ in range(3):
        server.turn(LEASE)
    assert (server.outcomes(), server.found()) == (["done"], WHOLE | {"old": b"old" + DATA[-1:]})


def test_results_wait_while_the_disk_is_full(server, monkeypatch):
    def write_at(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    with monkeypatch.context() as patch:
        patch.setattr("slotwise.queue.transfers.write_at", write_at)
        server.offer()
        server.settle()
        assert "until its directory's disk has room" in server.job(server.id).reason
    server.turn(5)
    server.settle()
    assert (server.outcomes(), server.found()) == (["done"], WHOLE)


@pytest.mark.parametrize(
    "entries",
    [
        [Entry(b"../x", FILE)],
        [Entry(b"/x", FILE)],
        [Entry(b"..", FOLDER), Entry(b"../x", FILE)],
        [Entry(b"l", LINK, content=b"..")],
        [Entry(b"l", LINK, content=b"/")],
        [Entry(b"l", LINK, content=b"."), Entry(b"l/x", FILE)],
        [Entry(b"l", FOLDER), Entry(b"l", LINK, content=b"."), Entry(b"l/x", FILE)],
    ],
)
def test_paths_that_leave_the_directory_are_refused(server, entries):
    server.offer(entries)
    server.settle()
    assert (server.outcomes(), server.found()) == (["failed"], {"old": b"old"})
    assert not (server.directory.parent / "x").exists()


def test_a_function_comes_back_to_this_machine_from_a_pilot_that_shares_no_files(server):
    (cluster := server.directory.parent / "c.toml").write_text(SITE.replace("= 0", "= 1"))
    server.ask(Load(str(cluster)))
    server.far.finish()
    server.submit(is_local=True)
    job = server.submit(directory=bytes(server.directory), wrapper=[b"python"])
    server.settle()
    assert (server.sent[-1].runs, server.handler.table.record(job).spec.is_local) == (0, True)
