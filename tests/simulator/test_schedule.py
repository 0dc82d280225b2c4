"""Small histories on small cluster files, with schedules worked out by hand."""

from datetime import UTC, datetime

import polars as pl
import pytest

import slotwise
from slotwise.simulator import schedule as schedule_module
from tests.simulator.small import hosts, starts

TWO_NODES = '[nodes.a]\nnames = "n[1-2]"\ncpus = 4\nmemory = "8G"\n'
UNLIKE = """
[nodes.thin]
names = "t[1-2]"
cpus = 4
memory = "4G"
features = ["old"]
os = "linux"

[nodes.gpu]
names = "g[1-2]"
cpus = 8
memory = "64G"
gpus = 2
features = ["new"]
os = "linux"
"""
MONDAY = int(datetime(2024, 1, 8, tzinfo=UTC).timestamp())
HOUR = 3600


@pytest.mark.parametrize(
    ("policy", "settings", "expected"),
    [
        ("fcfs", {}, [0, 100, 200, 300]),
        ("easy", {}, [0, 100, 250, 0]),
        ("easy", {"policy.reservation_depth": 2}, [0, 100, 200, 300]),
        ("conservative", {}, [0, 100, 200, 300]),
    ],
)
def test_depth_decides_whom_backfill_may_delay(replay, policy, settings, expected):
    jobs = [{"cpus": 3}, {"cpus": 2}, {"cpus": 4}, {"run": 250}]
    assert starts(replay(4, *jobs, policy=policy, settings=settings)) == expected


@pytest.mark.parametrize(
    ("backfill", "metric", "first"),
    [
        ("first-fit", "cpus", 3),
        ("best-fit", "cpus", 4),
        ("best-fit", "seconds", 5),
        ("best-fit", "cpu-seconds", 6),
    ],
)
def test_backfill_takes_the_first_or_the_largest(replay, backfill, metric, first):
    small = [{"cpus": cpus, "run": run} for cpus, run in ((6, 10), (10, 10), (6, 90), (9, 80))]
    settings = {"policy.backfill": backfill, "policy.backfill_metric": metric}
    result = replay(20, {"cpus": 10}, {"cpus": 20}, *small, settings=settings)
    assert result.jobs.filter(start=0)["job_id"].to_list() == [1, first]
    assert result.jobs.filter(start=0)["backfilled"].to_list() == [False, True]


def test_best_fit_takes_the_fullest_node(replay):
    jobs = [{"cpus": 3, "hosts": "n2"}, {}]
    assert hosts(replay(TWO_NODES, *jobs))[1] == ["n1"]
    assert hosts(replay(TWO_NODES, *jobs, settings={"policy.node_choice": "best-fit"}))[1] == ["n2"]


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"cpus": 6}, ["t1", "t2"]),
        ({"cpus": 6, "nodes": 1}, ["g1"]),
        ({"cpus": 9, "nodes": 2}, ["g1", "t1"]),
        ({"cpus": 3, "tasks_per_node": 1}, ["g1", "t1", "t2"]),
        ({"cpus": 4, "gpus": 3, "nodes": 2}, ["g1", "g2"]),
        ({"cpus": 4, "gpus": 1}, ["g1"]),
        ({"memory_mb": 5000}, ["g1"]),
        ({"node_memory_mb": ">4096"}, ["g1"]),
        ({"features": "new"}, ["g1"]),
        ({"cpus": 10, "node_set": "oneof:feature"}, ["g1", "g2"]),
        ({"cpus": 10, "node_set": "anyof:memory:4096,65536"}, ["g1", "t1", "t2"]),
        ({"cpus": 8, "hosts": "g2"}, ["g2"]),
        ({"cpus": 3, "tasks": 3, "hosts": "t2,g2,g2"}, ["g2", "t2"]),
        ({"cpus": 6, "tasks": 6, "hosts": "t2"}, ["g1", "t1", "t2"]),
        ({"cpus": 5, "tasks": 5, "task_groups": "1:ppn=1+2:ppn=2:old"}, ["g1", "t1", "t2"]),
    ],
)
def test_where_a_job_runs(replay, job, expected):
    assert hosts(replay(UNLIKE, job)) == [expected]


@pytest.mark.parametrize(
    "job",
    [
        {"cpus": 48, "memory_mb": 131072},
        {"cpus": 96, "memory_mb": 262144},
        {"cpus": 4, "resource:fpga": 1},
        {"cpus": 9, "gpus": 8},
        {"cpus": 95, "memory_mb": 1001},
    ],
)
def test_totals_that_fit_the_cluster_run_however_they_divide(replay, job):
    cluster = '[nodes.a]\ncount = 2\ncpus = 48\nmemory = "128G"\ngpus = 4\nresources.fpga = 1\n'
    assert starts(replay(cluster, job)) == [0]


def test_jobs_of_exactly_one_node_each_run_side_by_side(replay):
    job = {"cpus": 48, "memory_mb": 131072}
    assert starts(replay('[nodes.a]\ncount = 2\ncpus = 48\nmemory = "128G"\n', job, job)) == [0, 0]


def test_a_refusal_names_the_partition_that_comes_closest(replay):
    cluster = UNLIKE + '[partitions.small]\nnodes = "thin"\n[partitions.large]\nnodes = "gpu"\n'
    assert replay(cluster, {"cpus": 20}).never_run.select("reason", "detail").rows() == [
        ("needs more cpus than its partition has", "20; the nodes it may use have 16")
    ]


@pytest.mark.parametrize("more", ["", "[reservations.r]\nstart = 500\nend = 600\n"])
def test_uneven_groups_that_need_too_many_nodes_are_told_so(replay, more):
    result = replay("[nodes.a]\ncpus = 4\n" + more, {"cpus": 3, "nodes": 2})
    assert result.never_run["reason"].to_list() == ["needs more nodes than there are"]


def test_times_beyond_counting_are_refused(replay):
    with pytest.raises(slotwise.InputError, match="more than a replay can count"):
        replay(1, *[{"run": 1 << 53}] * 600, policy="conservative")


def test_a_key_may_hold_none(replay):
    jobs = [{"user": None}, {"user": "b"}, {"user": "a"}]
    assert starts(replay(1, *jobs, order=lambda job: (job.user, job.limit))) == [200, 100, 0]


def test_an_exclusive_job_neither_joins_nor_is_joined(replay):
    result = replay(TWO_NODES, {}, {"exclusive": True}, {"cpus": 4, "nodes": 1})
    assert hosts(result)[:2] == [["n1"], ["n2"]]
    assert starts(result) == [0, 0, 100]


def test_overlapping_partitions_share_their_nodes(replay):
    cluster = TWO_NODES + '[partitions.all]\nnodes = "a"\n[partitions.one]\nnodes = "n1"\nmax_time = "1h"\n'
    result = replay(cluster, {"cpus": 4, "partition": "all"}, {"partition": "one"}, {"partition": "all"})
    assert starts(result) == [0, 100, 0]


@pytest.mark.parametrize(
    ("job", "reason", "detail"),
    [
        ({"cpus": 25}, "needs more cpus than the cluster has", "25; the nodes it may use have 24"),
        ({"cpus": 99, "nodes": 1}, "needs more cpus than any node has", "99 on one; the most is 8"),
        ({"cpus": 9, "nodes": 1}, "needs more cpus than any node has", "9 on one; the most is 8"),
        (
            {"memory_mb": 70000},
            "needs more memory than any node has",
            "70000 MB on one; the most is 65536 MB",
        ),
        ({"resource:fpga": 1}, "needs more fpga than the cluster has", "1; the nodes it may use have 0"),
        ({"cpus": 5, "nodes": 5}, "needs more nodes than there are", "5; 4 are large enough"),
        ({"features": "new,ib"}, "matches no node", "no node in service has feature ib"),
        ({"features": "new,old"}, "matches no node", "no node in service has feature new and feature old"),
        ({"os": "aix"}, "matches no node", "no node in service has os aix"),
        ({"reservation": "x"}, "names an unknown reservation", "the cluster has no reservation x"),
    ],
)
@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
def test_a_job_that_can_never_run_is_explained_and_blocks_nothing(replay, policy, job, reason, detail):
    result = replay(UNLIKE, job, {"cpus": 24}, policy=policy)
    assert result.never_run.select("job_id", "reason", "detail").rows() == [(1, reason, detail)]
    assert result.skipped[reason].count == 1
    assert starts(result) == [0]


@pytest.mark.parametrize("policy", ["easy", "conservative"])
@pytest.mark.parametrize("narrow_limit", [None, 1000])
def test_a_wide_job_does_not_starve_among_jobs_without_a_limit(replay, policy, narrow_limit):
    narrow = [{"submit": 30 * n, "run": 100, "limit": narrow_limit} for n in range(1, 50)]
    first, wide = {"limit": None}, {"submit": 1, "cpus": 8, "limit": 10}
    assert starts(replay(TWO_NODES, first, wide, *narrow, policy=policy))[1] == 100


def test_a_job_with_no_start_in_sight_holds_only_the_nearest_nodes(replay):
    busy = [{"cpus": 3, "hosts": "n1", "limit": None}, {"hosts": "n2", "limit": None}]
    result = replay(TWO_NODES, *busy, {"cpus": 4, "nodes": 1}, {"hosts": "n2"}, {"hosts": "n1"})
    assert starts(result) == [0, 0, 100, 100, 0]


def test_maintenance_lets_only_short_jobs_start_before_it(replay):
    cluster = TWO_NODES + "[reservations.repair]\nstart = 150\nend = 400\n"
    assert starts(replay(cluster, {"run": 200}, {"run": 150})) == [400, 0]


def test_a_standing_reservation_admits_its_users_and_short_jobs(replay):
    cluster = TWO_NODES + (
        '[reservations.day]\ndays = ["mon", "tue"]\nopens = "08:00"\ncloses = "17:00"\n'
        'users = ["ann"]\nmax_time = "30m"\n'
    )
    nine = MONDAY + 9 * HOUR
    jobs = [("ann", HOUR), ("bob", 1800), ("bob", HOUR), ("bob", 16 * HOUR), ("bob", 7 * 24 * HOUR)]
    result = replay(cluster, *({"submit": nine, "user": user, "run": run} for user, run in jobs))
    assert starts(result) == [nine, nine, MONDAY + 17 * HOUR, MONDAY + 41 * HOUR]
    assert result.never_run["reason"].to_list() == ["is kept out by reservations"]


def test_a_job_bound_to_a_reservation_runs_inside_it_or_never(replay):
    cluster = TWO_NODES + '[reservations.course]\nnodes = "n2"\nstart = 500\nend = 700\nusers = ["ann"]\n'
    bound = {"reservation": "course", "user": "ann", "cpus": 4, "run": 150}
    result = replay(cluster, bound, bound, bound | {"user": "bob"})
    assert (starts(result), hosts(result)) == ([500], [["n2"]])
    assert result.never_run["reason"].to_list() == [
        "is kept out by reservations",
        "is not admitted to its reservation",
    ]


def test_waiting_begins_at_the_earliest_start(replay):
    result = replay(1, {"earliest_start": 50}, {"run": 80})
    assert starts(result) == [80, 0]
    assert result.summary.max_wait == 30


def test_an_array_starts_task_by_task(replay):
    result = replay(2, {"array_size": 3}, {"array_size": 2, "cpus": 3}, {})
    assert result.jobs.select("job_id", "task", "start").rows() == [
        (1, 0, 0),
        (1, 1, 0),
        (1, 2, 100),
        (3, 0, 100),
    ]
    assert result.never_run["job_id"].to_list() == [2, 2]


def test_an_alternative_shape_runs_when_the_first_does_not_fit(replay):
    result = replay(
        4, {"cpus": 2, "limit": 900}, {"cpus": 4, "tasks": 4, "limit": 200, "alternatives": "2@400"}
    )
    assert result.jobs.select("start", "end", "cpus", "limit").row(1) == (0, 200, 2, 400)


def test_faster_nodes_shorten_runs_only_when_asked(replay):
    nodes = "[nodes.fast]\ncpus = 1\nspeed = 3000\n[nodes.slow]\ncpus = 1\nspeed = 2000\n"
    jobs = [{"run": 90}, {"run": 90}, {"run": 90, "cpus": 2}]
    assert replay(nodes, *jobs).jobs["end"].to_list() == [90, 90, 180]
    assert replay("scale_run_times = true\n" + nodes, *jobs).jobs["end"].to_list() == [60, 90, 180]


def test_a_pool_names_what_it_leaves_out(replay):
    result = replay(4, {"cpus": 4, "nodes": 2, "memory_mb": 100, "gpus": 1, "features": "ib"})
    assert starts(result) == [0]
    assert {"nodes", "memory_mb", "gpus", "features"} <= set(result.no_effect)


@pytest.mark.parametrize("order", ["run", pl.col("run") * 2, lambda job: (job.run, job.submit)])
def test_a_custom_order_decides_who_goes_first(replay, order):
    assert starts(replay(1, {"run": 30}, {"run": 20}, {"run": 10}, order=order)) == [30, 10, 0]


def test_batches_do_not_change_the_schedule(monkeypatch):
    whole = slotwise.replay().jobs
    monkeypatch.setattr(schedule_module, "BATCH", 1001)
    monkeypatch.setattr(schedule_module, "STEP", 17)
    assert slotwise.replay().jobs.equals(whole)
