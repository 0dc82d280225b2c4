"""Takes a snapshot from whichever source the caller names. Each source is imported only if it is used."""

import os
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeVar

from slotwise.errors import InputError
from slotwise.model.snapshot import Snapshot

if TYPE_CHECKING:
    from slotwise.advice.when import AskForEnded
    from slotwise.common.files import StrPath
    from slotwise.common.system import Host
    from slotwise.formats.history import History
    from slotwise.inputs.config import ClusterSource, Columns, Settings
    from slotwise.inputs.histories import HistorySource

_Source = TypeVar("_Source", bound="HistorySource | None")

LIVE: Final = {"slurm": "Slurm", "htcondor": "HTCondor", "queue": "Slotwise's queue"}
_CHOICES: Final = "--from takes slurm, htcondor, queue, a saved snapshot, or a history with --at TIME"


def snapshot(
    source: "HistorySource | Snapshot | None" = None,
    *,
    at: int | str | datetime | None = None,
    ssh: str | None = None,
    cluster: "ClusterSource | None" = None,
    procs: int | None = None,
    policy: str | None = None,
    classes: "StrPath | None" = None,
    settings: "Settings | None" = None,
    columns: "Columns | None" = None,
    out: "StrPath | None" = None,
    ended: bool = True,
) -> Snapshot:
    """One instant of a cluster, which is also saved if `out` names a file.

    `source` is "slurm", "htcondor", "queue", a saved snapshot, or a history to replay until `at`.
    Without one, it is the scheduler that is present here, or Slurm on the host `ssh`.
    With `ended`, Slurm is also asked for the jobs that have ended lately, which a likely start needs.

    The result has the `time`, the `cluster`, and the `running` and `waiting` jobs. Give it as the `source` of
    several questions, to ask the cluster only once.
    """
    live = _scheduler(source)
    if ssh is not None and (at is not None or (source is not None and live != "slurm")):
        raise InputError("--ssh reaches only Slurm; run other sources where they are")
    if out is not None:
        from slotwise.common.files import check_output

        check_output(out, None if live else source, cluster, classes)
    if at is None:
        _refuse_site(cluster=cluster, procs=procs, policy=policy, classes=classes, set=settings or None)
        if columns:
            raise InputError("--column goes with a table of jobs: give --from HISTORY --at TIME")
        taken = _ask(live or present_scheduler(ssh), ssh, ended) if live or source is None else _open(source)
    elif live or isinstance(source, Snapshot) or _is_saved(source):
        raise InputError("--at goes with a history; other sources have a time of their own")
    else:
        from slotwise.inputs.config import parse_options
        from slotwise.simulator.snapshot import replay_until

        options = parse_options(
            cluster, procs, policy, settings, classes, columns=columns, find_host=find_host
        )
        taken = replay_until(source, options, at, out)
    if out is not None:
        from slotwise.formats.snapshot_file import write_snapshot

        write_snapshot(taken, out)
    return taken


def for_advice(
    source: Any, where: dict[str, Any], with_cards: bool = False
) -> tuple[Snapshot, "AskForEnded | None"]:
    """A Slurm on this machine is asked for its ended jobs only once they are needed.

    `with_cards` is for a question about a part of a GPU.
    """
    is_remote = where.get("ssh") is not None
    taken = snapshot(source, **where, ended=is_remote)
    if with_cards and taken.source == "queue" and (source is None or _scheduler(source)):
        taken = _ask_queue(with_cards=True)
    if is_remote or taken.source != "slurm" or not (source is None or _scheduler(source)):
        return taken, None
    from slotwise.slurm.live import ask_for_ended

    return taken, ask_for_ended


def history_of(source: _Source, every_attempt: bool = False) -> "_Source | History":
    """The queue's history in place of "queue". Every other source is read by `inputs`."""
    if _scheduler(source) != "queue":
        return source
    from slotwise.queue.client.history import history

    return history(every_attempt=every_attempt)


def find_host() -> "Host":
    """This machine, for a cluster file that speaks of it."""
    from slotwise.queue.machine import this_host

    return this_host()


def is_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and not _scheduler(source)


def _scheduler(source: object) -> str | None:
    return source.lower() if isinstance(source, str) and source.lower() in LIVE else None


def _refuse_site(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name} describes the cluster of a replay: give --from HISTORY --at TIME")


def present_scheduler(ssh: str | None) -> str:
    if ssh is not None:
        return "slurm"
    from slotwise.htcondor import live as htcondor
    from slotwise.queue.home import Home
    from slotwise.slurm import live as slurm

    signs = (slurm.is_present(), htcondor.is_present(), Home.find().exists())
    found = [name for name, is_present in zip(LIVE, signs, strict=True) if is_present]
    if not found:
        raise InputError(f"neither Slurm nor HTCondor is here. Which cluster? {_CHOICES}; or give --ssh HOST")
    if len(found) > 1 and "slurm" in found and slurm.is_only_installed():
        found.remove("slurm")
    if len(found) > 1:
        names, choices = " and ".join(LIVE[name] for name in found), " or --from ".join(found)
        raise InputError(f"{'both ' * (len(found) == 2)}{names} are here. Which one? Give --from {choices}")
    return found[0]


def _ask(scheduler: str, ssh: str | None, ended: bool) -> Snapshot:
    if scheduler == "slurm":
        from slotwise.slurm import live as slurm

        return slurm.take_snapshot(ssh, ended)
    if scheduler == "queue":
        return _ask_queue()
    from slotwise.htcondor import live as htcondor

    return htcondor.take_snapshot()


def _ask_queue(with_cards: bool = False) -> Snapshot:
    from slotwise.queue.client.snapshot import queue_snapshot
    from slotwise.queue.home import Home

    home = Home.find()
    taken = queue_snapshot(home, with_cards)
    if taken.pilot_sites and home.exists():
        from slotwise.pilots.status import as_last_seen

        taken.pilot_sites = as_last_seen(taken.pilot_sites, home.pilots)
    return taken


def _open(source: object) -> Snapshot:
    if isinstance(source, Snapshot):
        return source
    if not isinstance(source, str | os.PathLike) or os.path.isdir(source):  # noqa: PTH112 - never raises
        raise InputError("a history needs the time at which to stop its replay: give --at TIME")
    if not os.path.exists(source):  # noqa: PTH110 - never raises
        raise InputError(f"there is no such file; {_CHOICES}", source)
    from slotwise.formats.snapshot_file import read_snapshot

    return read_snapshot(source)


def _is_saved(source: object) -> bool:
    """A pipe cannot be looked into without using it up, so it passes for what the other options imply."""
    if not (isinstance(source, str | os.PathLike) and os.path.isfile(source)):  # noqa: PTH113 - never raises
        return False
    from slotwise.formats.snapshot_file import is_snapshot

    return is_snapshot(Path(source))


def job_defaults(source: object, taken: Snapshot) -> tuple[int | None, int]:
    """The time limit and memory that the source gives a job which states none, if it can be asked."""
    if not taken.traits.has_job_defaults or is_file(source) or isinstance(source, Snapshot):
        return None, 0
    from slotwise.queue.client.snapshot import job_defaults

    return job_defaults()
