"""A scenario of `compare`: its text after --vs, and the inputs and load that are replayed for it.

## The cluster and the load

A scenario is `KEY=VALUE ...`, laid over the baseline's flags. To name it, begin with `NAME:` or give
`name=NAME`. Quote a value that has spaces. There may be {MOST_SCENARIOS}, and all are checked before any
runs.

- Any key of `--set` changes that setting of [slotwise.toml](settings.md),
  [slurm.conf](configs.md#changing-a-slurmconf) or [maui.cfg](configs.md#mauicfg).
- `policy=NAME` changes the preset, and `classes=FILE` the classes.
- `cluster=FILE` changes the cluster file. The baseline's `--policy` and `--set` still apply, and so does
  `--procs` if the file has no nodes. A slurm.conf keeps the baseline's associations, QOS, outages,
  reservations and topology, except those that lie beside it.
- `nodes=+20` adds or takes away nodes of the commonest kind. `procs=+10%` does so with the cpus of a machine
  that has no nodes.
- `nodes.NAME=+20`, or `nodes.NAME.count=+20`, does so within a node group, a partition, the nodes named like
  `NAME01`, or the kind of the node `NAME`. New nodes join the partitions of those that they are like, and the
  outages and reservations that have all of those.
- `nodes.big.cpus=128 nodes.big.count=4` adds a new kind. Name it in a partition if the file has any.
- `speed=1.2` and `nodes.NAME.speed=+30%` make nodes faster. For a group write `+30%` or `1.3x`, since a plain
  number is the file's own `speed`. A job runs at the speed of its slowest node, and keeps its limit unless
  the run passes that.
- `lift=NAMES` takes learned rules away. A name is a rule's own, [its kind](json.md#rule), `holds`, `chains`
  or `all`. A key that the scenario sets replaces the learned one anyway, and `policy=NAME` replaces the
  learned order.
- `load=1.2`, from 0.01 to 100, divides the time from the history's start to each arrival by 1.2. Without
  learning, reservations, outages and closed hours stay where they are. With it, those that admit nobody move
  with the arrivals, and an outage's length is divided by the square root of the load.

A value may be relative, as in `+20`, `+8G`, `+1d` or `-10%`. Whole numbers are rounded. `-20` is relative
only for nodes and `procs`, and elsewhere a negative number. A relative value needs a number to start from:
one that slotwise.toml states, a setting of the policy, one of Slurm's weights and scheduler parameters, an
account's `Fairshare`, a QOS's `Priority`, or a partition's `PriorityJobFactor`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from os.path import expanduser
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from slotwise.common.hostlist import MOST_HOSTS
from slotwise.common.quantities import parse_duration
from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.formats.history import RECORD, History
from slotwise.formats.settings.nodes import NodeGroup, host_names
from slotwise.inputs import job_changes
from slotwise.inputs.config import ReplayOptions, as_overrides, configure, configure_provisionally, parse_file
from slotwise.inputs.costs import PREFIX as COST
from slotwise.inputs.costs import Rates, rates_of
from slotwise.inputs.job_changes import split_key
from slotwise.inputs.job_groups import JobGroup
from slotwise.inputs.long_jobs import NONE_CLIPPED, Clipped, parse_treatment, within_time_limits
from slotwise.inputs.pipeline import Inputs, Workload, prepare_again
from slotwise.inputs.reconcile import idle_rule_notices
from slotwise.inputs.resize import (
    changed,
    commonest,
    is_relative,
    names_of_nodes,
    new_count,
    nodes_called,
    parse_factor,
    parse_number,
    slowest_speed,
    with_count,
    with_members_added,
    with_speeds,
)
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster, Node
from slotwise.model.policy import Policy
from slotwise.model.resources import CPUS
from slotwise.model.slurm import PARENT_SHARES, SlurmPolicy

if TYPE_CHECKING:
    from slotwise.inputs.learned import Learned

ScenarioSource = str | Mapping[str, Any]
"""As typed after --vs, or the same keys and values in a dict."""

MOST_SCENARIOS: Final = 200
LONGEST_TEXT: Final = 100_000
MOST_NAMED: Final = 8

_OWN_KEYS: Final = (
    "name",
    "cluster",
    "classes",
    "procs",
    "policy",
    "load",
    "nodes",
    "lift",
    "speed",
    "long_jobs",
)
_NAME: Final = re.compile(r"([^=:]*):")
_KEY: Final = re.compile(r"([^\s=,;][^\s=]*)\s*=\s*")
_VALUE: Final = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\[\]]*\]|\{[^{}]*\}|[^\s"'])*""")
_NEXT_KEY: Final = re.compile(r"[\w.]+=")
_SPEED_KEY: Final = re.compile(r"(?i)(?:nodes\.(?:([^.]+)\.)?)?speed")
_COUNT_KEY: Final = re.compile(r"(?i)nodes(?:\.count|\.([^.]+)(?:\.count)?)?")


class ScenarioSpec(NamedTuple):
    """A scenario as it was given, before it meets the baseline."""

    name: str
    settings: dict[str, str]
    flag: str = "--vs"
    """The one that gave it, for messages."""


class Setup(NamedTuple):
    """What is replayed for a scenario, or for the baseline."""

    inputs: Inputs
    load: float
    base: ReplayOptions
    """The baseline's options with the scenario's files, but without its other settings."""
    lifted: str | None = None
    """The list of the learned rules that it does without."""
    other_readings: tuple[Inputs, ...] = ()
    left_out: frozenset[int] = frozenset()
    """The values of RECORD of the jobs that it drops on purpose."""
    clipped: Clipped = NONE_CLIPPED
    rates: Rates | None = None

    def with_learned(self, learned: "Learned | None") -> "Setup":
        """Its `inputs` are then those of the best reading."""
        if learned is None:
            if self.lifted is not None:
                raise InputError("lift takes away learned rules, and none are learned here")
            return self
        kept = learned if self.lifted is None else learned.without(self.lifted)
        best, *others = (kept.under(self.inputs, reading) for reading in range(len(kept.readings)))
        return self._replace(inputs=best, other_readings=tuple(others))

    @property
    def ignored(self) -> list[str]:
        """Sentences on the overrides of a maui.cfg that never reached the cluster."""
        ignored = self.inputs.ignored() if self.inputs.config.maui else ()
        return [f"{each.parameter} is ignored: {each.reason}." for each in ignored if each.line is None]

    def notices(self, settings: Mapping[str, str]) -> tuple[str, ...]:
        history, cluster = self.inputs.history, self.inputs.cluster
        idle = idle_rule_notices(cluster, history.jobs)
        return (*history.notices, *self.inputs.assumed, *idle, *self.ignored, *_hints(settings, cluster))

    def is_same(self, other: "Setup") -> bool:
        ours, theirs = self.inputs, other.inputs
        is_alike = (ours.cluster, self.load, self.rates) == (theirs.cluster, other.load, other.rates)
        return is_alike and is_same_history(ours.history, theirs.history)


def is_same_history(one: History, other: History) -> bool:
    is_alike = one.since == other.since and one.cancelled is other.cancelled
    return is_alike and (one.jobs is other.jobs or one.jobs.equals(other.jobs))


def parse_specs(vs: ScenarioSource | Iterable[ScenarioSource]) -> list[ScenarioSpec]:
    sources = list(vs) if isinstance(vs, Iterable) and not isinstance(vs, str | Mapping) else [vs]
    if not 1 <= len(sources) <= MOST_SCENARIOS:
        raise InputError(
            f"give from 1 to {MOST_SCENARIOS} scenarios, as in --vs 'policy=sjf' --vs 'load=1.2'"
        )
    specs = [parse_spec(source) for source in sources]
    named: dict[str, ScenarioSpec] = {}
    for each in specs:
        if named.setdefault(each.name, each) != each:
            raise InputError(f"two scenarios are named {each.name}")
    return specs


def parse_spec(source: ScenarioSource, flag: str = "--vs") -> ScenarioSpec:
    if not isinstance(source, str | Mapping):
        raise InputError(f"a scenario is a text such as 'policy=sjf' or a dict, not {type(source).__name__}")
    if isinstance(source, Mapping) and any(isinstance(each, Cluster | None) for each in source.values()):
        raise InputError("a scenario's values are texts, numbers or paths")
    with naming_errors(str(source), flag):
        typed = parse_scenario(source) if isinstance(source, str) else as_overrides(source)
    settings = {key.lower() if key.lower() in _OWN_KEYS else key: value for key, value in typed.items()}
    name = settings.pop("name", "") or " ".join(f"{key}={value}" for key, value in settings.items())
    if not settings:
        raise InputError("a scenario needs a change, as in --vs 'policy=sjf' or --vs 'nodes=+20'")
    return ScenarioSpec(name, settings, flag)


@contextmanager
def naming_errors(scenario: str, flag: str = "--vs") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{flag} {scenario[:200]!r}: {str(error).removeprefix('--set ')}") from None


def parse_scenario(text: str) -> dict[str, str]:
    """The settings of `[NAME:] KEY=VALUE ...`. The name, if there is one, has the key `name`."""
    if len(text) > LONGEST_TEXT:
        raise InputError(f"a scenario may have {LONGEST_TEXT:,} characters at most")
    named = _NAME.match(text)
    if named and "[" in named[1]:  # the index of one of Maui's parameters
        named = None
    settings = {"name": named[1].strip()} if named else {}
    rest = _after_gap(text[named.end() :] if named else text)
    while rest:
        key, value, rest = _first_setting(rest)
        if _continues_line(last := next(reversed(settings), ""), key):
            settings[last] += f' {key}="{value}"'
        elif key in settings:
            raise InputError(f"{key} is given twice; each scenario needs a --vs of its own")
        else:
            settings[key] = value
    return settings


def _continues_line(last: str, key: str) -> bool:
    """As CPUs does in `NodeName=new[1-20] CPUs=64`, which is one setting of slurm.conf."""
    if last.lower() not in ("nodename", "partitionname", "downnodes") or not key[0].isupper():
        return False
    from slotwise.slurm.cluster import NODE_KEYS, PARTITION_KEYS

    return key.lower() in map(str.lower, (*NODE_KEYS, *PARTITION_KEYS))


def _first_setting(text: str) -> tuple[str, str, str]:
    if not (key := _KEY.match(text)):
        raise InputError(f"{text.split()[0]!r} is not KEY=VALUE, such as policy=sjf or nodes=+20")
    rest = text[key.end() :]
    if key[0][-1].isspace() and _NEXT_KEY.match(rest):
        return key[1], "", rest
    value = found[0] if (found := _VALUE.match(rest)) else ""
    rest = rest[len(value) :]
    if rest.startswith(("'", '"')):
        raise InputError(f"the quotes in the value of {key[1]} do not match")
    value = value.rstrip(",;")
    is_quoted = re.fullmatch(r""""[^"]*"|'[^']*'""", value)
    return key[1], value[1:-1] if is_quoted else value, _after_gap(rest)


def _after_gap(text: str) -> str:
    return text.lstrip(" \t\r\n\f\v\N{NO-BREAK SPACE},;").lstrip()


def set_up(
    workload: Workload,
    options: ReplayOptions,
    settings: Mapping[str, str],
    baseline: Setup | None = None,
    costs: Mapping[str, str] = {},
    with_rules: Callable[[Inputs], Inputs] = lambda inputs: inputs,
) -> Setup:
    """First the cluster is changed, and then the jobs. With a `baseline`, none is left newly too long.

    A relative value starts from the inputs `with_rules`, which adds those that are learned.
    """
    given = {"policy.name" if key == "policy" else key: value for key, value in settings.items()}
    load, lifted = parse_factor("load", given.pop("load", "1")), given.pop("lift", None)
    treatment = parse_treatment(given.pop("long_jobs", "split"))
    of_jobs = {key: given.pop(key) for key in list(given) if key.lower().startswith(job_changes.PREFIX)}
    max_times = dict(
        _max_time(key, of_jobs.pop(key)) for key in list(of_jobs) if split_key(key)[1] == "max_time"
    )
    speeds = {key: given.pop(key) for key, value in list(given.items()) if _is_speed_factor(key, value)}
    given |= _new_qos(of_jobs, given)
    base = _with_files(options, given.pop("cluster", None), given.pop("classes", None))

    own_costs = {key[len(COST) :]: given.pop(key) for key in list(given) if key.lower().startswith(COST)}

    inputs, left_out = _on_cluster(workload, base, given, with_rules), frozenset[int]()
    inputs = _with_speeds(_on_same_scale(inputs, baseline.inputs) if baseline else inputs, speeds)
    if of_jobs:
        before, inputs = inputs.history.jobs, job_changes.with_jobs_changed(inputs, of_jobs)
        left_out = frozenset(before.join(inputs.history.jobs, RECORD, "anti")[RECORD])
    inputs, clipped = (
        within_time_limits(inputs, baseline.inputs, max_times, treatment)
        if baseline
        else (inputs, NONE_CLIPPED)
    )
    prices = {**costs, **own_costs}
    rates = rates_of(prices, inputs.cluster, partial(nodes_of, inputs)) if prices else None
    return Setup(inputs, load, base, lifted, left_out=left_out, clipped=clipped, rates=rates)


def _on_cluster(
    workload: Workload, base: ReplayOptions, given: dict[str, str], with_rules: Callable[[Inputs], Inputs]
) -> Inputs:
    """First come plain values. Relative values and counts start from what those give."""
    counts = {key: given.pop(key) for key in list(given) if is_count_key(key)}
    procs = given.pop("procs", None)
    relative = {key: given.pop(key) for key in list(given) if is_relative(given[key])}
    options = base.overridden(given)
    inputs = prepare_again(workload, options)

    absolute = {
        key: _absolute(inputs, with_rules(inputs).cluster, key, value) for key, value in relative.items()
    }
    of_file, other_counts = _counts_as_overrides(counts, inputs, base)
    if procs is not None:
        options = replace(options, procs=_procs(inputs.cluster, workload.history, procs))
    if absolute or of_file or procs is not None:
        before, inputs = inputs, prepare_again(workload, options.overridden(absolute | of_file))
        inputs = _with_groups_grown(inputs, before, [_group_name(key) for key in counts])

    for key, value in other_counts.items():
        cluster, notices = with_count(inputs.cluster, *_nodes_and_change(inputs, key, value))
        inputs = replace(inputs, cluster=cluster, assumed=inputs.assumed + notices)
    if not inputs.cluster.total(CPUS):
        raise InputError("the cluster has no cpus available")
    return inputs


def _with_groups_grown(inputs: Inputs, before: Inputs, groups: list[str]) -> Inputs:
    """A file may list a group's hosts in a partition, where it would not have the new ones."""
    cluster = inputs.cluster
    for name in (
        name for name in groups if isinstance(look_up(before.config.settings, f"nodes.{name}"), NodeGroup)
    ):
        old, new = ({node.name for node in nodes_of(each, name, name)} for each in (before, inputs))
        cluster = with_members_added(cluster, old, new - old) if old and new - old else cluster
    return replace(inputs, cluster=cluster)


def _on_same_scale(inputs: Inputs, baseline: Inputs) -> Inputs:
    """Run times hold for the baseline's slowest node, and a replay takes them to be for its own."""
    old, new = slowest_speed(baseline.cluster), slowest_speed(inputs.cluster)
    if not (old and new) or old == new:
        return inputs
    return replace(
        inputs, history=replace(inputs.history, jobs=job_changes.with_runs_scaled(inputs.history, old / new))
    )


def _new_qos(of_jobs: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """A QOS that jobs move to may be new, if a key of a QOS names it too and so it is no slip."""
    of_qos = (f"{key},{value}".lower() for key, value in given.items() if key.lower().startswith("qos."))
    named = {word for text in of_qos for word in re.split("[.,]", text)}
    moved = (value.strip().lower() for key, value in of_jobs.items() if split_key(key)[1] == "qos")
    return {f"qos.{name}.Name": name for name in moved if name in named}


def _max_time(key: str, value: str) -> tuple[JobGroup, int]:
    if not (seconds := parse_number(key, value, parse_duration)) >= 1:
        raise InputError(f"{key} must be a second or more")
    return split_key(key)[0], int(seconds)


def _is_speed_factor(key: str, value: str) -> bool:
    """A plain number for a group is its speed in the site's own unit, as in the cluster file."""
    found = _SPEED_KEY.fullmatch(key)
    return bool(found and (not found[1] or value.endswith(("%", "x"))))


def _with_speeds(inputs: Inputs, speeds: Mapping[str, str]) -> Inputs:
    if not speeds:
        return inputs
    factors: dict[str, float] = {}
    for key, value in sorted(speeds.items(), key=lambda item: item[0].count(".")):
        nodes = nodes_of(inputs, key, _group_name(key, _SPEED_KEY))
        factors |= dict.fromkeys((node.name for node in nodes), parse_factor(key, value))
    cluster, gain = with_speeds(inputs.cluster, factors)
    history = inputs.history
    history = history if gain == 1 else replace(history, jobs=job_changes.with_runs_scaled(history, 1 / gain))
    return replace(inputs, cluster=cluster, history=history)


def nodes_of(inputs: Inputs, key: str, name: str) -> list[Node]:
    """Those in service that `nodes.NAME` speaks of. With no name, all."""
    cluster, group = inputs.cluster, name and look_up(inputs.config.settings, f"nodes.{name}")
    if isinstance(group, NodeGroup):
        members = set(host_names(name, group, {"count"}))
        return [node for node in nodes_called(cluster, "") if node.name in members]
    if not (nodes := nodes_called(cluster, name)):
        known = [each for each in names_of_nodes(cluster) if each != name][:20]
        raise InputError(
            f"{key}: no partition or nodes in service are called {name}; {suggestion(name, known)}"
        )
    return nodes


def _with_files(options: ReplayOptions, cluster: str | None, classes: str | None) -> ReplayOptions:
    """A file with nodes also replaces the baseline's --procs."""
    if "" in (cluster, classes):
        raise InputError(f"{'cluster' if cluster == '' else 'classes'}= needs the name of a file")
    if cluster is not None:
        file = parse_file(expanduser(cluster))  # noqa: PTH111 - never raises
        file = options.file.replaced_by(file) if options.file else file
        has_nodes = options.procs and configure(ReplayOptions(file, find_host=options.find_host)).cluster
        options = replace(options, cluster=file, procs=None if has_nodes else options.procs)
    return options if classes is None else replace(options, classes=expanduser(classes))  # noqa: PTH111


def _absolute(inputs: Inputs, ruled: Cluster, key: str, value: str) -> str:
    """What a relative value makes of the number that is in force. `ruled` also has the learned rules."""
    policy = ruled.policy
    in_force: dict[str, object] = {
        "policy": policy,
        "priority": policy.priority,
        "prolog_time": ruled.prolog_time,
    }
    if slurm := inputs.cluster.policy.slurm:
        from slotwise.slurm.policy import settings_of

        numbers = {k.lower(): int(text) for k, text in settings_of(slurm).items() if text.isdecimal()}
        in_force = {**numbers, "schedulerparameters": numbers, **_scoped_numbers(slurm)}
    for tables in (in_force, inputs.config.settings, {"limits": _limit_tables(policy)}):
        present = look_up(tables, key)
        if isinstance(present, int | float) and not isinstance(present, bool):
            return str(changed(key, present, value))
    near = get_close_matches(key.lower(), {"nodes", "procs", "load"} - {key.lower()}, n=1)
    remedy = f"did you mean {near[0]}?" if near else "check the key, or give the new value"
    raise InputError(f"{key} has no number in the baseline for {value} to start from; {remedy}")


def _scoped_numbers(slurm: SlurmPolicy) -> dict[str, Any]:
    """The shares and priorities of accounts, QOS and partitions, under the keys of --set."""
    accounts = (each for each in slurm.associations if not each.user and each.shares != PARENT_SHARES)
    return {
        "accounts": {each.account: {"fairshare": each.shares} for each in accounts},
        "qos": {each.name: {"priority": each.priority} for each in slurm.qos},
        "partitions": {
            name: {"priorityjobfactor": each.job_factor} for name, each in slurm.partitions.items()
        },
    }


def _limit_tables(policy: Policy) -> dict[str, Any]:
    """As a cluster file would have them."""
    tables: dict[str, Any] = {}
    for limit in policy.limits:
        table = tables.setdefault(limit.kind, {})
        table = table if limit.name == ANYONE else table.setdefault(limit.name, {})
        (table.setdefault("per_user", {}) if limit.per_user else table).update(limit.most)
    return tables


def look_up(root: object, key: str) -> object:
    """What a dotted key names among nested tables and attributes, if anything."""
    for part in key.split("."):
        name = part.strip("\"' ")
        plain = name.lower().replace("-", "_")
        root = root.get(name, root.get(plain)) if isinstance(root, Mapping) else getattr(root, plain, None)
    return root


def _procs(cluster: Cluster, history: History, value: str) -> int:
    """As in a replay, a queue's own machine can be given another size."""
    if not (cluster.is_pool or (history.cluster and history.cluster.nodes == cluster.nodes)):
        raise InputError("the cluster has nodes, so procs cannot set its size; write nodes=+20 or nodes=+10%")
    return new_count("procs", cluster.total(CPUS), value)


def _counts_as_overrides(
    counts: Mapping[str, str], inputs: Inputs, base: ReplayOptions
) -> tuple[dict[str, str], dict[str, str]]:
    """The counts of nodes for which the cluster file has a setting, and the others.

    The setting is preferred so that `replay --set` gives the same.
    """
    overrides, others = {}, {}
    config, cluster = inputs.config, inputs.cluster
    for key, value in counts.items():
        name = _group_name(key)
        if cluster.is_pool:
            raise InputError("the machine is a pool of cpus with no nodes; write procs=+640 or procs=+10%")
        if name and isinstance(group := look_up(config.settings, f"nodes.{name}"), NodeGroup):
            is_sized = group.count is not None or group.names
            exists = is_sized or look_up(configure_provisionally(base).settings, f"nodes.{name}")
            present = len(host_names(name, group, {"count"})) if exists else 0
            overrides[f"nodes.{name}.count"] = str(new_count(key, present, value))
        elif config.slurm and name:
            overrides[f"nodes.{name}.count"] = value
        elif config.slurm:
            nodes, more = _nodes_and_change(inputs, key, value)
            overrides[f"nodes.{commonest(cluster, nodes)[-1].name}.count"] = f"{more:+}"
        else:
            others[key] = value
    return overrides, others


def _nodes_and_change(inputs: Inputs, key: str, value: str) -> tuple[list[Node], int]:
    """The nodes that a count speaks of, and how many more of them there are to be."""
    nodes = nodes_of(inputs, key, _group_name(key))
    more = new_count(key, len(nodes), value) - len(nodes)
    if len(inputs.cluster.nodes) + more > MOST_HOSTS:
        raise InputError(f"{key}: the cluster would have more than {MOST_HOSTS:,} nodes")
    return nodes, more


def is_count_key(key: str) -> bool:
    return bool(_COUNT_KEY.fullmatch(key))


def _group_name(key: str, pattern: re.Pattern[str] = _COUNT_KEY) -> str:
    found = pattern.fullmatch(key)
    return (found[1] or "").strip("\"'") if found else ""


def _hints(settings: Mapping[str, str], cluster: Cluster) -> tuple[str, ...]:
    """The commonest nodes need not be those that jobs wait for."""
    nodes = nodes_called(cluster, "") if {"nodes", "nodes.count"} & settings.keys() else []
    if not nodes or commonest(cluster, nodes) == nodes:
        return ()
    names = ", ".join(names_of_nodes(cluster)[:MOST_NAMED])
    return (f"`nodes` changes the commonest kind. For another, write nodes.NAME with one of: {names}.",)
