"""The arguments that several commands share."""

import click


def _settings(
    _context: click.Context, _option: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, str]:
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key.strip() and equals):
            raise click.BadParameter(f"{assignment!r} is not KEY=VALUE, such as policy.backfill=best-fit")
        settings[key.strip()] = value.strip()
    return settings


cluster = click.option(
    "--cluster", metavar="FILE", help="The cluster's nodes and policy: slotwise.toml or maui.cfg."
)
procs = click.option("--procs", type=int, metavar="N", help="A machine of one node with N cpus.")
settings = click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_settings,
    help="Override one setting of the cluster file. Repeatable.",
)
jobs_out = click.option("--jobs-out", metavar="FILE", help="Write a row per job to a .csv or .parquet file.")
json = click.option("--json", is_flag=True, help="Print one JSON document instead of the summary.")
