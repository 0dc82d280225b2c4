"""How the hub and the pilots both use Dask: as a carrier of bytes, with nothing else switched on.

A *session* is one Dask client and one worker of a pilot, both known by the client's id. It puts pairs of
that id and bytes on the queue `UP`. The queue that bears its id brings it the hub's versions, then bytes,
then `END`.
"""

import logging
import ssl
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Final

import dask.config
import distributed
from distributed.comm import inproc
from distributed.versions import VersionMismatchWarning

from slotwise import __version__

UP: Final = "slotwise-up"
END: Final = b""
PARCEL: Final = 1 << 20
"""The most bytes in one message."""
VERSIONS: Final = f"Slotwise {__version__} with Dask {version('distributed')}"

_SETTINGS: Final = {
    "scheduler.http.routes": [],
    "scheduler.work-stealing": False,
    "scheduler.active-memory-manager.start": False,
    "scheduler.worker-ttl": "60s",
    "scheduler.events-cleanup-delay": "60s",
    "worker.http.routes": [],
    "worker.profile.enabled": False,
    "client.heartbeat": "60s",
    "client.scheduler-info-interval": "24h",
    "diagnostics.nvml": False,
    "admin.tick.interval": "1h",
    "admin.tick.cycle": "1h",
    "admin.tick.limit": "24h",
    "admin.system-monitor.interval": "1h",
    "admin.system-monitor.disk": False,
    "admin.system-monitor.gil.enabled": False,
}
_FOR_OTHER_CLUSTERS: Final = ("distributed.comm.tls", "distributed.comm.require-encryption")
"""The factory may watch the user's own scheduler. `security` overrides all of these."""


def configure() -> None:
    """Put aside the user's Dask settings in this process, since they could open routes or load code."""
    kept = {name: dask.config.get(name) for name in _FOR_OTHER_CLUSTERS}
    dask.config.refresh(paths=[], env={})
    dask.config.set(kept | {f"distributed.{name}": value for name, value in _SETTINGS.items()})
    # To name its in-process listeners, Dask would otherwise look up the route to a public address.
    inproc.global_manager._ip = "127.0.0.1"
    warnings.simplefilter("ignore", VersionMismatchWarning)
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("distributed", "tornado"):  # to them, each pilot's end is an error
            logging.getLogger(name).setLevel(logging.CRITICAL)


def security(key: Path) -> distributed.Security:
    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_{part}": str(key) for role in roles for part in ("key", "cert")}
    return distributed.Security(
        require_encryption=True,
        tls_ca_file=str(key),
        tls_ciphers=None,
        tls_min_version=ssl.TLSVersion.TLSv1_3,
        tls_max_version=None,
        **files,
    )
