"""Classes in slotwise.toml, and the layers of `--classes` and `--set`."""

import re
from pathlib import Path

import pytest

from slotwise import InputError
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.model.classes import JobClass, NodePool, Sharing

NODES = '[nodes.cpu]\ncount = 2\ncpus = 4\nmemory = "8G"\n[nodes.gpu]\ncpus = 4\ngpus = 1\n'
NORMAL = '[classes.normal]\npolicy = "fair-share"\n'
DUCC = """\
Nodepool top { }
Class normal { policy = FAIR_SHARE; nodepool = top; default = true; cap = 2 }
Class high normal { }
User ann { max-allotment = 3 }
"""
EVERY_NODE = frozenset({"cpu1", "cpu2", "gpu"})


@pytest.fixture
def read(tmp_path):
    (tmp_path / "ducc.classes").write_text(DUCC)

    def sharing(text, overrides={}, classes=None):  # noqa: B006
        path = tmp_path / "slotwise.toml"
        path.write_text(text)
        return read_cluster_file(path, overrides, classes and tmp_path / classes).cluster(8).sharing

    return sharing


def test_a_file_without_classes_shares_nothing(read):
    assert read(NODES) == Sharing()


def test_both_forms_come_to_the_same(read):
    toml = """
        allotments.ann = "3G"
        [nodepools.top]
        [classes]
        normal = { policy = "FAIR_SHARE", nodepool = "top", default = true, cap = 2 }
        high = { parent = "normal" }
    """
    assert read(toml + NODES) == read('classes = "ducc.classes"\n' + NODES)


def test_the_example_in_the_manual(read):
    manual = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    manual = manual.partition("## `[classes.NAME]`")[2]
    sharing = read(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[0])
    assert {pool.name: len(pool.nodes) for pool in sharing.pools} == {"main": 100, "gpu": 8}
    assert sharing.classes[1] == JobClass("high", weight=200, nodepool="main", cap_share=0.5)
    assert sharing.classes[-1] == JobClass("whole", "RESERVE", 1, max_processes=4)
    assert (sharing.allotments, sharing.memory_quantum) == ({"*": 512 * 1024, "ann": 2 << 20}, 1024)


def test_a_pool_that_lists_nodes_gets_no_others(read):
    sharing = read(NODES + NORMAL + '[nodepools.cards]\nnodes = "gpu"')
    assert sharing.pools == (NodePool("cards", frozenset({"gpu"})),)


def test_the_site_gives_a_ducc_file_its_quantum_and_allotment(read):
    sharing = read('classes = "ducc.classes"\nmemory_quantum = "4G"\nallotment = "1G"\n' + NODES)
    assert (sharing.memory_quantum, sharing.allotments) == (4096, {"*": 1024, "ann": 3072})
    assert (sharing.classes[0].cap, sharing.pools[0].nodes) == ({"memory": 8192}, EVERY_NODE)


def test_overrides_reach_a_ducc_file_and_are_inherited(read):
    overrides = {"classes.normal.priority": "4", "classes.high.weight": "300", "classes.high.cap.gpus": "1"}
    _, high = read('classes = "ducc.classes"\n' + NODES, overrides).classes
    assert (high.priority, high.weight, high.cap) == (4, 300, {"gpus": 1})


@pytest.mark.parametrize("file", ["ducc.classes", "other.toml"])
def test_the_classes_file_replaces_classes_but_keeps_site_values(read, tmp_path, file):
    (tmp_path / "other.toml").write_text('classes = "ducc.classes"')
    sharing = read('memory_quantum = "2G"\n[classes.own]\npolicy = "reserve"\n' + NODES, classes=file)
    assert ([each.name for each in sharing.classes], sharing.memory_quantum) == (["normal", "high"], 2048)


def test_a_classes_file_must_define_classes(read, tmp_path):
    (tmp_path / "other.toml").write_text("[clases.normal]")
    with pytest.raises(InputError, match="defines no classes"):
        read(NODES, classes="other.toml")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("[classes.a]\nweight = 5", 1, "policy is missing"),
        ('[classes.a]\npolicy = "fair"', 2, "unknown"),
        ('[classes.a]\nparent = "a"', 2, "cycle"),
        ('[classes.a]\npolicy = "reserve"\nweight = 5', 3, "only for FAIR_SHARE"),
        (NORMAL + 'nodepool = "x"', 3, "no nodepool x"),
        (NORMAL + "cap = { cpu = 4 }", 3, "did you mean cpus"),
        (NORMAL + "cap = { cpus = 1.5 }", 3, "whole number"),
        (NORMAL + "wait = 4", 3, "no such key"),
        ('[nodepools.a]\nnodes = "cpu9"', 2, "no node or group cpu9"),
        ('[nodepools.a]\nnodes = "cpu"\n[nodepools.b]\nnodes = "cpu2"', 4, "cpu2 is already in nodepool a"),
        ("classes = 4", 1, "expected a table"),
    ],
)
def test_faults_are_refused_with_their_line(read, text, line, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(f"{text}\n{NODES}")
    assert refusal.value.line == line


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("classes.hihg.weight", "3", "did you mean high"), ("classes.high.debug", "x", "no usable class x")],
)
def test_a_bad_override_is_blamed(read, key, value, cause):
    with pytest.raises(InputError, match=f"^--set classes.*{cause}"):
        read(NODES, {key: value}, "ducc.classes")
