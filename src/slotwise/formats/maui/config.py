"""Reads maui.cfg as the tables of slotwise.toml, so that the same overrides work on both.

What no table can say is applied to the nodes, the jobs and the reservations once they are known.

## maui.cfg

Where the file is silent, Maui's defaults hold. Each parameter that has no effect is listed with its line and
the reason. `--set` takes Maui's names, as in `'USERCFG[DEFAULT] MAXJOB=20'`, and those of slotwise.toml,
which win. Jobs arrive at their submit times, as under SIMJOBSUBMISSIONPOLICY NORMAL, and the replay runs to
the end.

- SIMRESOURCETRACEFILE gives the nodes, and SIMWORKLOADTRACEFILE the history unless one is given. A path
  starts from the file's folder. If nothing is there, a file of that name in that folder is used, and a copied
  folder uses its own. Without the nodes, give `--set resource_trace=PATH` or `--procs`.
- SIMNODECOUNT keeps the first nodes. NODECFG takes PARTITION, SPEED, PROCSPEED, FEATURES and MAXJOB=1.
- SIMSCALEJOBRUNTIME is `scale_run_times`. SIMFLAGS, DEFAULTDOMAIN, FEATUREPROCSPEEDHEADER,
  SIMDEFAULTJOBFLAGS, SIMIGNOREJOBFLAGS and JOBNODEMATCHPOLICY are [the keys of `[maui]`](settings.md#maui).
- SIMWCSCALINGPERCENT scales limits and run times. SIMWCACCURACY makes each run time that fraction of its
  limit, and SIMWCACCURACYCHANGE moves limits that percentage of the way to run times.
- QDEF is the QOS of jobs that name none: the user's, or else the group's, account's or class's. QLIST and
  PLIST are ignored.
- NODESETPOLICY, NODESETATTRIBUTE and NODESETLIST give the default node set, if NODESETDELAY is above 0.

### Standing reservations

SRCFG takes PERIOD, DAYS, STARTTIME and ENDTIME, where a week begins on Sunday. Its nodes come from HOSTLIST,
NODEFEATURES and PARTITION, and its size from TASKCOUNT and the PROCS of RESOURCES. Tasks go on the last
nodes, and avoid earlier reservations unless ACCESS=SHARED. It admits by USERLIST, GROUPLIST, ACCOUNTLIST,
CLASSLIST, QOSLIST, JOBATTRLIST, and MAXTIME or TIMELIMIT. Host lists may have names, ranges or regular
expressions, and stand for {MOST_LISTED} names in all.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os.path import exists
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from slotwise.common.hostlist import count_listed, expand_hosts
from slotwise.common.quantities import DAY, HOUR, MINUTE, WEEK, parse_count
from slotwise.formats.config_files import Locator, Place
from slotwise.formats.maui.parameters import (
    EACH,
    Parameters,
    Section,
    boolean,
    not_negative,
    number,
    seconds,
    words,
)
from slotwise.formats.maui.policy import limits_table, policy_table, priority_table
from slotwise.formats.maui.resources import DEFAULT_PARTITION
from slotwise.formats.settings.policy import span_of_days
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster, Node, Partition
from slotwise.model.reservation import Access, Reservation
from slotwise.model.resources import CPUS, LATEST_TIME

if TYPE_CHECKING:
    import polars as pl

    from slotwise.formats.history import History

RESOURCE_TRACE: Final = "SIMRESOURCETRACEFILE"
WORKLOAD_TRACE: Final = "SIMWORKLOADTRACEFILE"

_PARAMETER: Final = re.compile(
    rb"(?im)(?:^|\r)[ \t]*(?:[a-z]+CFG\[|(?:[a-z]+(?:WEIGHT|POLICY|DEPTH|INTERVAL)"
    rb"|(?:SIM|SERVER|ADMIN|LOG)\w+|DEFAULTDOMAIN|BACKFILLMETRIC)(?:\[\w*\])?[ \t]+[^=\s])"
)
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
        self._reservations = _standing_reservations(parameters.sections("SRCFG"))
        tables = {
            "policy": policy_table(parameters),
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
        """What is wrong and how to fix it, if the resource trace is not there."""
        fix = "give its place with --set resource_trace=PATH"
        return f"{self._lacks[RESOURCE_TRACE]}; {fix}" if RESOURCE_TRACE in self._lacks else None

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


# Nodes


class _NodeCfg(NamedTuple):
    partition: str | None = None
    speed: float | None = None
    features: list[str] | None = None
    exclusive: bool | None = None


class NodeSettings:
    """SIMNODECOUNT and NODECFG, which apply to the nodes wherever those came from."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._count = parameters.get("SIMNODECOUNT", parse_count) or None
        self._cfgs = {name: _node_cfg(section) for name, section in parameters.sections("NODECFG").items()}

    def apply(
        self, nodes: Iterable[Node], partitions: tuple[Partition, ...]
    ) -> tuple[dict[str, Node], tuple[Partition, ...]]:
        """The nodes by name, and their partitions."""
        kept = {node.name: self._configured(node) for node in list(nodes)[: self._count]}
        if not kept:
            self._parameters.ignore("SIMNODECOUNT", "there is no list of nodes")
        for name, section in self._parameters.sections("NODECFG").items():
            if not (kept if name == EACH else name in kept):
                for attribute in section.entries:
                    section.ignore(attribute, "the cluster has no such node")
        return kept, self._partitions(kept, partitions)

    def _cfg_of(self, name: str) -> _NodeCfg:
        own, usual = self._cfgs.get(name, _NodeCfg()), self._cfgs.get(EACH, _NodeCfg())
        return usual._replace(**{key: value for key, value in own._asdict().items() if value is not None})

    def _configured(self, node: Node) -> Node:
        cfg = self._cfg_of(node.name)
        return replace(
            node,
            speed=cfg.speed or node.speed,
            features=node.features.union(cfg.features or ()),
            exclusive=cfg.exclusive or node.exclusive,
        )

    def _partitions(self, nodes: dict[str, Node], known: tuple[Partition, ...]) -> tuple[Partition, ...]:
        moved = {name: partition for name in nodes if (partition := self._cfg_of(name).partition)}
        staying = nodes.keys() - moved.keys()
        members = defaultdict(set, {partition.name: staying & partition.nodes for partition in known})
        if moved and not known:
            members[DEFAULT_PARTITION] = staying
        for name, partition in moved.items():
            members[partition].add(name)
        return tuple(Partition(name, frozenset(names)) for name, names in members.items() if names)


def _node_cfg(section: Section) -> _NodeCfg:
    most_jobs = section.get("MAXJOB", parse_count)
    if most_jobs and most_jobs > 1:
        section.ignore("MAXJOB", "a node takes one job or any number")
    relative, in_megahertz = section.get("SPEED", not_negative), section.get("PROCSPEED", not_negative)
    if relative and in_megahertz:
        section.ignore("SPEED", "PROCSPEED gives the speed")
    exclusive = None if most_jobs is None else most_jobs == 1
    return _NodeCfg(
        section.get("PARTITION", str), in_megahertz or relative, section.get("FEATURES", words), exclusive
    )


# Jobs

_SELECTIONS: Final = {"ONEOF": "oneof", "ANYOF": "anyof", "FIRSTOF": "firstof"}
_ATTRIBUTES: Final = {"FEATURE": "feature", "MEMORY": "memory", "PROCSPEED": "speed"}


class JobSettings:
    """What maui.cfg changes in the jobs themselves: their times, default QOS and node sets."""

    def __init__(self, parameters: Parameters) -> None:
        self._scale = (parameters.get("SIMWCSCALINGPERCENT", not_negative) or 100) / 100
        self._accuracy = parameters.get("SIMWCACCURACY", not_negative)
        self._accuracy_change = (parameters.get("SIMWCACCURACYCHANGE", number) or 0) / 100
        self._node_set = _node_set(parameters)
        self._default_qos: dict[str, dict[str, str]] = {}
        for kind, name, section in parameters.credentials():
            if kind != "qos" and (qos := section.get("QDEF", str)):
                self._default_qos.setdefault(kind, {})[name] = qos

    def apply(self, history: "History") -> "History":
        jobs = self._with_times(history.jobs)
        jobs = _with_default(jobs, "qos", self._qos_choices(jobs))
        return replace(
            history, jobs=_with_default(jobs, "node_set", [self._node_set] if self._node_set else [])
        )

    def _with_times(self, jobs: "pl.DataFrame") -> "pl.DataFrame":
        import polars as pl

        if self._scale == 1 and not (self._accuracy or self._accuracy_change):
            return jobs
        run, limit = pl.col("run") * self._scale, pl.col("limit" if "limit" in jobs else "run") * self._scale
        if self._accuracy:
            run = (limit * self._accuracy).fill_null(run)
        times = {"run": run, "limit": limit + (run - limit) * self._accuracy_change}
        return jobs.with_columns(
            time.round().clip(1, LATEST_TIME).cast(pl.Int64).alias(name) for name, time in times.items()
        )

    def _qos_choices(self, jobs: "pl.DataFrame") -> "list[pl.Expr | str]":
        """That of the job's user, group, account or class, and then those of DEFAULT."""
        import polars as pl

        own = [
            pl.col(kind).cast(pl.String).replace_strict(by_name, default=None, return_dtype=pl.String)
            for kind, by_name in self._default_qos.items()
            if kind in jobs
        ]
        return [*own, *(by_name[ANYONE] for by_name in self._default_qos.values() if ANYONE in by_name)]


def _with_default(jobs: "pl.DataFrame", column: str, choices: "list[pl.Expr | str]") -> "pl.DataFrame":
    import polars as pl

    if not choices:
        return jobs
    written = [pl.col(column).cast(pl.String)] if column in jobs else []
    defaults = [pl.lit(choice) if isinstance(choice, str) else choice for choice in choices]
    return jobs.with_columns(pl.coalesce(*written, *defaults).alias(column))


def _node_set(parameters: Parameters) -> str | None:
    """As a history spells it."""
    selection = parameters.choice("NODESETPOLICY", _SELECTIONS)
    attribute = parameters.choice("NODESETATTRIBUTE", _ATTRIBUTES)
    values = parameters.get("NODESETLIST", words)
    if parameters.get("NODESETDELAY", seconds) and selection and attribute:
        return f"{selection}:{attribute}" + (f":{','.join(values)}" if values else "")
    for name in ("NODESETPOLICY", "NODESETATTRIBUTE", "NODESETLIST", "NODESETDELAY"):
        parameters.ignore(
            name, "a node set binds only with a policy, an attribute and a NODESETDELAY above 0"
        )
    return None


# Standing reservations

MOST_LISTED: Final = 3_000_000
"""The names that all HOSTLISTs together may stand for."""

_PERIODS: Final = {"DAY": DAY, "DAILY": DAY, "WEEK": WEEK, "WEEKLY": WEEK, "INFINITY": 0, "INFINITE": 0}
_WEEK: Final = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
"""As Maui counts its days."""
_LISTS: Final = {
    "USERLIST": "users",
    "GROUPLIST": "groups",
    "ACCOUNTLIST": "accounts",
    "CLASSLIST": "classes",
    "QOSLIST": "qos",
    "JOBATTRLIST": "attributes",
}


class StandingReservation:
    """An SRCFG: when and for whom as a table, and where once the nodes are known."""

    def __init__(self, section: Section) -> None:
        self._section = section
        self.table = _when(section) | _who(section)
        self._hosts = section.get("HOSTLIST", str)
        self._features = frozenset(section.get("NODEFEATURES", words) or ())
        self._partition = section.get("PARTITION", lambda text: text.strip("[]")) or "ALL"
        self._tasks = section.get("TASKCOUNT", parse_count)
        self._task_cpus = _task_cpus(section)
        self._shares = section.choice("ACCESS", {"DEDICATED": False, "SHARED": True})
        section.ignore("DEPTH", "every recurrence is known in advance")

    def place(self, reservation: Reservation, cluster: Cluster, taken: set[str]) -> list[Reservation]:
        """One for each count of cpus that it has on a node. `taken` gains the nodes that it chose."""
        nodes = [] if cluster.is_pool and not self._is_count_of_cpus() else self._candidates(cluster)
        if not self._shares:
            nodes.sort(key=lambda node: node.name in taken)
        by_cpus = defaultdict(set)
        for name, cpus in self._spread(nodes).items():
            by_cpus[reservation.cpus or cpus].add(name)
            taken.add(name)
        for attribute in () if by_cpus else self._section.entries:
            self._section.ignore(attribute, "the cluster has none of the reservation's nodes")
        return [
            replace(
                reservation, name=reservation.name + (f".{n}" if n else ""), nodes=frozenset(names), cpus=cpus
            )
            for n, (cpus, names) in enumerate(by_cpus.items())
        ]

    def _is_count_of_cpus(self) -> bool:
        return bool(self._task_cpus) or not self._tasks

    def _candidates(self, cluster: Cluster) -> list[Node]:
        """The last first, since jobs fill the cluster from its start."""
        names = {node.name for node in cluster.nodes}
        if self._hosts:
            names = self._section.get("HOSTLIST", partial(_matching, names=names)) or set()
        if self._partition != "ALL":
            inside = (each.nodes for each in cluster.partitions if each.name == self._partition)
            names = names.intersection(next(inside, ()))
        return [n for n in cluster.nodes[::-1] if n.name in names and self._features <= n.features]

    def _spread(self, nodes: list[Node]) -> Mapping[str, int | None]:
        """The cpus that it takes of each node. None is the whole node."""
        if not self._tasks:
            return {node.name: self._task_cpus for node in nodes}
        nodes = [node for node in nodes if node.available]
        if not self._task_cpus:
            return dict.fromkeys(node.name for node in nodes[: self._tasks])
        spread, left = {}, self._tasks
        for node in nodes:
            if tasks := min(left, node.resources[CPUS] // self._task_cpus):
                spread[node.name] = tasks * self._task_cpus
                left -= tasks
        return spread


def _standing_reservations(sections: Mapping[str, Section]) -> dict[str, StandingReservation]:
    listed = 0
    for section in sections.values():
        for item in section.get("HOSTLIST", _items) or ():
            with suppress(ValueError):
                listed += count_listed(item.strip("^$"))
        if listed > MOST_LISTED:
            raise section.error("HOSTLIST", f"the lists may have {MOST_LISTED:,} hosts in all")
    return {name: StandingReservation(section) for name, section in sections.items()}


def _when(section: Section) -> dict[str, Any]:
    period = section.choice("PERIOD", _PERIODS)
    if period == 0:
        return {}
    period = period or DAY
    prefix = "W" if period == WEEK and ("WSTARTTIME" in section or "WENDTIME" in section) else ""
    opens = (section.get(f"{prefix}STARTTIME", seconds) or 0) % period
    length = ((section.get(f"{prefix}ENDTIME", seconds) or 0) - opens) % period or period
    days = [_WEEK[opens // DAY]] if period == WEEK else section.get("DAYS", _days) or ["all"]
    clock = f"{opens % DAY // HOUR}:{opens % HOUR // MINUTE:02}:{opens % MINUTE:02}"
    return {"days": days, "opens": clock, "duration": length}


def _days(text: str) -> list[str]:
    return [day for day in words(text) if span_of_days(day)]


def _who(section: Section) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for attribute, key in _LISTS.items():
        names = section.get(attribute, words) or []
        plain = [name.rstrip("+-=*") for name in names if not name.startswith(("!", "~"))]
        if len(plain) < len(names) or any(name.endswith("*") for name in names):
            section.ignore(attribute, "its names admit jobs, but the marks ! ~ * bar none")
        if plain:
            table[key] = plain
    for attribute in ("MAXTIME", "TIMELIMIT"):
        longest = section.get(attribute, lambda text: 0 if text == "-1" else seconds(text.rstrip("+-=*")))
        if longest:
            table["max_time"] = longest
    return table


def _task_cpus(section: Section) -> int | None:
    """None is a whole node."""
    written = section.get("RESOURCES", str.upper) or ""
    if re.search("MEM|DISK|SWAP", written):
        section.ignore("RESOURCES", "only its PROCS are set aside")
    found = re.search(r"PROCS[:=](\d{1,9})", written)
    return int(found[1]) or None if found else None


def _matching(expressions: str, names: set[str]) -> set[str]:
    """Each item is a name, a host list such as n[01-16], or else a regular expression."""
    if expressions.strip("[]").upper() == "ALL":
        return names
    return {name for item in _items(expressions) for name in _matching_item(item, names)}


def _items(expressions: str) -> list[str]:
    return re.findall(r"(?:[^,:|\[(]|\[[^\]]*\]?|\([^)]*\)?)+", expressions)


def _matching_item(item: str, names: set[str]) -> Iterable[str]:
    with suppress(ValueError):
        if listed := names.intersection(expand_hosts(item.strip("^$"))):
            return listed
    import polars as pl  # its expressions take linear time, whatever the file holds

    hosts = pl.Series(list(names), dtype=pl.String)
    try:
        return hosts.filter(hosts.str.contains(item)).to_list()
    except pl.exceptions.ComputeError:
        if re.fullmatch(r"[\w.-]*\[[\d,-]+\][\w.-]*", item):
            return ()  # a host list, of which the cluster has none
        raise ValueError(f"{item!r} is neither a host list nor a regular expression") from None


# What only `showbf` reads. No replay does, so these entries are not marked as used.

_HOLDERS: Final = ("USERCFG", "GROUPCFG", "ACCOUNTCFG", "CLASSCFG")
"""In the order of Access's lists."""


def is_node_centric(parameters: Parameters) -> bool:
    return "NODECENTRIC" in map(str.upper, _words_of(parameters, "DISPLAYFLAGS"))


def qos_access(parameters: Parameters) -> dict[str, Access]:
    """Who may use each QOS that a QLIST or QDEF grants to some, and none grants to all."""
    holders: dict[str, list[set[str]]] = defaultdict(lambda: [set() for _ in _HOLDERS])
    for place, kind in enumerate(_HOLDERS):
        for name, section in parameters.sections(kind).items():
            for qos in (*_words_of(section, "QLIST"), *_words_of(section, "QDEF")):
                holders[qos][place].add(name)
    common = _words_of(parameters, "SYSCFG")
    return {
        qos: Access(frozenset(users), frozenset(groups), frozenset(accounts), frozenset(classes))
        for qos, (users, groups, accounts, classes) in holders.items()
        if EACH not in users | groups | accounts | classes and qos not in common
    }


def _words_of(section: Section, name: str) -> list[str]:
    """A list may end in & or ^, to say how it combines with others."""
    entry = section.entries.get(name)
    return [word.rstrip("&^") for word in words(entry.value.replace("=", " "))] if entry else []
