from datetime import timedelta
from pathlib import Path

import psij
from common import OUTLAST, until, until_states
from psij.executors.batch.slurm import SlurmExecutorConfig

config = SlurmExecutorConfig(
    work_directory=Path.cwd(), queue_polling_interval=1, initial_queue_polling_delay=0
)
executor = psij.JobExecutor.get_instance("slurm", config=config)


def submit(line, **more):
    attributes = psij.JobAttributes(duration=timedelta(minutes=5), queue_name="debug", account="m1234")
    job = psij.Job(psij.JobSpec("/bin/sh", ["-c", line], directory=Path.cwd(), attributes=attributes, **more))
    executor.submit(job)
    return job


pair = psij.ResourceSpecV1(process_count=2)
good = submit("echo $SLURM_PROCID", stdout_path=Path("ranks").absolute(), resources=pair, launcher="srun")
failing, late, cancelled = map(submit, ("exit 3", OUTLAST, "touch sleeping; sleep 1000"))
until(Path("sleeping").exists, "a job to cancel")
cancelled.cancel()
assert good.wait().state == psij.JobState.COMPLETED, good.status
assert sorted(Path("ranks").read_text().split()) == ["0", "1"]
assert (failing.wait().state, failing.status.exit_code) == (psij.JobState.FAILED, 3)
assert late.wait().state == psij.JobState.FAILED and "time limit" in late.status.message, late.status
assert cancelled.wait().state == psij.JobState.CANCELED
until_states("COMPLETED", "COMPLETED", "TIMEOUT", "CANCELLED")  # its script keeps the exit code in a file
