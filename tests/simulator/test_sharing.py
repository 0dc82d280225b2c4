"""DUCC's worked examples, and the results of its scheduler that are not to be copied.

Memory is what is scheduled: nodes have 60 GB, a quantum is 15 GB, and demand outlasts each test.
"""

from collections import Counter

import polars as pl
import pytest

import slotwise

GB = 1024
LONG = 1_000_000
LATER = 5000

CLASSES = """
Nodepool top { share-quantum = 15 }
Nodepool gpu { parent = top; nodefile = gpu.nodes }
Class fair { policy = FAIR_SHARE; nodepool = top; priority = 10; abstract = true }
Class normal fair { default = true }
Class high fair { weight = 200 }
Class a fair { }
Class b fair { }
Class c fair { }
Class heavy fair { weight = 10000 }
Class top fair { priority = 7; weight = 1 }
Class gpu fair { nodepool = gpu }
Class capped fair { cap = 25% }
Class few fair { max-processes = 3; users = ann }
Class fixed { policy = FIXED_SHARE; nodepool = top; priority = 5; default = true }
Class reserve { policy = RESERVE; nodepool = top; priority = 1; default = true; max-machines = 2 }
User ann { max-allotment = 90 }
"""


class Replayed:
    def __init__(self, result):
        self.result = result
        self.attempts = pl.concat([result.jobs.select(result.preemptions.columns), result.preemptions])

    def holding(self, time=LATER):
        return Counter(self.attempts.filter(pl.col("start") <= time, pl.col("end") > time)["job_id"])

    def preempted(self, until=LATER):
        return self.result.preemptions.filter(pl.col("end") <= until)


@pytest.fixture
def replay(tmp_path):
    """Jobs are given by name, as changes to an array of 15 GB processes that has its own user."""

    def call(nodes, *, node_gb=60, gpu_nodes=0, settings=None, **jobs):
        (tmp_path / "ducc.classes").write_text(CLASSES)
        (tmp_path / "ducc.nodes").write_text("")
        (tmp_path / "gpu.nodes").write_text("\n".join(f"n{nodes - n}" for n in range(gpu_nodes)))
        toml = f'classes = "ducc.classes"\n[nodes.n]\ncount = {nodes}\ncpus = 64\nmemory = "{node_gb}G"\n'
        (tmp_path / "slotwise.toml").write_text(toml)
        usual = {
            "submit": 0,
            "run": LONG,
            "cpus": 1,
            "gb": 15,
            "array_size": 300,
            "class": "normal",
            "limit": None,
        }
        rows = pl.DataFrame([usual | {"job_id": name, "user": name} | job for name, job in jobs.items()])
        history = rows.with_columns(pl.col("limit").cast(pl.Int64), memory_mb=pl.col("gb") * GB).drop("gb")
        return Replayed(slotwise.replay(history, cluster=tmp_path / "slotwise.toml", settings=settings))

    return call


@pytest.fixture(params=[0, 100], ids=["together", "one by one"])
def arrive(request):
    """The shares are the same whether they are reached by starting in order or by preempting."""
    return lambda **jobs: {
        name: {"submit": n * request.param} | job for n, (name, job) in enumerate(jobs.items())
    }


def test_1_orders(replay, arrive):
    assert replay(10, node_gb=64, **arrive(A={"gb": 14}, B={"gb": 28})).holding() == {"A": 20, "B": 10}


@pytest.mark.parametrize(
    ("h_wants", "c_wants", "expected"),
    [(300, 300, {"H": 40, "A1": 5, "A2": 5, "C": 10}), (30, 4, {"H": 30, "A1": 13, "A2": 13, "C": 4})],
)
def test_2_class_then_user_then_job(replay, arrive, h_wants, c_wants, expected):
    jobs = arrive(
        A1={"user": "A"},
        A2={"user": "A"},
        C={"array_size": c_wants},
        H={"class": "high", "array_size": h_wants},
    )
    assert replay(15, **jobs).holding() == expected


def test_2_the_remainder_goes_by_name(replay):
    jobs = {name: {"class": name} for name in "cba"}
    assert replay(1, node_gb=150, **jobs).holding() == {"a": 4, "b": 3, "c": 3}


@pytest.mark.parametrize(("wants", "expected"), [(12, {"N": 8, "T": 12}), (300, {"T": 20})])
def test_3_tiers(replay, wants, expected):
    replayed = replay(5, N={"class": "heavy"}, T={"class": "top", "submit": 100, "array_size": wants})
    assert replayed.holding(100) == expected
    assert len(replayed.preempted()) == expected["T"]


def test_5_the_least_invested_go_first(replay):
    singles = {
        f"A{age}": {"user": "A", "submit": 1000 - age, "array_size": 1} for age in (500, 20, 300, 10, 900, 1)
    }
    replayed = replay(1, node_gb=90, **singles, B={"submit": 1000})
    assert replayed.preempted()["job_id"].to_list() == ["A1", "A10", "A20"]
    assert replayed.holding() == {"A300": 1, "A500": 1, "A900": 1, "B": 3}


def test_6_allotment_and_reservations(replay, arrive):
    jobs = arrive(
        R={"user": "ann", "class": "reserve", "gb": 60, "array_size": 1},
        X={"user": "ann", "class": "fixed", "array_size": 5},
        S={"user": "ann", "class": "fixed", "array_size": 1},
        Bob={"class": "reserve", "gb": 45, "array_size": 1},
        F={},
    )
    replayed = replay(4, **jobs)
    assert replayed.holding() == {"R": 1, "X": 2, "F": 10}
    assert replayed.result.never_run.select("job_id", "reason").rows() == [
        ("Bob", "matches no machine's size")
    ]


@pytest.mark.parametrize("wants", [4, 300], ids=["7", "no idle shares"])
def test_7_subpool(replay, wants):
    replayed = replay(4, gpu_nodes=1, A={}, G={"class": "gpu", "submit": 100, "array_size": wants})
    assert replayed.holding(99) == {"A": 16}
    assert replayed.holding() == {"A": 12, "G": 4}
    assert len(replayed.preempted()) == 4


def test_7_fixed_work_does_not_spill(replay):
    assert replay(2, gpu_nodes=1, X={"class": "fixed", "array_size": 8}).holding() == {"X": 4}


@pytest.mark.parametrize("other_class", ["normal", "b"])
@pytest.mark.parametrize("nodes", [4, 2], ids=["8", "no stuck fragmentation"])
def test_8_defragmentation(replay, nodes, other_class):
    # Task n starts at time n on node n % nodes, so the newest are spread over all of them.
    tasks = {
        f"A{n}": {"user": "A", "submit": n, "array_size": 1, "hosts": f"n{n % nodes + 1}"}
        for n in range(4 * nodes)
    }
    replayed = replay(nodes, **tasks, B={"submit": 100, "gb": 60, "array_size": 1, "class": other_class})
    assert replayed.holding(100)["B"] == 1
    assert len(replayed.preempted()) == 4
    assert replayed.holding().total() == 4 * nodes - 3


def test_mixed_orders_starve_no_one(replay, arrive):
    assert replay(2, **arrive(A={}, B={"gb": 60})).holding() == {"A": 4, "B": 1}
    assert replay(2, **arrive(B={"gb": 60}, A={})).holding() == {"A": 4, "B": 1}


def test_a_class_has_no_hidden_ceiling(replay):
    assert replay(50, A={}).holding() == {"A": 200}


def test_an_array_shrinks_and_grows_again(replay):
    replayed = replay(2, A={"array_size": 8}, B={"submit": 100, "run": 500, "array_size": 4})
    assert [replayed.holding(time) for time in (0, 100, 600)] == [{"A": 8}, {"A": 4, "B": 4}, {"A": 8}]
    assert replayed.result.jobs.filter(job_id="A")["task"].to_list() == list(range(8))
    assert replayed.result.jobs["preemptions"].sum() == 4


def test_nothing_is_preempted_for_a_job_that_could_not_then_start(replay):
    replayed = replay(
        1, X={"class": "fixed", "array_size": 1}, A={}, T={"class": "top", "gb": 60, "submit": 9}
    )
    assert replayed.preempted().is_empty()


def test_fixed_and_reserved_work_preempts_and_is_never_preempted(replay):
    replayed = replay(
        2,
        A={},
        X={"class": "fixed", "submit": 10, "array_size": 4},
        R={"class": "reserve", "submit": 20, "gb": 60, "array_size": 2},
    )
    assert replayed.holding() == {"X": 4, "R": 1}
    assert set(replayed.result.preemptions["job_id"]) == {"A"}


def test_caps_and_process_counts_hold(replay):
    replayed = replay(
        8,
        A={"class": "capped"},
        B={"class": "capped", "submit": 10},
        C={"class": "few", "user": "ann"},
        D={"class": "few", "user": "bob"},
        R={"class": "reserve", "gb": 60, "array_size": 5},
        W={"class": "reserve", "gb": 180, "cpus": 3, "nodes": 3, "array_size": 1},
    )
    assert replayed.holding() == {"A": 4, "B": 4, "C": 3, "R": 2}
    assert dict(replayed.result.never_run.select("job_id", "detail").unique().iter_rows()) == {
        "D": "its user is not among those of class few",
        "W": "3; the limit for one job in class reserve is 2",
    }


def test_the_report_gives_each_class_its_share_and_due(replay):
    jobs = {"H": {"class": "high", "array_size": 80}, "N": {"array_size": 40}}
    shares = replay(3, **jobs).result.shares
    assert dict(shares.select("class", "share").iter_rows()) == pytest.approx(
        {"high": 2 / 3, "normal": 1 / 3}
    )
    assert shares["due"].to_list() == pytest.approx(shares["share"].to_list())


def test_a_reservation_takes_the_smallest_machine_that_is_enough(tmp_path):
    sizes = "".join(f'[nodes.m{gb}]\ncpus = 8\nmemory = "{gb}G"\n' for gb in (256, 64, 16, 128))
    (tmp_path / "slotwise.toml").write_text(sizes + '[classes.whole]\npolicy = "reserve"\n')
    history = pl.DataFrame({"job_id": [1, 2], "submit": 0, "run": 9, "cpus": 1, "memory_mb": 40 * GB})
    assert slotwise.replay(history, cluster=tmp_path / "slotwise.toml").jobs["hosts"].to_list() == [
        "m64",
        "m128",
    ]


def test_users_share_without_preemption_where_there_are_no_classes():
    history = pl.DataFrame(
        {"job_id": ["a", "b"], "user": ["a", "b"], "submit": [0, 1], "run": 100, "cpus": 1, "array_size": 40}
    )
    result = slotwise.replay(history, procs=4, settings={"policy.order": "share"})
    assert result.preemptions.is_empty()
    assert [Counter(result.jobs.filter(start=time)["user"]) for time in (0, 100)] == [
        {"a": 4},
        {"a": 2, "b": 2},
    ]


TWO_CLASSES = (
    '[classes.low]\npolicy = "fair-share"\nweight = 1\n[classes.high]\nparent = "low"\nweight = 400\n'
)


def on_eight_cpus(tmp_path, *jobs):
    (tmp_path / "slotwise.toml").write_text('[nodes.n]\ncpus = 8\nmemory = "8G"\n' + TWO_CLASSES)
    rows = [{"job_id": n, "run": 100, "class": "low", "user": "b"} | job for n, job in enumerate(jobs)]
    return slotwise.replay(pl.DataFrame(rows), cluster=tmp_path / "slotwise.toml")


@pytest.mark.parametrize(
    ("cpus", "job_class", "start"),
    [(1, "high", 10), (7, "high", 10), (8, "high", 10), (4, "low", 10), (5, "low", 9000)],
)
def test_one_large_job_yields_to_a_job_within_its_due(tmp_path, cpus, job_class, start):
    large = {"submit": 0, "run": 9000, "cpus": 8, "user": "a"}
    result = on_eight_cpus(tmp_path, large, {"submit": 10, "cpus": cpus, "class": job_class})
    assert result.jobs["start"][1] == start


def test_a_large_job_yields_only_once(tmp_path):
    stream = [{"submit": 1000 * n, "cpus": 1, "class": "high"} for n in range(1, 30)]
    result = on_eight_cpus(tmp_path, {"submit": 0, "run": 9000, "cpus": 8, "user": "a"}, *stream)
    assert result.jobs.select("start", "preemptions").row(0) == (1100, 1)


def test_shares_and_dues_cover_the_period_of_utilization(tmp_path):
    stream = [{"submit": 100 * n, "run": 100, "cpus": 2, "class": "high"} for n in range(50, 60)]
    result = on_eight_cpus(tmp_path, {"submit": 5000, "run": 90_000, "cpus": 4}, *stream)
    rows = {name: figures for name, *figures in result.shares.select("class", "share", "due").iter_rows()}
    assert rows == {"high": pytest.approx([0.25, 0.25]), "low": pytest.approx([0.5, 0.5])}


def test_a_class_that_fills_the_cluster_has_a_share_of_one(tmp_path):
    jobs = [{"submit": 0, "cpus": cpus, "memory_mb": (8 - cpus) * GB} for cpus in (1, 7)]
    assert on_eight_cpus(tmp_path, *jobs).shares.select("share", "due").row(0) == pytest.approx((1, 1))
