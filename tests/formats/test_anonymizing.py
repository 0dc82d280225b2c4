"""An anonymized history has none of its names, and all of its figures."""

import gzip
import re
from dataclasses import replace

import polars as pl
import pytest
from click.testing import CliRunner

import slotwise
from slotwise.cli.replays import convert
from slotwise.errors import InputError
from slotwise.formats.anonymizing import FIRST_WEEK, WEEK, anonymized
from slotwise.formats.history import COLUMNS
from tests.shared import reference
from tests.testbed.sites import SITE, exported_history

SECRETS = {
    **{name: f"secret{name}" for name in ("job_id", "task", "user", "group", "account", "class", "qos")},
    **{
        name: f"secret{name}"
        for name in ("partition", "used_partition", "reservation", "os", "arch", "status")
    },
    **{name: f"secret{name},secretmore" for name in ("attributes", "features", "hosts", "licenses")},
    "after": "secretjob_id,secretgone",
    "used_hosts": "secrethost[1-2]",
    "task_groups": "1:ppn=1:secretfast+secretnode:ppn=1",
    "node_set": "oneof:feature:secreta,secretb",
    "resource:secretlicence": 2,
    "resource:class:secretclass": 2,
    "queue_node": "cpus=4 secretlicence=2",
    "timezone": "Europe/Ljubljana",
    "secret column": "secret text",
}
NUMBERS = {"submit": 1_790_000_000, "start": 1_790_000_005, "run": 60, "cpus": 2, "tasks": 2}


def everything_in(path):
    content = path.read_bytes()
    if path.suffix == ".parquet":
        return f"{pl.read_parquet(path).write_csv()}{pl.read_parquet_metadata(path)}".lower()
    return (
        (content[:99] + gzip.decompress(content) if path.suffix == ".gz" else content)
        .decode("latin-1")
        .lower()
    )


def figures(result):
    document = result.to_dict()
    users = sorted(tuple(row.values())[1:] for row in document["by_user"])
    return [
        document[key] for key in ("machine", "jobs", "mean_wait", "max_wait", "utilization", "by_size")
    ], users


@pytest.fixture(scope="module")
def busy():
    return exported_history()


def test_the_secrets_cover_every_column_of_text():
    texts = {name for name, kind in COLUMNS.items() if kind == pl.String}
    assert texts - SECRETS.keys() == {"alternatives", "node_cpus", "node_memory_mb", "node_disk_mb"}


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.swf", "a.trace", "a.toml"])
def test_no_name_survives(tmp_path, name):
    pl.DataFrame([SECRETS | NUMBERS]).write_csv(tmp_path / "secret.csv")
    done = CliRunner().invoke(convert, [str(tmp_path / "secret.csv"), str(tmp_path / name), "--anonymize"])
    assert done.exit_code == 0, done.output
    assert not re.search("secret|ljubljana|1790000", everything_in(tmp_path / name))
    assert name == "a.toml" or len(slotwise.read(tmp_path / name).jobs) == 1


@pytest.mark.parametrize("suffix", ["csv", "parquet", "swf", "trace"])
@pytest.mark.parametrize("path", ["slurm/public/xdmod-phillips.psv.gz", "htcondor/captures/history.raw"])
def test_no_name_of_a_real_history_survives(tmp_path, path, suffix):
    jobs = slotwise.read(reference(path)).jobs
    texts = [name for name in ("user", "group", "account", "qos", "partition", "used_hosts") if name in jobs]
    names = {
        word for name in texts for text in jobs[name].drop_nulls() for word in re.findall("[a-z]{3,}", text)
    }
    slotwise.convert(reference(path), tmp_path / f"a.{suffix}", anonymize=True)
    assert len(names) > 4
    assert not names & set(re.findall("[a-z]+", everything_in(tmp_path / f"a.{suffix}")))


@pytest.mark.parametrize("policy", ["easy", "conservative", "fair-share", "share"])
def test_a_replay_on_the_inferred_nodes_gives_the_same_figures(busy, tmp_path, policy):
    slotwise.convert(busy, tmp_path / "a.csv", anonymize=True)
    shared, own = (slotwise.replay(each, policy=policy) for each in (tmp_path / "a.csv", busy))
    assert own.summary.mean_wait > 0
    assert figures(shared) == figures(own)


def test_on_the_real_cluster_it_needs_the_names_that_the_cluster_has(busy, tmp_path):
    slotwise.convert(busy, tmp_path / "kept.csv", anonymize=True, keep=["partition", "host"])
    assert figures(slotwise.replay(tmp_path / "kept.csv", cluster=SITE)) == figures(
        slotwise.replay(busy, cluster=SITE)
    )
    without = slotwise.replay(anonymized(busy), cluster=SITE)
    assert len(without.jobs) == len(busy.jobs)
    assert any("run without their partition" in notice for notice in without.notices)


def test_names_are_drawn_anew_each_time_and_in_no_order():
    users = (
        pl.DataFrame({"user": [f"u{n:02}" for n in range(40)]})
        .with_columns(**NUMBERS)
        .with_row_index("job_id")
    )
    first, second = (anonymized(slotwise.read(users)).jobs["user"] for _ in range(2))
    assert (first.n_unique(), first.is_sorted(), set(first) & set(second)) == (40, False, set())


def test_ids_are_counted_anew_and_dependencies_follow():
    jobs = pl.DataFrame({"job_id": [907, 905, 905], "task": [None, 8, 4], "after": ["905,77", None, None]})
    shared = anonymized(slotwise.read(jobs.with_columns(submit=pl.Series([9, 1, 1]), run=5, cpus=1))).jobs
    assert shared.select("job_id", "task", "after").rows() == [(1, 0, None), (1, 1, None), (2, None, "1")]


@pytest.mark.parametrize("epoch", [0, 5000, 1_000_000_000])
def test_dates_move_by_whole_weeks(busy, epoch):
    shared = anonymized(replace(busy, epoch=epoch))
    moves = (busy.jobs["start"] + epoch - shared.jobs["start"] - shared.epoch).unique()
    assert (len(moves), moves[0] % WEEK) == (1, 0)
    assert 0 <= shared.jobs["submit"].min() + shared.epoch - FIRST_WEEK < WEEK


@pytest.mark.parametrize("options", [{"keep": ["user"], "anonymize": True}, {"keep": ["qos"]}])
def test_users_cannot_be_kept(busy, tmp_path, options):
    with pytest.raises(InputError, match=r"kept|--keep"):
        slotwise.convert(busy, tmp_path / "a.csv", **options)
