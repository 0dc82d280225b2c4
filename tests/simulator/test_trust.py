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
