"""HTCondor's job histories: what `condor_history` prints, the schedd's own files, or the schedds' answers.

## HTCondor's histories

These forms are read, with attribute names in any letter case. Several of one form may be joined with `cat`.

- `condor_history -long`, `-af:lng`, `-json` or `-jsonl`, also with `-attributes` or through `jq '.[]'`
- `condor_history -af:h`, also with `j`, `t` or `,`, and with up to {htcondor.history.parsing.MOST_HEADERS}
  different headers. A row with more or fewer cells than its header is skipped, so use `-af:ht` if values have
  spaces.
- the schedd's `history` file and its rotations, and the files of a `PER_JOB_HISTORY_DIR`
- a folder, whose files named `history` or `history.*` are read in the order of their names

An ad needs only `QDate`, and `RemoteWallClockTime` or a start and `CompletionDate`. The plain summary of
`condor_history`, the output of `condor_q` and `condor_status`, XML and event logs are refused.

`--from htcondor` needs HTCondor's Python bindings. It asks every schedd for its history, and for the ended
jobs that `leave_in_queue` keeps. `--since` then takes the jobs that ended since. A silent schedd gives exit
code 3. A schedd sends at most `HISTORY_HELPER_MAX_HISTORY` jobs, which is 10,000 by default, and a notice
says when it may have more.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from os import fspath
from pathlib import Path
from typing import Any, Final, NamedTuple

import polars as pl

from slotwise.common.files import Source, StrPath, open_source
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.history import History, RowFilter
from slotwise.htcondor.ads import ENDED, Ad, NoAnswer, text
from slotwise.htcondor.history.jobs import history_of
from slotwise.htcondor.history.parsing import ADVICE, ATTRIBUTES, ads_of, long_ads

USUAL_MOST_ADS: Final = 10_000
"""The default of HISTORY_HELPER_MAX_HISTORY, past which a schedd stops without a word."""
_OLDEST: Final = 100
"""If none of the oldest ads that a schedd sent is wanted, neither are those that it kept back."""
_AT_ONCE: Final = 1 << 24

_OTHER_OUTPUT: Final = {
    rb"(?m)^\s*ID\s+OWNER\s+SUBMITTED\s+RUN_TIME\s+ST\s+COMPLETED": (
        "this is condor_history's summary, which has no start times and no requests"
    ),
    rb"(?m)^-- Schedd: ": "this is condor_q's list of jobs that have not ended",
    rb"(?m)^Name\s+OpSys\s+Arch\s+State": "this is condor_status's list of slots, not of jobs",
    rb'(?mi)(^|")MyType"?\s*[=:]\s*"(Machine|Scheduler|Slot|StartD|Submitter|Collector|Negotiator)': (
        "these are condor_status's ads of machines or daemons, not of jobs"
    ),
    rb"(?m)^\d{3} \(\d+\.\d+\.\d+\) ": "this is an HTCondor event log, which lacks the jobs' owners",
    rb"\A\s*\[\s*\]\s*\Z": "the list has no jobs, as when condor_history finds none; on an access point",
    rb"<classads>": "these are ClassAds as XML",
    rb'(?mi)(^|[\s"])(ClusterId|JobStatus|RemoteWallClockTime|RequestCpus)\b': (
        "these are HTCondor's jobs without QDate, or in a form that is not read"
    ),
}


def read_condor_history(source: Source) -> History | None:
    """None if the file has none of a history's forms."""
    row_filter = RowFilter()
    ads = ads_of(source, row_filter)
    return None if ads is None else history_of(ads, row_filter, source.name)


def why_no_history(head: bytes) -> str | None:
    """What a file is and what to run in its place, if it starts like other output of HTCondor's."""
    for sign, problem in _OTHER_OUTPUT.items():
        if re.search(sign, head):
            return f"{problem}{',' if ';' in problem else ';'} {ADVICE}"
    return None


def read_condor_folder(folder: StrPath) -> History | None:
    """A PER_JOB_HISTORY_DIR, or a spool with `history` and its rotations. Lines count on through them."""
    files = sorted(file for file in Path(folder).glob("history*") if file.name.split(".")[0] == "history")
    if not files:
        return None
    return history_of(long_ads(_joined(files), fspath(folder)), RowFilter(), fspath(folder))


def _joined(files: list[Path]) -> Iterator[bytes]:
    """In large blocks, since each file may have only one ad."""
    text = bytearray()
    for file in files:
        with open_source(file) as source:
            if source.head.strip() and b"qdate" not in source.head.lower():
                raise InputError(
                    "this is not one of HTCondor's history files; move it out of the folder", file
                )
            for block in source.blocks():
                text += block
                if len(text) >= _AT_ONCE:
                    yield bytes(text)
                    text.clear()
        text += b"\n"
    yield bytes(text)


class _Answer(NamedTuple):
    ads: list[str]
    cut_at: int
    """How many the schedd sent, if it may have more that are wanted."""


def fetch_history(since: int | None) -> History:
    """The jobs that ended at or after a Unix time. A silent schedd is an error, as its jobs used the pool."""
    from slotwise.common.ssh import time_limit
    from slotwise.htcondor.daemons import Collector, call_all, schedd_at

    _, schedds = Collector().find_daemons()
    if not schedds:
        raise UnreachableError("HTCondor: the collector knows no schedd")

    def ask(schedd: Ad) -> _Answer:
        return _ended_jobs(schedd_at(schedd), since)

    answers = call_all([partial(ask, schedd) for schedd in schedds], max(1, round(time_limit())))
    cut = []
    for schedd, answer in zip(schedds, answers, strict=True):
        if isinstance(answer, NoAnswer):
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


def _ended_jobs(schedd: Any, since: int | None) -> _Answer:
    """The history is in the order in which jobs left the queue, which may be long after they ended.

    So no ad tells that those before it are older, and all are read. Some ended jobs have not left yet.
    """
    names = list(ATTRIBUTES)
    staying = schedd.query(" || ".join(f"JobStatus == {status}" for status in ENDED), names)
    left = schedd.history("true", names, match=-1)
    is_cut = len(left) % USUAL_MOST_ADS == 0 and any(_is_since(ad, since) for ad in left[-_OLDEST:])
    known = {ad.get("GlobalJobId") for ad in left}
    ads = [*left, *(ad for ad in staying if ad.get("GlobalJobId") not in known)]
    texts = [ad.printOld().strip("\n") + "\n" for ad in ads if _is_since(ad, since)]
    return _Answer(texts, len(left) if is_cut else 0)


def _is_since(ad: Any, since: int | None) -> bool:
    dates = (ad.get(name) for name in ("CompletionDate", "EnteredCurrentStatus"))
    return since is None or next((date >= since for date in dates if type(date) is int and date > 0), True)
