"""Asks every schedd of a pool for the jobs that have ended."""

from dataclasses import replace
from functools import partial
from typing import Any, Final, NamedTuple

import polars as pl

from slotwise.common.ssh import time_limit
from slotwise.errors import UnreachableError
from slotwise.formats.history import History, RowFilter
from slotwise.htcondor.config.job_codes import COMPLETED, REMOVED
from slotwise.htcondor.history.attributes import ATTRIBUTES
from slotwise.htcondor.history.jobs import history_of
from slotwise.htcondor.history.shapes import long_ads
from slotwise.htcondor.live import Query
from slotwise.htcondor.live.deadlines import Silence, call_all
from slotwise.htcondor.live.queries import find_daemons, schedd_at
from slotwise.htcondor.live.rows import Row, text

USUAL_MOST_ADS: Final = 10_000
"""The default of HISTORY_HELPER_MAX_HISTORY, past which a schedd stops without a word."""
_OLDEST: Final = 100
"""If none of the oldest ads that a schedd sent is wanted, neither are those that it kept back."""


class _Answer(NamedTuple):
    ads: list[str]
    cut_at: int
    """How many the schedd sent, if it may have more that are wanted."""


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
        if answer.cut_at:
            cut.append(
                f"{text(schedd, 'Name')} sent {answer.cut_at:,} jobs, perhaps all that it sends from afar."
                " For more, run `condor_history -long > history.txt` on its machine."
            )
    blocks = (("\n".join(answer.ads) + "\n").encode() for answer in answers)
    history = history_of(long_ads(blocks, "htcondor"), RowFilter(), "htcondor")
    is_whole = since is not None and not cut and history.jobs.select(pl.min("submit") < since).item()
    return replace(history, since=since if is_whole else None, notices=(*cut, *history.notices))


def _ads(schedd: Row, since: int | None) -> _Answer:
    """The history is in the order in which jobs left the queue, which may be long after they ended.

    So no ad tells that those before it are older, and all are read. Some ended jobs have not left yet.
    """
    daemon, names = schedd_at(schedd), list(ATTRIBUTES)
    staying = daemon.query(f"JobStatus == {COMPLETED} || JobStatus == {REMOVED}", names)
    left = daemon.history("true", names, -1)
    is_cut = len(left) % USUAL_MOST_ADS == 0 and any(_is_since(ad, since) for ad in left[-_OLDEST:])
    known = {ad.get("GlobalJobId") for ad in left}
    ads = [*left, *(ad for ad in staying if ad.get("GlobalJobId") not in known)]
    texts = [ad.printOld().strip("\n") + "\n" for ad in ads if _is_since(ad, since)]
    return _Answer(texts, len(left) if is_cut else 0)


def _is_since(ad: Any, since: int | None) -> bool:
    dates = (ad.get(name) for name in ("CompletionDate", "EnteredCurrentStatus"))
    return since is None or next((date >= since for date in dates if type(date) is int and date > 0), True)
