"""The commands of docs/questions.md print what it shows. SLOTWISE_TEST_RECORD=1 writes today's output there.

The page shows whole paragraphs of an output. To show another, paste in something like it and record.
"""

import difflib
import os
import re
import shlex
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

import polars as pl
import pytest

import slotwise
from bench.campus import write_campus

PAGE = Path(__file__).parents[1] / "docs/questions.md"
TRANSCRIPT = re.compile(r"^```console\n\$ slotwise (.*(?:\n    .*)*)\n((?s:.*?))^```", re.M)
CUT = "..."


def transcripts():
    """By heading, the match of the command and what is shown."""
    page = PAGE.read_text()
    return {
        page[: each.start()].rpartition("\n## ")[2].partition("\n")[0]: each
        for each in TRANSCRIPT.finditer(page)
    }


def excerpt(output, shown):
    """The paragraphs of the output that are most like those shown, and a mark for each run of the others."""
    paragraphs = output.rstrip("\n").split("\n\n")
    wanted = [each for each in shown.rstrip("\n").split("\n\n") if each != CUT]
    kept = {max(paragraphs, key=lambda other: likeness(each, other)) for each in wanted}
    parts = [each if each in kept else CUT for each in paragraphs]
    return "\n\n".join(part for part, _ in groupby(parts)) + "\n"


def likeness(one, other):
    """By words alone, since the figures are what changes."""
    return difflib.SequenceMatcher(None, *(re.findall("[A-Za-z]{2,}", each) for each in (one, other))).ratio()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("questions")
    write_campus(path / "campus")
    return path


def test_each_command_has_a_heading_of_its_own():
    assert len(transcripts()) == PAGE.read_text().count("$ slotwise") == 10


@pytest.mark.parametrize("question", transcripts())
def test_the_page_shows_what_the_command_prints(question, folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("COLUMNS", "100")
    transcript = transcripts()[question]
    command, shown = transcript.groups()
    done = cli(*shlex.split(command.replace("\\\n", "")))
    assert done.code == 0, done.err
    found = excerpt(done.out, shown)
    if os.environ.get("SLOTWISE_TEST_RECORD"):
        PAGE.write_text(
            transcript.string[: transcript.start(2)] + found + transcript.string[transcript.end(2) :]
        )
    assert found == transcripts()[question][2]


def test_the_cluster_drains_for_a_maintenance_window(folder):
    window = {"reservations.maint.start": "2026-03-10T08:00", "reservations.maint.duration": "12h"}
    opens = datetime(2026, 3, 10, 8, tzinfo=UTC).timestamp()
    jobs = slotwise.replay(folder / "campus", settings=window).jobs
    assert jobs.filter(pl.col("start") < opens, pl.col("start") + pl.col("limit") > opens).is_empty()


def test_nodes_that_are_added_by_a_setting_are_not_learned_away(folder):
    by_setting = slotwise.replay(folder / "campus", settings={"nodes.gpu": "+3"}, learn=True)
    (by_scenario,) = slotwise.compare(folder / "campus", "nodes.gpu=+3", shakes=1).scenarios
    assert by_setting.summary.mean_wait == by_scenario.summary.mean_wait
