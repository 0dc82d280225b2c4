import signal
import subprocess
import sys
from pathlib import Path

from common import OUTLAST, until, until_states

SNAKEFILE = f"""
rule good:
    output: "good"
    threads: 2
    resources: slurm_account="lab", slurm_partition="short"
    shell: "echo {{threads}} $SLURM_CPUS_PER_TASK $(squeue -hj $SLURM_JOB_ID -o %a) > {{output}}"
rule failing:
    output: "failing"
    shell: "exit 3"
rule late:
    output: "late"
    shell: {OUTLAST!r}
rule cancelled:
    output: "cancelled"
    shell: "touch sleeping; sleep 1000"
"""
FLAGS = """--executor slurm --jobs 4 --keep-going --default-resources runtime=9 mem_mb=1000
    --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1"""


def start(folder, *targets):
    Path(folder).mkdir()
    Path(folder, "Snakefile").write_text(SNAKEFILE)
    with Path(folder, "log").open("w") as log:
        words = [sys.executable, "-m", "snakemake", *targets, *FLAGS.split()]
        return subprocess.Popen(words, cwd=folder, stdout=log, stderr=log)


def cancels_its_job(folder):
    """Snakemake forgets its jobs while it asks for their states, so an interrupt then cancels none."""
    interrupted = start(folder, "cancelled")
    until(lambda: Path(folder, "sleeping").exists() or interrupted.poll() is not None, "a job to cancel")
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait() != 0
    running = subprocess.check_output(["squeue", "-h", "-t", "R", "-o", "%i %Z"], text=True).splitlines()
    missed = [line.split()[0] for line in running if line.endswith(folder)]
    for job in missed:
        subprocess.check_call(["scancel", job])
    return not missed


whole = start("whole", "good", "failing", "late")
tries = next(count for count in range(1, 9) if cancels_its_job(f"interrupted-{count}"))
code, log = whole.wait(), Path("whole/log").read_text()
assert code == 1 and "SLURM status is: 'FAILED'" in log and "SLURM status is: 'TIMEOUT'" in log, log
assert Path("whole/good").read_text() == "2 2 lab\n" and "1 of 3 steps" in log, log
until_states("COMPLETED", "FAILED", "TIMEOUT", *["CANCELLED"] * tries)
