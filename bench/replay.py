"""Replay, beside the naive reference scheduler, which is faster than every outside simulator measured."""

import csv
import sys

from bench.measure import REFERENCE, SLOTWISE, report, run, time_calls, time_commands

BLUE = REFERENCE / "replay/traces/SDSC-BLUE.swf.gz"
RICC = REFERENCE / "replay/traces/RICC.swf.gz"
BLUE_JOBS, RICC_JOBS = 232_536, 447_784


def replay(trace, scratch, *flags):
    return [SLOTWISE, "replay", trace, "--jobs-out", scratch / "schedule.csv", *flags]


def _starts(path):
    """A digest, since commands inherit the peak memory of this process."""
    with path.open() as file:
        return sum(hash((row["job_id"], row["start"])) for row in csv.DictReader(file))


def traces(scratch):
    """The oracle writes its schedule to a file too, and the two must be the same."""
    theirs, to_file = scratch / "oracle.csv", ["sh", "-c", 'exec "$@" > "$0"']
    oracle, easy, ricc, conservative = time_commands(
        [*to_file, theirs, sys.executable, REFERENCE / "replay/oracle.py", "easy", BLUE],
        replay(BLUE, scratch),
        replay(RICC, scratch),
        replay(BLUE, scratch, "--policy", "conservative"),
    )
    run(replay(BLUE, scratch))
    if _starts(theirs) != _starts(scratch / "schedule.csv"):
        sys.exit("the oracle's schedule differs")
    times = f"{easy.seconds:.3f} s against {oracle.seconds:.2f} s"
    report(
        "EASY on SDSC-BLUE, speed over the oracle's", oracle.seconds / easy.seconds, "x", times, at_least=8
    )
    times = f"{easy.cpu_seconds:.3f} s against {oracle.cpu_seconds:.2f} s"
    report(
        "The same in CPU time, as the oracle has one thread",
        oracle.cpu_seconds / easy.cpu_seconds,
        "x",
        times,
    )
    per_job = (ricc.seconds / RICC_JOBS) / (easy.seconds / BLUE_JOBS)
    report("EASY on RICC, cost per job over SDSC-BLUE's", per_job, "x", f"{ricc.seconds:.2f} s", at_most=2)
    slower = conservative.seconds / easy.seconds
    report(
        "Conservative on SDSC-BLUE, time over EASY's", slower, "x", f"{conservative.seconds:.2f} s", at_most=4
    )


def small(scratch):
    version, example = time_commands([SLOTWISE, "--version"], [SLOTWISE, "replay"])
    report("slotwise --version", version.seconds, "s")
    report("slotwise replay, the generated example", example.seconds, "s")


def generated_inputs(scratch, jobs, *flags):
    run([sys.executable, "-m", "bench.generated", jobs, scratch, *flags])
    return [SLOTWISE, "replay", scratch / "jobs.csv", "--cluster", scratch / "slotwise.toml"]


def generated(scratch):
    [million] = time_commands(generated_inputs(scratch, 1_000_000), rounds=3)
    report("1M generated jobs on 2,000 nodes at 90% load", million.seconds, "s", at_most=5)
    [unique] = time_commands(generated_inputs(scratch, 1_000_000, "--unique"), rounds=3)
    report("The same, with hardly two jobs alike", unique.seconds, "s")
    ten = run(generated_inputs(scratch, 10_000_000))
    report("10M jobs, time over 1M's", ten.seconds / million.seconds, "x", f"{ten.seconds:.1f} s", at_most=11)
    report("10M jobs, peak memory", ten.megabytes / 1024, "GB", at_most=3)


def ricc_conservative(scratch):
    seconds = run(replay(RICC, scratch, "--policy", "conservative")).seconds
    report("Conservative on RICC", seconds, "s", at_most=20)


def library(scratch):
    import slotwise
    from slotwise.model.cluster import pool
    from slotwise.simulator.schedule import schedule

    history = slotwise.read(BLUE)
    [engine] = time_calls(lambda: schedule(history, pool(history.machine_cpus)))
    report("The engine alone, columns in and out", BLUE_JOBS / engine / 1e6, "M jobs/s", at_least=1)

    files = [scratch / f"blue.{suffix}" for suffix in ("swf", "trace", "csv")]
    for path in files:  # the SWF too, or it would have records that the others lack
        slotwise.convert(BLUE, path)
    swf, maui, table = time_calls(*(lambda path=path: slotwise.read(path) for path in files))
    report("Reading Maui, time over SWF's", maui / swf, "x", f"{maui:.3f} s against {swf:.3f} s", at_most=3)
    report("Reading CSV, time over SWF's", table / swf, "x", f"{table:.3f} s", at_most=3)
