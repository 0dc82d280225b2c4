"""Asks every schedd of a pool for the jobs that have left its queue."""

from dataclasses import replace
from functools import partial
from typing import Final

import polars as pl

from slotwise.clusters.commands import time_limit
from slotwise.clusters.htcondor import Query
from slotwise.clusters.htcondor.deadlines import Silence, call_all
from slotwise.clusters.htcondor.native.rows import Row, text
from slotwise.clusters.htcondor.queries import find_daemons, schedd_at
from slotwise.errors import UnreachableError
from slotwise.formats.condor_history.attributes import ATTRIBUTES
from slotwise.formats.condor_history.jobs import history_of
from slotwise.formats.condor_history.shapes import long_ads
from slotwise.formats.history import History
from slotwise.formats.sieve import Sieve

USUAL_MOST_ADS: Final = 10_000
"""The default of HISTORY_HELPER_MAX_HISTORY, past which a schedd stops without a word."""


def fetch_history(since: int | None) -> History:
    """The jobs that ended at or after a Unix time. A silent schedd is an error, as its jobs used the pool."""
    _, schedds = find_daemons(Query())
    if not schedds:
        raise UnreachableError("HTCondor: the collector knows no schedd")
    answers = call_all([partial(_ads, schedd, since) for schedd in schedds], max(1, round(time_limit())))
    cut = []
    for schedd, answer in zip(schedds, answers, strict=True):
        if isinstance(answer, Silence):
            raise UnreachableError(f"HTCondor: {text(schedd, 'Name')} gave no history: {answer.cause}")
        if len(answer) and len(answer) % USUAL_MOST_ADS == 0:
            cut.append(
                f"{text(schedd, 'Name')} sent {len(answer):,} jobs, perhaps all that it sends from afar."
                " For more, run `condor_history -long > history.txt` on its machine."
            )
    blocks = (("\n".join(ads) + "\n").encode() for ads in answers if ads)
    history = history_of(long_ads(blocks), Sieve(), "htcondor")
    is_whole = since is not None and not cut and history.jobs.select(pl.min("submit") < since).item()
    return replace(history, since=since if is_whole else None, notices=(*cut, *history.notices))


def _ads(schedd: Row, since: int | None) -> list[str]:
    """A schedd reads from its newest job backwards, until one is as `since` says."""
    older = None if since is None else f"EnteredCurrentStatus < {since}"
    ads = schedd_at(schedd).history("true", list(ATTRIBUTES), -1, older)
    return [ad.printOld().strip("\n") + "\n" for ad in ads]
