"""A snapshot of Slotwise's own queue."""

import time
from contextlib import closing

from slotwise.common.system import caller
from slotwise.formats.snapshot_file import decode_snapshot
from slotwise.model.snapshot import Snapshot
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home
from slotwise.queue.requests import Load, NameCards, TakeSnapshot


def queue_snapshot(home: Home, with_cards: bool = False) -> Snapshot:
    """Looking makes no queue: where there is none yet, this is the one that `submit` would start."""
    if not home.exists():
        from slotwise.queue.config import pilot_sites, read_config

        usual = home.cluster_file
        config = read_config(Load(str(usual) if usual.exists() else None))
        sites = pilot_sites(config.pilots) if config.pilots else []
        notices = [f"There is no queue in {home.root} yet.", *config.notices]
        return Snapshot(
            int(time.time()), "queue", config.cluster, caller=caller(), notices=notices, pilot_sites=sites
        )
    with closing(Connection(home)) as connection:
        if with_cards:
            connection.ask(NameCards(), type(None))
        return decode_snapshot(connection.ask(TakeSnapshot(), bytes))


def job_defaults() -> tuple[int | None, int]:
    """The time limit and memory that the running server gives a job which states none."""
    with closing(Connection(Home.find())) as connection:
        server = connection.describe()
    return (server.default_time, server.default_memory) if server else (None, 0)
