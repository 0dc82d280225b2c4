"""What `explain` does: it learns from a history, adds up its waiting, and writes out the rules."""

import zlib
from datetime import UTC
from pathlib import Path
from typing import Final, NamedTuple

import polars as pl

from slotwise.common.files import StrPath, open_output
from slotwise.common.quantities import DAY
from slotwise.common.text import printable
from slotwise.errors import InputError
from slotwise.formats.settings.document import as_toml
from slotwise.inputs.learned import tables_of
from slotwise.inputs.pipeline import Inputs, Workload
from slotwise.inputs.warm_start import DECADE, wall_clock
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.simulator.learning.causes import CAUSES
from slotwise.simulator.learning.learner import Lessons, learn
from slotwise.simulator.learning.real_cluster import has_starts

MONTH: Final = 30 * DAY
"""In a history without dates."""

_HEADING: Final = """\
# Rules that were learned from a history's real start times. Correct them as you know better.
# Give this file to --cluster, or to --rules beside a slurm.conf or a maui.cfg.
"""


class Explained(NamedTuple):
    """The real waiting by cause. Each frame has a column of seconds for each of CAUSES, and their `total`."""

    lessons: Lessons
    waiting: dict[str, int]
    lacking: dict[str, int]
    """The waiting for `capacity`, by the resource that lacked."""
    curable: int
    """The seconds that more nodes might have shortened."""
    by_partition: pl.DataFrame
    by_user: pl.DataFrame
    by_month: pl.DataFrame


def run_explanation(workload: Workload, inputs: Inputs, rules_out: StrPath | None) -> Explained:
    if not has_starts(inputs.history):
        raise InputError(
            "the history has no start times, so there is no waiting to explain", inputs.history.source or None
        )
    if rules_out is not None:
        _refuse_edited(Path(rules_out))
    lessons = learn(workload, inputs)
    if rules_out is not None:
        write_rules(lessons, inputs, rules_out)
    parts, seconds = lessons.waiting, pl.col("seconds")
    sums = [seconds.filter(pl.col("cause") == cause).sum().alias(cause) for cause in CAUSES]

    def by(name: str, key: pl.Expr) -> pl.DataFrame:
        return parts.group_by(key.alias(name)).agg(*sums, total=seconds.sum())

    lacking = parts.filter(cause="capacity").group_by("resource").agg(seconds.sum())
    # Where a resource is named, room lacked, though some of it may have been out of service.
    is_curable = pl.col("cause").is_in(["priority", "unexplained"]) | pl.col("resource").is_not_null()
    return Explained(
        lessons,
        waiting=parts.select(sums).row(0, named=True),
        lacking=dict(lacking.sort("seconds", "resource", descending=True).iter_rows()),
        curable=parts.select(seconds.filter(is_curable).sum()).item(),
        by_partition=by("partition", pl.col("partition")).sort(
            "total", "partition", descending=[True, False]
        ),
        by_user=by("user", pl.col("user")).sort("total", "user", descending=[True, False]),
        by_month=by("month", _month(parts["eligible"], inputs)).sort("month"),
    )


def _month(times: pl.Series, inputs: Inputs) -> pl.Expr:
    """That in which a job became eligible, as 2024-03 or, without dates, as `month 01`."""
    history, time = inputs.history, pl.col("eligible")
    if not (times + history.epoch).is_between(DECADE, LAST_INSTANT).all():
        return pl.format("month {}", ((time - time.min()) // MONTH + 1).cast(pl.String).str.zfill(2))
    wall = wall_clock(times + history.epoch, inputs.cluster.timezone or history.timezone or UTC)
    days = pl.lit(wall // DAY).cast(pl.Date)
    return days.dt.strftime("%Y-%m")


def write_rules(lessons: Lessons, inputs: Inputs, out: StrPath) -> None:
    """With the tables of the slotwise.toml that was given or inferred, which come first."""
    config, rules = inputs.config, lessons.learned.rules
    stated = config.file.tables if config.file and not (config.slurm or config.maui) else {}
    if not config.file and "policy.name" in config.options.overrides:
        stated = {"policy": {"name": config.options.overrides["policy.name"]}}
    comments = "".join(f"# {printable(f'{rule.name}: {rule.words}')}\n" for rule in rules)
    tables = tables_of(rules, over=stated) or {"policy": {"name": "easy"}}
    with open_output(out) as file:
        file.write(_with_checksum(f"{_HEADING}{'#' * bool(rules)}\n{comments}{as_toml(tables)}".encode()))


def _with_checksum(text: bytes) -> bytes:
    return b"# Written by slotwise explain, with the checksum %08x.\n%b" % (zlib.crc32(text), text)


def _refuse_edited(path: Path) -> None:
    """Users correct these files, and write their own under the same name."""
    text = path.read_bytes() if path.is_file() else b""
    if text and text != _with_checksum(text.partition(b"\n")[2]):
        raise InputError(
            "it has text that explain did not write; choose another name, or remove it", str(path)
        )
