"""A history and a cluster mean the same, however they are spelt and handed over."""

import polars as pl
import pytest

import slotwise
from slotwise.model.cluster import Cluster, Node

JOBS = pl.DataFrame({"job_id": [1, 2], "submit": 0, "run": 100, "cpus": 2, "user": "ann"})
TWO_NODES = {"nodes.a.count": 2, "nodes.a.cpus": 4, "nodes.a.memory": "16G"}


def starts(*arguments, **keywords):
    return slotwise.replay(*arguments, **keywords).jobs["start"].to_list()


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
@pytest.mark.parametrize("nodes", [{}, TWO_NODES])
def test_dates_are_in_the_clusters_zone(tmp_path, kind, nodes):
    source = frame = JOBS.with_columns(submit=pl.datetime(2024, 3, 1, 9))
    if kind != "frame":
        getattr(frame, f"write_{kind}")(source := tmp_path / "jobs")
    assert slotwise.read(source, settings={"timezone": "Asia/Tokyo", **nodes}).jobs["submit"][0] == 1709251200


def test_a_lazy_frame_and_a_whole_float_are_taken():
    assert starts(JOBS.lazy(), procs=2.0) == [0, 100]


@pytest.mark.parametrize("procs", [2.5, "4", float("nan"), float("inf"), 0])
def test_other_sizes_are_refused(procs):
    with pytest.raises(slotwise.InputError, match="whole number"):
        slotwise.replay(JOBS, procs=procs)


def test_other_histories_are_refused():
    with pytest.raises(slotwise.InputError, match="not dict"):
        slotwise.replay(JOBS.to_dict(), procs=4)


def test_sizes_take_units_and_hosts_take_ranges():
    jobs = JOBS.with_columns(node_memory_mb=pl.Series([">=16G", "> 16 GB"]), hosts=pl.lit("a[1-2]"))
    result = slotwise.replay(jobs, settings=TWO_NODES)
    assert result.history.jobs.select("node_memory_mb", "hosts").rows() == [
        (">=16384", "a1,a2"),
        (">16384", "a1,a2"),
    ]
    assert result.never_run["job_id"].to_list() == [2]


@pytest.mark.parametrize(("column", "text"), [("hosts", "a[2-1]"), ("node_cpus", ">=4G")])
def test_a_faulty_range_or_unit_skips_its_job(column, text):
    jobs = JOBS.with_columns(pl.Series(column, [text, None]))
    assert slotwise.read(jobs).skipped[f"unreadable {column}"].count == 1


@pytest.mark.parametrize("asked", ["FPGA", "fpga"])
@pytest.mark.parametrize(
    "settings",
    [
        {"nodes.a.resources.Fpga": 1},
        {"nodes.a.resources.Fpga": 1, "nodes.a.slots.p.partitionable": True},
        {"nodes.a.resources.fpga": 2, "limits.user.resources.FPGA": 1},
        {"nodes.a.resources.Fpga": 2, "classes.c.policy": "fixed-share", "classes.c.cap.FPGA": 1},
    ],
)
def test_resources_match_in_any_case(asked, settings):
    jobs = JOBS.with_columns(pl.lit(1).alias(f"resource:{asked}"))
    assert starts(jobs, settings={"nodes.a.cpus": 4, **settings}) == [0, 100]


def test_resources_of_a_cluster_object_match_in_any_case():
    jobs = JOBS.with_columns(pl.lit(1).alias("resource:Fpga"))
    assert starts(jobs, cluster=Cluster((Node("a", {"cpus": 4, "FPGA": 1}),))) == [0, 100]


def test_a_limit_on_what_the_cluster_lacks_is_named():
    limits = {"limits.user.resources.fgpa": 1, "limits.user.memory": "1G", "limits.user.time": "9h"}
    notices = slotwise.replay(JOBS, settings=TWO_NODES | limits).notices
    assert [notice for notice in notices if "limits on" in notice] == [
        "The cluster states no fgpa, so limits on fgpa change nothing."
    ]


def test_a_built_in_resource_is_not_a_custom_one():
    assert slotwise.read(JOBS.with_columns(pl.lit(1).alias("resource:GPUs"))).jobs["gpus"].to_list() == [1, 1]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_converted_maui_trace_keeps_its_class_slots(tmp_path, suffix):
    trace, table = tmp_path / "a.trace", tmp_path / f"a.{suffix}"
    slotwise.convert(JOBS.with_columns(pl.lit("Batch").alias("class")), trace)
    slotwise.convert(trace, table)
    cluster = Cluster((Node("a", {"cpus": 4, "class:Batch": 2}),))
    assert starts(trace, cluster=cluster) == starts(table, cluster=cluster) == [0, 100]


@pytest.mark.parametrize("text", ["# a day\r\n\r\nVERSION 230\r\n# no jobs\r\n", "VERSION 230"])
def test_a_maui_trace_may_have_no_records(tmp_path, text):
    (tmp_path / "day").write_text(text)
    history = slotwise.read(tmp_path / "day")
    assert (history.format, history.jobs.height) == ("maui", 0)


@pytest.mark.parametrize(
    ("text", "advice"),
    [("# pools\nNodepool --default-- { }\n", "--classes"), ("SLOT_TYPE_1 = cpus=2\n", "htcondor_config")],
)
def test_another_file_given_as_the_cluster_is_named(tmp_path, text, advice):
    (tmp_path / "file").write_text(text)
    with pytest.raises(slotwise.InputError, match=advice):
        slotwise.replay(JOBS, cluster=tmp_path / "file")


def test_a_reserve_job_does_not_take_a_whole_pool():
    result = slotwise.replay(JOBS, procs=4, settings={"classes.whole.policy": "reserve"})
    assert result.jobs["start"].to_list() == [0, 0]
    assert any("no machines to reserve" in notice for notice in result.notices)


def test_the_example_gives_a_small_pool_little_work(tmp_path, monkeypatch):
    monkeypatch.setattr("slotwise.inputs.example.EXAMPLE_JOBS", 2000)
    (tmp_path / "slotwise.toml").write_text("""
        nodes = { cpu = { count = 20, cpus = 32 }, gpu = { cpus = 8 } }
        nodepools = { top = {}, gpu = { parent = "top", nodes = "gpu" } }
        classes.wide = { policy = "fair-share", nodepool = "top" }
        classes.narrow = { policy = "fair-share", nodepool = "gpu" }
    """)
    result = slotwise.replay(cluster=tmp_path / "slotwise.toml")
    assert result.never_run.is_empty()
    assert 0 < (result.jobs["class"] == "narrow").mean() < 8 / 648
