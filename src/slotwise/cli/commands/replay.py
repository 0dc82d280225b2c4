"""`slotwise replay`"""

from typing import Any

import click

import slotwise
from slotwise.cli import options, summary
from slotwise.cli.page import Page
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json


@click.command()
@click.argument("history", required=False)
@options.history_source
@options.since
@options.cluster
@options.accounting
@options.procs
@options.classes
@options.policy
@options.settings
@options.jobs_out
@options.report
@options.json
def replay(history: str | None, source: str | None, json: bool, **arguments: Any) -> None:
    """Schedule a history again, and say what users would have waited.

    HISTORY is the output of sacct or condor_history, a jobcomp log, or an
    SWF, Maui, CSV or Parquet file. It may be gzipped.
    Without one, a generated example is replayed.

    \b
    Examples:
      slotwise replay
      slotwise replay trace.swf.gz --policy conservative
      slotwise replay trace.swf.gz --report replay.html
      slotwise replay --from slurm --since 90d
      slotwise replay --from queue --cluster new.toml
      slotwise replay jobs.csv --procs 512 --jobs-out schedule.csv
      slotwise replay workload.trace --cluster slotwise.toml --json
      slotwise replay sacct.txt --cluster slurm.conf --set nodes.batch=+20
      slotwise replay workload.trace --cluster maui.cfg --set BACKFILLPOLICY=BESTFIT
      slotwise replay jobs.csv --cluster slotwise.toml --classes ducc.classes
      slotwise replay trace.swf.gz --policy fair-share --set limits.user.jobs=20
      slotwise replay trace.swf.gz --set policy.reservation_depth=4
    """
    arguments["history"] = options.one_history(history, source)
    with ProgressBar("Replaying") as bar:
        result = slotwise.replay(**arguments, progress=bar.update, hosts=arguments["jobs_out"] is not None)
    if json:
        show_json(result.to_dict())
        return
    page = Page()
    summary.add_overview(page, result, f"replayed under {result.policy_words}")
    summary.add_trust(page, result.trust)
    summary.add_classes(page, result)
    summary.add_waits(page, result)
    summary.add_ignored(page, result)
    summary.add_account_of_input(page, result)
    page.show()
