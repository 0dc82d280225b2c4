"""Times, sizes and lists as Slurm's commands print them."""

import os
import re
import time
from collections.abc import Iterable
from datetime import date
from functools import lru_cache
from itertools import chain, groupby
from typing import Final

from slotwise.queue.task_ids import Span, as_range, count_tasks, format_spans
from slotwise.slurm.syntax import format_duration

UNITS: Final = "KMGTP"
_STANDARD: Final = "%Y-%m-%dT%H:%M:%S"
_NEAR_DAYS: Final = {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"}


@lru_cache(1024)
def instant(seconds: int) -> str:
    """In the form that SLURM_TIME_FORMAT names."""
    form = os.environ.get("SLURM_TIME_FORMAT", "")
    if form == "relative":
        days = (date.fromtimestamp(seconds) - date.today()).days
        far = "%-d %b %Y" if abs(days) > 365 else "%a %H:%M" if 0 < days < 7 else "%-d %b %H:%M"
        form = _NEAR_DAYS.get(days, far)
    return time.strftime(form if "%" in form else _STANDARD, time.localtime(seconds))


def date_line() -> str:
    """What `--long` prints first."""
    return time.strftime("%a %b %d %H:%M:%S %Y")


def short_duration(seconds: int | None) -> str:
    """That of squeue and sinfo, which has no zeros in front."""
    return re.sub("^(00:0?|0)", "", format_duration(seconds))


def cpu_time(seconds: float) -> str:
    whole, part = divmod(round(seconds * 1000), 1000)
    return f"{whole // 60:02}:{whole % 60:02}.{part:03}" if part and whole < 3600 else format_duration(whole)


def size(megabytes: int, unit: str = "") -> str:
    """With no unit, the largest in which it is a whole number of halves."""
    if not megabytes:
        return "0"
    power = UNITS.index(unit or "M")
    amount = megabytes * 1024.0 ** (1 - power)
    while not unit and amount >= 1024 and not amount % 512 and power < len(UNITS) - 1:
        amount, power = amount / 1024, power + 1
    return f"{amount:.{2 if amount % 1 else 0}f}{UNITS[power]}"


def task_list(spans: list[Span]) -> str:
    """Slurm writes a step only for a long list that has the same one throughout."""
    count, first, last = count_tasks(spans), spans[0][0], spans[-1][1]
    if len(spans) == 1 and (spans[0][2] == 1 or (count > 5 and last - first > 10)):
        return format_spans(spans)
    joined: list[Span] = []
    for low, high in chain.from_iterable(map(_in_a_row, spans)):
        is_next = joined and joined[-1][1] == low - 1
        joined.append((joined.pop()[0] if is_next else low, high, 1))
    step = (last - first) // max(count - 1, 1)
    is_regular = count > 5 and last - first > 10 and len(joined) == count
    if is_regular and [each[0] for each in joined] == list(range(first, last + 1, step)):
        return format_spans([(first, last, step)])
    return format_spans(joined)


def _in_a_row(span: Span) -> Iterable[tuple[int, int]]:
    return [span[:2]] if span[2] == 1 else ((task, task) for task in as_range(span))


def host_list(names: Iterable[str]) -> str:
    """Names that follow one another and differ only in their last number share brackets: `n[01-04,09]`."""
    items: list[str] = []
    for stem, group in groupby(map(_stem_and_number, names), key=lambda each: each[0] if each[1] else each):
        alike = list(group)
        if len(alike) == 1 or not alike[0][1]:
            items += map("".join, alike)
            continue
        runs: list[list[str]] = []
        for _, number in alike:
            if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
                runs[-1][1:] = [number]
            else:
                runs.append([number])
        items.append(f"{stem}[{','.join(map('-'.join, runs))}]")
    return ",".join(items)


def _stem_and_number(name: str) -> tuple[str, str]:
    stem = name.rstrip("0123456789")
    return stem, name[len(stem) :]
