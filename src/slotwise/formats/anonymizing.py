"""Makes a history shareable: names become random ones, ids are counted anew, and dates move.

No name is derived from the one that it replaces, and no key is kept. Text that no rule here knows is dropped.

## Anonymizing

`--anonymize` makes these changes, unless `--keep` names the kind in brackets:

- Users, groups, accounts, reservations and attributes get random names such as `user_3fa9c1d0`.
- So do partitions (`partition`), QOS (`qos`), classes (`class`), custom resources (`resource`), and features,
  `os` and `arch` (`feature`).
- So do hosts (`host`), and those of one family stay in one.
- Dates (`dates`) move by whole weeks to January 2001, and lose their zone.
- Job ids and tasks are counted anew in the order of submission, and `after` follows.
- A `status` that is no scheduler's usual word becomes `other`. Job names, commands, comments and unknown
  columns are never written.

Names come from the system's random source and no key is kept, so two runs differ. Sizes, durations and the
gaps between jobs stay exact, and whoever has the site's accounting can match them.

From CSV or Parquet, the result replays with the same figures on its inferred nodes or a pool. On the site's
own cluster file it does so if the names that the file uses are kept, and the hosts if jobs were running at
the start. Shares and limits for named users or accounts no longer apply.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from random import SystemRandom
from string import ascii_lowercase
from typing import Final

import polars as pl

from slotwise.common.quantities import WEEK
from slotwise.errors import InputError
from slotwise.formats.history import MS, RESOURCE_PREFIX, History
from slotwise.formats.host_columns import FAMILY, split_lists
from slotwise.formats.requests import COMPARED, parse_licenses, parse_names
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import ANY_RESERVATION
from slotwise.model.resources import CLASS_SLOTS, CPUS, GPUS, SHARDS, SIZES

KEEPABLE: Final = ("partition", "qos", "class", "feature", "resource", "host", "dates")
FIRST_WEEK: Final = 978_307_200
"""Monday, 1 January 2001."""

_NAMES: Final = {
    **{name: name for name in ("user", "group", "account", "class", "qos", "partition", "reservation")},
    "used_partition": "partition",
    "os": "feature",
    "arch": "feature",
}
_LISTS: Final = {"attributes": "attribute", "features": "feature", "hosts": "host"}
_ONLY_NUMBERS: Final = ("alternatives", *COMPARED)
_TIMES: Final = ("submit", "start", "earliest_start", "queued")
_STATUSES: Final = (
    *("completed", "failed", "cancelled", "timeout", "memory", "lost", "notrun", "running", "suspended"),
    *("requeued", "preempted", "node_fail", "out_of_memory", "boot_fail", "deadline", "2", "3", "4"),
)


class Pseudonyms:
    """Gives each name of a kind, such as `user`, a random one, unless that kind is to be kept."""

    def __init__(self, keep: Collection[str]) -> None:
        self._keep, self._random = keep, SystemRandom()
        self._given: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()

    def of(self, kind: str, name: str) -> str:
        if kind in self._keep or (kind, name) == ("reservation", ANY_RESERVATION) or not name:
            return name
        while (kind, name) not in self._given:
            if (drawn := self._draw(kind, name)) not in self._taken:
                self._taken.add(drawn)
                self._given[kind, name] = drawn
        return self._given[kind, name]

    def of_list(self, kind: str, text: str) -> str:
        return ",".join(sorted(self.of(kind, name) for name in parse_names(text)))

    def of_resource(self, name: str) -> str:
        if name.startswith(CLASS_SLOTS):
            return CLASS_SLOTS + self.of("class", name.removeprefix(CLASS_SLOTS))
        kind, colon, model = name.partition(":")
        kind = kind if kind in (CPUS, GPUS, SHARDS, *SIZES) else self.of("resource", kind)
        return kind + colon + self.of("resource", model)

    def of_licenses(self, text: str) -> str:
        return ",".join(f"{self.of('resource', name)}:{count}" for name, count in parse_licenses(text))

    def of_node_set(self, text: str) -> str:
        selection, attribute, values = [*text.split(":", 2), ""][:3]
        is_named = attribute.strip().lower() == "feature"
        names = ",".join(self.of("feature", name) for name in parse_names(values)) if is_named else values
        return f"{selection}:{attribute}:{names}".removesuffix(":")

    def of_task_groups(self, text: str) -> str:
        def part(place: int, word: str) -> str:
            is_number = word.startswith("ppn=") if place else word.isdecimal()
            return word if is_number else self.of("feature" if place else "host", word)

        groups = (enumerate(map(str.strip, group.split(":"))) for group in text.split("+"))
        return "+".join(":".join(part(*each) for each in group) for group in groups)

    def _draw(self, kind: str, name: str) -> str:
        """Hosts of one family stay in one, since nodes are inferred by it."""
        if kind == "family":
            return "host" + "".join(self._random.choices(ascii_lowercase, k=5))
        if kind == "host":
            family = re.findall(FAMILY, name)[0] + "."  # which is never empty
            return f"{self.of('family', family)}{self._random.randrange(10**6, 10**7)}"
        return f"{kind}_{self._random.getrandbits(32):08x}"


def check_keep(keep: Collection[str], anonymize: bool) -> None:
    if keep and not anonymize:
        raise InputError("--keep goes with --anonymize")
    if unknown := [kind for kind in keep if kind not in KEEPABLE]:
        raise InputError(f"{unknown[0]!r} cannot be kept; choose among {', '.join(KEEPABLE)}")


def anonymized(history: History, keep: Collection[str] = ()) -> History:
    names = Pseudonyms(keep)
    # A file that is sorted by user would give their order away.
    jobs = history.jobs.sort([c for c in ("submit", "submit_ms") if c in history.jobs], maintain_order=True)
    renamed = {column.name: column for column in (*_renamed(jobs, names), *_renumbered(jobs))}
    plain = {c.name: c for c in jobs.iter_columns() if _is_plain(c)}
    jobs = pl.DataFrame(
        [column for name in jobs.columns if (column := (plain | renamed).get(name)) is not None]
    )
    custom = (name.removeprefix(RESOURCE_PREFIX) for name in jobs.columns if name.startswith(RESOURCE_PREFIX))
    jobs = jobs.rename({RESOURCE_PREFIX + name: RESOURCE_PREFIX + names.of_resource(name) for name in custom})
    kept = f", except for what was to be kept: {', '.join(keep)}" if keep else ""
    notice = (
        f"All names are now random, jobs are numbered anew and dates are moved by whole weeks{kept}."
        " Sizes and durations are exact, so whoever has the site's own accounting can match the jobs."
    )
    cluster = history.cluster and _stored_part(history.cluster, names)
    shared = replace(history, jobs=jobs, cluster=cluster, notices=(*history.notices, notice))
    shared = replace(shared, cancelled=None, earlier=None)
    return shared if "dates" in keep else _moved(shared)


def _is_plain(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype == pl.Boolean or column.name in _ONLY_NUMBERS


def _renamed(jobs: pl.DataFrame, names: Pseudonyms) -> list[pl.Series]:
    rules: dict[str, Callable[[str], str]] = {
        **{column: partial(names.of, kind) for column, kind in _NAMES.items()},
        **{column: partial(names.of_list, kind) for column, kind in _LISTS.items()},
        "node_set": names.of_node_set,
        "licenses": names.of_licenses,
        "task_groups": names.of_task_groups,
        "status": lambda word: word if word in _STATUSES else "other",
    }
    columns = [by_value(jobs[name], rule) for name, rule in rules.items() if name in jobs]
    return [*columns, _used_hosts(jobs["used_hosts"], names)] if "used_hosts" in jobs else columns


def by_value(column: pl.Series, rule: Callable[[str], str]) -> pl.Series:
    texts = column.cast(pl.String)
    values = {text: rule(text) for text in texts.drop_nulls().unique()}
    return texts.replace_strict(values, default=None, return_dtype=pl.String) if values else texts


def _used_hosts(column: pl.Series, names: Pseudonyms) -> pl.Series:
    """Each list is sorted anew, or it would tell which hosts were neighbours."""
    texts = column.cast(pl.String)
    lists = texts.drop_nulls().unique()
    pieces, hosts = split_lists(lists)
    hosts = hosts.with_columns(by_value(hosts["host"], partial(names.of, "host")))
    joined = pieces.join(hosts, "piece").group_by("list").agg(pl.col("host").sort().str.join(","))
    return texts.replace_strict(
        lists.gather(joined["list"]), joined["host"], default=None, return_dtype=pl.String
    )


def _renumbered(jobs: pl.DataFrame) -> list[pl.Series]:
    old = jobs["job_id"].cast(pl.String)
    ids = old.unique(maintain_order=True)
    new = pl.int_range(1, len(ids) + 1, eager=True)
    columns = [old.replace_strict(ids, new, return_dtype=pl.Int64)]
    if "task" in jobs:
        place = pl.when(pl.col("task").is_not_null()).then(pl.int_range(pl.len()).over("job_id"))
        columns.append(jobs.select(task=place).to_series())
    if "after" in jobs:
        named = jobs["after"].cast(pl.String).str.extract_all(r"[^\s,;]+")
        known = named.list.eval(pl.element().replace_strict(ids, new.cast(pl.String), default=None))
        columns.append(known.list.join(",").replace("", None))
    return columns


def _stored_part(cluster: Cluster, names: Pseudonyms) -> Cluster | None:
    """All that a file keeps of a queue's cluster."""
    if len(cluster.nodes) != 1:
        return None
    resources = {names.of_resource(name): amount for name, amount in cluster.nodes[0].resources.items()}
    return Cluster((Node("local", resources),))


def _moved(history: History) -> History:
    """By whole weeks, which keeps the days of the week. The zone goes, since it names a place."""
    jobs, epoch, since, until = history.jobs, history.epoch, history.since, history.until
    first: int = jobs.select(pl.min("submit").fill_null(0)).item()
    shift = max(0, (epoch + first - FIRST_WEEK) // WEEK * WEEK)
    if epoch >= shift:
        return replace(history, epoch=epoch - shift, timezone=None)
    back = shift - epoch
    ticks = dict.fromkeys(_TIMES, back) | {f"{name}_ms": back * MS for name in _TIMES}
    jobs = jobs.with_columns((pl.col(name) - by).clip(0) for name, by in ticks.items() if name in jobs)
    return replace(
        history, jobs=jobs, epoch=0, timezone=None, since=since and since - back, until=until and until - back
    )
