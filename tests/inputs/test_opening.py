"""A history that was cut from a longer one begins with the jobs that were then running and waiting."""

from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.errors import InputError
from slotwise.inputs.example import generate_for
from slotwise.inputs.warm_start import find_start
from slotwise.model.cluster import Cluster, Node

COLUMNS = ["job_id", "submit", "start", "run", "limit", "cpus", "user", "used_hosts"]


def nodes(name="n", count=2):
    return Cluster(tuple(Node(f"{name}{number + 1}", {"cpus": 8}) for number in range(count)))


def history(*rows):
    return pl.DataFrame(rows, COLUMNS, orient="row")


def places(result):
    return {row[0]: row[1:] for row in result.jobs.select("job_id", "start", "end", "hosts").rows()}


def really_run(seed):
    """A whole history of 64 cpus, with the starts that EASY gives it."""
    whole = generate_for(64, 1500, 0.9, seed=seed)
    jobs = slotwise.replay(whole, procs=64).jobs
    return jobs.select(
        "job_id", "submit", "start", "limit", "cpus", "user", run=pl.col("end") - pl.col("start")
    )


def export(jobs):
    """As `sacct -S` gives it, from the middle on."""
    since = jobs["submit"][len(jobs) // 2]
    return jobs.filter(pl.col("start") + pl.col("run") >= since), since


CUT = history(
    (1, 0, 500, 1000, 2000, 8, "ann", "n2"),
    (2, 100, 900, 200, 300, 4, "ann", "n1"),
    (3, 200, 1100, 50, 60, 8, "bo", "n1"),
    (4, 1010, 1150, 500, 600, 8, "cy", "n1"),
)


def test_running_jobs_keep_their_nodes_and_times():
    result = slotwise.replay(CUT, cluster=nodes(), since=1000)
    assert places(result) == {
        1: (500, 1500, "n2"),
        2: (900, 1100, "n1"),
        3: (1100, 1150, "n1"),
        4: (1150, 1650, "n1"),
    }
    assert result.jobs["carried"].to_list() == ["running", "running", "waiting", None]
    assert result.jobs["limit"].to_list() == [2000, 300, 60, 600]
    assert "Then 2 were running and 1 waiting" in result.notices[0]


@pytest.mark.parametrize("measure", [slotwise.replay, slotwise.stats])
def test_earlier_jobs_count_only_in_the_periods_utilization(measure):
    summary = measure(CUT, cluster=nodes(), since=1000).summary
    assert (summary.jobs, summary.mean_wait, summary.first_submit) == (1, 140, 1010)
    early = 10 * (measure is slotwise.stats)  # a replay measures from the first submit
    held = (490 + early) * 8 + (90 + early) * 4 + 50 * 8 + 500 * 8
    assert summary.utilization == pytest.approx(held / ((640 + early) * 16))


def test_a_limit_does_not_unseat_them():
    result = slotwise.replay(CUT, cluster=nodes(), settings={"limits.user.jobs": 1}, since=1000)
    assert result.jobs["start"].head(2).to_list() == [500, 900]


def test_they_keep_their_places_under_slurms_policy(tmp_path):
    lines = ["ClusterName=c", "SelectType=select/cons_tres", "PriorityType=priority/multifactor"]
    lines += ["PriorityWeightAge=1000", "NodeName=n[1-2] CPUs=8", "PartitionName=p Nodes=ALL Default=YES"]
    (tmp_path / "slurm.conf").write_text("\n".join(lines))
    found = places(slotwise.replay(CUT, cluster=tmp_path / "slurm.conf", since=1000))
    assert [found[1], found[2]] == [(500, 1500, "n2"), (900, 1100, "n1")]
    assert 1100 <= found[3][0] < found[4][0]


def test_on_other_nodes_they_go_where_they_fit():
    result = slotwise.replay(CUT, cluster=nodes("m"), since=1000)
    assert places(result)[1] == (500, 1500, "m1")
    assert any("go where they fit: 2." in notice for notice in result.notices)


def test_on_a_smaller_cluster_they_queue_for_the_rest():
    result = slotwise.replay(CUT, procs=8, policy="fcfs", since=1000)
    assert result.jobs.select("start", "end").rows()[:2] == [(500, 1500), (1500, 1600)]
    assert any("rest of their run: 1." in notice for notice in result.notices)


def test_a_job_may_lie_unevenly_on_its_nodes():
    jobs = history(
        (1, 0, 0, 100, 100, 9, "ann", "n[2-3]"),
        (2, 0, 0, 100, 100, 7, "bo", "n2"),
        (3, 60, 60, 10, 10, 8, "bo", "n1"),
    )
    result = slotwise.replay(jobs, cluster=nodes(count=3), since=50)
    assert places(result) == {1: (0, 100, "n2,n3"), 2: (0, 100, "n2"), 3: (60, 70, "n1")}


def test_waiting_jobs_keep_their_age():
    jobs = history(
        (1, 0, 0, 200_000, 200_000, 1, "ann", None),
        (2, 10, 200_000, 900, 900, 1, "bo", None),
        (3, 199_500, 200_900, 5, 5, 1, "cy", None),
    )
    starts = slotwise.replay(jobs, procs=1, policy="sjf", since=199_000).jobs["start"]
    assert starts.to_list() == [0, 200_000, 200_900]


def test_part_of_an_array_may_be_running():
    jobs = history(
        *[(1, 0, start, 100, 100, 8, "ann", None) for start in (0, 0, 100)], (2, 60, 100, 9, 9, 8, "bo", None)
    )
    result = slotwise.replay(jobs.with_columns(task=pl.Series([1, 2, 3, None])), cluster=nodes(), since=50)
    assert result.jobs.select("task", "start").rows() == [(1, 0), (2, 0), (3, 100), (None, 100)]


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_an_export_replays_as_the_whole_did(seed):
    whole = really_run(seed)
    cut, since = export(whole)
    assert find_start(whole) is None
    found = find_start(cut)
    assert found == (cut["start"] + cut["run"]).min() - 1
    for time in (since, found):
        replayed = slotwise.replay(cut, procs=64, since=time).jobs.join(cut, "job_id")
        assert replayed["start"].to_list() == replayed["start_right"].to_list()


def test_only_exports_are_searched_and_a_file_keeps_what_was_found(tmp_path):
    table = slotwise.read(export(really_run(0))[0])
    exported = replace(table, may_be_cut=True)
    assert "carried" not in slotwise.replay(table, procs=64).jobs
    assert "carried" not in slotwise.replay(exported, procs=64, since="all").jobs
    for name in ("jobs.csv", "jobs.parquet"):
        slotwise.convert(exported, tmp_path / name)
        assert slotwise.read(tmp_path / name).since == find_start(table.jobs)


def test_since_leaves_out_what_was_over():
    result = slotwise.replay(CUT, procs=16, since="5s")
    assert result.summary.jobs == 1
    later = CUT.vstack(history((5, 1300, 1500, 5, 5, 1, "cy", "n2")))
    assert slotwise.replay(later, procs=16, since=1200).to_dict()["skipped"] == {
        "over before the history starts": 2
    }


@pytest.mark.parametrize(("since", "problem"), [(5000, "no job was submitted since"), ("soon", "--since")])
def test_a_useless_start_is_refused(since, problem):
    with pytest.raises(InputError, match=problem):
        slotwise.replay(CUT, procs=16, since=since)
