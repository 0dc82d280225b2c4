"""The busy Slurm of the manual. `python -m tests.manual.busy_slurm` records it again from a real one."""

import tempfile
from pathlib import Path

from slotwise.slurm.live import QUERIES
from tests.testbed.slurm import start_slurm

RECORDING = Path(__file__).with_name("recorded_slurm")
CHANGES = {"mixed Nodes=n[3-4],g[1-2] MaxTime=04:00:00": "gpu Nodes=g[1-2] MaxTime=2-0"}
RUNNING = (
    ("bob", "-N2 -n16 -t 3:00:00"),
    ("erin", "-p gpu -w g1 --gres=gpu:2 -c16 -t 20:00:00"),
    ("erin", "-p gpu -w g2 --gres=gpu:1 -c8 -t 8:00:00"),
)
WAITING = (("dave", "-N3 -n24 -t 6:00:00"), ("alice", "-N2 -n16 -t 8:00:00"))


def record(scratch):
    with start_slurm(scratch, "24.11", "FirstJobId=4707", CHANGES) as slurm:
        for user, flags in RUNNING:
            slurm.start(user, flags)
        for user, flags in WAITING:
            slurm.submit(user, flags)
        slurm.wait_for_backfill()
        RECORDING.mkdir(exist_ok=True)
        for name, command in QUERIES.items():
            (RECORDING / name).write_text(slurm.run(command, user="alice"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
