"""Discovery of sites from GLUE: those of a VO that are in production and on the allow list.

Entries come from a file or a BDII, become `Offer`s, and those become sites. Anyone may have written them, so
every part is checked. A site that was taken once and is offered no more stays, with room for no pilot, so
that those it still has are adopted and stopped like any others.

## Discovered sites

Each queue that admits the VO, is in production and is allowed becomes a site named `HOST` or `HOST_QUEUE`,
unless `[sites]` has that name. Where GLUE 1.3 and 2.0 both describe an endpoint, 2.0 is used.

- An HTCondor-CE becomes `grid_resource = "condor HOST HOST:PORT"`.
- ARC's REST interface becomes `grid_resource = "arc https://HOST:PORT/arex"`, in GLUE 1.3 with port 443.
- What `slotwise glue` prints without `--endpoint` becomes Condor-C to the pool's schedd, or Slurm over
  `ssh HOST`.
- Globus, CREAM and others get a notice, since HTCondor cannot submit to them.

Where the template is silent and GLUE gives a limit, a pilot has at most 8 cpus and 4 hours, and its share of
the node's memory. Without either it has 1 cpu.

A BDII is asked every 15 minutes with `ldapsearch`, under `o=glue` and `o=grid` unless the URL names a base. A
search may give {MOST_ENTRIES} entries or 64 MB. If it fails, the sites found before are used, with a notice.
A site that is no longer offered or allowed gets no new pilots, and is watched for 30 more days.
"""

import re
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Final, Literal
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from slotwise.common.files import open_output, read_text
from slotwise.common.text import Say
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.ldif_entries import LONGEST, Entry, read_entries
from slotwise.formats.settings.pilots import DiscoveryTable, PilotSettings, Site

Gateway = Literal["htcondor-ce", "arc", "htcondor", "slurm"]
"""The kind of endpoint through which pilots reach a queue."""

LONGEST_NAME: Final = 100
USUAL_PORTS: Final = {"htcondor-ce": 9619, "arc": 443, "htcondor": 9618, "slurm": 22}
KEPT_FOR: Final = 30 * 86400
"""Longer than sites let a job wait and run."""
_CACHE_FILE: Final = "discovered.json"


class PublishedLimits(Struct, frozen=True):
    """0 is unknown, or none."""

    seconds: int = 0
    cpus: int = 0
    memory: int = 0
    """Of one job, as are the two above."""
    jobs: int = 0
    queued: int = 0
    node_cpus: int = 0
    node_memory: int = 0
    size: int = 0


class Offer(Struct, frozen=True):
    """What GLUE says of one queue behind one endpoint."""

    site: str
    host: str
    port: int
    path: str
    queue: str
    gateway: Gateway | None = msgspec.field(name="door")
    """None if pilots cannot be sent through it."""
    interface: str
    state: str
    limits: PublishedLimits = PublishedLimits()
    data_folder: str = ""

    @property
    def name(self) -> str:
        """It depends on no other offer, so it is the same at every start."""
        port = "" if self.port in (0, USUAL_PORTS.get(self.gateway or "")) else f"-{self.port}"
        queue = re.sub("[@+]", "_", self.queue.removesuffix(f"@{self.host}"))
        return f"{self.host}{port}_{queue}" if queue and queue != self.host else f"{self.host}{port}"

    def matches(self, pattern: str) -> bool:
        names = (self.name, self.host, self.site, f"{self.site}__{self.host}", f"{self.host}/{self.queue}")
        return any(name and fnmatchcase(name.lower(), pattern.lower()) for name in names)

    def obstacle(self) -> str:
        if not self.gateway:
            return f"HTCondor cannot submit to {self.interface or 'its kind of'} endpoints"
        if self.state != "production":
            return f"it is {self.state}, not in production"
        is_plain = re.fullmatch(r"(\w[\w.@+-]{0,99})?", self.queue, re.ASCII)
        is_address = re.fullmatch(r"[\w./-]{0,200}", self.path, re.ASCII) and self.port < 1 << 16
        if not (is_plain and is_address and len(self.name) <= LONGEST_NAME):
            return "its address or its queue's name is malformed"
        return ""


class _Cache(msgspec.Struct, frozen=True):
    """The offers that earlier starts took, kept so that a factory can always find the pilots it has sent."""

    source: str = ""
    vo: str = ""
    latest: list[str] = []
    """The names of those that the source last offered."""
    offers: dict[str, tuple[Offer, float]] = {}
    """Each with the last start at which it was in use."""

    def offered(self, table: DiscoveryTable) -> list[Offer]:
        is_same = (self.source, self.vo) == (table.source, table.vo)
        return [self.offers[name][0] for name in self.latest] if is_same else []

    def updated(self, table: DiscoveryTable, taken: dict[str, Offer], now: float) -> "_Cache":
        # A factory may have run for months since it noted an offer, so time counts from when it is dropped.
        dropped = {name: (self.offers[name][0], now) for name in self.latest}
        older = {name: each for name, each in self.offers.items() if now - each[1] < KEPT_FOR}
        offers = older | dropped | {name: (offer, now) for name, offer in taken.items()}
        return _Cache(table.source, table.vo, list(taken), offers)


def with_discovered(settings: PilotSettings, folder: Path, say: Say) -> PilotSettings:
    """`folder` is the factory's own. A site in the settings goes before a discovered one of its name."""
    if not (table := settings.pilots.discovery):
        return settings
    cache = _read_cache(folder)
    taken = _choose(table, cache, lambda notice: say(_plain(notice)))
    cache = cache.updated(table, taken, time.time())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_output(folder / _CACHE_FILE, private=True) as file:
        file.write(msgspec.json.encode(cache))
    closed = replace(table.site, max_pilots=0)
    found = {
        name: site_of(offer, table.site if name in taken else closed)
        for name, (offer, _) in sorted(cache.offers.items())
    }
    return replace(settings, sites=found | settings.sites)


def discovered(folder: Path) -> dict[str, Offer]:
    """By a site's name, what GLUE said of it."""
    return {name: offer for name, (offer, _) in _read_cache(folder).offers.items()}


def _choose(table: DiscoveryTable, cache: _Cache, say: Say) -> dict[str, Offer]:
    if not (patterns := allow_list(table)):
        say('no site is discovered, as the allow list is empty; allow = ["*"] takes every one')
        return {}
    try:
        offers = _offers(table)
    except (InputError, UnreachableError) as error:
        if not cache.offers:
            raise type(error)(_plain(str(error))) from None
        say(f"{error}; going on with the sites that were discovered before")
        return _usable(_allowed(cache.offered(table), patterns), say)
    for pattern in patterns:
        if not any(offer.matches(pattern) for offer in offers):
            say(f"{pattern} is on the allow list, but no such site serves the VO {table.vo}")
    return _usable(_allowed(offers, patterns), say)


def _offers(table: DiscoveryTable) -> list[Offer]:
    """Where both versions describe an endpoint, GLUE 2 is believed."""
    entries = entries_of(table)
    classes = {name.lower() for each in entries for name in each.values("objectClass")}
    if not classes & {"gluece", "glue2computingshare"}:  # as a BDII answers while it starts
        raise InputError("it describes no computing element or share", table.source)
    newer = [offer for offer in _glue2_offers(entries, table.vo) if offer.host]
    known = {(offer.host, offer.gateway) for offer in newer}
    older = (offer for offer in _glue1_offers(entries, table.vo) if offer.host)
    return [*newer, *(offer for offer in older if (offer.host, offer.gateway) not in known)]


def _allowed(offers: list[Offer], patterns: list[str]) -> list[Offer]:
    return [offer for offer in offers if any(map(offer.matches, patterns))]


def _usable(offers: list[Offer], say: Say) -> dict[str, Offer]:
    usable = {offer.name: offer for offer in reversed(offers) if not offer.obstacle()}
    # An ARC service lists half a dozen other interfaces beside the one that serves.
    with_gateway = {(offer.host, offer.queue) for offer in offers if offer.gateway}
    left_out = {
        f"{offer.host}/{offer.queue}".rstrip("/"): offer.obstacle()
        for offer in offers
        if offer.name not in usable and (offer.gateway or (offer.host, offer.queue) not in with_gateway)
    }
    for name, obstacle in left_out.items():
        say(f"{name} is left out: {obstacle}")
    return usable


def _plain(notice: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in notice[:600])


def _read_cache(folder: Path) -> _Cache:
    path = folder / _CACHE_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Cache)
    except FileNotFoundError:
        return _Cache()
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"cannot read the sites discovered earlier: {error}", path) from None


# Sites from offers

USUAL_CPUS: Final = 8
"""The size of multi-core job for which grid sites make room."""
USUAL_WALLTIME: Final = 4 * 3600
LARGEST_SITE: Final = 1_000_000


def site_of(offer: Offer, template: Site) -> Site:
    """What a site publishes can lower the template's limits, never raise them."""
    site = _counted(Site(**asdict(template)), offer.limits)
    if offer.gateway == "slurm":  # it tells its nodes and limits itself
        is_here = offer.host in (socket.gethostname().lower(), socket.getfqdn().lower())
        return replace(site, kind="slurm", ssh=None if is_here else offer.host, partition=offer.queue)
    resource, queue = _route(offer)
    return replace(_shaped(site, offer.limits), grid_resource=resource, partition=queue or site.partition)


def _route(offer: Offer) -> tuple[str, str]:
    """The grid resource, and the queue behind it."""
    host, queue = offer.host, offer.queue
    address = f"{host}:{offer.port or USUAL_PORTS[offer.gateway or '']}"
    if offer.gateway == "arc":
        return f"arc https://{address}{offer.path or '/arex'}", queue
    # A pool with a schedd for each queue publishes the schedds' names.
    if queue.rpartition("@")[2].lower() == host or (offer.gateway == "htcondor" and {"@", "."} & set(queue)):
        return f"condor {queue} {address}", ""
    return f"condor {host} {address}", queue


def _counted(site: Site, limits: PublishedLimits) -> Site:
    return replace(
        site,
        max_pilots=site.max_pilots and least([site.max_pilots, limits.jobs]),
        max_queued=least([site.max_queued or site.max_pilots, limits.queued]) or None,
        size=site.size or min(limits.size, LARGEST_SITE) or None,
    )


def _shaped(site: Site, limits: PublishedLimits) -> Site:
    most = least([limits.cpus, limits.node_cpus])
    cpus = least([site.cpus or max(USUAL_CPUS, site.min_cpus), most]) if most else site.cpus
    if site.memory and site.cpus and cpus:
        memory = site.memory * cpus // site.cpus
    else:
        memory = site.memory or (limits.node_cpus and limits.node_memory * (cpus or 1) // limits.node_cpus)
    walltime = least([site.walltime or USUAL_WALLTIME, limits.seconds])
    return replace(
        site,
        cpus=cpus,
        min_cpus=least([site.min_cpus, cpus]),
        memory=least([memory, limits.memory, limits.node_memory]) if memory else None,
        walltime=walltime if limits.seconds else site.walltime,
    )


# The allow list, and entries from a file or a BDII

MOST_ENTRIES: Final = 200_000
LONGEST_LIST: Final = 1 << 20
_URL: Final = re.compile(r"(ldaps?://(?:[\w.-]+|\[[\da-f:]+\]))(:\d+)?(?:/([^?]*))?", re.IGNORECASE)
_NO_SUCH_BASE: Final = 32


def allow_list(table: DiscoveryTable) -> list[str]:
    text = re.sub("#.*", "", read_text(table.allow_file, LONGEST_LIST)) if table.allow_file else ""
    names = (name.strip("\"'") for name in re.split(r"[\s,;]+", text))
    return list(dict.fromkeys(filter(None, [*table.allow, *names])))


def entries_of(table: DiscoveryTable) -> list[Entry]:
    if "://" not in table.source:
        return read_entries(table.source)
    if not (url := _URL.fullmatch(table.source)):
        raise InputError(f"write a BDII's address as ldap://HOST[:PORT][/BASE], not {table.source!r}")
    server = url[1] + (url[2] or ":2170")
    bases = [unquote(url[3])] if url[3] else ["o=glue", "o=grid"]
    return [entry for base in bases for entry in _search(server, base, table.timeout)]


def _search(server: str, base: str, seconds: int) -> list[Entry]:
    classes = "".join(f"(objectClass={name})" for name in (*_GLUE1_CLASSES, *_GLUE2_CLASSES))
    command = ["ldapsearch", "-xLLL", "-z", str(MOST_ENTRIES), "-H", server, "-b", base, f"(|{classes})"]
    with tempfile.NamedTemporaryFile() as file:
        try:
            file.write(_answer(command, seconds))
            file.flush()
            return read_entries(file.name)
        except FileNotFoundError:
            raise InputError("asking a BDII needs ldapsearch, from OpenLDAP's client tools") from None
        except (InputError, UnreachableError) as error:
            cause = error.problem if isinstance(error, InputError) else error
            raise UnreachableError(f"the BDII {server} cannot be read: {cause}") from None


def _answer(command: list[str], seconds: int) -> bytes:
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as search,
    ):
        assert search.stdout
        timer = threading.Timer(seconds, search.kill)
        timer.start()
        try:
            answer = search.stdout.read(LONGEST + 1)
            if len(answer) > LONGEST:
                raise UnreachableError(f"its answer is larger than {LONGEST >> 20} MB")
            status = search.wait()
        finally:
            timer.cancel()
            search.kill()
        if status in (0, _NO_SUCH_BASE):
            return answer
        errors.seek(0)
        said = " ".join(errors.read(300).decode(errors="replace").split())
        raise UnreachableError(f"no answer in {seconds} s" if status < 0 else said)


# Offers from GLUE 2.0: a share that admits the VO, through each endpoint that leads to it

_GLUE2_CLASSES: Final = (
    *("GLUE2ComputingService", "GLUE2ComputingEndpoint", "GLUE2ComputingShare", "GLUE2ComputingManager"),
    *("GLUE2ExecutionEnvironment", "GLUE2MappingPolicy", "GLUE2AccessPolicy"),
)
MOST_ENDPOINTS: Final = 256
"""Of one service. Each of its shares may go with every one."""
_GATEWAYS: Final[dict[str, Gateway]] = {
    "org.opensciencegrid.htcondorce": "htcondor-ce",
    "org.nordugrid.arcrest": "arc",
    "org.slotwise.htcondor": "htcondor",
    "org.slotwise.slurm": "slurm",
}
_RETIRED: Final = {"org.glite.ce.cream": "CREAM", "org.globus.gram": "Globus (gt2)"}
_NOTHING: Final = Entry("", {})


def _glue2_offers(entries: list[Entry], vo: str) -> Iterator[Offer]:
    tree = _Glue2Tree(entries, vo)
    for share in of_class(entries, "GLUE2ComputingShare"):
        yield from tree.offers_of(share)


class _Glue2Tree:
    def __init__(self, entries: list[Entry], vo: str) -> None:
        def index(kind: str, *keys: str) -> dict[str, list[Entry]]:
            return by_key(of_class(entries, f"GLUE2{kind}"), *(f"GLUE2{key}" for key in keys))

        def verdicts(kind: str, key: str) -> dict[str, bool]:
            return {
                id: admits((rule for each in some for rule in each.values("GLUE2PolicyRule")), vo)
                for id, some in index(kind, key).items()
            }

        self._services = index("ComputingService", "ServiceID")
        self._endpoints = index("ComputingEndpoint", "EndpointID")
        self._endpoints_of = index("ComputingEndpoint", "EndpointServiceForeignKey")
        self._managers = index("ComputingManager", "ManagerServiceForeignKey")
        self._nodes = index("ExecutionEnvironment", "ResourceID")
        self._mapped = verdicts("MappingPolicy", "MappingPolicyShareForeignKey")
        self._admitted = verdicts("AccessPolicy", "AccessPolicyEndpointForeignKey")

    def offers_of(self, share: Entry) -> Iterator[Offer]:
        service = share.value("GLUE2ShareServiceForeignKey").strip()
        site = _first(self._services, service).value("GLUE2ServiceAdminDomainForeignKey").strip()
        site = site or "".join(re.findall(r"(?i)GLUE2DomainID=([^,]+)", share.dn)[:1])
        queue = share.value("GLUE2ComputingShareMappingQueue").strip()
        for endpoint in self._ways_to(share, service):
            if self._admits(share, endpoint):
                interface = endpoint.value("GLUE2EndpointInterfaceName").strip().lower()
                address = split_address(endpoint.value("GLUE2EndpointURL"))
                kind = _GATEWAYS.get(interface), _RETIRED.get(interface, interface)
                yield Offer(
                    site, *address, queue, *kind, _state(share, endpoint), self._limits(share, service)
                )

    def _ways_to(self, share: Entry, service: str) -> list[Entry]:
        ids = keys_of(share, "GLUE2ShareEndpointForeignKey", "GLUE2ComputingShareComputingEndpointForeignKey")
        endpoints = [_first(self._endpoints, id) for id in ids] or self._endpoints_of.get(service, [])
        if len(endpoints) > MOST_ENDPOINTS:
            raise InputError(f"the service {service[:80]!r} has more than {MOST_ENDPOINTS} endpoints")
        return endpoints

    def _admits(self, share: Entry, endpoint: Entry) -> bool:
        """One policy at least must let the VO in, and neither keep it out."""
        mapped = self._mapped.get(share.value("GLUE2ShareID").strip())
        admitted = self._admitted.get(endpoint.value("GLUE2EndpointID").strip())
        return {mapped, admitted} - {None} == {True}

    def _limits(self, share: Entry, service: str) -> PublishedLimits:
        def own(*names: str) -> int:
            return figure(share, *(f"GLUE2ComputingShare{name}" for name in names))

        ids = keys_of(
            share, "GLUE2ShareResourceForeignKey", "GLUE2ComputingShareExecutionEnvironmentForeignKey"
        )
        kinds = [_first(self._nodes, id) for id in ids]
        node = max(kinds, key=_all_cpus, default=_NOTHING)
        whole = figure(_first(self._managers, service), "GLUE2ComputingManagerTotalLogicalCPUs")
        return PublishedLimits(
            seconds=own("MaxWallTime") or own("MaxCPUTime"),
            cpus=own("MaxSlotsPerJob"),
            memory=own("MaxMainMemory"),
            jobs=own("MaxTotalJobs"),
            queued=own("MaxWaitingJobs"),
            node_cpus=figure(node, "GLUE2ExecutionEnvironmentLogicalCPUs"),
            node_memory=figure(node, "GLUE2ExecutionEnvironmentMainMemorySize"),
            size=least([whole, sum(map(_all_cpus, kinds))]),
        )


def _first(index: dict[str, list[Entry]], key: str) -> Entry:
    return index.get(key, [_NOTHING])[0]


def _all_cpus(kind: Entry) -> int:
    cpus = figure(kind, "GLUE2ExecutionEnvironmentLogicalCPUs")
    return cpus * figure(kind, "GLUE2ExecutionEnvironmentTotalInstances")


def _state(share: Entry, endpoint: Entry) -> str:
    states = [
        share.value("GLUE2ComputingShareServingState"),
        *(endpoint.value(f"GLUE2Endpoint{name}") for name in ("ServingState", "QualityLevel", "HealthState")),
    ]
    words = (state.strip().lower() for state in states)
    return next((word for word in words if word not in ("", "production", "ok", "warning")), "production")


# Offers from GLUE 1.3, in which a computing element is one queue and times are minutes

_GLUE1_CLASSES: Final = ("GlueCE", "GlueCluster", "GlueSubCluster")
_KINDS: Final[dict[str, tuple[Gateway | None, str]]] = {
    r"/cream-|^cream": (None, "CREAM"),
    r"/nordugrid-|^arc": ("arc", "ARC"),
    r"^(ht)?condor": ("htcondor-ce", "HTCondor-CE"),
    r"/jobmanager|^lcg|^globus": (None, "Globus (gt2)"),
    r":9619/": ("htcondor-ce", "HTCondor-CE"),
}
"""By a pattern for the implementation's name followed by the element's id."""


def _glue1_offers(entries: list[Entry], vo: str) -> Iterator[Offer]:
    clusters = by_key(of_class(entries, "GlueCluster"), "GlueClusterUniqueID")
    kinds = by_key(of_class(entries, "GlueSubCluster"), "GlueChunkKey")
    nodes = {
        key: max(some, key=lambda each: figure(each, "GlueSubClusterLogicalCPUs"))
        for key, some in kinds.items()
    }
    for element in of_class(entries, "GlueCE"):
        if admits(element.values("GlueCEAccessControlBaseRule"), vo):
            cluster = _foreign([element], "GlueClusterUniqueID")
            site = _foreign(clusters.get(cluster, []), "GlueSiteUniqueID") or _site_in(element.dn)
            yield _element_offer(element, site, nodes.get(f"GlueClusterUniqueID={cluster}", Entry("", {})))


def _element_offer(element: Entry, site: str, node: Entry) -> Offer:
    id = element.value("GlueCEUniqueID")
    implementation = element.value("GlueCEImplementationName").strip()
    known = (kind for pattern, kind in _KINDS.items() if re.search(pattern, f"{implementation} {id}".lower()))
    gateway, interface = next(known, (None, implementation))
    host, port, _ = split_address(id)
    # An ARC element names its GridFTP port, but HTCondor speaks only to the REST service beside it.
    port, path = (443, "/arex") if gateway == "arc" else (port, "")
    queue = element.value("GlueCEName").strip()
    state = element.value("GlueCEStateStatus").strip().lower() or "of unknown state"
    data = element.value("GlueCEInfoDataDir").strip()
    return Offer(
        site, host, port, path, queue, gateway, interface, state, _element_limits(element, node), data
    )


def _element_limits(element: Entry, node: Entry) -> PublishedLimits:
    minutes = figure(element, "GlueCEPolicyMaxWallClockTime") or figure(element, "GlueCEPolicyMaxCPUTime")
    return PublishedLimits(
        seconds=minutes * 60,
        cpus=figure(element, "GlueCEPolicyMaxSlotsPerJob"),
        jobs=figure(element, "GlueCEPolicyMaxTotalJobs"),
        queued=figure(element, "GlueCEPolicyMaxWaitingJobs"),
        node_cpus=figure(node, "GlueHostArchitectureSMPSize"),
        node_memory=figure(node, "GlueHostMainMemoryRAMSize"),
        size=figure(element, "GlueCEInfoTotalCPUs") or figure(element, "GlueCEPolicyAssignedJobSlots"),
    )


def _foreign(entries: list[Entry], kind: str) -> str:
    keys = (key.partition("=") for each in entries for key in keys_of(each, "GlueForeignKey"))
    return next((value for name, _, value in keys if name.lower() == kind.lower()), "")


def _site_in(dn: str) -> str:
    names = re.findall(r"(?i)mds-vo-name=([^,]+)", dn)
    return next((name for name in names if name.lower() not in ("resource", "local")), "")


# Values in entries of either version

_ADDRESS: Final = re.compile(
    r"(?:[a-z][\w+.-]*://)?([a-z0-9][a-z0-9.-]{0,200})(?::(\d{1,5}))?(/.*)?", re.IGNORECASE | re.ASCII
)
_PLACEHOLDER: Final = re.compile(r"4{6}|9{6,}")
_UNLIMITED: Final = 10**9


def split_address(text: str) -> tuple[str, int, str]:
    """Host, port and path. The host is empty if the text is no address."""
    found = _ADDRESS.fullmatch(text.strip())
    return (found[1].lower(), int(found[2] or 0), found[3] or "") if found else ("", 0, "")


def figure(entry: Entry, *names: str) -> int:
    """The least of those that are really given. Providers write 999999999 or 444444 for what they lack."""
    texts = [text for name in names if re.fullmatch("[0-9]{1,12}", text := entry.value(name).strip())]
    return least(int(text) for text in texts if int(text) < _UNLIMITED and not _PLACEHOLDER.fullmatch(text))


def least(amounts: Iterable[int | None]) -> int:
    return min(filter(None, amounts), default=0)


def admits(rules: Iterable[str], vo: str) -> bool:
    """A rule for one of the VO's groups or roles does not admit all its members."""
    whole = {"all", vo.lower(), f"/{vo.lower()}"}
    verdicts = set()
    for rule in rules:
        deny, subject = re.findall(r"(?s)\A(deny:)?(?:vo:|voms:|fqan:)?(.*)", rule.strip().lower())[0]
        if subject.removesuffix("/capability=null").removesuffix("/role=null").removesuffix("/*") in whole:
            verdicts.add(not deny)
    return verdicts == {True}


def of_class(entries: Iterable[Entry], name: str) -> list[Entry]:
    return [each for each in entries if name.lower() in map(str.lower, each.values("objectClass"))]


def by_key(entries: Iterable[Entry], *keys: str) -> dict[str, list[Entry]]:
    """Under each value of these attributes."""
    index: dict[str, list[Entry]] = {}
    for each in entries:
        for value in keys_of(each, *keys):
            index.setdefault(value, []).append(each)
    return index


def keys_of(entry: Entry, *names: str) -> list[str]:
    return list(dict.fromkeys(value.strip() for name in names for value in entry.values(name)))
