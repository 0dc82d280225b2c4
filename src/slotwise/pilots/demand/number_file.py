"""Demand as a number in a file, which another program may be writing at any moment."""

import os
import re
from typing import Final

from slotwise.common.files import open_source
from slotwise.common.text import Say
from slotwise.errors import InputError
from slotwise.formats.settings.pilots import FileTable, PilotsTable
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.pilots.demand import AssumedSupply, WorkerDemand, steady_time
from slotwise.pilots.situation import Pilot
from slotwise.pilots.sizing import WHOLE_PILOT
from slotwise.queue.requests import DemandQuery, DemandReport, TaskDemand

LONGEST: Final = 1 << 20


class FileDemand(WorkerDemand):
    def __init__(self, table: PilotsTable, file: FileTable, say: Say) -> None:
        super().__init__(table, {})
        self._file = file
        self._number = NumberFile(file, say)
        self._assumed = AssumedSupply(file.shrink)

    def survey(self, news: DemandQuery, pilots: list[Pilot]) -> DemandReport:
        now = steady_time()
        return self._assumed.supply([need_of(self._file, self._number.value(now))], pilots, now)


def need_of(file: FileTable, number: int) -> TaskDemand:
    amounts = {CPUS: file.cpus, MEMORY: file.memory, GPUS: file.gpus, WHOLE_PILOT: int(file.unit == "pilots")}
    return TaskDemand({name: amount for name, amount in amounts.items() if amount}, number, file.time)


class NumberFile:
    """Reads the number, and passes over a file that is half written or briefly unreadable."""

    def __init__(self, table: FileTable, say: Say) -> None:
        self._table, self._say = table, say
        self._good: tuple[int, float] | None = None
        self._previous: int | None = None
        self._is_failing = False

    def value(self, now: float) -> int:
        """Raises InputError once the last good number is too old."""
        try:
            number, is_whole = read_number(self._table.path)
        except InputError as error:
            return self._last_good(error, now)
        # The 1 of a 120 that is being written looks like a number, but does not last until the next look.
        if self._good and not (is_whole or number in (0, self._previous) or number > self._good[0]):
            self._previous = number
            return self._good[0]
        if self._is_failing:
            self._say(f"{self._table.path} can be read again: the demand is {number:,}")
        self._good, self._previous, self._is_failing = (number, now), number, False
        return number

    def _last_good(self, error: InputError, now: float) -> int:
        if not self._good or now - self._good[1] > self._table.patience:
            self._is_failing = True
            raise error
        if not self._is_failing:
            self._say(f"{error}; the demand stays {self._good[0]:,} for up to {self._table.patience:,} s")
        self._is_failing = True
        return self._good[0]


def read_number(path: str) -> tuple[int, bool]:
    """With whether anything follows it, which shows that its writer got that far."""
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 - a pipe would block
        raise InputError("it is not a plain file", path)
    with open_source(path) as source:
        text = source.decode(source.read(LONGEST))
    content = re.sub("#[^\r\n]*", "", text).strip()
    if not (found := re.fullmatch(r"\+?([0-9]{1,9})(\.0{0,2})?", content)):
        problem = f"expected one whole number, not {content[:40]!r}" if content else "it holds no number"
        raise InputError(problem, path)
    return int(found[1]), not text[-1].isdigit()
