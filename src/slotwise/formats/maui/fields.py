"""Turns the text fields of a workload record into columns, parsing each distinct value once.

A parser gives the facts that one value states, by column name, or raises ValueError. A column exists only
if some value states it, so a field that a trace leaves empty costs next to nothing.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Final

import polars as pl

from slotwise.common.quantities import parse_count
from slotwise.errors import InputError
from slotwise.formats.history import Purpose
from slotwise.formats.maui.syntax import (
    ALL,
    DEFAULT,
    DEFAULT_CLASS,
    LOST_UNIT,
    NONE,
    MauiOptions,
    loses_unit,
    parse_counted,
    parse_generic_resources,
    parse_list,
    parse_maui_size,
    parse_name,
    speed_among,
)
from slotwise.formats.requests import GroupRequest, parse_node_set, parse_task_groups
from slotwise.model.cluster import Cluster
from slotwise.model.resources import LARGEST_AMOUNT, LATEST_TIME

Facts = dict[str, int | str | bool]
Parser = Callable[[str], Facts]

UNUSED: Final = "unused:"
"""Prefix of the facts that name something without effect."""
NOTICE: Final = "notice:"
"""Prefix of the facts that deserve a notice, whose words follow."""
FAULT: Final = "fault:"
"""Prefix of the facts that make a record unusable: the reason follows, and the value is an example."""
GENERIC: Final = "generic:"
"""Prefix of the facts that hold a generic resource's count per task."""

MOST_FACTS: Final = 256


def unused(name: str) -> Facts:
    return {UNUSED + name: True}


def notice(words: str) -> Facts:
    return {NOTICE + words: True}


def optional(rows: pl.DataFrame, name: str, dtype: type[pl.DataType] = pl.Int64) -> pl.Expr:
    """A column, which is null throughout if no value stated it."""
    return pl.col(name) if name in rows else pl.lit(None, dtype)


def prefixed(rows: pl.DataFrame, prefix: str) -> dict[str, pl.Expr]:
    """The columns with a prefix, by the rest of their names."""
    return {name.removeprefix(prefix): pl.col(name) for name in rows.columns if name.startswith(prefix)}


def check_width(columns: int) -> None:
    if columns > MOST_FACTS:
        raise InputError(f"the jobs ask for more than {MOST_FACTS} kinds of resource")


class FactDecoder:
    """Applies parsers to whole columns."""

    def __init__(self) -> None:
        self.unused: dict[str, None] = {}
        """The names of what had no effect, in the order met."""

    def decode(self, texts: pl.Series, parser: Parser) -> pl.DataFrame:
        """A row of facts for each text. The series' name says in faults what was unreadable."""
        if isinstance(texts.dtype, pl.Enum):
            labels = texts.dtype.categories
        else:
            labels = texts.drop_nulls().unique(maintain_order=True)
        codes = texts.cast(pl.Enum(labels)).to_physical()
        # A label that no row has any more belongs to a record that was left out.
        met = set(codes.unique()) if len(labels) > 1 else {codes.max()}
        found = [self._parse(text, parser, texts.name) if n in met else {} for n, text in enumerate(labels)]
        names = dict.fromkeys(name for facts in found for name in facts)
        check_width(len(names))
        table = pl.DataFrame({name: [facts.get(name) for facts in found] for name in names})
        return table.cast({pl.String: pl.Categorical}).select(pl.all().gather(codes)) if names else table

    def _parse(self, text: str, parser: Parser, label: str) -> Facts:
        try:
            facts = parser(text)
        except ValueError as error:
            return {f"{FAULT}unreadable {label}": str(error)}
        for name in [name for name in facts if name.startswith(UNUSED)]:
            self.unused[name.removeprefix(UNUSED)] = None
            del facts[name]
        return facts


def field_parsers(purpose: Purpose, cluster: Cluster | None, options: MauiOptions) -> dict[str, Parser]:
    """By field, in an order in which a later field's facts override an earlier one's."""
    hosts = _Hosts(cluster, options.default_domain)
    added, removed = _named_in_options(options.default_flags), _named_in_options(options.ignored_flags)
    parsers: dict[str, Parser] = {
        **_plain_parsers(),
        "tasks requested": partial(_parse_tasks, hosts),
        "features": partial(_parse_features, options.speed_feature),
        "flags": partial(_parse_flags, added=added, removed=removed),
        "required hosts": hosts.parse,
    }
    ignored = list(_ignored_fields(purpose, options))
    for field in ignored:
        parsers[field] = partial(_ignore, field, parsers[field])
    by_key: dict[str, Parser] = _EXTENSIONS | {
        "HOSTLIST": hosts.parse,
        "PARTITION": partial(_parse_partitions, cluster),
    }
    keys = {"HOSTLIST": "required hosts", "QOS": "QOS", "FLAGS": "flags", "MFEATURE": "features"}
    heeded = {key: parser for key, parser in by_key.items() if keys.get(key) not in ignored}
    return parsers | {"extensions": partial(_parse_extensions, heeded)}


def _plain_parsers() -> dict[str, Parser]:
    names = {"network": "network", "architecture": "arch", "OS": "os", "partition used": "used_partition"}
    sizes = {"node memory": "node_memory_mb", "node disk": "node_disk_mb"}
    sizes |= {f"{size} per task": f"{size}_per_task" for size in ("memory", "disk", "swap")}
    return {
        **{field: partial(_parse_name, column) for field, column in names.items()},
        **{field: partial(_parse_size, column) for field, column in sizes.items()},
        "user": partial(_name_unless, "user", (NONE,)),
        "group": partial(_name_unless, "group", (NONE,)),
        "account": partial(_name_unless, "account", (NONE, "0")),
        "memory comparison": partial(_parse_operator, "memory_operator"),
        "disk comparison": partial(_parse_operator, "disk_operator"),
        "wallclock limit": _parse_limits,
        "state": _parse_state,
        "class": _parse_class,
        "QOS": _parse_qos,
        "reservation": _parse_reservation,
        "resource set": _parse_set,
    }


def _ignored_fields(purpose: Purpose, options: MauiOptions) -> Iterator[str]:
    """Statistics have no use for required hosts, and always heed flags and features."""
    if options.ignores("class"):
        yield "class"
    if options.ignores("qos"):
        yield "QOS"
    if options.ignores("hostlist") or purpose == "stats":
        yield "required hosts"
    if options.ignores("flags") and purpose != "stats":
        yield "flags"
    if options.ignores("features") and purpose != "stats":
        yield "features"


def _ignore(field: str, parser: Parser, text: str) -> Facts:
    """Read a field as if it were empty, so that default flags still apply. A speed feature still scales."""
    facts = parser(DEFAULT_CLASS if field == "class" else NONE)
    if field == "features":
        facts |= {name: value for name, value in parser(text).items() if name == "speed"}
    return facts if text.upper() in (NONE, "0") else facts | unused(field)


# Names, sizes and limits

NO_QOS: Final = ("", "0", "-1", NONE, DEFAULT)
OPERATORS: Final = {"=": "==", "<>": "!=", NONE: ">="} | {
    operator: operator for operator in ("<", "<=", "==", "!=", ">=", ">")
}


def _parse_name(column: str, text: str) -> Facts:
    return {column: name} if (name := parse_name(text)) else {}


def _name_unless(column: str, nobody: tuple[str, ...], text: str) -> Facts:
    return {} if text.upper() in nobody else {column: text}


def _parse_size(column: str, text: str) -> Facts:
    facts: Facts = {column: size} if (size := parse_maui_size(text)) else {}
    return facts | notice(LOST_UNIT) if loses_unit(text) else facts


def _parse_operator(column: str, text: str) -> Facts:
    if text.upper() not in OPERATORS:
        raise ValueError(f"{text!r} is not one of < <= == != >= >")
    operator = OPERATORS[text.upper()]
    return {} if operator == ">=" else {column: operator}


def _parse_state(text: str) -> Facts:
    word = parse_name(text).lower()
    return {"status": "cancelled" if word == "removed" else word} if word else {}


def _parse_class(text: str) -> Facts:
    classes = list(parse_counted(text).items())
    facts: Facts = {"class": classes[0][0], "class_slots": classes[0][1]} if classes else {}
    return facts | unused("classes after the first") if classes[1:] else facts


def _parse_qos(text: str) -> Facts:
    """`requested` or `requested:delivered`."""
    names = zip(("requested_qos", "delivered_qos"), text.split(":"), strict=False)
    return {column: name for column, name in names if name.upper() not in NO_QOS}


def _parse_features(speed_prefix: str, text: str) -> Facts:
    features = parse_list(text)
    facts: Facts = {"features": ",".join(features)} if features else {}
    return facts | {"speed": speed} if (speed := speed_among(features, speed_prefix)) else facts


def _parse_reservation(text: str) -> Facts:
    return {"any_reservation": True} if text.upper() == ALL else _parse_name("reservation", text)


def _parse_set(text: str) -> Facts:
    """`ONEOF,FEATURE,a,b`. Maui itself writes an application's name in this field."""
    if text.startswith("0") or text.upper() in (NONE, DEFAULT):
        return {}
    selection, attribute, values = [*re.split("[,:]", text, maxsplit=2), "", ""][:3]
    if not attribute:
        return unused("application name")
    node_set = f"{selection.lower()}:{attribute.lower().removeprefix('proc')}:{values}".rstrip(":")
    try:
        parse_node_set(node_set)
    except ValueError:
        return unused(f"resource set {selection},{attribute}")
    if ":" in values:
        words = "Only commas part a resource set's values, so a:b is one value"
        return {"node_set": node_set} | notice(words)
    return {"node_set": node_set}


def _parse_limits(text: str) -> Facts:
    """Seconds, one for each task count. 0 and -1 are no limit, and a range counts by its upper end."""
    items = [item for item in re.split("[,:]", parse_name(text)) if item]
    limits = [0 if item == "-1" else _parse_range(item, LATEST_TIME)[-1] for item in items] or [0]
    facts: Facts = {"limit": limits[0]} if limits[0] else {}
    if limits[1:]:
        facts["other_limits"] = ",".join(map(str, limits[1:]))
    if re.fullmatch(r"\d+(:[0-5]\d){1,3}", text):
        facts |= notice("A limit such as 1:00:00 was read as Maui reads it, as 1 second, and should be 3600")
    return facts


def _parse_range(text: str, largest: int) -> list[int]:
    ends = text.split("-", 1) if text.find("-") > 0 else [text]
    return sorted(parse_count(end, largest) for end in ends)


# Hosts and tasks

PBS: Final = "PBS="
MOST_TASKS_BY_HOST: Final = 1 << 16
"""Past this, hosts with their task counts stay groups instead of becoming a list of mentions."""


class _Hosts:
    """Matches the names of required hosts to the cluster's."""

    def __init__(self, cluster: Cluster | None, domain: str) -> None:
        self._known = {node.name for node in cluster.nodes} if cluster and not cluster.is_pool else set()
        self._domain = domain.removeprefix(".")

    def find(self, name: str) -> str | None:
        """The cluster's name for a host. Where no nodes are known, every name is taken as it is."""
        if name in self._known or not self._known:
            return name
        other = name.partition(".")[0] if "." in name else f"{name}.{self._domain}"
        return other if self._domain and other in self._known else None

    def parse(self, text: str) -> Facts:
        """`a:a:b`. A list of nothing but unknown hosts stays, so that the replay refuses the job."""
        names = [name for name in re.split("[:,]", parse_name(text)) if name]
        found = [known for name in names if (known := self.find(name))]
        if found and len(found) < len(names):
            return {"hosts": ",".join(found)} | notice("Required hosts that the cluster lacks were left out")
        return {"hosts": ",".join(found or names)} if names else {}


def _parse_tasks(hosts: _Hosts, text: str) -> Facts:
    return _parse_pbs(hosts, text[len(PBS) :]) if text.upper().startswith(PBS) else _parse_task_list(text)


def _parse_task_list(text: str) -> Facts:
    """`4` or `4,8,16`. A range counts by its lower end."""
    counts = [_parse_range(item, LARGEST_AMOUNT)[0] for item in text.split(",") if item] or [0]
    facts: Facts = {"tasks": counts[0]}
    if counts[1:]:
        facts["other_tasks"] = ",".join(map(str, counts[1:]))
    return facts | unused("upper end of a task range") if "-" in text else facts


def parse_alternatives(text: str) -> Facts:
    """`8,16 3600,1800,900`: the other task counts, then every limit. The last limit serves the rest."""
    tasks, limits = ([int(number) for number in part.split(",")] for part in text.split())
    limits += limits[-1:] * len(tasks)
    pairs = [f"{count}@{limit or ''}" for count, limit in zip(tasks, limits[1:], strict=False) if count]
    return {"alternatives": ",".join(pairs)} if pairs else {}


def _parse_pbs(hosts: _Hosts, text: str) -> Facts:
    """`2:ppn=4:fast+n7:ppn=2#excl`."""
    spec, _, access = text.partition("#")
    other_setting = r":(?!ppn=)([^:+=]*)=[^:+]*"
    groups = parse_task_groups(re.sub(other_setting, "", spec))
    groups = [group._replace(host=hosts.find(group.host) or group.host) for group in groups]
    tasks = parse_count(str(sum(group.nodes * group.tasks_per_node for group in groups)))
    gpus = _share_gpus(spec, groups)
    if gpus:
        groups = [group._replace(tasks_per_node=1) for group in groups]
    layout = _pbs_layout(groups, tasks, states_ppn="ppn=" in spec or bool(gpus))
    facts: Facts = {"tasks": tasks, "is_pbs": True, **gpus, **layout}
    for setting in re.findall(other_setting, spec):
        facts |= {} if gpus and setting == "gpus" else unused(f"PBS setting {setting}")
    if access:
        facts |= {"exclusive": True} if access == "excl" else unused(f"PBS setting {access}")
    return facts


def _share_gpus(spec: str, groups: list[GroupRequest]) -> Facts:
    """GPUs count by node. A job's tasks are equal, so this needs groups that ask the same of each node."""
    stated = (re.search(r":gpus=([^:]*)", group) for group in spec.split("+"))
    counts = (parse_count(found[1]) if found else 0 for found in stated)
    (gpus, tasks), *others = set(zip(counts, (group.tasks_per_node for group in groups), strict=True))
    return {"gpus_per_node": gpus, "tasks_to_merge": tasks} if gpus and not others else {}


def _pbs_layout(groups: list[GroupRequest], tasks: int, states_ppn: bool) -> Facts:
    """The simplest columns that say what the groups ask for."""
    first = groups[0]
    if len(groups) == 1 and not first.host:
        facts: Facts = {"tasks_per_node": first.tasks_per_node} if states_ppn else {}
        return facts | {"pbs_features": ",".join(sorted(first.features))} if first.features else facts
    if tasks <= MOST_TASKS_BY_HOST and all(group.host and not group.features for group in groups):
        return {"hosts": ",".join(group.host for group in groups for _ in range(group.tasks_per_node))}
    specs = ([g.host or str(g.nodes), f"ppn={g.tasks_per_node}", *sorted(g.features)] for g in groups)
    return {"task_groups": "+".join(":".join(spec) for spec in specs)}


# Job flags: a bit mask or names, with free-form attributes among them

FLAGS: Final = (
    *("BENCHMARK", "BACKFILL", "SPAN", "ADVRES", "NOQUEUE", "HOSTLIST", "RESMAP", "SHAREDRESOURCES"),
    *("BYNAME", "BESTEFFORT", "RESTARTABLE", "PREEMPTEE", "PREEMPTOR", "DEDICATEDNODE", "PRESTART"),
    *("REMOTE", "NASINGLETASK", "SPVIOLATION", "IGNNODEPOLICIES", "NORMSTART", "GLOBALQUEUE"),
)
"""In the order of their bits, from the bit of value 2."""
ATTRIBUTE: Final = "JATTR:"

_FLAG_EFFECTS: Final[dict[str, Facts]] = {
    "BACKFILL": {"backfilled": True},
    "ADVRES": {"any_reservation": True},
    "HOSTLIST": {},  # the list itself has the effect
    "DEDICATEDNODE": {"exclusive": True},
    "NASINGLETASK": {"exclusive": True, "single_task": True},
    "PREEMPTEE": {"preemptee": "PREEMPTEE"} | unused("flag PREEMPTEE"),  # an attribute, for access lists
}
_MASK: Final = re.compile(r"0[xX]([0-9a-fA-F]{1,16})|(0[0-7]{0,22})(?!\d)|(\d{1,20})|-1|")


def _named_in_options(names: Iterable[str]) -> list[str]:
    known = [name.upper() for name in names]
    if unknown := [name for name in known if name not in FLAGS]:
        raise InputError(f"{unknown[0]!r} is not one of Maui's job flags, which are {', '.join(FLAGS)}")
    return known


def _parse_flags(text: str, added: list[str], removed: list[str]) -> Facts:
    """`2052`, `0x804`, `[BACKFILL][JATTR:big]`, or a mask and then names."""
    mask = _MASK.match(text)
    assert mask is not None
    bits = int(mask[1], 16) if mask[1] else int(mask[2], 8) if mask[2] else int(mask[3] or 0)
    names = [name for bit, name in enumerate(FLAGS, start=1) if bits >> bit & 1]
    names += parse_list(text[mask.end() :])
    attributes = [name.removeprefix(ATTRIBUTE) for name in names if name.startswith(ATTRIBUTE)]
    flags = [name for name in names + added if not name.startswith(ATTRIBUTE)]
    facts = _flag_effects(flag for flag in flags if flag not in removed)
    for flag in flags:
        if flag in removed:
            facts |= unused(f"flag {flag}")
    if bits & 1 or bits >> len(FLAGS) + 1:
        facts |= unused("unknown flag bits")
    return facts | {"attributes": ",".join(attributes)} if any(attributes) else facts


def _flag_effects(flags: Iterable[str]) -> Facts:
    facts: Facts = {}
    for flag in flags:
        facts |= _FLAG_EFFECTS.get(flag, unused(f"flag {flag}" if flag in FLAGS else f"unknown flag {flag}"))
    return facts


# The resource manager's extension string: `KEY:value;KEY=value`

_ACCESS: Final[dict[str, Facts]] = {
    "SHARED": {},
    "SINGLEJOB": _FLAG_EFFECTS["DEDICATEDNODE"],
    "SINGLETASK": _FLAG_EFFECTS["NASINGLETASK"],
}


def _parse_extensions(parsers: Mapping[str, Parser], text: str) -> Facts:
    """A key that has no parser is named as having no effect."""
    facts: Facts = {}
    if text.upper() in (NONE, "0"):
        return facts
    for key, value in re.findall(r"(?:^|;)(?:x=)?([^;:=(]+)[:=]*([^;]*)", text.replace('"', "")):
        parser = parsers.get(key.upper())
        facts |= parser(value) if parser else unused(f"extension {key}")
    return facts


def _reservation(text: str) -> Facts:
    return _parse_reservation(text) or {"any_reservation": True}


def _flags(text: str) -> Facts:
    flags = [item.partition(":") for item in parse_list(text)]
    name = next((name for flag, _, name in flags if flag == "ADVRES"), "")
    return _flag_effects(flag for flag, _, _ in flags) | _parse_name("reservation", name)


def _disk(text: str) -> Facts:
    """Unlike every other size, this one is in bytes unless it has a unit, and is at least 1 MB."""
    size = parse_maui_size(f"{text}b" if text.isdecimal() else text)
    return {"disk_per_task": max(size, 0 if text.startswith("0") else 1)}


def _parse_partitions(cluster: Cluster | None, text: str) -> Facts:
    """`a:b`. A job names one partition, or none to have the choice that every job has."""
    names = [name for item in re.split("[:,]", text) if (name := parse_name(item))]
    partitions = cluster.partitions if cluster else ()
    known = {each.name for each in partitions}
    usual = {each.name for each in partitions if each.default} or known
    allowed = list(dict.fromkeys([name for name in names if name in known] or names))
    if not names or "ALL" in names or (len(allowed) > 1 and set(allowed) == usual):
        return {}
    several = notice("Of several allowed partitions, only the first was kept") if allowed[1:] else {}
    return {"partition": allowed[0], **several}


def _master_features(text: str) -> Facts:
    features = ",".join(parse_list(text.replace(":", ",")))
    return {"master_features": features} if features else {}


def _master_memory(text: str) -> Facts:
    """`>=512`. A size alone is a minimum."""
    size = text.lstrip("<>=!")
    operator = _parse_operator("master_operator", text.removesuffix(size) or ">=")
    return operator | _parse_size("master_memory", size)


_EXTENSIONS: Final[dict[str, Parser]] = {
    "ADVRES": _reservation,
    "DDISK": _disk,
    "DMEM": lambda text: {"memory_per_task": 0} | _parse_size("memory_per_task", text),
    "FLAGS": _flags,
    "GRES": lambda text: {GENERIC + name: count for name, count in parse_generic_resources(text).items()},
    "MFEATURE": _master_features,
    "MMEM": _master_memory,
    "NACCESSPOLICY": lambda text: _ACCESS.get(text.upper(), unused(f"node access policy {text}")),
    "NODESET": lambda text: _parse_set(text.replace(":", ",")),
    "QOS": partial(_parse_name, "extension_qos"),
    "TPN": lambda text: {"tasks_per_node": parse_count(text)},
    "TRL": lambda text: {"other_tasks": "0"} | _parse_task_list(text.replace(":", ",")),
}
"""HOSTLIST and PARTITION need the cluster, so `field_parsers` adds them."""
