"""`[pilots]` and `[sites.NAME]`. The queue stores them, so a field may be added only with a default."""

import re
import signal
import zlib
from collections.abc import Iterator
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from slotwise.formats.settings.decoding import SettingError, blame
from slotwise.formats.settings.guests import DaskTable, FileTable, PoolTable, SwiftTable
from slotwise.formats.settings.site_options import cluster_in, submit_options
from slotwise.formats.settings.values import Amount, Duration, Size

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Hours = Annotated[float, Meta(gt=0, le=1e12)]
USUAL_FOLDER: Final = ".slotwise-pilots"
TASK_FILES: Final = "files"
"""In a site's folder, where tasks run if no file system is shared."""


class Site(Struct, frozen=True):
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


def check_site(name: str, site: Site) -> None:
    """Raises SettingError for what the keys' types alone let through."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        problem = "a site's name is up to 100 letters, digits, _, - and ., and starts with a letter or digit"
        raise SettingError(("sites", name), problem)
    for key, problem in _problems(site):
        raise SettingError(("sites", name, key), problem)
    with blame("sites", name, "options"):
        (cluster_in if site.kind == "slurm" else submit_options)(site.options)


def _problems(site: Site) -> Iterator[tuple[str, str]]:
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
    if site.warning_signal and not _is_catchable(site.warning_signal):
        yield (
            "warning_signal",
            f"expected a signal that tasks can catch, such as USR1, not {site.warning_signal!r}",
        )
    if site.warning_signal and site.walltime and site.warning_time >= site.walltime:
        yield "warning_time", "it must be shorter than walltime"


def _is_catchable(name: str) -> bool:
    return f"SIG{name.upper().removeprefix('SIG')}" in signal.Signals.__members__.keys() - {
        "SIGKILL",
        "SIGSTOP",
    }
