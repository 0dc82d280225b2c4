"""A whole configuration: slurm.conf with its includes, sacctmgr's exports and the overrides."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Final

from slotwise.errors import InputError
from slotwise.formats.ignored import Ignored
from slotwise.formats.slurm_conf import policy, reasons, shown, values
from slotwise.formats.slurm_conf.accounting import Accounting
from slotwise.formats.slurm_conf.layout import Layout
from slotwise.formats.slurm_conf.nodes import Selection, natural
from slotwise.formats.slurm_conf.overrides import Overrides
from slotwise.formats.slurm_conf.partitions import laid_over
from slotwise.formats.slurm_conf.records import Record, Setting
from slotwise.formats.slurm_conf.sacctmgr import COMMANDS
from slotwise.formats.slurm_conf.text import Reader, Statement
from slotwise.model.cluster import Node
from slotwise.model.slurm import Multifactor, Passes, SlurmPolicy

_ALIASES: Final = {"procs": "CPUs", "feature": "Features", "shared": "OverSubscribe"}


class SlurmConf:
    def __init__(self, text: str, path: str, typed: Mapping[str, str] = {}) -> None:
        self.path = path
        self.notices: list[str] = []
        self._overrides = overrides = Overrides(typed)
        self._settings: list[Setting] = []
        layout = Layout(self.notices)
        self._hosts, self._partitions, self.counts = layout.hosts, layout.partitions, layout.counts
        reader = Reader(Path(path).parent, self.notices)
        self._read(shown.statements(text, path) if shown.is_shown(text) else reader.statements(text, path))
        layout.settle(overrides)
        self.lists = {key: self._list(key) for key in policy.LISTS}
        self.lists["SchedulerParameters"] |= overrides.scheduler
        selection = self._selection()
        self.nodes = self._nodes(selection)
        self.partitions = self._partitions.build(self._config, selection) if self.nodes else ()
        self.default_times, self.alternates = self._partitions.default_times(), self._partitions.alternates()
        self.typed = self._partitions.typed(overrides.config)
        name = self._config.get("ClusterName", str.lower, "")
        self._accounting = Accounting(Path(path).parent, name, overrides.files, self.notices)
        self.paths = (*reader.paths, *self._accounting.paths.values())
        """Every file that was read."""
        self.exported = frozenset(self._accounting.paths)
        self._change_accounting()
        self.policy = self._policy()
        self.policy_notices = self._lacking_exports()
        """What was assumed that matters only under Slurm's policy."""

    def ignored(self) -> tuple[Ignored, ...]:
        settings = (*self._settings, *self._accounting.settings, *self._overrides.settings)
        return reasons.passed_over(settings, self.path)

    def is_changed(self, scope: str, name: str) -> bool:
        """Whether --set speaks of this one of the `qos`, `accounts` or `users`."""
        return name.lower() in map(str.lower, self._overrides.scoped[scope])

    def _read(self, statements: Iterable[Statement]) -> None:
        config: list[Setting] = []
        later: list[Statement] = []
        for line in statements:
            self._settings += line
            head, *rest = line
            for each in rest:
                each.key = _ALIASES.get(each.key.lower(), each.key)
            match head.key.lower():
                case "nodename":
                    self._add_nodes(head, rest)
                case "partitionname":
                    self._partitions.define(head, rest)
                case "nodeset" | "downnodes":
                    later.append(line)
                case "frontendname":
                    pass
                case _:
                    config += line
        self._config = laid_over(Record(config), self._overrides.config)
        for head, *rest in later:
            (self._hosts.define_set if head.key.lower() == "nodeset" else self._hosts.take_down)(head, rest)

    def _add_nodes(self, head: Setting, settings: list[Setting]) -> None:
        if {"name", "autodetect"} & {each.key.lower() for each in settings}:
            raise InputError("this is a line of gres.conf; give slurm.conf instead", head.path, head.line)
        self._hosts.define(head, settings)

    def _list(self, key: str) -> Record:
        whole = self._config.find(key)
        parts = whole.read(lambda text: policy.split_list(text, whole)) if whole else []
        self._settings += parts
        return Record(parts)

    def _selection(self) -> Selection:
        records = set(self._hosts.records.values())
        has_memory = any("RealMemory" in each for each in records)
        if records and "SelectType" not in self._config:
            self.notices.append(
                "SelectType is not set, so jobs share nodes, as in Slurm 23.11 and later. For an older Slurm,"
                " give --set SelectType=select/linear."
            )
        return policy.selection(self._config, self.lists["SelectTypeParameters"], has_memory)

    def _nodes(self, selection: Selection) -> tuple[Node, ...]:
        """In the order in which Slurm hands them out."""
        built = self._hosts.build(selection)
        names = sorted(built, key=lambda name: (built[name].weight, natural(name)))
        is_exclusive = selection.is_linear and not self._partitions.records
        return tuple(replace(built[name], name=name, exclusive=is_exclusive) for name in names)

    def _change_accounting(self) -> None:
        accounting, scoped = self._accounting, self._overrides.scoped
        for name, settings in scoped["qos"].items():
            accounting.change_qos(name.lower(), settings)
        for name, settings in scoped["accounts"].items():
            accounting.change_account(name.lower(), settings)
        for name, settings in scoped["users"].items():
            accounting.change_user(name, settings)

    def _policy(self) -> SlurmPolicy:
        config, lists = self._config, self.lists
        enforces_limits = policy.enforces_limits(lists["AccountingStorageEnforce"])
        if not enforces_limits:
            self._accounting.waive_limits()
        return SlurmPolicy(
            policy.multifactor(config, lists["PriorityFlags"], Multifactor()),
            policy.passes(config, lists["SchedulerParameters"], Passes()),
            self._partitions.policies(),
            *self._accounting.build(),
            enforces_limits,
            lists["SelectTypeParameters"].get("CR_LLN", values.boolean, False),
        )

    def _lacking_exports(self) -> tuple[str, ...]:
        priority, has_limits = self.policy.priority, self.policy.enforces_limits
        where = f"Run this beside {Path(self.path).name}"
        lacks = []
        if not self._accounting.associations and (priority.fair_share or priority.association or has_limits):
            lacks.append(
                "No associations were given, so accounts, and users within each, have equal shares and no"
                f" limits. {where}: {COMMANDS['associations']}"
            )
        if not self._accounting.qos and (priority.qos or has_limits):
            lacks.append(
                f"No QOS were given, so all are equal and have no limits. {where}: {COMMANDS['qos']}"
            )
        return tuple(lacks)
