"""The history of a real queue, and what `replay` and `stats` make of it."""

import io
import os
from contextlib import closing

import polars as pl
import pytest

import slotwise
from slotwise.queue import requests
from slotwise.queue.client.history import history
from slotwise.queue.messages import Ended, Reports
from slotwise.queue.server.configuration import load_config
from slotwise.queue.server.handler import RequestHandler
from slotwise.queue.server.store import Store

BOX = '[local]\ncpus = 4\nmemory = "8G"\nresources.licences = 2\n'
WORKLOAD = (
    {"cpus": 3, "limit": 1000},
    {"cpus": 4, "limit": 3000},
    {"cpus": 3, "limit": 100},
    {"cpus": 1, "limit": 5000},
    {"cpus": 1, "limit": 200},
    {"cpus": 2, "limit": 400, "after": [2]},
    {"cpus": 1, "limit": 2000, "tasks": 3, "max_running": 2},
    {"cpus": 1},
)


def run_workload(rig, cluster):
    """Leaves a store in which the tasks ended one at a time. The test plays the clock and the runner."""
    rig.home.prepare()
    (rig.folder / "cluster.toml").write_text(cluster)
    with closing(Store(rig.home)) as store:
        config = load_config(store, rig.home, requests.Load(str(rig.folder / "cluster.toml")))
        handler = RequestHandler(rig.home, store, config, 1_700_000_000.0)
        table, dispatcher = handler.table, handler.dispatcher
        for job in WORKLOAD:
            table.now += 1
            handler.answer(rig.request("true", **job), os.geteuid())
            dispatcher.schedule()
        (runner,) = dispatcher.runners.values()
        while table.open:
            table.now += 5
            seat = min(runner.seats.values(), key=lambda seat: (seat.job, *seat.tasks))
            ended = Ended(seat.id, *seat.tasks, seat.start, table.now, "done", 0, False)
            dispatcher.on_reports(runner, Reports(runner.record.heard + 1, [ended]))
            dispatcher.schedule()
        dispatcher.remove_runner(runner, None)
        handler.commit()


def in_order_of_real_starts(replayed, real):
    """The replayed starts."""
    pairs = real.join(replayed, ["job_id", "task"], nulls_equal=True).sort("start_ms", "start_ms_right")
    assert len(pairs) == len(real)
    return pairs["start_ms_right"]


@pytest.mark.parametrize(("policy", "rival"), [("share", "fcfs"), ("sjf", "easy"), ("conservative", "sjf")])
def test_a_replay_of_its_own_history_starts_jobs_in_the_same_order(rig, cli, tmp_path, policy, rival):
    run_workload(rig, ("" if policy == "share" else f'policy = "{policy}"\n') + BOX)
    real = history().jobs
    assert len(real) == 10
    (tmp_path / "h.csv").write_text(cli("history").out)
    from_file = slotwise.replay(tmp_path / "h.csv", cluster=tmp_path / "cluster.toml")
    for replayed in (slotwise.replay("queue"), from_file):
        assert replayed.policy_name == policy
        assert replayed.jobs["backfilled"].any()
        assert in_order_of_real_starts(replayed.jobs, real).is_sorted()
    assert not in_order_of_real_starts(slotwise.replay("queue", policy=rival).jobs, real).is_sorted()


def test_each_kind_of_job_has_its_row(rig):
    rig.start(BOX)
    held = rig.submit("exit 3", held=True, memory=100, resources={"licences": 1}, account="lab")
    array = rig.submit("true", tasks=2, max_running=1, limit=60, after_any=[held])
    never = rig.submit("true", held=True)
    reservation = requests.Submit("token", requests.Spec(reserve=True, limit=1))
    rig.wait(rig.ask(reservation, requests.Submitted).job)
    rig.change("release", held)
    rig.wait(array)
    rig.change("cancel", never)

    jobs = history().jobs
    assert jobs.select("job_id", "task", "limit", "max_running", "after", "status", "exclusive").rows() == [
        (1, None, None, None, None, "failed", None),
        (2, 1, 60, 1, "1", "completed", None),
        (2, 2, 60, 1, "1", "completed", None),
        (4, None, 1, None, None, "completed", True),
    ]
    assert jobs.select("memory_mb", "resource:licences", "account").row(0) == (100, 1, "lab")
    assert jobs["earliest_start"].is_not_null().to_list() == [True, False, False, False]
    for result, whole in [(slotwise.stats("queue"), 4), (slotwise.replay("queue", procs=3), 3)]:
        assert result.jobs["cpus"].to_list() == [1, 1, 1, whole]
    assert slotwise.replay("queue").jobs["cpus"].to_list() == [1, 1, 1, 4]
    assert in_order_of_real_starts(slotwise.replay("queue").jobs, jobs).is_sorted()


def test_many_short_tasks_take_as_long_as_they_did(rig):
    rig.start()
    job = rig.wait(rig.submit("true", tasks=500))
    for summary in (slotwise.stats("queue").summary, slotwise.replay("queue").summary):
        assert summary.jobs == 500
        assert summary.last_end <= job.end + 1
        assert summary.utilization <= 1


def test_a_change_is_rehearsed_on_the_queues_own_cluster(rig, cli, tmp_path):
    rig.start('policy = "sjf"\nlimits.user.jobs = 3\nclasses.only.policy = "fair-share"\n' + BOX)
    rig.wait(rig.submit("true"))
    own = slotwise.snapshot("queue").cluster
    (tmp_path / "new.toml").write_text('policy = "fcfs"')
    assert slotwise.replay("queue").cluster == own

    refined = slotwise.replay("queue", settings={"policy.backfill": "none", "limits.user.cpus": 2}).cluster
    assert (refined.policy.order, refined.policy.backfill) == ("shortest", "none")
    assert [each.most for each in refined.policy.limits] == [{"jobs": 3, "cpus": 2}]
    renamed = slotwise.replay("queue", policy="easy").cluster
    assert (renamed.policy.order, renamed.policy.limits) == ("fifo", own.policy.limits)
    (grown,) = slotwise.replay("queue", settings={"local.cpus": 8}).cluster.nodes
    assert grown.resources == {"cpus": 8, "memory": 8192, "licences": 2}
    assert refined.sharing == renamed.sharing == own.sharing

    replaced = cli("replay", "--from", "queue", "--cluster", tmp_path / "new.toml", "--json").json
    assert (replaced["policy"]["name"], replaced["machine"]["cpus"], replaced["by_class"]) == ("fcfs", 4, [])
    assert cli("stats", "--from", "queue", "--json").json["machine"]["memory_mb"] == 8192
    assert "no job was submitted before 2020" in cli("stats", "--from", "queue", "--until", "2020-01-01").err


def test_the_command_writes_each_format(rig, cli, tmp_path):
    rig.start()
    rig.wait(rig.submit("true", tasks=3))
    printed = cli("history").out
    assert pl.read_csv(io.StringIO(printed))["task"].to_list() == [1, 2, 3]
    assert [row["task"] for row in cli("history", "--json").json["jobs"]] == [1, 2, 3]
    assert "Wrote 3 tasks" in cli("history", tmp_path / "h.csv").out
    assert (tmp_path / "h.csv").read_text() == printed
    assert cli("history", tmp_path / "h.parquet", "--json").json["jobs"] == 3
    assert cli("replay", tmp_path / "h.parquet", "--json").json["machine"]["cpus"] == 2
    assert cli("history", tmp_path / "h.txt").code == 2
    assert cli("replay", tmp_path / "h.csv", "--from", "queue").code == 2


def test_asking_for_the_history_makes_no_queue(rig, cli):
    assert cli("history").out.startswith("job_id,submit,run,cpus")
    assert cli("replay", "--from", "queue", "--json").json["jobs"] == 0
    assert cli("stats", "--from", "queue", "--json").json["jobs"] == 0
    assert not rig.home.root.exists()
