"""`[pilots]` and `[sites.NAME]`: where pilots may go, and whose demand they serve.

The queue stores these tables, so a field may be added only with a default.
"""

import os
import re
import signal
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from slotwise.common.arguments import one_cluster
from slotwise.formats.settings.document import Amount, Duration, Key, SettingError, Size, blame, decode

MOST_SITES: Final = 1000
USUAL_FOLDER: Final = ".slotwise-pilots"
TASK_FILES: Final = "files"
"""In a site's folder, where tasks run if no file system is shared."""

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Hours = Annotated[float, Meta(gt=0, le=1e12)]


class Site(Struct, frozen=True):
    """A batch system to which pilots are submitted."""

    kind: Literal["slurm", "htcondor"]

    # How to reach it
    ssh: str | None = None
    partition: str = ""
    account: str = ""
    qos: str = ""
    grid_resource: str = ""
    schedd: str = ""
    options: tuple[str, ...] = ()
    """More arguments for sbatch, or lines for HTCondor's submit description."""
    folder: str = ""
    """Where the pilots' keys and output are kept at the site. With none, it is ~/.slotwise-pilots."""

    # A pilot, which stays on one node
    cpus: Count | None = None
    """The most. With none, it is what the site's nodes have."""
    min_cpus: Count = 1
    memory: Size | None = None
    """Of a pilot with the most cpus. With none, it is in proportion to the node's."""
    gpus: Amount | None = None
    walltime: Duration | None = None
    """The longest. With none, it is 4 hours, or longer for tasks that need it, within the site's limit."""
    setup: str = ""
    """Shell lines that run before the payload."""
    python: str = ""
    shared_files: bool = True
    """If not, tasks run in a folder there, with the pilot's environment under the job's own variables."""
    send_variables: tuple[str, ...] = ()
    """Shell patterns for the variables that go to a remote site although they look like secrets."""
    warning_signal: str = ""
    """Sent to tasks `warning_time` before the pilot ends them."""
    warning_time: Duration = 120

    # Hard limits
    max_pilots: Amount = 4
    max_queued: Count | None = None
    """With none, it is `max_pilots`."""
    max_core_hours: Hours | None = None
    max_calls_per_minute: Count = 30
    max_queue_time: Duration | None = None

    size: Count | None = None
    """The site's cpus in all, by which the rule `keep-queued` divides demand."""

    # For `pilots simulate`
    history: str = ""
    """The jobs of the site's own users. With none, they are generated."""
    policy: str = "easy"

    @property
    def is_remote(self) -> bool:
        """Its nodes are not known to be as private as this machine."""
        return bool(self.ssh or self.grid_resource or not self.shared_files)

    @property
    def cluster(self) -> str:
        """Of Slurm's, if its options name one."""
        return cluster_in(self.options) if self.kind == "slurm" else ""


class SiteTemplate(Site, frozen=True):
    """What discovered sites have in common. Their own limits can only lower it."""

    kind: Literal["htcondor"] = "htcondor"
    shared_files: bool = False


class DiscoveryTable(Struct, frozen=True):
    source: str
    """An LDIF file, or a BDII's ldap:// URL."""
    vo: str
    allow: tuple[str, ...] = ()
    allow_file: str = ""
    timeout: Duration = 60
    site: SiteTemplate = SiteTemplate()


class FileTable(Struct, frozen=True):
    """A demand that is a number in a file: how many should run, those that already do included."""

    path: str
    unit: Literal["tasks", "pilots"] = "tasks"
    shrink: bool = False
    """Whether running pilots, busy or not, are cancelled when the number falls but stays above 0."""
    cpus: Count = 1
    memory: Size = 0
    gpus: Amount = 0
    time: Duration = 600
    """Of one task, as are the resources."""
    patience: Duration = 300
    """For so long the last good number stands in for one that cannot be read."""


class PoolTable(Struct, frozen=True):
    """A demand that is the idle jobs of an HTCondor pool."""

    collector: str
    """HOST[:PORT], as both this machine and the pilots reach it."""
    constraint: str = ""
    token_file: str = ""
    password_file: str = ""
    time: Duration = 600
    """What a job is taken to need if it does not say."""
    idle_timeout: Duration = 300
    """Longer than the pool's negotiator takes to make a match."""
    config: tuple[str, ...] = ()
    """More lines for the glidein's HTCondor configuration."""
    timeout: Duration = 20


class DaskTable(Struct, frozen=True):
    """A demand that is the tasks of a Dask scheduler."""

    address: str = ""
    scheduler_file: str = ""
    tls_ca_file: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    threads: Count = 1
    """Of each worker. A pilot starts as many workers as its cpus allow."""
    memory: Size = 0
    """That a worker needs."""
    time: Duration = 600
    """The least that a worker should live."""
    options: tuple[str, ...] = ()
    """More arguments for `dask worker`."""
    timeout: Duration = 20


class SwiftTable(Struct, frozen=True):
    """The coaster services for which pilots start workers of Swift."""

    service: str = ""
    """It has no default, as a coaster service lets in any worker that reaches its port."""
    timeout: Duration = 60
    worker: str = "worker.pl"
    """A file, or a program on the PATH. It is sent with each pilot."""
    sites_file: str = "sites.xml"
    work_directory: str = ""
    """With none, it is swift_scratch in the site's data folder if GLUE gives one, or else in /tmp."""
    gridftp: dict[str, str] = {}
    """URLs, by site."""
    profile: dict[str, str] = {}
    """By `NAMESPACE.KEY`, laid over the usual ones. An empty value leaves one out."""


class PilotsTable(Struct, frozen=True):
    contact: str = ""
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """0 takes a free one once, and keeps it."""
    rule: Literal["adaptive", "keep-queued"] = "adaptive"
    idle_timeout: Duration = 60
    lease: Duration = 600
    """For so long a pilot that cannot reach the server keeps its tasks."""
    max_pilots: Amount | None = None
    max_core_hours: Hours | None = None
    """Of all sites together."""
    discovery: DiscoveryTable | None = None
    slurm_cluster: str | None = None
    """For the Slurm sites without ssh that name none. With None, it is what SLURM_CLUSTERS names."""

    # For others than the queue
    demand: Literal["queue", "file", "htcondor", "dask"] = "queue"
    payload: str = ""
    """A shell command. With none, it is the worker that goes with the demand."""
    send: tuple[str, ...] = ()
    """Files that the payload finds in $SLOTWISE_SECRETS."""
    file: FileTable | None = None
    htcondor: PoolTable | None = None
    dask: DaskTable | None = None
    swift: SwiftTable | None = None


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


# A site's `options`. Both readers raise ValueError for one that would break a pilot.

_SHORT: Final = {
    "A": "account", "a": "array", "C": "constraint", "c": "cpus-per-task", "D": "chdir", "e": "error",
    "G": "gpus", "H": "hold", "Q": "quiet",
    "J": "job-name", "M": "clusters", "N": "nodes", "n": "ntasks", "o": "output",
    "p": "partition", "q": "qos", "t": "time", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_KEYS: Final = {
    "account": "account", "partition": "partition", "qos": "qos", "cpus-per-task": "cpus", "time": "walltime",
    "mem": "memory", "request_cpus": "cpus", "request_memory": "memory", "grid_resource": "grid_resource",
}  # fmt: skip
_SBATCH_OWN: Final = frozenset((
    "array", "chdir", "error", "job-name", "nodes", "ntasks", "output", "quiet",
    "requeue", "test-only", "time-min", "wait", "wrap",
))  # fmt: skip
_SUBMIT_OWN: Final = frozenset((
    "arguments", "error", "executable", "initial_dir", "initialdir", "leave_in_queue", "log", "log_xml",
    "max_idle", "max_materialize", "max_retries", "on_exit_remove", "output", "periodic_remove",
    "should_transfer_files", "submit_event_notes", "transfer_executable", "transfer_output_files",
    "+slotwisepilot", "+slotwisesite",
))  # fmt: skip


def sbatch_options(options: Sequence[str]) -> dict[str, str]:
    """By their long names."""
    found: dict[str, str] = {}
    awaiting = ""
    for word in options:
        if option := re.fullmatch(r"--([\w-]+)(?:=(.*))?|-([A-Za-z])(\S.*)?", word, re.DOTALL):
            name = option[1] or _SHORT.get(option[3], option[3])
            _refuse_own(name, word, _SBATCH_OWN)
            found[name] = option[2] or option[4] or ""
            awaiting = "" if found[name] else name
        elif awaiting and not word.startswith("-"):
            found[awaiting], awaiting = word, ""
        else:
            raise ValueError(f'expected one argument of sbatch, such as "--constraint=fast", not {word!r}')
    return found


def submit_options(options: Sequence[str]) -> dict[str, str]:
    """By their names in lower case, with + for MY."""
    found = {}
    for line in options:
        setting = re.fullmatch(r"\s*(\+?[A-Za-z_][\w.]*) *=([^\n\r]*)", line)
        if not setting or line.strip()[-1] == "\\":
            raise ValueError(f'expected one line such as "request_disk = 2GB", not {line!r}')
        name = re.sub(r"^my\.", "+", setting[1].lower())
        _refuse_own(name, setting[1], _SUBMIT_OWN)
        found[name] = setting[2].strip()
    return found


def _refuse_own(name: str, written: str, own: frozenset[str]) -> None:
    if name in _KEYS:
        raise ValueError(f"{written} has a key of its own: set `{_KEYS[name]}`")
    if name in own:
        raise ValueError(f"{written} cannot be used: Slotwise decides that for each pilot")


def cluster_in(options: Sequence[str]) -> str:
    """The one that sbatch's options name, if any."""
    found = sbatch_options(options)
    return one_cluster(found.get("clusters") or found.get("cluster", ""), "--clusters")
