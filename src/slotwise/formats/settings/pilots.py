"""`[pilots]` and `[sites.NAME]`: where pilots may go, and whose demand they serve.

The queue stores these tables, so a field may be added only with a default.
"""

import os
import re
import signal
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from slotwise.common.arguments import one_cluster
from slotwise.formats.settings.document import Amount, Duration, Key, SettingError, Size, blame, decode
from slotwise.formats.settings.site_options import cluster_in, submit_options

MOST_SITES: Final = 1000
USUAL_FOLDER: Final = ".slotwise-pilots"
TASK_FILES: Final = "files"
"""In a site's folder, where inputs are kept if no file system is shared."""

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Hours = Annotated[float, Meta(gt=0, le=1e12)]


class Site(Struct, frozen=True):
    """A batch system to which pilots are submitted. A pilot stays on one node.

    A site's name has up to 100 letters, digits, `_`, `-` and `.`, and a count is 1,000,000 at most. A usual
    node is, among those as large as `cpus`, `memory` and `gpus` ask, the kind with the most cpus in all.
    """

    kind: Literal["slurm", "htcondor"]
    """The site's scheduler."""

    # How to reach it
    ssh: str | None = None
    """`HOST` or `USER@HOST`, where the site's commands run. By default they run on this machine."""
    partition: str = ""
    """Slurm's partition, or several with commas. For a grid resource it is the queue. Other HTCondor sites
    ignore it, with a notice.
    """
    account: str = ""
    """Slurm's account, HTCondor's accounting group, or the project at a `batch` or `condor` grid resource."""
    qos: str = ""
    """Slurm's QOS."""
    grid_resource: str = ""
    """HTCondor's grid resource. Without one, pilots are jobs of the vanilla universe."""
    schedd: str = ""
    """An HTCondor schedd other than the default one. It must see `folder`, so for another machine's use `ssh`
    or a `condor` grid resource.
    """
    options: tuple[str, ...] = ()
    """More arguments for `sbatch`, one to a string, or more lines for HTCondor's submit description. No
    variable or macro in them is expanded. One that has a key of its own (`--time`, `request_cpus`) or that
    Slotwise must decide (`--job-name`, `--array`, `log`, `periodic_remove`) is refused.
    """
    relay: bool | str = True
    """With `ssh`, pilots dial a relay on the login node. `HOST`, `HOST:PORT` or `:PORT` says where it
    listens, which is otherwise on every address and a free port. With false, they dial `contact` alone."""
    architecture: str = ""
    """Of the nodes, such as `aarch64`, if it is not that of the login node."""
    folder: str = ""
    """Where keys, output and tasks' files are kept at the site, by default `~/.slotwise-pilots`. Slurm's
    nodes must see it. A relative path starts at the home folder, and variables such as `$SCRATCH` are
    expanded there.
    """

    # A pilot, which stays on one node
    cpus: Count | None = None
    """The most cpus of a pilot. The default is a usual node's, or behind a grid resource `min_cpus`."""
    min_cpus: Count = 1
    """The fewest cpus of a pilot."""
    memory: Size | None = None
    """The memory of a pilot with the most cpus. By default it is in proportion to the node's."""
    gpus: Amount | None = None
    """The most GPUs of a pilot. The default is a usual node's."""
    walltime: Duration | None = None
    """The longest pilot. The default is 4 hours, or longer for tasks that need it. The limits of the
    partition, QOS and account cap it, or without any a week does.
    """
    setup: str = ""
    """Shell lines that run first, in bash where the node has it. The pilot fails if the last one does."""
    python: str = ""
    """The interpreter on the nodes, 3.11 or later. `~` and variables are expanded there. At a local site it
    must have Slotwise, and the default is this Python. Where Slotwise installs itself, the default is
    `python3` or else the newest `python3.N` on the `PATH` after `setup`.
    """
    shared_files: bool | None = None
    """Whether the nodes see a job's directory. If not, inputs and results are copied. By default it is found
    out, for each pilot and directory."""
    send_variables: tuple[str, ...] = ()
    """Shell patterns for variables that go to a remote site although they look like secrets, such as `AWS_*`.
    """
    warning_signal: str = ""
    """A signal that tasks get before the pilot ends them, such as `USR1`. It cannot be `KILL` or `STOP`."""
    warning_time: Duration = 120
    """How long before the end that signal comes. It must be shorter than `walltime`."""

    # Hard limits
    max_pilots: Amount = 4
    """The most pilots that are not known to have ended. With 0, none is sent."""
    max_queued: Count | None = None
    """The most pilots that are not known to run. The default is `max_pilots`."""
    max_core_hours: Hours | None = None
    """The site's budget, up to 10^12. It counts what ended pilots used and the whole walltime of the others,
    from the factory's first start until `pilots stop --renew-budget`.
    """
    max_calls_per_minute: Count = 30
    """The most round trips to the site, across restarts. Besides, any 10 minutes have at most 20 submitted
    pilots, and 5 more for each of `max_pilots`.
    """
    max_queue_time: Duration | None = None
    """A pilot that has been queued for so long is cancelled."""

    size: Count | None = None
    """The site's cpus in all, by which the rule `keep-queued` divides demand. The default is its nodes'."""

    # For `pilots simulate`
    history: str = ""
    """For `pilots simulate`: the jobs of the site's own users. By default they are generated, at 80% load on
    `size` cpus or else 512.
    """
    policy: str = "easy"
    """For `pilots simulate`: the preset by which the site schedules them."""

    @property
    def is_remote(self) -> bool:
        """Its nodes are not known to be as private as this machine."""
        return bool(self.ssh or self.grid_resource or self.shared_files is False)

    @property
    def has_tunnel(self) -> bool:
        return bool(self.ssh) and self.relay is not False

    @property
    def needs_installation(self) -> bool:
        """Its nodes cannot use this machine's Slotwise, and a stated Python is not taken to have one."""
        return bool(self.ssh or (self.is_remote and not self.python))

    @property
    def cluster(self) -> str:
        """Of Slurm's, if its options name one."""
        return cluster_in(self.options) if self.kind == "slurm" else ""


class SiteTemplate(Site, frozen=True):
    """What discovered sites have in common. Their own limits can only lower it."""

    kind: Literal["htcondor"] = "htcondor"
    """It follows from the endpoint."""
    shared_files: bool | None = False
    """As for any site, but false by default."""


class DiscoveryTable(Struct, frozen=True):
    """Finds sites in a grid's GLUE, for any demand."""

    source: str
    """An LDIF file, or a BDII's `ldap://` URL."""
    vo: str
    """The virtual organization that a queue must admit as a whole."""
    allow: tuple[str, ...] = ()
    """Shell patterns, in any letter case, for a host, `HOST/QUEUE`, a GLUE site's name, `SITE__HOST` or the
    discovered name. Only queues that match one are used. A BDII can put any host under a site's name, so list
    hosts unless you trust it.
    """
    allow_file: str = ""
    """A file of more patterns, with spaces, commas or lines between them and comments after `#`."""
    timeout: Duration = 60
    """The time for each search."""
    site: SiteTemplate = SiteTemplate()
    """Any keys of a site, for all that are found. Their published limits can only lower these."""


class FileTable(Struct, frozen=True):
    """A demand that is a number in a file: how many should run, those that already do included.

    The file may have comments after `#`. A lower number cancels queued pilots, and running ones go after it
    has been 0 for `idle_timeout`. A 0 stops submission at once. Any other lower number that no newline
    follows counts only at the next look, since it may be half written.
    """

    path: str
    """The file."""
    unit: Literal["tasks", "pilots"] = "tasks"
    """What the number counts. Each of `pilots` has the site's full size."""
    shrink: bool = False
    """Whether running pilots, busy or not, are cancelled when the number falls but stays above 0."""
    cpus: Count = 1
    """The cpus of one task."""
    memory: Size = 0
    """The memory of one task."""
    gpus: Amount = 0
    """The GPUs of one task."""
    time: Duration = 600
    """The time of one task."""
    patience: Duration = 300
    """For so long the last good number stands in for one that cannot be read, with a notice."""


class PoolTable(Struct, frozen=True):
    """A demand that is the idle vanilla jobs of an HTCondor pool, by their cpus, memory and GPUs.

    The factory needs the extra `htcondor`, and reads the pool with your own HTCondor configuration. A silent
    schedd is named and left out. Each pilot is a glidein: an unprivileged startd with one partitionable slot,
    which is reached through the collector's CCB and needs `condor_master` on the site's `PATH`. It starts
    only jobs that can finish in time, and they can select it by `IS_GLIDEIN` and `SlotwiseSite`.
    """

    collector: str
    """`HOST[:PORT]`, as both this machine and the pilots reach it."""
    constraint: str = ""
    """A ClassAd expression that jobs must meet. Their `Requirements` are not evaluated, so use this to leave
    out jobs that no glidein could match.
    """
    token_file: str = ""
    """An IDTOKEN that may advertise a startd and a master, and use CCB. With an unusable one, `pilots status`
    shows "The security policy is invalid".
    """
    password_file: str = ""
    """The pool password, as `condor_store_cred` writes it. Jobs can read a glidein's credential, so prefer a
    token.
    """
    time: Duration = 600
    """The length of a job without `AllowedExecuteDuration`, `AllowedJobDuration` or `MaxRuntime`."""
    idle_timeout: Duration = 300
    """After so long without a job, a glidein leaves. Keep it above the pool's negotiation cycle."""
    config: tuple[str, ...] = ()
    """More lines for the glidein's HTCondor configuration, which come last."""
    timeout: Duration = 20
    """The time for each daemon's answer."""


class DaskTable(Struct, frozen=True):
    """A demand that is a Dask scheduler's adaptive target, less the workers that it has from anywhere.

    The site's `python` needs your version of `distributed`, from 2024.12 on. Workers close before the pilot's
    end, and give up on a scheduler that they cannot reach in 60 s. Those that the scheduler could do without
    are retired after `idle_timeout`, and their data is moved first. They listen on the address by which their
    node reaches the scheduler. Without TLS, whoever reaches either can run code as you.
    """

    address: str = ""
    """The scheduler's address, such as `tcp://head:8786`."""
    scheduler_file: str = ""
    """The scheduler's file, in place of `address`."""
    tls_ca_file: str = ""
    """The certificate authority. The factory uses the three TLS files, and sends them to the workers."""
    tls_cert: str = ""
    """The certificate."""
    tls_key: str = ""
    """The private key, unless it is in the certificate's file."""
    threads: Count = 1
    """The threads of each worker. A pilot starts as many workers as fit."""
    memory: Size = 0
    """The memory that a worker needs."""
    time: Duration = 600
    """The least that a worker should live."""
    options: tuple[str, ...] = ()
    """More arguments for `dask worker`."""
    timeout: Duration = 20
    """The time for the scheduler's answer."""


class SwiftTable(Struct, frozen=True):
    """Starts a coaster service of Swift for each site, and pilots that run Swift's worker against it.

    It needs `demand = "file"`. Start Swift once `pilots run` prints `Serving`, and again after each restart,
    since services end with the factory and get new ports. A site that is discovered later has no service. For
    the pattern of `multi-service-workers`, add `rule = "keep-queued"` and `unit = "pilots"`. This is tested
    against stand-ins, and not against Swift itself.
    """

    service: str = ""
    """The command, which may use `{site}`, `{service_port_file}` and `{worker_port_file}`. It runs in the
    foreground, in a folder of its own. It tells its ports in those files, in the files of
    `start-swift-service 1`, or in the lines `Started coaster service: URL` and `Worker connection URL: URL`.
    It has no default, as a coaster service lets in any worker that reaches its port, and with `-nosec` any
    client.
    """
    timeout: Duration = 60
    """The time for both ports. A service that is late, ends or gives port 0 closes its own site."""
    worker: str = "worker.pl"
    """A file, or a program on the `PATH`, which is sent with each pilot. A `payload` replaces it, and also
    has `{worker_port}` and `{service_port}`.
    """
    sites_file: str = "sites.xml"
    """Where Swift's list of sites is written."""
    work_directory: str = ""
    """The default is `swift_scratch` in the site's data folder if GLUE gives one, or else in `/tmp`."""
    gridftp: dict[str, str] = {}
    """URLs, by site. The default is `gsiftp://HOST` for a discovered grid site, or else local files."""
    profile: dict[str, str] = {}
    """Entries by `NAMESPACE.KEY`, where an empty value removes one. The usual ones are `globus.workerManager`
    passive, `globus.workerLoggingLevel` DEBUG, `karajan.initialScore` 10000, `karajan.jobThrottle` 2.99, and
    as `globus.jobsPerNode` the site's `cpus` over a task's, or else 1.
    """


class PilotsTable(Struct, frozen=True):
    """The factory, which submits pilots to the sites. Relative paths start from the file's folder."""

    contact: str = ""
    """This machine's address as the nodes reach it, and the only one listened on. The default is its name,
    or loopback if every site has `ssh`. Pilots of such a site try a stated one before their relay.
    """
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """The port that is listened on. With 0, a free one is taken once and kept."""
    rule: Literal["adaptive", "keep-queued"] = "adaptive"
    """What decides which pilots to submit, cancel and retire. `keep-queued` is the rule of Swift's
    `multi-service-workers`.
    """
    idle_timeout: Duration = 60
    """After so long without a task, a pilot exits."""
    lease: Duration = 600
    """For so long a pilot that cannot reach the server keeps its tasks."""
    max_pilots: Amount | None = None
    """The most pilots of all sites together."""
    max_core_hours: Hours | None = None
    """The budget of all sites together."""
    discovery: DiscoveryTable | None = None
    """Finds sites in GLUE."""
    slurm_cluster: str | None = None
    """The cluster of the Slurm sites without `ssh` whose `options` name none. The default is the one in
    `SLURM_CLUSTERS` when the file is loaded.
    """

    # For others than the queue
    demand: Literal["queue", "file", "htcondor", "dask"] = "queue"
    """Whose work the pilots are for. Any but the queue needs the table of its name, and `pilots run`."""
    payload: str = ""
    """For such a demand: shell text that a pilot runs after the site's `setup`, in place of the usual worker.
    The factory cannot see such pilots join, so it counts them as it does for a file.
    """
    send: tuple[str, ...] = ()
    """Files of up to 1 MB each, which the payload finds in `$SLOTWISE_SECRETS`."""
    file: FileTable | None = None
    """The demand `file`."""
    htcondor: PoolTable | None = None
    """The demand `htcondor`."""
    dask: DaskTable | None = None
    """The demand `dask`."""
    swift: SwiftTable | None = None
    """Swift's workers, for the demand `file`."""


class PilotSettings(Struct, frozen=True):
    pilots: PilotsTable
    sites: dict[str, Site]


def site_mark(name: str, site: Site) -> str:
    """The end of the prefix of a site's tags. It changes with the site's name and place."""
    place = "\0".join((name, site.kind, site.ssh or "", site.schedd or site.cluster))
    return f"{zlib.crc32(place.encode()) & 0xFFFFFF:06x}"


# Reading

_PATHS: Final = {
    "discovery": ("source", "allow_file"),
    "file": ("path",),
    "htcondor": ("token_file", "password_file"),
    "dask": ("scheduler_file", "tls_ca_file", "tls_cert", "tls_key"),
    "swift": ("sites_file",),
}


def read_pilots(pilots: object, sites: object, folder: Path) -> PilotSettings | None:
    """None if there is no site. Relative paths start from `folder`."""
    tables = decode(PilotSettings, {"pilots": pilots, "sites": sites})
    if len(tables.sites) > MOST_SITES:
        raise SettingError(("sites",), f"there may be {MOST_SITES:,} at most")
    if not (tables.sites or tables.pilots.discovery):
        return None
    for name, site in tables.sites.items():
        check_site(name, site)
    for key, problem in _demand_problems(tables.pilots):
        raise SettingError(("pilots", *key), problem)
    return _with_cluster(_with_absolute_paths(tables.pilots, folder), tables.sites)


def notices_of(settings: PilotSettings) -> list[str]:
    return [
        f"sites.{name}.partition is ignored, as HTCondor has none. "
        'To choose machines, use options = ["requirements = ..."].'
        for name, site in settings.sites.items()
        if site.kind == "htcondor" and site.partition and not site.grid_resource
    ]


def _with_absolute_paths(table: PilotsTable, folder: Path) -> PilotsTable:
    """A factory may run in any folder."""

    def whole(path: str) -> str:
        is_path = path and "://" not in path
        return str((folder / os.path.expanduser(path)).absolute()) if is_path else path  # noqa: PTH111 - never raises

    parts = {
        name: replace(part, **{key: whole(getattr(part, key)) for key in keys})
        for name, keys in _PATHS.items()
        if (part := getattr(table, name))
    }
    if table.swift and os.path.isfile(whole(table.swift.worker)):  # noqa: PTH113 - never raises
        parts["swift"] = replace(parts["swift"], worker=whole(table.swift.worker))
    return replace(table, send=tuple(map(whole, table.send)), **parts)


def _with_cluster(table: PilotsTable, sites: dict[str, Site]) -> PilotSettings:
    """It goes into the sites' options, so that a server that starts from another shell finds its pilots."""
    unnamed = [
        name for name, site in sites.items() if site.kind == "slurm" and not (site.ssh or site.cluster)
    ]
    cluster = os.environ.get("SLURM_CLUSTERS", "") if table.slurm_cluster is None else table.slurm_cluster
    if not unnamed:
        return PilotSettings(table, sites)
    option = [f"--clusters={cluster}"] if one_cluster(cluster, "SLURM_CLUSTERS") else []
    named = {name: replace(sites[name], options=(*sites[name].options, *option)) for name in unnamed}
    return PilotSettings(replace(table, slurm_cluster=cluster), sites | named)


# What the keys' types alone let through


def check_site(name: str, site: Site) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        problem = "a site's name is up to 100 letters, digits, _, - and ., and starts with a letter or digit"
        raise SettingError(("sites", name), problem)
    for key, problem in _site_problems(site):
        raise SettingError(("sites", name, key), problem)
    with blame("sites", name, "options"):
        (cluster_in if site.kind == "slurm" else submit_options)(site.options)


def _site_problems(site: Site) -> Iterator[tuple[str, str]]:
    for key in ("partition", "account", "qos", "grid_resource", "schedd", "folder", "python"):
        text = getattr(site, key)
        if not text.isprintable() or text.isspace() or text.rstrip().endswith("\\"):
            yield key, f"expected one line of text, not {text!r}"
    for key in ("grid_resource", "schedd") if site.kind == "slurm" else ("qos",):
        if getattr(site, key):
            yield key, f"a site of the kind {site.kind} has none"
    if site.ssh is not None and not (re.fullmatch(r"[^\s-]\S*", site.ssh) and site.ssh.isprintable()):
        yield "ssh", f"expected HOST or USER@HOST, not {site.ssh!r}; ssh's options belong in ~/.ssh/config"
    if isinstance(site.relay, str):
        found = re.fullmatch(r"([\w.-]*|\[[\da-fA-F:]+\])(?::(\d{1,5}))?", site.relay, re.ASCII)
        if not (found and 0 < int(found[2] or 1) < 1 << 16):
            yield "relay", f"expected HOST, HOST:PORT, :PORT or false, not {site.relay!r}"
        elif not site.ssh:
            yield "relay", "only a site with `ssh` has one"
    if not re.fullmatch(r"\w*", site.architecture, re.ASCII):
        yield "architecture", f"expected what `uname -m` prints, not {site.architecture!r}"
    if site.cpus and site.min_cpus > site.cpus:
        yield "min_cpus", f"it is more than cpus, which is {site.cpus}"
    catchable = signal.Signals.__members__.keys() - {"SIGKILL", "SIGSTOP"}
    if (name := site.warning_signal) and f"SIG{name.upper().removeprefix('SIG')}" not in catchable:
        yield "warning_signal", f"expected a signal that tasks can catch, such as USR1, not {name!r}"
    if site.warning_signal and site.walltime and site.warning_time >= site.walltime:
        yield "warning_time", "it must be shorter than walltime"


def _demand_problems(table: PilotsTable) -> Iterator[tuple[Key, str]]:
    """What the tables under `[pilots]` ask of each other."""
    for name in ("file", "htcondor", "dask"):
        if table.demand == name and not getattr(table, name):
            yield ("demand",), f"it needs the table [pilots.{name}]"
        if table.demand != name and getattr(table, name):
            yield (name,), f'it needs demand = "{name}" under [pilots]'
    if table.demand == "queue" and (table.payload or table.send):
        yield ("payload" if table.payload else "send",), "it needs a demand other than the queue"
    if table.file and not (table.payload or table.swift):
        yield ("demand",), "a file's demand needs a payload, or [pilots.swift]"
    sent = [Path(path).name for path in table.send]
    if len(set(sent)) < len(sent) or not all(re.fullmatch(r"\w[\w.-]*", name, re.ASCII) for name in sent):
        yield ("send",), "the files' names must differ, and be of letters, digits, dots and dashes"
    if (pool := table.htcondor) and not table.payload:
        if not re.fullmatch(r"[\w.:\[\]?=&-]+", pool.collector):
            yield ("htcondor", "collector"), f"expected HOST[:PORT], not {pool.collector!r}"
        if not (pool.token_file or pool.password_file or pool.config):
            yield ("htcondor",), "a glidein needs token_file or password_file to join"
    if dask := table.dask:
        if bool(dask.address) == bool(dask.scheduler_file):
            yield ("dask",), "give either address or scheduler_file"
        if (dask.tls_ca_file or dask.tls_cert or dask.tls_key) and not (dask.tls_ca_file and dask.tls_cert):
            yield ("dask",), "TLS needs both tls_ca_file and tls_cert"
    if table.swift and not table.file:
        yield ("swift",), 'it needs demand = "file" under [pilots]'
    for key in table.swift.profile if table.swift else ():
        if not re.fullmatch(r"\w+\.[\w.-]+", key):
            yield ("swift", "profile", key), 'write it like "globus.jobsPerNode"'
