"""A complete GLUE 2.0 tree. Ids are made of names and hardware alone, so they stay the same between runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Final, NamedTuple
from urllib.parse import quote

from slotwise.infoprovider import attributes
from slotwise.infoprovider.attributes import Attributes
from slotwise.infoprovider.counting import Capacity
from slotwise.infoprovider.ldif_entries import Entry, entry
from slotwise.infoprovider.queues import CLOSED, Queue, Queues
from slotwise.infoprovider.site import LOCATION, Site
from slotwise.model.cluster import Node, Partition
from slotwise.model.resources import CPUS, GPUS, MEMORY, SWAP

VALIDITY: Final = 3600
_ROOT: Final = "o=glue"
_CAPABILITY: Final = "executionmanagement.jobexecution"
_PLATFORMS: Final = {"x86_64": "amd64", "intel": "i386", "ppc64le": "powerpc"}
_INTERFACES: Final = {"condor": "org.opensciencegrid.htcondorce", "https": "org.nordugrid.arcrest"}
_SERVICE_TYPES: Final = {"condor": _INTERFACES["condor"], "https": "org.nordugrid.arex"}
_OS_FAMILIES: Final = {"win": "windows", "mac": "macosx", "osx": "macosx", "sol": "solaris", "sun": "solaris"}


class _Hardware(NamedTuple):
    arch: str
    os: str
    cpus: int
    memory: int
    gpus: int


class Tree:
    def __init__(self, queues: Queues, site: Site) -> None:
        self._queues, self._site, self._snapshot = queues, site, queues.snapshot
        self._created = datetime.fromtimestamp(self._snapshot.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self._service = f"{_word(site.host)}_ComputingElement"
        self._manager, self._endpoint = f"{self._service}_Manager", f"{self._service}_Endpoint"
        self._domain = f"GLUE2DomainID={_word(site.name)},{_ROOT}"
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
            "the scheduler's version (from the source)": self._snapshot.version,
        }
        return [fact for fact, known in is_known.items() if not known]

    def _domain_entries(self) -> Iterator[Entry]:
        name = _word(self._site.name)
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
            "GLUE2ServiceType": _SERVICE_TYPES.get(self._scheme(), "CE"),
            "GLUE2ServiceCapability": _CAPABILITY,
            "GLUE2ServiceQualityLevel": "production",
            "GLUE2ServiceComplexity": f"endpointType=1, share={shares}, resource={len(self._kinds)}",
            "GLUE2ServiceAdminDomainForeignKey": _word(self._site.name),
        }
        if not self._silent():
            load = self._queues.load
            own["GLUE2ComputingServiceTotalJobs"] = load.running + load.waiting
            own["GLUE2ComputingServiceRunningJobs"] = load.running
            own["GLUE2ComputingServiceWaitingJobs"] = load.waiting
        return self._entity("Service", "ComputingService", self._service, self._group, own)

    def _endpoint_entries(self) -> Iterator[Entry]:
        closed = all(self._queues[name].state == CLOSED for name in self._queues.names)
        silent = self._silent()
        own: Attributes = {
            "GLUE2EndpointURL": self._site.endpoint or f"{self._snapshot.source}://{_word(self._site.host)}",
            "GLUE2EndpointInterfaceName": self._interface(),
            "GLUE2EndpointCapability": _CAPABILITY,
            "GLUE2EndpointImplementationName": attributes.product(self._snapshot),
            "GLUE2EndpointImplementationVersion": self._snapshot.version,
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
            "GLUE2ManagerProductName": attributes.product(self._snapshot),
            "GLUE2ManagerProductVersion": self._snapshot.version,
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
            yield self._entity("Benchmark", "Benchmark", f"{id}_{_word(kind)}", environment.dn, own)

    def _share_entries(self, name: str) -> Iterator[Entry]:
        kinds = self._kinds_of(name)
        environments = list(map(self._environment_id, kinds))
        queue, swap = self._queues[name], self._swap([node for kind in kinds for node in self._kinds[kind]])
        limits = attributes.mandatory_limits(
            _for_one_job(queue, kinds, self._queues.partitions.get(name)), swap
        )
        for vos in [[vo] for vo in self._site.vos] or [[]]:
            own: Attributes = {
                "GLUE2ComputingShareMappingQueue": name,
                **limits,
                **attributes.share(self._queues, queue, _rules(vos)),
                "GLUE2ShareServiceForeignKey": self._service,
                "GLUE2ShareEndpointForeignKey": self._endpoint,
                "GLUE2ShareResourceForeignKey": environments,
                "GLUE2ComputingShareComputingServiceForeignKey": self._service,
                "GLUE2ComputingShareComputingEndpointForeignKey": self._endpoint,
                "GLUE2ComputingShareExecutionEnvironmentForeignKey": environments,
            }
            # With the VO's underscores escaped, no two pairs of queue and VO share an id.
            id = "_".join([_word(name), *(_word(vo).replace("_", "%5F") for vo in vos), self._service])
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
        return f"{self._service}_{_word(arch or 'any')}:{_word(os or 'any')}:{cpus}cpu:{memory}MB:{gpus}gpu"

    def _interface(self) -> str:
        return _INTERFACES.get(self._scheme(), f"org.slotwise.{self._snapshot.source}")

    def _scheme(self) -> str:
        return self._site.endpoint.partition("://")[0].lower()

    def _swap(self, nodes: Sequence[Node]) -> int | None:
        """The least that any of them has."""
        amounts = [node.resources.get(SWAP, self._site.swap) for node in nodes]
        return None if None in amounts else min((amount or 0 for amount in amounts), default=0)

    def _silent(self) -> str:
        return ", ".join(each.name for each in self._snapshot.schedds if each.silent)


def _for_one_job(queue: Queue, kinds: Sequence[_Hardware], partition: Partition | None) -> Queue:
    """The queue with the room that one job may have. If its nodes are all down, that is its largest node."""
    capacity, widest = Capacity(), max((each.cpus for each in kinds), default=0)
    capacity.slots = queue.capacity.slots or widest
    capacity.largest_memory = queue.capacity.largest_memory or max((each.memory for each in kinds), default=0)
    if partition and partition.max_nodes:
        capacity.slots = min(capacity.slots, partition.max_nodes * widest)
    if partition and partition.max_memory_per_node:
        capacity.largest_memory = min(capacity.largest_memory, partition.max_memory_per_node)
    return replace(queue, capacity=capacity)


def _word(name: str) -> str:
    """With nothing left that has a meaning in a DN."""
    return quote(name, safe="@")


def _rules(vos: Sequence[str]) -> list[str]:
    return [f"vo:{vo}" for vo in vos] or ["ALL"]


def _cores(node: Node) -> int:
    return node.resources.get(CPUS, 0) // node.cpus_per_core
