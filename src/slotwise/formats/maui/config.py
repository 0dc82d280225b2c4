"""Reads maui.cfg as the tables of slotwise.toml, so that the same overrides work on both."""

import re
from collections.abc import Mapping
from dataclasses import replace
from os.path import exists
from pathlib import Path
from typing import Any, Final

from slotwise.formats.config_files import Locator, Place
from slotwise.formats.maui.config_jobs import JobSettings
from slotwise.formats.maui.config_limits import limits_table
from slotwise.formats.maui.config_nodes import NodeSettings
from slotwise.formats.maui.config_priority import priority_table
from slotwise.formats.maui.config_reservations import standing_reservations
from slotwise.formats.maui.config_text import Parameters, boolean, seconds, words
from slotwise.formats.maui.tokens import parse_count
from slotwise.model.cluster import Cluster

RESOURCE_TRACE: Final = "SIMRESOURCETRACEFILE"
WORKLOAD_TRACE: Final = "SIMWORKLOADTRACEFILE"

_PARAMETER: Final = re.compile(
    rb"(?im)(?:^|\r)[ \t]*(?:[a-z]+CFG\[|(?:[a-z]+(?:WEIGHT|POLICY|DEPTH|INTERVAL)"
    rb"|(?:SIM|SERVER|ADMIN|LOG)\w+|DEFAULTDOMAIN|BACKFILLMETRIC)(?:\[\w*\])?[ \t]+[^=\s])"
)
_CHOICES: Final[dict[str, dict[str, dict[str, Any]]]] = {
    "BACKFILLPOLICY": {
        "FIRSTFIT": {},
        "ON": {},
        "BESTFIT": {"backfill": "best-fit"},
        "NONE": {"backfill": "none"},
        "OFF": {"backfill": "none"},
    },
    "BACKFILLMETRIC": {
        "PROCS": {"backfill_metric": "cpus"},
        "SECONDS": {"backfill_metric": "seconds"},
        "PROCSECONDS": {"backfill_metric": "cpu-seconds"},
    },
    "RESERVATIONPOLICY": {
        "CURRENTHIGHEST": {},
        "HIGHEST": {"keep_reservations": True},
        "NEVER": {"reservation_depth": 0},
    },
    "NODEALLOCATIONPOLICY": {
        "LASTAVAILABLE": {},
        "MINRESOURCE": {},
        "FIRSTAVAILABLE": {"node_choice": "first-fit"},
    },
    "NODEACCESSPOLICY": {
        "SHARED": {},
        "SINGLEJOB": {"node_access": "single-job"},
        "DEDICATED": {"node_access": "single-job"},
        "SINGLETASK": {"node_access": "single-task"},
    },
}
_SIMULATOR_FLAGS: Final = ("HOSTLIST", "CLASS", "QOS", "MODE", "FEATURES", "FRAME", "ALL")


def looks_like_config(head: bytes) -> bool:
    return bool(_PARAMETER.search(head))


class MauiConfig:
    """`overrides` has Maui's own names. What depends on nodes or jobs is applied once they are known."""

    def __init__(self, text: str, path: str, overrides: Mapping[str, str]) -> None:
        self._folder = Path(path).parent
        self.parameters = parameters = Parameters(text, path, overrides)
        self.nodes = NodeSettings(parameters)
        self.jobs = JobSettings(parameters)
        self._reservations = standing_reservations(parameters.sections("SRCFG"))
        tables = {
            "policy": _policy_table(parameters),
            "priority": priority_table(parameters),
            "limits": limits_table(parameters),
            "reservations": {name: each.table for name, each in self._reservations.items()},
            "maui": _reading_table(parameters),
            "scale_run_times": parameters.get("SIMSCALEJOBRUNTIME", boolean),
        }
        self.tables: dict[str, Any] = {key: table for key, table in tables.items() if table}
        self._traces = {name: parameters.get(name, Path) for name in (RESOURCE_TRACE, WORKLOAD_TRACE)}
        self._lacks: dict[str, str] = {}
        self._locator = Locator(Path(path), "maui.cfg", parameters.notices)
        parameters.choice("SIMJOBSUBMISSIONPOLICY", {"NORMAL": None})
        parameters.get("ENABLEMULTIREQJOBS", boolean)
        parameters.refuse_unknown_overrides()

    def resource_trace(self, is_replaced: bool) -> Path | None:
        return self._find(RESOURCE_TRACE, "--set resource_trace replaces it" if is_replaced else "")

    def workload_trace(self, is_replaced: bool) -> Path | None:
        return self._find(WORKLOAD_TRACE, "the history that was given replaces it" if is_replaced else "")

    def lack_of_nodes(self) -> str | None:
        """What is wrong and how to mend it, if the resource trace is not there."""
        cure = "give its place with --set resource_trace=PATH"
        return f"{self._lacks[RESOURCE_TRACE]}; {cure}" if RESOURCE_TRACE in self._lacks else None

    def lack_of_jobs(self) -> str | None:
        return self._lacks.get(WORKLOAD_TRACE)

    def _find(self, name: str, replaced: str) -> Path | None:
        """The file that a parameter names, if it is there. One given by --set must be."""
        written = self._traces[name]
        if replaced or written is None:
            self.parameters.ignore(name, replaced)
            return None
        if (line := self.parameters.entries[name].line) is None:
            return written
        if written.root and exists(written):  # noqa: PTH110 - never raises
            return self._locator.locate(str(written), Place(), ())
        found = next(filter(exists, (self._folder / written, self._folder / written.name)), None)
        if found is None:
            self.parameters.ignore(name, "there is no such file")
            self._lacks[name] = f"{name} on line {line} names {self._folder / written}, which does not exist"
        elif found != self._folder / written:
            self.parameters.notices.append(f"{name} names {written}, which is not there; {found} is used.")
        return found

    def place_reservations(self, cluster: Cluster, placed: set[str]) -> Cluster:
        """Give each SRCFG its nodes, except those that an override has `placed`."""
        reservations = []
        taken: set[str] = set()
        for each in cluster.reservations:
            standing = None if each.name in placed else self._reservations.get(each.name)
            reservations += standing.place(each, cluster, taken) if standing else [each]
        return replace(cluster, reservations=tuple(reservations))


def _policy_table(parameters: Parameters) -> dict[str, Any]:
    stated = {
        "reservation_depth": parameters.get("RESERVATIONDEPTH", parse_count),
        "backfill_depth": parameters.get("BACKFILLDEPTH", parse_count),
        "cycle": parameters.get("RMPOLLINTERVAL", seconds),
    }
    table = {"cycle": 60, "node_choice": "best-fit"} | {key: n for key, n in stated.items() if n is not None}
    for name, meanings in _CHOICES.items():
        table |= parameters.choice(name, meanings) or {}
    return table


def _reading_table(parameters: Parameters) -> dict[str, Any]:
    table = {
        "ignore": parameters.get("SIMFLAGS", _simulator_flags),
        "default_domain": parameters.get("DEFAULTDOMAIN", str),
        "speed_feature": parameters.get("FEATUREPROCSPEEDHEADER", str),
        "default_flags": parameters.get("SIMDEFAULTJOBFLAGS", words),
        "ignored_flags": parameters.get("SIMIGNOREJOBFLAGS", words),
        "node_match": parameters.choice(
            "JOBNODEMATCHPOLICY", {"EXACTNODE": "exactnode", "EXACTPROC": "exactproc"}
        ),
    }
    return {key: value for key, value in table.items() if value is not None}


def _simulator_flags(text: str) -> list[str]:
    parts = [word.removeprefix("IGN") for word in words(text.upper())]
    if not set(parts).issubset(_SIMULATOR_FLAGS):
        raise ValueError(f"{text!r} is not a list of IGN{', IGN'.join(_SIMULATOR_FLAGS)}")
    return parts
