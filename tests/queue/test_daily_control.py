"""`update`, priorities, `--max-fails`, `--on-end`, the kinds of dependency, signals and requeueing."""

import random
import re
import signal
import time

import pytest

import slotwise
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import Owner
from slotwise.queue import requests
from slotwise.queue.allocator import Allocator
from slotwise.queue.demand import Requirements
from tests.queue.rig import until

GATE = "while [ ! -e go ]; do sleep 0.02; done"


@pytest.fixture
def queue(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)
    rig.start('[local]\ncpus = 2\nmemory = "1G"\n')
    return slotwise.Queue()


def shell(line):
    return ["sh", "-c", line]


def opened(rig):
    (rig.folder / "go").touch()


def test_a_users_jobs_start_by_priority_which_update_changes(rig, queue):
    queue.submit(shell(GATE), cpus=2)
    jobs = [
        queue.submit(shell(f"echo {name} >> order"), cpus=2, priority=p)
        for name, p in zip("abcd", (0, 5, -1, 5), strict=True)
    ]
    queue.update(jobs[2], priority=9)
    rig.kill_for_good()
    queue.status()
    opened(rig)
    queue.wait(timeout=60)
    assert rig.lines("order") == ["c", "b", "d", "a"]


@pytest.mark.parametrize("seed", range(30))
def test_priorities_order_a_users_own_turns_and_take_none_of_anothers(seed):
    dice, allocator = random.Random(seed), Allocator(Cluster((Node("n", {"cpus": 1}),)), 0)
    waiting, turns, running = {}, [], []
    for job in range(1, 80):
        if dice.random() < 0.6:
            user = dice.choice("ab")
            waiting[job] = Requirements(
                Owner(user), {"cpus": 1}, None, job, False, priority=dice.randint(-2, 2)
            )
            turns.append(user)
            allocator.want(job, waiting[job], 1)
        elif running:
            allocator.release(running.pop(), job)
        for grant in allocator.schedule(job).granted:
            user = turns.pop(0)
            own = [each for each in waiting if waiting[each].owner.user == user]
            assert grant.job == min(own, key=lambda each: -waiting[each].priority)
            del waiting[grant.job]
            running.append(grant)


def test_a_waiting_job_runs_as_it_was_updated(rig, queue):
    first = queue.submit(shell(GATE), cpus=2)
    job = queue.submit(shell("echo $SLOTWISE_CPUS $SLOTWISE_MEMORY_MB"), memory=100, time="1h", name="old")
    assert queue.update(job, cpus=2, memory="+50%", time="+30m", name="new", after=first).jobs == [job]
    found = queue.job(job)
    assert (found.cpus, found.memory_mb, found.limit, found.name, found.state) == (
        2,
        150,
        5400,
        "new",
        "dependent",
    )
    assert queue.update(job, cpus=2).jobs == []
    queue.update(job, after=[])
    assert queue.job(job).state == "waiting"
    opened(rig)
    queue.wait(timeout=60)
    assert queue.output(job) == "2 150\n"


def test_a_relative_update_of_several_jobs_is_made_whole_or_not_at_all(queue):
    jobs = [queue.submit(["true"], hold=True, time=limit) for limit in (60, 120, None)]
    with pytest.raises(slotwise.InputError, match="states no time"):
        queue.update(jobs, time="+1m")
    assert queue.update(jobs[:2], time="+50%").jobs == jobs[:2]
    assert [queue.job(job).limit for job in jobs] == [90, 180, None]


def test_submit_warns_of_what_would_fail_only_after_the_wait(queue, tmp_path):
    (tmp_path / "train.py").touch()
    for command, options, words in [
        (["train.py"], {"cwd": tmp_path}, "write ./train.py"),
        (["SEED=1", "true"], {}, "Put the variable before"),
        (["true"], {"memory": "32"}, "write 32G"),
    ]:
        with pytest.warns(UserWarning, match=words):
            queue.submit(command, hold=True, gpus=0, **options)


def test_an_update_that_fails_for_one_job_changes_none(rig, queue):
    running, held = queue.submit(shell(GATE)), queue.submit(["true"], hold=True)
    (ended,) = queue.wait(queue.submit(["true"]), timeout=60)
    for jobs, options, problem in [
        ([held, running], {"cpus": 2}, "is running, so it keeps what it was given"),
        ([held, ended], {"cpus": 2}, "has ended; `slotwise retry` takes the same flags"),
        (held, {"cpus": 3}, "the job could never run"),
        (held, {"after": ended}, "can wait only for earlier jobs"),
        (held, {"time": "+1h"}, "states no time to add to"),
        (held, {"hold": True}, "cannot be changed"),
        (held, {}, "say what to change"),
        (f"{held}_1", {"cpus": 2}, "takes whole jobs"),
    ]:
        with pytest.raises(slotwise.InputError, match=re.escape(problem)):
            queue.update(jobs, **options)
    with pytest.raises(slotwise.InputError, match="command cannot be changed"):
        rig.ask(requests.Update([held], requests.Spec([b"false"]), ["command"]), requests.Changed)
    assert queue.job(held).cpus == 1


def test_a_running_job_takes_a_new_limit_even_across_a_restart(rig, queue):
    job = queue.submit(["sleep", "1000"], time="1h")
    until(lambda: queue.attempts(job) and queue.attempts(job)[0].pid)
    rig.kill_for_good()
    queue.update(job, time=1)
    assert queue.wait(job, timeout=60)[0].reason == "reached its time limit of 1 s"


def test_tasks_that_run_keep_what_they_hold_and_the_history_has_what_each_had(rig, queue):
    job = queue.submit(shell(f"echo $SLOTWISE_CPUS >> cpus; {GATE}"), array="1-3", memory=100)
    until(lambda: len(rig.lines("cpus")) == 2)
    queue.update(job, cpus=2, memory=200)
    rig.kill_for_good()
    assert queue.server.start(cluster=rig.folder / "cluster.toml").in_use == {"cpus": 2, "memory": 200}
    opened(rig)
    queue.wait(job, timeout=60)
    assert rig.lines("cpus") == ["1", "1", "2"]
    assert queue.history().jobs.sort("task")["cpus", "memory_mb"].rows() == [(1, 100), (1, 100), (2, 200)]


def test_a_retry_gets_more_memory_and_the_tasks_that_were_done_keep_theirs(rig, queue):
    job = queue.submit(
        shell("[ $SLOTWISE_TASK_ID = 1 -o $SLOTWISE_MEMORY_MB = 200 ]"), array="1-2", memory=100
    )
    assert queue.wait(job, timeout=60)[0].failed == 1
    assert queue.retry(memory="+100%").tasks == 1
    assert queue.wait(job, timeout=60)[0].state == "done"
    assert queue.history().jobs.sort("task")["memory_mb"].to_list() == [100, 200]


def test_max_fails_stops_an_array_and_a_retry_counts_anew(rig, queue):
    job = queue.submit(shell("[ $SLOTWISE_TASK_ID -le 300 -o -e mended ]"), array="1-2000", max_fails=5)
    (found,) = queue.wait(job, timeout=60)
    assert (found.state, found.done) == ("failed", 300)
    assert 5 <= found.failed <= 7
    assert found.reason.startswith("stopped by --max-fails 5; task ")
    (rig.folder / "mended").touch()
    queue.retry(f"{job}_1000-1100")
    assert queue.wait(job, timeout=60)[0].done == 401


def test_on_end_runs_at_each_end_though_no_cpu_is_free(rig, queue):
    told = 'echo "$SLOTWISE_JOB_ID $SLOTWISE_JOB_NAME $SLOTWISE_JOB_STATE $SLOTWISE_EXIT_CODE" >> told'
    job = queue.submit(shell("[ -e go ] || exit 3"), array="1-3", name="a $b", on_end=told)
    until(lambda: rig.lines("told") == [f"{job} a $b failed 3"])
    queue.wait(queue.submit(shell(GATE), cpus=2), started=True, timeout=60)
    queue.cancel(waiting := queue.submit(["true"], on_end=told))
    until(lambda: rig.lines("told")[1:] == [f"{waiting} true cancelled "])
    opened(rig)
    queue.retry(job)
    until(lambda: rig.lines("told")[2:] == [f"{job} a $b done 0"])


def test_on_end_outlives_the_server_and_its_failure_is_shown(rig, queue):
    job = queue.submit(shell(f"touch began; {GATE}"), on_end="echo no mail >&2; exit 4")
    until((rig.folder / "began").exists)
    rig.kill_for_good()
    opened(rig)
    reason = until(lambda: queue.job(job).reason)
    assert queue.job(job).state == "done"
    path = reason.removeprefix("its --on-end exited with 4; its output is in ")
    assert (rig.folder / path).read_text() == "no mail\n"


def test_a_job_runs_after_a_failure_or_after_a_start(rig, queue):
    good, bad = (rig.submit(f"exit {code}", held=True) for code in (0, 1))
    long = rig.submit(GATE, held=True)
    spare, rescue = (rig.submit("true", after_failure=[each]) for each in (good, bad))
    beside = rig.submit("true", after_start=[long])
    assert {rig.job(each).state for each in (spare, rescue, beside)} == {"dependent"}
    queue.release()
    ended = queue.wait([spare, rescue, beside], timeout=60)
    assert [(job.state, job.reason) for job in ended] == [
        ("cancelled", f"job {good} succeeded"),
        ("done", ""),
        ("done", ""),
    ]
    assert rig.job(long).state == "running"
    assert rig.job(rig.submit("true", after_failure=[good])).state == "cancelled"


def test_singletons_run_one_at_a_time_even_if_one_between_is_cancelled(rig, queue):
    first, second, third = (rig.submit(GATE, name="same", is_singleton=True) for _ in range(3))
    queue.cancel(second)
    rig.kill_for_good()
    assert (rig.job(third).state, rig.job(third).reason) == ("dependent", f"after job {first}")
    assert rig.wait(rig.submit("true", name="other", is_singleton=True)).state == "done"
    opened(rig)
    assert rig.wait(third).start >= rig.job(first).end


def test_a_job_does_not_start_before_its_begin(rig, queue):
    begin = time.time() + 0.5
    soon, later = (rig.submit("true", begin=each) for each in (begin, begin + 9999))
    assert rig.wait(soon).start >= begin
    assert rig.job(later).reason.startswith("not before ")
    rig.ask(requests.Update([later], requests.Spec(), ["begin"]), requests.Changed)
    assert rig.wait(later).state == "done"


def test_a_signal_reaches_the_named_task_once(rig, queue):
    job = rig.submit(f"trap 'echo $SLOTWISE_TASK_ID >> caught' USR1; echo >> began; {GATE}", tasks=2)
    until(lambda: len(rig.lines("began")) == 2)
    request = requests.SendSignal("token", [requests.Target(job, [(2, 2, 1)])], signal.SIGUSR1, "main")
    assert [rig.ask(request, requests.Changed).tasks for _ in range(2)] == [1, 1]
    until(lambda: rig.lines("caught"))
    opened(rig)
    assert (rig.wait(job).state, rig.lines("caught")) == ("done", ["2"])


def test_a_requeued_task_runs_again_however_it_ends(rig, queue):
    job = rig.submit(f"trap 'exit 0' TERM; echo $SLOTWISE_ATTEMPT >> ran; {GATE}")
    until(lambda: rig.lines("ran"))
    assert rig.change("requeue", job).tasks == 1
    until(lambda: rig.lines("ran") == ["1", "2"])
    opened(rig)
    rig.wait(job)
    rig.change("requeue", job)
    rig.wait(job)
    assert [each.outcome for each in rig.attempts(job)] == ["preempted", "done", "done"]
    with pytest.raises(slotwise.InputError, match="cannot be requeued"):
        rig.change("requeue", rig.submit("true", at_most_once=True))


def test_a_shell_script_runs_as_it_was_submitted_until_it_is_retried(rig, queue):
    script, jobs = rig.folder / "job.sh", []
    for text in ("echo lr=1", "echo lr=2; exit 1", "echo lr=3"):
        script.write_text(f"#!/bin/sh\n{text}\n")
        script.chmod(0o755)
        jobs.append(queue.submit("./job.sh", hold=True))
    queue.release()
    queue.wait(timeout=60)
    assert queue.output(jobs) == "lr=1\nlr=2\nlr=3\n"
    queue.retry(jobs[1])
    assert (queue.wait(jobs[1], timeout=60)[0].state, queue.output(jobs[1])) == ("done", "lr=3\n")


@pytest.mark.parametrize("last", ["main", "(return 0 2>/dev/null) || main"])
def test_a_script_that_is_rewritten_while_it_runs_goes_on_as_it_was(rig, queue, last):
    script = rig.folder / "job.sh"
    text = f"#!/bin/bash\nmain() {{ echo first; }}\ntouch began; {GATE}\n{last}\n"
    script.write_text(text)
    script.chmod(0o755)
    job = queue.submit("./job.sh")
    until((rig.folder / "began").exists)
    script.write_text(f"{text}echo second\n")
    opened(rig)
    queue.wait(job, timeout=60)
    assert queue.output(job) == "first\n"


def test_an_edit_does_not_reach_a_retry_that_runs(rig, queue):
    script = rig.folder / "job.sh"
    script.write_text("#!/bin/sh\nexit 1\n")
    script.chmod(0o755)
    queue.wait(job := queue.submit("./job.sh"), timeout=60)
    script.write_text(mended := f"#!/bin/sh\ntouch began; {GATE}\n{'#' * 70_000}\necho old\n")
    queue.retry(job)
    until((rig.folder / "began").exists)
    script.write_text(mended.replace("old", "new"))
    opened(rig)
    queue.wait(job, timeout=60)
    assert queue.output(job) == "old\n"


def test_a_retry_of_one_task_leaves_the_script_of_those_that_wait(rig, queue):
    script = rig.folder / "job.sh"
    script.write_text(f"#!/bin/sh\n[ $SLOTWISE_TASK_ID$SLOTWISE_ATTEMPT = 11 ] && exit 1\n{GATE}; echo old\n")
    script.chmod(0o755)
    job = queue.submit("./job.sh", array="1-3", max_running=1)
    until(lambda: queue.job(job).failed)
    script.write_text("#!/bin/sh\necho new\n")
    queue.retry(f"{job}_1")
    opened(rig)
    queue.wait(job, timeout=60)
    assert queue.output(job) == "old\n" * 3


@pytest.mark.parametrize(("low", "high"), [("1-3", "1-3"), (None, "1-3"), ("1-3", None)])
def test_priority_orders_arrays_too(rig, queue, low, high):
    queue.submit(shell(GATE), cpus=2)
    for name, array, priority in (("low", low, 0), ("low", low, 0), ("high", high, 5), ("high", high, 5)):
        queue.submit(shell(f"echo {name} >> order"), cpus=2, array=array, priority=priority)
    opened(rig)
    queue.wait(timeout=60)
    assert rig.lines("order") == ["high"] * (6 if high else 2) + ["low"] * (6 if low else 2)


def test_an_array_at_its_cap_holds_up_no_lower_job(rig, queue):
    queue.submit(shell(GATE), array="1-3", max_running=1, priority=5)
    assert queue.wait(queue.submit(["true"], array="1-2"), timeout=60)[0].state == "done"
    opened(rig)


def test_an_update_keeps_the_files_and_resources_that_it_does_not_name(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)
    rig.start("[local]\ncpus = 1\nresources = { a = 4, b = 4, c = 4 }\n")
    queue = slotwise.Queue()
    command = shell(f"echo out; echo err >&2; {GATE}")
    job = queue.submit(command, output="out", resources={"a": 1, "b": 1, "c": 1}, hold=True)
    queue.update(job, error="err", resources={"a": 2, "c": 0}, after="")
    queue.release()
    queue.wait(job, started=True, timeout=60)
    assert queue.server.status().in_use == {"cpus": 1, "a": 2, "b": 1}
    opened(rig)
    queue.wait(job, timeout=60)
    assert (rig.lines("out"), rig.lines("err")) == (["out"], ["err"])


def test_an_array_cannot_write_over_its_own_output(queue):
    with pytest.raises(slotwise.InputError, match="each task would overwrite all; put %a"):
        queue.submit(["true"], array="1-2", output="all")


def test_a_task_that_is_still_being_cancelled_is_retried_with_the_flags(rig, queue):
    line = f'echo $SLOTWISE_MEMORY_MB >> memory; [ -e go ] || {{ trap "" TERM; touch began; {GATE}; }}'
    job = queue.submit(shell(line), memory=100)
    until((rig.folder / "began").exists)
    queue.cancel(job)
    assert queue.retry(job, memory=200).tasks == 1
    opened(rig)
    queue.wait(job, timeout=60)
    assert rig.lines("memory")[-1] == "200"


def test_on_end_runs_for_every_end_of_jobs_that_are_retried_or_forgotten(rig, queue):
    told = f"{GATE}; echo $SLOTWISE_JOB_ID $SLOTWISE_JOB_STATE >> told"
    jobs = queue.wait([queue.submit(shell("[ $SLOTWISE_ATTEMPT = 2 ]"), on_end=told) for _ in range(6)])
    queue.retry(all=True)
    queue.wait(timeout=60)
    queue.forget(all=True)
    opened(rig)
    until(lambda: len(rig.lines("told")) == 12)
    by_job = sorted(rig.lines("told"), key=lambda line: int(line.split()[0]))
    assert by_job == [f"{job.id} {state}" for job in jobs for state in ("failed", "done")]


def test_stats_counts_the_attempts_that_were_lost(queue):
    queue.wait(queue.submit(shell("[ $SLOTWISE_ATTEMPT = 3 ]"), retries=2), timeout=60)
    attempts = slotwise.stats("queue", what_if=False).history.jobs
    assert attempts["status"].to_list() == ["failed", "failed", "completed"]
    assert queue.history().jobs["status"].to_list() == ["completed"]
