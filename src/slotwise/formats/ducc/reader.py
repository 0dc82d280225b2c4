"""Reads ducc.classes. The file must be wholly valid in one grammar, and 3.0 is tried first."""

from collections.abc import Sequence
from pathlib import Path

from slotwise.errors import InputError
from slotwise.formats.ducc.draft import Draft, Ignored, Stanza, unknown
from slotwise.formats.ducc.grammar import Block, Grammar, parse
from slotwise.formats.ducc.keys import NO_EFFECT, to_stanza
from slotwise.formats.ducc.node_files import add_hosts
from slotwise.formats.ducc.resolver import inherited, resolve
from slotwise.formats.ducc.text import GrammarError
from slotwise.formats.ducc.users import REGISTRY, add_users


def read_ducc(text: str, path: Path) -> Draft:
    try:
        return read_in("3.0", text, path)
    except InputError as new:
        try:
            draft = read_in("2013", text, path)
        except InputError as old:
            raise _more_telling(new, old) from None
        draft.not_newer_because = str(new)
        return draft


def read_in(grammar: Grammar, text: str, path: Path) -> Draft:
    blocks, registry = parse(text, path, grammar), path.with_name(REGISTRY)
    draft = _draft(blocks, grammar)
    if not draft.classes:
        draft.notices.append(f"{path.name} defines no classes.")
    classes = inherited(draft.classes)
    _check_required(draft, classes)
    if grammar == "2013":
        _check_shared_default(classes)
    resolve(draft)
    add_hosts(draft, path.parent)
    if grammar == "3.0":
        _check_tiers(classes)
        _check_every_policy_has_default(classes)
        add_users(draft, blocks, registry)
    elif registry.is_file():
        draft.notices.append(f"{REGISTRY} is not read, since the classes are in the grammar of 2013.")
    return draft


def _more_telling(new: InputError, old: InputError) -> InputError:
    """A fault that only shows the file to be in the other grammar tells less. If both do, it mixes them."""
    if not isinstance(new, GrammarError):
        return new
    if not isinstance(old, GrammarError):
        return old
    where = f"line {old.line}: {old.problem}" if old.path == new.path else str(old)
    return InputError(
        f"{new.problem} (DUCC 3.0). The grammar of 2013 fails too, at {where}", new.path, new.line
    )


def _draft(blocks: Sequence[Block], grammar: Grammar) -> Draft:
    draft = Draft(grammar)
    for block in blocks:
        if block.kind != "User":
            stanzas = draft.classes if block.kind == "Class" else draft.pools
            if block.name in stanzas:
                block.line.refuse("it is defined twice")
            stanzas[block.name] = to_stanza(block)
            draft.ignored += [Ignored(key, block.name) for key in block.pairs if key in NO_EFFECT]
    for stanza in draft.classes.values():
        _adopt_children(stanza, draft)
    return draft


def _adopt_children(parent: Stanza, draft: Draft) -> None:
    """DUCC keeps this key for its own use, but obeys it in a file too."""
    for name in sorted(parent.values.pop("children", ())):
        if name not in draft.classes:
            parent.places["children"].refuse(unknown("class", name, draft.classes))
        if not draft.classes[name].parent:
            draft.classes[name].set("parent", parent.name, parent.places["children"])


def _check_required(draft: Draft, classes: Sequence[Stanza]) -> None:
    for stanza in classes:
        if "nodepool" not in stanza.values:
            stanza.place.refuse("nodepool is missing")
    for pool in list(draft.pools.values())[1:]:
        if "domain" in pool.values:
            pool.places["domain"].refuse("only the first pool may set it")


def _check_shared_default(classes: Sequence[Stanza]) -> None:
    defaults = [
        each for each in classes if each.values.get("default") and each.values["policy"] != "FAIR_SHARE"
    ]
    if len({each.values["policy"] for each in defaults}) > 1:
        problem = f"FIXED_SHARE and RESERVE share one default, and that is {defaults[0].name}"
        defaults[-1].places["default"].refuse(problem, GrammarError)


def _check_tiers(classes: Sequence[Stanza]) -> None:
    tiers: dict[int, Stanza] = {}
    for stanza in classes:
        first = tiers.setdefault(stanza.values["priority"], stanza)
        if first.values["policy"] != stanza.values["policy"]:
            problem = f"{stanza.name} has the priority of {first.name}, but another policy"
            stanza.places["priority"].refuse(problem, GrammarError)


def _check_every_policy_has_default(classes: Sequence[Stanza]) -> None:
    """`default = false` satisfies DUCC, so it passes here too, though it makes no default."""
    served = {stanza.values["policy"] for stanza in classes if "default" in stanza.values}
    for stanza in classes:
        if (policy := stanza.values["policy"]) not in served:
            stanza.place.refuse(f"one {policy} class must have default = true", GrammarError)
