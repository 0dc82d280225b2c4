import subprocess

import pytest

DUCC = """\
Nodepool top { share-quantum = 4 }
Nodepool gpu { parent = top; nodefile = gpu.nodes }
Class base { policy = FAIR_SHARE; nodepool = top; abstract = true; use-prediction = false }
Class normal base { default = true }
Class cards base { nodepool = gpu; weight = 7; cap = 50%; users = ann, \x1b[2J }
User ann { max-allotment = 100 }
"""
REPORT = """\
ducc.classes: 2 classes, in DUCC's grammar of 3.0

Nodepool top: every node that no pool lists, memory quantum 4 GB
  class   policy      priority  weight
  normal  FAIR_SHARE        10     100  default

Nodepool top > gpu: 1 listed host, memory quantum 4 GB
  class  policy      priority  weight
  cards  FAIR_SHARE        10       7  cap 50%; only \\x1b[2J, ann

Allotments, over all classes that are never preempted
  - ann: 100 GB

Keys that have no effect in Slotwise
  - use-prediction, in base
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    site = 'classes = "ducc.classes"\n[nodes.n]\ncount = 3\ncpus = 1\nmemory = "8G"'
    for name, text in {"ducc.classes": DUCC, "ducc.nodes": "", "gpu.nodes": "n2", "site.toml": site}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


def test_the_report(cli):
    assert cli("classes", "ducc.classes").out == REPORT


@pytest.mark.parametrize("arguments", [["site.toml"], ["ducc.classes", "--cluster", "site.toml"]])
def test_json_on_a_cluster(cli, arguments):
    document = cli("classes", *arguments, "--set", "classes.base.priority=3", "--json").json
    pinned = {"policy": "FAIR_SHARE", "priority": 3, "weight": 7, "nodepool": "gpu"}
    assert list(document["classes"]) == ["normal", "cards"]
    assert pinned.items() <= document["classes"]["cards"].items()
    assert [pool["nodes"] for pool in document["nodepools"].values()] == [["n1", "n3"], ["n2"]]


def test_a_missing_file(cli):
    outcome = cli("classes", "nosuch")
    assert (outcome.code, outcome.err) == (2, "slotwise: nosuch: cannot read it: No such file or directory\n")


def test_toml_through_a_pipe(spawn):
    process = spawn("classes", "/dev/stdin", stdin=subprocess.PIPE)
    assert b"1 class, in Slotwise's TOML" in process.communicate(b'classes.a.policy = "reserve"')[0]


@pytest.mark.parametrize("file", ["ducc.classes", "site.toml"])
def test_polars_is_not_imported(spawn, file):
    report, imports = spawn("classes", file, python_flags=["-X", "importtime"]).communicate()
    assert b"2 classes" in report
    assert b"polars" not in imports
