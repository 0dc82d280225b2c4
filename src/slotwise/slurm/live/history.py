"""Asks Slurm for an export: the jobs of a period, and all else that a replay of them needs.

It is one shell or ssh connection, in which sacct asks for a week at a time, one after the other.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Final

import polars as pl

from slotwise.common.quantities import DAY, WEEK
from slotwise.common.ssh import fresh_mark, run_batch
from slotwise.common.zones import local_zone
from slotwise.errors import UnreachableError
from slotwise.slurm.conf.exports import BESIDE, QUERIES
from slotwise.slurm.export import CONFIG, FORMAT, IS_STEP, Export, Manifest
from slotwise.slurm.listings import (
    TOPOLOGY_QUERY,
    cloud_node_records,
    live_config,
    topology_plugins,
    version_in,
)
from slotwise.slurm.live import cluster_in_environment, cluster_preamble
from slotwise.slurm.sacct.fields import EXPORTED, OF_STEPS
from slotwise.slurm.settings import ConfRecord

HALF_LIVES: Final = 4
MOST_USAGE_DAYS: Final = 84
"""The jobs of so many half-lives before the period tell the usage at its start, but of no more days."""

_TOPOLOGIES: Final = "topology.yaml"
_FIELDS: Final = f"{EXPORTED},ReqTRES,Reservation,Constraints,Suspended"
_PREAMBLE: Final = """\
unset SACCT_FORMAT SACCT_FEDERATION SCONTROL_FEDERATION SLURM_JSON SLURM_YAML
export SCONTROL_FUTURE=1 LC_ALL=C TZ=UTC0 SLURM_BITSTR_LEN=0 SLURM_TIME_FORMAT=%s
licenses=$(sacct --helpformat 2>/dev/null </dev/null | grep -qw Licenses && echo ,Licenses)"""
_HALF_LIFE: Final = f"""
days=$(scontrol show config 2>/dev/null </dev/null | sed -n 's/^PriorityDecayHalfLife *= *//p')
case $days in *-*) days=${{days%%-*}};; 00:00:00) days={MOST_USAGE_DAYS};; '') days=7;; *) days=1;; esac"""
_CLUSTER_OPTION: Final = '${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"}'
"""For sacct, which does not read the variable."""
_DATABASE_SETTINGS: Final = "sacctmgr show config"
_LOSSES: Final = {
    CONFIG: "`scontrol` did not show the configuration, so the nodes and the policy are missing.",
    "associations.txt": "`sacctmgr` showed no associations, so shares and their limits are missing.",
    "qos.txt": "`sacctmgr` showed no QOS, so their priorities and limits are missing.",
    "events.txt": "`sacctmgr` did not show the nodes' events, so no node is ever drained or down.",
    "reservations.txt": "`sacctmgr` did not show the past reservations, so there are none.",
}
_PRIVATE: Final = {
    "jobs": "other users' jobs are missing, and the cluster seems emptier than it was",
    "users": "other users' associations are missing, so they get one share each and no limits",
    "events": "the nodes' events are missing",
    "reservations": "the past reservations are missing",
}


def fetch_export(
    shell: Sequence[str],
    since: int,
    until: int,
    with_config: bool = True,
    with_steps: bool = True,
    overrun: int = 0,
) -> Export:
    """`shell` runs the script on its input where Slurm's commands are. Times are Unix times.

    The jobs of `overrun` more seconds come too, since they competed with the period's last ones.
    """
    try:
        return _fetch(shell, range(since, until + overrun, WEEK), until, with_config, with_steps)
    except UnreachableError as error:
        if "Too wide of a date range" not in str(error):  # the site's MaxQueryTimeRange
            raise
    return _fetch(shell, range(since, until + overrun, DAY // 2), until, with_config, with_steps)


def _fetch(shell: Sequence[str], starts: range, until: int, with_config: bool, with_steps: bool) -> Export:
    mark, files = fresh_mark(), _file_queries(starts) if with_config else {}
    periods = _job_queries(starts, mark, with_config, with_steps)
    optional = [_if_allowed(command) for command in (_DATABASE_SETTINGS, *files.values())]
    preamble = cluster_preamble(cluster_in_environment()) + _PREAMBLE + _HALF_LIFE * with_config
    outputs = run_batch(shell, preamble, [*periods, *optional], patience=len(periods) + 1)
    settings, *contents = (str(each, errors="replace") for each in outputs[len(periods) :])
    rows = pl.concat((_cells(each, mark) for each in outputs[: len(periods)] if each), how="diagonal")
    shown = {name: text for name, text in zip(files, contents, strict=True) if text.strip()}
    config = live_config(shown.get(CONFIG, "").partition("NodeName=")[0])
    if not topology_plugins(shown.get(_TOPOLOGIES, "")):
        shown.pop(_TOPOLOGIES, None)
    if config.text("TopologyPlugin") != "topology/tree":
        shown.pop("topology.conf", None)
    if CONFIG in shown:
        shown[CONFIG] += _cloud_nodes(shell, preamble, shown[CONFIG])
    missing = (*_private_data(settings, with_config), *(_missing(shown, config) if with_config else ()))
    zone = getattr(local_zone(), "key", None) or ""
    return Export(
        Manifest(FORMAT, starts.start, until, version_in(settings), zone, missing), _once(rows), shown
    )


def _file_queries(period: range) -> dict[str, str]:
    """Jobs of the period may have to keep clear of a reservation that comes after it."""
    times = f"Start={_date(period.start)} End={_date(period.stop + 4 * WEEK)}"
    of_period = {kind: f"{QUERIES[kind]} {times}" for kind in ("events", "reservations")}
    listings = "scontrol show config && scontrol -a show node && scontrol -a show partition"
    return {
        CONFIG: f"{listings} && {{ scontrol show licenses || true; }}",
        _TOPOLOGIES: TOPOLOGY_QUERY,
        "topology.conf": "scontrol show topology",
        **{BESIDE[kind][0]: query for kind, query in (QUERIES | of_period).items()},
    }


def _job_queries(starts: range, mark: str, with_usage: bool, with_steps: bool) -> list[str]:
    def query(start: int, end: int, steps: bool) -> str:
        form = f"-p --noconvert --delimiter={mark} -o {_FIELDS}{f',{OF_STEPS}' * steps}$licenses"
        times = f"-S {_date(start)} -E {_date(end)}"
        return f"sacct -a {'' if steps else '-X '}-D --local {_CLUSTER_OPTION} {times} {form}"

    since, step = starts.start, starts.step
    earlier = [
        f"{{ [ $(({HALF_LIVES} * days)) -le {(since - end) // DAY} ] ||"
        f" {query(max(end - step, 0), end, steps=False)}; }}"
        for end in range(since, max(since - MOST_USAGE_DAYS * DAY * with_usage, 0), -step)
    ]
    return [
        *reversed(earlier),
        *(query(start, min(start + step, starts.stop), with_steps) for start in starts),
    ]


def _date(time: int) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S}"


def _cloud_nodes(shell: Sequence[str], preamble: str, listing: str) -> str:
    def ask(command: str) -> str:
        return str(run_batch(shell, preamble, [command])[0], "latin-1")

    return cloud_node_records(version_in(listing), listing, listing, ask)


def _if_allowed(command: str) -> str:
    """All of its output or none."""
    return f'{{ said=$({command}) && printf "%s\\n" "$said" || true; }}'


def _cells(output: memoryview, mark: str) -> pl.DataFrame:
    """Only the mark counts, since an account is whatever its user typed where Slurm enforces none."""
    text = str(output, errors="replace")
    headings = text[: text.find("\n")].split(mark)[:-1]
    cells = pl.Series([text]).str.split(mark).explode()
    if headings[:1] != ["JobID"] or len(cells) % len(headings) != 1 or cells[-1].strip():
        raise UnreachableError("`sacct` did not answer in the form that was asked for")
    cells = cells[len(headings) : -1].str.replace_all(r"[\t\r\n]", " ").str.strip_chars()
    return pl.DataFrame({name: cells.gather_every(len(headings), at) for at, name in enumerate(headings)})


def _once(rows: pl.DataFrame) -> pl.DataFrame:
    """A job is in the answer for each period in which it waited or ran, with the steps of that period."""
    job = pl.when(~IS_STEP).then(pl.concat_str("JobID", "Submit", separator=" ")).forward_fill()
    rows = rows.with_columns(job=job, is_step=IS_STEP).unique(
        ("job", "JobID"), keep="last", maintain_order=True
    )
    place = pl.int_range(pl.len()).alias("place")
    rows = rows.with_columns(place).sort(pl.max("place").over("job"), "is_step", "place")
    return rows.drop("job", "is_step", "place").fill_null("")


def _private_data(settings: str, with_config: bool) -> Iterator[str]:
    stated = re.findall(r"(?m)^PrivateData *=(.*)", settings)
    for word, loss in _PRIVATE.items():
        if word in re.findall(r"\w+", "".join(stated)) and (with_config or word == "jobs"):
            yield f"This Slurm has PrivateData={word}. Unless you are its operator or admin, {loss}."


def _missing(shown: dict[str, str], config: ConfRecord) -> Iterator[str]:
    yield from (loss for name, loss in _LOSSES.items() if name not in shown)
    if config.text("TopologyPlugin") == "topology/tree" and "topology.conf" not in shown:
        yield "`scontrol` did not show the topology, so the switches are missing."
    if CONFIG in shown and config.text("JobAcctGatherType") in ("", "jobacct_gather/none"):
        yield "This Slurm has no JobAcctGatherType, so it does not record what jobs really use."
