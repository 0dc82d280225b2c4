"""What the tables under `[pilots]` ask of each other, and the files that they name."""

import os
import re
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from slotwise.formats.settings.decoding import SettingError
from slotwise.formats.settings.guests import DaskTable, PoolTable, SwiftTable
from slotwise.formats.settings.pilots import PilotsTable

_DEMANDS: Final = ("file", "htcondor", "dask")
_PATHS: Final = {
    "discovery": ("source", "allow_file"),
    "file": ("path",),
    "htcondor": ("token_file", "password_file"),
    "dask": ("scheduler_file", "tls_ca_file", "tls_cert", "tls_key"),
    "swift": ("sites_file",),
}


def check_guests(table: PilotsTable) -> None:
    for name in _DEMANDS:
        if table.demand == name and not getattr(table, name):
            raise SettingError(("pilots", "demand"), f"it needs the table [pilots.{name}]")
        if table.demand != name and getattr(table, name):
            raise SettingError(("pilots", name), f'it needs demand = "{name}" under [pilots]')
    if table.demand == "queue" and (table.payload or table.send):
        raise SettingError(
            ("pilots", "payload" if table.payload else "send"), "it needs a demand other than the queue"
        )
    if table.file and not (table.payload or table.swift):
        raise SettingError(("pilots", "demand"), "a file's demand needs a payload, or [pilots.swift]")
    _check_sent([Path(path).name for path in table.send])
    if table.htcondor and not table.payload:
        _check_pool(table.htcondor)
    if table.dask:
        _check_dask(table.dask)
    if table.swift:
        _check_swift(table.swift, table)


def anchored(table: PilotsTable, folder: Path) -> PilotsTable:
    """With absolute paths, since a factory may run in any folder."""

    def whole(path: str) -> str:
        is_path = path and "://" not in path
        return str((folder / os.path.expanduser(path)).absolute()) if is_path else path  # noqa: PTH111 - never raises

    parts = {
        name: replace(part, **{key: whole(getattr(part, key)) for key in keys})
        for name, keys in _PATHS.items()
        if (part := getattr(table, name))
    }
    if table.swift and os.path.isfile(whole(table.swift.worker)):  # noqa: PTH113 - never raises
        parts["swift"] = replace(parts["swift"], worker=whole(table.swift.worker))
    return replace(table, send=tuple(map(whole, table.send)), **parts)


def _check_sent(names: list[str]) -> None:
    if len(set(names)) < len(names) or not all(re.fullmatch(r"\w[\w.-]*", name, re.ASCII) for name in names):
        problem = "the files' names must differ, and be of letters, digits, dots and dashes"
        raise SettingError(("pilots", "send"), problem)


def _check_pool(pool: PoolTable) -> None:
    if not re.fullmatch(r"[\w.:\[\]?=&-]+", pool.collector):
        raise SettingError(
            ("pilots", "htcondor", "collector"), f"expected HOST[:PORT], not {pool.collector!r}"
        )
    if not (pool.token_file or pool.password_file or pool.config):
        raise SettingError(("pilots", "htcondor"), "a glidein needs token_file or password_file to join")


def _check_dask(dask: DaskTable) -> None:
    if bool(dask.address) == bool(dask.scheduler_file):
        raise SettingError(("pilots", "dask"), "give either address or scheduler_file")
    if (dask.tls_ca_file or dask.tls_cert or dask.tls_key) and not (dask.tls_ca_file and dask.tls_cert):
        raise SettingError(("pilots", "dask"), "TLS needs both tls_ca_file and tls_cert")


def _check_swift(swift: SwiftTable, table: PilotsTable) -> None:
    if not table.file:
        raise SettingError(("pilots", "swift"), 'it needs demand = "file" under [pilots]')
    for key in swift.profile:
        if not re.fullmatch(r"\w+\.[\w.-]+", key):
            raise SettingError(("pilots", "swift", "profile", key), 'write it like "globus.jobsPerNode"')
