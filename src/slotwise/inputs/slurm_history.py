"""`--from slurm`: the history of a live Slurm, and its configuration where no cluster is given."""

import atexit
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from time import time as now
from typing import Final

from slotwise.common.quantities import DAY
from slotwise.common.ssh import LOCAL_SHELL, remote_shell
from slotwise.common.zones import local_zone
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.inputs.since import is_whole, unix_time
from slotwise.inputs.site import Since
from slotwise.slurm.live.history import CONFIG, fetch_history

USUAL_DAYS: Final = 30
MOST_DAYS: Final = 3660


def from_slurm(
    since: Since | None, until: Since | None, ssh: str | None, with_config: bool
) -> tuple[History, Path | None]:
    """The history, and the path of a slurm.conf that lasts as long as this process."""
    start, end = _period(since, until)
    fetched = fetch_history(LOCAL_SHELL if ssh is None else remote_shell(ssh), start, end, with_config)
    history = replace(fetched.history, timezone=local_zone())
    if history.jobs.is_empty():
        raise InputError("Slurm's accounting has no job that ran in this period; give an earlier --since")
    config, notice = _saved(fetched.files) if with_config else (None, "")
    notices = [f"The history is that of {USUAL_DAYS} days. Give --since for another period."] * (
        since is None
    )
    return replace(history, notices=(*notices, *filter(None, [notice]), *history.notices)), config


def _period(since: Since | None, until: Since | None) -> tuple[int, int]:
    if is_whole(since):
        raise InputError("--from slurm asks for a period: give --since a date, or a duration such as 365d")
    present = int(now()) + 1
    end = min(present, unix_time(until, "--until") or present)
    start = unix_time(f"{USUAL_DAYS}d" if since is None else since, end=end) or 0
    if start >= end:
        raise InputError("--since must be in the past, and before --until")
    if end - start > MOST_DAYS * DAY:
        raise InputError(f"--from slurm fetches at most {MOST_DAYS:,} days; give a later --since")
    return start, end


def _saved(files: dict[str, bytes]) -> tuple[Path | None, str]:
    """With a notice. They are files because every scenario reads them anew, with its own settings."""
    instead = "Give --cluster slurm.conf for its nodes and policy."
    if CONFIG not in files:
        return None, f"`scontrol` did not show this Slurm's configuration. {instead}"
    folder = Path(tempfile.mkdtemp(prefix="slotwise-slurm-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, content in files.items():
        (folder / name).write_text(content.decode(errors="replace"), "utf-8")
    try:
        read_cluster_file(folder / CONFIG, {})
    except InputError as error:
        return None, f"This Slurm's configuration could not be read: {error}. {instead}"
    return folder / CONFIG, "The nodes and the policy are those that this Slurm has now."
