"""GLUE from snapshots that the tests build, and from a replay."""

import re
from dataclasses import replace

import pytest

import slotwise
from slotwise.formats.ldif_entries import format_entries, read_entries
from slotwise.infoprovider.queues import admits
from slotwise.model.cluster import Cluster, Node, Partition, Slot
from slotwise.model.job import Owner, Scope, Shape, TaskGroup
from slotwise.model.snapshot import RunningJob, Schedd, Snapshot, WaitingJob
from tests.infoprovider.egi_profile import complaints
from tests.infoprovider.reading import dangling_keys, element, jobs, one, parse, share
from tests.testbed.recorded_pool import job, pool, serve, slot

NOW = 10_000
NODES = (Node("a", {"cpus": 4, "memory": 8000}), Node("b", {"cpus": 8, "memory": 8000}, available=False))
PARTITIONS = (
    Partition("main", frozenset("ab"), max_time=7200, default=True),
    Partition("old", frozenset("b"), closed="is down"),
)


def running(cpus, end=None, **owner):
    return RunningJob("run", Owner(**owner), NOW - 600, end, {"a": {"cpus": cpus}}, "main")


def waiting(name, age, state="idle", **owner):
    shape = Shape([TaskGroup(4, {"cpus": 1})], 1000, Scope("main"))
    return WaitingJob(name, Owner(**owner), NOW - age, [shape], state=state)


def slurm(run=(), wait=()):
    return Snapshot(NOW, "slurm", Cluster(NODES, PARTITIONS), list(run), list(wait), plans_known=False)


def tree(snapshot, **site):
    return parse(slotwise.glue(snapshot, host="ce.example.org", **site).ldif)


def waits(snapshot):
    main = share(tree(snapshot), "main", "")
    return tuple(int(main[f"GLUE2ComputingShareEstimated{kind}WaitingTime"]) for kind in ("Average", "Worst"))


def updates(tmp_path, snapshot, static, *lines):
    (tmp_path / "static.ldif").write_text("\n".join(static))
    files = ["glue1_ldif_file", "glue2_static_file_computing_manager", "glue2_static_file_computing_share"]
    settings = ["outputformat=both", *(f"{name}=static.ldif" for name in files), *lines]
    (tmp_path / "condor.conf").write_text("\n".join(settings))
    return parse(slotwise.glue(snapshot, config=tmp_path / "condor.conf").ldif)


def element_dn(queue):
    return f"dn: GlueCEUniqueID=ce.example.org:8443/cream-condor-{queue},o=grid"


def test_partitions_are_shares_with_their_own_nodes_and_limits():
    entries = tree(slurm([running(3)], [waiting("1", 5), waiting("2", 5, "held")]))
    main, old = share(entries, "main", ""), share(entries, "old", "")
    assert jobs(main) == (1, 1, 2)
    figures = [main[f"GLUE2ComputingShare{name}"] for name in ("FreeSlots", "UsedSlots", "MaxWallTime")]
    assert figures == ["1", "3", "7200"]
    assert (old["GLUE2ComputingShareServingState"], jobs(old)) == ("closed", (0, 0, 0))
    assert (
        one(entries, f"GLUE2ResourceID={old['GLUE2ShareResourceForeignKey']},")[
            "GLUE2ExecutionEnvironmentUnavailableInstances"
        ]
        == "1"
    )
    assert not dangling_keys(entries)


def test_ids_do_not_depend_on_jobs_time_or_the_order_of_nodes():
    later = replace(slurm([running(4, group="cms")]), time=NOW + 5, cluster=Cluster(NODES[::-1], PARTITIONS))
    assert list(tree(later)) == list(tree(slurm()))


def test_names_stay_text_and_ids_stay_apart():
    names = ["a,o=grid\nb: c", "a_b", "a"]
    cluster = Cluster(NODES, tuple(Partition(name, frozenset("a")) for name in names))
    entries = tree(Snapshot(NOW, "slurm", cluster), vos=["c", "b_c"])
    shares = {dn: each for dn, each in entries.items() if dn.startswith("GLUE2ShareID=")}
    assert [each["GLUE2ComputingShareMappingQueue"][0] for each in shares.values()][::2] == names
    assert {dn.count(",") for dn in shares} == {3}


def test_waits_come_from_the_engine_where_limits_allow():
    assert waits(slurm([running(4, NOW + 300)], [waiting("1", 50), waiting("2", 10)])) == (800, 1300)


def test_each_task_of_an_array_has_a_wait_of_its_own():
    assert waits(slurm([running(4, NOW + 300)], [replace(waiting("1", 50), tasks=2)])) == (800, 1300)


def test_a_job_that_fits_and_has_not_started_is_judged_by_its_age():
    assert waits(slurm([], [waiting("1", 5000)])) == (5000, 5000)


def test_no_request_is_too_large_to_publish(monkeypatch):
    huge = dict.fromkeys(
        ["RequestCpus", "RequestMemory", "MinHosts", "MaxRuntime", "DeferralTime"], 2**63 - 1
    )
    serve(monkeypatch, pool([slot("a")], q=[job(1, **huge), job(2, **dict.fromkeys(huge, -1))]))
    assert jobs(share(tree("htcondor"), "q@cm", "")) == (0, 2, 2)


def test_waits_come_from_ages_where_a_job_has_no_limit():
    assert waits(slurm([running(4)], [waiting("1", 50), waiting("2", 10)])) == (30, 50)


def test_with_nobody_waiting_only_a_full_queue_has_a_wait():
    assert (waits(slurm([running(3)])), waits(slurm([running(4)]))) == ((0, 0), (600, 600))


def test_slots_are_counted_by_their_kind(tmp_path):
    slots = [Slot("s1", {"cpus": 4}), Slot("s2", {"cpus": 2})]
    slots += [Slot(name, {"cpus": 8, "memory": 100}, partitionable=True) for name in ("p1", "p2")]
    used = {"s2@a": {"cpus": 2}, "p1@a": {"cpus": 3, "memory": 50}, "p2@a": {"cpus": 1, "memory": 100}}
    cluster = Cluster((Node("a", {"cpus": 22}, slots=tuple(slots)),))
    snapshot = Snapshot(NOW, "htcondor", cluster, unexplained=used, schedds=[Schedd("q@cm")])
    figures = element(updates(tmp_path, snapshot, [element_dn("q")]), "q")
    names = ("InfoTotalCPUs", "StateFreeCPUs", "PolicyAssignedJobSlots", "StateFreeJobSlots")
    assert [figures[f"GlueCE{name}"] for name in names] == ["22", "16", "18", "6"]


@pytest.mark.parametrize(
    ("schedds", "states"),
    [
        ([Schedd("ce"), Schedd("other", silent=True, advertised_jobs=1)], ["Closed", "Closed"]),
        ([Schedd("ce"), Schedd("other", silent=True)], [None, None]),
        ([Schedd("ce"), Schedd("q@cm", silent=True)], [None, "Closed"]),
        ([Schedd("ce", silent=True)], ["Closed", "Closed"]),
        ([], ["Closed", "Closed"]),
    ],
)
def test_a_silent_schedd_closes_the_queues_whose_jobs_it_may_have(schedds, states, tmp_path):
    snapshot = Snapshot(NOW, "htcondor", Cluster(NODES), schedds=schedds, queue_attribute="Queue")
    entries = updates(tmp_path, snapshot, map(element_dn, "pq"))
    assert [element(entries, queue).get("GlueCEStateStatus") for queue in "pq"] == states


def test_an_unset_limit_replaces_only_a_placeholder(tmp_path):
    static = [element_dn("old"), "GlueCEPolicyMaxCPUTime: 100", "GlueCEPolicyMaxWallClockTime: 999999999"]
    entries = updates(tmp_path, slurm(), [*static, element_dn("main"), "GlueCEPolicyMaxCPUTime: 999999999"])
    assert "GlueCEPolicyMaxCPUTime" not in element(entries, "old")
    assert element(entries, "old")["GlueCEPolicyMaxWallClockTime"] == "35791394"
    assert element(entries, "main")["GlueCEPolicyMaxCPUTime"] == "120"


def test_shares_of_one_queue_count_the_vo_of_their_policy_or_id(tmp_path):
    static = [f"dn: GLUE2ShareID=main_{vo}_ce.example.org,o=glue" for vo in ("atlas", "cms", "both")]
    static += ["dn: GLUE2PolicyID=p,GLUE2ShareID=main_both_ce.example.org,o=glue"]
    static += ["GLUE2PolicyRule: VO:atlas", "GLUE2PolicyRule: VO:cms"]
    entries = updates(tmp_path, slurm([running(1, group="cms")], [waiting("1", 5, account="atlas")]), static)
    counts = [jobs(share(entries, "main", f"{vo}_")) for vo in ("atlas", "cms", "both")]
    assert counts == [(0, 1, 1), (1, 0, 1), (1, 1, 2)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (["VO:ATLAS"], [True, True]),
        (["vo:cms"], [False, False]),
        (["VOMS:/atlas/Role=production"], [False, True]),
        (["VOMS:/atlas"], [True, False]),
        (["VO:atlas", "DENY:/atlas/Role=production"], [True, False]),
        (["ALL"], [True, True]),
    ],
)
def test_rules_tell_vos_and_roles_apart(rules, expected):
    roles = [frozenset(), frozenset(["/atlas/Role=production/Capability=NULL"])]
    assert [admits(rules, "atlas", "", each) for each in roles] == expected


def test_a_replay_gives_a_tree_as_ldif_or_json(cli, small_swf):
    arguments = ("glue", "--from", small_swf, "--at", "15")
    entries = parse(cli(*arguments).out)
    assert {each["dn"]: each["attributes"] for each in cli(*arguments, "--json").json["entries"]} == entries
    default = one(entries, "GLUE2ShareID=default_")
    assert (jobs(default), default["GLUE2ComputingShareEstimatedWorstWaitingTime"]) == ((1, 1, 2), "85")


FACTS = {
    "endpoint": "https://ce.example.org/arex",
    "location": {"place": "Umeå", "Country": "Sweden", "latitude": 63.82, "longitude": "20.3"},
    "contacts": {"general": "grid@example.org", "security": "https://example.org/csirt"},
    "os": ("Debian", "13"),
    "platform": "x86_64",
    "swap": "2G",
}


def test_the_sites_facts_make_a_tree_that_meets_egis_profile():
    published = slotwise.glue(replace(slurm([running(3)]), version="24.11.5"), host="ce.example.org", **FACTS)
    entries = parse(published.ldif)
    main = share(entries, "main", "")
    limits = ("DefaultWallTime", "DefaultCPUTime", "MaxSlotsPerJob", "MaxMainMemory", "MaxVirtualMemory")
    assert [int(main[f"GLUE2ComputingShare{name}"]) for name in limits] == [7200, 7200, 4, 8000, 10048]
    assert one(entries, "GLUE2LocationID")["GLUE2LocationPlace"] == "Umeå"
    assert (
        one(entries, "GLUE2ContactID=ce.example.org_Contact_g")["GLUE2ContactDetail"]
        == "mailto:grid@example.org"
    )
    assert (complaints(entries), dangling_keys(entries), published.notices) == (set(), set(), ())


def test_a_share_offers_one_job_no_more_than_its_partition_allows():
    nodes = tuple(Node(name, {"cpus": 4, "memory": 8000}) for name in "abc")
    partition = Partition("main", frozenset("abc"), max_nodes=2, max_memory_per_node=3000)
    snapshot = replace(slurm(), cluster=Cluster(nodes, (partition,)))
    main = share(parse(slotwise.glue(snapshot, host="ce.example.org", **FACTS).ldif), "main", "")
    limits = ("MaxSlotsPerJob", "MaxMainMemory", "MaxVirtualMemory", "MaxRunningJobs")
    assert [int(main[f"GLUE2ComputingShare{name}"]) for name in limits] == [8, 3000, 5048, 12]


def test_facts_that_were_not_stated_are_named_and_left_out():
    published = slotwise.glue(slurm(), os=("Debian", "13"))
    assert re.findall(r"--\w+", published.notices[0]) == [
        "--location",
        "--contact",
        "--endpoint",
        "--platform",
        "--swap",
    ]
    assert {"no Location", "no Contact", "no ComputingShareMaxVirtualMemory"} < complaints(
        parse(published.ldif)
    )
    assert "GLUE2GroupID=resource,o=glue" in parse(published.ldif)


def test_no_control_character_is_written_raw(tmp_path):
    name = "a\x1b[2J\x07\x7f\tb "
    ldif = slotwise.glue(replace(slurm(), name=name, version=name), vos=[name]).ldif
    assert one(parse(ldif), "GLUE2ServiceID")["GLUE2EntityName"] == name
    (tmp_path / "static").write_text("dn: GLUE2ManagerId=\x1b[2J,o=glue\n")
    assert (ldif + format_entries(read_entries(tmp_path / "static"))).replace("\n", "").isprintable()


def test_a_dn_that_is_slow_to_refuse_is_refused_at_once(tmp_path):
    (tmp_path / "static").write_text(f"dn: a=b{'+a=b' * 200},\n")
    with pytest.raises(slotwise.InputError, match=r"static:1: .* no distinguished name"):
        read_entries(tmp_path / "static")


@pytest.mark.parametrize(
    "options",
    [
        *[("--benchmark", "x"), ("--benchmark", "x=nan"), ("--endpoint", "host"), ("--os", "Debian")],
        *[("--location", "latitude=91"), ("--location", "town=Bern"), ("--contact", "general=nobody")],
        *[("--contact", "boss=a@example.org"), ("--swap", "much"), ("--vo", "\udcff")],
    ],
    ids=ascii,
)
def test_a_bad_description_of_the_site_is_refused(options, cli, small_swf):
    done = cli("glue", "--from", small_swf, "--at", "15", *options)
    assert (done.code, done.out) == (2, "")


def test_a_missing_config_is_named(provide):
    done = provide("absent.conf")
    assert (done.code, done.out) == (2, "")
    assert done.err.startswith("glite-info-dynamic-condor: absent.conf: cannot read it")
