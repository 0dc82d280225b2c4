"""The screen of `status --watch`: the machine, asked for against used, and the jobs that fit below it."""

import time
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from slotwise.common import units
from slotwise.common.text import counted, printable
from slotwise.model.resources import CPUS, MEMORY
from slotwise.queue.overview import CardState, Overview
from slotwise.queue.requests import Job
from slotwise.report.document import Cell, Column, Document, Gap, Table, Verbatim
from slotwise.report.jobs import (
    brief_size,
    gpus_of,
    job_columns,
    job_table,
    shortened,
    used_of_cpus,
    used_of_size,
)

BLOCKS, PLAIN_BLOCKS = "█▒▓·", "#=!."
"""Of a bar: used, asked for and not used, used and not asked for, and free."""
_MOST_NOTICES: Final = 3
_FEWEST_ROWS: Final = 2


class Screen(NamedTuple):
    width: int
    height: int
    blocks: str = BLOCKS


def overview_document(view: Overview, starts: Mapping[int, int], screen: Screen, alarm: str = "") -> Document:
    """It has no more lines or columns than the screen. `starts` are the likely ones, by job."""
    notices = [alarm] * bool(alarm) + view.notices
    notices = notices[: min(_MOST_NOTICES, screen.height // 8 + 1)]
    machine = _machine(view, screen)
    yield Verbatim(shortened(printable(line), screen.width - 2) for line in (_headline(view), *notices))
    left = screen.height - 1 - len(notices)
    if machine.rows and left > len(machine.rows) + 1:
        yield from (Gap(), machine)
        left -= len(machine.rows) + 2
    running, waiting, ended = _rows_for([len(view.running), len(view.waiting), len(view.ended)], left)
    if running:
        yield from (
            Gap(),
            _titled(_running(view, running, screen.width), "running", running, view.running_jobs),
        )
    if waiting:
        jobs = sorted(
            view.waiting, key=lambda job: (starts.get(job.id, float("inf")), job.state != "waiting")
        )
        table = _waiting(jobs[:waiting], starts, screen.width, notices)
        yield from (Gap(), _titled(table, "waiting", waiting, view.waiting_jobs))
    if ended:
        jobs = view.ended[:ended]
        yield from (
            Gap(),
            _titled(job_table(jobs, _without(job_columns(jobs), "prio"), screen.width), "ended", 0, 0),
        )


def _headline(view: Overview) -> str:
    waiting = f"{view.waiting_tasks:,}{'+' * (not view.is_counted_in_full)} waiting"
    pilots = f", {counted(view.pilots, 'pilot')}" * bool(view.pilots)
    tasks = f"{counted(view.running_tasks, 'task')} running, {waiting}{pilots}"
    return "   ".join(filter(None, (time.strftime("%H:%M:%S"), shortened(view.host, 20), tasks, "q leaves")))


def _rows_for(wanted: list[int], lines: int) -> list[int]:
    """Running and waiting jobs take lines in turn, and ended ones what is left. A table takes two more."""
    rows = [0] * len(wanted)
    for kinds in ((0, 1), (2,)):
        while turn := [k for k in kinds if rows[k] < wanted[k] and lines >= (1 if rows[k] else 3)]:
            kind = min(turn, key=rows.__getitem__)
            lines -= 1 if rows[kind] else 3
            rows[kind] += 1
    return rows


def _titled(table: Table, title: str, shown: int, total: int) -> Table:
    """The last column's heading says which jobs they are, which saves a line."""
    name = f"{title} +{total - shown:,}" if shown < total else title
    return table._replace(header=[*table.header[:-1], Column(name, "left")])


def _without(columns: dict[str, list[str]], *names: str) -> dict[str, list[str]]:
    return {name: cells for name, cells in columns.items() if name not in names}


def _running(view: Overview, rows: int, width: int) -> Table:
    """Its figures are of all a job's running tasks together."""
    pairs = view.running[:rows]
    jobs = [job for job, _ in pairs]
    columns = _without(job_columns(jobs), "prio", "state") | {
        "cpus": [used_of_cpus(use.cpus, job.cpus * job.running) for job, use in pairs],
        "memory": [used_of_size(use.memory, job.memory_mb * job.running) for job, use in pairs],
        "GPUs": [gpus_of(job, with_share=False) for job in jobs],
        "GPU memory": [used_of_size(use.gpu_memory, job.gpu_memory_mb * job.running) for job, use in pairs],
        "limit": [units.duration(job.limit) if job.limit else "" for job in jobs],
    }
    return job_table(jobs, columns, width)


def _waiting(jobs: Sequence[Job], starts: Mapping[int, int], width: int, notices: list[str]) -> Table:
    now = time.time()
    columns = _without(job_columns(jobs), "state", "time") | {
        "waited": [units.duration(max(now - job.submit, 0)) for job in jobs],
        "starts": [_start(job, starts.get(job.id), now) for job in jobs],
    }
    return job_table(jobs, columns, width, notices)


def _start(job: Job, start: int | None, now: float) -> str:
    if job.state != "waiting":
        return job.state
    if start is None:
        return units.UNKNOWN
    return "soon" if start < now + 5 else f"in ~{units.brief_duration(start - now)}"


def _machine(view: Overview, screen: Screen) -> Table:
    """Cards that do not fit in a third of the screen are summed up in a line."""
    bar = _Bar(screen.blocks, min(max(screen.width // 5, 8), 40))
    rows: list[list[str | Cell]] = []
    if cpus := view.resources.get(CPUS):
        used, asked = view.used.cpus, view.asked[CPUS]
        figure = units.UNKNOWN if used is None else f"{used:.1f}"
        rows.append(["cpus", bar.of(used, asked, cpus), figure, str(asked), str(cpus), "", ""])
    if memory := view.resources.get(MEMORY):
        used, asked = view.used.memory, view.asked[MEMORY]
        rows.append(["memory", bar.of(used, asked, memory), *map(_size, (used, asked, memory)), "", ""])
    most = max(screen.height // 3, _FEWEST_ROWS)
    shown = view.cards if len(view.cards) <= most else view.cards[: most - 1]
    room = screen.width - bar.width - 43
    rows += [_card(card, bar, room) for card in shown]
    if rest := view.cards[len(shown) :]:
        held = sum(bool(card.holders or card.outsiders) for card in rest)
        rows.append([f"{len(rest)} more", *[""] * 5, shortened(f"{held} in use", room)])
    header: list[str | Column] = [
        "",
        Column("", "left"),
        "used",
        "asked",
        "of",
        "busy",
        Column("held by", "left"),
    ]
    width = 5 if not view.cards else len(header) - (room < len("held by"))
    return Table(header[:width], [row[:width] for row in rows])


def _card(card: CardState, bar: "_Bar", room: int) -> list[str | Cell]:
    asked = "all" if card.asked is None else _size(card.asked)
    picture = (
        bar.of(card.used, card.total if card.asked is None else card.asked, card.total) if card.total else ""
    )
    holders = [f"{job} {user}" for job, user in card.holders]
    holders += [f"pid {pid} (outside)" for pid, _ in card.outsiders]
    said = ", ".join(holders) or ("takes no job now" if card.is_closed else "")
    who = Cell(shortened(printable(said), room), tone="warning" if card.outsiders or card.is_closed else "")
    busy = "" if card.busy is None else f"{card.busy}%"
    return [f"GPU {shortened(card.label, 4)}", picture, _size(card.used), asked, _size(card.total), busy, who]


def _size(megabytes: int | None) -> str:
    return units.UNKNOWN if megabytes is None else brief_size(megabytes) if megabytes else "0"


class _Bar(NamedTuple):
    blocks: str
    width: int

    def of(self, used: float | None, asked: float, total: float) -> Cell:
        in_use, wanted = (
            min(round(self.width * amount / total), self.width) for amount in (used or 0, asked)
        )
        lengths = (min(in_use, wanted), wanted - in_use, in_use - wanted, self.width - max(in_use, wanted))
        return Cell(
            "".join(block * length for block, length in zip(self.blocks, lengths, strict=True)), tone="accent"
        )
