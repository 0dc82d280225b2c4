"""What --set says of a slurm.conf, sorted by what it applies to and spelt as slurm.conf would have it.

### Changing a slurm.conf

`--set` and `--vs` take these, in any letter case:

- The cluster's keys, as in `PriorityWeightAge=1000` or `PreemptType=preempt/qos`. `bf_window=2880` changes
  one of `SchedulerParameters`, and that key itself replaces the whole list.
- More or fewer nodes, as in `nodes=+20`, `nodes.batch=-10%` or `nodes.batch.count=64`. The group is a
  partition, the stem of some names, or a node. `--set` also takes a NodeSet, a feature or a host list. New
  nodes copy the group's commonest kind.
- Other hardware, as in `nodes.gpu.Gres=gpu:a100:8` or `DownNodes=n[1-4]`.
- Whole lines, as in `'NodeName=big[1-4] CPUs=128'` or `'PartitionName=short Nodes=ALL'`. A new kind joins the
  default partition, unless another names it.
- The keys of a partition, QOS, account or user, as in `partitions.batch.MaxTime=2-0`, `qos.high.Preempt=low`,
  `accounts.physics.Fairshare=20` or `users.alice.MaxJobs=5`. `qos.new.Name=new` adds a QOS.
- `events=none`, `reservations=none`, `topology=none`, `usage=none` and `cancelled=none`, which leave out what
  the history has.
- The keys of [slotwise.toml](settings.md), as in `licenses.matlab=+10`, `prolog_time=20s`,
  `outages.rack.duration=2d` or `nodes.gpu.memory=500G`.

`policy=NAME`, any key of `policy` or `priority`, or classes put Slotwise's scheduler in the place of Slurm's.
Partitions keep their rules, and associations and QOS their limits. A key is refused if it is not modelled, or
if the rest leaves it idle, as with `bf_window` without backfill.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Final

from slotwise.common.quantities import parse_duration
from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.slurm import policy
from slotwise.slurm.cluster import MEMORY_KEYS, NODE_KEYS, PARTITION_KEYS
from slotwise.slurm.conf import accounting, layout
from slotwise.slurm.conf.exports import BESIDE, key_of
from slotwise.slurm.conf.ignored import MODELLED, explain
from slotwise.slurm.settings import UNKNOWN, Setting, Statement, boolean, integer, statement
from slotwise.slurm.syntax import format_duration

GLOBAL_KEYS: Final = (*policy.KEYS, *layout.KEYS, *MEMORY_KEYS)
OF_HISTORY: Final = ("usage", "cancelled")
"""What a replay takes from the history beside its jobs, unless the key is set to `none`."""
_SCOPES: Final = {
    "nodes": (*NODE_KEYS, "count"),
    "partitions": PARTITION_KEYS,
    "qos": (*accounting.QOS_KEYS, "Name"),
    "accounts": accounting.ASSOCIATION_KEYS,
    "users": accounting.ASSOCIATION_KEYS,
}
_LINES: Final = {"nodename": "nodes", "partitionname": "partitions", "downnodes": "nodes"}
_OURS: Final = {"memory": "RealMemory", "disk": "TmpDisk", "gpus": "Gres", "available": "State"}
"""Keys of slotwise.toml that differ from Slurm's by more than their underscores."""


class ConfOverrides:
    """The settings of --set. Raises InputError for a key that is not modelled."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.settings: list[Setting] = []
        """All of them."""
        self.config: list[Setting] = []
        self.scheduler: list[Setting] = []
        self.lines: list[Statement] = []
        self.files: dict[str, str] = {}
        self.left_out: set[str] = set()
        """Of OF_HISTORY."""
        self.scoped: dict[str, dict[str, list[Setting]]] = {scope: defaultdict(list) for scope in _SCOPES}
        for key, value in given.items():
            first = len(self.settings)
            self._add(key.strip(), value.strip())
            for each in self.settings[first:]:
                each.set_key = key

    def by_scope(self) -> Iterator[tuple[str, Setting]]:
        """Those of nodes, partitions, QOS, accounts and users."""
        for scope, groups in self.scoped.items():
            yield from ((scope, each) for settings in groups.values() for each in settings)
        for head, *rest in self.lines:
            yield from ((_LINES[head.key.lower()], each) for each in rest)

    def _add(self, key: str, value: str) -> None:
        first, _, rest = key.partition(".")
        first = first.lower()
        if first in BESIDE and not rest:
            self.files[first] = value
        elif first in OF_HISTORY and not rest:
            if value.lower() != "none":
                raise InputError(f"--set {key}: it takes only none, which leaves that out of the replay")
            self.left_out.add(first)
        elif first in _LINES and not rest:
            head, *others = statement(f"{key}={value}")
            known = _SCOPES[_LINES[first]]
            self.lines.append([head, *(self._known(each.key, each.value, known) for each in others)])
        elif (scope := _LINES.get(first, first)) in _SCOPES:
            self._add_scoped(scope, rest, value, key)
        elif first == "schedulerparameters" and rest:
            self.scheduler.append(self._known(rest, value, policy.SCHEDULER_PARAMETERS))
        elif advice := _misplaced(key):
            raise InputError(f"--set {key}: {advice}")
        else:
            setting = self._known(key, value.strip('"'), (*GLOBAL_KEYS, *policy.SCHEDULER_PARAMETERS))
            (self.config if setting.key in GLOBAL_KEYS else self.scheduler).append(setting)

    def _add_scoped(self, scope: str, rest: str, value: str, whole_key: str) -> None:
        name, dot, key = rest.rpartition(".")
        if scope == "nodes" and not dot:
            name, key = ("ALL" if rest.lower() in ("", "count") else rest), "count"
        if not (name := name.strip("\"'")):
            raise InputError(f"--set {whole_key}: write it like {scope}.NAME.{_SCOPES[scope][0]}")
        try:
            key, value = _as_slurm_writes(scope, key, value.strip('"'))
        except ValueError as error:
            raise InputError(f"--set {whole_key}: {error}") from None
        self.scoped[scope][name].append(self._known(key, value, _SCOPES[scope], whole_key))

    def _known(self, key: str, value: str, known: Iterable[str], whole_key: str = "") -> Setting:
        """What is not modelled is refused, or a comparison would show it as making no difference."""
        by_letters = {_letters(each): each for each in known}
        if _letters(key) not in by_letters:
            reason, _ = explain(Setting(key, "yes"))
            if key.lower() in map(str.lower, MODELLED):
                reason = "it does not apply here; a partition's is partitions.NAME.KEY, and so on"
            elif reason.startswith(UNKNOWN):
                reason = f"there is no such key; {suggestion(key, by_letters.values())}"
            else:
                reason = f"it would change nothing: {reason}"
            raise InputError(f"--set {whole_key or key}: {reason}")
        self.settings.append(Setting(by_letters[_letters(key)], value))
        return self.settings[-1]


def _misplaced(key: str) -> str | None:
    """What to write in place of a key whose scope is misspelt or missing."""
    first, dot, rest = key.partition(".")
    if dot:
        near = get_close_matches(first.lower(), _SCOPES, n=1, cutoff=0.8)
        scopes = f"a key of slurm.conf with a dot begins with one of {', '.join(_SCOPES)}"
        return f"there is no such key; {f'did you mean {near[0]}.{rest}?' if near else scopes}"
    if _letters(key) in map(_letters, (*GLOBAL_KEYS, *policy.SCHEDULER_PARAMETERS)):
        return None
    spellings = {_letters(key), _letters(key_of(key))}
    places = [f"{scope}.NAME.{key}" for scope, keys in _SCOPES.items() if spellings & {*map(_letters, keys)}]
    return f"it is not a key of the whole cluster; write {' or '.join(places)}" if places else None


def _letters(key: str) -> str:
    return re.sub("[-_]", "", key.lower())


def _as_slurm_writes(scope: str, key: str, value: str) -> tuple[str, str]:
    if scope not in ("nodes", "partitions"):
        return key_of(key), value
    if key == "max_time" and value.lower() != "unlimited":
        return key, format_duration(parse_duration(value))
    if key.lower() == "gpus":
        value = f"gpu:{integer(value)}"
    elif key.lower() == "available":
        value = "IDLE" if boolean(value) else "DOWN"
    return _OURS.get(key.lower(), key), value
