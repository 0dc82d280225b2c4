"""Publishes a cluster as GLUE."""

import math
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from slotwise.api.sources import present_scheduler, snapshot
from slotwise.clusters import htcondor
from slotwise.errors import InputError
from slotwise.formats.condor_conf import ProviderConfig, read_provider_config
from slotwise.formats.ldif_entries import Entry, format_entries, read_entries
from slotwise.formats.source import StrPath
from slotwise.model.snapshot import Snapshot
from slotwise.views.glue.queues import Queues
from slotwise.views.glue.updates import Updates


@dataclass(frozen=True)
class Glue:
    entries: tuple[Entry, ...]
    """Each has a `dn` and its `attributes`."""
    notices: tuple[str, ...]

    @property
    def ldif(self) -> str:
        return format_entries(self.entries)

    def to_dict(self) -> dict[str, Any]:
        """What `slotwise glue --json` prints."""
        return {"entries": [each._asdict() for each in self.entries], "notices": list(self.notices)}


def glue(
    source: Any = None,
    *,
    config: StrPath | None = None,
    site: str | None = None,
    host: str | None = None,
    endpoint: str | None = None,
    vos: Sequence[str] = (),
    benchmarks: Mapping[str, float] = {},
    **source_options: Any,
) -> Glue:
    """A complete GLUE 2.0 tree, or the updates for the static LDIF files that a condor.conf names.

    `source` and the other options are those of `snapshot`. The rest describe the site in a complete tree.
    """
    settings = ProviderConfig() if config is None else read_provider_config(config, needs_static=False)
    if settings.static_files:
        if site or host or endpoint or vos or benchmarks:
            raise InputError("its static files describe the site, so leave out --site and the like", config)
        return _updates(settings, source, source_options)
    from slotwise.views.glue.tree import Site, Tree

    _check_site(endpoint, vos, benchmarks)
    taken = _snapshot(settings, source, source_options)
    host = (
        host
        or taken.name
        or (socket.gethostname() if taken.source in ("htcondor", "queue") else taken.source)
    )
    names = list(dict.fromkeys([vos] if isinstance(vos, str) else vos))
    queues = Queues(taken, settings)
    entries = tuple(Tree(queues, Site(site or host, host, endpoint or "", names, benchmarks)).entries())
    return Glue(entries, (*taken.notices, *queues.notices))


def provide(config: StrPath) -> Glue:
    """What glite-info-dynamic-condor prints."""
    return _updates(read_provider_config(config, needs_static=True), "htcondor", {})


def _updates(config: ProviderConfig, source: Any, options: dict[str, Any]) -> Glue:
    static = [each for path in config.static_files for each in read_entries(path)]
    taken = _snapshot(config, source, options)
    updates = Updates(taken, config, static)
    entries = tuple(updates.entries())
    idle = [] if entries else ["the static files have no computing element, manager or share"]
    return Glue(entries, (*taken.notices, *updates.queues.notices, *idle))


def _snapshot(config: ProviderConfig, source: Any, options: dict[str, Any]) -> Snapshot:
    if all(value in (None, {}) for value in options.values()):
        if source is None:
            source = "htcondor" if config.collector or config.environment else present_scheduler(None)
        if isinstance(source, str) and source.lower() == "htcondor":
            return htcondor.take_snapshot(_query(config))
    taken = snapshot(source, **options)
    if taken.source == "htcondor" and config.queue_attribute not in ("", taken.queue_attribute):
        raise InputError(f"the snapshot lacks the jobs' {config.queue_attribute}; use --from htcondor")
    return taken


def _query(config: ProviderConfig) -> htcondor.Query:
    return htcondor.Query(
        config.collector,
        config.queue_attribute,
        config.vo_attribute,
        config.timeout,
        grouped=True,
        environment=config.environment,
    )


def _check_site(endpoint: str | None, vos: Sequence[str], benchmarks: Mapping[str, float]) -> None:
    if endpoint and "://" not in endpoint:
        raise InputError(f"the endpoint {endpoint!r} is no URL; write it like condor://ce.example.org:9619")
    if not all(name.strip() for name in (*vos, *benchmarks)):
        raise InputError("a VO or benchmark has an empty name")
    for kind, value in benchmarks.items():
        if not 0 < value < math.inf:
            raise InputError(f"the benchmark {kind} must be a positive number, not {value}")
