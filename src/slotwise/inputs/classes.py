"""What `slotwise classes` finds: a file of classes, checked and resolved."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from slotwise.common.system import FindHost
from slotwise.errors import InputError
from slotwise.formats.ducc.draft import Draft, resolve
from slotwise.formats.ducc.grammar import is_file, is_toml, read_text
from slotwise.formats.ducc.reader import read_ducc
from slotwise.model.classes import JobClass, NodePool, Sharing


@dataclass(frozen=True)
class Classes:
    """A file of classes, after inheritance."""

    path: str
    """The file."""
    grammar: str
    """`3.0` or `2013` for a DUCC file, and otherwise `toml`."""
    sharing: Sharing
    """Its classes, pools and allotments. Without a cluster, pools hold the hosts that their node files list.
    """
    is_bound: bool
    """The pools hold the nodes of a cluster."""
    selectors: dict[str, str]
    """By pool: the pattern or host list that picks its nodes."""
    pool_for_the_rest: str
    """The one that takes the nodes that none lists, if any does."""
    no_effect: dict[str, list[str]]
    """By key: the classes or users that set it."""
    notices: tuple[str, ...]
    """What was assumed."""

    def to_dict(self) -> dict[str, Any]:
        """What `slotwise classes --json` prints.

        - `classes`: By name, each class that is not abstract, with its `policy`, `priority`, `weight`,
          `nodepool`, `default`, `debug`, `users`, `max_processes`, `cap`, `cap_share` and `exact_size`.
        - `nodepools`: By name, each pool's `parent`, `nodes`, `selector`, `takes_unlisted`, `search_order`
          and `memory_quantum_mb`. The selector is a pattern or a host list.
        - `allotments_mb`: By user, where `*` is everyone else.
        - `memory_quantum_mb`: The site's quantum.
        """
        return {
            "grammar": self.grammar,
            "classes": {each.name: _class_entry(each) for each in self.sharing.classes},
            "nodepools": {pool.name: self._pool_entry(pool) for pool in self.sharing.pools},
            "allotments_mb": self.sharing.allotments,
            "memory_quantum_mb": self.sharing.memory_quantum or None,
            "no_effect": self.no_effect,
            "notices": list(self.notices),
        }

    def _pool_entry(self, pool: NodePool) -> dict[str, Any]:
        return {
            "parent": pool.parent or None,
            "nodes": sorted(pool.nodes),
            "selector": self.selectors.get(pool.name),
            "takes_unlisted": pool.name == self.pool_for_the_rest,
            "search_order": pool.search_order,
            "memory_quantum_mb": pool.memory_quantum or self.sharing.memory_quantum or None,
        }


def resolve_classes(
    file: str | PathLike[str],
    cluster: str | PathLike[str] | None,
    settings: Mapping[str, object],
    find_host: FindHost,
) -> Classes:
    path = Path(file)
    text = read_text(path) if cluster is None and is_file(path) else None  # a pipe can be read only once
    is_cluster_file = text is not None and is_toml(text)
    if text is not None and not is_cluster_file and not settings:
        draft = read_ducc(text, path)
        return _result(path, draft, resolve(draft))
    from slotwise.inputs.cluster_file import read_cluster_file

    overrides = {key: str(value) for key, value in settings.items()}
    cluster, classes = (path, None) if is_cluster_file else (cluster, path)
    described = read_cluster_file(cluster, overrides, classes, find_host)
    if described.slurm and is_cluster_file:
        raise InputError("this is a slurm.conf, which has no classes; give it to --cluster", path)
    if not (found := described.classes):
        return _result(path, Draft(), Sharing())
    if described.has_nodes:
        return _result(path, found.draft, found.sharing, found.notices)
    return _result(path, found.draft, found.written)


def _result(
    path: Path, draft: Draft, sharing: Sharing, bound_notices: tuple[str, ...] | None = None
) -> Classes:
    is_bound = bound_notices is not None
    notices = tuple(draft.notices) if bound_notices is None else bound_notices
    selectors = {
        name: selector
        for name, pool in draft.pools.items()
        if (selector := pool.values.get("nodes") or pool.values.get("pattern"))
    }
    if draft.not_newer_because:
        notices = (f"DUCC 3.0 would refuse it: {draft.not_newer_because}", *notices)
    grammar = draft.grammar or "toml"
    return Classes(
        fspath(path), grammar, sharing, is_bound, selectors, draft.pool_for_the_rest, draft.no_effect, notices
    )


def _class_entry(each: JobClass) -> dict[str, Any]:
    return {
        "policy": each.policy,
        "priority": each.priority,
        "weight": each.weight if each.policy == "FAIR_SHARE" else None,
        "nodepool": each.nodepool or None,
        "default": each.default,
        "debug": each.debug or None,
        "users": sorted(each.users),
        "max_processes": each.max_processes or None,
        "cap": each.cap,
        "cap_share": each.cap_share or None,
        "exact_size": each.exact_size,
    }
