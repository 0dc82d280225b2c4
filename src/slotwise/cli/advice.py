"""The commands that ask about one instant of a cluster: `showbf`, `when`, `why` and `snapshot`."""

from typing import Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import note, page_stream, show, show_json, show_line, show_result, show_text
from slotwise.common.text import counted, printable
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
    \f
    It is also installed as `showbf`. Each line is one job that would start, given running jobs, plans,
    reservations, the partition's rules and your limits. On HTCondor a line is a total for several jobs, and a
    note gives the widest single one. A terminal also gets a picture and `sbatch` flags, for the three widest
    partitions. With no window the text is `no procs available`, and the exit code is 0. A window that
    something hidden could spoil ends in `(uncertain)`.

    - `-A` enters reservations that list anyone, and is held to nobody's limits. `-u` keeps your group.
    - `-c` is the partition on Slurm. `-q` heeds the `QLIST` of a maui.cfg, and `DISPLAYFLAGS NODECENTRIC`
      there implies `-N`.
    - `-m` may also begin with `!=`, `<`, `<=` or `>`. `-S` ignores `-n`, `-r` and your limits.

    It differs from Maui 3.3.1 in these ways:

    - `-m` and `-c` choose nodes, and `-d 30:00` is 30 minutes.
    - A window ends only when a node's free resources shrink, or at a reservation's `MAXTIME`.
    - Each partition has its own windows, and a user is offered no more than their limit.
    - `-S` lists every node for the same question, and `-v` says how long a free node is available.
    - The node-centric form says `no nodes available`. An unknown partition or a wrong flag exits with 2.
    """
    from slotwise.advice.showbf_text import table_lines, window_lines

    answer = slotwise.showbf(**{name: value for name, value in arguments.items() if value is not None})
    if answer.age is not None:
        note(f"This snapshot is {duration(max(0, answer.age))} old, and the answer is as of then.")
    if json:
        show_json(answer.to_dict(nodes=table or verbose))
        return
    lines = table_lines(answer) if table else window_lines(answer, verbose, node_centric)
    text = "".join(printable(line) + "\n" for line in lines)
    for notice in answer.notices:
        note(notice)
    if table or not (answer.windows and page_stream().isatty()):
        show_text(text)
        return
    from slotwise.report.advice import windows_document

    show_text(text.rstrip() + "\n\n")
    show(windows_document(answer))


@click.command()
@click.option(
    "--time", "-t", metavar="DURATION", help="The time limit: 30m, 2h or 01:30:00. Only the queue needs none."
)
@click.option("--nodes", "-N", type=int, metavar="N", help="The default is 1, or all of --nodelist.")
@click.option("--cpus", "-c", type=int, default=1, metavar="N", help="On each node. The default is 1.")
@click.option("--memory", "--mem", metavar="SIZE", help="On each node: 512M or 4G. 0 is all of it.")
@click.option("--gpus", type=int, default=0, metavar="N", help="On each node.")
@click.option("--gpu-memory", metavar="SIZE", help="Of one card that it shares, in the queue.")
@click.option("--partition", "-p", metavar="NAME", help="One, or several with commas.")
@click.option("--nodelist", "-w", metavar="NODES", help="The nodes to use, such as n[01-04].")
@click.option("--features", "-C", multiple=True, metavar="A,B", help="Each node has all of these.")
@click.option("--exclusive", is_flag=True, help="Share no node with another job.")
@click.option("--reservation", metavar="NAME", help="Run inside this reservation.")
@click.option("--user", "-u", metavar="NAME", help="Ask for another user.")
@click.option("--account", "-A", metavar="NAME", help="The job's account.")
@click.option("--qos", "-q", metavar="NAME", help="The job's QOS.")
@click.option("--class", "job_class", metavar="NAME", help="The job's class.")
@options.source
@options.json
def when(json: bool, **arguments: Any) -> None:
    """Say whether a job would start now, or when.

    If not now, it says why, and the smallest change that would start it now. Nothing is submitted.

    \b
    Examples:
      slotwise when --nodes 4 --cpus 32 --time 2h
      slotwise when --gpus 2 --memory 64G --time 30m --partition gpu --ssh login
      slotwise when --gpus 1 --from queue
      slotwise when --cpus 64 --time 1d --from history.swf --at 86400 --json
    \f
    The changes are a shorter time, fewer nodes, cpus or GPUs, less memory, or another partition. The one that
    keeps the most comes first, and if no single one is enough there is one of several things. Times are whole
    minutes, and memory is not cut below a sixteenth. Without `--memory`, the partition's or the queue's
    default applies. With fewer `--nodes` than `--nodelist` has, the job may use any of them. There is no flag
    for licences, so a job that needs one may still wait.

    Dates are in your time zone, or for a replay in the cluster's.
    """
    from slotwise.report.advice import when_document

    show_result(slotwise.when(**arguments), when_document, json)


@click.command()
@click.argument("job")
@options.source
@options.json
def why(json: bool, **arguments: Any) -> None:
    """Say why a job waits, and when it should start.

    JOB is its id. It gives every reason with its numbers, tells "never" from "later", and suggests a fix.

    \b
    Examples:
      slotwise why 4711
      slotwise why 4711_3 --ssh login
      slotwise why 52 --from history.swf --at 86400 --json
    \f
    An array's number stands for its next waiting task, and so does `12_3` while task 3 waits with others.
    Where several schedds have the number, write `SCHEDD#12.0`. For a running job it says where it runs and
    until when. An unknown job exits with 2.
    """
    from slotwise.report.advice import why_document

    show_result(slotwise.why(**arguments), why_document, json)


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
    \f
    `--json` prints the `path`, the `source`, the `time`, the counts of `nodes` and of `running` and `waiting`
    jobs, and `notices`.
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
        note(notice)
    jobs = f"{counted(running, 'job')} running, {waiting:,} waiting"
    show_line(f"Saved {out} from {taken.source}: {counted(nodes, 'node')}, {jobs}.")
