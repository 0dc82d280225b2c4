"""A site's settings, and the pilots that its nodes and holes allow."""

import random
from typing import get_args, get_type_hints

import pytest

from slotwise.common.batch_system import Size
from slotwise.formats.settings.document import SettingError
from slotwise.formats.settings.pilots import Site, check_site
from slotwise.model.cluster import Admission, Cluster, Node, Partition
from slotwise.model.job import Owner
from slotwise.model.reservation import Reservation
from slotwise.model.snapshot import RunningJob, Snapshot
from slotwise.pilots.capacity import WEEK, holes, largest
from slotwise.pilots.runtime import SITE_KINDS


def node(name, cpus=16, memory=64000, gpus=0, **more):
    return Node(name, {"cpus": cpus, "memory": memory, "gpus": gpus}, **more)


def snapshot(nodes, used=None, reservations=(), **rules):
    partition = Partition("p", frozenset(each.name for each in nodes), default=True, **rules)
    running = [
        RunningJob(name, Owner("bob"), 0, 10**6, {name: holds}) for name, holds in (used or {}).items()
    ]
    cluster = Cluster(tuple(nodes), (partition,), reservations)
    return Snapshot(0, "slurm", cluster, running, caller=Owner("alice"), start_delay=33)


def offered(seen, **settings):
    return [(hole.size, hole.count) for hole in holes(Site("slurm", **settings), seen)]


MIXED = [
    *(node(f"n{i}") for i in range(9)),
    node("giant", 64, 10**6, features=frozenset({"big"})),
    node("g", 8, 8000, 4),
]


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({}, Size(16, 7200, 64000)),
        ({"cpus": 4, "walltime": 600}, Size(4, 600, 16000)),
        ({"cpus": 500, "walltime": WEEK}, Size(64, 7200, 10**6)),
        ({"memory": 100_000}, Size(64, 7200, 100_000)),
        ({"gpus": 2}, Size(8, 7200, 8000, 2)),
        ({"options": ("-C", "big|other")}, Size(64, 7200, 10**6)),
        ({"options": ("--exclude=n[0-8],giant",), "gpus": 0}, Size(8, 7200, 8000)),
    ],
)
def test_the_largest_pilot_fits_the_usual_node_that_suits_the_settings(settings, size):
    assert largest(Site("slurm", **settings), snapshot(MIXED, max_time=7200))[0] == size


def test_the_partitions_limits_and_the_lack_of_a_snapshot_bound_a_pilot():
    limited = snapshot([node("a"), node("b", available=False)], max_memory_per_cpu=100, max_cpus_per_node=12)
    assert largest(Site("slurm"), limited) == (Size(12, WEEK, 1200), 12)
    assert largest(Site("slurm"), snapshot([node("a", memory=1)])) == (Size(16, WEEK, 0), 16)
    assert largest(Site("htcondor", cpus=8, size=900), None) == (Size(8, WEEK), 900)


def test_a_hole_ends_before_a_reservation_and_holds_several_pilots():
    maintenance = (Reservation("m", frozenset({"a"}), 3600, 9000),)
    seen = snapshot([node("a", gpus=1)], {"a": {"cpus": 6, "memory": 54000}}, maintenance)
    assert offered(seen, cpus=4) == [
        (Size(4, 3540, 4000, 1), 1),
        (Size(4, 3540, 4000), 1),
        (Size(2, 3540, 2000), 1),
    ]
    assert len(offered(seen, cpus=4, min_cpus=3)) == 2


def test_an_avoided_node_has_no_holes():
    seen, site = snapshot([node("a"), node("b")]), Site("slurm")
    assert [[hole.count for hole in holes(site, seen, bad)] for bad in ([], ["a"], ["a", "b"])] == [
        [2],
        [1],
        [],
    ]


def test_a_partition_that_takes_no_such_pilot_has_no_holes():
    guarded = snapshot([node("a")], admission=Admission(accounts=frozenset({"physics"})))
    assert offered(guarded, account="physics") == [(Size(16, WEEK, 64000), 1)]
    assert offered(guarded) == offered(guarded, partition="absent") == []
    assert offered(snapshot([node("a")], closed="is down")) == []
    assert offered(snapshot([node("a")], exclusive=True), cpus=4) == [(Size(4, WEEK, 16000), 1)]


@pytest.mark.parametrize("seed", range(20))
def test_holes_offer_every_free_cpu_and_nothing_that_is_in_use(seed):
    chance = random.Random(seed)
    sizes = {"cpus": 16, "memory": 64000, "gpus": 4}
    used = {f"n{i}": {name: chance.randrange(1, most) for name, most in sizes.items()} for i in range(6)}
    found = offered(snapshot([node(name, gpus=4) for name in used], used), cpus=chance.randint(1, 16))
    free = {name: sum(most - each[name] for each in used.values()) for name, most in sizes.items()}
    total = {name: sum(getattr(size, name) * count for size, count in found) for name in sizes}
    assert total["cpus"] == free["cpus"]
    assert all(total[name] <= free[name] for name in sizes)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("slurm", "grid_resource", "batch slurm"),
        ("slurm", "partition", "a\nb"),
        ("slurm", "ssh", "-p 22 host"),
        ("slurm", "min_cpus", 9),
        ("slurm", "warning_signal", "KILL"),
        ("slurm", "warning_signal", "USR3"),
        *(("slurm", "options", (each,)) for each in ("-Jx", "--time=5", "fast", "--constraint fast", "--")),
        ("htcondor", "qos", "high"),
        ("htcondor", "grid_resource", " "),
        *(("htcondor", "options", (each,)) for each in ("queue 5", "a = b\nqueue", "a = b\\", "Log = x")),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_its_key(kind, key, value):
    with pytest.raises(SettingError) as caught:
        check_site("a", Site(kind, cpus=8, **{key: value}))
    assert caught.value.key == ("sites", "a", key)


def test_every_kind_that_the_settings_allow_has_a_batch_system():
    assert set(get_args(get_type_hints(Site)["kind"])) == SITE_KINDS.keys()


def test_a_sites_name_is_fit_for_files():
    check_site("lab-1.b_c", Site("slurm", warning_signal="sigusr1", options=("-C", "fast", "--exclusive")))
    for name in ("", "..", "a/b", "a b", "-a", "a\n", "a" * 101):
        with pytest.raises(SettingError, match="name"):
            check_site(name, Site("slurm"))
