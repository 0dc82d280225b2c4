"""A whole configuration: slurm.conf with its includes, sacctmgr's exports and the overrides.

## slurm.conf

`--cluster slurm.conf` gives a replay the site's nodes, partitions and policy. Where the file is out of reach,
the joined output of `scontrol show config`, `scontrol -a show node` and `scontrol -a show partition` serves
as one. That lacks the nodes that `scontrol` hides, which `--from slurm` finds: future ones, and before 23.02
cloud nodes that are powered down.

Keys may have any letter case. Comments, quotes, escapes, continuations, host lists and `DEFAULT` lines work
as in Slurm. `Include` takes `%c` and wildcards, and in a copied folder it reads the copy's own files. These
keys are read:

- Of nodes: {slurm.cluster.NODE_KEYS}, with the lines `NodeSet` and `DownNodes`.
- Of partitions: {slurm.cluster.PARTITION_KEYS}.
- Of the cluster: {slurm.policy.KEYS}, with `cred_expire` of `AuthInfo`.
- Of `SchedulerParameters`: {slurm.policy.SCHEDULER_PARAMETERS}, with `requeue_delay` and
  `preempt_youngest_first`, which is `youngest_first` in `PreemptParameters`.
- Of `PriorityFlags`: {slurm.conf.ignored.PRIORITY_FLAGS}.
- Of `SelectTypeParameters`: `CR_CPU`, `CR_Core` and `CR_Socket`, with or without `_Memory`, and `CR_Memory`
  and `CR_LLN`.
- Of topology and power saving: {slurm.conf.layout.KEYS}.

What is absent has Slurm's default. The defaults from before 23.11, `select/linear` and `priority/basic`, hold
if the file has a setting that later versions refuse, such as `select/cons_res`, or if the history is of an
older Slurm. Otherwise `select/cons_tres` and `priority/multifactor` do. If no node has a `RealMemory`, memory
is left out. GPUs come from each node's `Gres`, so gres.conf is not needed. Where nodes register themselves,
and the file names none or has a larger `MaxNodeCount`, the missing ones are inferred from the history.

A configuration may have {slurm.conf.text.MOST_TEXT:bytes} and {slurm.settings.MOST_LINES} lines or settings,
in {slurm.conf.text.MOST_FILES} files that nest {slurm.conf.text.DEEPEST_INCLUDE} deep. A file may be included
{slurm.conf.text.MOST_READINGS} times, and a line may have {slurm.conf.cluster_lines.MOST_KEYS} keys. There
may be {slurm.conf.cluster_lines.MOST_NODES} nodes, and partitions and sets may hold
{slurm.conf.cluster_lines.MOST_SELECTED} in all.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from os.path import isfile
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.formats.config_files import Ignored
from slotwise.formats.settings.document import Key
from slotwise.model.policy import Policy
from slotwise.model.slurm import ROOT
from slotwise.slurm import policy
from slotwise.slurm.cluster import SelectType, select_type
from slotwise.slurm.conf.accounting import Accounting
from slotwise.slurm.conf.cluster_lines import ClusterLines, Inferred, merged
from slotwise.slurm.conf.events import read_outages, read_reservations
from slotwise.slurm.conf.exports import COMMANDS, find_files
from slotwise.slurm.conf.ignored import explain, list_ignored, unused_by_other_policy, unused_by_slurm
from slotwise.slurm.conf.layout import power_saving, switches_of
from slotwise.slurm.conf.overrides import ConfOverrides
from slotwise.slurm.conf.text import ParsedConf
from slotwise.slurm.settings import ConfRecord, Setting, tres
from slotwise.slurm.syntax import items
from slotwise.slurm.vocabulary import LINES, LISTS

_REPLACED: Final = (
    "Slotwise's own policy takes the place of Slurm's. Partitions keep their rules, and associations"
    " and QOS all their limits."
)


class SeenInJobs(NamedTuple):
    """What the jobs of a history hold, and their QOS and accounts in lower case."""

    resources: Collection[str]
    qos: Collection[str]
    accounts: Collection[str]


class SlurmConf:
    """The nodes, partitions and policy of a slurm.conf under one set of overrides."""

    def __init__(
        self,
        parsed: ParsedConf,
        overrides: Mapping[str, str] = {},
        inferred: Inferred | None = None,
        version: str = "",
    ) -> None:
        """`version` is that of the Slurm which has this file, if it is known. Some defaults depend on it."""
        self.path, self.notices = parsed.path, list(parsed.notices)
        self._overrides = ConfOverrides(overrides)
        self._settings: list[Setting] = []
        self._lines = lines = ClusterLines(self.notices)
        self._of_file = self._read(parsed, version)
        self._config = config = merged(self._of_file, self._overrides.config)
        self.assumes_version = not (
            policy.VERSION in config or ("SelectType" in config and "PriorityType" in config)
        )
        """Whether it leaves to a default what depends on the version, which is not known."""

        self.may_gain_nodes = not lines.nodes.records or (not parsed.is_listing and self._has_room())
        """Whether nodes register themselves, so that it need not name them all."""
        self.inferred_notices = lines.complete(inferred)
        of_site = frozenset(lines.nodes.records)
        if parsed.is_listing and config.text("PreemptMode") != self._of_file.text("PreemptMode"):
            lines.partitions.forget_inherited("PreemptMode", self._of_file)
        lines.apply(self._overrides, may_lack=parsed.is_listing or self.may_gain_nodes)
        self.counts = lines.counts
        self._note_unlisted(parsed.is_listing)

        self.lists = self._read_lists()
        select, partitions = self._select_type(), lines.partitions
        self.nodes = lines.nodes.build(select, exclusive=select.is_linear and not partitions.records)
        self.partitions = partitions.build(config, select) if self.nodes else ()
        self.default_times, self.alternates = partitions.default_times(), partitions.alternates()
        self.overridden = partitions.overridden(self._overrides.config)

        cluster = config.get("ClusterName", str.lower, "")
        files = find_files((self.path, *parsed.replaces), cluster, self._overrides.files)
        self._accounting = accounting = self._read_accounting(files, cluster)
        self.paths = (*parsed.paths, *files.values())
        """Every file that was read."""
        self.has_own_reservations = "reservations" not in self._overrides.files
        """Whether they are those that the site really had, and not a scenario's."""
        self.exported, self.left_out = frozenset(files), self._overrides.left_out
        names = frozenset(node.name for node in self.nodes)
        self.outages = read_outages(files.get("events"), cluster, names, names - of_site, self.notices)
        self.reservations = read_reservations(files.get("reservations"), cluster, self.nodes, self.notices)
        self.licenses = policy.licenses_of(config)
        self.policy = replace(
            policy.build_policy(config, self.lists, partitions.records, *accounting.build()),
            switches=switches_of(config, files.get("topology")),
            power_saving=power_saving(config, lines.nodes.resolve, partitions.records, partitions.members),
        )
        self.policy_notices = (*self._assumed_priority(), *self._assumed_layout(), *self._lacking_exports())
        """What was assumed that matters only under Slurm's policy."""

    def is_changed(self, scope: str, name: str) -> bool:
        """Whether --set speaks of this one of the `qos`, `accounts` or `users`."""
        return name.lower() in map(str.lower, self._overrides.scoped[scope])

    def ignored(self, seen: SeenInJobs | None = None) -> tuple[Ignored, ...]:
        reasons = self._without_jobs(seen)
        return list_ignored((_with_reason(each, reasons) for each in self._all_settings()), self.path)

    def unused(self, governing: Policy, seen: SeenInJobs | None = None) -> dict[str, str]:
        """By key of --set, why a replay under that policy ignores it."""
        overrides, found = self._overrides, dict[str, str]()
        words = self._added_words()
        reasons = self._without_jobs(seen) | self._idle_enforcement()
        unscoped = (("", each) for each in (*overrides.config, *overrides.scheduler, *words))
        for scope, each in (*unscoped, *overrides.by_scope()):
            if each.reason or each in reasons or (each.value and not each.is_used and each in words):
                reason = explain(_with_reason(each, reasons))[0]
            elif governing.slurm is None:
                reason = unused_by_other_policy(scope, each, self.policy)
            else:
                reason = unused_by_slurm(scope, each, self.policy)
            if reason:
                written = each.key if each.value == "yes" and each in words else f"{each.key}={each.value}"
                found.setdefault(each.set_key, f"{written} would change nothing: {reason}")
        return found

    # Reading

    def _read(self, parsed: ParsedConf, version: str) -> ConfRecord:
        """Returns the settings of the whole cluster."""
        config = [Setting(policy.VERSION, version)] if version else []
        for line in parsed.statements():
            self._settings += line
            if line[0].key.lower() in LINES:
                self._lines.add(line)
            else:
                config += line
        return ConfRecord(config)

    def _has_room(self) -> bool:
        most = self._config.text("MaxNodeCount")
        return most.isdecimal() and int(most[:12]) > len(self._lines.nodes.records)

    def _note_unlisted(self, is_listing: bool) -> None:
        if (unlisted := self._lines.nodes.unlisted) and self._lines.nodes.records:
            hidden = " scontrol hides FUTURE nodes, and before 23.02 cloud nodes that are powered down."
            self.notices.append(
                f"Nodes that are named but not defined are left out: {len(unlisted):,}, such as"
                f" {next(iter(unlisted))}.{hidden * is_listing}"
            )

    def _read_lists(self) -> dict[str, ConfRecord]:
        lists = {}
        for key in LISTS:
            words = policy.split_list(self._config, key)
            self._settings += words
            lists[key] = policy.read_list(words)
        lists["SchedulerParameters"] |= self._overrides.scheduler
        return lists

    def _select_type(self) -> SelectType:
        records = set(self._lines.nodes.records.values())
        has_memory = any("RealMemory" in each for each in records)
        select = select_type(self._config, self.lists["SelectTypeParameters"], has_memory)
        if "SelectType" in self._config or not records:
            return select
        if select.is_linear:
            sign = policy.old_version_sign(self._config)
            self.notices.append(
                f"SelectType is not set, and {sign} is of a Slurm before 23.11, so jobs get whole nodes."
            )
        elif self.assumes_version:
            self.notices.append(
                "SelectType is not set, so jobs share nodes, as in Slurm 23.11 and later. For an older Slurm,"
                " give --set SelectType=select/linear."
            )
        return select

    def _read_accounting(self, files: Mapping[str, str], cluster: str) -> Accounting:
        accounting, scoped = Accounting(files, cluster, self.notices), self._overrides.scoped
        for name, settings in scoped["qos"].items():
            accounting.change_qos(name.lower(), settings)
        for name, settings in scoped["accounts"].items():
            accounting.change_account(name.lower(), settings)
        for name, settings in scoped["users"].items():
            accounting.change_user(name, settings)
        if not policy.enforces_limits(self.lists["AccountingStorageEnforce"]):
            accounting.ignore_limits()
        return accounting

    def _assumed_priority(self) -> Iterator[str]:
        """With no weight the two types agree."""
        stated = self._of_file.find_all((*policy.WEIGHTS, "PriorityWeightTRES"))
        is_weighted = any(each.value != "0" and not each.reason for each in stated)
        if is_weighted and self.assumes_version and "PriorityType" not in self._config:
            yield (
                "PriorityType is not set, so the weights hold, as in Slurm 23.11 and later. For an older"
                " Slurm, give --set PriorityType=priority/basic."
            )

    def _assumed_layout(self) -> Iterator[str]:
        if self.policy.power_saving and "ResumeTime" not in self._config:
            yield (
                "A node that is powered down is taken to come up in half of ResumeTimeout, which is"
                f" {self.policy.power_saving[0].resume_time:,} s. Give --set ResumeTime=SECONDS for another."
            )
        if isfile(Path(self.path).parent / "topology.yaml"):  # noqa: PTH113 - never raises
            yield "topology.yaml is ignored. Of the network's topology, only a tree in topology.conf is read."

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

    # What is ignored

    def _all_settings(self) -> tuple[Setting, ...]:
        return (*self._settings, *self._accounting.settings, *self._overrides.settings)

    def _without_jobs(self, seen: SeenInJobs | None) -> dict[Setting, str]:
        """The settings that speak of a resource, a QOS or an account that no job has, with the reason."""
        reasons: dict[Setting, str] = {}
        if seen is None:
            return reasons
        for each in self._all_settings():
            if each.is_used and not each.reason and "tres" in each.key.lower() and "=" in each.value:
                lacking = [name for name in tres(each.value) if name not in seen.resources]
                if lacking:
                    reasons[each] = (
                        f"no job is known to hold {lacking[0]}, so that part of it counts for nothing"
                    )
        always = {ROOT, "normal", *(each.qos for each in self.policy.partitions.values())}
        for scope, export, names in (("qos", "qos", seen.qos), ("accounts", "associations", seen.accounts)):
            for name, settings in self._overrides.scoped[scope].items():
                if not (export in self.exported or name.lower() in always or name.lower() in names):
                    reasons |= dict.fromkeys(settings, f"no job has {name}")
        return reasons

    def _words_of_file(self) -> ConfRecord:
        copies = ConfRecord(map(replace, self._of_file.find_all(LISTS)))  # reading marks a setting as used
        return policy.read_list([each for key in LISTS for each in policy.split_list(copies, key)])

    def _added_words(self) -> list[Setting]:
        """Those that --set puts into the file's lists."""
        before = self._words_of_file()
        words = (each for record in self.lists.values() for each in record if each.is_override)
        return [each for each in words if before.text(each.key) != each.value]

    def _idle_enforcement(self) -> dict[Setting, str]:
        """The words that --set adds to AccountingStorageEnforce, unless they change whether limits hold."""
        before = self._words_of_file()
        if policy.enforces_limits(before) != self.policy.enforces_limits:
            return {}
        return {
            each: "of AccountingStorageEnforce, only whether limits hold is modelled"
            for each in self.lists["AccountingStorageEnforce"]
            if each.is_override and each.key not in before and each.key.lower() not in ("none", "limits")
        }


def _with_reason(setting: Setting, reasons: dict[Setting, str]) -> Setting:
    return replace(setting, reason=reasons[setting], matters=True) if setting in reasons else setting


def governing(
    conf: SlurmConf, own: Policy, overridden: list[Key], has_classes: bool
) -> tuple[Policy, tuple[str, ...]]:
    """Slurm's policy unless the overrides ask for another, and notices. `own` is what they alone give."""
    keys = [tuple(part.lower().replace("-", "_") for part in key) for key in overridden]
    if has_classes or any(key[0] in ("policy", "priority") and key[-1] != "node_access" for key in keys):
        return replace(own, slurm_limits=conf.policy), (_REPLACED,)
    return replace(own, slurm=conf.policy), conf.policy_notices


def conf_lines(settings: Mapping[str, str], conf: SlurmConf | None = None) -> list[str]:
    """Lines to paste over their namesakes. Lists keep what the site has in them and Slotwise ignores."""
    given = ConfOverrides(settings)
    lines = {each.key: each.value for each in given.config}
    if "PriorityType" not in lines and lines.keys() & {*policy.FACTORS, "PriorityFlags"}:
        lines = {"PriorityType": "priority/multifactor"} | lines
    if conf and "PriorityFlags" in lines:
        kept = [each.key for each in conf.lists["PriorityFlags"] if not each.is_used]
        lines["PriorityFlags"] = ",".join([*items(lines["PriorityFlags"]), *kept])
    if given.scheduler:
        parameters = (conf.lists["SchedulerParameters"] if conf else ConfRecord()) | given.scheduler
        words = (each.key if each.value == "yes" else f"{each.key}={each.value}" for each in parameters)
        lines["SchedulerParameters"] = ",".join(words)
    return [f"{key}={value}" if value else f"#{key}=" for key, value in lines.items()]
