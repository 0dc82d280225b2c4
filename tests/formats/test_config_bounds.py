"""A small configuration that would take gigabytes or hours is refused, with the limit."""

import pytest

import slotwise
from slotwise.inputs.cluster_file import read_cluster_file


def numbered(text, count):
    return "".join(text.format(number) for number in range(count))


CLUSTERS = {
    "1,000,000 nodes": numbered("[nodes.a{}x]\ncount = 999999\ncpus = 1\n", 300),
    "2,000,000 slots": numbered("[nodes.a{}x]\ncpus = 10000\nslots.s.count = 10000\n", 300),
    "255 characters": f"[nodes.{'x' * 5000}]\ncount = 1000000\ncpus = 1\n",
    "50,000 nodes": '[nodes.a]\ncount = 60000\ncpus = 1\nmemory = 1\ndisk = 1\nhtcondor_config = "named"\n',
}


@pytest.mark.parametrize("read", [read_cluster_file, slotwise.slots])
@pytest.mark.parametrize("limit", CLUSTERS)
def test_of_nodes_and_slots(tmp_path, read, limit):
    (tmp_path / "a.toml").write_text(CLUSTERS[limit])
    (tmp_path / "named").write_text("STARTD_RESOURCE_PREFIX = $(HOSTNAME)\n")
    with pytest.raises(slotwise.InputError, match=limit):
        read(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ("20,000,000 nodes", "[nodes.a]\ncount = 5000\ncpus = 1\n" + numbered("[partitions.p{}]\n", 4001)),
        ("3,000,000 hosts", numbered("SRCFG[r{}] HOSTLIST=n[1-999999]\n", 300)),
    ],
    ids=["partitions", "SRCFG"],
)
def test_of_lists_of_nodes(tmp_path, limit, text):
    (tmp_path / "site").write_text(text)
    with pytest.raises(slotwise.InputError, match=rf"site:\d+: .*{limit}"):
        read_cluster_file(tmp_path / "site").cluster(1)


def test_of_inherited_users(tmp_path):
    first = "Nodepool top { }\nClass c { policy = FAIR_SHARE; nodepool = top; users = "
    first += numbered("u{} ", 5000) + "}\n"
    (tmp_path / "ducc.classes").write_text(first + numbered("Class c{} c {{ }}\n", 500))
    with pytest.raises(slotwise.InputError, match="2,000,000 users"):
        slotwise.classes(tmp_path / "ducc.classes")


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ("10,000 ids", "MACHINE_RESOURCE_x = $(A)\n"),
        ("200 items", "SLOT_TYPE_1 = $(A)\nNUM_SLOTS_TYPE_1 = 1\n"),
        ("10,000 files", "include ifexist : absent\n" * 10_001),
    ],
    ids=["ids", "items", "includes"],
)
def test_of_a_startds_config(tmp_path, limit, text):
    (tmp_path / "config").write_text("A = a,\n" + "A = $(A)$(A)\n" * 14 + text)
    with pytest.raises(slotwise.InputError, match=limit):
        slotwise.slots(tmp_path / "config", htcondor_version="25.14")
