"""What slurm.conf says of the nodes beyond their resources: their switches, and their power saving.

### The choice of nodes

A job takes blocks of neighbouring nodes: those of the lowest `Weight` first, and among them the one with the
fewest free cpus that is enough. With `LLN` or `CR_LLN` it takes the nodes with the most free cpus. With
`ExclusiveUser` it shares nodes only with its own user's jobs.

Under `topology/tree`, with the topology.conf beside the file, a job keeps below the lowest switch that has
room for it. Switches may be {DEEPEST_SWITCH} deep. A node that has been idle for `SuspendTime` is chosen
last, and its job starts `ResumeTime` later. That is Slotwise's own key for the seconds that a node really
takes, and is half of `ResumeTimeout` by default.
"""

import re
from collections.abc import Callable, Mapping
from typing import Final

from slotwise.common.files import read_text
from slotwise.common.hostlist import expand_hosts
from slotwise.errors import InputError
from slotwise.model.slurm import PowerSaving, Switch
from slotwise.slurm.conf.text import MOST_TEXT, logical_lines
from slotwise.slurm.settings import ConfRecord, integer, limit, require_few, statement
from slotwise.slurm.syntax import items

KEYS: Final = (
    *("TopologyPlugin", "SuspendProgram", "ResumeProgram", "SuspendTime", "SuspendExcNodes"),
    *("SuspendExcParts", "ResumeTimeout", "ResumeTime"),
)
"""Those that are modelled. ResumeTime is Slotwise's own."""
DEEPEST_SWITCH: Final = 32
MOST_MEMBERS: Final = 5_000_000
"""Nodes, counted once for each switch above them."""
USUAL_RESUME_TIMEOUT: Final = 60


def switches_of(config: ConfRecord, path: str | None) -> tuple[Switch, ...]:
    """`path` is that of topology.conf, or of what `scontrol show topology` prints."""
    plugin = config.get("TopologyPlugin", str.lower, "").removeprefix("topology/")
    if plugin == "tree" and path:
        return _SwitchLines(path).switches()
    if plugin == "tree":
        config.ignore("TopologyPlugin", "there is no topology.conf beside this file")
    elif plugin not in ("", "none", "default", "flat"):
        config.ignore("TopologyPlugin", "of the topologies, only a tree is modelled")
    return ()


class _SwitchLines:
    """The SwitchName lines of one file. Each lists nodes, or the switches below it."""

    def __init__(self, path: str) -> None:
        text = read_text(path, MOST_TEXT)
        require_few(text.count("\n"), text.count("="), path)
        self._records: dict[str, ConfRecord] = {}
        self._built: dict[str, Switch] = {}
        self._members = 0
        for number, line in logical_lines(text):
            record = ConfRecord(statement(line, path, number))
            if not ((name := record.text("SwitchName")) and record.find_all(["Nodes", "Switches"])):
                raise InputError("expected a line such as SwitchName=s1 Nodes=n[1-16]", path, number)
            self._records[name] = record

    def switches(self) -> tuple[Switch, ...]:
        return tuple(self._switch(name, 0) for name in self._records)

    def _switch(self, name: str, depth: int) -> Switch:
        if name not in self._built:
            record = self._records[name]
            head, children = record.settings["switchname"], record.get("Switches", _listed, list[str]())
            if depth > DEEPEST_SWITCH:
                raise head.error(f"{name} is below itself, or more than {DEEPEST_SWITCH} switches deep")
            if unknown := [each for each in children if each not in self._records]:
                raise head.error(f"there is no switch {unknown[0]}")
            below = [self._switch(each, depth + 1) for each in children]
            own = record.get("Nodes", _listed, list[str]())
            self._members += len(own) + sum(len(each.nodes) for each in below)
            if self._members > MOST_MEMBERS:
                raise head.error(f"switches may have {MOST_MEMBERS:,} nodes below them in all")
            level = max((each.level + 1 for each in below), default=0)
            self._built[name] = Switch(name, frozenset(own).union(*(each.nodes for each in below)), level)
        return self._built[name]


def _listed(text: str) -> list[str]:
    return [] if text == "(null)" else expand_hosts(text)


def power_saving(
    config: ConfRecord,
    resolve: Callable[[str, bool], list[str]],
    partitions: Mapping[str, ConfRecord],
    members: Mapping[str, list[str]],
) -> tuple[PowerSaving, ...]:
    """A node has the longest SuspendTime that its partitions state, or else the cluster's.

    `resolve` gives the nodes of a list. A SuspendTime from --set needs no programs.
    """
    stated = [each for record in (config, *partitions.values()) for each in record.find_all(["SuspendTime"])]
    has_programs = all([config.get(key, str, "") for key in ("SuspendProgram", "ResumeProgram")])  # noqa: C419 - reads both
    timeout = config.get("ResumeTimeout", integer, USUAL_RESUME_TIMEOUT)
    resume_time = config.get("ResumeTime", integer, timeout // 2)
    kept_up = set(config.get("SuspendExcNodes", lambda text: _excluded(text, resolve), list[str]()))
    kept_up.update(
        node for name in config.get("SuspendExcParts", items, list[str]()) for node in members.get(name, ())
    )
    general, own = config.get("SuspendTime", _idle_seconds, _NEVER), dict[str, int]()
    for name, record in partitions.items():
        if record.text("SuspendTime").upper() not in ("", "GLOBAL"):
            seconds = record.get("SuspendTime", _idle_seconds, _NEVER)
            own |= {node: max(seconds, own.get(node, 0)) for node in members[name]}
    if not (stated and (has_programs or any(each.is_override for each in stated))):
        for key in ("ResumeRate", "SuspendRate", "SuspendExcStates"):
            config.ignore(key, "no node is powered down", matters=False)
        return ()
    by_time: dict[int, set[str]] = {}
    for node in {*resolve("ALL", True)} - kept_up:
        by_time.setdefault(own.get(node, general), set()).add(node)
    by_time.pop(_NEVER, None)
    return tuple(PowerSaving(frozenset(nodes), time, resume_time) for time, nodes in sorted(by_time.items()))


_NEVER: Final = 1 << 50


def _idle_seconds(text: str) -> int:
    seconds = None if text.upper() == "NONE" else limit(text)
    return seconds or _NEVER


def _excluded(text: str, resolve: Callable[[str, bool], list[str]]) -> list[str]:
    """`n[1-8]:2,m1` keeps any two of the eight up. They are taken to be the first."""
    *counted, rest = re.split(r":(\d{1,9}),?", text)
    pairs = zip(counted[::2], counted[1::2], strict=True)
    return [node for listed, count in pairs for node in resolve(listed, True)[: int(count)]] + resolve(
        rest, True
    )
