"""Publishes a cluster as GLUE."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from slotwise import __version__
from slotwise.common.arguments import size_of
from slotwise.common.files import StrPath
from slotwise.errors import InputError
from slotwise.htcondor import live
from slotwise.infoprovider.condor_conf import ProviderConfig, read_provider_config
from slotwise.infoprovider.ldif_entries import Entry, format_entries, read_entries
from slotwise.infoprovider.queues import Queues
from slotwise.infoprovider.updates import Updates
from slotwise.model.snapshot import OWN_SOURCES, Snapshot
from slotwise.sources import present_scheduler, snapshot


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
    location: Mapping[str, str | float] = {},
    contacts: Mapping[str, str] = {},
    os: tuple[str, str] | None = None,
    platform: str | None = None,
    swap: int | str | None = None,
    **source_options: Any,
) -> Glue:
    """A complete GLUE 2.0 tree, or the updates for the static LDIF files that a condor.conf names.

    `source` and the other options are those of `snapshot`. The rest describe the site in a complete tree:
    `os` is a name and a version, and `swap` is each node's, in MB or as text such as "8G".
    """
    settings = ProviderConfig() if config is None else read_provider_config(config, needs_static=False)
    if settings.static_files:
        if any((site, host, endpoint, vos, benchmarks, location, contacts, os, platform, swap is not None)):
            raise InputError("its static files describe the site, so leave out --site and the like", config)
        return _updates(settings, source, source_options)
    from slotwise.infoprovider.site import Site, contact_uri
    from slotwise.infoprovider.tree import Tree

    if os is not None and (isinstance(os, str) or len(os) != 2):
        raise InputError(f"the system is a name and a version, such as ('Debian', '13'), not {os!r}")
    facts = Site(
        site or "",
        host or "",
        endpoint or "",
        list(dict.fromkeys([vos] if isinstance(vos, str) else vos)),
        benchmarks,
        {key.lower(): str(value).strip() for key, value in location.items()},
        {kind.lower(): contact_uri(text.strip()) for kind, text in contacts.items()},
        *(os or ("", "")),
        platform or "",
        None if swap is None else size_of("swap", swap),
    )
    facts.check()
    taken = _snapshot(settings, source, source_options)
    host = (
        host
        or taken.name
        or (socket.gethostname() if taken.source in ("htcondor", "queue") else taken.source)
    )
    if taken.source in OWN_SOURCES and not taken.version:
        taken = replace(taken, version=__version__)
    queues = Queues(taken, settings)
    tree = Tree(queues, replace(facts, name=site or host, host=host))
    entries, missing = tuple(tree.entries()), tree.missing_facts()
    lacks = [f"EGI's profile requires facts that were not stated: {', '.join(missing)}."] if missing else []
    return Glue(entries, (*taken.notices, *queues.notices, *lacks))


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
            return _pool(config)
    taken = snapshot(source, **options)
    if taken.source == "htcondor" and config.queue_attribute not in ("", taken.queue_attribute):
        raise InputError(f"the snapshot lacks the jobs' {config.queue_attribute}; use --from htcondor")
    return taken


def _pool(config: ProviderConfig) -> Snapshot:
    return live.take_snapshot(
        config.collector,
        queue_attribute=config.queue_attribute,
        vo_attribute=config.vo_attribute,
        timeout=config.timeout,
        may_group=True,
        environment=config.environment,
    )
