"""Slotwise: a batch scheduler that can be rehearsed.

Each public name is imported when it is first used, since most of them need Polars.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from slotwise.compiled import Guard, use_build_if_fresh
from slotwise.errors import InputError, JobError, OutputError, UnreachableError

if TYPE_CHECKING:
    from slotwise.advice.showbf import Backfill
    from slotwise.advice.when import When
    from slotwise.advice.why import Why
    from slotwise.api.advice import showbf, when, why
    from slotwise.api.configs import classes, slots
    from slotwise.api.executor import Executor
    from slotwise.api.glue import Glue, glue
    from slotwise.api.pilots import Pilots, simulate_pilots
    from slotwise.api.plans import plan
    from slotwise.api.queue import Queue
    from slotwise.api.replays import convert, explain, export, read, replay, stats
    from slotwise.api.slurm_commands import SlurmCommands, slurm_commands
    from slotwise.api.what_ifs import compare, tune
    from slotwise.formats.history import History
    from slotwise.inputs.classes import Classes
    from slotwise.inputs.slots import Slots
    from slotwise.model.snapshot import Snapshot
    from slotwise.pilots.simulation import PilotSimulation
    from slotwise.report.comparison import Comparison
    from slotwise.report.explanation import Explanation
    from slotwise.report.plan import Plan
    from slotwise.report.results import Conversion, Exported, Replay
    from slotwise.report.stats import Stats
    from slotwise.report.tuning import Tuning
    from slotwise.simulator.job_columns import JobRow
    from slotwise.sources import snapshot

__version__ = "0.3.0"
COMPILED: bool
sys.meta_path.insert(0, Guard())

__all__ = [
    "COMPILED",
    "Backfill",
    "Classes",
    "Comparison",
    "Conversion",
    "Executor",
    "Explanation",
    "Exported",
    "Glue",
    "History",
    "InputError",
    "JobError",
    "JobRow",
    "OutputError",
    "PilotSimulation",
    "Pilots",
    "Plan",
    "Queue",
    "Replay",
    "Slots",
    "SlurmCommands",
    "Snapshot",
    "Stats",
    "Tuning",
    "UnreachableError",
    "When",
    "Why",
    "classes",
    "compare",
    "convert",
    "explain",
    "export",
    "glue",
    "plan",
    "read",
    "replay",
    "showbf",
    "simulate_pilots",
    "slots",
    "slurm_commands",
    "snapshot",
    "stats",
    "tune",
    "when",
    "why",
]

_HOMES = {
    "Backfill": "advice.showbf",
    "Classes": "inputs.classes",
    "Comparison": "report.comparison",
    "Conversion": "report.results",
    "Executor": "api.executor",
    "Explanation": "report.explanation",
    "Exported": "report.results",
    "Glue": "api.glue",
    "History": "formats.history",
    "JobRow": "simulator.job_columns",
    "Pilots": "api.pilots",
    "PilotSimulation": "pilots.simulation",
    "Plan": "report.plan",
    "Queue": "api.queue",
    "Replay": "report.results",
    "Slots": "inputs.slots",
    "SlurmCommands": "api.slurm_commands",
    "Snapshot": "model.snapshot",
    "Stats": "report.stats",
    "Tuning": "report.tuning",
    "When": "advice.when",
    "Why": "advice.why",
    "classes": "api.configs",
    "compare": "api.what_ifs",
    "convert": "api.replays",
    "explain": "api.replays",
    "export": "api.replays",
    "glue": "api.glue",
    "plan": "api.plans",
    "read": "api.replays",
    "replay": "api.replays",
    "showbf": "api.advice",
    "simulate_pilots": "api.pilots",
    "slots": "api.configs",
    "slurm_commands": "api.slurm_commands",
    "snapshot": "sources",
    "stats": "api.replays",
    "tune": "api.what_ifs",
    "when": "api.advice",
    "why": "api.advice",
}

if not TYPE_CHECKING:  # a type checker that saw these would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name == "COMPILED":
            return use_build_if_fresh()
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
