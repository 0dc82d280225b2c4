"""The same scripts and queries on a real Slurm of one node and on the queue."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import closing
from difflib import unified_diff
from pathlib import Path

from slotwise.queue.messages import PARTITION
from slotwise.queue.server.jobs import owner_of
from slotwise.queue.server.store import Store
from tests.testbed.components import SYSTEM_PATH
from tests.testbed.slurm import ACCOUNTS, start_slurm

SCRIPTS = Path(__file__).with_name("like_slurm")
CASES = re.findall(r"^case_(\w+)", (SCRIPTS / "cases.sh").read_text(), re.M)
ONLY = os.environ.get("SLOTWISE_TEST_CASES", "").split()
FIRST_ID = 700_001
"""On both, so that an id cannot be taken for another number."""
ONE_NODE = {
    "NodeName=n[1-4] N": "#",
    "PartitionName=mixed": "#",
    "g[1-2]": "g1",
    "MinJobAge=300": "MinJobAge=3600",
    "[17005-17006] CoresPerSocket=16": "17005 CoresPerSocket=96",
    "gpu:a100:2": "gpu:2",
    "Type=a100 ": "",
    "batch Nodes=n[1-4] Default=YES MaxTime=3-00:00:00": f"{PARTITION} Nodes=g1 Default=YES",
    "CR_Core_Memory\nDefMemPerCPU=1000": "CR_Core",
}
SETTINGS = f"""FirstJobId={FIRST_ID}
DependencyParameters=kill_invalid_depend
AccountingStoreFlags=job_comment
EnforcePartLimits=ALL
MessageTimeout=90
"""
QUICK_ACCOUNTS = {
    "slurmdbd.conf": (SCRIPTS.parents[1] / "testbed/slurm_files/slurmdbd.conf").read_text()
    + "CommitDelay=1\n"
}


def test_the_same_scripts_give_the_same_files_variables_states_and_exit_codes(rig, commands, tmp_path):
    start_queue(rig)
    site = tmp_path / "site"
    with start_slurm(
        site, "24.11", SETTINGS, ONE_NODE, ACCOUNTS, nodes=["g1"], files=QUICK_ACCOUNTS
    ) as slurm:
        shutil.copytree(SCRIPTS, site / "scripts")
        (ours := tmp_path / "ours").mkdir()
        user, host = owner_of(os.getuid()).user, socket.gethostname()
        variables = {"PATH": f"{commands}:{SYSTEM_PATH}", "SLOTWISE_HOME": str(rig.home.root), "USER": user}
        real = [*slurm.sandbox.inside("alice"), "bash", "/srv/scripts/run.sh", *ONLY]
        with subprocess.Popen(real, env={"PATH": SYSTEM_PATH, "TZ": "UTC"}):
            subprocess.run(
                ["bash", SCRIPTS / "run.sh", *ONLY],
                cwd=ours,
                env=variables | {"TZ": "UTC"},
                check=True,
                timeout=900,
            )
    differences = []
    for case in ONLY or CASES:
        of_slurm = printed(site / "home/alice" / f"{case}.txt", "/srv/home/alice", "alice", 2001, "g1|head")
        of_queue = printed(ours / f"{case}.txt", str(ours), user, os.getuid(), f"{host}|{host.split('.')[0]}")
        assert of_slurm and not any("gave up" in line for line in of_slurm), (case, of_slurm)
        differences += unified_diff(of_slurm, of_queue, f"{case} on Slurm", "on the queue", n=1, lineterm="")
    assert not differences, "\n".join(differences)
    assert len(CASES) >= 50


def start_queue(rig):
    rig.home.prepare()
    with closing(Store(rig.home)) as store:
        store.set_fact("jobs", FIRST_ID - 1)
        store.commit()
    rig.start("[local]\ncpus = 96\nmemory = 64000\ngpus = 2\n")


def printed(path, folder, user, uid, hosts):
    """Its lines, with one word in place of each thing that must differ."""
    text = path.read_text().replace(folder, "FOLDER")
    text = re.sub(r"(?<!\d)(0*)(700\d{3}|1000\d{5})(?!\d)", r"\1JOB_ID", text)
    text = re.sub(rf"(CANCELLED by |UID=|\(){uid}\b", r"\1UID", text)
    text = re.sub(rf"(?<![\w./-])({hosts})(?![\w.-])", "HOST", text)
    in_a_column = re.sub(rf"  +{user}\b", lambda found: "USER".rjust(len(found[0])), text)
    return re.sub(rf"\b{user}\b", "USER", in_a_column).splitlines()
