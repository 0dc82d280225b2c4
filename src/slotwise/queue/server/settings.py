"""Which configuration the server has: the one that it is given, or else the one that it last loaded.

A file is stored as it was resolved, so a restart never loads an edit unasked, or fails on one.
"""

import os
from contextlib import suppress

from msgspec import msgpack

from slotwise.errors import InputError
from slotwise.queue.config import Config, decode_config, encode_config, read_config
from slotwise.queue.home import Home
from slotwise.queue.requests import Load
from slotwise.queue.server.archive import Archive
from slotwise.queue.server.store import Store


def stored_config(store: Store, home: Home) -> Config:
    """With no file, the machine is detected anew, unless open jobs were accepted for it as it was."""
    stored = store.fact("config")
    config = decode_config(stored) if stored else None
    if config is None or (config.origin == Load() and next(Archive(store).open_jobs(), None) is None):
        return load_config(store, home, Load())
    with suppress(OSError):  # the command that restarts the server may be pinned to fewer cpus
        os.sched_setaffinity(0, msgpack.decode(store.fact("affinity")))
    _refuse_shared_pilots(config, home)
    return config


def load_config(store: Store, home: Home, load: Load) -> Config:
    """A `Load` with no cluster file adds to the last one."""
    if load.cluster is None:
        last = _last_load(store, home)
        load = Load(last.cluster, load.classes or last.classes, last.settings | load.settings)
    config = read_config(load)
    _refuse_shared_pilots(config, home)
    for name, value in (
        ("config", encode_config(config)),
        ("affinity", msgpack.encode(sorted(os.sched_getaffinity(0)))),
    ):
        if value != store.fact(name):  # or the server could not start on a full disk
            store.set_fact(name, value)
    return config


def _refuse_shared_pilots(config: Config, home: Home) -> None:
    if config.pilots is not None and home.is_shared():
        raise InputError(
            "a shared queue cannot have sites, since whoever holds a pilot's key can run code in its server. "
            "Use them from a queue of your own",
            config.origin.cluster,
        )


def _last_load(store: Store, home: Home) -> Load:
    last = decode_config(stored).origin if (stored := store.fact("config")) else Load()
    usual = home.root / "slotwise.toml"
    return Load(str(usual), last.classes, last.settings) if not last.cluster and usual.exists() else last
