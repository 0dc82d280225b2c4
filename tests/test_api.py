import subprocess
import sys

import polars as pl
import pytest

import slotwise
from slotwise.formats.history import Skipped
from slotwise.model.cluster import Cluster, Node
from slotwise.simulator.replay import merge_skipped

JOBS = pl.DataFrame({"job_id": [1, 2, 3], "submit": [0, 1, 2], "run": [100, 50, 20], "cpus": [4, 4, 4]})


@pytest.fixture(autouse=True)
def short_example(monkeypatch):
    monkeypatch.setattr("slotwise.inputs.example.EXAMPLE_JOBS", 5000)


def test_importing_the_package_loads_no_library():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import slotwise, sys; print(*sys.modules)"], text=True
    )
    assert not {"polars", "click", "rich", "msgspec"} & set(loaded.split())


def test_every_public_name_resolves():
    assert all(getattr(slotwise, name) is not None for name in dir(slotwise))
    assert not hasattr(slotwise, "nonsense")


@pytest.mark.parametrize("order", ["run", -pl.col("submit"), lambda job: -job.submit])
def test_a_custom_order(order):
    assert slotwise.replay(JOBS, procs=4).jobs["start"].to_list() == [0, 100, 150]
    assert slotwise.replay(JOBS, procs=4, order=order).jobs["start"].to_list() == [0, 120, 100]


def test_a_history_can_be_read_once_and_replayed_often(small_swf):
    history = slotwise.read(small_swf)
    waits = [slotwise.replay(history, policy=policy).summary.max_wait for policy in ("easy", "fcfs")]
    assert waits == [90, 130]


def test_settings_may_be_python_values(small_swf):
    settings = {"policy.reservation_depth": 3, "policy.keep_reservations": True}
    result = slotwise.replay(small_swf, settings=settings)
    policy = result.cluster.policy
    assert (policy.reservation_depth, policy.keep_reservations, result.policy_name) == (3, True, "custom")


def test_a_cluster_may_be_an_object():
    cluster = Cluster((Node("a", {"cpus": 4}), Node("b", {"cpus": 4})))
    result = slotwise.replay(JOBS, cluster=cluster, policy="fcfs")
    assert (result.jobs["start"].to_list(), result.policy_name) == ([0, 1, 51], "fcfs")
    assert result.machine == {"nodes": 2, "cpus": 8, "memory_mb": None, "gpus": None}
    with pytest.raises(slotwise.InputError, match="--procs"):
        slotwise.replay(JOBS, cluster=cluster, procs=4)


def test_an_unknown_machine_is_the_peak_in_use_or_an_error():
    result = slotwise.replay(JOBS.with_columns(start=pl.Series([0, 1, 100])))
    assert result.machine["cpus"] == 8
    assert any("in use at once: 8" in notice for notice in result.notices)
    with pytest.raises(slotwise.InputError, match="--procs N or --cluster"):
        slotwise.replay(JOBS)


def test_the_stats_of_a_replayed_schedule_are_the_replays_own():
    replayed = slotwise.replay()
    history = replayed.jobs.with_columns(run=pl.col("end") - pl.col("start")).drop("end", "eligible", "hosts")
    recorded = slotwise.stats(history, cluster=replayed.cluster)
    for name, figure in vars(replayed.summary).items():
        if not isinstance(figure, pl.DataFrame):
            assert getattr(recorded.summary, name) == pytest.approx(figure)
    assert not replayed.skipped
    assert 0.2 < replayed.summary.utilization < 0.9


@pytest.mark.parametrize("procs", [4, 128])
def test_the_example_adapts_to_the_machine(procs):
    result = slotwise.replay(procs=procs)
    assert not result.skipped
    assert 0.5 < result.summary.utilization < 0.95


def test_progress_ends_complete():
    calls = []
    slotwise.replay(JOBS, procs=4, progress=lambda *done_of: calls.append(done_of))
    assert calls[-1] == (3, 3)


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_input_is_never_overwritten(small_swf, tmp_path, link):
    before, alias = small_swf.read_bytes(), tmp_path / "alias.csv"
    getattr(alias, link)(small_swf)
    for write in (
        lambda: slotwise.replay(small_swf, jobs_out=alias),
        lambda: slotwise.stats(str(small_swf), jobs_out=alias),
        lambda: slotwise.convert(small_swf, alias),
        lambda: slotwise.convert(slotwise.read(small_swf), alias),
        lambda: slotwise.replay(JOBS, cluster=small_swf, jobs_out=alias),
    ):
        with pytest.raises(slotwise.InputError, match="also an input"):
            write()
    assert small_swf.read_bytes() == before


@pytest.mark.parametrize("name", ["", "absent/jobs.csv", "jobs.txt", "x" * 300 + ".csv"])
def test_the_output_is_checked_before_the_history_is_read(tmp_path, name):
    with pytest.raises(slotwise.InputError) as refusal:
        slotwise.replay(tmp_path / "absent.swf", jobs_out=tmp_path / name)
    assert refusal.value.path == tmp_path / name


def test_skips_for_the_same_reason_add_up():
    merged = merge_skipped({"a": Skipped(2, 9, "late"), "b": Skipped(1, 1)}, {"a": Skipped(3, 4, "early")})
    assert merged == {"a": Skipped(5, 4, "early"), "b": Skipped(1, 1)}


def test_the_example_runs_in_full_on_any_nodes():
    result = slotwise.replay(settings={"nodes.n.count": 8, "nodes.n.cpus": 4, "nodes.n.memory": "4G"})
    assert (result.summary.jobs, result.skipped) == (result.history.jobs.height, {})
