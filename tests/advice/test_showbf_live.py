"""The flags that showbf prints are given to a real sbatch."""

import pytest

import slotwise
from tests.testbed.sandbox import wait_for
from tests.testbed.slurm import VERSIONS, start_slurm


@pytest.mark.parametrize("version", VERSIONS)
def test_the_printed_flags_start_a_job(version, tmp_path):
    with start_slurm(tmp_path, version) as slurm:
        slurm.start("alice", "-w n1 -n8 -t 60")
        slurm.start("alice", "-w n2 -n3 --mem=20000 -t 60")
        slurm.start("alice", "-p mixed -w g1 -n5 --gres=gpu:1 -t 60")
        slurm.submit("bob", "-N4 --ntasks-per-node=8 -t 120")
        wait_for(lambda: any(job.planned_holds for job in slurm.snapshot().waiting), "a plan")
        for asked, nodes, cpus in (
            ({"partition": "batch"}, 3, 21),
            ({"partition": "batch", "memory_per_cpu": "5G"}, 3, 14),
            ({"partition": "batch", "memory": "16G"}, 2, 16),
            ({"partition": "mixed", "gpus": 1}, 2, 27),
        ):
            answer = slotwise.showbf(slurm.snapshot(), **asked)
            widest = answer.windows[0]
            assert (widest.nodes, widest.cpus) == (nodes, cpus)
            job = slurm.start("carol", answer.sbatch(widest))
            slurm.run(f"scancel {job}")
            wait_for(lambda: not slurm.run("squeue -h -u carol"), "the job's end")
