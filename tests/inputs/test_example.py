import polars as pl
import pytest

from slotwise.errors import InputError
from slotwise.formats.history import COLUMNS
from slotwise.inputs.example import generate


@pytest.fixture(scope="module", params=[16, 64, 200])
def example(request):
    history, cluster = generate(200_000, request.param, 0.9, seed=1)
    assert len(cluster.nodes) == request.param
    return history.jobs, cluster


def offered(jobs, column):
    return (jobs["run"] * jobs[column]).sum() / jobs["submit"].max()


def test_the_seed_decides_the_history():
    first, again, other = (generate(500, 32, 0.8, seed)[0].jobs for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_the_table_keeps_the_contract(example):
    jobs, _ = example
    assert all(jobs.schema[name] == COLUMNS[name] for name in jobs.columns[1:] if name != "user")
    assert jobs["submit"].is_sorted()
    assert jobs["submit"][0] >= 0
    assert jobs["run"].is_between(1, jobs["limit"]).all()


def test_the_offered_load_is_as_asked(example):
    jobs, cluster = example
    assert offered(jobs, "cpus") / cluster.total("cpus") == pytest.approx(0.9, abs=0.02)


def test_every_job_fits_and_no_nodes_are_offered_too_much(example):
    jobs, cluster = example
    columns = {"cpus": "cpus", "memory": "memory_mb", "gpus": "gpus"}
    for least in {tuple(node.resources.get(name, 0) for name in columns) for node in cluster.nodes}:
        size = dict(zip(columns.values(), least, strict=True))
        too_big = jobs.filter(pl.any_horizontal(pl.col(name) / pl.col("nodes") > size[name] for name in size))
        larger = [
            node
            for node in cluster.nodes
            if any(node.resources.get(name, 0) > size[column] for name, column in columns.items())
        ]
        assert too_big["nodes"].max() <= len(larger)
        for name, column in columns.items():
            assert offered(too_big, column) <= 0.9 * sum(node.resources.get(name, 0) for node in larger)


def test_the_workload_is_mixed(example):
    jobs, _ = example
    assert jobs["cpus"].median() <= 4
    assert 0.01 < (jobs["nodes"] > 1).mean() < 0.1
    assert 0.01 < (jobs["gpus"] > 0).mean() < 0.1
    assert jobs["user"].value_counts()["count"].max() > 0.1 * len(jobs)
    hour = jobs["submit"] % 86400 // 3600
    assert (hour == 14).sum() > 1.3 * (hour == 2).sum()


@pytest.mark.parametrize("arguments", [(0, 64, 0.9), (10, 3, 0.9), (10, 64, 0)])
def test_impossible_examples_are_refused(arguments):
    with pytest.raises(InputError):
        generate(*arguments, seed=1)
