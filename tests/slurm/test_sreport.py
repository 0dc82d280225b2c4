"""`stats` against `sreport`, on a real Slurm.

Slurm adds usage up by the hour. So jobs of every kind really run, and their records in the test's
database are then moved to fixed times in the past, which Slurm rolls up anew.
"""

import json
import time
from datetime import UTC, datetime

import pytest

import slotwise
from slotwise.inputs.period import AFTER
from slotwise.slurm.sacct.fields import EXPORTED
from tests.testbed.installation import Slotwise, expose_slotwise
from tests.testbed.sandbox import wait_for
from tests.testbed.slurm import ACCOUNTS, VERSIONS, start_slurm

ZONE, SINCE, UNTIL = "Europe/Berlin", "2025-03-30T00:00:00", "2025-03-30T06:00:00"
"""Five hours, since the clocks were put forward."""
ZERO, HOURS = int(datetime(2025, 3, 29, 23, tzinfo=UTC).timestamp()), 5
END = HOURS * 3600
TIMES = {
    "began before": [(-5001, 2003)],
    "ended after": [(9007, END + 4001)],
    "still runs": [(101, None)],
    "suspended": [(211, 7019)],
    "requeued": [(-307, 1201), (1301, 4409)],
    "resized": [(503, 2203), (2203, 9103)],
    "no time": [(601, 601)],
    "over before": [(-7001, -11)],
    "came after": [(END + 17, END + 1019)],
}
"""By a job's name, the start and the end of each of its records, in seconds from the period's start."""
SUSPENSION = (1009, 4013)


def run_jobs(slurm):
    def start(name, user, flags):
        return slurm.start(user, f"-t60 {flags}", "-J", name)

    ended = [
        start("began before", "alice", "-p mixed -w g1 -n3 --gres=gpu:1"),
        start("ended after", "bob", "-w n1 --exclusive"),
        start("no time", "bob", "-w n2 -n2"),
        start("over before", "carol", "-w n2"),
        start("came after", "carol", "-w n2"),
        suspended := start("suspended", "carol", "-p mixed -w g2 -n5 --gres=gpu:2"),
        requeued := start("requeued", "bob", "-p mixed -w g1 -n2 --gres=gpu:1 --requeue"),
        resized := start("resized", "alice", "-w n3,n4 -N2 --ntasks-per-node=2"),
        slurm.submit("bob", "-H -n7", "-J", "cancelled"),
    ]
    start("still runs", "alice", "-w n2 -n3")
    next_second()  # Slurm tells a job's records apart by the second of their submission
    for command in (f"suspend {suspended}", f"resume {suspended}", f"requeue {requeued}"):
        slurm.run(f"scontrol {command}")
    slurm.run(f"scontrol update job={resized} NodeList=n3")
    wait_for(lambda: slurm.state(requeued) == "PENDING", "the requeue")
    next_second()  # a node refuses the job in the second in which it was stopped there

    def runs_again():
        """Slurm would hold it back for two minutes."""
        slurm.sandbox.run("scontrol", "update", f"job={requeued}", "StartTime=now", check=False)
        return slurm.state(requeued) == "RUNNING"

    wait_for(runs_again, "the second attempt")
    slurm.run(f"scancel {' '.join(ended)}")
    final = "select count(*) from demo_job_table where time_end or (time_start and job_name='still runs')"
    wait_for(lambda: sql(slurm, final) == [str(sum(map(len, TIMES.values())) + 1)], "the accounting")
    wait_for(lambda: slurm.run("squeue -h -o %j").strip() == "still runs", "the ends")


def next_second():
    time.sleep(1.1)


def sql(slurm, text):
    words = ("mariadb", "--no-defaults", "-h", "127.0.0.1", "-N", "slurm_acct_db", "-e", text)
    return slurm.sandbox.run(*words).stdout.split()


def move_records(slurm):
    changes = []
    for name, records in TIMES.items():
        rows = sql(
            slurm, f"select job_db_inx from demo_job_table where job_name='{name}' order by time_submit"
        )
        for row, (start, end) in zip(rows, records, strict=True):
            times = f"time_start={ZERO + start}, time_end={0 if end is None else ZERO + end}"
            changes += [
                f"update demo_step_table set {times} where job_db_inx={row}",
                f"update demo_job_table set {times}, time_submit={ZERO + start - 7},"
                f" time_eligible={ZERO + start - 7}, timelimit=4294967295 where job_db_inx={row}",
            ]
    first, last = (ZERO + each for each in SUSPENSION)
    changes += [
        f"update demo_suspend_table set time_start={first}, time_end={last}",
        f"update demo_job_table set time_suspended={last - first} where job_name='suspended'",
        f"update demo_job_table set time_submit={ZERO}, time_start=0, time_end={ZERO + 900}"
        " where job_name='cancelled'",
        f"update demo_event_table set time_start={ZERO - END} where node_name='' and not time_end",
    ]
    sql(slurm, ";".join(changes))
    said(slurm, f"sacctmgr -i rollup {SINCE} {UNTIL}")


def said(slurm, line):
    return slurm.sandbox.run(*line.split(), env={"TZ": ZONE}).stdout


@pytest.fixture(scope="module", params=VERSIONS[1:])
def slurm(tmp_path_factory, request):
    with start_slurm(tmp_path_factory.mktemp("slurm"), request.param, accounts=ACCOUNTS) as slurm:
        run_jobs(slurm)
        move_records(slurm)
        yield slurm


def reported(slurm, resource, since):
    """The cluster's allocated seconds and their share, and the seconds of each account and user."""
    options = f"-nP -t seconds -T {resource} Start={since} End={UNTIL}"
    total = said(slurm, f"sreport cluster Utilization {options} Format=Allocated,Reported")
    allocated, capacity = map(int, total.split("|"))
    rows = said(slurm, f"sreport cluster AccountUtilizationByUser {options} Format=Account,Login,Used")
    cells = [line.strip().split("|") for line in rows.splitlines()]
    used = {(account, user): int(seconds) for account, user, seconds in cells if account != "root"}
    return allocated, pytest.approx(allocated / capacity), {key: n for key, n in used.items() if n}


def measured(document, figure, utilization):
    usage = document["usage"]
    rows = [*usage["by_account"], *usage["by_account_and_user"]]
    used = {(row["account"], row.get("user", "")): row[figure] for row in rows if row[figure]}
    return usage[figure], document[utilization], used


def check(slurm, document, since=SINCE):
    assert measured(document, "cpu_seconds", "utilization") == reported(slurm, "cpu", since)
    assert measured(document, "gpu_seconds", "gpu_utilization") == reported(slurm, "gres/gpu", since)


def test_from_slurm(slurm):
    expose_slotwise(slurm.sandbox)
    code = f"""
        import json, os, slotwise
        os.environ["TZ"] = "{ZONE}"
        print(json.dumps(slotwise.stats("slurm", since="{SINCE}", until="{UNTIL}", what_if=False).to_dict()))
    """
    document = json.loads(Slotwise(slurm.sandbox, "/srv/home/carol/queue", "carol").python(code))
    check(slurm, document)
    assert (document["cpu_seconds"], document["usage"]["gpu_seconds"]) == (179_888, 19_928)
    assert document["skipped"][AFTER] == 1  # it is fetched too, since a replay needs it


@pytest.mark.parametrize(("flags", "since"), [("-X", SINCE), ("-T", "2025-03-30T01:00:00")])
def test_a_file_of_sacct(slurm, flags, since, tmp_path):
    """Only -T tells how much of a suspension lies in a period that begins during it."""
    command = f"sacct -a -D -P -S {since} -E {UNTIL} {flags} -o {EXPORTED}"
    (jobs := tmp_path / "jobs").write_text(said(slurm, command))
    conf = slurm.sandbox.folder / "slurm/slurm.conf"
    options = {"since": since, "until": UNTIL, "settings": {"timezone": ZONE}, "what_if": False}
    check(slurm, slotwise.stats(jobs, cluster=conf, **options).to_dict(), since)
