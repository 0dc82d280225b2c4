"""No text of a job can falsify a field of it, or of another job, on real Slurms."""

from dataclasses import replace

import pytest

from tests.testbed.slurm import VERSIONS, start_slurm

POSES = (
    "a\nJobId=999 b",
    "a\nJobId=998 JobName=b UserId=root(0) GroupId=root(0) MCS_label=N/A Priority=77 Nice=0 Account=x QOS=y",
    "a UserId=root(0) GroupId=root(0) Priority=77 Account=x QOS=y JobState=RUNNING",
    "a TresPerNode=gres/gpu:2",
    "a TresPerJob=gres:gpu:1 MemPerTres=gres/gpu:9000 CpusPerTres=gres/gpu:7",
    "a Reservation=r OverSubscribe=NO Exclusive=NODE MinMemoryNode=9G Licenses=x Command=y",
    "a ArrayJobId=5 ArrayTaskId=1-9 Novel=YES",
)
CARRIERS = (
    *("--job-name=", "--comment=", "--account=", "--network=", "--cluster-constraint=", "--chdir=/"),
    *("--output=/", "--mail-user="),
)
PLAIN = "-H -p mixed -t 5 -e /dev/null --mail-type=END"


def facts(job, carrier):
    owner = replace(job.owner, account="") if carrier == "--account=" else job.owner
    (shape,) = job.shapes
    (group,) = shape.groups
    return (
        owner,
        shape.limit,
        shape.scope,
        group.tasks,
        group.per_task,
        job.tasks,
        job.priority,
        job.state,
        job.reason,
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_a_job_reads_alike_whatever_its_text(version, tmp_path):
    expected = {}
    with start_slurm(tmp_path, version) as slurm:
        for devices in ("", "--gres=gpu:1"):
            twin = slurm.submit("bob", f"{PLAIN} {devices}")
            for carrier, pose in ((carrier, pose) for carrier in CARRIERS for pose in POSES):
                expected[slurm.submit("bob", f"{PLAIN} {devices}", carrier + pose)] = (twin, carrier, pose)
        snapshot = slurm.snapshot()
    jobs = {job.id: job for job in snapshot.waiting}
    assert jobs.keys() == expected.keys() | {twin for twin, *_ in expected.values()}
    for job, (twin, carrier, pose) in expected.items():
        assert facts(jobs[job], carrier) == facts(jobs[twin], carrier), carrier + pose
        assert carrier != "--account=" or jobs[job].owner.account == pose.lower()
    assert (snapshot.hidden, snapshot.notices, snapshot.running) == ([], [], [])
