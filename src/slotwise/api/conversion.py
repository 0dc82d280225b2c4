"""Writes a history in another format."""

from dataclasses import dataclass
from os import fspath
from typing import Any

from slotwise.api.inputs import ClusterSource, HistorySource, Settings, read
from slotwise.api.outputs import check_output
from slotwise.api.results import Result
from slotwise.formats.histories import HISTORY_SUFFIXES, write_history
from slotwise.formats.output import format_by_suffix
from slotwise.formats.source import StrPath


@dataclass(frozen=True)
class Conversion(Result):
    out: str
    lost: tuple[str, ...]
    """The columns that held values for which the new format has no place."""

    def to_dict(self) -> dict[str, Any]:
        return {"jobs": len(self.history.jobs), "out": self.out, "lost": list(self.lost), **super().to_dict()}


def convert(
    history: HistorySource,
    out: StrPath,
    *,
    format: str | None = None,
    cluster: ClusterSource | None = None,
    settings: Settings | None = None,
) -> Conversion:
    """`format` is swf, maui, csv or parquet. Without it, the suffix of `out` decides."""
    check_output(out, history, cluster)
    format = format or format_by_suffix(out, HISTORY_SUFFIXES)
    converted = read(history, purpose="convert", cluster=cluster, settings=settings)
    return Conversion(
        history=converted,
        out=fspath(out),
        lost=tuple(write_history(converted, out, format)),
        skipped=converted.skipped,
        no_effect=converted.no_effect,
        notices=converted.notices,
    )
