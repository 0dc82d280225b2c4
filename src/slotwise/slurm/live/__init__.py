"""A snapshot of a running Slurm, as an ordinary user sees it through `scontrol`.

This module runs the commands and puts their outputs together. One that is not whole is never taken as empty.

## Live Slurm

One shell, here or over one ssh connection, runs `scontrol show` for `job`, `node`, `partition`,
`reservation`, `config` and your own `assoc_mgr` entry. Together they have `SLOTWISE_TIMEOUT`. If a listing
fails, is late or is cut short, the command exits with 3. Your time zone, locale and output settings have no
effect, and the snapshot's time is the controller's. These run when they are needed:

- `squeue`, if a job's text looks like one of Slurm's fields, or its TRES do not bear out its GPUs
- `scontrol show assoc_mgr`, `sacctmgr show qos` and `show assoc`, if Slurm enforces associations, limits or
  QOS
- `sacct`, for the last 30,000 jobs of two days and at most 10 s, for a likely start or a saved snapshot
- `scontrol show topoconf`, from Slurm 25.05 on
- `sinfo`, for each cloud node that Slurm 22.05 hides, or for an even sample of {slurm.listings.MOST_ASKED}

They are read as follows:

- A node has `CPUEfctv`, and `RealMemory` less `MemSpecLimit`. Jobs get whole cores, or sockets with
  `CR_Socket`. `Gres=gpu:a100:2` is two `gpus`, which are also two `gpus:a100`.
- A node that is down, drained, failing, silent, future or in an unknown state is not available.
- A running job's totals are spread evenly, and then corrected to what each node reports.
- A job's `SchedNodeList` is kept whole from the multiple of `bf_resolution` before its `StartTime`.
- The policy, partitions and limits are [those of a slurm.conf](configs.md#slurmconf). Budgets count too, and
  a job that one holds has no start in sight.
- A job enters a reservation if it passes each of its lists. It need not name one that is `MAGNETIC`, though
  `showbf` shows no room in that. `ANY_NODES` binds it only to the start. Only the next occurrence of one that
  recurs or floats is known.
- You have your groups, default account and default QOS. Give the account or QOS if your job will have
  another.
"""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple, Self

from slotwise.common.arguments import ONLY_ONE, one_cluster
from slotwise.common.ssh import LOCAL_SHELL, fresh_mark, remote_shell, run_batch
from slotwise.common.system import no_garbage_collection
from slotwise.errors import InputError, UnreachableError
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import Owner
from slotwise.model.policy import Policy
from slotwise.model.reservation import ANY_NODES, Access, Reservation, reservation_flags
from slotwise.model.resources import CPUS
from slotwise.model.slurm import AccountTree
from slotwise.model.snapshot import EndedJob, Hidden, Snapshot
from slotwise.slurm.conf.exports import QUERIES as SACCTMGR
from slotwise.slurm.listings import (
    TOPOLOGY_QUERY,
    cloud_node_records,
    hides_cloud_nodes,
    topology_plugins,
    version_in,
)
from slotwise.slurm.live.config import LiveConfig
from slotwise.slurm.live.ended import ENDED_QUERY, ended_jobs
from slotwise.slurm.live.hidden import find_hidden, find_unknown
from slotwise.slurm.live.jobs import JobListing, squeue_query
from slotwise.slurm.live.nodes import NodeListing, reconcile
from slotwise.slurm.policy import licenses_of
from slotwise.slurm.stand_ins import PAST_STAND_INS, real_command, real_conf
from slotwise.slurm.syntax import NO_TIME, field, hosts, names, number, ranges, time_at

if TYPE_CHECKING:
    from slotwise.slurm.live.accounting import LiveAccounting

# Jobs come before nodes: one that starts in between is then counted twice, rather than not at all.
QUERIES: Final = {
    "jobs-all.txt": "scontrol -a -o show job",
    "nodes-detail.txt": "scontrol -d -o show node",
    "partitions-all.txt": "scontrol -a -o show partition",
    "reservations.txt": "scontrol -o show reservation",
    "config.txt": "scontrol show config",
}
"""Each command, under the name of the file that holds its output in a recording."""

ACCOUNTING_QUERIES: Final = (
    "{ scontrol -o show assoc_mgr flags=assoc,qos 2>/dev/null || true; }",
    f'{{ {SACCTMGR["qos"]} && sacctmgr -P show assoc "user=$(command -p id -un)"'
    " format=Cluster,Account,User,Partition,QOS,DefaultQOS || true; } 2>/dev/null",
)
"""They are needed only where Slurm enforces associations."""

# Only a site with accounting has default accounts.
_IDENTITY: Final = """\
command -p id && { scontrol -o show assoc_mgr "users=$(command -p id -un)" flags=users || true; }"""
_PREAMBLE: Final = """\
unset SCONTROL_FEDERATION SCONTROL_SIBLING SLURM_JSON SLURM_YAML
export SCONTROL_ALL=1 SCONTROL_FUTURE=1 SCONTROL_LOCAL=1
export LC_ALL=C TZ=UTC0 SLURM_BITSTR_LEN=0 SLURM_TIME_FORMAT={mark}%s"""

# The shell may be on another machine, with a variable of its own.
_ONE_CLUSTER: Final = f"""\
case $SLURM_CLUSTERS in
  "") unset SLURM_CLUSTERS;;
  *,*|[Aa][Ll][Ll]) echo "SLURM_CLUSTERS is $SLURM_CLUSTERS, but it {ONLY_ONE}" >&2; exit 1;;
esac
"""

PACKAGED_CLIENTS: Final = ("/usr/bin/scontrol", "/bin/scontrol")
CONFIGS: Final = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
"""Where a packaged client looks. The last is the cache of a configless site."""


def is_present() -> bool:
    return real_command("scontrol") is not None


def is_only_installed() -> bool:
    """The client came with the system and names no cluster. One built elsewhere has paths of its own."""
    if real_conf() or os.environ.get("SLURM_CONF_SERVER"):
        return False
    return real_command("scontrol") in PACKAGED_CLIENTS and not any(map(os.path.exists, CONFIGS))


def take_snapshot(ssh: str | None = None, with_ended: bool = False) -> Snapshot:
    return snapshot_through(LOCAL_SHELL if ssh is None else remote_shell(ssh), with_ended)


def snapshot_through(shell: Sequence[str], with_ended: bool = False) -> Snapshot:
    """`shell` is a command that runs the script on its input where Slurm's commands are."""
    return snapshot_by(partial(run_batch, shell), cluster_in_environment(), "ssh" in shell, with_ended)


def ask_for_ended() -> list[EndedJob]:
    """Those of this machine's Slurm, for a snapshot that was taken without them."""
    [output] = run_batch(LOCAL_SHELL, cluster_preamble(cluster_in_environment()), [ENDED_QUERY])
    return ended_jobs(str(output, errors="replace"))


def snapshot_by(
    run: Callable[[str, Sequence[str]], list[memoryview]],
    cluster: str = "",
    is_remote: bool = False,
    with_ended: bool = False,
) -> Snapshot:
    """`run` takes a preamble and commands, as `run_batch` does.

    Some commands are seldom needed. If the shell `is_remote`, they run at once, to spare a second login.
    """
    mark = fresh_mark()
    preamble = cluster_preamble(cluster) + _PREAMBLE.format(mark=mark)
    commands = [*QUERIES.values(), _IDENTITY]
    spare = [squeue_query(mark), TOPOLOGY_QUERY, *ACCOUNTING_QUERIES] if is_remote else []
    spare += [ENDED_QUERY] if with_ended else []
    outputs = run(preamble, commands + spare)
    at_hand = dict(zip(spare, outputs[len(commands) :], strict=True))

    def ask(command: str) -> str:
        return str(at_hand[command] if command in at_hand else run(preamble, [command])[0], "latin-1")

    snapshot = assemble(Outputs.decode(outputs[: len(commands)]), mark, ask)
    snapshot.ended = ended_jobs(str(at_hand.get(ENDED_QUERY, b""), errors="replace"))
    return snapshot


def read_recorded(folder: str | PathLike[str]) -> Snapshot:
    """From the outputs of QUERIES, with times in UTC, and from any id.txt and topoconf.txt."""
    optional = (Path(folder, name) for name in ("id.txt", "topoconf.txt"))
    try:
        outputs = [Path(folder, name).read_bytes() for name in QUERIES]
        identity, topologies = (path.read_bytes() if path.exists() else b"" for path in optional)
    except OSError as error:
        raise InputError(error.strerror or "cannot be read", error.filename) from None
    shown = {TOPOLOGY_QUERY: topologies.decode("latin-1")}
    return assemble(Outputs.decode([*outputs, identity]), "", lambda command: shown.get(command, ""))


def cluster_in_environment() -> str:
    """The one that Slurm's commands ask, where a database knows several. Empty is the local one."""
    return one_cluster(os.environ.get("SLURM_CLUSTERS", ""), "SLURM_CLUSTERS")


def cluster_preamble(name: str) -> str:
    """Shell lines after which Slurm's commands ask this cluster. With no name, the shell's variable holds."""
    return PAST_STAND_INS + (f"export SLURM_CLUSTERS={shlex.quote(name)}\n" if name else _ONE_CLUSTER)


# From the outputs to a snapshot

Ask = Callable[[str], str]
"""Runs one more command, and gives its output as Latin-1."""
_UNLISTED: Final = "not listed: Slurm hides cloud nodes that are powered down"


class Outputs(NamedTuple):
    """Those of QUERIES, and who the caller is."""

    jobs: str
    nodes: str
    partitions: str
    reservations: str
    config: str
    identity: str

    @classmethod
    def decode(cls, outputs: Sequence[bytes | memoryview]) -> Self:
        # As UTF-8, one emoji in a job's name would make the largest text four times larger.
        return cls(str(outputs[0], "latin-1"), *(str(each, "utf-8", "replace") for each in outputs[1:]))


def assemble(outputs: Outputs, mark: str, ask: Ask = lambda _: "") -> Snapshot:
    try:
        with no_garbage_collection():
            return _assemble(outputs, mark, ask)
    except ValueError as error:
        raise UnreachableError(f"Slurm's answer cannot be used: {error}") from None


def _assemble(outputs: Outputs, mark: str, ask: Ask) -> Snapshot:
    _require_whole(outputs)
    config = LiveConfig(outputs.config, mark, _records(outputs.partitions, "Partition"))
    cloud_nodes = cloud_node_records(config.version, outputs.nodes, outputs.partitions, ask)
    nodes = NodeListing(outputs.nodes + cloud_nodes, config.node)
    has_limits = bool(config.enforces or config["Licenses"])
    jobs = JobListing(outputs.jobs, config.mark, config.now, nodes.nodes, ask, has_limits)
    reservations = _records(outputs.reservations, "Reservation")
    cluster = _cluster(nodes.nodes, reservations, config)
    caller, accounting = _caller(outputs.identity), _accounting(config, ask)
    if accounting:
        cluster, caller = _with_accounting(cluster, accounting, config), replace(caller, qos="")
    snapshot = Snapshot(
        config.now,
        "slurm",
        cluster,
        jobs.running,
        jobs.waiting,
        caller=caller,
        name=config["ClusterName"],
        version=config.version,
        unexplained=reconcile(
            jobs.running, nodes.in_use, all_shown="jobs" not in config.words("PrivateData")
        ),
        plan_resolution=config.policy.passes.bf_resolution,
        start_delay=config.start_delay,
        first_come=config.is_first_come,
        preempts=config.preempts,
    )
    unknown, snapshot.notices = find_unknown(
        cluster, config, nodes.unknowns, jobs.unknowns, reservations.values()
    )
    topologies = topology_plugins(ask(TOPOLOGY_QUERY)) if config.version >= "25.05" else []
    snapshot.hidden = find_hidden(snapshot, config, nodes, jobs.expected, topologies, accounting) + unknown
    if unlisted := frozenset(node.name for node in cluster.nodes if node.state == _UNLISTED):
        what = "Slurm does not show its cloud nodes that are powered down, which a job may get."
        snapshot.hidden.append(Hidden(what, unlisted))
    if jobs.unchecked:
        snapshot.notices.append(
            f"The text of job {jobs.unchecked[0]} looks like Slurm's own fields, and squeue did not tell them"
            " apart. That job's id, owner or request may be misread."
        )
    return snapshot


def _require_whole(outputs: Outputs) -> None:
    if not (version := version_in(outputs.config)):
        raise ValueError("the configuration is not whole")
    may_lack_nodes = hides_cloud_nodes(version) and not outputs.nodes.strip()
    for what, text, beginnings in (
        ("jobs", outputs.jobs, ("JobId=", "No jobs in the system")),
        ("nodes", outputs.nodes, ("NodeName=", "No nodes in the system")),
        ("partitions", outputs.partitions, ("PartitionName=",)),
        ("reservations", outputs.reservations, ("ReservationName=", "No reservations in the")),
    ):
        is_whole = text.startswith(beginnings) and text.endswith("\n")
        if not (is_whole or (what == "nodes" and may_lack_nodes)):
            raise ValueError(f"the list of {what} is missing or cut short")


def _records(text: str, kind: str) -> dict[str, str]:
    """By name, the lines of a listing of the kind Partition or Reservation."""
    lines = re.findall(rf"^{kind}Name=(.*?)( (?:AllowGroups|StartTime)=.*)", text, re.MULTILINE)
    if len(lines) != len(re.findall(rf"^{kind}Name=.* State=", text, re.MULTILINE)):
        raise ValueError(f"a {kind.lower()}'s record is not whole")
    return dict(lines)


def _cluster(nodes: dict[str, Node], reservations: dict[str, str], config: LiveConfig) -> Cluster:
    partitions = config.partitions()
    for partition in partitions:
        missing = sorted(partition.nodes.difference(nodes))
        if missing and not hides_cloud_nodes(config.version):
            raise ValueError(f"the list of nodes lacks {missing[0]}, of the partition {partition.name}")
        nodes |= {name: Node(name, {CPUS: 0}, available=False, state=_UNLISTED) for name in missing}
    reserved = (
        each
        for name, record in reservations.items()
        for each in _reservations(name, record, nodes, config.mark)
    )
    policy, licenses = Policy(slurm=config.policy), licenses_of(config.settings)
    return Cluster(tuple(nodes.values()), partitions, tuple(reserved), policy, UTC, licenses=licenses)


def _accounting(config: LiveConfig, ask: Ask) -> "LiveAccounting | None":
    if not config.enforces:
        return None
    from slotwise.slurm.live.accounting import read_accounting

    manager, database = (ask(each).encode("latin-1").decode(errors="replace") for each in ACCOUNTING_QUERIES)
    return read_accounting(manager, database, config["ClusterName"])


def _with_accounting(cluster: Cluster, accounting: "LiveAccounting", config: LiveConfig) -> Cluster:
    """Since Slurm 23.02, a partition that allows or denies an account does so for all below it."""
    associations, qos, _ = accounting
    policy = replace(config.policy, associations=associations, qos=qos, enforces=config.enforces)
    tree = AccountTree(associations)
    below = (tree if config.version >= "23.02" else AccountTree(())).with_subaccounts
    partitions = (
        replace(
            each,
            admission=replace(
                rules, accounts=below(rules.accounts), denied_accounts=below(rules.denied_accounts)
            ),
        )
        for each in cluster.partitions
        for rules in [each.admission]
    )
    reservations = (
        replace(each, access=_with_subaccounts(each.access, tree)) for each in cluster.reservations
    )
    return replace(
        cluster, partitions=tuple(partitions), reservations=tuple(reservations), policy=Policy(slurm=policy)
    )


def _with_subaccounts(access: Access, tree: AccountTree) -> Access:
    denied = tree.with_subaccounts(frozenset(name[1:] for name in access.accounts if name.startswith("-")))
    return replace(access, accounts=tree.with_subaccounts(access.accounts) | {f"-{name}" for name in denied})


def _reservations(name: str, record: str, nodes: dict[str, Node], mark: str) -> list[Reservation]:
    """One for each count of cpus that it sets aside on a node, or one without nodes."""
    start, end = (time_at(field(record, key), 0, mark) for key in (" StartTime=", " EndTime="))
    if start == NO_TIME:
        raise ValueError(f"the reservation {name} has no start")
    by_cpus: dict[int | None, list[str]] = defaultdict(list)
    for host, cpus in _reserved_cpus(record, nodes).items():
        by_cpus[cpus].append(host)
    users, groups, accounts = (names(field(record, key)) for key in (" Users=", " Groups=", " Accounts="))
    access = Access(users, groups, accounts, qos=names(field(record, " QOS=")), needs_each_list=True)
    until, flags = None if end == NO_TIME else end, reservation_flags(field(record, " Flags="))
    return [
        Reservation(name, frozenset(members), start, until, None, cpus, access, True, flags)
        for cpus, members in by_cpus.items() or [(None, [])] * (ANY_NODES in flags)
    ]


def _reserved_cpus(record: str, nodes: dict[str, Node]) -> dict[str, int | None]:
    """By node, a reservation's cpus. None is all of them."""
    members = [nodes[host] for host in hosts(field(record, " Nodes=")) if host in nodes]
    total = number(record, " TRES=cpu=")
    if len(members) == 1 and 0 < total < members[0].resources[CPUS]:  # 22.05 does not always list the cores
        return {members[0].name: total}
    listed = re.findall(r" NodeName=(\S+) CoreIDs=([\d,-]+)", record)
    cores = {name: sum(map(len, ranges(ids))) for name, ids in listed}
    return {node.name: cores.get(node.name, 0) * node.cpus_per_core or None for node in members}


def _caller(identity: str) -> Owner:
    """From the line of `id`, which gives a bare number for an id with no name, and Slurm's user record."""
    ids = identity.partition("\n")[0].partition(" context=")[0]
    found = [name or number for number, name in re.findall(r"[=,](\d+)(?:\(([^)]*)\))?", ids)]
    if len(found) < 2:
        return Owner()
    user, group, *others = found
    record = identity.partition(f"\nUserName={user}(")[2].partition("\n")[0]
    account = field(record, " DefAccount=")
    # Slurm does not show a user's default QOS here. Unless the site sets another, it is this one.
    return Owner(user, group, account, qos="normal" if account else "", other_groups=frozenset(others))
