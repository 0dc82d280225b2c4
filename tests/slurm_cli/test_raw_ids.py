"""The job id that each task of an array has of its own."""

import random
import sqlite3
from contextlib import closing

from slotwise.queue import requests
from slotwise.queue.home import Home
from slotwise.queue.raw_ids import RAW_IDS
from slotwise.queue.server import database
from slotwise.queue.server.records import JobRecord
from slotwise.queue.server.store import Store

SCRIPT = """#!/bin/sh
echo $SLURM_JOB_ID $(squeue -h -j $SLURM_JOB_ID -o '%i %A')
srun -o step-%A-%a-%j true
"""


def edit_store(rig, statement):
    rig.connection.stop()
    for path in (rig.home.store, rig.home.copy):
        with closing(sqlite3.connect(path, isolation_level=None)) as store:
            store.execute(statement)


def test_a_late_arrays_tasks_have_short_ids_that_every_command_agrees_on(rig, shell):
    rig.start()
    edit_store(rig, "REPLACE INTO facts VALUES ('jobs', 4999)")
    # sbatch closes its stdin, and then starts the server
    assert shell("sbatch -W -a 3,10000000 -o %j.out", SCRIPT).returncode == 0
    for raw, task in zip(RAW_IDS, (3, 10_000_000), strict=False):
        assert rig.lines(f"{raw}.out") == [f"{raw} 5000_{task} {raw}"]
        assert (rig.folder / f"step-5000-{task}-{raw}").exists()
    assert (
        shell(f"sacct -nXP -o jobid,jobidraw -j {RAW_IDS[0]},{RAW_IDS[2]}").stdout == f"5000_3|{RAW_IDS[0]}\n"
    )
    assert "a whole array" in shell(f"sbatch -d afterok:{RAW_IDS[1]} --wrap true").stderr
    assert RAW_IDS[-1] < 1 << 31


def test_an_array_of_an_earlier_release_keeps_its_long_ids(rig, shell):
    rig.start()
    shell("sbatch -H -a 7 -o %j.out", SCRIPT)
    edit_store(rig, "UPDATE jobs SET first_raw_id = NULL")
    rig.change("release", 1)
    rig.wait(1)
    assert rig.lines("1010007660.out") == ["1010007660 1_7 1010007660"]


def test_ids_that_begin_anew_are_never_those_of_an_open_job(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "RAW_IDS", range(100, 160))
    (home := Home(tmp_path)).prepare()
    chance, open_jobs, given = random.Random(1), [], 0
    with closing(Store(home)) as store:
        jobs = database.Database(store)
        for number in range(1, 200):
            count = chance.randint(1, 12)
            spec = requests.Spec(array=[(5, 3 + 2 * count, 2)])
            job = JobRecord(number, str(number), 0, "", 0, b"", None, None, spec=spec)
            job.first_raw_id = jobs.take_raw_ids(count)
            jobs.add_job(job, [])
            if job.first_raw_id:
                open_jobs.append(job)
                given += count
            for each in open_jobs:
                for index, task in enumerate(range(5, each.spec.array[0][1] + 1, 2)):
                    assert jobs.task_with(each.first_raw_id + index) == [
                        requests.Target(each.id, [(task, task, 1)])
                    ]
            if len(open_jobs) > 4 or not job.first_raw_id:
                (ended := open_jobs.pop(chance.randrange(len(open_jobs)))).end = 1.0
                jobs.save_job(ended)
    assert given > 10 * 60
