"""Scenarios in which users change, nodes are faster, or a time limit is lower; and what a schedule costs."""

import random
import re

import polars as pl
import pytest

import slotwise
from slotwise.formats.history import CHAIN, RECORD
from slotwise.simulator import experiment

HOUR = 3600
TOML = """
[nodes.cpu]
count = 2
cpus = 8
memory = "16G"

[nodes.fast]
count = 1
cpus = 8
memory = "16G"
"""
CONF = """SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
AccountingStorageEnforce=limits,qos
AccountingStorageType=accounting_storage/slurmdbd
NodeName=n[1-2] CPUs=8 RealMemory=16384
PartitionName=batch Nodes=ALL Default=YES MaxTime=2-0
"""


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    monkeypatch.setattr("slotwise.simulator.compare.pool_size", lambda _: 1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site.toml").write_text(TOML)
    (tmp_path / "slurm.conf").write_text(CONF)


def table(*rows, **columns):
    """Each row is a submit time, a run time, cpus and a limit."""
    jobs = pl.DataFrame(rows, ["submit", "run", "cpus", "limit"], orient="row")
    return jobs.with_columns(
        job_id=pl.int_range(1, pl.len() + 1), **{k: pl.Series(v) for k, v in columns.items()}
    )


def random_jobs(seed, count=150):
    dice = random.Random(seed)
    runs = [dice.randint(60, 9 * HOUR) for _ in range(count)]
    rows = [(n * 2400, run, dice.choice([1, 2, 4, 8]), 60 * (run // 20)) for n, run in enumerate(runs)]
    memory = [dice.choice([1024, 4096, 12288]) for _ in runs]
    return table(
        *rows,
        account=dice.choices(["bio", "chem"], k=count),
        memory_mb=memory,
        used_memory_mb=[dice.randint(100, each) for each in memory],
        cpu_seconds=[run * cpus * dice.uniform(0.1, 1) for _, run, cpus, _ in rows],
    )


def scenario(jobs, text, cluster="site.toml", **options):
    options = {"cluster": cluster} | options if "procs" not in options else options
    return slotwise.compare(jobs, text, shakes=1, learn=False, **options).scenarios[0]


def waits(summary):
    return summary.jobs, summary.mean_wait, summary.max_wait, summary.cpu_seconds


@pytest.mark.parametrize(
    ("text", "by_hand"),
    [
        ("jobs.limit=used", {"limit": (pl.col("run") + 59) // 60 * 60}),
        ("jobs.limit=used+1h", {"limit": pl.min_horizontal("limit", (pl.col("run") + 59) // 60 * 60 + HOUR)}),
        ("jobs.memory=used", {"memory_mb": "used_memory_mb"}),
        ("jobs.memory=-50%", {"memory_mb": pl.max_horizontal(pl.col("memory_mb") // 2, "used_memory_mb")}),
        ("jobs.cpus=used", {"cpus": (pl.col("cpu_seconds") / pl.col("run")).ceil().cast(pl.Int64)}),
        ("jobs.run=-25%", {"run": (pl.col("run") * 0.75).round().cast(pl.Int64)}),
        ("speed=2", {"run": (pl.col("run") / 2).round().cast(pl.Int64)}),
        (
            "JOBS.account.bio.Memory=Used",
            {"memory_mb": pl.when(account="bio").then("used_memory_mb").otherwise("memory_mb")},
        ),
    ],
)
def test_a_scenario_gives_the_replay_of_a_history_that_was_edited_by_hand(text, by_hand):
    jobs = random_jobs(1)
    edited = slotwise.replay(jobs.with_columns(**by_hand), cluster="site.toml").summary
    assert (
        waits(scenario(jobs, text).summary)
        == waits(edited)
        != waits(slotwise.replay(jobs, cluster="site.toml").summary)
    )


def test_an_accurate_limit_cuts_no_run_that_is_known_to_the_millisecond():
    submits = range(700, 40_700, 1000)
    jobs = table(*[(each // 1000, 1, 8, 61) for each in submits], submit_ms=submits, run_ms=[1400] * 40)
    assert scenario(jobs, "jobs.limit=used", procs=8).changes["mean_wait"].difference == 0


def test_a_month_is_a_date_and_an_empty_nodepool_survives_a_setting(tmp_path):
    march = 1_740_787_200
    jobs = table((march - HOUR, 60, 1, 60), (march + HOUR, 60, 1, 60), start=[march - HOUR, march + HOUR])
    assert (
        slotwise.stats(jobs, since="2025-03", until="2025-4", settings={"timezone": "UTC"}).summary.jobs == 1
    )
    (tmp_path / "site.toml").write_text(
        TOML + "[nodepools]\nmain = {}\n[classes.a]\npolicy = 'FAIR_SHARE'\nweight = 1\nnodepool = 'main'\n"
    )
    assert scenario(jobs, "nodes.cpu=+1").summary.jobs == 2


def test_only_the_faster_nodes_shorten_their_jobs():
    jobs = table(*[(0, 1000, 8, 2000)] * 3)
    assert scenario(jobs, "nodes.fast.speed=+25%").summary.cpu_seconds == 8 * (1000 + 1000 + 800)
    assert scenario(jobs, "speed=2 nodes.fast.speed=4x").summary.cpu_seconds == 8 * (500 + 500 + 250)


def test_slower_nodes_cut_no_job_at_its_limit():
    jobs = table(*[(0, 1000, 8, 1000)] * 3)
    assert scenario(jobs, "nodes.fast.speed=-50%").summary.cpu_seconds == 8 * (1000 + 1000 + 2000)


@pytest.mark.parametrize("change", [-0.4, 0.3, 1, 2.5])
def test_an_account_grows_by_the_same_part_in_jobs_and_in_work(change):
    jobs = random_jobs(2, 400)
    own, result = jobs.filter(account="bio"), scenario(jobs, f"jobs.account.bio.count={change:+.0%}")
    work, all_work = ((each["cpus"] * each["run"]).sum() for each in (own, jobs))
    assert result.summary.jobs == pytest.approx(len(jobs) + change * len(own), abs=1)
    assert result.summary.cpu_seconds - all_work == pytest.approx(change * work, rel=0.05)
    assert result.verdict == ("worse" if change > 0 else "better")
    assert (result.stranded.jobs, result.admitted.jobs) == (0, 0)


def test_a_split_job_waits_as_long_as_its_pieces_do_and_lets_others_pass():
    jobs = table((0, 10 * HOUR, 8, 12 * HOUR), (60, HOUR, 8, HOUR))
    result = scenario(jobs, "jobs.max_time=4h", procs=8)
    # The second job runs when the first piece has ended, since the next piece has only then begun to wait.
    assert waits(result.summary) == (2, (HOUR + 4 * HOUR - 60) / 2, 4 * HOUR - 60, 8 * 11 * HOUR)
    assert result.changes["mean_wait"].scenario == result.summary.mean_wait
    assert result.notices == ("Longer jobs run as 3 pieces that restart at no cost. Split jobs: 1.",)


@pytest.mark.parametrize(
    ("text", "cluster"),
    [
        ("partitions.batch.MaxTime=4:00:00", "slurm.conf"),
        ("qos.normal.MaxWall=4:00:00", "slurm.conf"),
        ("cluster=short.conf", "slurm.conf"),
        ("limits.account.bio.time=4h", "site.toml"),
        ("jobs.max_time=4h", "site.toml"),
    ],
)
def test_a_lower_time_limit_drops_no_job_and_loses_no_work(tmp_path, text, cluster):
    (tmp_path / "short.conf").write_text(CONF.replace("2-0", "4:00:00"))
    jobs = random_jobs(3, 60).with_columns(qos=pl.lit("normal"), start="submit")
    result = scenario(jobs, text, cluster)
    assert (result.summary.jobs, result.summary.cpu_seconds) == (60, (jobs["cpus"] * jobs["run"]).sum())
    assert any("Split jobs" in each for each in result.notices)
    assert not result.stranded.jobs


@pytest.mark.parametrize("seed", range(6))
def test_pieces_run_one_after_another_and_before_what_depends_on_their_job(monkeypatch, seed):
    dice, made = random.Random(seed), []
    jobs = random_jobs(seed, 40)
    jobs = jobs.with_columns(
        after=pl.Series([str(dice.randint(1, n)) if n and dice.random() < 0.3 else None for n in range(40)]),
        array_size=pl.Series([dice.choice([1, 1, 3]) for _ in range(40)]),
    )
    monkeypatch.setattr(
        experiment,
        "schedule",
        lambda *a, real=experiment.schedule, **k: made.append(real(*a, **k)) or made[-1],
    )
    result = scenario(jobs, "jobs.max_time=2h")
    pieces = made[0].jobs.with_columns(made[0].records[CHAIN], made[0].records[RECORD])
    assert result.summary.jobs == jobs["array_size"].sum() < len(pieces)
    assert pieces["limit"].max() == 2 * HOUR
    follows = pl.col("start") >= pl.col("end").shift().over(CHAIN)
    assert pieces.drop_nulls(CHAIN).select(follows.all()).item()
    spans = {
        str(id): (first, last)
        for id, first, last in pieces.group_by("job_id").agg(pl.min("start"), pl.max("end")).rows()
    }
    assert all(
        spans[str(id)][0] >= spans[after][1]
        for id, after in jobs.drop_nulls("after")["job_id", "after"].rows()
    )


def test_a_job_that_runs_at_the_start_keeps_its_place_and_is_split_from_then_on():
    jobs = table((0, 30 * HOUR, 8, 40 * HOUR), (10 * HOUR, HOUR, 8, HOUR), start=[0, 30 * HOUR])
    result = scenario(jobs, "jobs.max_time=4h", procs=8, since=str(10 * HOUR))
    assert (result.changes["max_wait"].baseline, result.changes["max_wait"].scenario) == (20 * HOUR, 4 * HOUR)


def test_clipping_is_not_called_better_and_says_what_is_lost():
    jobs = table(*[(n, 10 * HOUR, 8, 12 * HOUR) for n in range(20)])
    result = scenario(jobs, "jobs.max_time=4h long_jobs=clip", procs=8)
    assert (result.verdict, result.clipped) == ("incomparable", (20, 20 * 8 * 6 * HOUR))
    assert "Clipping 20 jobs loses 960 cpu hours." in result.effect


def test_long_jobs_can_still_be_refused():
    jobs = table((0, 10 * HOUR, 8, 12 * HOUR), (0, 60, 8, 60))
    assert scenario(jobs, "partitions.batch.MaxTime=60 long_jobs=refuse", "slurm.conf").stranded.jobs == 1


@pytest.mark.parametrize("own", ["", "qos.spare.GraceTime=5"])
def test_jobs_move_to_a_new_qos_that_others_preempt(tmp_path, own):
    (tmp_path / "qos.txt").write_text("Name|Priority\nnormal|0\n")
    jobs = table(
        *[(0, 10 * HOUR, 8, 12 * HOUR)] * 2,
        (HOUR, 60, 8, 60),
        user=["bulk", "bulk", "ann"],
        qos=["normal"] * 3,
    )
    preempts = "PreemptType=preempt/qos PreemptMode=REQUEUE qos.normal.Preempt=spare"
    result = scenario(jobs, f"jobs.user.bulk.qos=Spare {preempts} {own}", "slurm.conf")
    assert result.groups.filter(name="ann")["mean_wait"].item() < 60
    assert "For all but the jobs of user bulk, the mean wait goes from 9h 00m to " in result.effect
    assert "Preempted work that is lost goes from 0.0% to " in result.effect
    with pytest.raises(slotwise.InputError, match="the cluster has no qos nromal; did you mean normal"):
        scenario(jobs, "jobs.user.bulk.qos=nromal", "slurm.conf")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("jobs.memory=used", "does not tell how much memory jobs asked for"),
        ("jobs.cpus=used", "how much cpus jobs used; export the steps too, with TotalCPU"),
        ("jobs.limt=used", "did you mean limit?"),
        ("jobs.limit=4h", "expected used, used+20% or a change such as -50%"),
        ("jobs.limit=used-5%", "expected used, used+20%"),
        ("jobs.limit=used+900%", "would change nothing in the jobs"),
        ("jobs.user.bob.count=2", "the history has no jobs of user bob"),
        ("jobs.count=1000", "must be from 0 to 100 times"),
        ("jobs.partition=gpu", "the cluster has no partition gpu"),
        ("jobs.class=low", "no rule goes by a job's class"),
        ("jobs.max_time=9d", "no job asks for longer"),
        ("jobs.max_time=0", "a second or more"),
        ("jobs.max_time=1m long_jobs=splt", "did you mean split?"),
        ("long_jobs=clip", "it would change nothing"),
        ("nodes.slow.speed=+5%", "no partition or nodes in service are called slow"),
        ("cost.watts=300", "both watts and idle_watts"),
        ("cost.cpu.kwh=3", "there is no such cost"),
    ],
)
def test_a_mistake_is_named(text, problem):
    with pytest.raises(slotwise.InputError, match=re.escape(problem)):
        scenario(table((0, 600, 1, 1200), (0, 600, 1, 1200)), text)


# Costs. The period is the 10 hours from the first submit to the last.

BUSY = table((0, 5 * HOUR, 8, 6 * HOUR), (0, 2 * HOUR, 4, 6 * HOUR), (10 * HOUR, 1, 1, 60))
POWER = {"watts": 500, "idle_watts": 100, "kwh": 0.25}
IN_30_DAYS = 720 / 10


def test_power_rises_with_the_share_of_a_node_that_is_allocated():
    result = scenario(BUSY, "nodes.cpu=+1", costs=POWER | {"fast.watts": 900, "fast.idle_watts": 200})
    kwh = (10 * (100 + 100 + 200) + 400 * (5 + 2 / 2)) / 1000 * IN_30_DAYS
    assert result.baseline_cost == pytest.approx((kwh, kwh / 4, 0, 0))
    assert result.cost.kwh == pytest.approx(kwh + 0.1 * 720)
    assert "Its nodes draw 533 kWh (+72) in 30 days. That costs 133 (+18)." in result.effect


def test_nodes_that_slurm_powers_down_draw_nothing():
    result = scenario(BUSY, "SuspendTime=3600 ResumeTime=0", "slurm.conf", costs=POWER)
    assert result.baseline_cost.kwh == pytest.approx((20 * 100 + 400 * 6) / 1000 * IN_30_DAYS, rel=0.001)
    assert result.cost.kwh == pytest.approx(((6 + 3) * 100 + 400 * 6) / 1000 * IN_30_DAYS, rel=0.001)


def test_a_cloud_node_is_paid_only_while_it_has_a_job():
    jobs = table(
        *[(0, 6 * HOUR, 8, 6 * HOUR)] * 3,
        (0, 2 * HOUR, 4, 6 * HOUR),
        (HOUR, 2 * HOUR, 4, 6 * HOUR),
        (10 * HOUR, 1, 1, 60),
    )
    result = scenario(jobs, "nodes.cloud.cpus=8 nodes.cloud.count=5 cost.cloud.hour=2")
    assert result.cost == pytest.approx((None, None, 3 * IN_30_DAYS, 6 * IN_30_DAYS))
    assert result.to_dict()["cost"]["rent"] == result.cost.rent
