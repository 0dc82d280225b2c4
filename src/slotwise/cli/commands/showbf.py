"""`slotwise showbf`, which is also installed as `showbf`"""

from typing import Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.terminal import printable, report_stream, show_json, show_text, warn
from slotwise.common.units import duration


@click.command()
@click.option("-A", "--all", "everyone", is_flag=True, help="Ask for any user, group and account.")
@click.option("-u", "--user", metavar="NAME", help="Ask for this user, not for you.")
@click.option("-g", "--group", metavar="NAME", help="Ask for this group.")
@click.option("-a", "--account", metavar="NAME", help="Ask for this account.")
@click.option("-c", "--class", "job_class", metavar="NAME", help="Ask for this class.")
@click.option("-q", "--qos", metavar="NAME", help="Ask for this QOS.")
@click.option("-p", "--partition", metavar="NAME", help="Only this partition.")
@click.option("-d", "--duration", metavar="TIME", help="At least this long: [[[DD:]HH:]MM:]SS, 30m or 2h.")
@click.option("-n", "--nodes", metavar="N", help="At least this many nodes.")
@click.option("-r", "--cpus", metavar="N", help="At least this many processors.")
@click.option("-f", "--features", metavar="A:B", help="Only nodes with all these features.")
@click.option("-m", "--node-memory", metavar="[>=|=]SIZE", help="Only nodes built with this much memory.")
@click.option("-M", "--memory-per-cpu", metavar="SIZE", help="Each processor needs this much memory.")
@click.option("--memory", metavar="SIZE", help="Each node must have this much memory free.")
@click.option("-G", "--gpus", metavar="N", help="Each node must have this many GPUs free.")
@click.option("-N", "--node-centric", is_flag=True, help="Count nodes, not processors.")
@click.option("-S", "--smp", "table", is_flag=True, help="A table of what is free on each node.")
@click.option("-v", "--verbose", is_flag=True, help="Add a line for each node, with a reason.")
@options.source
@options.json
def showbf(json: bool, table: bool, verbose: bool, node_centric: bool, **arguments: Any) -> None:
    """Show how wide and how long a job could be and still start now.

    The flags and the text are those of Maui's showbf. Each line includes the nodes of those below it.

    \b
    Examples:
      showbf
      showbf -p batch -d 2h -M 4G
      showbf --gpus 2 -S
      showbf --from trace.swf --at 30d --json
    """
    from slotwise.advice.showbf_text import table_lines, window_lines

    answer = slotwise.showbf(**{name: value for name, value in arguments.items() if value is not None})
    if answer.age is not None:
        warn(f"note: This snapshot is {duration(max(0, answer.age))} old, and the answer is as of then.")
    if json:
        show_json(answer.to_dict(nodes=table or verbose))
        return
    lines = table_lines(answer) if table else window_lines(answer, verbose, node_centric)
    text = "".join(printable(line) + "\n" for line in lines)
    for notice in answer.notices:
        warn(f"note: {notice}")
    if table or not (answer.windows and report_stream().isatty()):
        show_text(text)
        return
    from slotwise.cli.hole import add_holes
    from slotwise.cli.page import Page

    show_text(text.rstrip() + "\n\n")
    page = Page()
    add_holes(page, answer)
    page.show()
