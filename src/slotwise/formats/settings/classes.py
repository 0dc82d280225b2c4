"""`[classes.NAME]`, `[nodepools.NAME]`, allotments and the memory quantum, or `classes = "ducc.classes"`.

They come in layers, each laid over the last: the cluster file, the file of `--classes`, and `--set`.
A layer that names a file of classes drops the classes and pools before it, but not the site's values.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Final, NamedTuple, NoReturn

import msgspec

from slotwise.common.files import StrPath
from slotwise.common.quantities import by_resource_name, parse_size
from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.formats.ducc.draft import PRIORITIES, Draft, Percent, Stanza, bind, resolve, unknown
from slotwise.formats.ducc.grammar import UNLIMITED, is_toml, parse_cap, read_text
from slotwise.formats.ducc.reader import read_ducc
from slotwise.formats.settings.document import (
    Amount,
    Document,
    HostList,
    Key,
    Names,
    SettingError,
    Size,
    choose,
    decode,
    stated,
)
from slotwise.formats.settings.nodes import Inventory
from slotwise.model.classes import ANYONE, Sharing
from slotwise.model.priority import JOBS, NODES
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, SIZES

_CAPPED: Final = (CPUS, GPUS, *SIZES, NODES, JOBS)


def _policy(value: object) -> str:
    return choose(value, map(str.lower, PRIORITIES)).upper()


def _cap(value: object) -> int | Percent | dict[str, int]:
    if not isinstance(value, dict):
        return parse_cap(str(value))
    amounts = {name: _capped_amount(name, str(amount)) for name, amount in by_resource_name(value).items()}
    return {name: amount for name, amount in amounts.items() if amount}


def _capped_amount(name: str, text: str) -> int:
    if name in SIZES:
        return parse_size(text)
    if not (text.isdecimal() and int(text) <= LARGEST_AMOUNT):
        raise ValueError(f"expected a whole number of {name}, not {text!r}")
    return int(text)


Rank = Annotated[int, msgspec.Meta(ge=-UNLIMITED, le=UNLIMITED)]


class ClassTable(msgspec.Struct, frozen=True):
    """How some jobs share the cluster. A key of another policy is an error, even when it is inherited.

    `--classes FILE` replaces the cluster file's classes and pools, and keeps its allotments and quantum.
    `--set` applies before inheritance, and works on a `ducc.classes` too. With `--procs`, pools are left out
    and a reserve class works as a fixed-share one. The classes may list {formats.ducc.draft.MOST_USERS} users
    in all.

    ```toml
    memory_quantum = "1G"
    allotment = "512G"
    allotments.ann = "2T"

    [nodes]
    cpu = { count = 100, cpus = 64, memory = "256G" }
    gpu = { names = "g[1-8]", cpus = 32, memory = "512G", gpus = 4 }

    [nodepools]
    main = {}
    gpu = { parent = "main", nodes = "gpu" }

    [classes]
    normal = { policy = "fair-share", nodepool = "main", default = true }
    high = { parent = "normal", weight = 200, cap = "50%" }
    training = { parent = "normal", nodepool = "gpu", users = ["ann", "bob"], cap = { gpus = 16 } }
    whole = { policy = "reserve", max_machines = 4 }
    ```
    """

    policy: Annotated[str, _policy] | None = None
    """`fair-share`, `fixed-share` or `reserve`, which every class needs. Only fair-share work is preempted.
    """
    parent: str | None = None
    """A class from which it inherits every key but `abstract` and `default`."""
    abstract: bool | None = None
    """It is only a template for other classes."""
    default: bool | None = None
    """It is its policy's default. A job with no known class gets the default fair-share one, if there is one.
    """
    priority: Rank | None = None
    """Its tier. Lower ones are served first. The default is 10, 5 or 1, in the order of the policies above.
    """
    weight: Annotated[int, msgspec.Meta(ge=0, le=UNLIMITED)] | None = None
    """For fair share: its share within the tier, which is 100 by default."""
    nodepool: str | None = None
    """Where it runs. The default is the whole cluster."""
    debug: str | None = None
    """For fair share: the class to which `--debug` moves a job."""
    users: Names | None = None
    """Who may use it. The default is everyone."""
    max_processes: Amount | None = None
    """For fair and fixed share: the most processes that one job holds at a time."""
    max_machines: Amount | None = None
    """For reserve: the most machines that one job holds."""
    cap: Annotated[object, _cap] | None = None
    """The most that the class holds: a percentage of its pool, a table of resources, `nodes` or `jobs`, or a
    count. That counts machines in a reserve class, and otherwise memory quanta, or GB without a quantum.
    """
    exact_size: bool | None = None
    """For reserve: only machines with just the memory that was asked for."""


class NodePoolTable(msgspec.Struct, frozen=True):
    """The nodes on which some classes run. A node is in one pool at most."""

    nodes: HostList | None = None
    """Groups and hosts. The first top-level pool without this key takes the rest."""
    parent: str | None = None
    """Makes it a subpool of that one."""
    search_order: Rank | None = None
    """Work spills into subpools with lower numbers first. The default is 100."""
    memory_quantum: Size | None = None
    """In a top-level pool: the quantum for it and its subpools, in place of the site's."""


class _Layer(msgspec.Struct, frozen=True):
    classes: dict[str, ClassTable] = {}
    nodepools: dict[str, NodePoolTable] = {}
    allotment: Size | None = None
    allotments: dict[str, Size] = {}
    memory_quantum: Size | None = None


class _Setting(NamedTuple):
    """A key of slotwise.toml, as a stanza's Origin."""

    document: Document
    key: Key

    def refuse(self, problem: str, error: type[InputError] = InputError) -> NoReturn:
        with self.document.locating_errors():
            raise SettingError(self.key, problem)


class ClassSettings(NamedTuple):
    draft: Draft
    written: Sharing
    """Resolved, but not yet fitted to the cluster."""
    sharing: Sharing
    notices: tuple[str, ...]


def read_classes(
    document: Document,
    path: StrPath | None,
    classes: StrPath | None,
    overrides: Mapping[str, str],
    inventory: Inventory,
) -> ClassSettings:
    """`document` is the cluster file at `path`, and `overrides` are those that concern classes."""
    layers = _Layers()
    dotted = {key: text for key, text in overrides.items() if key != "classes"}
    classes = overrides.get("classes", classes)
    layers.add(document, Path(path or "").parent, only_site_values=classes is not None)
    if classes is not None:
        layers.add_file(Path(classes))
    typed = Document()
    typed.override(dotted)
    layers.add(typed, Path())
    draft, written = layers.draft, resolve(layers.draft)
    _select_nodes(draft, inventory)
    _check_capped_resources(draft, inventory)
    sharing, notices = bind(written, draft, inventory.nodes)
    return ClassSettings(draft, written, sharing, (*draft.notices, *notices))


class _Layers:
    def __init__(self) -> None:
        self.draft = Draft()

    def add_file(self, path: Path) -> None:
        text = read_text(path)
        if not is_toml(text):
            self._add_ducc(text, path)
            return
        self.add(Document(text, str(path)), path.parent)
        if not self.draft.classes:
            raise InputError('it defines no classes; write [classes.NAME] or classes = "FILE"', path)

    def add(self, document: Document, folder: Path, only_site_values: bool = False) -> None:
        tables = {key.lower().replace("-", "_"): value for key, value in document.tables.items()}
        wanted = set(_Layer.__struct_fields__) - ({"classes", "nodepools"} if only_site_values else set())
        tables = {key: value for key, value in tables.items() if key in wanted}
        if isinstance(tables.get("classes"), str):
            path = folder / tables.pop("classes")
            self._add_ducc(read_text(path), path)
        with document.locating_errors():
            layer = decode(_Layer, tables)
        _lay_over(self.draft.classes, layer.classes, _Setting(document, ("classes",)), ("policy", "parent"))
        _lay_over(self.draft.pools, layer.nodepools, _Setting(document, ("nodepools",)), ("nodes", "parent"))
        if layer.allotment is not None:
            self.draft.allotments[ANYONE] = layer.allotment
        self.draft.allotments |= layer.allotments
        if layer.memory_quantum is not None:
            self.draft.memory_quantum = layer.memory_quantum

    def _add_ducc(self, text: str, path: Path) -> None:
        site, self.draft = self.draft, read_ducc(text, path)
        self.draft.allotments |= site.allotments
        self.draft.memory_quantum = site.memory_quantum


def _lay_over(
    stanzas: dict[str, Stanza], tables: Mapping[str, msgspec.Struct], at: _Setting, defining_keys: Key
) -> None:
    """An override may add a class or pool, but without one of the `defining_keys` it is a misspelt name."""
    for name, table in tables.items():
        place = at._replace(key=(*at.key, name))
        values = stated(table)
        if not name.strip():
            place.refuse("the name is empty")
        is_overridden = any(key[: len(place.key)] == place.key for key in at.document.overridden)
        if name not in stanzas and is_overridden and values.keys().isdisjoint(defining_keys):
            place.refuse(f"it is not defined; {suggestion(name, stanzas)}")
        stanza = stanzas.setdefault(name, Stanza(name, place))
        for key, value in values.items():
            stanza.set(key, value, place._replace(key=(*place.key, key)))


def _select_nodes(draft: Draft, inventory: Inventory) -> None:
    for pool in draft.pools.values():
        if "nodes" in pool.values and inventory.nodes:
            try:
                pool.values["selected"] = inventory.select(pool.values["nodes"])
            except SettingError as error:
                pool.places["nodes"].refuse(error.problem)


def _check_capped_resources(draft: Draft, inventory: Inventory) -> None:
    """A cap on a misspelt resource would hold nothing back."""
    capped = [stanza for stanza in draft.classes.values() if isinstance(stanza.values.get("cap"), dict)]
    known = {*_CAPPED, *(name for node in inventory.nodes.values() for name in node.resources)}
    for stanza in capped:
        for name in stanza.values["cap"].keys() - known:
            stanza.places["cap"].refuse(unknown("resource", name, sorted(known)))
