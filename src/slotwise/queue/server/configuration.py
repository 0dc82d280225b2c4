"""What the server runs with: its configuration, its view of the machine, and the limits that it inherited.

The configuration is the one that it is given, or else the one that it last loaded.
A file is stored as it was resolved, so a restart never loads an edit unasked, or fails on one.

The machine is detected through a `View`. That of `server start` is pinned. A server that started on demand
takes all GPUs, but for a batch job's, and widens its view to each submitter's. So the first binds no other.
"""

import os
import zlib
from contextlib import suppress
from functools import lru_cache
from typing import Final

from msgspec import msgpack
from msgspec.structs import replace

from slotwise.errors import InputError
from slotwise.model.resources import GPUS
from slotwise.queue.config import Config, decode_config, encode_config, read_config, with_cards
from slotwise.queue.devices import gpu_ids
from slotwise.queue.gpu_tools import list_cards
from slotwise.queue.gpu_variables import CUDA, HIP, ROCR
from slotwise.queue.home import Home
from slotwise.queue.machine import visible_entries
from slotwise.queue.requests import Load, ServerTooLimitedError, View
from slotwise.queue.rlimits import NICE, Limits
from slotwise.queue.server.database import Database
from slotwise.queue.server.store import Store

_ESSENTIAL_LIMITS: Final = frozenset(f"ulimit -{flag}" for flag in "dfnstv")


def stored_config(store: Store, home: Home, takes_over: bool = False) -> Config:
    """With no file, the machine is detected anew, unless open jobs were accepted for it as it was."""
    stored = store.fact("config")
    config = decode_config(stored) if stored else None
    is_needed = takes_over or next(Database(store).open_jobs(), None) is not None
    if config is None or (config.origin == Load() and not is_needed):
        return load_config(store, home, Load(view=View.own()))
    _adopt_view(stored_view(store))
    _refuse_shared_pilots(config, home)
    return config if config.cards else with_cards(config)  # an earlier release stored none


def load_config(store: Store, home: Home, load: Load) -> Config:
    """A `Load` with no cluster file adds to the last one, and one with no view keeps the last."""
    before = stored_view(store)
    view, origin = load.view or before, replace(load, view=None)
    if load.cluster is None:
        last = _last_load(store, home)
        origin = Load(last.cluster, load.classes or last.classes, last.settings | load.settings)
    _adopt_view(view)
    if view.gpus is not None and not (view.is_pinned or view.is_allotted) and list_cards(os.environ, []):
        view = replace(view, gpus=None)
        _adopt_view(view)
    try:
        config = read_config(origin)
        _refuse_shared_pilots(config, home)
    except InputError:
        _adopt_view(before)
        raise
    for name, value in (("config", encode_config(config)), ("view", msgpack.encode(view))):
        if value != store.fact(name):  # or the server could not start on a full disk
            store.set_fact(name, value)
    return config


def wider_view(store: Store, config: Config, seen: View, wants_gpus: bool) -> View | None:
    """None if a submitter with this view sees no more of the machine than the server does."""
    own = stored_view(store)
    gpus = None
    if own.gpus is not None and seen.gpus is not None:
        gpus = ",".join(dict.fromkeys(visible_entries(own.gpus) + visible_entries(seen.gpus)))
    path = _joined(own.path, seen.path) if wants_gpus and not config.cluster.total(GPUS) else own.path
    view = View(sorted({*own.cpus, *seen.cpus}), gpus, path, is_allotted=own.is_allotted and seen.is_allotted)
    return None if view == own or own.is_pinned else view


def stored_view(store: Store) -> View:
    if stored := store.fact("view"):
        return msgpack.decode(stored, type=View)
    if affinity := store.fact("affinity"):  # all that a store of version 1 has of it
        config, view = decode_config(store.fact("config")), replace(View.own(), cpus=msgpack.decode(affinity))
        if config.origin != Load():
            return replace(view, is_pinned=True)
        return replace(view, gpus=",".join(each for node in config.cluster.nodes for each in gpu_ids(node)))
    return View.own()


class InheritedLimits:
    """The resource limits that the server has inherited, and cannot raise for a job.

    A private server yields to a client that has more. Until one comes, it starts no job that needs more.
    """

    def __init__(self, is_replaceable: bool) -> None:
        self.own: Final = Limits.own()
        self.obstacle: Final = lru_cache(256)(self._obstacle)
        self._is_replaceable: Final = is_replaceable

    def yield_if_tighter(self, client: bytes) -> None:
        if self._is_replaceable and client:
            limits = checked_limits(client)
            if limits.covers(self.own) and not self.own.covers(limits):
                raise ServerTooLimitedError("the server has tighter limits than this command")

    def yield_for_job(self, client: bytes, waiting: set[bytes]) -> None:
        """Unless one of the jobs that wait, with these limits, would lose by it."""
        if self._is_replaceable and client:
            limits, others = checked_limits(client), map(Limits.decode, filter(None, waiting))
            if not any(each.beyond(limits) - each.beyond(self.own) - {NICE} for each in others):
                raise ServerTooLimitedError("the server cannot give the job this command's limits")

    def _obstacle(self, limits: bytes) -> str:
        """Why a job that an earlier server accepted must wait, or ""."""
        if not (limits and self._is_replaceable):
            return ""
        if lacking := ", ".join(sorted(Limits.decode(limits).beyond(self.own) & _ESSENTIAL_LIMITS)):
            return f"needs a higher {lacking} than the server has; run `slotwise status` where you have it"
        return ""


def inheritance_checksum() -> int:
    """Of the limits and cpus that a runner would inherit if it started now."""
    return zlib.crc32(Limits.own().encode() + msgpack.encode(sorted(os.sched_getaffinity(0))))


def checked_limits(data: bytes) -> Limits:
    """From any client."""
    try:
        if len(data) <= 1000 and (limits := Limits.decode(data)).is_valid():
            return limits
    except ValueError:
        pass
    raise InputError("resource limits must be those of a process")


def _adopt_view(view: View) -> None:
    """Detection, runners and the pilots' service all take it from this process."""
    with suppress(OSError):
        os.sched_setaffinity(0, view.cpus)
    os.environb[b"PATH"] = _joined(view.path, os.environb.get(b"PATH", os.defpath.encode()))
    for name in (CUDA, ROCR, HIP):
        os.environ.pop(name, None)
    if view.gpus is not None:
        os.environ[CUDA] = view.gpus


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
