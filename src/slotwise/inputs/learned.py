"""What was learned from a history's real start times, and how it is laid under the inputs of a replay.

A rule is a few tables of a slotwise.toml, so `explain --rules-out` writes just what a replay uses. Holds and
chains belong to single jobs, and become columns of the history.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Final, Literal, NamedTuple

import msgspec
import polars as pl

from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.formats.history import FOLLOWS, HELD, RECORD, History
from slotwise.formats.settings.document import decode, stated
from slotwise.formats.settings.nodes import Inventory, make_partitions
from slotwise.formats.settings.policy import (
    PolicyTable,
    laid_over,
    make_closed_hours,
    make_outage,
    make_policy,
    make_reservation,
)
from slotwise.inputs.cluster_file import Tables, has_own_policy, slurm_policy
from slotwise.inputs.config import ClusterConfig
from slotwise.inputs.pipeline import Inputs
from slotwise.inputs.resize import with_new_nodes_of
from slotwise.model.cluster import Cluster, Outage
from slotwise.model.policy import Policy

RuleKind = Literal["limits", "closed_hours", "outages", "size", "order", "delay"]
LIFTABLE: Final = ("limits", "closed_hours", "outages", "size", "order", "delay", "chains", "holds", "all")
LIKELY: Final = 1e-9
"""The doubt of a hold or a chain that explains its job, though not beyond doubt."""


class Tally(NamedTuple):
    """How a rule fares on one half of the jobs."""

    explained: int
    """The jobs on which the engine disagreed with what happened, and no longer does."""
    contradicted: int = 0
    """The real starts that go against the rule."""


class Rule(NamedTuple):
    """Something that the site does, and that no file states."""

    name: str
    """Its name, as `lift` takes it."""
    kind: RuleKind
    """`size` is an outage of some cpus that lasts over 30 days, and `delay` is the scheduler's usual one."""
    words: str
    """What it says."""
    tables: dict[str, Any]
    """Its part of a slotwise.toml."""
    fitted: Tally
    """How it fares on the jobs that it was fitted on."""
    held_out: Tally
    """How it fares on the others."""
    may_be_room: tuple[str, str, str] | None = None
    """The kind, name and resource of a limit that may be just its holders' part of the machine."""

    def grown(self, cluster: Cluster, learned_on: Cluster) -> "Rule":
        """A limit that may be room grows and shrinks with the machine."""
        if not self.may_be_room:
            return self
        resource = self.may_be_room[2]
        factor = cluster.total(resource) / learned_on.total(resource)

        def scaled(table: dict[str, Any]) -> dict[str, Any]:
            return {k: scaled(v) if isinstance(v, dict) else round(v * factor) for k, v in table.items()}

        return self._replace(tables=scaled(self.tables))

    def to_dict(self) -> dict[str, Any]:
        tallies = {"fitted": self.fitted._asdict(), "held_out": self.held_out._asdict()}
        return self._asdict() | tallies | {"tables": msgspec.to_builtins(self.tables)}


class Reading(NamedTuple):
    """One account of the waiting that no rule explains."""

    doubt: float
    """Holds and chains are kept up to this doubt."""
    possible: tuple[Rule, ...] = ()
    """Rules that the history neither shows nor rules out."""


@dataclass(frozen=True)
class Learned:
    """A history's rules, holds and chains."""

    rules: tuple[Rule, ...]
    delays: pl.DataFrame
    """A row for each RECORD that the rules do not explain: HELD or FOLLOWS, and a `doubt` from 0 to 1."""
    readings: tuple[Reading, ...]
    """The best comes first. The others take what is unexplained for lack of room, and for holds."""
    cluster: Cluster
    """The one that they were learned on."""

    @property
    def doubts(self) -> tuple[str, ...]:
        return tuple(rule.words for rule in self.readings[-1].possible)

    @property
    def explained(self) -> pl.DataFrame:
        """The `delays` that are taken as explained."""
        return self.delays.filter(pl.col("doubt") <= LIKELY)

    def without(self, lifted: str) -> "Learned":
        """For a scenario that lifts rules, by their names or kinds."""
        names = list(_named(lifted, [*LIFTABLE, *(rule.name for rule in self.rules)]))

        def kept(rules: Iterable[Rule]) -> tuple[Rule, ...]:
            return tuple(rule for rule in rules if {"all", rule.name, rule.kind}.isdisjoint(names))

        delays = self.delays
        for kind, column in (("holds", HELD), ("chains", FOLLOWS)):
            delays = delays.filter(pl.col(column).is_null()) if {"all", kind} & set(names) else delays
        readings = tuple(each._replace(possible=kept(each.possible)) for each in self.readings)
        return replace(self, rules=kept(self.rules), delays=delays, readings=readings)

    def under(self, inputs: Inputs, reading: int = 0) -> Inputs:
        """The inputs with all that they do not state themselves."""
        doubt, possible = self.readings[reading]
        rules = (*possible, *(rule.grown(inputs.cluster, self.cluster) for rule in self.rules))
        cluster = with_rules(inputs.cluster, rules, self.cluster, inputs.config)
        return replace(inputs, cluster=cluster, history=self._with_delays(inputs.history, doubt))

    def _with_delays(self, history: History, doubt: float) -> History:
        delays = self.delays.filter(pl.col("doubt") <= doubt)
        if not (columns := [name for name in (HELD, FOLLOWS) if delays[name].count()]):
            return history
        jobs = history.jobs.join(delays.select(RECORD, *columns), RECORD, "left", maintain_order="left")
        return replace(history, jobs=jobs)


def _named(text: str, known: list[str]) -> Iterator[str]:
    """The names in a list, which may be as Python writes one. A name may have commas of its own."""

    def split(words: str) -> tuple[str, ...]:
        return tuple(part.strip(" []()'\"") for part in words.split(","))

    parts, by_parts = split(text), {split(name): name for name in known}
    while parts:
        fitting = [each for each in by_parts if parts[: len(each)] == each]
        if not fitting:
            raise InputError(f"lift: no rule is called {parts[0]}; {suggestion(parts[0], known[:20])}")
        yield by_parts[longest := max(fitting, key=len)]
        parts = parts[len(longest) :]


def tables_of(rules: Iterable[Rule], over: Mapping[str, Any] = {}) -> dict[str, Any]:
    """The tables that lie `over` them win, key by key."""
    tables: dict[str, Any] = {}
    for each in (over, *(rule.tables for rule in rules)):
        _merge(each, tables)
    return tables


def _merge(added: Mapping[str, Any], tables: dict[str, Any]) -> None:
    for key, value in added.items():
        if isinstance(value, dict):
            _merge(value, tables.setdefault(key, {}))
        else:
            tables.setdefault(key, value)


def with_rules(
    cluster: Cluster, rules: Collection[Rule], learned_on: Cluster, config: ClusterConfig | None = None
) -> Cluster:
    """What the cluster and its `config` state comes first. Without one, a learned order replaces its own."""
    if not rules:
        return cluster
    tables = decode(Tables, tables_of(rules))
    inventory = Inventory((*learned_on.nodes, *cluster.nodes))
    grown = with_new_nodes_of(cluster, learned_on)
    old, new = ({node.name: None for node in each.nodes} for each in (learned_on, cluster))
    # Nodes that replace others have their outages, or new names alone would seem to cure those.
    heirs = dict(zip((name for name in old if name not in new), (name for name in new if name not in old)))  # noqa: B905

    def moved(outage: Outage) -> Outage:
        inherited = (heirs[name] for name in outage.nodes if name in heirs)
        return replace(outage, nodes=grown(outage.nodes).union(inherited))

    outages = (make_outage(*entry, inventory) for entry in tables.outages.items())
    return replace(
        cluster,
        policy=_with_policy(cluster, tables, config),
        partitions=cluster.partitions or make_partitions(tables.partitions, inventory, ()),
        reservations=(
            *cluster.reservations,
            *(make_reservation(*entry, inventory) for entry in tables.reservations.items()),
        ),
        outages=(*cluster.outages, *map(moved, outages)),
        closed_hours=(
            *cluster.closed_hours,
            *(make_closed_hours(*entry) for entry in tables.closed_hours.items()),
        ),
        prolog_time=cluster.prolog_time or (0 if cluster.policy.cycle else tables.prolog_time),
    )


def _with_policy(cluster: Cluster, tables: Tables, config: ClusterConfig | None) -> Policy:
    policy, order, priority, slurm = cluster.policy, stated(tables.policy), tables.priority, tables.slurm
    own_priority = None
    if config and states_policy(config, cluster):
        order, priority, slurm = {}, None, None
    elif config and isinstance(own := config.settings, Tables):
        slurm = None if has_own_policy(own) else slurm
        order = {key: value for key, value in order.items() if key not in stated(own.policy)}
        if own.policy.order or own.priority:
            order.pop("order", None)
        priority, own_priority = None if own.policy.order else priority, own.priority
    learned = make_policy(msgspec.structs.replace(PolicyTable(), **order), priority, tables.limits, policy)
    if priority and own_priority:
        learned = replace(learned, priority=own_priority.refine(learned.priority))
    learned = learned if slurm is None else replace(learned, slurm=slurm_policy(slurm))
    return replace(learned, limits=laid_over(learned.limits, policy.limits))


def states_order(config: ClusterConfig, cluster: Cluster) -> bool:
    own = config.settings
    return states_policy(config, cluster) or bool(
        isinstance(own, Tables) and (own.policy.order or own.priority)
    )


def states_policy(config: ClusterConfig, cluster: Cluster) -> bool:
    """Whether the user, or the history's own queue, has said by which policy jobs are ordered."""
    options, own = config.options, config.settings
    is_named = "policy.name" in options.overrides or (isinstance(own, Tables) and own.policy.name)
    is_foreign = (
        cluster.policy.slurm
        or config.slurm
        or config.maui
        or config.defaults.queue
        or cluster.sharing.classes
    )
    return bool(is_named or is_foreign or isinstance(options.cluster, Cluster))
