"""Makes an export shareable. Each name gets one pseudonym for all the files, so that it replays as before.

Of the configuration, only what a replay reads is kept. Addresses, paths, reasons and comments are dropped.
"""

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Final

import msgspec
import polars as pl

from slotwise.common.quantities import WEEK
from slotwise.formats.anonymizing import FIRST_WEEK, Pseudonyms, by_value
from slotwise.formats.host_columns import fold_hosts
from slotwise.model.slurm import ROOT, USUAL_QOS
from slotwise.slurm.conf.cluster_lines import natural_order
from slotwise.slurm.conf.ignored import MODELLED, explain
from slotwise.slurm.conf.text import logical_lines, parse_conf
from slotwise.slurm.export import CONFIG, Export
from slotwise.slurm.policy import VERSION
from slotwise.slurm.settings import Setting, Statement, statement
from slotwise.slurm.syntax import hosts
from slotwise.slurm.vocabulary import LINES

HIDDEN: Final = "hidden"
_KINDS: Final = {
    "user": ("user",),
    "group": ("group", "allowgroups"),
    "account": ("account", "parentname", "parname", "allowaccounts", "denyaccounts"),
    "qos": ("qos", "defqos", "allowqos", "denyqos", "preempt"),
    "partition": ("partition", "partitionname", "alternate", "suspendexcparts"),
    "reservation": ("reservation",),
    "cluster": ("cluster", "clustername"),
    "feature": ("features",),
    "switch": ("switchname",),
}
"""By kind of name, the keys and headings whose values are lists of such names."""
_KIND_OF_NAME: Final = {"qos.txt": "qos", "reservations.txt": "reservation"}
_HOSTS: Final = ("nodename", "nodenames", "nodes", "nodelist", "clusternodes", "suspendexcnodes")
_TIMES: Final = ("submit", "eligible", "start", "end", "timestart", "timeend")
_MEANINGFUL: Final = {("account", ROOT), ("user", ROOT), ("qos", USUAL_QOS)}
_KEPT: Final = {key.lower() for key in (*MODELLED, *LINES, VERSION)}


def anonymized_export(export: Export, keep: Collection[str]) -> Export:
    shift = 0 if "dates" in keep else max(0, (export.manifest.since - FIRST_WEEK) // WEEK * WEEK)
    config = list(parse_conf(export.files[CONFIG], CONFIG).statements()) if CONFIG in export.files else []
    nodes = [line[0].value for line in config if line[0].key == "NodeName"]
    renamer = _Renamer(keep, shift, nodes)
    files = {name: renamer.table(name, text) for name, text in export.files.items() if name.endswith(".txt")}
    if config:
        files[CONFIG] = "".join(map(renamer.conf_line, config))
    if topology := export.files.get("topology.conf"):
        files["topology.conf"] = "".join(renamer.line(statement(line)) for _, line in logical_lines(topology))
    rows = pl.DataFrame([by_value(each, renamer.rule(each.name)) for each in export.rows.drop("JobID")])
    manifest = msgspec.structs.replace(
        export.manifest,
        since=export.manifest.since - shift,
        until=export.manifest.until - shift,
        timezone=export.manifest.timezone if "dates" in keep else "",
    )
    return Export(manifest, rows.insert_column(0, _renumbered(export.rows["JobID"])), files)


def _renumbered(ids: pl.Series) -> pl.Series:
    """From 1 on. The parts of a heterogeneous job count from its id, so the gaps stay."""
    number = ids.str.extract(r"^(\d+)").cast(pl.Int64)
    return (number - number.min() + 1).cast(pl.String) + ids.str.replace(r"^\d+", "") if len(ids) else ids


class _Renamer:
    """The rule for the value of each key or heading."""

    def __init__(self, keep: Collection[str], shift: int, nodes: list[str]) -> None:
        self._names, self._shift, self._keeps_hosts = Pseudonyms(keep), shift, "host" in keep
        self._numbers = {name: n for n, name in enumerate(sorted(nodes, key=natural_order), 1)}
        self._rules: dict[str, Callable[[str], str]] = {
            **{key: partial(self._listed, kind) for kind, keys in _KINDS.items() for key in keys},
            **dict.fromkeys(_HOSTS, self._hosts),
            **dict.fromkeys(_TIMES, self._time),
            **dict.fromkeys(("suspendprogram", "resumeprogram"), lambda text: text and HIDDEN),
            "switches": lambda text: self._listed("switch", ",".join(hosts(text))),
            "constraints": partial(
                re.sub, r"(?<![*\w])[\w.=:+-]+", lambda m: self._names.of("feature", m[0])
            ),
            "licenses": partial(re.sub, r"(?:^|(?<=[,|;]))[^,|;:*]+", lambda m: self._license(m[0])),
            "state": partial(re.sub, r" by -?\d+", ""),
        }

    def rule(self, key: str) -> Callable[[str], str]:
        """What has no rule of its own is a number, a word of Slurm's, or a list of TRES."""
        return self._rules.get(re.sub(r"\s", "", key.lower()), self._tres)

    def table(self, name: str, text: str) -> str:
        header, *rows = (line.split("|") for line in text.splitlines())
        rules = [self.rule(_KIND_OF_NAME[name] if each == "Name" else each) for each in header]
        renamed = ([rule(cell) for rule, cell in zip(rules, row, strict=False)] for row in rows)
        return "".join("|".join(row) + "\n" for row in (header, *renamed))

    def conf_line(self, settings: Statement) -> str:
        """A setting that is ignored and could matter stays without its value, so that a replay names it."""
        kept = []
        for each in settings:
            if each.key.lower() in _KEPT and each.value:
                kept.append(each)
            elif each.value and explain(each)[1]:
                kept.append(Setting(each.key, HIDDEN))
            elif life := each.key == "AuthInfo" and re.search(r"cred_expire=\d+", each.value):
                kept.append(Setting(each.key, life[0]))
        return self.line(kept) if kept else ""

    def line(self, settings: Statement) -> str:
        values = ((each.key, self.rule(each.key)(each.value)) for each in settings)
        return " ".join(f'{key}="{text}"' if " " in text else f"{key}={text}" for key, text in values) + "\n"

    def _listed(self, kind: str, text: str) -> str:
        names = (each.strip() for each in text.split(","))
        stays = ("", "ALL", "(null)")
        return ",".join(n if n in stays or (kind, n) in _MEANINGFUL else self._name(kind, n) for n in names)

    def _name(self, kind: str, name: str) -> str:
        """The database keeps these in lower case, however slurm.conf spells them."""
        return self._names.of(kind, name.lower() if kind in ("account", "qos", "cluster") else name)

    def _hosts(self, text: str) -> str:
        """They keep their order, since Slurm takes neighbours together."""
        if self._keeps_hosts or text in ("", "ALL", "None assigned", "(null)"):
            return text
        if ":" in text:  # SuspendExcNodes
            parts = re.split(r"(:\d+,?)", text)
            return "".join(each if each.startswith(":") else self._hosts(each) for each in parts)
        numbers = (self._numbers.setdefault(name, len(self._numbers) + 1) for name in hosts(text))
        return fold_hosts([f"node{number:06}" for number in sorted(numbers)])

    def _time(self, text: str) -> str:
        return str(max(1, int(text) - self._shift)) if text.isdecimal() and int(text) else text

    def _license(self, name: str) -> str:
        return name if name == "(null)" else self._names.of("resource", name.lower())

    def _tres(self, text: str) -> str:
        return re.sub(r"(?i)(?<=license/)[^=,]+", lambda found: self._license(found[0]), text)
