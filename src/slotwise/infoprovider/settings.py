"""What a site may state about a queue for GLUE, in a schedd's ad or in condor.conf."""

import re
from typing import Final

STATUS: Final = "GlueStatus"
STATES: Final = ("Production", "Queueing", "Draining", "Closed")
MINUTES: Final = ("MaxCPUTime", "MaxWallClockTime", "DefaultCPUTime", "DefaultWallClockTime")
QUEUE_SETTINGS: Final[tuple[str, ...]] = (
    *MINUTES,
    "MaxMainMemory",
    "MaxVirtualMemory",
    "GuaranteedMainMemory",
    "GuaranteedVirtualMemory",
    "MaxSlotsPerJob",
    STATUS,
)


def parse_state(text: str) -> str:
    if (state := text.strip().capitalize()) not in STATES:
        raise ValueError(f"{STATUS} is {text!r}, but must be one of {', '.join(STATES)}")
    return state


def parse_limit(name: str, text: str) -> int:
    """Times come back in seconds."""
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", text.strip()):
        unit = " of minutes" if name in MINUTES else " of MB" if name.endswith("Memory") else ""
        raise ValueError(f"{name} is {text!r}, but must be a number{unit}")
    return int(float(text) * (60 if name in MINUTES else 1))
