"""`slotwise history`"""

import re
from typing import TYPE_CHECKING

import click

from slotwise.cli.terminal import printable, show_json, show_text
from slotwise.common.text import counted

if TYPE_CHECKING:
    from slotwise import History


@click.command()
@click.argument("out", required=False)
@click.option("--json", is_flag=True, help="Print one JSON document instead of CSV.")
def history(out: str | None, json: bool) -> None:
    """Write the queue's finished tasks as a history, for replay and stats.

    OUT is a .csv or .parquet file. Without one, CSV is printed.

    \b
    Examples:
      slotwise history > jobs.csv
      slotwise history jobs.parquet
      slotwise replay --from queue --policy sjf
    """
    from slotwise.queue.commands import history as queue_history

    if out is not None:
        _save(out, json)
    elif json:
        jobs = queue_history.history().jobs.write_json()  # which escapes only the first 32 controls
        jobs = re.sub("[\x7f-\x9f]", lambda control: f"\\u{ord(control[0]):04x}", jobs)
        show_text(f'{{"jobs": {jobs}}}\n')
    else:
        _print(queue_history.history())


def _save(out: str, json: bool) -> None:
    from slotwise.api.conversion import convert

    result = convert("queue", out)
    if json:
        show_json(result.to_dict())
        return
    lost = f" The format cannot hold: {', '.join(result.lost)}." if result.lost else ""
    show_text(printable(f"Wrote {counted(len(result.history.jobs), 'task')} to {out}.{lost}") + "\n")


def _print(found: "History") -> None:
    from slotwise.formats.table.writers import csv_blocks

    for block in csv_blocks(found):
        show_text("\n".join(map(printable, block.split("\n"))))
