import os
import signal
import subprocess
import time
from pathlib import Path

import submitit
from common import OUTLAST, until, until_states


def set_limit(limit):
    subprocess.run(["slotwise", "update", os.environ["SLOTWISE_JOB_ID"], "--time", limit], check=True)


def place():
    job = submitit.JobEnvironment()
    return job.global_rank, job.num_tasks, job.hostnames == [job.hostname.partition(".")[0]]


def sleep():
    Path("sleeping").touch()
    time.sleep(1000)


def outlast():
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    os.system(OUTLAST)


def run_into_warning():
    set_limit("91s")  # submitit asks for its signal 90 s before the end
    time.sleep(1000)


class Training:
    def __call__(self, epoch):
        return (epoch, os.environ["SLURM_RESTART_COUNT"]) if epoch else run_into_warning()

    def checkpoint(self, epoch):
        set_limit("9m")
        return submitit.helpers.DelayedSubmission(self, epoch + 1)


def error_of(job):
    try:
        job.result()
    except submitit.core.utils.UncompletedJobError as error:
        return str(error)


executor = submitit.AutoExecutor("logs")
assert executor.cluster == "slurm"
executor.update_parameters(timeout_min=9, mem_gb=1, slurm_partition="learnlab", slurm_array_parallelism=2)
squares = executor.map_array(pow, [2, 3], [2, 2])
failing, resumed, warned = (
    executor.submit(int, "x"),
    executor.submit(Training(), 0),
    executor.submit(run_into_warning),
)
late, cancelled = executor.submit(outlast), executor.submit(sleep)
executor.update_parameters(tasks_per_node=2)
pair = executor.submit(place)

until(Path("sleeping").exists, "a job to cancel")
cancelled.cancel()
assert [job.result() for job in squares] == [4, 9]
assert pair.results() == [(0, 2, True), (1, 2, True)]
assert "invalid literal" in error_of(failing)
assert resumed.result() == (1, "1")
assert "timed-out and not checkpointable" in error_of(warned)
until_states(*["COMPLETED"] * 4, "FAILED", "FAILED", "TIMEOUT", "CANCELLED")
assert late.watcher.get_state(late.job_id, mode="force") == "TIMEOUT"
assert cancelled.state.startswith("CANCELLED") and cancelled.done()
