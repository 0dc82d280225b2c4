"""A complete GLUE 2.0 tree, made of a snapshot and of the facts that only the site can state.

Ids are made of names and hardware alone, so they stay the same between runs.

## The complete tree

The tree loads into an empty `o=glue`. It has the site, a computing service, its endpoint with an access
policy, the manager, an execution environment for each kind of node, and a share with a mapping policy for
each queue and VO. With a location or a contact it is that of a site's BDII, and `GLUE2GroupID=resource` lies
under the site's `GLUE2DomainID`.

- Without `--endpoint`, the URL names the scheduler and host. `condor://` is published as HTCondor-CE, and
  `https://` as ARC's REST interface.
- Without `--vo`, each queue has one share, for `ALL`.
- Without `--os` and `--platform`, they are Linux and `UNDEFINEDVALUE`, unless the source tells them.
- Without `--swap`, there is no virtual memory unless a cluster file states the swap.

EGI's profile requires those but `--vo`, and `--location` and `--contact` too. A note names any that are
missing. Its `glue-validator` has fixed lists, and warns of later names such as `condor://` and AlmaLinux.

A share's limits come from its settings, or from its partition's `MaxTime`. Those that nobody sets follow the
rule for placeholders, within `MaxNodes` and `MaxMemPerNode`. `DefaultTime` is not read, and no memory is
guaranteed. Ids stay the same from run to run, with any character that means something in a DN
percent-encoded. A value with a control character is written in base64. A node's connectivity is `undefined`.
"""

import math
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Final, NamedTuple
from urllib.parse import quote

from slotwise import __version__
from slotwise.common.arguments import size_of
from slotwise.errors import InputError
from slotwise.formats.ldif_entries import Entry, entry
from slotwise.infoprovider.attributes import Attributes, computing_share, mandatory_limits, product
from slotwise.infoprovider.counting import Capacity
from slotwise.infoprovider.queues import CLOSED, GlueQueue, GlueQueues
from slotwise.model.cluster import Node, Partition
from slotwise.model.resources import CPUS, GPUS, MEMORY, SWAP

VALIDITY: Final = 3600
CONTACT_TYPES: Final = ("general", "security", "sysadmin", "usersupport")
LOCATION: Final = {
    name.lower(): f"GLUE2Location{name}"
    for name in ("Address", "Place", "Country", "PostCode", "Latitude", "Longitude")
}

_MOST_DEGREES: Final = {"latitude": 90, "longitude": 180}
_ROOT: Final = "o=glue"
_CAPABILITY: Final = "executionmanagement.jobexecution"
_PLATFORMS: Final = {"x86_64": "amd64", "intel": "i386", "ppc64le": "powerpc"}
_INTERFACES: Final = {"condor": "org.opensciencegrid.htcondorce", "https": "org.nordugrid.arcrest"}
_SERVICE_TYPES: Final = {"condor": _INTERFACES["condor"], "https": "org.nordugrid.arex"}
_OS_FAMILIES: Final = {"win": "windows", "mac": "macosx", "osx": "macosx", "sol": "solaris", "sun": "solaris"}


class GridSite:
    """The facts of a site that no scheduler knows, as `slotwise.glue` takes them. Any may be left out."""

    def __init__(
        self,
        name: str | None,
        host: str | None,
        endpoint: str | None,
        vos: Sequence[str],
        benchmarks: Mapping[str, float],
        location: Mapping[str, str | float],
        contacts: Mapping[str, str],
        os: tuple[str, str] | None,
        platform: str | None,
        swap: int | str | None,
    ) -> None:
        if os is not None and (isinstance(os, str) or len(os) != 2):
            raise InputError(f"the system is a name and a version, such as ('Debian', '13'), not {os!r}")
        facts = (name, host, endpoint, vos, benchmarks, location, contacts, os, platform)
        self.is_stated = any(facts) or swap is not None
        self.name, self.host, self.endpoint = name or "", host or "", endpoint or ""
        self.vos = list(dict.fromkeys([vos] if isinstance(vos, str) else vos))
        self.benchmarks = benchmarks
        self.location = {key.lower(): str(value).strip() for key, value in location.items()}
        self.contacts = {kind.lower(): _contact_uri(text.strip()) for kind, text in contacts.items()}
        self.os_name, self.os_version = os or ("", "")
        self.platform = platform or ""
        self.swap = None if swap is None else size_of("swap", swap)

    def check(self) -> None:
        if self.endpoint and "://" not in self.endpoint:
            example = "condor://ce.example.org:9619"
            raise InputError(f"the endpoint {self.endpoint!r} is no URL; write it like {example}")
        if not all(name.strip() for name in (*self.vos, *self.benchmarks)):
            raise InputError("a VO or benchmark has an empty name")
        if re.search("[\ud800-\udfff]", "".join((self.name, self.host, *self.vos, *self.benchmarks))):
            raise InputError("the name of the site, its host, a VO or a benchmark is not UTF-8 text")
        for kind, value in self.benchmarks.items():
            if not 0 < value < math.inf:
                raise InputError(f"the benchmark {kind} must be a positive number, not {value}")
        for key, text in self.location.items():
            _check_location(key, text)
        for kind, uri in self.contacts.items():
            if kind not in CONTACT_TYPES:
                raise InputError(f"{kind!r} is no type of contact; choose from {', '.join(CONTACT_TYPES)}")
            if not re.fullmatch(r"[A-Za-z][\w+.-]*:\S+", uri):
                raise InputError(f"the contact {uri!r} is neither an email address nor a URL")


def _contact_uri(text: str) -> str:
    return f"mailto:{text}" if "@" in text and ":" not in text else text


def _check_location(key: str, text: str) -> None:
    if key not in LOCATION or not text:
        raise InputError(f"{key}={text} is no part of a location; state any of {', '.join(LOCATION)}")
    most = _MOST_DEGREES.get(key)
    if most and not (re.fullmatch(r"-?[0-9]{1,3}(\.[0-9]+)?", text) and abs(float(text)) < most):
        raise InputError(f"the {key} is {text!r}, but must be degrees between -{most} and {most}, like 46.23")


class _Hardware(NamedTuple):
    arch: str
    os: str
    cpus: int
    memory: int
    gpus: int


class GlueTree:
    """A site with one computing service: its endpoint, manager, kinds of node, and shares."""

    def __init__(self, queues: GlueQueues, site: GridSite) -> None:
        self._queues, self._site, self._snapshot = queues, site, queues.snapshot
        self._created = datetime.fromtimestamp(self._snapshot.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        unnamed = socket.gethostname() if self._snapshot.traits.is_local else self._snapshot.source
        host = site.host or self._snapshot.name or unnamed
        self._host, self._name = _escaped(host), _escaped(site.name or host)
        self._version = self._snapshot.version or (__version__ if self._snapshot.traits.runs_slotwise else "")
        self._scheme = site.endpoint.partition("://")[0].lower()
        self._silent = ", ".join(each.name for each in self._snapshot.schedds if each.silent)
        self._service = f"{self._host}_ComputingElement"
        self._manager, self._endpoint = f"{self._service}_Manager", f"{self._service}_Endpoint"
        self._domain = f"GLUE2DomainID={self._name},{_ROOT}"
        # A site's own BDII has its services under its domain. That of one service has them at the top.
        self._group = f"GLUE2GroupID=resource,{self._domain if site.location or site.contacts else _ROOT}"
        self._under_service = f"GLUE2ServiceID={self._service},{self._group}"
        self._kinds: dict[_Hardware, list[Node]] = {}
        for node in self._snapshot.cluster.nodes:
            amounts = (node.resources.get(name, 0) for name in (CPUS, MEMORY, GPUS))
            self._kinds.setdefault(_Hardware(node.arch, node.os, *amounts), []).append(node)

    def entries(self) -> Iterator[Entry]:
        """Parents come before their children."""
        yield entry(_ROOT, {"objectClass": "organization", "o": "glue"})
        yield from self._domain_entries()
        yield entry(self._group, {"objectClass": "GLUE2Group", "GLUE2GroupID": "resource"})
        yield self._service_entry()
        yield from self._endpoint_entries()
        yield self._manager_entry()
        for hardware in sorted(self._kinds):
            yield from self._environment_entries(hardware)
        for name in self._queues.names:
            yield from self._share_entries(name)

    def missing_facts(self) -> list[str]:
        """What EGI's profile requires and nobody has stated, each with the way to state it."""
        site, kinds = self._site, self._kinds
        is_known = {
            "a location (--location)": site.location,
            "a contact (--contact)": site.contacts,
            "the endpoint (--endpoint)": site.endpoint,
            "the nodes' system (--os)": site.os_name and site.os_version,
            "their platform (--platform)": site.platform or all(each.arch for each in kinds),
            "their swap space (--swap)": all(self._swap(nodes) is not None for nodes in kinds.values()),
            "their memory (from the source)": kinds and all(each.memory for each in kinds),
            "the scheduler's version (from the source)": self._version,
        }
        return [fact for fact, known in is_known.items() if not known]

    def _domain_entries(self) -> Iterator[Entry]:
        name = self._name
        yield self._entity("Domain", "AdminDomain", name, _ROOT, {})
        if self._site.location:
            own: Attributes = {LOCATION[key]: text for key, text in self._site.location.items()}
            own["GLUE2LocationDomainForeignKey"] = name
            yield self._entity("Location", "Location", f"{name}_Location", self._domain, own)
        for kind, uri in self._site.contacts.items():
            own = {"GLUE2ContactDetail": uri, "GLUE2ContactType": kind, "GLUE2ContactDomainForeignKey": name}
            yield self._entity("Contact", "Contact", f"{name}_Contact_{kind}", self._domain, own)

    def _entity(self, base: str, kind: str, id: str, parent: str, own: Attributes) -> Entry:
        common: Attributes = {
            "objectClass": [f"GLUE2{name}" for name in dict.fromkeys(("Entity", base, kind))],
            f"GLUE2{base}ID": id,
            "GLUE2EntityCreationTime": self._created,
            "GLUE2EntityValidity": VALIDITY,
        }
        return entry(f"GLUE2{base}ID={id},{parent}", common | own)

    def _service_entry(self) -> Entry:
        shares = len(self._queues.names) * max(len(self._site.vos), 1)
        own: Attributes = {
            "GLUE2EntityName": self._snapshot.name,
            "GLUE2ServiceType": _SERVICE_TYPES.get(self._scheme, "CE"),
            "GLUE2ServiceCapability": _CAPABILITY,
            "GLUE2ServiceQualityLevel": "production",
            "GLUE2ServiceComplexity": f"endpointType=1, share={shares}, resource={len(self._kinds)}",
            "GLUE2ServiceAdminDomainForeignKey": self._name,
        }
        if not self._silent:
            load = self._queues.load
            own["GLUE2ComputingServiceTotalJobs"] = load.running + load.waiting
            own["GLUE2ComputingServiceRunningJobs"] = load.running
            own["GLUE2ComputingServiceWaitingJobs"] = load.waiting
        return self._entity("Service", "ComputingService", self._service, self._group, own)

    def _endpoint_entries(self) -> Iterator[Entry]:
        closed = all(self._queues[name].state == CLOSED for name in self._queues.names)
        silent = self._silent
        own: Attributes = {
            "GLUE2EndpointURL": self._site.endpoint or f"{self._snapshot.source}://{self._host}",
            "GLUE2EndpointInterfaceName": _INTERFACES.get(
                self._scheme, f"org.slotwise.{self._snapshot.source}"
            ),
            "GLUE2EndpointCapability": _CAPABILITY,
            "GLUE2EndpointImplementationName": product(self._snapshot),
            "GLUE2EndpointImplementationVersion": self._version,
            "GLUE2EndpointQualityLevel": "production",
            "GLUE2EndpointHealthState": ("critical" if closed else "warning") if silent else "ok",
            "GLUE2EndpointHealthStateInfo": silent and f"No answer from {silent}",
            "GLUE2EndpointServingState": "closed" if closed else "production",
            "GLUE2EndpointServiceForeignKey": self._service,
            "GLUE2ComputingEndpointComputingServiceForeignKey": self._service,
        }
        endpoint = self._entity("Endpoint", "ComputingEndpoint", self._endpoint, self._under_service, own)
        yield endpoint
        yield self._policy("AccessPolicy", "Endpoint", endpoint, _rules(self._site.vos))

    def _manager_entry(self) -> Entry:
        nodes = [node for node in self._snapshot.cluster.nodes if node.available]
        own: Attributes = {
            "GLUE2ManagerProductName": product(self._snapshot),
            "GLUE2ManagerProductVersion": self._version,
            "GLUE2ComputingManagerTotalPhysicalCPUs": sum(map(_cores, nodes)),
            "GLUE2ComputingManagerTotalLogicalCPUs": self._queues.capacity.cpus,
            "GLUE2ComputingManagerTotalSlots": self._queues.capacity.slots,
            "GLUE2ComputingManagerHomogeneous": str(len(self._kinds) == 1).upper(),
            "GLUE2ManagerServiceForeignKey": self._service,
            "GLUE2ComputingManagerComputingServiceForeignKey": self._service,
        }
        return self._entity("Manager", "ComputingManager", self._manager, self._under_service, own)

    def _environment_entries(self, hardware: _Hardware) -> Iterator[Entry]:
        nodes, id = self._kinds[hardware], self._environment_id(hardware)
        available = [self._queues.nodes[node.name] for node in nodes if node.available]
        platform, swap = hardware.arch or self._site.platform or "UNDEFINEDVALUE", self._swap(nodes)
        own: Attributes = {
            "GLUE2EntityOtherInfo": f"GPUs={hardware.gpus}" if hardware.gpus else None,
            "GLUE2ExecutionEnvironmentPlatform": _PLATFORMS.get(platform.lower(), platform),
            "GLUE2ExecutionEnvironmentOSFamily": _OS_FAMILIES.get(hardware.os.lower()[:3], "linux"),
            "GLUE2ExecutionEnvironmentOSName": self._site.os_name,
            "GLUE2ExecutionEnvironmentOSVersion": self._site.os_version,
            "GLUE2ExecutionEnvironmentMainMemorySize": hardware.memory,
            "GLUE2ExecutionEnvironmentVirtualMemorySize": None if swap is None else hardware.memory + swap,
            "GLUE2ExecutionEnvironmentPhysicalCPUs": _cores(nodes[0]),
            "GLUE2ExecutionEnvironmentLogicalCPUs": hardware.cpus,
            "GLUE2ExecutionEnvironmentCPUTimeScalingFactor": 1,
            "GLUE2ExecutionEnvironmentWallTimeScalingFactor": 1,
            "GLUE2ExecutionEnvironmentConnectivityIn": "undefined",
            "GLUE2ExecutionEnvironmentConnectivityOut": "undefined",
            "GLUE2ExecutionEnvironmentTotalInstances": len(nodes),
            "GLUE2ExecutionEnvironmentUsedInstances": sum(each.free_cpus < each.cpus for each in available),
            "GLUE2ExecutionEnvironmentUnavailableInstances": len(nodes) - len(available),
            "GLUE2ResourceManagerForeignKey": self._manager,
            "GLUE2ExecutionEnvironmentComputingManagerForeignKey": self._manager,
        }
        environment = self._entity("Resource", "ExecutionEnvironment", id, self._under_service, own)
        yield environment
        for kind, value in self._site.benchmarks.items():
            own = {
                "GLUE2BenchmarkType": kind,
                "GLUE2BenchmarkValue": value,
                "GLUE2BenchmarkExecutionEnvironmentForeignKey": id,
                "GLUE2BenchmarkComputingManagerForeignKey": self._manager,
            }
            yield self._entity("Benchmark", "Benchmark", f"{id}_{_escaped(kind)}", environment.dn, own)

    def _share_entries(self, name: str) -> Iterator[Entry]:
        kinds = self._kinds_of(name)
        environments = list(map(self._environment_id, kinds))
        queue, swap = self._queues[name], self._swap([node for kind in kinds for node in self._kinds[kind]])
        limits = mandatory_limits(_for_one_job(queue, kinds, self._queues.partitions.get(name)), swap)
        for vos in [[vo] for vo in self._site.vos] or [[]]:
            own: Attributes = {
                "GLUE2ComputingShareMappingQueue": name,
                **limits,
                **computing_share(self._queues, queue, _rules(vos)),
                "GLUE2ShareServiceForeignKey": self._service,
                "GLUE2ShareEndpointForeignKey": self._endpoint,
                "GLUE2ShareResourceForeignKey": environments,
                "GLUE2ComputingShareComputingServiceForeignKey": self._service,
                "GLUE2ComputingShareComputingEndpointForeignKey": self._endpoint,
                "GLUE2ComputingShareExecutionEnvironmentForeignKey": environments,
            }
            # With the VO's underscores escaped, no two pairs of queue and VO share an id.
            id = "_".join([_escaped(name), *(_escaped(vo).replace("_", "%5F") for vo in vos), self._service])
            share = self._entity("Share", "ComputingShare", id, self._under_service, own)
            yield share
            yield self._policy("MappingPolicy", "Share", share, _rules(vos))

    def _policy(self, kind: str, base: str, parent: Entry, rules: list[str]) -> Entry:
        id = parent.value(f"GLUE2{base}ID")
        own: Attributes = {
            "GLUE2PolicyScheme": "org.glite.standard",
            "GLUE2PolicyRule": rules,
            f"GLUE2{kind}{base}ForeignKey": id,
        }
        return self._entity("Policy", kind, f"{id}_Policy", parent.dn, own)

    def _kinds_of(self, queue: str) -> list[_Hardware]:
        partition = self._queues.partitions.get(queue)
        return [
            hardware
            for hardware, nodes in sorted(self._kinds.items())
            if partition is None or any(node.name in partition.nodes for node in nodes)
        ]

    def _environment_id(self, hardware: _Hardware) -> str:
        arch, os, cpus, memory, gpus = hardware
        system = f"{_escaped(arch or 'any')}:{_escaped(os or 'any')}"
        return f"{self._service}_{system}:{cpus}cpu:{memory}MB:{gpus}gpu"

    def _swap(self, nodes: Sequence[Node]) -> int | None:
        """The least that any of them has."""
        amounts = [node.resources.get(SWAP, self._site.swap) for node in nodes]
        return None if None in amounts else min((amount or 0 for amount in amounts), default=0)


def _for_one_job(queue: GlueQueue, kinds: Sequence[_Hardware], partition: Partition | None) -> GlueQueue:
    """The queue with the room that one job may have. If its nodes are all down, that is its largest node."""
    capacity, widest = Capacity(), max((each.cpus for each in kinds), default=0)
    capacity.slots = queue.capacity.slots or widest
    capacity.largest_memory = queue.capacity.largest_memory or max((each.memory for each in kinds), default=0)
    if partition and partition.max_nodes:
        capacity.slots = min(capacity.slots, partition.max_nodes * widest)
    if partition and partition.max_memory_per_node:
        capacity.largest_memory = min(capacity.largest_memory, partition.max_memory_per_node)
    return replace(queue, capacity=capacity)


def _escaped(name: str) -> str:
    """With nothing left that has a meaning in a DN."""
    return quote(name, safe="@")


def _rules(vos: Sequence[str]) -> list[str]:
    return [f"vo:{vo}" for vo in vos] or ["ALL"]


def _cores(node: Node) -> int:
    return node.resources.get(CPUS, 0) // node.cpus_per_core
