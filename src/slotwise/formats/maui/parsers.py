"""Which parser reads each text field, given the purpose, the cluster and the options."""

from collections.abc import Iterator
from functools import partial

from slotwise.formats.history import Purpose
from slotwise.formats.maui import extensions, values
from slotwise.formats.maui.facts import Facts, Parser, unused
from slotwise.formats.maui.flags import named_in_options, parse_flags
from slotwise.formats.maui.hosts import Hosts
from slotwise.formats.maui.options import MauiOptions
from slotwise.formats.maui.tokens import DEFAULT_CLASS, NONE
from slotwise.model.cluster import Cluster


def field_parsers(purpose: Purpose, cluster: Cluster | None, options: MauiOptions) -> dict[str, Parser]:
    """By field, in an order in which a later field's facts override an earlier one's."""
    hosts = Hosts(cluster, options.default_domain)
    added, removed = named_in_options(options.default_flags), named_in_options(options.ignored_flags)
    parsers: dict[str, Parser] = {
        **_plain_parsers(),
        "tasks requested": partial(values.parse_tasks, hosts),
        "features": partial(values.parse_features, options.speed_feature),
        "flags": partial(parse_flags, added=added, removed=removed),
        "required hosts": hosts.parse,
    }
    ignored = list(_ignored_fields(purpose, options))
    for field in ignored:
        parsers[field] = partial(_ignore, field, parsers[field])
    by_key: dict[str, Parser] = extensions.PARSERS | {
        "HOSTLIST": hosts.parse,
        "PARTITION": partial(extensions.parse_partitions, cluster),
    }
    keys = {"HOSTLIST": "required hosts", "QOS": "QOS", "FLAGS": "flags", "MFEATURE": "features"}
    heeded = {key: parser for key, parser in by_key.items() if keys.get(key) not in ignored}
    return parsers | {"extensions": partial(extensions.parse_extensions, heeded)}


def _plain_parsers() -> dict[str, Parser]:
    names = {"network": "network", "architecture": "arch", "OS": "os", "partition used": "used_partition"}
    sizes = {"node memory": "node_memory_mb", "node disk": "node_disk_mb"}
    sizes |= {f"{size} per task": f"{size}_per_task" for size in ("memory", "disk", "swap")}
    return {
        **{field: partial(values.parse_name, column) for field, column in names.items()},
        **{field: partial(values.parse_size, column) for field, column in sizes.items()},
        "user": partial(_parse_owner, "user", (NONE,)),
        "group": partial(_parse_owner, "group", (NONE,)),
        "account": partial(_parse_owner, "account", (NONE, "0")),
        "memory comparison": partial(values.parse_operator, "memory_operator"),
        "disk comparison": partial(values.parse_operator, "disk_operator"),
        "wallclock limit": values.parse_limits,
        "state": values.parse_state,
        "class": values.parse_class,
        "QOS": values.parse_qos,
        "reservation": values.parse_reservation,
        "resource set": values.parse_set,
    }


def _parse_owner(column: str, nobody: tuple[str, ...], text: str) -> Facts:
    return {} if text.upper() in nobody else {column: text}


def _ignored_fields(purpose: Purpose, options: MauiOptions) -> Iterator[str]:
    """Statistics have no use for required hosts, and always heed flags and features."""
    if options.ignores("class"):
        yield "class"
    if options.ignores("qos"):
        yield "QOS"
    if options.ignores("hostlist") or purpose == "stats":
        yield "required hosts"
    if options.ignores("flags") and purpose != "stats":
        yield "flags"
    if options.ignores("features") and purpose != "stats":
        yield "features"


def _ignore(field: str, parser: Parser, text: str) -> Facts:
    """Read a field as if it were empty, so that default flags still apply. A speed feature still scales."""
    facts = parser(DEFAULT_CLASS if field == "class" else NONE)
    if field == "features":
        facts |= {name: value for name, value in parser(text).items() if name == "speed"}
    return facts if text.upper() in (NONE, "0") else facts | unused(field)
