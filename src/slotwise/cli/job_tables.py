"""The pages of `status`: a table of jobs, and one job in detail."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from slotwise.cli import job_words as words
from slotwise.cli.page import INDENT, Page
from slotwise.cli.terminal import printable
from slotwise.common import units
from slotwise.common.text import counted

if TYPE_CHECKING:
    from slotwise.queue.requests import Attempt, Job, Listing

COLORS: Final = {"running": "cyan", "done": "green", "failed": "red", "held": "yellow"}
LEAST_ROOM: Final = 40


def add_listing(page: Page, listing: "Listing") -> None:
    jobs = sorted(listing.jobs, key=lambda job: job.end is None)
    if not jobs:
        page.paragraph("There are no jobs. To start one: slotwise submit -- COMMAND")
        return
    columns = _columns(jobs)
    room = (
        page.width - sum(max(map(len, (name, *cells))) + 2 for name, cells in columns.items()) - len(INDENT)
    )
    columns["job"] = [_summary(job, max(room, LEAST_ROOM)) for job in jobs]
    left = [place for place, name in enumerate(columns) if name not in ("id", "tasks", "time")]
    page.table(list(columns), zip(*columns.values(), strict=True), left=left, colors=COLORS)
    if listing.left_out:
        page.gap()
        page.paragraph(f"{counted(listing.left_out, 'more job')}; --all lists them.", INDENT)


def add_job(page: Page, job: "Job", attempts: Sequence["Attempt"], is_cut: bool) -> None:
    page.heading(f"Job {job.id}: {job.state}" + (f" ({job.reason})" if job.reason else ""))
    facts = {
        "name": "" if words.is_unnamed(job) else job.name,
        "command": shlex.join(job.command),
        "directory": job.directory,
        "user": job.user,
        "class": job.job_class,
        "needs": _needs(job) + (" for each task" if job.array else ""),
        "tasks": job.array and f"{words.shortened(job.array, 40)}: {words.counts([job])}",
        "submitted": words.moment(job.submit),
        "started": job.start and words.moment(job.start) + (f", {words.elapsed(job)} ago" * (not job.end)),
        "ended": job.end and words.moment(job.end) + (f", after {words.elapsed(job)}" * bool(job.start)),
    }
    page.verbatim(f"{INDENT}{name:9}  {value}" for name, value in facts.items() if value)
    attempts = sorted(attempts, key=lambda each: (each.task, each.attempt))
    if attempts:
        page.gap()
        rows = (_attempt_row(each, bool(job.array)) for each in attempts)
        page.table(("id", "attempt", "started", "time", "outcome"), rows, left=(0, 2, 4), colors=COLORS)
    if is_cut:
        page.paragraph("There are more, which --all lists.", INDENT)
    if job.failed and job.directory:
        page.gap()
        first = next((each for each in attempts if each.outcome != "done"), None)
        named = words.task_id(first, bool(job.array)) if first else job.id
        page.verbatim([f"{INDENT}Output: slotwise logs {named}    Run again: slotwise retry {job.id}"])


def _columns(jobs: list["Job"]) -> dict[str, list[str]]:
    """One that would say the same of every job is left out."""
    columns = {
        "id": [str(job.id) for job in jobs],
        "user": [job.user for job in jobs],
        "class": [job.job_class for job in jobs],
        "state": [str(job.state) for job in jobs],
        "tasks": [f"{job.done:,}/{job.tasks:,}" if job.array else "" for job in jobs],
        "time": [words.elapsed(job) for job in jobs],
        "needs": [_needs(job, is_brief=True) for job in jobs],
    }
    alike = {name for name in ("user", "class") if len(set(columns[name])) == 1}
    return {name: cells for name, cells in columns.items() if any(cells) and name not in alike}


def _summary(job: "Job", room: int) -> str:
    """Its title and a remark, cut to fit."""
    title, remark = printable(words.title(job)), printable(_remark(job))
    if not remark:
        return words.shortened(title, room)
    title = words.shortened(title, max(room - len(remark) - 3, room // 3))
    return f"{title} ({words.shortened(remark, room - len(title) - 3)})"


def _remark(job: "Job") -> str:
    tally = words.counts([job], ("running", "failed", "cancelled")) if job.array else ""
    return "; ".join(filter(None, (tally, job.reason if job.reason != job.state else "")))


def _needs(job: "Job", is_brief: bool = False) -> str:
    parts = (
        (job.cpus > 1 or not is_brief) and counted(job.cpus, "cpu"),
        job.memory_mb and units.size(job.memory_mb),
        job.gpus and counted(job.gpus, "GPU"),
        not is_brief and job.limit and f"up to {units.duration(job.limit)}",
    )
    return ", ".join(map(str, filter(None, parts)))


def _attempt_row(attempt: "Attempt", is_array: bool) -> tuple[str, ...]:
    when = (words.moment(attempt.start), words.elapsed(attempt))
    return words.task_id(attempt, is_array), str(attempt.attempt), *when, words.ending(attempt)
