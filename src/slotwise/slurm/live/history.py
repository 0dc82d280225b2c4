"""Asks Slurm for the jobs of a period, and for the configuration under which to replay them.

It is one shell or ssh connection, in which sacct asks for a week at a time, one after the other.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Final

import polars as pl

from slotwise.common.quantities import DAY, WEEK
from slotwise.common.ssh import fresh_mark, run_batch
from slotwise.errors import UnreachableError
from slotwise.formats.history import History
from slotwise.slurm.conf.accounting import COMMANDS
from slotwise.slurm.listings import TOPOLOGY_QUERY, cloud_node_records, topology_plugins, version_in
from slotwise.slurm.live import cluster_in_environment, cluster_preamble
from slotwise.slurm.sacct.fields import EXPORTED, wanted
from slotwise.slurm.sacct.reader import history_of_cells

CONFIG: Final = "slurm.conf"

_TOPOLOGIES: Final = "topology.yaml"
_FIELDS: Final = EXPORTED.lower().split(",")
_PREAMBLE: Final = """\
unset SACCT_FORMAT SACCT_FEDERATION SCONTROL_FEDERATION SLURM_JSON SLURM_YAML
export SCONTROL_FUTURE=1 LC_ALL=C TZ=UTC0 SLURM_BITSTR_LEN=0 SLURM_TIME_FORMAT=%s"""
_FILES: Final = {
    CONFIG: "scontrol show config && scontrol -a show node && scontrol -a show partition",
    _TOPOLOGIES: TOPOLOGY_QUERY,
    **{name: query for query, _, name in (each.partition(" > ") for each in COMMANDS.values())},
}
_CLUSTER_OPTION: Final = '${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"}'
"""For sacct, which does not read the variable."""
_DATABASE_SETTINGS: Final = "sacctmgr show config"


@dataclass(frozen=True)
class FetchedHistory:
    history: History
    files: dict[str, bytes]
    """By name, those parts of the configuration that Slurm would show."""


def fetch_history(shell: Sequence[str], since: int, until: int, with_config: bool) -> FetchedHistory:
    """`shell` runs the script on its input where Slurm's commands are. Times are Unix times."""
    try:
        return _fetch(shell, range(since, until, WEEK), with_config)
    except UnreachableError as error:
        if "Too wide of a date range" not in str(error):  # the site's MaxQueryTimeRange
            raise
    return _fetch(shell, range(since, until, DAY // 2), with_config)


def _fetch(shell: Sequence[str], starts: range, with_config: bool) -> FetchedHistory:
    mark, files = fresh_mark(), _FILES if with_config else {}
    periods = [_query(start, min(start + starts.step, starts.stop), mark) for start in starts]
    optional = [_if_allowed(command) for command in (_DATABASE_SETTINGS, *files.values())]
    preamble = cluster_preamble(cluster_in_environment()) + _PREAMBLE
    outputs = run_batch(shell, preamble, [*periods, *optional], patience=len(periods) + 1)
    settings, *contents = map(bytes, outputs[len(periods) :])
    cells = pl.concat(_cells(output, mark) for output in outputs[: len(periods)])
    # A job is in the answer for each period in which it waited or ran.
    cells = cells.unique(("jobid", "submit"), keep="last", maintain_order=True)
    history = history_of_cells(cells.with_row_index("line", 1), "slurm")
    notices, version = (
        (*_private_data_notices(settings), *history.notices),
        version_in(settings.decode("latin-1")),
    )
    history = replace(history, since=starts.start, notices=notices, slurm_version=version)
    shown = {name: text for name, text in zip(files, contents, strict=True) if text.strip()}
    if not topology_plugins(shown.get(_TOPOLOGIES, b"").decode("latin-1")):
        shown.pop(_TOPOLOGIES, None)
    if CONFIG in shown:
        shown[CONFIG] += _cloud_nodes(shell, preamble, shown[CONFIG].decode(errors="replace")).encode()
    return FetchedHistory(history, shown)


def _cloud_nodes(shell: Sequence[str], preamble: str, listing: str) -> str:
    def ask(command: str) -> str:
        return str(run_batch(shell, preamble, [command])[0], "latin-1")

    return cloud_node_records(version_in(listing), listing, listing, ask)


def _query(start: int, end: int, mark: str) -> str:
    first, last = (f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S}" for time in (start, end))
    form = f"-n -p --noconvert --delimiter={mark} -o {EXPORTED}"
    return f"sacct -a -X -D --local {_CLUSTER_OPTION} -S {first} -E {last} {form}"


def _if_allowed(command: str) -> str:
    """All of its output or none."""
    return f'{{ said=$({command}) && printf "%s\\n" "$said" || true; }}'


def _cells(output: memoryview, mark: str) -> pl.DataFrame:
    """Only the mark counts, since an account is whatever its user typed where Slurm enforces none."""
    cells = pl.Series([str(output, errors="replace")]).str.split(mark).explode()
    if len(cells) % len(_FIELDS) != 1 or cells[-1].strip():
        raise UnreachableError("`sacct` did not answer in the form that was asked for")
    columns = {name: cells[:-1].gather_every(len(_FIELDS), _FIELDS.index(name)) for name in wanted(_FIELDS)}
    return pl.DataFrame(columns).with_columns(pl.col("jobid").str.strip_chars())


def _private_data_notices(settings: bytes) -> Iterator[str]:
    if re.search(rb"(?m)^PrivateData *=.*\bjobs\b", settings):
        yield (
            "This Slurm has PrivateData=jobs. Unless you are its operator or admin, other users' jobs are"
            " missing, and the cluster seems emptier than it was."
        )
