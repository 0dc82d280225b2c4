"""What `tune` gains on the later halves of the public traces, and how long it takes."""

import json
import subprocess
import time
from statistics import geometric_mean

from bench.measure import REFERENCE, SLOTWISE, report

TRACES = ("KTH-SP2", "CTC-SP2", "SDSC-BLUE", "HPC2N", "ALCF-Theta", "RICC")
"""The search was designed on these. LLNL-Thunder has too few limits: a policy would know its run times."""


def tuning(_scratch):
    slowdowns, longests, seconds = zip(*map(_tune, TRACES), strict=True)
    for what, figure, ratios, target in (
        ("bounded slowdown over EASY's, geometric mean", geometric_mean, slowdowns, 0.38),
        ("longest wait over EASY's, worst trace", max, longests, 1.25),
    ):
        detail = ", ".join(f"{trace} {ratio:.2f}" for trace, ratio in zip(TRACES, ratios, strict=True))
        report(f"Tuned {what}", figure(ratios), "x", detail, at_most=target)
    report("Tune SDSC-BLUE", seconds[TRACES.index("SDSC-BLUE")], "s", at_most=45)
    report("Tune RICC", seconds[TRACES.index("RICC")], "s")


def _tune(trace):
    started = time.perf_counter()
    command = [SLOTWISE, "tune", REFERENCE / f"replay/traces/{trace}.swf.gz", "--no-learn", "--json"]
    tuned = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ratios = (tuned["best"][name] / tuned["baseline"][name] for name in ("mean_bounded_slowdown", "max_wait"))
    return *ratios, time.perf_counter() - started
