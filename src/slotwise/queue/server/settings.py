"""Which configuration the server has: the one that it is given, or else the one that it last loaded.

A file is stored as it was resolved, so a restart never loads an edit unasked, or fails on one.

The machine is detected through a `View`. That of `server start` is pinned. A server that started on demand
takes all GPUs, but for a batch job's, and widens its view to each submitter's. So the first binds no other.
"""

import os
from contextlib import suppress

from msgspec import msgpack
from msgspec.structs import replace

from slotwise.errors import InputError
from slotwise.model.resources import GPUS
from slotwise.queue.config import Config, decode_config, encode_config, read_config
from slotwise.queue.devices import gpu_ids
from slotwise.queue.home import Home
from slotwise.queue.machine import VISIBLE_DEVICES, list_cards, visible_entries
from slotwise.queue.requests import Load, View
from slotwise.queue.server.archive import Archive
from slotwise.queue.server.store import Store


def stored_config(store: Store, home: Home, takes_over: bool = False) -> Config:
    """With no file, the machine is detected anew, unless open jobs were accepted for it as it was."""
    stored = store.fact("config")
    config = decode_config(stored) if stored else None
    is_needed = takes_over or next(Archive(store).open_jobs(), None) is not None
    if config is None or (config.origin == Load() and not is_needed):
        return load_config(store, home, Load(view=View.own()))
    _look_through(stored_view(store))
    _refuse_shared_pilots(config, home)
    return config


def load_config(store: Store, home: Home, load: Load) -> Config:
    """A `Load` with no cluster file adds to the last one, and one with no view keeps the last."""
    before = stored_view(store)
    view, origin = load.view or before, replace(load, view=None)
    if load.cluster is None:
        last = _last_load(store, home)
        origin = Load(last.cluster, load.classes or last.classes, last.settings | load.settings)
    _look_through(view)
    if view.gpus is not None and not (view.is_pinned or view.is_allotted) and list_cards(os.environ, []):
        _look_through(view := replace(view, gpus=None))
    try:
        config = read_config(origin)
        _refuse_shared_pilots(config, home)
    except InputError:
        _look_through(before)
        raise
    for name, value in (("config", encode_config(config)), ("view", msgpack.encode(view))):
        if value != store.fact(name):  # or the server could not start on a full disk
            store.set_fact(name, value)
    return config


def widened_config(store: Store, home: Home, config: Config, seen: View, wants_gpus: bool) -> Config | None:
    """None if a submitter with this view sees no more of the machine than the server does."""
    own = stored_view(store)
    gpus = None
    if own.gpus is not None and seen.gpus is not None:
        gpus = ",".join(dict.fromkeys(visible_entries(own.gpus) + visible_entries(seen.gpus)))
    path = _joined(own.path, seen.path) if wants_gpus and not config.cluster.total(GPUS) else own.path
    view = View(sorted({*own.cpus, *seen.cpus}), gpus, path, False, own.is_allotted and seen.is_allotted)
    if view != own and not own.is_pinned:
        with suppress(InputError):  # the file has been spoilt since it was loaded
            return load_config(store, home, Load(view=view))
    return None


def stored_view(store: Store) -> View:
    if stored := store.fact("view"):
        return msgpack.decode(stored, type=View)
    if affinity := store.fact("affinity"):  # all that a store of version 1 has of it
        config, view = decode_config(store.fact("config")), replace(View.own(), cpus=msgpack.decode(affinity))
        if config.origin != Load():
            return replace(view, is_pinned=True)
        return replace(view, gpus=",".join(each for node in config.cluster.nodes for each in gpu_ids(node)))
    return View.own()


def _look_through(view: View) -> None:
    """Detection, runners and the pilots' service all take it from this process."""
    with suppress(OSError):
        os.sched_setaffinity(0, view.cpus)
    os.environb[b"PATH"] = _joined(view.path, os.environb.get(b"PATH", os.defpath.encode()))
    os.environ.pop(VISIBLE_DEVICES, None)
    if view.gpus is not None:
        os.environ[VISIBLE_DEVICES] = view.gpus


def _joined(first: bytes, second: bytes) -> bytes:
    return b":".join(filter(None, dict.fromkeys(first.split(b":") + second.split(b":"))))


def _refuse_shared_pilots(config: Config, home: Home) -> None:
    if config.pilots is not None and home.is_shared():
        raise InputError(
            "a shared queue cannot have sites, since whoever holds a pilot's key can run code in its server. "
            "Use them from a queue of your own",
            config.origin.cluster,
        )


def _last_load(store: Store, home: Home) -> Load:
    last = decode_config(stored).origin if (stored := store.fact("config")) else Load()
    usual = home.cluster_file
    return Load(str(usual), last.classes, last.settings) if not last.cluster and usual.exists() else last
