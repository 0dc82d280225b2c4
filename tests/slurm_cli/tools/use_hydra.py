import subprocess
import sys
from pathlib import Path

from common import states, until


def sweep(*overrides):
    launcher = [
        "hydra/launcher=submitit_slurm",
        "hydra.launcher.timeout_min=9",
        f"hydra.sweep.dir={overrides[0][5:]}",
    ]
    words = [sys.executable, Path(__file__).with_name("hydra_app.py"), "--multirun", *launcher, *overrides]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def job_of(case):
    path = Path(f"{case}-0")
    return until(lambda: path.exists() and path.read_text().strip(), f"the start of {case}")


good, failing, late, cancelled = (
    sweep("case=good", "n=1,2"),
    *map(sweep, ("case=fail", "case=late", "case=cancel")),
)
subprocess.run(["scancel", job_of("cancel")], check=True)
assert good.wait() == 0, good.stdout.read()
assert Path("good-1").read_text() != Path("good-2").read_text()
assert "it went wrong" in failing.communicate()[0] and failing.returncode
assert "timed-out too many times" in late.communicate()[0] and late.returncode
until(lambda: states()[job_of("cancel")] == "CANCELLED", "the end of the cancelled job")
assert "CANCELLED" in cancelled.communicate()[0] and cancelled.returncode
