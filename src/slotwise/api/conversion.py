"""Writes a history in another format."""

from collections.abc import Collection
from dataclasses import dataclass
from os import fspath
from typing import Any

from slotwise.common.files import StrPath, check_output, format_by_suffix
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.histories import HISTORY_SUFFIXES, write_history
from slotwise.inputs.site import ClusterSource, Columns, HistorySource, Settings, Since, read
from slotwise.report.results import Result


@dataclass(frozen=True)
class Conversion(Result):
    out: str
    is_cluster: bool
    """Whether the inferred cluster was written, in place of the jobs."""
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
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
    anonymize: bool = False,
    keep: Collection[str] = (),
) -> Conversion:
    """`format` is swf, maui, csv or parquet. Without it, the suffix of `out` decides.

    With toml, it is the cluster that is written, as it is inferred from the history.
    `keep` names what to leave as it is when anonymizing, such as `["partition", "qos"]`.
    """
    if keep and not anonymize:
        raise InputError("--keep goes with --anonymize")
    check_output(out, history, cluster)
    format = format or format_by_suffix(out, HISTORY_SUFFIXES | {".toml": "toml"})
    converted = read(
        history,
        purpose="convert",
        cluster=cluster,
        settings=settings,
        since=since,
        until=until,
        ssh=ssh,
        columns=columns,
    )
    if anonymize:
        from slotwise.formats.anonymizing import anonymized

        converted = anonymized(converted, [keep] if isinstance(keep, str) else keep)
    return Conversion(
        history=converted,
        out=fspath(out),
        is_cluster=format.lower() == "toml",
        lost=_write(converted, out, format.lower()),
        skipped=converted.skipped,
        no_effect=converted.no_effect,
        notices=converted.notices,
    )


def _write(history: History, out: StrPath, format: str) -> tuple[str, ...]:
    if format == "toml":
        from slotwise.inputs.inferring import write_cluster

        write_cluster(history, out)
        return ()
    lost = write_history(history, out, format)
    return (*lost, "since") if history.since is not None and format in ("swf", "maui") else lost
