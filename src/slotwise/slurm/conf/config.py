"""A whole configuration: slurm.conf with its includes, sacctmgr's exports and the overrides."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from os.path import isfile
from pathlib import Path
from typing import Final

from slotwise.errors import InputError
from slotwise.formats.ignored import Ignored
from slotwise.model.cluster import Node
from slotwise.model.policy import Policy
from slotwise.model.slurm import ROOT, Multifactor, Passes, SlurmPolicy
from slotwise.slurm.conf import dynamic, policy, reasons, shown, unused, values
from slotwise.slurm.conf.accounting import Accounting
from slotwise.slurm.conf.layout import Layout
from slotwise.slurm.conf.nodes import Selection, natural
from slotwise.slurm.conf.overrides import Overrides
from slotwise.slurm.conf.partitions import laid_over
from slotwise.slurm.conf.records import UNKNOWN, Record, Setting
from slotwise.slurm.conf.sacctmgr import COMMANDS
from slotwise.slurm.conf.text import Reader, Statement
from slotwise.slurm.vocabulary import CONFIG_KEYS, LINES, LISTS

_ALIASES: Final = {"procs": "CPUs", "feature": "Features", "shared": "OverSubscribe"}


class SlurmConf:
    def __init__(
        self,
        text: str,
        path: str,
        typed: Mapping[str, str] = {},
        inferred: dynamic.Inferred | None = None,
        version: str = "",
    ) -> None:
        """`version` is that of the Slurm which has this file, if it is known. Some defaults depend on it."""
        self.path = path
        self.notices: list[str] = []
        self._overrides = overrides = Overrides(typed)
        self._settings: list[Setting] = []
        self._node_lines: list[Statement] = []
        """NodeSet and DownNodes, which may name nodes of later lines."""
        layout = Layout(self.notices)
        self._hosts, self._partitions, self.counts = layout.hosts, layout.partitions, layout.counts
        reader = Reader(Path(path).parent, self.notices)
        is_shown = shown.is_shown(text)
        self._read(shown.statements(text, path) if is_shown else reader.statements(text, path), version)
        self.assumes_version = not (
            policy.VERSION in self._config
            or ("SelectType" in self._config and "PriorityType" in self._config)
        )
        """Whether it leaves to a default what depends on the version, which is not known."""
        self.may_gain_nodes = not self._hosts.records or (not is_shown and self._has_room())
        """Whether nodes register themselves, so that it need not name them all."""
        self.inferred_notices = self._complete_nodes(inferred)
        layout.settle(overrides, may_lack=is_shown or self.may_gain_nodes)
        self._name_unlisted(is_shown)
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
        self.policy_notices = (*self._assumed_priority(), *self._topologies(), *self._lacking_exports())
        """What was assumed that matters only under Slurm's policy."""

    def ignored(self) -> tuple[Ignored, ...]:
        settings = (*self._settings, *self._accounting.settings, *self._overrides.settings)
        return reasons.passed_over(settings, self.path)

    def unused(self, governing: Policy) -> dict[str, str]:
        """By key of --set, why a replay under that policy ignores it."""
        of_file = {
            (each.key.lower(), each.value)
            for key in policy.LISTS
            if (whole := self._of_file.find(key))
            for each in policy.split_list(whole.value, whole)
        }
        words = [each for key, record in self.lists.items() for each in record if not each.line]
        added = [each for each in words if (each.key.lower(), each.value) not in of_file]
        self._pass_over_enforcement(of_file)
        return unused.find(self._overrides, added, self.policy, is_replaced=governing.slurm is None)

    def _pass_over_enforcement(self, of_file: set[tuple[str, str]]) -> None:
        """Its words mean only whether limits hold."""
        before = Record(Setting(*word) for word in of_file)
        for each in self.lists["AccountingStorageEnforce"]:
            is_new = not each.line and each.key not in before and each.key.lower() not in ("none", "limits")
            if is_new and policy.enforces_limits(before) == self.policy.enforces_limits:
                each.pass_over("of AccountingStorageEnforce, only whether limits hold is modelled")

    def pass_over_resources(self, held: Collection[str]) -> None:
        """Notes the limits and weights of resources other than those that jobs are known to hold."""
        for each in (*self._settings, *self._accounting.settings, *self._overrides.settings):
            if each.is_used and not each.reason and "tres" in each.key.lower() and "=" in each.value:
                lacking = [name for name in values.tres(each.value) if name not in held]
                if lacking:
                    each.pass_over(
                        f"no job is known to hold {lacking[0]}, so that part of it counts for nothing"
                    )

    def pass_over_strangers(self, scope: str, names: Collection[str]) -> None:
        """Notes what --set says of `qos` or `accounts` that are neither exported nor among these."""
        for name, settings in self._overrides.scoped[scope].items():
            is_exported = ("qos" if scope == "qos" else "associations") in self.exported
            is_of_partition = any(each.qos == name.lower() for each in self.policy.partitions.values())
            if not (is_exported or is_of_partition or name.lower() in (ROOT, "normal", *names)):
                for each in settings:
                    each.pass_over(f"no job has {name}")

    def is_changed(self, scope: str, name: str) -> bool:
        """Whether --set speaks of this one of the `qos`, `accounts` or `users`."""
        return name.lower() in map(str.lower, self._overrides.scoped[scope])

    def _read(self, statements: Iterable[Statement], version: str) -> None:
        config = [Setting(policy.VERSION, version)] if version else []
        for line in statements:
            self._settings += line
            head, *rest = line
            kind = head.key.lower()
            for each in rest:
                each.key = _ALIASES.get(each.key.lower(), each.key)
            _pass_over_unknown(*((rest, LINES[kind]) if kind in LINES else (line, CONFIG_KEYS)))
            if kind == "nodename":
                self._add_nodes(head, rest)
            elif kind == "partitionname":
                self._partitions.define(head, rest)
            elif kind in ("nodeset", "downnodes"):
                self._node_lines.append(line)
            elif kind not in LINES:
                config += line
        self._of_file = Record(config)
        self._config = laid_over(self._of_file, self._overrides.config)

    def _complete_nodes(self, inferred: dynamic.Inferred | None) -> tuple[str, ...]:
        """Adds the dynamic nodes, of which it returns a notice, and then the sets and states."""
        lists = [Record(line).find("Nodes") or line[0] for line in self._node_lines]
        lists += filter(None, (each.find("Nodes") for each in self._partitions.records.values()))
        self._hosts.require_few(lists)
        by_feature = {head.value for head, *rest in self._node_lines if "Features" in Record(rest)}
        notices = dynamic.add_nodes(inferred, self._hosts, self._partitions, by_feature) if inferred else ()
        for head, *rest in self._node_lines:
            (self._hosts.define_set if head.key.lower() == "nodeset" else self._hosts.take_down)(head, rest)
        return notices

    def _has_room(self) -> bool:
        most = self._config.find("MaxNodeCount")
        return most is not None and most.value.isdecimal() and int(most.value[:12]) > len(self._hosts.records)

    def _name_unlisted(self, is_shown: bool) -> None:
        if (unlisted := self._hosts.unlisted) and self._hosts.records:
            hidden = " scontrol hides FUTURE nodes, and before 23.02 cloud nodes that are powered down."
            self.notices.append(
                f"Nodes that are named but not defined are left out: {len(unlisted):,}, such as"
                f" {next(iter(unlisted))}.{hidden * is_shown}"
            )

    def _add_nodes(self, head: Setting, settings: list[Setting]) -> None:
        if {"name", "autodetect"} & {each.key.lower() for each in settings}:
            raise InputError("this is a line of gres.conf; give slurm.conf instead", head.path, head.line)
        self._hosts.define(head, settings)

    def _list(self, key: str) -> Record:
        whole = self._config.find(key)
        parts = whole.read(lambda text: policy.split_list(text, whole)) if whole else []
        self._settings += parts
        _pass_over_unknown(parts, LISTS[key])
        first = Record(reversed(parts))  # which is the one that Slurm finds
        return (
            Record(first.settings[each.key.lower()] for each in parts)
            if whole and whole.line
            else Record(parts)
        )

    def _selection(self) -> Selection:
        records = set(self._hosts.records.values())
        has_memory = any("RealMemory" in each for each in records)
        selection = policy.selection(self._config, self.lists["SelectTypeParameters"], has_memory)
        if "SelectType" in self._config or not records:
            return selection
        if selection.is_linear:
            sign = policy.sign_of_age(self._config)
            self.notices.append(
                f"SelectType is not set, and {sign} is of a Slurm before 23.11, so jobs get whole nodes."
            )
        elif self.assumes_version:
            self.notices.append(
                "SelectType is not set, so jobs share nodes, as in Slurm 23.11 and later. For an older Slurm,"
                " give --set SelectType=select/linear."
            )
        return selection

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

    def _assumed_priority(self) -> Iterator[str]:
        """With no weight the two types agree."""
        weights = (self._of_file.find(key) for key in (*policy.WEIGHTS, "PriorityWeightTRES"))
        is_weighted = any(each and each.value != "0" and not each.reason for each in weights)
        if is_weighted and self.assumes_version and "PriorityType" not in self._config:
            yield (
                "PriorityType is not set, so the weights hold, as in Slurm 23.11 and later. For an older"
                " Slurm, give --set PriorityType=priority/basic."
            )

    def _topologies(self) -> Iterator[str]:
        if isfile(Path(self.path).parent / "topology.yaml"):  # noqa: PTH113 - never raises
            yield "topology.yaml is ignored: the network's topology plays no part in placing jobs."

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


def _pass_over_unknown(settings: Iterable[Setting], known: Collection[str]) -> None:
    for each in settings:
        if each.key.lower() not in known:
            each.pass_over(UNKNOWN)
