"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Final

import typer

from slotwise.errors import InputError

HISTORY_HELP: Final = "An SWF, Maui, CSV or Parquet file, which may be gzipped."

History = Annotated[Path, typer.Argument(metavar="HISTORY", help=HISTORY_HELP, show_default=False)]
Cluster = Annotated[
    Path | None,
    typer.Option("--cluster", metavar="FILE", help="The cluster's nodes and policy, as in slotwise.toml."),
]
Procs = Annotated[
    int | None,
    typer.Option("--procs", metavar="N", help="A machine of one node with N cpus, not the history's own."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one setting of the cluster file. Repeatable."),
]
JobsOut = Annotated[
    Path | None,
    typer.Option("--jobs-out", metavar="FILE", help="Write a row per job to a .csv or .parquet file."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of the summary.")]


def settings_of(assignments: list[str] | None) -> dict[str, str]:
    settings = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not (key.strip() and equals):
            raise InputError(f"--set takes KEY=VALUE, such as policy.backfill=best-fit, not {assignment!r}")
        settings[key.strip()] = value.strip()
    return settings
