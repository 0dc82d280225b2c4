"""An information provider: it publishes a snapshot as GLUE, the schema in which grid sites describe queues.

`queues` finds the queues and their figures. `attributes` names those for a site's static LDIF files, which a
condor.conf lists, and `tree` makes a complete tree where there are none.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from slotwise.common.files import StrPath
from slotwise.errors import InputError
from slotwise.formats.ldif_entries import Entry, format_entries, read_entries
from slotwise.htcondor import live
from slotwise.infoprovider.attributes import Updates
from slotwise.infoprovider.condor_conf import ProviderConfig, read_provider_config
from slotwise.infoprovider.queues import GlueQueues
from slotwise.infoprovider.tree import GlueTree, GridSite
from slotwise.model.snapshot import Snapshot

TakeSnapshot = Callable[[ProviderConfig], Snapshot]


@dataclass(frozen=True)
class Glue:
    """LDIF entries, with notes for the site's administrator. In Python, `ldif` is their text."""

    entries: tuple[Entry, ...]
    """Each has a `dn`, and its `attributes` with a list of strings for each."""
    notices: tuple[str, ...]
    """The notes, such as why a queue is Closed."""

    @property
    def ldif(self) -> str:
        """What `slotwise glue` prints."""
        return format_entries(self.entries)

    def to_dict(self) -> dict[str, Any]:
        """What `slotwise glue --json` prints."""
        return {"entries": [each._asdict() for each in self.entries], "notices": list(self.notices)}


def publish(path: StrPath | None, site: GridSite, take_snapshot: TakeSnapshot) -> Glue:
    """Updates if the condor.conf at `path` names static files, or else a tree. Bad input is refused first."""
    config = ProviderConfig() if path is None else read_provider_config(path, needs_static=False)
    if config.static_files and site.is_stated:
        raise InputError("its static files describe the site, so leave out --site and the like", path)
    return _updates(config, take_snapshot) if config.static_files else _tree(config, site, take_snapshot)


def provide(path: StrPath) -> Glue:
    """What glite-info-dynamic-condor prints."""
    return _updates(read_provider_config(path, needs_static=True), pool_snapshot)


def pool_snapshot(config: ProviderConfig) -> Snapshot:
    return live.take_snapshot(
        config.collector,
        timeout=config.timeout,
        environment=config.environment,
        queue_attribute=config.queue_attribute,
        vo_attribute=config.vo_attribute,
        may_group=True,
    )


def _updates(config: ProviderConfig, take_snapshot: TakeSnapshot) -> Glue:
    static = [each for path in config.static_files for each in read_entries(path)]
    snapshot = take_snapshot(config)
    updates = Updates(snapshot, config, static)
    entries = tuple(updates.entries())
    idle = [] if entries else ["the static files have no computing element, manager or share"]
    return Glue(entries, (*snapshot.notices, *updates.queues.notices, *idle))


def _tree(config: ProviderConfig, site: GridSite, take_snapshot: TakeSnapshot) -> Glue:
    site.check()
    snapshot = take_snapshot(config)
    queues = GlueQueues(snapshot, config)
    tree = GlueTree(queues, site)
    entries, missing = tuple(tree.entries()), tree.missing_facts()
    lacks = [f"EGI's profile requires facts that were not stated: {', '.join(missing)}."] if missing else []
    return Glue(entries, (*snapshot.notices, *queues.notices, *lacks))
