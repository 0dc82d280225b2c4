"""Whom a factory serves instead of the queue: a number in a file, an HTCondor pool or a Dask scheduler."""

from collections.abc import Callable
from pathlib import Path

from slotwise.formats.settings.pilots import PilotSettings
from slotwise.pilots.customer import Customer


def customer_for(settings: PilotSettings, folder: Path, say: Callable[[str], None]) -> Customer:
    """`settings` has the discovered sites too, `folder` is the factory's own, and `say` takes notices."""
    table = settings.pilots
    if table.htcondor:
        from slotwise.pilots.guests.pool import PoolGuest

        return PoolGuest(table, table.htcondor, say)
    if table.dask:
        from slotwise.pilots.guests.dask_scheduler import DaskGuest

        return DaskGuest(table, table.dask)
    assert table.file, "the queue is no guest"
    if table.swift:
        from slotwise.pilots.guests.swift import SwiftGuest

        return SwiftGuest(settings, folder, say)
    from slotwise.pilots.guests.number_file import FileGuest

    return FileGuest(table, table.file, say)
