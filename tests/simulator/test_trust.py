"""A replay's waits against the real ones."""

import polars as pl
import pytest

import slotwise


def one_after_another(real_waits, **columns):
    """On one cpu, the replay's waits are 0, 1000, 2000..."""
    count = len(real_waits)
    jobs = {"job_id": range(count), "submit": 0, "run": 1000, "cpus": 1, "start": real_waits}
    return pl.DataFrame(jobs | columns)


@pytest.mark.parametrize(
    ("factor", "level", "words"),
    [
        (1, "good", "matches"),
        (1.1, "good", "9.1% below"),
        (0.8, "fair", "25% above"),
        (4, "poor", "75% below"),
    ],
)
def test_the_error_and_its_level(factor, level, words):
    trust = slotwise.replay(one_after_another([int(n * 1000 * factor) for n in range(5)]), procs=1).trust
    assert trust.simulated == (2000, 2000, 4000)
    assert trust.real == pytest.approx([wait * factor for wait in trust.simulated])
    assert trust.error == pytest.approx(1 / factor - 1)
    assert trust.level == level
    assert words in trust.verdict


def test_only_jobs_with_both_waits_count():
    jobs = one_after_another([0, None, 7, 3000], cpus=[1, 1, 2, 1], partition=["a", "a", "a", "b"])
    trust = slotwise.replay(jobs, procs=1).to_dict()["trust"]
    assert trust["jobs"] == 2
    assert (trust["real"]["mean_wait"], trust["simulated"]["mean_wait"]) == (1500, 1000)
    assert [(row["partition"], row["error"]) for row in trust["by_partition"]] == [
        ("a", None),
        ("b", pytest.approx(-1 / 3)),
    ]


def test_real_waits_count_from_when_jobs_became_eligible():
    jobs = one_after_another([0, 5000], earliest_start=[None, 4990])
    assert slotwise.replay(jobs, procs=1).trust.real.mean_wait == slotwise.stats(jobs).summary.mean_wait == 5


def test_a_schedule_replays_itself_whatever_the_order_of_its_rows():
    jobs = one_after_another([0, 1000, 2000], submit=[0, 1, 2]).reverse()
    waits = slotwise.replay(jobs, procs=1).trust.waits
    assert waits["real"].to_list() == waits["simulated"].to_list() == [0, 999, 1998]


def test_a_few_seconds_on_an_idle_machine_are_no_error():
    assert slotwise.replay(one_after_another([2, 3, 2]), procs=3).trust.level == "good"


def test_no_real_wait_gives_no_percentage():
    trust = slotwise.replay(one_after_another([0, 0]), procs=1).trust
    assert (trust.error, trust.level) == (None, "poor")


def test_no_start_times_give_none():
    assert slotwise.replay(one_after_another([0]).drop("start"), procs=1).to_dict()["trust"] is None


def test_errors_that_cancel_in_the_mean_count_period_by_period():
    """The replay has all its waiting on the first day, and reality had as much on the last."""
    submit = [0] * 10 + [86_400 * 8 + n * 1000 for n in range(10)]
    start = [0] * 10 + [each + 4500 for each in submit[10:]]
    trust = slotwise.replay(one_after_another(start, submit=submit), procs=1).trust
    assert (trust.error, trust.period_error, trust.level) == (0, 2, "poor")
    assert "matches the real one, and is off by 200% period by period" in trust.verdict


def test_an_hour_is_an_error_however_long_jobs_run():
    submit = [n * 43_200 for n in range(200)]
    jobs = one_after_another([each + 3600 for each in submit], submit=submit, run=432_000)
    trust = slotwise.replay(jobs, procs=20).trust
    assert (trust.error, trust.level) == (-1, "poor")


def mornings(count, partition, user, waits, hosts, **columns):
    """Ten days on which the same jobs arrive at once."""
    rows = [(day * 86_400, waits(n), hosts(n)) for day in range(10) for n in range(count)]
    jobs = pl.DataFrame(rows, ["submit", "wait", "used_hosts"], orient="row")
    same = {"partition": partition, "user": user, "run": 3600, "limit": 7200, "cpus": 8, "nodes": 1} | columns
    return jobs.select(
        "submit",
        "used_hosts",
        start=pl.col("submit") + pl.col("wait"),
        **{k: pl.lit(v) for k, v in same.items()},
    )


@pytest.mark.parametrize("learn", [True, False])
def test_a_scenario_is_trusted_as_far_as_the_partition_that_it_changes(learn):
    cpu = mornings(100, "cpu", "ann", lambda n: n // 5 * 3600, lambda n: f"n{n % 5 + 1}")
    cpu = cpu.with_columns(user=pl.format("u{}", pl.int_range(pl.len()) % 7))
    gpu = mornings(4, "gpu", "bo", lambda n: 36_000, lambda n: f"g{n + 1}")
    jobs = pl.concat([cpu, gpu]).with_row_index("job_id")
    of_gpu, of_cpu = (
        slotwise.compare(jobs, f"nodes.{name}=+2", learn=learn, shakes=2) for name in ("gpu", "cpu")
    )
    assert (of_gpu.trust.level, of_cpu.trust.level) == ("poor", "good")
    assert "far from what really happened in partition gpu" in of_gpu.answer
    assert "In partition gpu, which a scenario changes, it is off by 100%" in of_gpu.trust.verdict


def test_one_user_who_fills_an_inferred_machine_may_be_at_a_limit():
    jobs = mornings(40, "batch", "ann", lambda n: n // 4 * 3600, lambda n: f"n{n % 4 + 1}").with_row_index(
        "job_id"
    )
    result = slotwise.compare(jobs, "nodes=+4", shakes=2)
    change = result.scenarios[0].changes["mean_wait"]
    assert (change.relative_low < -0.5, change.relative_high >= 0, result.trust.level) == (True, True, "poor")
    assert "fits a limit of 32 cpus as well as a full machine" in result.trust.verdict
    stated = {"nodes.n.count": 4, "nodes.n.cpus": 8}
    assert (
        slotwise.compare(jobs.drop("used_hosts"), "nodes=+4", settings=stated, shakes=2).trust.level == "good"
    )


def test_tune_says_at_once_that_nothing_explains_the_real_waits():
    count = 600
    jobs = {
        "job_id": range(count),
        "submit": [n * 700 for n in range(count)],
        "run": [30, 60, 600, 14_000] * 150,
    }
    jobs = pl.DataFrame(jobs | {"cpus": [1, 4, 16, 32, 8] * 120}).with_columns(
        start=pl.col("submit") + 172_800
    )
    for learn in (True, False):
        answer = slotwise.tune(jobs, procs=64, learn=learn).answer
        assert ("take this as a hint" in answer, "hold up" in answer) == (True, False)
