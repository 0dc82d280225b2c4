"""A made-up production site under its slurm.conf, and how the cost of a replay grows with the backlog."""

import sys

from bench.measure import REFERENCE, SLOTWISE, report, run

SEEDS = (1, 2)
JOBS = 100_000
JOBS_OF_A_MONTH = 780_000
PLANNED_GOAL = "mean_wait<=51m"
"""About halfway to the least that nodes can give."""
BACKLOGS = {
    "a burst under fair share": (2_500, ["burst=1"], "toml", ["--policy", "fair-share"]),
    "a burst under slurm.conf": (2_500, ["burst=1"], "conf", []),
    "overload of unlike jobs under EASY": (6_250, ["load=1.3", "unlike=1"], "toml", []),
    "a burst of unlike jobs under conservative": (
        250,
        ["burst=1", "unlike=1"],
        "toml",
        ["--policy", "conservative"],
    ),
}


def make_site(scratch, jobs=JOBS, seed=1):
    """The history and the flag for its cluster."""
    run([sys.executable, REFERENCE / "site/production_site.py", jobs, scratch, "--seed", seed])
    return [scratch / "sacct.txt", "--cluster", scratch / "slurm.conf"]


def site(scratch):
    for seed in SEEDS:
        replay = [SLOTWISE, "replay", *make_site(scratch, seed=seed)]
        easy = run([*replay, "--policy", "easy"]).cpu_seconds
        report(f"The site, seed {seed}, under EASY", easy, "CPU s")
        own = run(replay).cpu_seconds
        report(f"The site, seed {seed}, under slurm.conf over EASY", own / easy, "x", f"{own:.1f} s")
    conservative = run([*replay, "--policy", "conservative"]).cpu_seconds
    deep = run([*replay, "--policy", "easy", "--set", "policy.reservation_depth=10"]).cpu_seconds
    detail = f"{deep:.1f} s against {conservative:.1f} s"
    report("The site at depth 10, over conservative", deep / conservative, "x", detail, at_most=1)


def site_month(scratch):
    cost = run([SLOTWISE, "compare", *make_site(scratch, JOBS_OF_A_MONTH), "--vs", "nodes=+20"])
    report("Comparing one scenario on 30 days of the site", cost.seconds, "s", at_most=180)


def site_plan(scratch):
    plan = [SLOTWISE, "plan", *make_site(scratch), "--buy", "gpu=90k", "--buy", "cn=14k"]
    for question in (("--goal", PLANNED_GOAL), ("--budget", "3M")):
        seconds = run([*plan, *question]).seconds
        report(f"Planning two kinds of node for the site, with {question[0]}", seconds, "s", at_most=300)


def backlogs(scratch):
    for case, (jobs, keys, suffix, flags) in BACKLOGS.items():
        seconds = []
        for count in (jobs, 4 * jobs):
            run(
                [
                    sys.executable,
                    REFERENCE / "site/backlog.py",
                    scratch / "b",
                    f"n={count}",
                    "users=200",
                    *keys,
                ]
            )
            replay = [SLOTWISE, "replay", scratch / "b.csv", "--cluster", scratch / f"b.{suffix}", *flags]
            seconds.append(run(replay).cpu_seconds)
        detail = f"{seconds[0]:.2f} s for {jobs:,} jobs, then {seconds[1]:.2f} s"
        report(f"Four times {case}", seconds[1] / seconds[0], "x", detail, at_most=5)
