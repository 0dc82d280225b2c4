"""Parsers for the text fields of a workload record. Each gives facts, or raises ValueError."""

import re
from typing import Final

from slotwise.formats.maui import tokens
from slotwise.formats.maui.facts import Facts, notice, unused
from slotwise.formats.maui.hosts import Hosts
from slotwise.formats.requests import GroupRequest, parse_node_set, parse_task_groups
from slotwise.model.resources import LARGEST_AMOUNT, LATEST_TIME

PBS: Final = "PBS="
MOST_TASKS_BY_HOST: Final = 1 << 16
"""Past this, hosts with their task counts stay groups instead of becoming a list of mentions."""

NO_QOS: Final = ("", "0", "-1", tokens.NONE, tokens.DEFAULT)
OPERATORS: Final = {"=": "==", "<>": "!=", tokens.NONE: ">="} | {
    operator: operator for operator in ("<", "<=", "==", "!=", ">=", ">")
}


def parse_name(column: str, text: str) -> Facts:
    return {column: name} if (name := tokens.parse_name(text)) else {}


def parse_size(column: str, text: str) -> Facts:
    facts: Facts = {column: size} if (size := tokens.parse_size(text)) else {}
    return facts | notice(tokens.LOST_UNIT) if tokens.loses_unit(text) else facts


def parse_operator(column: str, text: str) -> Facts:
    if text.upper() not in OPERATORS:
        raise ValueError(f"{text!r} is not one of < <= == != >= >")
    operator = OPERATORS[text.upper()]
    return {} if operator == ">=" else {column: operator}


def parse_state(text: str) -> Facts:
    word = tokens.parse_name(text).lower()
    return {"status": "cancelled" if word == "removed" else word} if word else {}


def parse_class(text: str) -> Facts:
    classes = list(tokens.parse_counted(text).items())
    facts: Facts = {"class": classes[0][0], "class_slots": classes[0][1]} if classes else {}
    return facts | unused("classes after the first") if classes[1:] else facts


def parse_qos(text: str) -> Facts:
    """`requested` or `requested:delivered`."""
    names = zip(("requested_qos", "delivered_qos"), text.split(":"), strict=False)
    return {column: name for column, name in names if name.upper() not in NO_QOS}


def parse_features(speed_prefix: str, text: str) -> Facts:
    features = tokens.parse_list(text)
    facts: Facts = {"features": ",".join(features)} if features else {}
    return facts | {"speed": speed} if (speed := tokens.speed_among(features, speed_prefix)) else facts


def parse_reservation(text: str) -> Facts:
    return {"any_reservation": True} if text.upper() == tokens.ALL else parse_name("reservation", text)


def parse_set(text: str) -> Facts:
    """`ONEOF,FEATURE,a,b`. Maui itself writes an application's name in this field."""
    if text.startswith("0") or text.upper() in (tokens.NONE, tokens.DEFAULT):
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
        return {"node_set": node_set} | notice(
            "Only commas part a resource set's values, so a:b is one value"
        )
    return {"node_set": node_set}


def parse_limits(text: str) -> Facts:
    """Seconds, one for each task count. 0 and -1 are no limit, and a range counts by its upper end."""
    items = [item for item in re.split("[,:]", tokens.parse_name(text)) if item]
    limits = [0 if item == "-1" else _parse_range(item, LATEST_TIME)[-1] for item in items] or [0]
    facts: Facts = {"limit": limits[0]} if limits[0] else {}
    if limits[1:]:
        facts["other_limits"] = ",".join(map(str, limits[1:]))
    if re.fullmatch(r"\d+(:[0-5]\d){1,3}", text):
        facts |= notice("A limit such as 1:00:00 was read as Maui reads it, as 1 second, and should be 3600")
    return facts


def parse_tasks(hosts: Hosts, text: str) -> Facts:
    return _parse_pbs(hosts, text[len(PBS) :]) if text.upper().startswith(PBS) else parse_task_list(text)


def parse_task_list(text: str) -> Facts:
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


def _parse_range(text: str, largest: int) -> list[int]:
    ends = text.split("-", 1) if text.find("-") > 0 else [text]
    return sorted(tokens.parse_count(end, largest) for end in ends)


def _parse_pbs(hosts: Hosts, text: str) -> Facts:
    """`2:ppn=4:fast+n7:ppn=2#excl`."""
    spec, _, access = text.partition("#")
    other_setting = r":(?!ppn=)([^:+=]*)=[^:+]*"
    groups = parse_task_groups(re.sub(other_setting, "", spec))
    groups = [group._replace(host=hosts.find(group.host) or group.host) for group in groups]
    tasks = tokens.parse_count(str(sum(group.nodes * group.tasks_per_node for group in groups)))
    gpus = _share_gpus(spec, groups)
    if gpus:
        groups = [group._replace(tasks_per_node=1) for group in groups]
    facts: Facts = (
        {"tasks": tasks, "is_pbs": True} | gpus | _lay_out(groups, tasks, "ppn=" in spec or bool(gpus))
    )
    for setting in re.findall(other_setting, spec):
        facts |= {} if gpus and setting == "gpus" else unused(f"PBS setting {setting}")
    if access:
        facts |= {"exclusive": True} if access == "excl" else unused(f"PBS setting {access}")
    return facts


def _share_gpus(spec: str, groups: list[GroupRequest]) -> Facts:
    """GPUs count by node. A job's tasks are equal, so this needs groups that ask the same of each node."""
    stated = (re.search(r":gpus=([^:]*)", group) for group in spec.split("+"))
    counts = (tokens.parse_count(found[1]) if found else 0 for found in stated)
    (gpus, tasks), *others = set(zip(counts, (group.tasks_per_node for group in groups), strict=True))
    return {"gpus_per_node": gpus, "tasks_to_merge": tasks} if gpus and not others else {}


def _lay_out(groups: list[GroupRequest], tasks: int, states_ppn: bool) -> Facts:
    """The simplest columns that say what the groups ask for."""
    first = groups[0]
    if len(groups) == 1 and not first.host:
        facts: Facts = {"tasks_per_node": first.tasks_per_node} if states_ppn else {}
        return facts | {"pbs_features": ",".join(sorted(first.features))} if first.features else facts
    if tasks <= MOST_TASKS_BY_HOST and all(group.host and not group.features for group in groups):
        return {"hosts": ",".join(group.host for group in groups for _ in range(group.tasks_per_node))}
    specs = ([g.host or str(g.nodes), f"ppn={g.tasks_per_node}", *sorted(g.features)] for g in groups)
    return {"task_groups": "+".join(":".join(spec) for spec in specs)}
