"""What `explain` returns, its form in JSON, and its report."""

from dataclasses import dataclass
from typing import Any, Final

import polars as pl

from slotwise.common import units
from slotwise.common.text import counted
from slotwise.model.cluster import Cluster
from slotwise.report.document import (
    HTML,
    TERMINAL,
    Cell,
    Chart,
    Document,
    Gap,
    Only,
    Paragraph,
    Section,
    Table,
    Title,
)
from slotwise.report.replay import input_section
from slotwise.report.results import LearnedRules, Result, machine_of, source_name
from slotwise.report.rules import learned_section
from slotwise.report.tables import NAMES_IN_HTML, NAMES_IN_TERMINAL, name_cell

ROWS_IN_JSON: Final = 1000
MONTHS_IN_TERMINAL, MONTHS_IN_HTML = 36, 240
WORTH_A_COLUMN: Final = 0.005

_CAUSES: Final = {
    "capacity": ("lack of room", "room"),
    "priority": ("others' priority and reservations", "priority"),
    "limit": ("a limit", "limit"),
    "chain": ("the user's own earlier job", "own job"),
    "outage": ("outages and maintenance", "outage"),
    "closed_hours": ("closed hours", "closed"),
    "hold": ("holds", "hold"),
    "delay": ("the scheduler's delay", "delay"),
    "unexplained": ("no cause that was found", "unknown"),
}
"""Each in a sentence, and as a column's heading."""


@dataclass(frozen=True)
class Explanation(Result):
    """Where a history's real waiting went. All amounts are seconds."""

    cluster: Cluster
    """The cluster on which the rules were learned."""
    jobs: int
    """The jobs that started."""
    waiting: dict[str, int]
    """The waiting by cause, which adds up to all of it. Where several apply, an outage counts first, then
    closed hours or a limit, then a chain or a hold, and then lack of room.

    - `capacity` is for room.
    - `priority` is with room, which was kept for a job ahead or by a reservation.
    - `limit` is at a limit of its user, account or the like.
    - `chain` is for the end of an earlier job of its user.
    - `outage` is for the end of an outage, or because it would have run into one.
    - `closed_hours` is for a time of the week at which it may start.
    - `hold` is until a moment at which nothing else happened.
    - `delay` is for the scheduler's next pass, or a prolog.
    - `unexplained` is with room, and for no cause that was found.
    """
    lacking: dict[str, int]
    """The waiting for `capacity`, by what lacked: a device, or else cpus, or else what ruled out the nodes.
    """
    curable: int
    """The waiting that more nodes might have shortened: `capacity`, `priority`, `unexplained` and partial
    outages.
    """
    by_partition: pl.DataFrame
    """A row for each `partition`, with a column for each cause and their `total`."""
    by_user: pl.DataFrame
    """The same for each `user`."""
    by_month: pl.DataFrame
    """The same for each `month`, in which the jobs became eligible."""
    learned: LearnedRules
    """What was learned."""

    @property
    def total(self) -> int:
        """All the waiting."""
        return sum(self.waiting.values())

    @property
    def rules(self) -> tuple[Any, ...]:
        return self.learned.rules

    @property
    def headline(self) -> str:
        if not self.total:
            return "No job waited."
        percent = -(-100 * self.curable // self.total)
        share = {0: "none", 100: "all or nearly all"}.get(percent, f"at most {percent}%")
        return f"More nodes could have helped with {share} of the waiting."

    @property
    def answer(self) -> str:
        """The answer, in sentences."""
        if not self.total:
            return self.headline
        cause = max(self.waiting, key=self.waiting.__getitem__)
        largest = f"The largest part, {self.waiting[cause] / self.total:.0%}, went to {_CAUSES[cause][0]}."
        share = self.waiting["unexplained"] / self.total
        rest = (
            [f"No cause was found for {share:.0%}."]
            if cause != "unexplained" and share >= WORTH_A_COLUMN
            else []
        )
        if cause == "unexplained":
            largest = f"No cause was found for the largest part, {share:.0%}."
        return " ".join([self.headline, largest, *rest, *self.learned.doubts])

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        What was learned is under those of [LearnedRules](json.md#learnedrules).

        - `machine`: The cluster's `nodes`, `cpus`, `memory_mb` and `gpus`.
        - `by_partition`, `by_user`, `by_month`: Up to {ROWS_IN_JSON} rows, each for a `partition`, a `user`
          or the `month` in which jobs became eligible. A row has a key for each cause, and their `total`.
        """
        frames = {"by_partition": self.by_partition, "by_user": self.by_user, "by_month": self.by_month}
        return {
            **super().to_dict(),
            "answer": self.answer,
            "machine": machine_of(self.cluster),
            "jobs": self.jobs,
            "total": self.total,
            "waiting": self.waiting,
            "lacking": self.lacking,
            "curable": self.curable,
            **{name: frame.head(ROWS_IN_JSON).to_dicts() for name, frame in frames.items()},
            **self.learned.to_dict(),
        }


def explanation_document(result: Explanation) -> Document:
    scope = f"{counted(result.jobs, 'job')} on {units.machine(machine_of(result.cluster))}"
    scope += f" waited {units.duration(result.total / max(1, result.jobs))} on average"
    yield Title("explain", source_name(result), "where the waiting went", scope, result.headline)
    yield Only(TERMINAL, [Paragraph(result.answer, indent=0), Gap(), Paragraph(f"{scope}.", indent=0), Gap()])
    if rest := result.answer.removeprefix(result.headline).strip():
        yield Only(HTML, [Paragraph(rest, indent=0)])
    if result.total:
        yield _causes(result)
        yield Only(HTML, [_chart(result)])
        yield Section("By partition, user and month", _by_name(result))
    yield learned_section(result.learned, has_evidence=True)
    yield input_section(result)


def _causes(result: Explanation) -> Table:
    def row(name: str, seconds: int) -> list[str | Cell]:
        share = seconds / result.total
        return [name, Cell(units.percent(share), bar=share), units.duration(seconds / result.jobs)]

    rows = []
    for cause, seconds in result.waiting.items():
        if seconds or cause in ("capacity", "unexplained"):
            rows.append(row("unexplained" if cause == "unexplained" else _CAUSES[cause][0], seconds))
        if cause == "capacity":
            rows += [row(f"  of {resource}", seconds) for resource, seconds in result.lacking.items()]
    return Table(["cause", "of all waiting", "for the mean job"], rows)


def _shown_causes(result: Explanation) -> list[str]:
    return [cause for cause, seconds in result.waiting.items() if seconds >= WORTH_A_COLUMN * result.total]


def _chart(result: Explanation) -> Chart:
    months = result.by_month.head(MONTHS_IN_HTML)
    parts = [
        {"name": _CAUSES[cause][0], "colour": place, "hours": (months[cause] / 3600).round(2).to_list()}
        for place, cause in enumerate(result.waiting)
        if result.waiting[cause]
    ]
    data = {"months": months["month"].to_list(), "parts": parts}
    return Chart("causes", "Each month's waiting, by its cause", data)


def _by_name(result: Explanation) -> Document:
    causes = _shown_causes(result)
    for frame in (result.by_partition, result.by_user, result.by_month):
        kind = frame.columns[0]
        if len(frame) < 2:
            continue
        in_terminal, in_html = (
            (MONTHS_IN_TERMINAL, MONTHS_IN_HTML) if kind == "month" else (NAMES_IN_TERMINAL, NAMES_IN_HTML)
        )
        rows: list[list[str | Cell]] = [
            [
                name_cell(row[kind]),
                units.brief_percent(row["total"] / result.total),
                *(_share(row[cause] / max(1, row["total"])) for cause in causes),
            ]
            for row in frame.head(in_html).to_dicts()
        ]
        header = [kind, "of all", *(_CAUSES[cause][1] for cause in causes)]
        rest = "more" if kind == "month" else "that waited less"
        yield Table(
            header,
            rows,
            f"Waiting by {kind}",
            terminal_rows=in_terminal,
            left_out=len(frame) - len(rows),
            rest=rest,
        )


def _share(share: float) -> Cell:
    return Cell(units.brief_percent(share) if share else "", heat=share)
