"""Slurm, as an ordinary user sees it through `scontrol`."""

import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Final

from slotwise.common.commands import LOCAL_SHELL, fresh_mark, remote_shell, run_batch
from slotwise.errors import InputError
from slotwise.model.snapshot import Snapshot
from slotwise.slurm.live import squeue, topology
from slotwise.slurm.live.assembly import Answers, assemble
from slotwise.slurm.live.cluster_name import cluster_in_environment, cluster_preamble

# Jobs come before nodes: one that starts in between is then counted twice, rather than not at all.
QUERIES: Final = {
    "jobs-all.txt": "scontrol -a -o show job",
    "nodes-detail.txt": "scontrol -d -o show node",
    "partitions-all.txt": "scontrol -a -o show partition",
    "reservations.txt": "scontrol -o show reservation",
    "config.txt": "scontrol show config",
}
"""Each command, under the name of the file that holds its output in a recording."""

# Only a site with accounting has default accounts.
_IDENTITY: Final = """\
command -p id && { scontrol -o show assoc_mgr "users=$(command -p id -un)" flags=users || true; }"""
_PREAMBLE: Final = """\
unset SCONTROL_FEDERATION SCONTROL_SIBLING SLURM_JSON SLURM_YAML
export SCONTROL_ALL=1 SCONTROL_FUTURE=1 SCONTROL_LOCAL=1
export LC_ALL=C TZ=UTC0 SLURM_BITSTR_LEN=0 SLURM_TIME_FORMAT={mark}%s"""

PACKAGED_CLIENTS: Final = ("/usr/bin/scontrol", "/bin/scontrol")
CONFIGS: Final = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
"""Where a packaged client looks. The last is the cache of a configless site."""


def is_present() -> bool:
    return shutil.which("scontrol") is not None


def is_only_installed() -> bool:
    """The client came with the system and names no cluster. One built elsewhere has paths of its own."""
    if os.environ.get("SLURM_CONF") or os.environ.get("SLURM_CONF_SERVER"):
        return False
    return shutil.which("scontrol") in PACKAGED_CLIENTS and not any(map(os.path.exists, CONFIGS))


def take_snapshot(ssh: str | None = None) -> Snapshot:
    return snapshot_through(LOCAL_SHELL if ssh is None else remote_shell(ssh))


def snapshot_through(shell: Sequence[str]) -> Snapshot:
    """`shell` is a command that runs the script on its input where Slurm's commands are."""
    return snapshot_by(partial(run_batch, shell), cluster_in_environment(), "ssh" in shell)


def snapshot_by(
    run: Callable[[str, Sequence[str]], list[memoryview]], cluster: str = "", is_remote: bool = False
) -> Snapshot:
    """`run` takes a preamble and commands, as `run_batch` does.

    Some commands are seldom needed. If the shell `is_remote`, they run at once, to spare a second login.
    """
    mark = fresh_mark()
    preamble = cluster_preamble(cluster) + _PREAMBLE.format(mark=mark)
    commands = [*QUERIES.values(), _IDENTITY]
    spare = [squeue.query(mark), topology.QUERY] if is_remote else []
    outputs = run(preamble, commands + spare)
    at_hand = dict(zip(spare, outputs[len(commands) :], strict=True))

    def ask(command: str) -> str:
        return str(at_hand[command] if command in at_hand else run(preamble, [command])[0], "latin-1")

    return assemble(Answers.decode(outputs[: len(commands)]), mark, ask)


def read_recorded(folder: str | PathLike[str]) -> Snapshot:
    """From the outputs of QUERIES, with times in UTC, and from any id.txt and topoconf.txt."""
    optional = (Path(folder, name) for name in ("id.txt", "topoconf.txt"))
    try:
        outputs = [Path(folder, name).read_bytes() for name in QUERIES]
        identity, topologies = (path.read_bytes() if path.exists() else b"" for path in optional)
    except OSError as error:
        raise InputError(error.strerror or "cannot be read", error.filename) from None
    told = {topology.QUERY: topologies.decode("latin-1")}
    return assemble(Answers.decode([*outputs, identity]), "", lambda command: told.get(command, ""))
