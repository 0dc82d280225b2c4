"""squeue, sacct, sinfo, scancel and scontrol on a real queue."""

import os
import random
import time
from collections import Counter

import pytest

from slotwise.queue import requests
from slotwise.queue.messages import Files
from slotwise.queue.raw_ids import RAW_IDS, long_id
from slotwise.queue.server.jobs import owner_of
from slotwise.queue.task_ids import as_spans
from slotwise.slurm.syntax import ranges, record_pairs
from slotwise.slurm_cli import call, printed, sinfo
from slotwise.slurm_cli.nodes import NodeRecord
from tests.queue.rig import until
from tests.queue.stand_ins import NVIDIA_SMI, install

USER, UID = owner_of(os.getuid()).user, os.getuid()
FOREVER = "exec sleep 1000"


@pytest.fixture
def ask(rig, capsys):
    """Runs a command in this process. Gives its lines, or its error if it exits with `code`."""

    def run(line, *more, code=0):
        name, *words = line.split()
        assert call(name, [*words, *more]) == code, capsys.readouterr()
        out, err = capsys.readouterr()
        return err.strip() if code else out.splitlines()

    return run


@pytest.fixture
def queue(rig):
    rig.start("[local]\ncpus = 2\nmemory = '4G'\n")
    return rig


def test_looking_makes_no_queue(rig, ask):
    assert ask("squeue -h") == ask("sacct -n") == ask("scancel 7") == []
    assert ask("sinfo -h -o %P,%t") == ["main*,idle"]
    assert "ClusterName             = slotwise" in ask("scontrol show config")
    assert ask("scontrol ping")[0].endswith("is UP")
    assert not rig.home.exists()


def test_squeue_says_why_each_job_waits(queue, ask):
    queue.submit(FOREVER, tasks=9, max_running=1, name="sweep", limit=5400, memory=1536)
    queue.wait(1, started=True)
    queue.submit("true", cpus=2)
    queue.submit("true", cpus=2, priority=1)
    queue.submit("true", held=True)
    queue.submit("true", after=[1], after_any=[4])
    queue.submit("true", begin=4_000_000_000.0)
    assert ask("squeue -h -S i -o", "%i %t %r") == [
        *("1_1 R None", "1_[2-9%1] PD JobArrayTaskLimit", "2 PD Priority", "3 PD Resources"),
        *("4 PD JobHeldUser", "5 PD Dependency", "6 PD BeginTime"),
    ]
    assert ask("squeue -h -j 2,3,4 -o %i") == ["3", "2", "4"]
    assert ask("squeue -h -j 5 -o %E") == ["afterok:1(unfulfilled),afterany:4(unfulfilled)"]
    assert ask("squeue -j 1_4 -O jobarrayid:6|,name:.3,timelimit:.9,minmemory:.6") == [
        "JOBID |NAMTIME_LIMIMIN_ME",
        "1_4   |swe  1:30:00 1.50G",
    ]
    assert ask("squeue -hr -n sweep -t PD -S -i -o %K") == list("98765432")
    assert ask(f"squeue -h -j {RAW_IDS[0]} --me -o %A,%F,%u") == [f"{RAW_IDS[0]},1,{USER}"]
    start, end = map(int, with_epoch(ask, "squeue -h -j 1_1 -o %S,%e")[0].split(","))
    assert end - start == 5400
    assert abs(int(with_epoch(ask, "squeue --start -h -j 3 -o %S")[0]) - end) < 600
    assert ask("sinfo -h -o %C,%T,%m") == ["1/1/0/2,mixed,4096"]
    assert ask("sacct -nXP -o jobid") == ["1_1", "1_[2-9%1]", "2", "3"]


def with_epoch(ask, line):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_TIME_FORMAT", "%s")
        printed.instant.cache_clear()
        lines = ask(line)
    printed.instant.cache_clear()
    return lines


def test_sacct_tells_how_each_job_ended(queue, ask, monkeypatch):
    queue.submit("true")
    queue.submit("exit 3", retries=1)
    queue.submit("kill -9 $$")
    queue.submit(FOREVER, limit=1)
    queue.submit("x=$(head -c 200000000 /dev/zero | tr '\\0' x); sleep 1000", memory=20)
    queue.submit("true", after=[2])
    for job in range(1, 7):
        queue.wait(job)
    assert ask("sacct -nbP -S now-1hour") == [
        *("1|COMPLETED|0:0", "1.batch|COMPLETED|0:0", "2|FAILED|3:0", "2.batch|FAILED|3:0"),
        *("3|FAILED|0:9", "3.batch|CANCELLED|0:9", "4|TIMEOUT|0:0", "4.batch|CANCELLED|0:15"),
        *("5|OUT_OF_MEMORY|0:125", "5.batch|OUT_OF_MEMORY|0:125", "6|CANCELLED|0:0"),
    ]
    assert ask("sacct -nXDP -j 2 -o state,restarts") == ["REQUEUED|0", "FAILED|1"]
    assert ask("sacct -nXP -s F,TO -S now-1hour -E now -o jobid") == ["2", "3", "4"]
    assert ask("sacct -nX -S 2001-01-01 -E 2001-01-02") == []
    assert ask("sacct -j 5 -X -o jobid%-4,stat,reqmem%7 --units=K") == [
        "JobI      State  ReqMem ",
        "---- ---------- ------- ",
        "5    OUT_OF_ME+  20480K ",
    ]
    of_job, of_step = ask("sacct -nP -j 5 -o maxrss")
    assert of_job == "" and int(of_step.removesuffix("K")) >= 10 * 1024
    assert ask("squeue -h") == ask("squeue -h -j 1") == []
    assert ask("squeue -h -t all -S i -o %t") == ["CD", "F", "F", "TO", "OOM", "CA"]
    later = time.time() + 400
    monkeypatch.setattr(time, "time", lambda: later)
    assert ask("squeue -h -t all") == []
    assert "Invalid job id" in ask("squeue --me -j 1", code=1) == ask("scontrol show job 1", code=1)


def test_scancel_takes_tasks_and_filters(queue, ask):
    queue.submit(f"echo >> ran; {FOREVER}", tasks=9, name="a")
    queue.submit("true", held=True, name="b")
    until(lambda: len(queue.lines("ran")) == 2)
    ask(f"scancel 1_[4-5,7] {long_id(1, 9)} 1_77 99")
    assert ask("squeue -h -t PD,CA -S t,i -o %i") == ["1_[4-5,7,9]", "1_[3,6,8]", "2"]
    assert "cannot hold 1_3 alone" in ask("scontrol hold 1_3", code=1)
    assert "cannot update 1_[3-8] alone" in ask("scontrol update job=1_[3-8] timelimit=5", code=1)
    ask("scontrol hold 1_[3,6,8]")
    assert ask("squeue -h -j 1_3 -o %.4A,%r") == [f"{RAW_IDS[2]},JobHeldUser"]
    ask("scancel -t PENDING -n a")
    assert ask("squeue -h -S i -o %i") == ["1_1", "1_2", "2"]
    assert "can not be altered" in ask("scancel -s USR1 2", code=228)
    ask("scancel --me")
    queue.wait(1)
    cancelled = f"CANCELLED by {UID}"
    assert ask("sacct -nXP -j 1,2 -o jobid,state") == [
        f"{job}|{cancelled}" for job in ("1_1", "1_2", "1_[3-9]", "2")
    ]


def test_an_arrays_last_task_cannot_rename_those_that_have_ended(queue, ask):
    queue.submit(f"[ $SLOTWISE_TASK_ID = 1 ] || {FOREVER}", tasks=2, name="old")
    until(lambda: ask("squeue -h -o %i") == ["1_2"])
    assert "alone; name the whole array" in ask(f"scontrol update JobId={RAW_IDS[1]} JobName=new", code=1)
    assert ask("sacct -nXP -j 1 -o jobname") == ["old", "old"]


def test_scancel_signals_the_steps_the_script_or_both(queue, ask):
    step = "trap 'echo step >> got' USR1; echo >> ready; while :; do sleep 0.05 & wait; done"
    script = f"""SLURM_STEP_ID=0 sh -c "{step}" & trap 'echo script >> got' USR1; echo >> ready"""
    queue.submit(script + "; while :; do sleep 0.05 & wait $!; done")
    until(lambda: len(queue.lines("ready")) == 2)
    for flags, total in (("", 1), ("--batch", 2), ("--full", 4)):
        ask(f"scancel {flags} --signal=SIGUSR1 1")
        until(lambda total=total: len(queue.lines("got")) >= total)
    assert queue.lines("got")[:2] == ["step", "script"]


def test_scontrol_holds_updates_and_requeues(queue, ask):
    files = Files(b"out-%j")
    queue.submit(f"echo >> ran; {FOREVER}", held=True, limit=600, files=files, sbatch={"mem-per-cpu": "10"})
    ask("scontrol update job=1 TimeLimit+=5 Name=new CPUsPerTask=2 comment=hello")
    shown = dict(record_pairs(ask("scontrol -o show job 1")[0]))
    assert shown.items() >= {
        *{"TimeLimit": "00:15:00", "JobName": "new", "NumCPUs": "2", "Comment": "hello"}.items(),
        *{"ReqTRES": "cpu=2,mem=20M,node=1,billing=2", "StdErr": f"{queue.folder}/out-1"}.items(),
    }
    ask("scontrol release name=new")
    until(lambda: queue.lines("ran"))
    assert ask("scontrol update jobid=1 numcpus=1", code=1) == "Job is no longer pending execution for job 1"
    ask("scontrol requeuehold 1")
    until(lambda: ask("squeue -h -O state:,reason:,restartcnt:") == ["PENDINGJobHeldUser1"])
    assert ask("scontrol requeue 1", code=1) == "Job is pending execution for job 1"
    ask("scontrol update job=1 numcpus=1")
    assert ask("sacct -nXDP -j 1 -o state,reqcpus") == ["REQUEUED|2", "PENDING|1"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("squeue --steps", "cannot honour --steps"),
        ("squeue -O nonsense", "Invalid job format specification: nonsense"),
        ("squeue -o %", "Invalid job format specification"),
        ("squeue -S ?", "Invalid sort specification"),
        ("squeue -u no-such-user", "Invalid user: no-such-user"),
        ("squeue -j 1_5-2", "Invalid job id: 1_5-2"),
        ("squeue -w n[", "Invalid hostlist"),
        ("sacct --json", "cannot honour --json"),
        ("sacct -M elsewhere", "No cluster 'elsewhere'"),
        ("sacct -S 2027-13-45", "Invalid time specification"),
        ("sacct -o jobid%x", "Invalid field requested"),
        ("sacct --units=x", "Invalid unit type"),
        ("sinfo -t sleepy", "Invalid node state"),
        ("scancel 1.0", "cannot signal the step 1.0"),
        ("scontrol suspend 1", "cannot honour scontrol suspend"),
        ("scontrol update nodename=a state=drain", "cannot honour scontrol update nodename"),
        ("scontrol update job=1 deadline=now", "not supported: deadline=now"),
        ("scontrol", "not interactive"),
    ],
)
def test_what_cannot_be_done_is_named(ask, line, words):
    assert words in ask(line, code=1)


def test_a_large_array_with_gaps_stays_in_ranges(queue, ask):
    spans = [(3, 40, 1), (50, 9_000_000, 7)]
    array = requests.Spec([b"true"], array=spans)
    queue.ask(requests.Submit("array", array, held=True), requests.Submitted)
    ask("scancel 1_[30-60,8999999]")
    assert ask("squeue -h -t CA -o %K") == ["30-40,50,57,8999999"]
    assert ask("squeue -hr -j 1_[28-71:2] -o %K") == ["28", "64"]


def test_a_name_stays_on_its_line(queue, ask):
    queue.submit("true", held=True, name="a\nb\x1b[2J")
    assert ask("squeue -h -o %j") == ask("sacct -nP -j 1 -o jobname") == ["a b [2J"]


def test_sinfo_joins_the_nodes_that_look_alike(ask, monkeypatch):
    def node(name, used, gpus=0):
        return NodeRecord(
            name, Counter(cpus=4, gpus=gpus), Counter(cpus=used, gpus=gpus // 2), "(null)", True
        )

    monkeypatch.setattr(sinfo, "nodes", lambda: [node("n1", 0), node("n2", 0), node("g1", 4, gpus=2)])
    assert ask("sinfo -h -o %N,%D,%t,%C") == ["n[1-2],2,idle,0/8/0/8", "g1,1,alloc,4/0/0/4"]
    assert ask("sinfo -sh")[0].split()[3:] == ["1/2/0/3", "n[1-2],g1"]
    assert ask("sinfo -Nh -t alloc -O nodehost:3,gres:6,gresused:") == ["g1 gpu:2 gpu:1"]


def test_sinfo_counts_a_shared_card_once(rig, ask, monkeypatch):
    install(rig.folder, "nvidia-smi", NVIDIA_SMI)
    monkeypatch.setenv("PATH", f"{rig.folder}:{os.environ['PATH']}")
    rig.connection.start(requests.Load(settings={"local.cpus": "4"}))
    rig.submit(FOREVER, tasks=2, gpus=1, gpu_memory=10_000)
    until(lambda: rig.job(1).running == 2)
    assert ask("sinfo -h -O gres:9,gresused:") == ["gpu:2    gpu:1"]


def test_a_list_of_tasks_reads_back_the_same():
    dice = random.Random(1)
    for _ in range(300):
        tasks = sorted(dice.sample(range(0, 60, dice.choice((1, 2, 5))), dice.choice((1, 5, 12))))
        spans = as_spans(range(task, task + 1) for task in tasks)
        assert [task for each in ranges(printed.task_list(spans)) for task in each] == tasks
    assert printed.task_list([(0, 8, 4), (12, 20, 4)]) == "0-20:4"
    assert printed.task_list([(1, 7, 2)]) == "1,3,5,7"
