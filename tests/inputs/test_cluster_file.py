import re
import subprocess
import sys
from datetime import datetime

import pytest

from slotwise.common.hostlist import expand_hosts
from slotwise.errors import InputError
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.model.cluster import Node, Partition, pool
from slotwise.model.policy import EVERY_JOB, PRESETS, Policy
from slotwise.model.reservation import Access, Reservation, Weekly
from tests.shared import reference

HOUR = 3600
NODES = """\
[nodes.cpu]
count = 2
cpus = 8

[nodes.gpu]
names = "g[09-10]"
cpus = 16
memory = "64G"
gpus = 4
resources = { fpga = 1 }
features = ["ib"]
"""
EVERY_NODE = frozenset({"cpu1", "cpu2", "g09", "g10"})


@pytest.fixture
def load(tmp_path):
    def load(text, overrides=None):
        (tmp_path / "slotwise.toml").write_text(text)
        return read_cluster_file(tmp_path / "slotwise.toml", overrides or {}).cluster(4)

    return load


def test_node_groups(load):
    cluster = load(NODES)
    assert [node.name for node in cluster.nodes] == ["cpu1", "cpu2", "g09", "g10"]
    assert cluster.nodes[2] == Node(
        "g09", {"cpus": 16, "memory": 65536, "gpus": 4, "fpga": 1}, frozenset({"ib"})
    )
    assert not cluster.is_pool


def test_partitions_take_groups_and_hosts(load):
    text = '[partitions.a]\nnodes = ["gpu", "cpu[1]"]\nmax_time = "2h"\n[partitions.b]\ndefault = true'
    assert load(NODES + text).partitions == (
        Partition("a", EVERY_NODE - {"cpu2"}, 2 * HOUR),
        Partition("b", EVERY_NODE, default=True),
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            'start = 2024-03-01 08:00:00\nduration = "4h"',
            {"start": datetime(2024, 3, 1, 8), "end": datetime(2024, 3, 1, 12)},
        ),
        (
            'start = "2024-03-01 08:00"\nend = 2024-03-02',
            {"start": datetime(2024, 3, 1, 8), "end": datetime(2024, 3, 2)},
        ),
        ('start = 100\nend = "1h"\ncpus = 2', {"start": 100, "end": HOUR, "cpus": 2}),
        (
            'days = "Mon-Fri"\nopens = "8:00"\ncloses = 17:00:00',
            {"weekly": Weekly(frozenset(range(5)), 8 * HOUR, 17 * HOUR)},
        ),
        ('opens = "22:00"\ncloses = "06:00"', {"weekly": Weekly(frozenset(range(7)), 22 * HOUR, 30 * HOUR)}),
        ('days = ["sun-mon", "wed"]', {"weekly": Weekly(frozenset({6, 0, 2}), 0, 24 * HOUR)}),
        (
            'days = "fri"\nopens = "18:00"\nduration = "62h"',
            {"weekly": Weekly(frozenset({4}), 18 * HOUR, 80 * HOUR)},
        ),
        ('users = ["ann", 7]\nmax_time = "1h"', {"access": Access(frozenset({"ann", "7"}), max_time=HOUR)}),
    ],
)
def test_reservations(load, keys, expected):
    assert load(f"{NODES}[reservations.r]\n{keys}").reservations == (
        Reservation("r", EVERY_NODE, **expected),
    )


def test_without_nodes_the_cluster_is_a_pool(load):
    assert read_cluster_file(None).cluster(4) == pool(4)
    assert load("[reservations.r]\nend = 9").reservations[0].nodes == {"pool"}
    with pytest.raises(InputError, match="--procs"):
        read_cluster_file(None).cluster(None)


def test_keys_refine_a_preset_until_an_override_names_another(load):
    text = '[policy]\nname = "EASY"\nreservation_depth = 4\nnode_choice = "BestFit"'
    assert load(text).policy == Policy(reservation_depth=4, node_choice="best-fit")
    assert load(text, {"policy.name": "fcfs"}).policy == Policy(0, backfill="none", node_choice="best-fit")
    assert (
        load(text, {"policy.reservation_depth": "all", "policy.name": "easy"}).policy.reservation_depth
        == EVERY_JOB
    )
    assert load('policy = "conservative"').policy == PRESETS["conservative"]


@pytest.mark.parametrize(("count", "names"), [("0", []), ("1", ["g09"]), ("3", ["g09", "g10", "gpu3"])])
def test_an_override_resizes_a_group_that_has_names(load, count, names):
    assert [node.name for node in load(NODES, {"nodes.gpu.count": count}).nodes[2:]] == names


def test_overrides(load):
    cluster = load(NODES, {"nodes.cpu.count": "20", "nodes.cpu.features": '["a"]', "scale_run_times": "true"})
    assert (len(cluster.nodes), cluster.nodes[0].features, cluster.scale_run_times) == (22, {"a"}, True)
    assert read_cluster_file(None, {"maui.ignore": "hostlist,class"}).maui.ignore == ("hostlist", "class")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("memroy = 1", ":12: nodes.gpu.memroy: there is no such key; did you mean memory?"),
        ('disk = "lots"', ":12: nodes.gpu.disk: 'lots' is not a size"),
        ("disk = 4G", ":12: this is not TOML"),
        ("count = 3", ":12: nodes.gpu.count: it is 3, but names lists 2"),
        ("speed = nan", ":12: nodes.gpu.speed: expected a number"),
        ("[nodes.x]\ncount = 1", ":12: nodes.x: cpus is missing"),
        ("[nodes.x]\ncpus = 0", ":13: nodes.x.cpus: expected a whole number >= 1, not 0"),
        ('[nodes.x]\ncpus = 1\nnames = "g10"', ":14: nodes.x.names: there is already a node g10"),
        ('[nodes.x]\ncpus = 1\nnames = "n[1-999999999]"', "more than 1,000,000 hosts"),
        (
            '[partitions.p]\nnodes = "gpus"',
            ":13: partitions.p.nodes: there is no node or group gpus; did you mean gpu?",
        ),
        (
            '[policy]\nname = "conservativ"',
            ":13: policy.name: 'conservativ' is unknown; did you mean conservative?",
        ),
        ("[polcy]", ":12: polcy: there is no such key; did you mean policy?"),
        ("[reservations.r]\nstart = 9\nend = 9", ":14: reservations.r.end: it must come after the start"),
        ('[reservations.r]\ndays = "t"', ":13: reservations.r.days: 't' is not a day"),
        ("[[reservations]]", ":12: reservations: expected a table"),
        ("x = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_line_and_the_cure(load, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(NODES + text)


@pytest.mark.parametrize(
    "key", ["policy.nmae", "nodes.gpu.gpus", "nodes.gup.count", "timezone", "nodes.cpu.cpus.x", ""]
)
def test_a_bad_override_is_blamed_and_not_the_file(load, key):
    with pytest.raises(InputError, match=r"^--set "):
        load(NODES, {key: "wrong"})


def test_a_resource_trace_alone_or_named_by_the_file(tmp_path, load):
    trace = reference("maui/data/resource/it4i-salomon.trace")
    alone = read_cluster_file(trace, {"policy.name": "fcfs"}).cluster(None)
    assert (alone.policy, alone.is_pool) == (PRESETS["fcfs"], False)
    (tmp_path / "nodes.trace").symlink_to(trace)
    joined = load('resource_trace = "nodes.trace"\n[nodes.extra]\ncpus = 1')
    assert joined.nodes == (*alone.nodes, Node("extra", {"cpus": 1}))


def test_host_lists():
    assert expand_hosts("a, r[1-2]n[08-09,11] b") == [
        "a",
        "r1n08",
        "r1n09",
        "r1n11",
        "r2n08",
        "r2n09",
        "r2n11",
        "b",
    ]
    for wrong in ("n[1-", "n1]", "n[2-1]", "n[]", "n[a]", "n[[1]]"):
        with pytest.raises(ValueError, match=r"brackets|ranges"):
            expand_hosts(wrong)


def test_toml_needs_no_polars(tmp_path):
    (tmp_path / "c.toml").write_text(NODES)
    code = "import sys, slotwise.inputs.cluster_file as c; c.read_cluster_file(sys.argv[1])"
    code += "; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "c.toml"], text=True).split()
    assert "tomllib" in modules
    assert "polars" not in modules
