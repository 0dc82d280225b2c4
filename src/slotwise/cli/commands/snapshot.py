"""`slotwise snapshot`"""

from typing import Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.terminal import printable, show_json, show_text, warn
from slotwise.common.text import counted


@click.command()
@click.argument("out")
@options.source
@options.json
def snapshot(json: bool, **arguments: Any) -> None:
    """Save one instant of a cluster, to ask about it later or elsewhere.

    OUT is a JSON file that only you may read. A name that ends in .gz is compressed.

    \b
    Examples:
      slotwise snapshot now.json
      slotwise snapshot now.json --ssh login.example.org
      slotwise snapshot monday.json --from trace.swf --at '1996-10-07 09:00'
      slotwise showbf --from now.json
    """
    taken = slotwise.snapshot(**arguments)
    out, nodes = arguments["out"], len(taken.cluster.nodes)
    running, waiting = len(taken.running), len(taken.waiting)
    notices = [*taken.notices, *(each.what for each in taken.hidden)]
    if json:
        about = {"path": out, "source": taken.source, "time": taken.time}
        show_json(about | {"nodes": nodes, "running": running, "waiting": waiting, "notices": notices})
        return
    for notice in notices:
        warn(f"note: {notice}")
    jobs = f"{counted(running, 'job')} running, {waiting:,} waiting"
    show_text(printable(f"Saved {out} from {taken.source}: {counted(nodes, 'node')}, {jobs}.") + "\n")
