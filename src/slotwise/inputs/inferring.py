"""Says which nodes were inferred from a history, and writes them as a cluster file to correct."""

from collections.abc import Mapping
from typing import Final

from slotwise.common.files import StrPath, open_output
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.formats.settings.document import as_toml
from slotwise.inputs.inferred import Tables, infer_cluster
from slotwise.inputs.recorded import peak_cpus, recorded_schedule

__all__ = ["check_groups", "infer_cluster", "notice_of", "write_cluster"]

MOST_NAMED: Final = 6

_HEADING: Final = """\
# Inferred from where jobs ran. A node that ran none is missing, and one that was never full may be too small.
"""


def notice_of(tables: Tables) -> str:
    groups = sorted(tables["nodes"].items(), key=lambda item: -item[1]["count"] * item[1]["cpus"])
    words = [f"{name} ({group['count']:,} × {group['cpus']:,} cpus)" for name, group in groups]
    others = f" and {len(words) - MOST_NAMED:,} more groups" if len(words) > MOST_NAMED else ""
    return (
        f"The nodes are inferred from where jobs ran: {', '.join(words[:MOST_NAMED])}{others}."
        f" Idle nodes and unused room cannot be seen. Change a group with --set nodes.{groups[0][0]}.count=N,"
        " or correct what `slotwise convert HISTORY slotwise.toml` writes and give it to --cluster."
    )


def check_groups(overrides: Mapping[str, str], tables: Tables) -> None:
    """A group that is not inferred is new, and needs its cpus."""
    named = {key.split(".")[1] for key in overrides if key.startswith("nodes.")}
    for name in sorted(named - tables["nodes"].keys()):
        if f"nodes.{name}.cpus" not in overrides:
            raise InputError(
                f"--set nodes.{name}: the inferred groups are {', '.join(tables['nodes'])};"
                f" a new one needs nodes.{name}.cpus"
            )


def write_cluster(history: History, out: StrPath) -> None:
    tables = infer_cluster(history) if "used_hosts" in history.jobs else None
    if tables is None:
        cpus = history.machine_cpus or peak_cpus(recorded_schedule(history))
        size = f"; to replay it on one pool, give --procs {cpus}" if cpus else ""
        raise InputError(f"the history does not show a steady set of nodes{size}", history.source or None)
    with open_output(out) as file:
        file.write((_HEADING + as_toml(tables)).encode())
