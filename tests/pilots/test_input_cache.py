"""Pilots that share a site's cache of inputs, with the test in the server's place."""

import hashlib
import os
import random
import stat
from collections import Counter

import pytest

from slotwise.pilots.agent.input_cache import InputCache
from slotwise.pilots.agent.task_files import is_shared
from slotwise.pilots.agent.task_folder import TaskFolder
from slotwise.queue.messages import Entry, Piece, Probe
from slotwise.queue.transfers import PIECE


class Pilot:
    def __init__(self, folder, name, contents, sent, cache="site"):
        self.asked, self.contents, self.sent = [], contents, sent
        self.cache = InputCache(bytes(folder / cache), bytes(folder / f"{name}.own"), self.asked.extend)
        self.folder = TaskFolder(bytes(folder / name))
        self.root, self.steps = folder / name, None

    def take(self, files):
        self.files = files
        self.entries = [
            Entry(b"/" + name.encode(), stat.S_IFREG | 0o644, len(data), 1, digest(data))
            for name, data in files.items()
        ]
        self.steps = self._fill()

    def _fill(self):
        yield from self.cache.obtain(1, self.folder.lacking(self.entries))
        yield from self.folder.fill(self.entries, self.cache)

    def step(self):
        if self.asked:
            fetch = self.asked.pop(0)
            self.sent[fetch.source] += fetch.size
            self.cache.on_piece(
                Piece(fetch, self.contents[fetch.source][fetch.offset : fetch.offset + fetch.size])
            )
        if self.steps and next(self.steps, None) is None:
            self.steps = None

    def lose_link(self):
        self.asked.clear()
        self.cache.on_new_link()
        if self.steps:
            self.steps.close()
            self.steps = self._fill()

    def has_its_files(self):
        return {
            each.name: each.read_bytes() for each in self.root.iterdir()
        } == self.files and self.folder.is_untouched()


def digest(data):
    return hashlib.sha256(data).digest()


@pytest.mark.parametrize("seed", range(10))
def test_each_content_reaches_a_site_once_whatever_links_break(tmp_path, seed):
    draw, sent = random.Random(seed), Counter()
    pool = [draw.randbytes(size) for size in (0, 1, 900, PIECE, 3 * PIECE + 1)]
    contents = {digest(data): data for data in pool}
    pilots = [Pilot(tmp_path, name, contents, sent) for name in "abc"]
    for _ in range(3):
        for pilot in pilots:
            pilot.take({name: draw.choice(pool) for name in draw.sample("uvwxyz", 4)})
        while any(pilot.steps for pilot in pilots):
            pilot = draw.choice(pilots)
            pilot.lose_link() if draw.random() < 0.04 else pilot.step()
        assert all(pilot.has_its_files() for pilot in pilots)
    assert sent == {each: len(contents[each]) for each in sent}
    assert not list(tmp_path.glob("site/*.part"))


def test_a_part_whose_pilot_has_died_is_taken_over_and_a_cache_that_cannot_be_written_is_left(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("slotwise.pilots.agent.input_cache._STALLED", -1)
    data, sent = os.urandom(2 * PIECE), Counter()
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / f"{digest(data).hex()}.part").write_bytes(data[:PIECE])
    (tmp_path / "file").touch()
    for name, cache, size in (("a", "site", PIECE), ("b", "file/site", 3 * PIECE)):
        (pilot := Pilot(tmp_path, name, {digest(data): data}, sent, cache)).take({"x": data})
        while pilot.steps:
            pilot.step()
        assert (pilot.has_its_files(), sent.total()) == (True, size)


def test_only_inputs_that_have_been_unused_for_a_day_are_removed(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).touch()
    os.utime(tmp_path / "old", (0, 0))
    list(InputCache(bytes(tmp_path), b"", print).prune())
    assert [each.name for each in tmp_path.iterdir()] == ["new"]


def test_a_directory_that_cannot_be_written_is_known_by_its_identity(tmp_path):
    found = tmp_path.stat()
    assert is_shared(Probe(bytes(tmp_path), identity=(found.st_ino, found.st_ctime_ns)))
    assert not is_shared(Probe(bytes(tmp_path), identity=(found.st_ino, found.st_ctime_ns - 1)))
    assert not is_shared(Probe(bytes(tmp_path), b"absent"))
