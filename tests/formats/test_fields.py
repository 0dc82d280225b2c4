import gzip
import io
import random

import polars as pl
import pytest

from slotwise.errors import InputError
from slotwise.formats.fields import read_fields
from slotwise.formats.history import Skipped
from slotwise.formats.sieve import Sieve
from slotwise.formats.source import Source, open_source


def rows(source):
    return pl.concat(read_fields(source, ["a", None, "c"], "#")).rows()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_padding_comments_and_ragged_lines(tmp_path, ending, pack):
    lines = ["\ufeff# note", "one", "", '  1\t 2  "3  ', "4 5 6#7", "8 9 10 11"]
    (tmp_path / "f").write_bytes(pack(ending.join(lines).encode()))
    with open_source(tmp_path / "f") as source:
        assert rows(source) == [("one", None, 2, 1), ("1", '"3', 4, 3), ("4", "6", 5, 3), ("8", "10", 6, 4)]


def test_lines_survive_the_cuts_between_blocks(monkeypatch):
    monkeypatch.setattr("slotwise.formats.source.HEAD_SIZE", 50)
    text = bytes(random.Random(1).choices(b"ab \n", k=2000)) + b"\n"
    blocks = list(Source(io.BytesIO(text), "f").blocks(size=3))
    assert b"".join(blocks) == text
    assert all(block.endswith(b"\n") for block in blocks)


def test_damaged_and_missing_files_are_named(tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"1 2 3\n" * 99)[:-12])
    for name, problem in [("cut.gz", "cut short"), ("absent", "No such file"), ("", "Is a directory")]:
        with pytest.raises(InputError, match=problem), open_source(tmp_path / name) as source:
            source.read()


def test_a_row_counts_once_under_its_first_reason():
    sieve, x = Sieve(), pl.col("x")
    rules = [("negative", x < 0, pl.format("x is {}", x)), ("small", x < 5, "tiny")]
    kept = sieve.sift(pl.DataFrame({"x": [9, 1, -1, None], "line": [1, 2, 3, 4]}), rules)
    sieve.sift(pl.DataFrame({"x": [-2], "line": [5]}), rules)
    assert kept["line"].to_list() == [1, 4]
    assert sieve.skipped == {"small": Skipped(1, 2, "tiny"), "negative": Skipped(2, 3, "x is -1")}
