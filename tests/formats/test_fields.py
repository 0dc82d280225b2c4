import gzip
import io
import random
import re
from functools import partial
from itertools import takewhile

import polars as pl
import pytest

from slotwise.common.files import Source, open_source
from slotwise.errors import InputError
from slotwise.formats.history import RowFilter, Skipped
from slotwise.formats.maui.records import UNREADABLE, read_fields
from slotwise.formats.scanners import Decimals, Integers, Labels

NAMES = ["id", "a", "n", "b", "x", "c"]
KINDS = {"n": Integers, "x": Decimals, "b": partial(Labels, 6)}
WORDS = ["0", "7", "-1", "-12", "+3", "007", "1.5", "0.1", "2.", ".", "1e3", "nan", "1_0", "é", "#", "a#b"]
WORDS += [str(2**53), str(2**53 + 1), "123456789.0123456789", "[NONE]", "[NONE]x", "a" * 20, "9" * 400]


def rows(source):
    """Each row's line, its field count, and the values that it has, with unreadable numbers as text."""
    batches = read_fields(source, "id", [["a"], ["n", "b"], ["x", "c"]], KINDS)
    return [
        (row["line"], row["fields"], [row.get(UNREADABLE + n) or row[n] for n in NAMES[: row["fields"]]])
        for batch in batches
        for row in batch.iter_rows(named=True)
    ]


def naive_rows(lines):
    for number, line in enumerate(lines, start=1):
        words = list(takewhile(lambda word: word[0] != "#", line.split()))
        if len(words) > len(NAMES) and "#" in words[len(NAMES) - 1]:
            del words[len(NAMES) :]
        if words:
            yield number, len(words), list(map(naive_value, NAMES, words))


def naive_value(name, word):
    if name == "b":
        return word[:6]
    spelling, kind = {"n": (r"[+-]?\d+", int), "x": (r"[+-]?\d+\.?\d*(e\d)?", float)}.get(name, ("", str))
    return kind(word) if re.fullmatch(spelling, word) and abs(kind(word)) <= 2**53 else word


@pytest.mark.parametrize("seed", range(20))
def test_lines_that_nearly_repeat_are_split_as_a_naive_reader_does(monkeypatch, seed):
    monkeypatch.setattr("slotwise.common.files.HEAD_SIZE", 500)
    monkeypatch.setattr("slotwise.formats.maui.records.BATCH", 70)
    monkeypatch.setattr("slotwise.formats.maui.records.BLOCK_SIZE", 700)
    rng, words, lines = random.Random(seed), ["1"] * 8, []
    for _ in range(300):
        words = [rng.choice(WORDS) if rng.random() < 0.15 or word == "#" else word for word in words]
        count = rng.choice([6, 6, 6, rng.randrange(9)])
        lines.append(rng.choice([" ", " ", " ", " \t "]).join(words[:count]))
    assert rows(Source(io.BytesIO("\n".join(lines).encode()), "f")) == list(naive_rows(lines))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_padding_comments_and_ragged_lines(tmp_path, ending, pack):
    lines = ["\ufeff# note", "one", "", '  1\t "2  3  ', "4 5 #6"]
    (tmp_path / "f").write_bytes(pack(ending.join(lines).encode()))
    with open_source(tmp_path / "f") as source:
        assert rows(source) == [(2, 1, ["one"]), (4, 3, ["1", '"2', 3]), (5, 2, ["4", "5"])]


def test_bytes_that_are_not_utf8_keep_names_apart():
    found = rows(Source(io.BytesIO(b"\xe9 \xe9\n\xe8 \xe8\n"), "f"))
    assert [values for _, _, values in found] == [[r"\xe9"] * 2, [r"\xe8"] * 2]


def test_lines_survive_the_cuts_between_blocks(monkeypatch):
    monkeypatch.setattr("slotwise.common.files.HEAD_SIZE", 50)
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
    row_filter, x = RowFilter(), pl.col("x")
    rules = [("negative", x < 0, pl.format("x is {}", x)), ("small", x < 5, "tiny")]
    kept = row_filter.drop(pl.DataFrame({"x": [9, 1, -1, None], "line": [1, 2, 3, 4]}), rules)
    row_filter.drop(pl.DataFrame({"x": [-2], "line": [5]}), rules)
    assert kept["line"].to_list() == [1, 4]
    assert row_filter.skipped == {"small": Skipped(1, 2, "tiny"), "negative": Skipped(2, 3, "x is -1")}
