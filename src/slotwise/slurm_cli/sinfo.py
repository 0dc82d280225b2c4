"""sinfo: the queue's machine and its pilots. Nodes that are alike in what is shown share a line.

## sinfo

It shows one partition, `main`, whose nodes are the queue's machine and the pilots that have joined. GPUs and
other resources are GRES, and a card that jobs share counts once. The partition that `sbatch -p` named is only
a label on the job.
"""

from collections.abc import Callable
from typing import Final

from slotwise.errors import InputError
from slotwise.model.resources import CPUS, MEMORY
from slotwise.queue.messages import PARTITION
from slotwise.slurm_cli import SLURM_VERSION
from slotwise.slurm_cli.columns import Column, Formats, Printable, print_table
from slotwise.slurm_cli.nodes import NodeRecord, nodes
from slotwise.slurm_cli.printed import date_line, host_list
from slotwise.slurm_cli.queries import Options, repeatedly

Nodes = list[NodeRecord]

_OPTIONS: Final = """
    all|a dead|d exact|e federation format|o: Format|O: hide iterate|i: list-reasons|R local long|l noconvert
    Node|N nodelist|nodes|n: noheader|h partition|p: reservation|T responding|r sort|S: states|t: summarize|s
    verbose|v
"""
_SHORT_STATES: Final = {"idle": "idle", "mixed": "mix", "allocated": "alloc"}
_OTHER_STATES: Final = """
    blocked cloud completing comp down drain drained draining fail future futr maint no_respond npc perfctrs
    planned power_down powered_down powering_down powering_up reboot_issued reboot_requested reserved resv
    unknown unk
"""
_OF_EACH: Final[dict[str, Callable[[NodeRecord], object]]] = {
    "STATE t StateCompact": lambda node: _SHORT_STATES[node.state()],
    "STATE T StateLong": NodeRecord.state,
    "STATECOMPLETE StateComplete": NodeRecord.state,
    "CPUS c CPUs": lambda node: node.resources[CPUS],
    "CORES Y Cores": lambda node: node.resources[CPUS],
    "S:C:T z SocketCoreThread": lambda node: f"1:{node.resources[CPUS]}:1",
    "MEMORY m Memory": lambda node: node.resources[MEMORY],
    "ALLOCMEM AllocMem": lambda node: node.in_use[MEMORY],
    "FREE_MEM e FreeMem": NodeRecord.free_memory,
    "CPU_LOAD O CPUsLoad": NodeRecord.load,
    "GRES G Gres": lambda node: node.gres(node.resources),
    "GRES_USED GresUsed": lambda node: node.gres(node.in_use),
    "AVAIL_FEATURES f Features": lambda node: node.features,
    "ACTIVE_FEATURES b features_act": lambda node: node.features,
    "HOSTNAMES n NodeHost": NodeRecord.host,
    "NODE_ADDR o NodeAddr": NodeRecord.host,
}
"""By its heading and names, as in `Field.squeue`."""
_OF_ALL: Final[dict[str, Callable[[Nodes], object]]] = {
    "NODES D Nodes": len,
    "NODELIST N NodeList": lambda some: host_list(node.name for node in some),
    "NODES(A/I) A NodeAI": lambda some: f"{_busy(some)}/{len(some) - _busy(some)}",
    "NODES(A/I/O/T) F NodeAIOT": lambda some: _shares(_busy(some), len(some)),
    "CPUS(A/I/O/T) C CPUsState": lambda some: _shares(
        sum(node.in_use[CPUS] for node in some), sum(node.resources[CPUS] for node in some)
    ),
}
_FIXED: Final = {
    "PARTITION P Partition": f"{PARTITION}*",
    "PARTITION R PartitionName": PARTITION,
    "AVAIL a Available": "up",
    "TIMELIMIT l Time": "infinite",
    "DEFAULTTIME L DefaultTime": "n/a",
    "JOB_SIZE s Size": "1",
    "MAX_CPUS_PER_NODE B MaxCPUsPerNode": "UNLIMITED",
    "ROOT r Root": "no",
    "OVERSUBSCRIBE h OverSubscribe": "NO",
    "GROUPS g Groups": "all",
    "ALLOCNODES S AllocNodes": "all",
    "RESERVATION i Reservation": "",
    "PREEMPT_MODE M PreemptMode": "OFF",
    "PRIO_JOB_FACTOR I PriorityJobFactor": "1",
    "PRIO_TIER p PriorityTier": "1",
    "SOCKETS X Sockets": "1",
    "THREADS Z Threads": "1",
    "TMP_DISK d Disk": "0",
    "WEIGHT w Weight": "1",
    "REASON E Reason": "none",
    "COMMENT Comment": "(null)",
    "TIMESTAMP H TimeStamp": "Unknown",
    "USER u U User UserLong": "Unknown",
    "CLUSTER V Cluster": "N/A",
    "VERSION v Version": SLURM_VERSION,
}


def main(arguments: list[str]) -> int:
    options = Options("sinfo", arguments, _OPTIONS, {})
    if options.answers_for_itself():
        return 0
    options.add_defaults(partition="PARTITION", sort="SORT")
    if not options.last.keys() & {"format", "Format", "long", "Node", "summarize", "list-reasons"}:
        options.add_defaults(format="FORMAT")
    if "reservation" in options:
        print("No reservations in the system")
        return 0
    return repeatedly(options, lambda: _show(options))


def _show(options: Options) -> int:
    formats, chosen = Formats(_fields()), _chosen(options)
    if "Format" in options:
        columns = formats.by_words(options.last["Format"])
    else:
        columns = formats.by_letters(options.last.get("format") or _format(options, chosen))
    lines = [[node] for node in chosen] if "Node" in options else _alike(chosen, columns)
    is_hidden = options.last.keys() & {"Node", "list-reasons"} or PARTITION not in (
        options.listed("partition") or [PARTITION]
    )
    formats.sort(lines, options.last.get("sort", "N" if "Node" in options else "-t"))
    if options.last.keys() & {"long", "iterate"} and "noheader" not in options:
        print(date_line())
    print_table(columns, lines or ([] if is_hidden else [[]]), "noheader" not in options)
    return 0


def _fields() -> list[tuple[list[str], Printable[Nodes]]]:
    def of_first(value: Callable[[NodeRecord], object]) -> Callable[[Nodes], object]:
        return lambda some: value(some[0]) if some else "n/a"

    def printable(names: str, value: Callable[[Nodes], object]) -> Printable[Nodes]:
        return Printable(names.split()[0], lambda some: str(value(some)), value)

    values = _OF_ALL | {names: of_first(value) for names, value in _OF_EACH.items()}
    values |= {names: lambda _, text=text: text for names, text in _FIXED.items()}
    return [(names.split()[1:], printable(names, value)) for names, value in values.items()]


def _chosen(options: Options) -> Nodes:
    """No node of the queue's is ever down or drained: a pilot that is lost is no node."""
    states = {word.lower() for word in options.listed("states")}
    for word in states - {"all", *_SHORT_STATES, *_SHORT_STATES.values(), *_OTHER_STATES.split()}:
        raise InputError(f"Invalid node state specified: {word}")
    if options.last.keys() & {"dead", "list-reasons"} or PARTITION not in (
        options.listed("partition") or [PARTITION]
    ):
        return []
    names = options.hosts()
    return [
        node
        for node in nodes()
        if (not names or node.name in names)
        and (not states or states & {"all", node.state(), _SHORT_STATES[node.state()]})
    ]


def _format(options: Options, chosen: Nodes) -> str:
    if "list-reasons" in options:
        return "%20E %9u %19H %N"
    if "summarize" in options:
        return "%9P %.5a %.10l %.16F %N"
    if "Node" in options:
        width = max([len("NODELIST"), *(len(node.name) for node in chosen)])
        rest = "%.11T %4c %.8z %.6m %.8d %.6w %.8f %20E" if "long" in options else "%6t"
        return f"%{width}N %.7D %.9P {rest}"
    if "long" in options:
        return "%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N"
    return "%9P %.5a %.10l %.6D %.6t %N"


def _alike(chosen: Nodes, columns: list[Column[Nodes]]) -> list[Nodes]:
    totals = {names.split()[0] for names in _OF_ALL}
    shown = [column.field for column in columns if column.field.heading not in totals]
    lines: dict[tuple[str, ...], Nodes] = {}
    for node in chosen:
        lines.setdefault(tuple(field.text([node]) for field in shown), []).append(node)
    return list(lines.values())


def _busy(some: Nodes) -> int:
    return sum(node.state() != "idle" for node in some)


def _shares(used: int, total: int) -> str:
    return f"{used}/{max(total - used, 0)}/0/{total}"
