"""The cpu that `status --watch` costs, itself and in the server, beside backlogs of several shapes.

python bench/watch.py [SECONDS]
"""

import os
import pty
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import slotwise
from slotwise.queue.runner import processes

BACKLOGS = {
    "an array of 1,000,000 tasks": (1, 1_000_000),
    "4,000 jobs": (4000, 1),
    "30,000 jobs": (30_000, 1),
}
SETTLING = 5.0


def cpu_seconds(pid: int) -> float:
    process = processes.look_up(pid)
    return process.ticks / processes.TICKS_PER_SECOND if process else 0.0


def drain(terminal: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if select.select([terminal], [], [], left)[0]:
            os.read(terminal, 1 << 16)


def measure(server: int, seconds: float) -> tuple[float, float]:
    """The shares of one cpu that the screen and the server take."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "slotwise", "status", "--watch"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=theirs) as screen:
        drain(ours, SETTLING)
        before = cpu_seconds(screen.pid), cpu_seconds(server)
        drain(ours, seconds)
        after = cpu_seconds(screen.pid), cpu_seconds(server)
        screen.terminate()
        drain(ours, 1)
    os.close(ours)
    os.close(theirs)
    return (after[0] - before[0]) / seconds, (after[1] - before[1]) / seconds


def main(seconds: float) -> None:
    for name, (jobs, tasks) in BACKLOGS.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SLOTWISE_HOME"] = str(Path(folder, "home"))
            queue = slotwise.Queue()
            server = queue.server.start(settings={"local.cpus": 16})
            try:
                for _ in range(jobs):
                    queue.submit(
                        ["sleep", "3600"], gpus=0, time="2h", array=range(tasks) if tasks > 1 else None
                    )
                screen, served = measure(server.pid, seconds)
                print(f"{name}: the screen {screen:.1%} of a cpu, the server {served:.1%}", flush=True)
            finally:
                queue.cancel(all=True)
                queue.wait()
                queue.server.stop()


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60.0)
