"""Publishes a cluster as GLUE."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from slotwise.common.files import StrPath
from slotwise.infoprovider import Glue, pool_snapshot, publish
from slotwise.infoprovider.condor_conf import ProviderConfig
from slotwise.infoprovider.tree import GridSite
from slotwise.model.snapshot import Snapshot
from slotwise.sources import present_scheduler, snapshot

__all__ = ["Glue", "glue"]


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
    facts = GridSite(site, host, endpoint, vos, benchmarks, location, contacts, os, platform, swap)
    return publish(config, facts, partial(_snapshot, source, source_options))


def _snapshot(source: Any, options: dict[str, Any], config: ProviderConfig) -> Snapshot:
    """A live pool is asked as the condor.conf says."""
    if all(value in (None, {}) for value in options.values()):
        if source is None:
            source = "htcondor" if config.collector or config.environment else present_scheduler(None)
        if isinstance(source, str) and source.lower() == "htcondor":
            return pool_snapshot(config)
    return snapshot(source, **options, ended=False)
