import dataclasses
import gzip
import json
import os
import random
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import pytest
from msgspec import inspect as types

from slotwise import InputError
from slotwise.formats import snapshot_file, snapshot_schema
from slotwise.formats.snapshot_file import read_snapshot, write_snapshot
from slotwise.model import classes, cluster, job, policy, priority, reservation, slurm, snapshot

SAMPLE = Path(__file__).with_name("snapshot_v1.json")
WITHOUT_RECORDS = (slurm.AccountTree, snapshot.SourceTraits, snapshot.EndedJob)
"""Two are derived, and the last is stored as a row."""
MODEL = {
    name: kind
    for module in (classes, cluster, job, policy, priority, reservation, slurm, snapshot)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and kind.__module__ == module.__name__ and kind not in WITHOUT_RECORDS
}
ZONES = [None, ZoneInfo("Europe/Stockholm"), UTC, timezone(timedelta(hours=-3, minutes=-30))]


def field_names(kind):
    if dataclasses.is_dataclass(kind):
        return tuple(each.name for each in dataclasses.fields(kind))
    blank = job.Shape([], 0) if kind is job.Shape else kind(1, {})  # once compiled, they have no signature
    return tuple(
        name for name in dir(blank) if not name.startswith("_") and not callable(getattr(blank, name))
    )


def plain(value):
    """Comparable by value, by the model's own list of fields."""
    if type(value) in MODEL.values():
        return type(value), {name: plain(getattr(value, name)) for name in field_names(type(value))}
    if isinstance(value, list | tuple):
        return type(value), list(map(plain, value))
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return value


class Maker:
    """Makes model objects with every field drawn at random."""

    def __init__(self, seed):
        self.dice = random.Random(seed)

    def make(self, name):
        fields = types.type_info(getattr(snapshot_schema, name)).fields
        return MODEL[name](**{each.name: self.field(name, each) for each in fields})

    def field(self, record, field):
        match record, field.name:
            case _, "owner" | "scope":
                return self.make(field.name.title())
            case "TaskGroup", "nodes":
                return self.make("NodeFilter")
            case _, "shapes":
                return [self.make("Shape") for _ in range(self.dice.randint(1, 2))]
            case _, "per_task":
                return self.value(field.type) | {"cpus": self.dice.randint(1, 9)}
            case "Snapshot", "ended":
                return list(map(snapshot.EndedJob._make, self.value(field.type)))
            case _, "timezone":
                return self.dice.choice(ZONES)
        return self.value(field.type)

    def value(self, kind):
        dice = self.dice
        match kind:
            case types.StructType():
                return self.make(kind.cls.__name__)
            case types.UnionType():
                return self.value(dice.choice(kind.types))
            case types.LiteralType():
                return dice.choice(kind.values)
            case types.IntType():
                return dice.randint(kind.ge, kind.le)
            case types.FloatType(ge=float() as least, le=float() | int() as most):
                return dice.uniform(least, most)
            case types.DictType():
                return {self.value(kind.key_type): self.value(kind.value_type) for _ in range(2)}
            case types.TupleType():
                return tuple(map(self.value, kind.item_types))
            case types.ListType() | types.VarTupleType() | types.FrozenSetType():
                holder = {types.ListType: list, types.VarTupleType: tuple}.get(type(kind), frozenset)
                return holder(self.value(kind.item_type) for _ in range(dice.randint(1, 2)))
        return {
            types.StrType: "".join(dice.choices('ab"\\\n\x1bé名', k=12)),
            types.FloatType: dice.uniform(-1e9, 1e9),
            types.BoolType: dice.random() < 0.5,
            types.DateTimeType: datetime(2024, 1, dice.randint(1, 31), tzinfo=dice.choice([None, UTC])),
            types.NoneType: None,
        }[type(kind)]


@pytest.mark.parametrize("name", MODEL)
def test_the_file_has_every_field_of_the_model(name):
    assert set(getattr(snapshot_schema, name).__struct_fields__) == set(field_names(MODEL[name]))


@pytest.mark.parametrize("seed", range(25))
def test_any_snapshot_comes_back_as_it_was(seed, tmp_path):
    made, path = Maker(seed).make("Snapshot"), tmp_path / ("s.json.gz" if seed % 2 else "s.json")
    write_snapshot(made, path)
    assert plain(read_snapshot(path)) == plain(made)


def test_what_jobs_share_is_shared_again(tmp_path):
    made = Maker(0).make("Snapshot")
    made.waiting = [made.waiting[0]] * 2
    write_snapshot(made, tmp_path / "s.json")
    first, second = read_snapshot(tmp_path / "s.json").waiting
    assert first.shapes is second.shapes
    assert first.owner is second.owner


def test_version_1_still_opens():
    opened = read_snapshot(SAMPLE)
    assert (opened.time, opened.source, str(opened.cluster.timezone)) == (1704705000, "replay", "Europe/Oslo")
    assert [node.name for node in opened.cluster.nodes] == ["n1", "n2", "n3", "n4"]
    assert [(each.id, each.owner.user, each.end) for each in opened.running] == [("1", "ana", 1704708000)]
    (waiting,) = opened.waiting
    assert (waiting.id, waiting.planned_start, waiting.shapes[0].limit) == ("2", 1704708000, 7200)
    assert waiting.planned_holds["n1"] == {"cpus": 4}


def test_every_field_of_version_1_is_kept():
    """The first release wrote this sample, with its fields drawn at random."""
    path = SAMPLE.with_name("snapshot_v1_full.json")
    again = snapshot_file.encode_snapshot(read_snapshot(path))
    first = json.loads(path.read_bytes())
    assert with_keys_of(first, json.loads(again)) | {"version": 1} == first


def with_keys_of(old, new):
    """Later releases add fields."""
    if isinstance(old, dict):
        return {key: with_keys_of(old[key], new[key]) for key in old}
    return [with_keys_of(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new


def test_the_file_is_private_even_if_the_one_before_was_not(tmp_path):
    path = tmp_path / "s.json"
    path.write_text("old")
    path.chmod(0o644)
    write_snapshot(read_snapshot(SAMPLE), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, os.strerror(28))

    path = tmp_path / "s.json"
    path.write_text("old")
    monkeypatch.setattr(Path, "replace", full)
    with pytest.raises(InputError, match="No space left"):
        write_snapshot(read_snapshot(SAMPLE), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_reformatted_file_opens(tmp_path):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=3, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "s").write_bytes(gzip.compress(f"\n{text}".encode("utf-8-sig")))
    assert plain(read_snapshot(tmp_path / "s")) == plain(read_snapshot(SAMPLE))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "format version 2, .* upgrade Slotwise"),
        ('"version":1', '"version":"one"', "'one' is not a format version"),
        ("slotwise-snapshot", "other", "not a snapshot"),
        ('"cpus":4', '"cpus":-4', r"Expected `int` >= 0 - at `\$.snapshot.cluster.nodes\[0\]"),
        ('"cpus":4', '"cpus":"4"', "Expected `int`, got `str`"),
        ('"planned_start"', '"planed_start"', "unknown field `planed_start`"),
        ('"owner":1', '"owner":7', "refers to an owner"),
        ('"name":"n2"', '"name":"n1"', "2 nodes are named n1"),
        ('"per_task":{"cpus"', '"per_task":{"cpu"', "ask for no cpus"),
        ("Europe/Oslo", "Oslo", "not a time zone"),
        ('"time":1704705000', '"time":' + "[" * 100_000, "damaged"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_edit_is_named(old, new, message, tmp_path):
    text = msgspec.json.format(SAMPLE.read_text(), indent=-1)
    assert old in text
    (tmp_path / "s.json").write_text(text.replace(old, new, 1))
    with pytest.raises(InputError, match=rf"s\.json: .*{message}"):
        read_snapshot(tmp_path / "s.json")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content = SAMPLE.read_bytes().strip()
    for size in range(0, len(content), 41):
        (tmp_path / "s.json").write_bytes(content[:size])
        with pytest.raises(InputError, match="damaged"):
            read_snapshot(tmp_path / "s.json")


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot_file, "LARGEST_FILE", 1 << 20)
    (tmp_path / "s.json").write_text("{" + " " * (3 << 20))
    with pytest.raises(InputError, match="larger than 1 MB"):
        read_snapshot(tmp_path / "s.json")
