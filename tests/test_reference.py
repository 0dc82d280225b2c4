"""docs/reference/ is what the code says today, and leaves nothing out."""

import ast
import re
from functools import cache
from pathlib import Path

import polars as pl
import pytest

import slotwise
from docs.generate import source
from docs.generate.markdown import unwrapped
from docs.generate.pages import FOLDER, pages

written = cache(pages)

NOT_FOR_USERS = {
    "GPU_SHARE",
    "BASH_ENV",
    "PATH",
    "PILOT",
    "SEAT",
    "THREADS",
    "WANTS_REAL_SLURM",
    "WATCH_PATH",
}
"""The variables in which Slotwise's processes tell each other something."""
OF_THE_PAYLOAD = {"CONTACT", "END", "SITE", "TAG"}
"""The page names these by their placeholders."""


def test_no_page_is_stale():
    found = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    stale = [name for name in sorted({*found, *written()}) if found.get(name) != written().get(name)]
    assert not stale, "run `make docs`"


def test_every_command_flag_key_and_field_has_a_description():
    written()
    assert source.undescribed == []


def test_a_field_without_a_docstring_is_noticed(monkeypatch):
    monkeypatch.setattr(source, "undescribed", [])
    body = ast.parse('a: int\nb: int\n"""Up to {LARGEST_FILE:bytes}."""').body
    fields = dict(source._definitions("formats.snapshot_file", body))
    assert [each.described() for each in fields.values()] == ["", "Up to 1 GB."]
    assert source.undescribed == ["formats.snapshot_file.a"]


def test_unwrapping_keeps_lists_tables_and_blocks():
    kept = "\n\n| a |\n| b |\n\n```toml\na = 1\nb = 2\n```\n"
    assert unwrapped(f"One\ntwo:\n\n- a\n  b\n- c\n1. d{kept}") == f"One two:\n\n- a b\n- c\n1. d{kept}"


def test_every_section_of_a_docstring_is_in_a_page():
    everything = "".join(written().values())
    for path in source.PACKAGE.rglob("*.py"):
        docstring = re.match(r'"""(.*?)"""', path.read_text(encoding="utf-8"), re.S)
        for heading in re.findall(r"^##+ .*\n", docstring[1] if docstring else "", re.M):
            assert heading in everything, path


def test_every_variable_is_named():
    texts = (path.read_text(encoding="utf-8") for path in Path(source.PACKAGE).rglob("*.py"))
    names = {name for text in texts for name in re.findall(r"SLOTWISE_([A-Z_]+)", text)}
    missing = [name for name in sorted(names) if f"SLOTWISE_{name}" not in written()["settings.md"]]
    assert set(missing) <= NOT_FOR_USERS | OF_THE_PAYLOAD


JOBS = pl.DataFrame(
    {"job_id": range(12), "submit": range(0, 120, 10), "start": range(0, 1200, 100), "user": ["u", "v"] * 6}
).with_columns(run=100, cpus=4, limit=200, account="user", cpu_seconds=100.0)
AT = {"at": 50, "procs": 4}
RESULTS = {
    "replay": lambda: slotwise.replay(JOBS, procs=4),
    "stats": lambda: slotwise.stats(JOBS, procs=4, what_if=False),
    "fairness": lambda: slotwise.stats(JOBS, procs=4, what_if=False).fairness,
    "explain": lambda: slotwise.explain(JOBS, procs=4),
    "compare": lambda: slotwise.compare(JOBS, "procs=8", procs=4, shakes=1, learn=False),
    "showbf": lambda: slotwise.showbf(JOBS, at=50, procs=6),
    "when": lambda: slotwise.when(JOBS, time=100, **AT),
    "why": lambda: slotwise.why(3, JOBS, **AT),
}
OF_THE_INPUT = re.compile(r"policy|facts|values|settings|skipped.*|(cpus|memory|limit)_\w+")
"""The keys under these are names from the input or from another page, or are made by a stated rule."""


def keys_in(document):
    if isinstance(document, dict):
        for key, value in document.items():
            if not OF_THE_INPUT.fullmatch(key):
                yield key
                yield from keys_in(value)
    elif isinstance(document, list | tuple):
        for each in document:
            yield from keys_in(each)


@pytest.mark.parametrize("name", RESULTS)
def test_every_key_of_a_real_result_is_named(name):
    """The generator reads `to_dict` and does not run it."""
    keys = set(keys_in(RESULTS[name]().to_dict()))
    assert len(keys) > 5
    assert sorted(key for key in keys if f"`{key}`" not in written()["json.md"]) == []
