"""The GLUE provider against a real collector and schedd, beside the least that any provider must ask."""

import sys
from pathlib import Path

from bench.measure import REFERENCE, report, run, time_commands

SLOTS, JOBS = 10_000, 20_000
CASE = REFERENCE / "htcondor/glue/cases/big-attr"
PROVIDER = Path(sys.executable).with_name("glite-info-dynamic-condor")

ADVERTISE = f"""
import classad2, htcondor2
ads = [
    dict(MyType="Machine", Name=f"slot{{n % 8 + 1}}@n{{n // 8}}", Machine=f"n{{n // 8}}", SlotID=n % 8 + 1,
         MyAddress="<127.0.0.1:1>", SlotType="Static", State="Claimed" if n % 4 else "Unclaimed", Cpus=1,
         Memory=2048, TotalSlotCpus=1, TotalSlotMemory=2048, Start=True, Arch="X86_64", OpSys="LINUX")
    for n in range({SLOTS})
]
htcondor2.Collector().advertise([classad2.ClassAd(ad) for ad in ads], "UPDATE_STARTD_AD")
"""
# Only the attributes that the original script reads, and nothing done with them. The provider lets the
# schedd group equal jobs, so these are timed both ways, and the faster counts.
BARE_QUERIES = """
import htcondor2, sys
how = getattr(htcondor2.QueryOpt, sys.argv[1])
collector = htcondor2.Collector()
collector.query(htcondor2.AdType.Startd, projection=["SlotType", "State", "Cpus", "TotalSlotCpus"])
for ad in collector.query(htcondor2.AdType.Schedd):
    htcondor2.Schedd(ad).query("JobStatus == 1 || JobStatus == 2", ["BatchQueue", "JobStatus"], opts=how)
"""


def glue(scratch):
    import pytest

    try:
        _compare(scratch)
    except pytest.skip.Exception as missing:
        print(f"GLUE is not measured: it {missing}")


def _compare(scratch):
    from tests.testbed.htcondor import htcondor_pool
    from tests.testbed.sandbox import wait_for

    config = scratch / "condor.conf"
    config.write_text((CASE / "condor.conf").read_text().replace("=static", f"={CASE}/static"))
    for what, submissions, memory in (
        ("in 100 submissions", 100, "512"),
        ("all unlike", 1, "1 + $(Process)"),
    ):
        with htcondor_pool(scratch / str(submissions)) as pool:
            pool.tool("condor_off", "-daemon", "negotiator")  # which would compete for the processors
            for number in range(submissions):
                requests = (f"request_cpus = {64 + number}", f"request_memory = {memory}")
                pool.submit(
                    "long", "bob", JOBS // submissions, '+BatchQueue = "long"', '+VO = "cms"', *requests
                )
            run([*pool.client(), sys.executable, "-c", ADVERTISE])
            wait_for(lambda pool=pool: len(pool.status("-af", "Name")) > SLOTS, "the slots")
            *both, ours = time_commands(
                *(
                    [*pool.client(), sys.executable, "-c", BARE_QUERIES, how]
                    for how in ("Default", "GroupBy")
                ),
                [*pool.client(), PROVIDER, config],
                rounds=9,
            )
        singly, grouped = (each.seconds for each in both)
        ratio = ours.seconds / min(singly, grouped)
        detail = f"{ours.seconds:.2f} s against {singly:.2f} s, or {grouped:.2f} s grouped"
        report(f"GLUE, 10,000 slots, 20,000 jobs {what}, over bare queries", ratio, "x", detail, at_most=2)
