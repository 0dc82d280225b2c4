"""Starts that lie ahead: by the jobs' limits, and by the run times that the site has had."""

from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.advice.likely_start import FEWEST_ENDED
from slotwise.advice.run_times import RunTimes
from slotwise.model.snapshot import EndedJob

MINUTE, HOUR, DAY = 60, 3600, 86_400
COLUMNS = ("job_id", "user", "submit", "run", "limit", "cpus", "partition")
TWO_PARTITIONS = """ClusterName=c
NodeName=c1,g1 CPUs=1
PartitionName=cpu Nodes=c1 Default=YES
PartitionName=gpu Nodes=g1
"""


@pytest.fixture(params=["slurm.conf", "easy"])
def snapshot_of(request, tmp_path):
    def take(rows, at):
        (tmp_path / "slurm.conf").write_text(TWO_PARTITIONS)
        jobs = pl.DataFrame([(n, *row) for n, row in enumerate(rows, 1)], COLUMNS, orient="row")
        policy = {} if request.param == "slurm.conf" else {"policy": request.param}
        return slotwise.snapshot(jobs, cluster=tmp_path / "slurm.conf", at=at, **policy)

    return take


def habit(ended, ahead=3):
    """Ann asks for ten hours and uses ten minutes. Then she submits several at once, and bob one."""
    past = [("ann", day * DAY, 10 * MINUTE, 10 * HOUR, 1, "cpu") for day in range(ended)]
    now = ended * DAY
    rows = [*past, *[("ann", now, 10 * MINUTE, 10 * HOUR, 1, "cpu")] * ahead]
    return [*rows, ("bob", now + 10, MINUTE, HOUR, 1, "cpu")], now + 20


@pytest.mark.parametrize("queued", [2_900, 3_100, 9_000])
def test_a_long_queue_in_another_partition_delays_nobody(snapshot_of, queued):
    rows = [("cat", 0, HOUR, HOUR, 1, "gpu"), *[("ann", 0, HOUR, HOUR, 1, "cpu")] * queued]
    snapshot = snapshot_of([*rows, ("bob", 30, 600, 600, 1, "gpu")], 60)
    assert slotwise.why(queued + 2, snapshot).start == pytest.approx(HOUR, abs=MINUTE)
    assert slotwise.when(snapshot, partition="gpu", time="10m").start == pytest.approx(4200, abs=2 * MINUTE)


@pytest.mark.parametrize("queued", [50, 5_000])
def test_a_long_queue_in_its_own_partition_is_waited_out(snapshot_of, queued):
    snapshot = snapshot_of([("ann", 0, HOUR, HOUR, 1, "cpu")] * queued, 60)
    assert slotwise.when(snapshot, time="1h").start == pytest.approx(queued * HOUR, rel=0.02)


def test_the_likely_start_goes_by_what_jobs_use(snapshot_of):
    rows, now = habit(40)
    answer = slotwise.why(len(rows), snapshot_of(rows, now))
    assert answer.start - now == pytest.approx(30 * HOUR, rel=0.01)
    assert answer.likely_start - now == pytest.approx(30 * MINUTE, rel=0.05)
    assert now < answer.likely_low < answer.likely_start < answer.likely_high < now + HOUR


def test_a_saved_snapshot_gives_the_same_likely_start(snapshot_of, tmp_path):
    snapshot = slotwise.snapshot(snapshot_of(*habit(40)), out=tmp_path / "now.json")
    first, second = (slotwise.when(each, time="1h") for each in (snapshot, tmp_path / "now.json"))
    assert first.likely_start is not None
    assert first.to_dict() == second.to_dict()


def test_too_short_a_history_gives_none(snapshot_of):
    rows, now = habit(FEWEST_ENDED - 1)
    answer = slotwise.why(len(rows), snapshot_of(rows, now))
    assert answer.start is not None
    assert (answer.likely_start, answer.likely_low, answer.likely_high) == (None, None, None)


def test_a_job_that_starts_now_or_never_needs_no_history(snapshot_of):
    snapshot = replace(snapshot_of(*habit(40)), ended=[])
    assert slotwise.when(snapshot, time="1h", partition="gpu").likely_high == snapshot.time
    assert slotwise.when(snapshot, time="1h", cpus=2).likely_start is None


def ended(user, run, limit=HOUR, cpus=1):
    return EndedJob(user, "", "", "", 0, run, limit, cpus, 0, 0, 0)


def test_a_job_is_most_like_its_user_s_own():
    times = RunTimes([ended("ann", 60)] * 10 + [ended("ann", 600, cpus=8)] * 10 + [ended("bob", 3000)] * 60)
    medians = [times.of(*kind).quantile(0.5, 0) for kind in [("ann", HOUR, 1), ("ann", HOUR, 8)]]
    assert medians == [60, 600]
    assert times.of("new", 2 * HOUR, 1).quantile(0.5, 0) == 6000


def test_a_running_job_is_like_those_that_ran_as_long():
    run_time = RunTimes([ended("ann", run) for run in [60, 60, 60, 1800] * 5]).of("ann", HOUR, 1)
    assert [run_time.quantile(0.5, elapsed) for elapsed in (0, 100, 2000, HOUR)] == [60, 1800, HOUR, HOUR + 1]
