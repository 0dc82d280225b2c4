"""Twenty scenarios on a quarter of a million jobs, with the default shakes and without learning."""

import slotwise
from bench.measure import SLOTWISE, report, time_commands
from bench.replay import BLUE, generated_inputs

JOBS = 250_000
OF_ANY_MACHINE = (
    *("policy=sjf", "policy=smallest", "policy=fair-share", "policy=share", "policy=fcfs"),
    *("policy.reservation_depth=2", "policy.backfill=best-fit", "policy.order=expansion"),
    *("load=0.8", "load=0.9", "load=1.05", "load=1.1", "limits.user.jobs=50"),
)
SIZES = ("{}=+1%", "{}=+2%", "{}=+5%", "{}=+10%", "{}=+20%", "{}=+10% load=1.1", "{}=+5% policy=sjf")


def scenarios(size):
    return [f"--vs={each.format(size)}" for each in (*OF_ANY_MACHINE, *SIZES)]


def longer_blue(scratch):
    """SDSC-BLUE, and then its beginning again."""
    import polars as pl

    history = slotwise.read(BLUE)
    jobs = history.jobs.select("job_id", "submit", "start", "run", "cpus", "limit", "user", "class")
    again = jobs.with_columns(
        pl.col("submit", "start") + pl.max("submit"), pl.col("job_id") + pl.max("job_id")
    )
    pl.concat([jobs, again]).head(JOBS).write_csv(scratch / "blue.csv")
    return [scratch / "blue.csv", "--procs", history.machine_cpus]


def comparing(scratch):
    pool, nodes = time_commands(
        [SLOTWISE, "compare", "--no-learn", *longer_blue(scratch), *scenarios("procs")],
        [SLOTWISE, "compare", "--no-learn", *generated_inputs(scratch, JOBS)[2:], *scenarios("nodes")],
        rounds=1,
    )
    report(
        "20 scenarios on 250,000 jobs of SDSC-BLUE", pool.seconds, "s", f"{pool.megabytes:.0f} MB", at_most=15
    )
    report("The same on generated jobs and 2,000 nodes", nodes.seconds, "s", f"{nodes.megabytes:.0f} MB")
