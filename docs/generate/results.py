"""The types of results: the keys of their JSON, and the attributes that only Python has."""

import ast
import re
from collections.abc import Iterator
from typing import Final

from .fields import field_table, type_words
from .markdown import anchor, code, paragraphs
from .source import Definition, definition, filled, find, required

RESULTS: Final = {
    "Replay, stats and convert": """
        report.results.Result report.results.Measured simulator.statistics.Summary report.results.Replay
        simulator.trust.Trust simulator.trust.Waits simulator.statistics.LostWork formats.history.Skipped
        formats.config_files.Ignored report.stats.Stats simulator.period_usage.PeriodUsage
        simulator.waste.Waste simulator.waste.Unused simulator.mending.Mending simulator.statistics.Profile
        simulator.fairness.Fairness simulator.fairness.SmallGroups simulator.fairness.Side
        report.results.Conversion report.results.Exported""",
    "Explain, compare, plan and tune": """
        report.explanation.Explanation report.results.LearnedRules inputs.learned.Rule inputs.learned.Tally
        report.comparison.Comparison report.comparison.Scenario simulator.significance.Change
        simulator.dominant_users.DominantUser report.comparison.Unmatched inputs.long_jobs.Clipped
        simulator.costs.RunningCost report.plan.Plan report.plan.Option report.tuning.Tuning
        simulator.search.Split report.tuning.Trial""",
    "Showbf, when and why": """
        advice.showbf.Backfill advice.windows.Window advice.node_offers.NodeOffer advice.node_offers.FreeStep
        advice.when.Advice advice.when.When advice.why.Why advice.reasons.Reason advice.changes.Change""",
    "The queue": """
        queue.requests.Job queue.requests.Attempt queue.requests.Listing queue.requests.Changed
        queue.requests.Server api.slurm_commands.SlurmCommands""",
    "Pilots": """
        pilots.status.PilotsStatus pilots.status.SiteStatus pilots.status.PilotStatus pilots.status.Demand
        queue.requests.TaskDemand pilots.status.Usage common.batch_system.Size pilots.status.Checked
        pilots.status.Stopped pilots.simulation.PilotSimulation pilots.simulation.trial.Campaign
        pilots.simulation.SimulatedSite pilots.simulation.trial.Outcome
        pilots.simulation.trial.SiteOutcome""",
    "Configs and GLUE": "inputs.slots.Slots inputs.classes.Classes infoprovider.Glue",
}
_NAMESAKES: Final = {
    "simulator.significance.Change": "Change in a figure",
    "advice.changes.Change": "Change to a job",
}
_TITLES: Final = {
    path: _NAMESAKES.get(path, path.rpartition(".")[2])
    for paths in RESULTS.values()
    for path in paths.split()
}
LINKS: Final = {path: f"[{title}](json.md{anchor(title)})" for path, title in _TITLES.items()}
_OWNERS: Final = {"server": "queue.client.session.ServerControl", "pilots": "api.pilots.Pilots"}
_ALL_FIELDS: Final = re.compile(r"asdict\(self\)|self\._asdict\(\)|vars\(self\)")
_LISTED_KEYS: Final = re.compile(r"^- ((?:`\w+`(?:, )?)+): (.*(?:\n  .*)*)", re.M)


def link_to_result(call: str) -> str:
    """What the function or method of a command's name returns."""
    *_, group, name = call.replace("-", "_").split()
    methods = definition(_OWNERS.get(group, "api.queue.Queue")).members()
    found = methods.get(name) if group in _OWNERS else find("", name) or methods.get(name)
    return type_words(found.annotation, found.module, LINKS | {"None": ""}) if found else ""


def json_types() -> str:
    return paragraphs(
        *(paragraphs(f"## {title}", *map(_json_type, paths.split())) for title, paths in RESULTS.items())
    )


def _json_type(path: str) -> str:
    result = definition(path)
    members, listed = result.members(), _listed_keys(result)
    rows = []
    for key in _attribute_keys(result):
        if key not in listed:
            member = members.get(key)
            words = LINKS | {"None": "null", "class": "object", "dict": "object"}
            kind = type_words(member.annotation, member.module, words) if member else ""
            rows.append((f"`{key}`", kind, required(member and member.doc, f"{path}.{key}")))
    rows += [(code(keys), "", meaning) for keys, meaning in _lists_of(result)]
    bases = [f"It also has the keys of {LINKS[base.path]}." for base in result.bases() if base.path in LINKS]
    remarks = _LISTED_KEYS.sub("", _doc_of_to_dict(result)).partition("\n\n")[2]
    keys = field_table(["Key", "Type", "Meaning"], rows)
    text = paragraphs(f"### {_TITLES[path]}", result.described(), " ".join([*bases, remarks.strip()]), keys)
    return re.sub(r"\bNone\b", "null", re.sub(r"(?<=[.|] )None\b", "Null", text)).replace("(json.md#", "(#")


def python_attributes() -> str:
    return paragraphs(*map(_python_attributes, _TITLES))


def _python_attributes(path: str) -> str:
    """The fields that JSON lacks or has in another form, and the members that the docstring names."""
    result = definition(path)
    listed = _listed_keys(result)
    same = set(_attribute_keys(result)) - listed
    members = [
        each
        for name, each in result.own_members().items()
        if name not in same
        and name != "to_dict"
        and (each.is_field or name in listed or f"`{name}`" in result.doc)
    ]
    return paragraphs(f"### {_TITLES[path]}", attribute_table(members)) if members else ""


def attribute_table(members: list[Definition]) -> str:
    words = LINKS | {"pl.DataFrame": "frame", "History": "[History](#history)"}
    rows = [
        (f"`{each.name}`", type_words(each.annotation, each.module, words), each.described())
        for each in members
    ]
    return field_table(["Attribute", "Type", "Meaning"], rows)


def _attribute_keys(result: Definition) -> list[str]:
    """The keys that `to_dict` writes out, and the fields if it takes them all or does not exist."""
    members = result.own_members()
    to_dict = members.get("to_dict")
    has_all = not to_dict or _ALL_FIELDS.search(ast.unparse(to_dict.node))
    fields = [name for name, each in members.items() if has_all and each.is_field]
    returned = [each for each in ast.walk(to_dict.node) if isinstance(each, ast.Return)] if to_dict else []
    return list(dict.fromkeys([*fields, *(key for each in returned for key in _written_keys(each))]))


def _written_keys(node: ast.AST) -> Iterator[str]:
    """Of the outermost dicts."""
    match node:
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                yield from _written_keys(value) if key is None else [ast.literal_eval(key)]
        case ast.DictComp(generators=[ast.comprehension(iter=ast.Tuple() as names)]):
            yield from ast.literal_eval(names)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _written_keys(child)


def _doc_of_to_dict(result: Definition) -> str:
    to_dict = result.own_members().get("to_dict")
    return filled(to_dict.written, result.module) if to_dict else ""


def _lists_of(result: Definition) -> list[tuple[list[str], str]]:
    found = _LISTED_KEYS.findall(_doc_of_to_dict(result))
    return [(re.findall(r"\w+", keys), meaning) for keys, meaning in found]


def _listed_keys(result: Definition) -> set[str]:
    return {key for keys, _ in _lists_of(result) for key in keys}
