"""Reading `condor_history`, inferring nodes and anonymizing."""

import re

from bench.measure import REFERENCE, SLOTWISE, report, time_commands

JOBS = 1_000_000
COPIES = 10_000


def condor_history(scratch):
    for name in ("condor_history.long", "condor_history.jsonl"):
        ads = (REFERENCE / "htcondor/captures" / name).read_text()
        with (scratch / name).open("w") as file:
            file.writelines(_other_jobs(ads, number) for number in range(COPIES))
        [timing] = time_commands([SLOTWISE, "convert", scratch / name, scratch / "jobs.parquet"], rounds=3)
        report(f"{name}, read", (scratch / name).stat().st_size / 1e6 / timing.seconds, "MB/s")


def _other_jobs(ads, number):
    """The captured jobs with ids, times and owners of their own, as in a real history."""
    ads = re.sub(r'(ClusterId(?: =|":) |org#)(\d+)', lambda id: f"{id[1]}{int(id[2]) + 100 * number}", ads)
    ads = re.sub(r"\b1798\d{6}\b", lambda time: str(int(time[0]) - 60 * number), ads)
    return re.sub("alice|bob|carol", lambda owner: f"{owner[0]}{number % 200}", ads)


def inferring(scratch):
    jobs = scratch / "jobs.parquet"
    _placed_jobs().write_parquet(jobs)
    timings = time_commands(
        [SLOTWISE, "convert", jobs, scratch / "slotwise.toml"],
        [SLOTWISE, "convert", jobs, scratch / "shared.parquet", "--anonymize"],
        rounds=3,
    )
    for what, timing in zip(("nodes inferred", "anonymized"), timings, strict=True):
        report(f"1M jobs on 2,000 nodes, {what}", timing.seconds, "s")


def _placed_jobs():
    """A fifth of them have several nodes, in a range and one more."""
    import polars as pl

    number = pl.int_range(JOBS)
    first, wide, more, gap, run, user = (
        (number.hash(seed) % below).cast(pl.Int64)
        for seed, below in enumerate((1900, 5, 30, 50, 40_000, 500))
    )
    nodes = pl.when(wide == 0).then(more + 2).otherwise(1)
    several = pl.format("n[{}-{},{}]", first, first + more, first + nodes + gap)
    return pl.select(
        job_id=number,
        submit=10 * number,
        start=10 * number,
        run=run + 1,
        cpus=8 * nodes,
        nodes=nodes,
        user=pl.format("u{}", user),
        used_hosts=pl.when(wide == 0).then(several).otherwise(pl.format("n{}", first)),
    )
