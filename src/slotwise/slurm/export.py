"""An export: all that Slurm knows of a period, and the folder in which it is kept.

The folder has a manifest, sacct's rows, and a configuration under the names that `conf` looks for.

## The export folder

The folder of `slotwise export` is a history that brings its own cluster, unless `--cluster` or `--procs`
gives another. Another slurm.conf keeps the export's tables, but for those that lie beside it. The folder must
be new or empty, and only its owner may enter a new one. `--from slurm` makes such an export for one command.

- `{MANIFEST}` has the `format`, which is {FORMAT}, with the period, Slurm's version, the time zone, and what
  Slurm did not give.
- `{JOBS}` has the jobs and their steps. It may be gzipped afterwards.
- `{CONFIG}` and `topology.conf` have today's configuration, nodes, partitions, licences and switches, as
  `scontrol` shows them. If they cannot be had, the nodes are inferred.
- `associations.txt` and `qos.txt` have today's shares and limits.
- `events.txt` and `reservations.txt` have the nodes' outages, and the reservations.

It also has the jobs of four half-lives before the period, up to {slurm.live.history.MOST_USAGE_DAYS} days,
which give each association its usage at the start. So it has those of the week after. Both are counted as
skipped.

`sacct` is asked for a week at a time, or for half days where `MaxQueryTimeRange` refuses that, and each query
has `SLOTWISE_TIMEOUT`. Under `PrivateData=jobs`, only operators and admins see every job, and the output says
so. `--anonymize` gives each name one pseudonym in all the files, and keeps only what a replay reads of the
configuration. The names of GRES stay.

A folder that you filled by hand works too, if it has one file named `sacct*`, such as `sacct.txt`. Its
`{CONFIG}` and [tables](configs.md#the-databases-tables) are read if they are there. `--cluster` also takes a
folder that has a `{CONFIG}`.
"""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Final

import msgspec
import polars as pl

from slotwise.common.files import StrPath, open_output, open_source, read_text
from slotwise.common.zones import parse_zone
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.slurm.sacct.reader import read_slurm

FORMAT: Final = 1
MANIFEST: Final = "export.json"
JOBS: Final = "sacct.tsv"
CONFIG: Final = "slurm.conf"
LARGEST_MANIFEST: Final = 1 << 20
IS_STEP: Final = pl.col("JobID").str.contains(r"^[\d_+]+\.")

_Time = Annotated[int, msgspec.Meta(ge=0, le=LAST_INSTANT)]


class Manifest(msgspec.Struct, frozen=True):
    """What the other files do not tell."""

    format: int
    since: _Time
    until: _Time
    slurm_version: str = ""
    timezone: str = ""
    missing: tuple[str, ...] = ()
    """Whole sentences on what Slurm did not give."""


@dataclass(frozen=True)
class Export:
    manifest: Manifest
    rows: pl.DataFrame
    """sacct's cells under its headings. Each job is followed by its steps."""
    files: dict[str, str]
    """By name, those parts of the configuration that Slurm would show."""

    def counts(self) -> tuple[int, int]:
        """Of the jobs that lasted into the period, and of the steps."""
        is_outside = pl.col("End").cast(pl.Int64, strict=False) <= self.manifest.since
        is_outside |= pl.col("Submit").cast(pl.Int64, strict=False) >= self.manifest.until
        jobs, steps = self.rows.select(
            jobs=(~IS_STEP & ~is_outside.fill_null(False)).sum(), steps=IS_STEP.sum()
        ).row(0)
        return jobs, steps

    def names(self) -> tuple[str, ...]:
        return (MANIFEST, JOBS, *self.files)


def check_folder(folder: StrPath) -> None:
    """It must be new or empty. An earlier export may be all that is left of its period."""
    path = Path(folder)
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError("it is there already; name a new or empty folder", folder)
    except OSError as error:
        raise InputError(f"cannot write it: {error.strerror}", folder) from None
    if not os.access(path if path.exists() else path.absolute().parent, os.W_OK):
        raise InputError(f"cannot write it: {path.parent} is missing, or is not yours to write in", folder)


def write_folder(export: Export, folder: StrPath) -> None:
    """The manifest comes last, so a folder that has one is whole. Only its owner may enter a new one."""
    path = Path(folder)
    is_new = not path.exists()
    try:
        path.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write it: {error.strerror}", folder) from None
    texts = export.files | {
        MANIFEST: msgspec.json.format(msgspec.json.encode(export.manifest)).decode() + "\n"
    }
    try:
        with open_output(path / JOBS) as file:
            export.rows.write_csv(file, separator="\t", quote_style="never")
        for name, text in texts.items():
            with open_output(path / name) as file:
                file.write(text.encode())
    except BaseException:
        if is_new:
            shutil.rmtree(path, ignore_errors=True)
        raise


def read_folder(folder: StrPath) -> History:
    manifest, jobs = _read_manifest(Path(folder) / MANIFEST), Path(folder) / JOBS
    packed = jobs.with_name(f"{JOBS}.gz")
    with open_source(packed if packed.exists() and not jobs.exists() else jobs) as source:
        history = read_slurm(source, zone=None)
        if history is None:
            raise InputError("this is not the output of sacct that the export had", source.name)
    try:
        zone = parse_zone(manifest.timezone) if manifest.timezone else None
    except ValueError as error:
        raise InputError(str(error), Path(folder) / MANIFEST) from None
    return replace(
        history,
        since=manifest.since,
        until=manifest.until,
        timezone=zone,
        slurm_version=manifest.slurm_version,
        notices=(*manifest.missing, *history.notices),
    )


def _read_manifest(path: Path) -> Manifest:
    try:
        manifest = msgspec.json.decode(read_text(path, LARGEST_MANIFEST), type=Manifest)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"this is not the manifest of an export: {error}", path) from None
    if manifest.format > FORMAT:
        raise InputError(f"the export has format {manifest.format}, which needs a newer Slotwise", path)
    return manifest
