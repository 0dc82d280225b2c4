"""HTCondor, asked through its Python bindings, which are imported only when they are needed."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from slotwise.common.system import no_garbage_collection
from slotwise.model.snapshot import Snapshot


@dataclass(frozen=True)
class Query:
    collector: str = ""
    """HOST[:PORT]. With none, it is the one in HTCondor's configuration."""
    queue_attribute: str = ""
    vo_attribute: str = ""
    """Tried before the usual ones."""
    timeout: int = 20
    """The seconds that each daemon has for its whole answer."""
    grouped: bool = False
    """Lets schedds fold equal jobs into arrays, which is quicker but loses their ids."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """CONDOR_CONFIG and _CONDOR_ settings, for this query alone."""


def is_present() -> bool:
    if config := os.environ.get("CONDOR_CONFIG"):
        return config != os.devnull
    return shutil.which("condor_status") is not None or Path("/etc/condor/condor_config").exists()


def take_snapshot(query: Query | None = None) -> Snapshot:
    """Raises UnreachableError if the collector does not answer. A silent schedd is marked as such."""
    from slotwise.htcondor.live.pool import snapshot_of
    from slotwise.htcondor.live.queries import ask

    query = query or Query()
    with no_garbage_collection():
        return snapshot_of(ask(query), query.queue_attribute)
