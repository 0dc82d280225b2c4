"""The settings in `scontrol show config` that bear on when a job starts."""

import re
from typing import Final

from slotwise.slurm.scontrol.fields import NO_TIME, time_at

_HEADING: Final = "Configuration data as of "
_UNSET: Final = ("(null)", "none", "NONE")


class Config:
    def __init__(self, text: str, mark: str) -> None:
        own = re.split(r"\n[A-Z][\w ]* Configuration:?\n", text)[0]
        self._settings = dict(re.findall(r"^(\w+) *= ?(.*?) *$", own, re.MULTILINE))
        self.own_keys = tuple(self._settings)
        """Those of slurm.conf. The settings of plugins follow them, under headings."""
        heading = text.partition(_HEADING)[2].partition("\n")[0]
        self.mark = mark if heading.startswith(mark) else ""
        """What stands before each time. A wrapper around scontrol may have dropped it."""
        self.now = time_at(heading, 0, self.mark)
        """By the controller's clock, which is the one that its plans follow."""
        if self.now == NO_TIME or "SLURM_VERSION" not in self._settings:
            raise ValueError("the configuration is not whole")

    def __getitem__(self, name: str) -> str:
        value = self._settings.get(name, "")
        return "" if value in _UNSET else value

    def words(self, name: str) -> set[str]:
        return set(self[name].lower().replace(",", " ").split())

    def scheduler(self, parameter: str, default: int) -> int:
        found = re.search(rf"(?:^|,){parameter}=(-?\d+)", self["SchedulerParameters"], re.IGNORECASE)
        return int(found[1]) if found else default

    @property
    def backfills(self) -> bool:
        return self["SchedulerType"] == "sched/backfill" and self.scheduler("bf_interval", 30) > 0

    @property
    def is_first_come(self) -> bool:
        """Nothing but its age gives a job priority."""
        if self["PriorityType"] != "priority/multifactor":
            return True
        factors = ("Assoc", "FairShare", "JobSize", "Partition", "QOS", "TRES")
        is_weighted = any(self[f"PriorityWeight{each}"] not in ("", "0") for each in factors)
        return not (is_weighted or self["PrioritySiteFactorPlugin"])

    @property
    def preempts(self) -> bool:
        return self["PreemptType"] not in ("", "preempt/none")

    @property
    def start_delay(self) -> int:
        """One turn of the scheduler, and a little for the turn itself."""
        usual = self.scheduler("bf_interval", 30) if self.backfills else self.scheduler("sched_interval", 60)
        return max(usual, 0) + 3
