"""What the server does with jobs: arrays, dependencies, retries, holds, resources and classes."""

import os
from collections import Counter
from itertools import accumulate

import pytest
from msgspec import structs

from slotwise import InputError
from slotwise.queue import requests
from tests.queue.rig import kill, until
from tests.shared import reference

GATED = "until [ -e go ]; do sleep 0.02; done"


def most_at_once(attempts):
    changes = sorted([(a.start, 1) for a in attempts] + [(a.end, -1) for a in attempts])
    return max(accumulate(change for _, change in changes))


def test_an_array_keeps_to_its_cap(rig):
    rig.start("[local]\ncpus = 8\n")
    array = rig.submit(f"echo >> began; {GATED}", tasks=18, max_running=3)
    until(lambda: len(rig.lines("began")) >= 3)
    assert rig.job(array).running == 3
    (rig.folder / "go").touch()
    job = rig.wait(array)
    assert (job.done, most_at_once(rig.attempts(job.id))) == (18, 3)


def test_a_million_tasks_are_cancelled_retried_and_kept_as_one(rig):
    job = rig.submit("true", tasks=1_000_000, held=True)
    assert rig.change("cancel", job, (4, 1_000_000, 1)).tasks == 999_997
    assert rig.change("retry", job, (999_990, 2_000_000, 5)).tasks == 3
    kill(rig.server().pid)
    rig.change("release", job)
    assert (rig.wait(job).done, rig.job(job).cancelled) == (6, 999_994)
    assert sorted(each.task for each in rig.attempts(job)) == [1, 2, 3, 999_990, 999_995, 1_000_000]


def test_a_long_task_among_short_ones_holds_none_back(rig):
    rig.start()
    job = rig.submit(f"[ $SLOTWISE_TASK_ID != 100 ] || {GATED}", tasks=600)
    until(lambda: rig.job(job).done == 599)
    assert (rig.job(job).running, rig.job(job).waiting) == (1, 0)


def test_a_stream_of_short_tasks_is_cancelled_with_every_task_accounted_for(rig):
    job = rig.submit("echo >> ran", tasks=1_000_000)
    until(lambda: rig.job(job).done > 300)
    rig.change("cancel", job)
    ended = rig.wait(job)
    assert ended.done + ended.cancelled == 1_000_000
    assert ended.done <= len(rig.lines("ran")) <= len(rig.attempts(job))


def test_retries_count_failures_and_retry_gives_them_anew(rig):
    job = rig.submit("[ $SLOTWISE_TASK_ID = 1 ] || [ $SLOTWISE_ATTEMPT -ge 4 ]", tasks=2, retries=1)
    assert (rig.wait(job).failed, rig.job(job).reason) == (1, "task 2: exit code 1")
    assert rig.change("retry", job).tasks == 1
    assert (rig.wait(job).state, rig.job(job).exit_code, rig.job(job).reason) == ("done", 0, "")
    assert Counter(each.task for each in rig.attempts(job)) == {1: 1, 2: 4}


def test_a_task_that_is_retried_while_it_is_cancelled_runs_again(rig):
    job = rig.submit(f"[ $SLOTWISE_ATTEMPT = 2 ] && exit; trap '' TERM; echo > began; {GATED}; exit 1")
    until(lambda: rig.lines("began"))
    assert (rig.change("cancel", job).tasks, rig.change("retry", job).tasks) == (1, 1)
    (rig.folder / "go").touch()
    assert rig.wait(job).state == "done"


def test_a_failure_skips_the_jobs_after_it_and_a_retry_revives_them(rig):
    chain = [rig.submit("[ -e go ]", held=True)]
    for _ in range(3):
        chain.append(rig.submit("echo $SLOTWISE_JOB_ID >> ran", after=chain[-1:]))
    anyhow = rig.submit("true", after_any=chain[:1])
    kill(rig.server().pid)
    assert (rig.job(chain[1]).state, rig.job(chain[1]).reason) == ("dependent", "after job 1")
    rig.change("release", chain[0])
    assert (rig.wait(anyhow).state, rig.wait(chain[3]).state) == ("done", "cancelled")
    assert [rig.job(job).reason for job in chain[1:3]] == ["job 1 failed", "job 2 was cancelled"]
    (rig.folder / "go").touch()
    rig.change("retry", chain[0])
    assert (rig.wait(chain[3]).state, rig.lines("ran")) == ("done", ["2", "3", "4"])


def test_limits_of_time_and_memory_are_enforced(rig):
    rig.start()
    slow = rig.submit("sleep 100", limit=1)
    large = rig.submit("head -c 300000000 /dev/zero | tail | sleep 100", memory=50)
    assert rig.wait(slow).reason == "reached its time limit of 1 s"
    assert (rig.wait(large).state, rig.attempts(large)[0].outcome) == ("failed", "memory")


@pytest.mark.parametrize(("inherited", "seen"), [(None, "3"), (b"1", "1"), (b"64", "3"), (b"many", "3")])
def test_thread_counts_stay_within_the_cpus(rig, inherited, seen):
    rig.start("[local]\ncpus = 4\n")
    environment = {b"OMP_NUM_THREADS": inherited} if inherited else {}
    rig.wait(rig.submit("echo $OMP_NUM_THREADS $MKL_NUM_THREADS > seen", cpus=3, environment=environment))
    assert rig.lines("seen") == [f"{seen} {seen}"]


def test_each_job_sees_only_its_own_gpus(rig):
    rig.start('[local]\ncpus = 4\ngpus = ["a", "b", "c"]\n')
    script = f'echo "[$CUDA_VISIBLE_DEVICES]" >> seen; {GATED}'
    for gpus in (2, 1, 0):
        rig.submit(script, gpus=gpus, environment={b"CUDA_VISIBLE_DEVICES": b"a,b,c"})
    until(lambda: len(rig.lines("seen")) == 3)
    assert sorted(rig.lines("seen")) == ["[]", "[a,b]", "[c]"]


def test_a_reservation_holds_the_whole_machine_until_its_time_is_up(rig):
    rig.start()
    hold = rig.ask(requests.Submit("hold", requests.Spec(reserve=True, limit=1)), requests.Submitted).job
    rig.wait(hold, started=True)
    assert rig.wait(rig.submit("true")).start >= rig.wait(hold).end
    assert rig.job(hold).state == "done"


def test_a_bad_configuration_is_refused_and_an_unloaded_edit_stays_unloaded(rig):
    rig.start("[local]\ncpus = 3\n")
    with pytest.raises(InputError, match=r"cluster\.toml:2"):
        rig.start('[local]\ncpus = "many"\n')
    kill(rig.server().pid)
    assert rig.server().resources["cpus"] == 3


def test_a_job_that_no_longer_fits_waits_and_says_why(rig):
    rig.start("[local]\ncpus = 4\n")
    job = rig.submit("true", cpus=4, held=True)
    rig.start("[local]\ncpus = 2\n")
    rig.change("release", job)
    assert rig.job(job).reason.startswith("cannot run: ")
    rig.start("[local]\ncpus = 4\n")
    assert rig.wait(job).state == "done"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"cpus": 10_000}, "could never run"),
        ({"cpus": 0}, "cpus must be from 1"),
        ({"limit": -5}, "time limit"),
        ({"after": [9]}, "there is no job 9"),
        ({"array": [(1, 5, 1), (5, 9, 1)]}, "overlap"),
        ({"array": [(1, 10**12, 1)]}, "10,000,000 tasks at most"),
        ({"array": [(1, 5, 0)]}, "must rise"),
        ({"command": [b"a\0b"]}, "NUL"),
        ({"command": []}, "needs a command"),
        ({"resources": {"gpus": 1}}, "with --gpus"),
        ({"at_most_once": True, "retries": 1}, "at most once"),
    ],
)
def test_a_bad_job_is_refused_and_takes_no_id(rig, spec, message):
    request = rig.request("true")
    with pytest.raises(InputError, match=message):
        rig.ask(structs.replace(request, spec=structs.replace(request.spec, **spec)), requests.Submitted)
    assert rig.submit("true") == 1


def test_forgetting_removes_output_and_reuses_no_id(rig):
    job = rig.wait(rig.submit("echo words")).id
    output = rig.home.output(os.geteuid())
    assert [file.read_text() for file in output.rglob("*.out")] == ["words\n"]
    assert rig.change("forget", job).jobs == [job]
    until(lambda: not any(output.iterdir()))
    with pytest.raises(InputError, match="has been forgotten"):
        rig.job(job)
    assert rig.submit("true") == job + 1


def test_high_and_low_settle_at_four_to_one_and_preempted_tasks_finish_later(rig):
    classes = reference("ducc/cases/seed-r1522007/ducc.classes")
    rig.start("[local]\ncpus = 10\n", classes=str(classes))
    script = "echo >> began; until [ -e go ]; do sleep 0.2; done"
    low = rig.submit(script, tasks=30, job_class="low")
    until(lambda: len(rig.lines("began")) == 10)
    high = rig.submit(script, tasks=30, job_class="high")
    until(lambda: (rig.job(high).running, rig.job(low).running) == (8, 2))
    preempted = {each.task for each in rig.attempts(low) if each.outcome == "preempted"}
    (rig.folder / "go").touch()
    assert (rig.wait(high).done, rig.wait(low).done, len(preempted)) == (30, 30, 8)
    assert preempted <= {
        each.task for each in rig.attempts(low) if each.outcome == "done" and each.attempt > 1
    }
    assert most_at_once(rig.attempts(low) + rig.attempts(high)) == 10


def test_a_setting_adds_to_the_loaded_file_and_a_file_replaces_all(rig):
    rig.start("[local]\ncpus = 3\nmemory = 100\n")
    changed = rig.connection.start(requests.Load(settings={"local.cpus": "5"}))
    assert changed.resources == {"cpus": 5, "memory": 100}
    assert rig.start("[local]\ncpus = 3\nmemory = 200\n").resources == {"cpus": 3, "memory": 200}


def test_a_later_job_passes_an_array_where_one_task_fits_at_a_time(rig):
    rig.start("[local]\ncpus = 1\n")
    script = "echo $SLOTWISE_JOB_ID >> ran; until [ -e go ]; do sleep 0.02; done; sleep 0.1"
    jobs = [rig.submit(script, tasks=tasks) for tasks in (3, 3, 0)]
    (rig.folder / "go").touch()
    assert [rig.wait(job).state for job in jobs] == ["done"] * 3
    assert rig.lines("ran") == ["1", "2", "3", "1", "2", "1", "2"]
