"""Without a cluster file, the nodes come from where jobs ran."""

import random
import tomllib

import polars as pl
import pytest

import slotwise
from slotwise.common.hostlist import expand_hosts
from slotwise.errors import InputError
from slotwise.formats.host_columns import fold_hosts, split_lists
from tests.shared import reference
from tests.testbed.sites import exported_history

COLUMNS = ["submit", "start", "run", "cpus", "nodes", "used_hosts"]


def history(*rows):
    return pl.DataFrame(rows, COLUMNS, orient="row").with_row_index("job_id")


def inferred(source, folder):
    slotwise.convert(source, folder / "slotwise.toml")
    return tomllib.loads((folder / "slotwise.toml").read_text())


def sizes(result):
    return {node.name: node.resources["cpus"] for node in result.cluster.nodes}


@pytest.fixture(scope="module")
def busy():
    return exported_history()


def test_a_busy_cluster_is_found_as_it_was(busy, tmp_path):
    tables = inferred(busy, tmp_path)
    names = {name: sorted(expand_hosts(group.pop("names"))) for name, group in tables["nodes"].items()}
    assert names == {"maple": [f"maple{n}" for n in range(1, 7)], "willow": ["willow1", "willow2"]}
    assert tables["nodes"] == {
        "maple": {"count": 6, "cpus": 8, "memory": "32000M"},
        "willow": {"count": 2, "cpus": 16, "memory": "64000M", "gpus": 2},
    }
    assert tables["partitions"] == {"orchard": {"nodes": ["maple"]}, "riverbank": {"nodes": ["willow"]}}


def test_the_written_file_gives_the_same_replay(busy, tmp_path):
    inferred(busy, tmp_path)
    implied, stated = slotwise.replay(busy), slotwise.replay(busy, cluster=tmp_path / "slotwise.toml")
    assert implied.jobs.equals(stated.jobs)
    assert any("maple (6 × 8 cpus)" in notice for notice in implied.notices)
    assert not any("inferred" in notice for notice in stated.notices)


def test_settings_change_the_inferred_groups(busy, tmp_path):
    (tmp_path / "policy.toml").write_text('policy = "fcfs"')
    grown = slotwise.replay(busy, cluster=tmp_path / "policy.toml", settings={"nodes.maple.count": 9})
    assert (grown.machine["nodes"], grown.policy_name) == (11, "fcfs")
    assert {each.name: len(each.nodes) for each in grown.cluster.partitions} == {"orchard": 9, "riverbank": 2}
    assert slotwise.stats(busy, settings={"nodes.new.cpus": 4}).machine["cpus"] == 84
    assert slotwise.stats(busy).machine["cpus"] == 80
    with pytest.raises(InputError, match="the inferred groups are maple, willow"):
        slotwise.replay(busy, settings={"nodes.mapel.count": 9})


@pytest.mark.parametrize("source", [None, history((0, 0, 5, 1, 1, None))])
def test_with_nothing_to_infer_a_group_needs_its_cpus(source):
    with pytest.raises(InputError, match="cpus"):
        slotwise.replay(source, settings={"nodes.n.count": 9})


def test_added_nodes_take_no_name_that_is_in_use():
    result = slotwise.replay(history((0, 0, 5, 8, 2, "n[3-4]")), settings={"nodes.n.count": 4})
    assert list(sizes(result)) == ["n3", "n4", "n5", "n6"]


def test_a_node_that_was_never_full_is_like_its_family():
    jobs = history((0, 0, 50, 16, 2, "n[1-2]"), (0, 0, 50, 3, 1, "n3"), (0, 0, 50, 3, 1, "g1"))
    assert sizes(slotwise.replay(jobs)) == {"g1": 3, "n1": 8, "n2": 8, "n3": 8}


def test_wide_jobs_may_share_nodes():
    assert sizes(slotwise.replay(history(*[(0, 0, 50, 8, 2, "n[1-2]")] * 2))) == {"n1": 8, "n2": 8}


@pytest.mark.parametrize("host", [lambda n: f"glidein{n}", lambda n: None if n else "n1", lambda n: "n[2"])
def test_without_steady_hosts_it_is_a_pool(host, tmp_path):
    jobs = history(*[(10 * n, 10 * n, 5, 2, 1, host(n)) for n in range(9)])
    assert sizes(slotwise.replay(jobs)) == {"pool": 2}
    with pytest.raises(InputError, match="--procs 2"):
        inferred(jobs, tmp_path)


@pytest.mark.parametrize(
    "path",
    [
        "slurm/public/xdmod-phillips.psv.gz",
        "slurm/captures/24.11/P-X-ALL.txt",
        "htcondor/captures/history.raw",
    ],
)
def test_every_real_job_fits_the_inferred_nodes(path):
    result = slotwise.replay(reference(path))
    assert not result.cluster.is_pool
    assert len(result.jobs) == len(result.history.jobs)


def test_host_lists_fold_and_split_without_loss():
    dice = random.Random(1)
    forms = ["n{}", "n{:03}", "r{0}-n{0}.site", "login"]
    lists = [[dice.choice(forms).format(dice.randrange(7, 12)) for _ in range(9)] for _ in range(200)]
    folded = [fold_hosts(hosts) for hosts in lists]
    assert list(map(expand_hosts, folded)) == lists
    pieces, hosts = split_lists(pl.Series([*folded, "r[1-2]n[1,3]"]))
    found = pieces.join(hosts, "piece").group_by("list").agg(pl.col("host").sort()).sort("list")
    assert found["host"].to_list() == [*map(sorted, lists), ["r1n1", "r1n3", "r2n1", "r2n3"]]
