"""Which configuration the server has: the one that it is given, or else the one that it last loaded.

A file is stored as it was resolved, so a restart never loads an edit unasked, or fails on one.
"""

from slotwise.queue.config import Config, decode_config, encode_config, read_config
from slotwise.queue.home import Home
from slotwise.queue.requests import Load
from slotwise.queue.store import Store


def stored_config(store: Store, home: Home) -> Config:
    stored = store.fact("config")
    return decode_config(stored) if stored else load_config(store, home, Load())


def load_config(store: Store, home: Home, load: Load) -> Config:
    """A `Load` that names nothing stands for the last one, or else for slotwise.toml in the home folder."""
    if load == Load() and (stored := store.fact("config")):
        load = decode_config(stored).origin
    elif load == Load() and (usual := home.root / "slotwise.toml").exists():
        load = Load(str(usual))
    config = read_config(load)
    if load != Load():
        store.set_fact("config", encode_config(config))
    return config
