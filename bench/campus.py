"""A small made-up Slurm site for the manual: `python -m bench.campus FOLDER` writes its export.

Each user has a few scripts, and submits them again and again, mostly in working hours. Starts and node
lists come from a replay under the site's slurm.conf, so these files say nothing of a replay's fidelity.
"""

import argparse
import random
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import polars as pl

import slotwise
from slotwise.common.quantities import DAY, HOUR, MINUTE, WEEK
from slotwise.slurm.export import CONFIG, FORMAT, Export, Manifest, check_folder, write_folder
from slotwise.slurm.sacct.fields import EXPORTED, OF_STEPS

SEED = 1
SINCE, UNTIL = (int(datetime(2026, month, 1, tzinfo=UTC).timestamp()) for month in (2, 4))
WARM_UP = WEEK
FAILING = 0.08
"""The share of jobs that fail in their first minutes."""
SLURM_CONF = """\
ClusterName=campus
SlurmctldHost=head
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageEnforce=associations,limits,qos
AccountingStorageTRES=gres/gpu
SchedulerType=sched/backfill
SchedulerParameters=bf_window=7200,bf_resolution=600
PriorityType=priority/multifactor
PriorityWeightAge=2000
PriorityWeightFairshare=10000
PriorityWeightQOS=10000
NodeName=cn[01-12] CPUs=32 RealMemory=192000
NodeName=gpu[01-03] CPUs=32 RealMemory=384000 Gres=gpu:4
PartitionName=cpu Nodes=cn[01-12] MaxTime=5-0 Default=YES
PartitionName=gpu Nodes=gpu[01-03] MaxTime=2-0 TRESBillingWeights=CPU=1,GRES/gpu=16
"""
QOS = "Name|Priority\nnormal|100\n"


class Kind(NamedTuple):
    """What the scripts of one kind choose from. Cpus and GPUs are for each node."""

    nodes: tuple[int, ...]
    cpus: tuple[int, ...]
    gpus: tuple[int, ...]
    gb_per_cpu: tuple[int, ...]
    limit_hours: tuple[int, ...]
    tasks: tuple[int, ...]
    least_efficiency: float


MPI = Kind((1, 2, 2, 3), (32,), (0,), (2, 4), (24, 48, 48), (1,), 0.85)
LONG = Kind((1,), (16, 32), (0,), (2, 4), (72, 120, 120), (1, 1, 2), 0.7)
SWEEP = Kind((1,), (8, 8, 16), (0,), (4, 6, 12), (24, 48), (5, 10, 20), 0.2)
ANALYSIS = Kind((1,), (4, 8, 16), (0,), (2, 4, 8), (4, 8, 24), (1, 1, 3), 0.1)
TRAINING = Kind((1,), (8,), (1, 1, 2, 4), (4, 8), (24, 48), (1, 1, 2, 4), 0.2)


class Account(NamedTuple):
    shares: int
    users: str
    hours_a_week: dict[Kind, int]
    """The cpu hours of each kind, or the GPU hours, that its users bring together."""


ACCOUNTS = {
    "physics": Account(30, "ada bo carl dev", {MPI: 17_000, ANALYSIS: 200}),
    "chemistry": Account(20, "eva finn gus", {LONG: 11_000, MPI: 3000, TRAINING: 150}),
    "genomics": Account(15, "hana ivo jun", {SWEEP: 8000, ANALYSIS: 300}),
    "vision": Account(15, "kai lena mo", {TRAINING: 700}),
    "language": Account(10, "nia omar", {TRAINING: 400}),
    "climate": Account(5, "pia quinn", {MPI: 3000}),
    "ecology": Account(2, "rosa sam", {ANALYSIS: 300, SWEEP: 600}),
    "economics": Account(2, "tom uma", {ANALYSIS: 400}),
    "medicine": Account(2, "vera wen", {ANALYSIS: 200, TRAINING: 80}),
    "history": Account(1, "yara", {ANALYSIS: 100}),
}


class Script(NamedTuple):
    """What one user submits again and again. Cpus, memory and GPUs are those of the whole job."""

    user: str
    account: str
    nodes: int
    cpus: int
    gpus: int
    memory_mb: int
    limit: int
    tasks: int
    usual_run: float
    efficiency: float
    memory_use: float


def new_script(dice, user, account, kind):
    nodes, gpus, limit = dice.choice(kind.nodes), dice.choice(kind.gpus), HOUR * dice.choice(kind.limit_hours)
    cpus = nodes * dice.choice(kind.cpus) * (gpus or 1)
    asked = (nodes, cpus, gpus, cpus * dice.choice(kind.gb_per_cpu) * 1000, limit, dice.choice(kind.tasks))
    used = (limit * dice.uniform(0.08, 0.6), dice.uniform(kind.least_efficiency, 1), dice.uniform(0.1, 0.8))
    return Script(user, account, *asked, *used)


def submit_time(dice):
    """Nights and weekends are a fifth as busy as working hours."""
    while True:
        time = dice.randrange(SINCE - WARM_UP, UNTIL)
        date = datetime.fromtimestamp(time, UTC)
        if (date.weekday() < 5 and 8 <= date.hour < 19) or dice.random() < 0.2:
            return time


def new_job(dice, script):
    run, state = int(script.usual_run * dice.lognormvariate(0, 0.5)), "COMPLETED"
    if dice.random() < FAILING:
        run, state = dice.randint(5, 3 * MINUTE), "FAILED"
    elif run >= script.limit:
        run, state = script.limit, "TIMEOUT"
    return script._asdict() | {
        "run": run,
        "state": state,
        "busy_seconds": int(run * script.cpus * script.efficiency * dice.uniform(0.9, 1)),
        "peak_mb": int(script.memory_mb * script.memory_use * dice.uniform(0.8, 1.2)),
    }


def submissions(dice):
    """Each is a time and its jobs, which are an array if they are several."""
    for name, account in ACCOUNTS.items():
        for kind, hours in account.hours_a_week.items():
            scripts = [new_script(dice, user, name, kind) for user in account.users.split() * 2]
            keenness = [1 / rank for rank in range(1, len(scripts) + 1)]
            work = hours * HOUR * (UNTIL - SINCE + WARM_UP) / WEEK
            while work > 0:
                [script] = dice.choices(scripts, keenness)
                jobs = [new_job(dice, script) for _ in range(script.tasks)]
                work -= sum(job["run"] for job in jobs) * (script.gpus or script.cpus)
                yield submit_time(dice), jobs


def submitted_jobs(seed):
    rows = []
    for submit, jobs in sorted(submissions(random.Random(seed)), key=lambda each: each[0]):
        first = 10_000 + len(rows)
        for task, job in enumerate(jobs):
            name = f"{first}_{task}" if len(jobs) > 1 else str(first)
            partition = "gpu" if job["gpus"] else "cpu"
            rows.append(
                job | {"job_id": first + task, "name": name, "submit": submit, "partition": partition}
            )
    return pl.DataFrame(rows).with_columns(qos=pl.lit("normal"))


def associations():
    rows = ["Cluster|Account|User|ParentName|Share|QOS", "campus|root|||1|normal"]
    for name, account in ACCOUNTS.items():
        rows.append(f"campus|{name}||root|{account.shares}|normal")
        rows += [f"campus|{name}|{user}||1|normal" for user in account.users.split()]
    return "\n".join(rows) + "\n"


def scheduled(jobs, files):
    """The jobs with their `start` and `hosts`."""
    asked = jobs.select(
        *("job_id", "submit", "run", "limit", "nodes", "cpus", "gpus", "memory_mb"),
        *("user", "account", "partition", "qos"),
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        replay = slotwise.replay(asked, cluster=Path(folder, CONFIG))
    return jobs.join(replay.jobs.select("job_id", "start", "hosts", "backfilled"), "job_id").sort("job_id")


def sacct_rows(job):
    """The job and its steps, as sacct shows them when the period ends."""
    tres = f"cpu={job['cpus']},mem={job['memory_mb']}M,node={job['nodes']}"
    row = {
        "JobID": job["name"],
        "User": job["user"],
        "Group": job["account"],
        "Account": job["account"],
        "Partition": job["partition"],
        "QOS": job["qos"],
        "Submit": job["submit"],
        "Eligible": job["submit"],
        "TimelimitRaw": job["limit"] // MINUTE,
        "NNodes": job["nodes"],
        "NCPUS": job["cpus"],
        "ReqCPUS": job["cpus"],
        "ReqMem": f"{job['memory_mb']}M",
        "ReqTRES": tres + f",gres/gpu={job['gpus']}" * (job["gpus"] > 0),
        "TotalCPU": "00:00:00",
    }
    if job["start"] >= UNTIL:
        return [row | {"Start": "Unknown", "End": "Unknown", "ElapsedRaw": 0, "State": "PENDING"}]
    end = job["start"] + job["run"]
    row |= {"Start": job["start"], "AllocTRES": row["ReqTRES"], "NodeList": job["hosts"]}
    row["Flags"] = "SchedBackfill" if job["backfilled"] else "SchedMain"
    if end > UNTIL:
        return [row | {"End": "Unknown", "ElapsedRaw": UNTIL - job["start"], "State": "RUNNING"}]
    days, seconds = divmod(job["busy_seconds"], DAY)
    row["TotalCPU"] = f"{days}-" * (days > 0) + f"{datetime.fromtimestamp(seconds, UTC):%T}"
    row |= {"End": end, "ElapsedRaw": job["run"], "State": job["state"]}
    return [row, step_row(job, row)]


def step_row(job, row):
    """The step that did the work: srun's with a task for each cpu, or on one node the script itself."""
    step, tasks = ("0", job["cpus"]) if job["nodes"] > 1 else ("batch", 1)
    shared = ("Account", "Start", "End", "ElapsedRaw", "NNodes", "NCPUS", "AllocTRES", "NodeList", "TotalCPU")
    return {field: row[field] for field in shared} | {
        "JobID": f"{job['name']}.{step}",
        "Submit": job["start"],
        "State": "CANCELLED" if job["state"] == "TIMEOUT" else job["state"],
        "NTasks": tasks,
        "MaxRSS": f"{job['peak_mb'] // tasks}M",
        "TRESUsageInTot": f"mem={job['peak_mb']}M",
    }


def write_campus(folder, seed=SEED):
    check_folder(folder)
    files = {CONFIG: SLURM_CONF, "associations.txt": associations(), "qos.txt": QOS}
    jobs = scheduled(submitted_jobs(seed), files)
    rows = [row for job in jobs.iter_rows(named=True) for row in sacct_rows(job)]
    fields = dict.fromkeys(f"{EXPORTED},ReqTRES,{OF_STEPS}".split(","), pl.String)
    manifest = Manifest(FORMAT, SINCE, UNTIL, slurm_version="24.11.5", timezone="UTC")
    write_folder(Export(manifest, pl.DataFrame(rows, schema=fields), files), folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seed", type=int, default=SEED)
    write_campus(**vars(parser.parse_args()))
