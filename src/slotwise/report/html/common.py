"""What all reports share: their scope, how far to trust them, the account of their input, and writing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path, PurePath
from typing import Final

import slotwise
from slotwise.common import units
from slotwise.common.files import StrPath, open_output
from slotwise.common.text import counted
from slotwise.formats.ignored import Ignored
from slotwise.report.blocks import Block, Callout, Items, Report, Section, Text, Tone
from slotwise.report.clock import Clock
from slotwise.report.load import Run
from slotwise.report.rendering import render
from slotwise.report.results import Measured, Replay, Result
from slotwise.simulator.trust import Level, Trust

MOST_LINES: Final = 100
LONGEST_LINE: Final = 1000

_TONES: Final[dict[Level, Tone]] = {"good": "good", "fair": "doubt", "poor": "bad"}
_FOLDERS: Final = r"(?:~|\.\.?)?(?:/[^\s/]+)+/"


class Discretion:
    """Cuts the paths in a text down to their last parts, since a report leaves the machine."""

    def __init__(self, *inputs: object) -> None:
        """The folders of the `inputs` are known even if they are relative, or have spaces."""
        names = (getattr(each, "source", each) for each in inputs)
        paths = [Path(name) for name in names if isinstance(name, str | PathLike)]
        folders = {str(each.parent) for path in paths for each in (path, path.absolute()) if each.parent.name}
        known = [
            rf"(?:\./)?{re.escape(each)}/(?:[^\s/]+/)*" for each in sorted(folders, key=len, reverse=True)
        ]
        self._folders = re.compile(rf"(?<![\w/.])(?:{'|'.join([*known, _FOLDERS])})")

    def __call__(self, text: str) -> str:
        return self._folders.sub("", text)


def write(report: Report, path: StrPath) -> None:
    page = render(report, slotwise.__version__)
    with open_output(path) as file:
        file.write(page)


def title_of(result: Result) -> str:
    return PurePath(result.history.source).name or "history"


def run_of(name: str, result: Replay, is_reference: bool = False) -> Run:
    return Run(name, result.jobs, result.cluster, is_reference, result.by_class, result.preemptions)


def clock_of(result: Measured, runs: Iterable[Run]) -> Clock:
    zone = (result.cluster.timezone if result.cluster else None) or result.history.timezone
    return Clock.spanning((run.jobs for run in runs), result.history.epoch, zone)


def scope_of(result: Measured) -> str:
    clock = clock_of(result, [Run("", result.jobs, None)])
    period = f"over {units.duration(clock.span)}"
    if clock.began:
        days = dict.fromkeys(map(_day, (clock.began, clock.began + timedelta(seconds=clock.span))))
        period += f" ({' to '.join(days)})"
    left_out = sum(records.count for records in result.skipped.values())
    skipped = f"; {left_out:,} skipped" if left_out else ""
    return f"{counted(result.summary.jobs, 'job')} {period} on {units.machine(result.machine)}{skipped}"


def _day(time: datetime) -> str:
    return f"{time.day} {time:%b %Y}"


def without_jobs(command: str, result: Result, account: Section) -> Report:
    return Report(command, title_of(result), "", "No job ran, so there is nothing to measure.", [], [account])


def trust_callout(trust: Trust | None, replayed: str = "when replayed") -> Callout:
    if trust is None:
        words = (
            "The history has no real start times, so the replay cannot be held against what happened."
            " Take the waits as those of a model."
        )
        return Callout("How far to trust this: not checked", words)
    simulated, real = (units.duration(waits.mean_wait) for waits in (trust.simulated, trust.real))
    words = (
        f"Over {counted(trust.jobs, 'job')}, the mean wait was really {real}, and is {simulated}"
        f" {replayed}. {trust.verdict}"
    )
    return Callout(f"How far to trust this: {trust.level}", words, _TONES[trust.level])


def account_section(
    result: Result, discreet: Discretion, replayed: Replay | None = None, assumed: Sequence[str] = ()
) -> Section:
    """`replayed` is the replay that the result is, or rests on."""
    given = ["Run times are as recorded, users submit the same whatever they wait, and no node fails."]
    lists = {
        "Skipped": list(_skipped(result)),
        "Assumed": [*result.notices, *assumed, *(given if replayed else ())],
        "Ignored in the cluster file": _ignored(replayed.ignored) if replayed else [],
        "Read, but with no effect": [", ".join(result.no_effect)] if result.no_effect else [],
    }
    blocks: list[Block] = [Items(title, _few(lines, discreet)) for title, lines in lists.items() if lines]
    return Section(
        "Skipped, assumed and ignored", blocks or [Text("Nothing: every record was used as it is.")]
    )


def _skipped(result: Result) -> Iterator[str]:
    """Without the examples, since a record may hold a job's name or command."""
    for reason, records in sorted(result.skipped.items(), key=lambda item: -item[1].count):
        yield f"{counted(records.count, 'record')}: {reason} (first at line {records.first_line})"


def _ignored(ignored: Iterable[Ignored]) -> list[str]:
    """Without the values, which may be paths, hosts or passwords."""
    by_reason: dict[str, dict[str, None]] = {}
    for each in ignored:
        by_reason.setdefault(each.reason, {})[each.parameter] = None
    return [f"{reason[:1].upper()}{reason[1:]}: {', '.join(names)}" for reason, names in by_reason.items()]


def _few(lines: Sequence[str], discreet: Discretion) -> list[str]:
    shown = [discreet(line) for line in lines[:MOST_LINES]]
    more = [f"And {len(lines) - MOST_LINES:,} more, which --json lists."] if lines[MOST_LINES:] else []
    return [line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}…" for line in shown] + more
