"""`make bench`, or `make bench ONLY='traces small'` for some of them."""

import sys
import tempfile
from pathlib import Path

import slotwise
from bench import (
    comparing,
    dispatch,
    functions,
    glue,
    histories,
    live_slurm,
    pilot_throughput,
    pilot_tunnel,
    production_site,
    replay,
    reports,
    sacct,
    sharing,
    snapshots,
    tuning,
)
from bench.measure import REFERENCE, in_namespaces


def slurm_policy(_scratch):
    from bench.slurm_fidelity import speed, waits

    waits()
    speed()


def likely_starts(scratch):
    from bench.likely_starts import likely_starts

    likely_starts(scratch)


def learning(scratch):
    from bench.later_halves import later_halves, learning_speed
    from bench.slurm_fidelity import changes
    from bench.unstated_sites import what_ifs

    learning_speed(scratch)
    what_ifs(scratch)
    changes()
    later_halves(scratch)


def hub_limit(scratch):
    in_namespaces("bench.hub_limit", scratch)


def pilot_rules(_scratch):
    from bench.pilots import rules

    rules()


# A command's peak memory starts at that of this process, so those that import Polars come last.
USUAL = (replay.traces, replay.small, replay.generated, reports.html, sharing.fair_share, sharing.classes)
LIVE = (
    dispatch.queue,
    functions.functions,
    pilot_throughput.through_pilots,
    pilot_tunnel.through_tunnel,
    pilot_tunnel.many_pilots,
    hub_limit,
    live_slurm.showbf,
    snapshots.saved_snapshots,
    glue.glue,
)
SITE = (production_site.site, production_site.backlogs, production_site.site_month, production_site.site_plan)
SLOW = (replay.ricc_conservative, sharing.wide_jobs_in_classes)
HISTORIES = (sacct.sacct, histories.condor_history, histories.inferring)
BENCHMARKS = {
    each.__name__: each
    for each in (
        *USUAL,
        *LIVE,
        *SITE,
        *SLOW,
        *HISTORIES,
        comparing.comparing,
        reports.stats,
        tuning.tuning,
        sharing.one_pass,
        replay.library,
        pilot_rules,
        slurm_policy,
        likely_starts,
        learning,
    )
}

if not slotwise.COMPILED:
    sys.exit("The engine is not compiled: run `make build`.")
if not REFERENCE.exists():
    sys.exit(f"The real traces are not in {REFERENCE}: set SLOTWISE_SHARED.")
if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"No benchmark {min(unknown)}. There are: {' '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as scratch:
        BENCHMARKS[name](Path(scratch))
