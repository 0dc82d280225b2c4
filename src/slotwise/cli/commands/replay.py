"""`slotwise replay`"""

from pathlib import Path
from typing import Annotated

import typer

import slotwise
from slotwise.cli import options, summary
from slotwise.cli.page import Page
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json

OptionalHistory = Annotated[
    Path | None,
    typer.Argument(metavar="HISTORY", help=f"{options.HISTORY_HELP} Without one, a generated example."),
]
Policy = Annotated[
    str | None,
    typer.Option("--policy", metavar="NAME", help="fcfs, easy (the default) or conservative."),
]


def replay(
    history: OptionalHistory = None,
    cluster: options.Cluster = None,
    procs: options.Procs = None,
    policy: Policy = None,
    settings: options.Settings = None,
    jobs_out: options.JobsOut = None,
    json: options.Json = False,
) -> None:
    """Schedule a history again, and say what users would have waited.

    Examples:
      slotwise replay
      slotwise replay trace.swf.gz --policy conservative
      slotwise replay jobs.csv --procs 512 --jobs-out schedule.csv
      slotwise replay workload.trace --cluster slotwise.toml --json
      slotwise replay trace.swf.gz --set policy.reservation_depth=4
    """
    with ProgressBar("Replaying") as bar:
        result = slotwise.replay(
            history,
            cluster=cluster,
            procs=procs,
            policy=policy,
            settings=options.settings_of(settings),
            jobs_out=jobs_out,
            progress=bar.update,
        )
    if json:
        show_json(result.to_dict())
        return
    page = Page()
    summary.add_overview(page, result, f"replayed under the {result.policy_name} policy")
    summary.add_waits(page, result)
    summary.add_account_of_input(page, result)
    page.show()
