"""Class files, against what DUCC's parsers of 2013 and 3.0 made of them."""

import json

import pytest

import slotwise
from slotwise import InputError
from slotwise.formats.ducc.reader import read_in
from tests.shared import reference

FOLDER = reference("ducc/cases")
CASES = json.loads((FOLDER / "expected.json").read_text())["cases"]
PARSERS = {"3.0": "release_3.0.0", "2013": "r1521995_2013"}
WRONGLY_ACCEPTED = ("own10", "own14", "own18", "own20")
UNLIMITED = 2**31 - 1


def accepting(name):
    verdicts = {grammar: CASES[name][parser]["result"] for grammar, parser in PARSERS.items()}
    grammars = [grammar for grammar, verdict in verdicts.items() if verdict == "accept"]
    return [] if name.startswith(WRONGLY_ACCEPTED) else grammars


def first(text):
    return text.split()[0]


@pytest.mark.parametrize("grammar", PARSERS)
@pytest.mark.parametrize("name", CASES)
def test_each_grammar_gives_the_verdict_of_its_parser(name, grammar):
    path = FOLDER / name / "ducc.classes"
    if grammar in accepting(name):
        assert read_in(grammar, path.read_text(), path).grammar == grammar
    else:
        with pytest.raises(InputError) as refusal:
            read_in(grammar, path.read_text(), path)
        assert refusal.value.line


@pytest.mark.parametrize("name", [name for name in CASES if accepting(name)])
def test_accepted_files_resolve_alike(name):
    found = slotwise.classes(FOLDER / name / "ducc.classes")
    assert found.grammar == accepting(name)[0]
    expected = CASES[name][PARSERS[found.grammar]]
    classes = {each.name: each for each in found.sharing.classes}
    assert classes.keys() == expected["classes"].keys() | ({"other"} if name.startswith("own08") else set())
    for class_name, keys in expected["classes"].items():
        check_class(classes[class_name], keys)
    assert {pool.name for pool in found.sharing.pools} == expected["nodepools"].keys()
    for pool in found.sharing.pools:
        check_pool(pool, expected["nodepools"][pool.name], found)
    assert found.pool_for_the_rest == expected["default_nodepool"]
    assert found.sharing.allotments == {
        user: int(keys["max-allotment"]) * 1024
        for user, keys in expected["users"].items()
        if "max-allotment" in keys
    }


def check_class(found, keys):
    assert (found.policy, found.nodepool) == (keys["policy"], keys["nodepool"])
    assert (found.priority, found.weight) == (int(keys["priority"]), int(first(keys.get("weight", "100"))))
    assert (found.default, found.debug) == (keys.get("default") == "true", keys.get("debug", ""))
    assert found.users == set(keys.get("users", "").split())
    assert found.max_processes == int(keys.get("max-processes", keys.get("max-machines", 0))) % UNLIMITED
    assert found.cap.get("memory", 0) == int(keys.get("cap", 0)) % UNLIMITED * 1024
    assert found.exact_size == (found.policy == "RESERVE")


def check_pool(pool, keys, found):
    assert (pool.parent, pool.search_order) == (keys.get("parent", ""), int(keys.get("search-order", 100)))
    assert (pool.memory_quantum or 15 * 1024) == int(keys.get("share-quantum", 15)) * 1024
    assert {host.split(".")[0] for host in pool.nodes} == {host.split(".")[0] for host in keys["nodes"]}
    assert found.selectors.get(pool.name) == keys.get("regex")


@pytest.mark.parametrize(
    ("prefix", "cause"),
    {
        "own09": "already the default",
        "own10": "cycle",
        "own11": "only for FAIR_SHARE",
        "own12": "set twice",
        "own14": "not 'heavy'",
        "own17": "only a top-level pool",
        "own18": "node2 is already listed",
        "own20": "closing } is missing",
        "shipped-2013-06-13": "list of properties",
        "upstream-test03": "cycle",
        "upstream-test04": "defined twice",
        "upstream-test05": "no nodepool npBob",
        "upstream-test07": "no nodepool npBob",
        "upstream-test08": "nodefile of its own",
        "upstream-test09": "ends in .CLASS",
        "upstream-test10": "not 'bob'",
        "upstream-test12": "no usable class notaclass",
    }.items(),
)
def test_refusals_name_the_cause(cli, prefix, cause):
    (folder,) = FOLDER.glob(f"{prefix}*")
    outcome = cli("classes", folder / "ducc.classes")
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
