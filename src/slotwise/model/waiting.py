"""What an engine in lock-step with a real schedule says of a waiting job. Tables hold these as numbers."""

from typing import Final

# Events of a real schedule, in their order within one instant
END: Final = 0
ELIGIBLE: Final = 1
START: Final = 2
PROBE: Final = 3
"""Asks what keeps the job waiting."""
EVENTS: Final = 4

# Disagreements
MISSED: Final = 0
"""The engine would have started the job, and its room stayed idle."""
PASSED: Final = 1
"""The engine would have started the job, and another took its room."""
OVERRIDDEN: Final = 2
"""The engine kept a start for the job, and another really took its nodes."""

# Answers to a probe
NOTHING: Final = 0
"""The job has missed a chance, and could start now."""
DELAY: Final = 1
"""It is about to start."""
PRIORITY: Final = 2
"""There is room, which is kept for others."""
LIMIT: Final = 3
CLOSED: Final = 4
OUTAGE: Final = 5
UNKNOWN: Final = 6
"""The engine would never run the job."""
NO_ROOM: Final = 7
"""The index of the resource that lacks is added to it."""
