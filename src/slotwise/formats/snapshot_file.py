"""Saves a snapshot as a versioned JSON document, and opens one.

The queue's server imports this as it starts, and has no use for what opens files.

## Snapshots

A saved snapshot is JSON of up to {LARGEST_FILE:bytes}, with `"format": "slotwise-snapshot"` and
`"version": 1`. Later releases open version 1, and a newer version is refused. Answers from it are as of its
own time, and for the user who took it. It has the last 30,000 jobs to have ended, if the source tells them.

You may reformat or edit the file. A wrong type, a negative amount or an unknown key is reported with its
place, such as `$.snapshot.cluster.nodes[3]`. Jobs refer by index to the tables `owners` and `shapes`, and
shapes to `filters` and `scopes`. [The schema](../../src/slotwise/formats/snapshot_schema.py) lists every
field.
"""

import re
from collections import Counter
from dataclasses import replace
from datetime import datetime, tzinfo
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Final, Generic, TypeVar

import msgspec
from msgspec.structs import astuple

from slotwise.common.system import no_garbage_collection
from slotwise.errors import InputError
from slotwise.formats import snapshot_schema as schema
from slotwise.model import classes, cluster, job, policy, priority, reservation, slurm
from slotwise.model import snapshot as instant
from slotwise.model.job import NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.resources import CPUS
from slotwise.model.snapshot import EndedJob, RunningJob, Snapshot, WaitingJob

if TYPE_CHECKING:
    from slotwise.common.files import Source, StrPath

T = TypeVar("T")

FORMAT: Final = "slotwise-snapshot"
VERSION: Final = 1
LARGEST_FILE: Final = 1 << 30

_NAMESAKES: Final[dict[type, type]] = {
    record: getattr(module, record.__name__)
    for record in schema.Record.__subclasses__()
    for module in (classes, cluster, job, policy, priority, reservation, slurm, instant)
    if hasattr(module, record.__name__)
}


class _Label(msgspec.Struct):
    format: object = None
    version: object = None


def is_snapshot(path: "StrPath") -> bool:
    from slotwise.common.files import open_source

    with open_source(path) as source:
        return _is_json(source)


def write_snapshot(snapshot: Snapshot, path: "StrPath") -> None:
    """Only its owner may read the file, since it tells of other users' jobs."""
    from slotwise.common.files import open_output

    content = encode_snapshot(snapshot)
    with open_output(path, private=True) as file:
        file.write(content + b"\n")


def read_snapshot(path: "StrPath") -> Snapshot:
    from slotwise.common.files import open_source

    with open_source(path) as source:
        if source.head.strip() and not _is_json(source):
            raise InputError("this is not a saved snapshot; if it is a history, give --at TIME", path)
        content = source.read(LARGEST_FILE)
    return decode_snapshot(content, path)


def encode_snapshot(snapshot: Snapshot) -> bytes:
    return msgspec.json.encode(_Packer().document(snapshot), order="deterministic")


def decode_snapshot(content: bytes, path: "StrPath | None" = None) -> Snapshot:
    try:
        with no_garbage_collection():
            return _unpack(_decode(content, path))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"the snapshot is damaged or was edited wrongly: {error}", path) from None


def stored_cluster(described: cluster.Cluster, time: int = 0) -> schema.Cluster:
    """A zone that has no name is stored as its offset at `time`."""
    record = _stored(replace(described, timezone=None), schema.Cluster)
    record.timezone = _zone_name(described.timezone, time)
    return record


def restored_cluster(record: schema.Cluster) -> cluster.Cluster:
    described: cluster.Cluster = _restored(msgspec.structs.replace(record, timezone=None))
    _refuse_twins(described)
    if record.timezone is None:
        return described
    from slotwise.common.zones import parse_zone

    return replace(described, timezone=parse_zone(record.timezone))


def _is_json(source: "Source") -> bool:
    return source.head.lstrip().startswith(b"{")


def _decode(content: bytes, path: "StrPath | None") -> schema.Document:
    label = msgspec.json.decode(content, type=_Label)
    if label.format != FORMAT:
        raise InputError("this is JSON, but not a snapshot that `slotwise snapshot` saved", path)
    if isinstance(label.version, int) and label.version > VERSION:
        problem = f"the snapshot has format version {label.version}, and this Slotwise reads up to {VERSION}"
        raise InputError(f"{problem}; upgrade Slotwise to open it", path)
    if label.version != VERSION:
        raise ValueError(f"{label.version!r} is not a format version")
    return msgspec.json.decode(content, type=schema.Document)


class _Table(Generic[T]):
    """Things that jobs share, each with its place."""

    def __init__(self) -> None:
        self.items: list[T] = []
        self._places: dict[int, int] = {}

    def place(self, item: T) -> int:
        place = self._places.setdefault(id(item), len(self.items))
        if place == len(self.items):
            self.items.append(item)
        return place


class _Packer:
    def __init__(self) -> None:
        self._owners: dict[Owner, int] = {}
        self._filters, self._scopes = _Table[NodeFilter](), _Table[Scope]()
        self._shapes = _Table[list[Shape]]()

    def document(self, snapshot: Snapshot) -> schema.Document:
        bare = replace(snapshot, cluster=cluster.Cluster(()), running=[], waiting=[], ended=[])
        record = _stored(bare, schema.Snapshot)
        record.cluster = stored_cluster(snapshot.cluster, snapshot.time)
        record.ended = list(snapshot.ended)
        record.running = self._jobs(snapshot.running, schema.RunningJob)
        record.waiting = self._jobs(snapshot.waiting, schema.WaitingJob)
        for stored, waiting in zip(record.waiting, snapshot.waiting, strict=True):
            stored.shapes = self._shapes.place(waiting.shapes)
        shapes = [[self._shape(shape) for shape in each] for each in self._shapes.items]
        owners = _stored(list(self._owners), list[schema.Owner])
        filters = _stored(self._filters.items, list[schema.NodeFilter])
        scopes = _stored(self._scopes.items, list[schema.Scope])
        return schema.Document(FORMAT, VERSION, record, owners, filters, scopes, shapes)

    def _jobs(self, jobs: list[RunningJob] | list[WaitingJob], kind: type[schema.Record]) -> list[Any]:
        fields = attrgetter(*kind.__struct_fields__)
        records: list[Any] = [kind(*fields(each)) for each in jobs]
        for record in records:
            record.owner = self._owners.setdefault(record.owner, len(self._owners))
        return records

    def _shape(self, shape: Shape) -> schema.Shape:
        groups = [
            schema.TaskGroup(each.tasks, each.per_task, each.tasks_per_node, self._filters.place(each.nodes))
            for each in shape.groups
        ]
        return schema.Shape(groups, shape.limit, self._scopes.place(shape.scope))


def _stored(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, from_attributes=True)
    except msgspec.ValidationError as error:
        raise InputError(f"the snapshot cannot be saved: {error}") from None


def _zone_name(zone: tzinfo | None, time: int) -> str | None:
    """Its name in the tz database, or else its offset at the time."""
    if zone is None:
        return None
    return getattr(zone, "key", None) or datetime.fromtimestamp(time, zone).isoformat()[19:25]


def _unpack(document: schema.Document) -> Snapshot:
    record = document.snapshot
    running: list[Any] = record.running  # their places are about to become what they refer to
    waiting: list[Any] = record.waiting
    described = restored_cluster(record.cluster)
    snapshot: Snapshot = _restored(
        msgspec.structs.replace(record, running=[], waiting=[], ended=[], cluster=described)
    )
    snapshot.ended = list(map(EndedJob._make, record.ended))
    owners, filters, scopes = map(_restored, (document.owners, document.filters, document.scopes))
    try:
        shapes = [[_shape(shape, filters, scopes) for shape in each] for each in document.shapes]
        for stored in waiting:
            stored.shapes = shapes[stored.shapes]
        for stored in (*running, *waiting):
            stored.owner = owners[stored.owner]
    except IndexError:
        raise ValueError("a job refers to an owner, shape, filter or scope that is not there") from None
    snapshot.running = [RunningJob(*astuple(each)) for each in running]
    snapshot.waiting = [WaitingJob(*astuple(each)) for each in waiting]
    for each in snapshot.waiting:
        if each.state == "dependent" and not each.after:
            _add_dependencies(each)
    return snapshot


def _add_dependencies(job: WaitingJob) -> None:
    """A file may have them only in the job's reason: as Slurm's `afterok:3`, or as `after job 3, 4`."""
    own = re.match(r"after job ([\d, ]+)", job.reason)
    if not job.reason.endswith(" more"):
        job.after = tuple(re.findall(r"\d+", own[1]) if own else re.findall(r"(?<=:)\d+", job.reason))
    job.never_eligible = job.never_eligible or "NeverSatisfied" in job.reason


def _shape(shape: schema.Shape, filters: list[NodeFilter], scopes: list[Scope]) -> Shape:
    groups = [TaskGroup(g.tasks, g.per_task, g.tasks_per_node, filters[g.nodes]) for g in shape.groups]
    if not all(group.per_task.get(CPUS) for group in groups):
        raise ValueError("a job's tasks ask for no cpus")
    return Shape(groups, shape.limit, scopes[shape.scope])


def _restored(value: Any) -> Any:
    """With every record in it turned into its namesake."""
    kind = type(value)
    if kind in _NAMESAKES:
        return _NAMESAKES[kind](*map(_restored, astuple(value)))
    if kind is dict:
        return {key: _restored(each) for key, each in value.items()}
    return kind(map(_restored, value)) if kind is tuple or kind is list else value


def _refuse_twins(described: cluster.Cluster) -> None:
    for name, count in Counter(node.name for node in described.nodes).most_common(1):
        if count > 1:
            raise ValueError(f"{count} nodes are named {name}")
