"""Words an answer as Maui's `showbf` does, line by line. Scripts parse these lines, blank ones included."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Final

from slotwise.advice.outlook import date_of
from slotwise.advice.showbf import EVERY_PARTITION, EVERYONE, Backfill
from slotwise.advice.windows import Window
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import machine_of
from slotwise.model.resources import GPUS

if TYPE_CHECKING:
    from slotwise.advice.node_offers import NodeOffer

UNCERTAIN: Final = " (uncertain)"

_INFINITY: Final = 100 * 86_400
_NO_LIMIT: Final = 100_000_000
_ROW: Final = "{:>20} {:>5} {:>6} {:>7} {:>7} {:>16}"
_HEADER: Final = ("HostName", "Procs", "Memory", "Disk", "Swap", "Time Available", "GPUs")
_RULES: Final = tuple("-" * width for width in (10, 5, 6, 7, 7, 14, 4))


def window_lines(answer: Backfill, verbose: bool = False, node_centric: bool = False) -> Iterator[str]:
    unit = "node" if node_centric or answer.snapshot.node_centric else "proc"
    yield from (_heading(answer), "")
    for partition, group in groupby(answer.windows, lambda window: window.partition):
        if answer.partition or len(answer.snapshot.cluster.partitions) > 1:
            yield from ("", f"partition {answer.partition or partition}:")
        longest = {each.nodes if unit == "node" else (each.cpus, each.gpus): each for each in group}
        yield from (_window_line(each, unit) for each in longest.values())
    if verbose:
        yield from ("", "", *_reasons(answer))
    if not answer.windows:
        yield f"no {unit}s available"
    yield from (*_hidden(answer), "", "", "")


def table_lines(answer: Backfill) -> Iterator[str]:
    """As in Maui, memory per cpu picks the nodes with room for one such task, and all their cpus count."""
    query = answer.query
    query = replace(query, memory_per_cpu=0, memory_per_node=max(query.memory_per_cpu, query.memory_per_node))
    row = _ROW + (" {:>5}" if answer.snapshot.cluster.total(GPUS) else "")
    yield from (row.format(*_HEADER), row.format(*_RULES))
    for node in answer.offers(query):
        if node.steps:
            yield ""
        for step in reversed(node.steps):
            mark = "" if answer.is_certain(node.name, step.seconds) else UNCERTAIN
            sizes = (step.cpus, step.memory, step.disk, step.swap)
            yield row.format(node.name, *sizes, maui_duration(step.seconds), step.gpus) + mark
    yield from (*_hidden(answer), "")


def maui_duration(seconds: int | None) -> str:
    if seconds is None or seconds >= _INFINITY:
        return "INFINITY"
    days, hours, tail = seconds // 86_400, seconds // 3600 % 24, f"{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{days}:{hours:02}:{tail}" if days else f"{hours or '00'}:{tail}"


def _heading(answer: Backfill) -> str:
    snapshot, owner = answer.snapshot, answer.owner
    user, group = (EVERYONE if name == ANYONE else name for name in (owner.user, owner.group))
    date = date_of(snapshot, snapshot.time).ctime()[:19]
    partition = answer.partition or EVERY_PARTITION
    return f"backfill window (user: '{user}' group: '{group}' partition: {partition}) {date}"


def _window_line(window: Window, unit: str) -> str:
    count = window.nodes if unit == "node" else window.cpus
    line = f"{count:3} {unit}{'s' * (count > 1)} available {_span(window.seconds, width=13)}"
    gpus = f" ({window.gpus} gpu{'s' * (window.gpus > 1)})" if window.gpus else ""
    return line + gpus + ("" if window.certain else UNCERTAIN)


def _span(seconds: int | None, width: int = 0) -> str:
    if seconds is None or seconds >= _NO_LIMIT:
        return "with no timelimit"
    return f"for {maui_duration(seconds).rjust(width)}"


def _hidden(answer: Backfill) -> list[str]:
    return ["", *(f"hidden: {what}" for what in answer.hidden)] if answer.hidden else []


def _reasons(answer: Backfill) -> Iterator[str]:
    """A node outside the partition that was asked for tells its state first."""
    cluster = answer.snapshot.cluster
    states = {node.name: node.state or "Down" for node in cluster.nodes if not node.available}
    anywhere = answer.offers(replace(answer.query, partition="")) if answer.query.partition else answer.nodes
    for node, elsewhere in zip(answer.nodes, anywhere, strict=True):
        if elsewhere.cause == "busy" or node.cause in ("busy", "down"):
            reason = f"is unavailable (state '{states.get(node.name, 'Busy')}')"
        elif node.cause == "partition":
            names = {node.name, machine_of(node.name)}
            homes = ",".join(each.name for each in cluster.partitions if not names.isdisjoint(each.nodes))
            reason = f"is unavailable (partition '{homes or '[NONE]'}')"
        else:
            is_doubtful = node.steps and not answer.is_certain(node.name, node.steps[0].seconds)
            reason = _reason(node) + (UNCERTAIN if is_doubtful else "")
        yield f"node {node.name} {reason}"


def _reason(node: "NodeOffer") -> str:
    if node.cause in ("plan", "reservation") and node.blocked_in:
        return f"is blocked by reservation {node.blocker} in {maui_duration(node.blocked_in)}"
    if node.cause == "reservation" and not node.steps:
        return "does not meet requirements (ReserveTime)"
    return f"is available {_span(node.steps[0].seconds)}" if node.steps else node.reason
