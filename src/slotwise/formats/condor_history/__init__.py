"""Reads what `condor_history` prints, and the schedd's own history file."""

from slotwise.formats.condor_history.jobs import history_of
from slotwise.formats.condor_history.shapes import ads_of
from slotwise.formats.history import History
from slotwise.formats.sieve import Sieve
from slotwise.formats.source import Source


def read_condor_history(source: Source) -> History | None:
    """None if the file has none of its shapes."""
    sieve = Sieve()
    ads = ads_of(source, sieve)
    return None if ads is None else history_of(ads, sieve, source.name)
