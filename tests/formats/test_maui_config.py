import math
import re
from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.errors import InputError
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.model.cluster import Partition
from slotwise.model.policy import Policy
from slotwise.model.priority import Limit, Priority, Target
from slotwise.model.reservation import Access, Reservation, Weekly
from tests.shared import reference

HOUR = 3600
MAUI = Policy(cycle=60, node_choice="best-fit")
FOUR_NODES = {"nodes.n.count": "4", "nodes.n.cpus": "4"}
JOBS = pl.DataFrame({"job_id": [1, 2], "submit": 0, "run": 100, "cpus": 1, "limit": 400, "user": ["a", "b"]})


@pytest.fixture
def cfg(tmp_path):
    def write(text):
        (tmp_path / "site").write_text(text)
        return tmp_path / "site"

    return write


@pytest.fixture
def load(cfg):
    return lambda text, overrides={}: read_cluster_file(cfg(text), FOUR_NODES | overrides).cluster(None)


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("SERVERHOST head", {}),
        (
            "backfillpolicy\tbestfit # a = b\r\nBACKFILLDEPTH[0] 3",
            {"backfill": "best-fit", "backfill_depth": 3},
        ),
        (
            "BACKFILLPOLICY NONE\nBACKFILLMETRIC PROCSECONDS",
            {"backfill": "none", "backfill_metric": "cpu-seconds"},
        ),
        (
            "RESERVATIONPOLICY HIGHEST\nRESERVATIONDEPTH 5",
            {"keep_reservations": True, "reservation_depth": 5},
        ),
        ("RESERVATIONPOLICY NEVER\nRESERVATIONDEPTH 5", {"reservation_depth": 0}),
        ("RMPOLLINTERVAL 5\nRMPOLLINTERVAL \\\n 01:30", {"cycle": 90}),
        ("NODEACCESSPOLICY SINGLETASK", {"node_access": "single-task"}),
        ("NODEALLOCATIONPOLICY FIRSTAVAILABLE", {"node_choice": "first-fit"}),
        ("QUEUETIMEWEIGHT 10\nUSERCFG[a] PRIORITY=5", {}),
    ],
)
def test_policy(load, text, changes):
    assert load(text).policy == replace(MAUI, **changes)


def test_weights_are_multiplied_by_their_components(load):
    text = """SERVWEIGHT 2
        QUEUETIMEWEIGHT 3
        QUEUETIMECAP 90
        XFACTORWEIGHT 5
        XFMINWCLIMIT 10:00
        RESWEIGHT 7
        PROCWEIGHT -1
        CREDWEIGHT 10
        QOSWEIGHT 2
        CREDCAP 100
        QOSCFG[hi] PRIORITY=80
        QOSCFG[DEFAULT] PRIORITY = 1
        FSPOLICY DEDICATEDPES%
        FSWEIGHT 4
        FSUSERWEIGHT 6
        FSCAP 3
        FSDEPTH 1
        FSINTERVAL 1:00:00:00
        USERCFG[DEFAULT] FSTARGET=25.0+
    """
    assert load(text).policy.priority == Priority(
        age=6,
        age_cap=90,
        expansion=10,
        expansion_floor=600,
        size={"cpus": -7},
        points={"qos": {"hi": 1000, "*": 20}},
        fair_share={"user": 24},
        fair_share_cap=12,
        targets={"user": {"*": Target(25, "floor")}},
        relative_targets=True,
        usage="equivalents",
        half_life=math.ceil(math.log(2) * 8 * HOUR),
    )


def test_many_short_windows_have_the_half_life_of_their_decay(load):
    text = "FSPOLICY DEDICATEDPS\nFSUSERWEIGHT 1\nUSERCFG[a] FSTARGET=5\nFSDEPTH 2000\nFSINTERVAL 3600\n"
    half_life = load(f"{text}FSDECAY {0.5 ** (1 / 24)}").policy.priority.half_life
    assert half_life == pytest.approx(24 * HOUR, rel=0.001)


def test_throttles(cfg):
    text = "USERCFG[DEFAULT] MAXJOB=2,4 MAXMEM=2G\nCLASSCFG[q] MAXWC=2:00:00 MAXNODEPERUSER=8 MAXPROC[USER]=9"
    result = slotwise.replay(JOBS, cluster=cfg(text), settings=FOUR_NODES | {"limits.user.cpus": 3})
    assert result.cluster.policy.limits == (
        Limit("user", "*", {"jobs": 4, "cpus": 3, "memory": 2048}),
        Limit("class", "q", {"seconds": 2 * HOUR}),
        Limit("class", "q", {"nodes": 8, "cpus": 9}, per_user=True),
    )
    assert "Of a soft and a hard limit, the hard one holds: USERCFG[DEFAULT] MAXJOB." in result.notices


def test_nodes(load):
    cluster = load("SIMNODECOUNT 3\nNODECFG[DEFAULT] SPEED=1\nNODECFG[n2] PARTITION=east SPEED=1.5")
    assert [(node.name, node.speed) for node in cluster.nodes] == [("n1", 1), ("n2", 1.5), ("n3", 1)]
    assert cluster.partitions == (
        Partition("DEFAULT", frozenset({"n1", "n3"})),
        Partition("east", frozenset({"n2"})),
    )


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (
            "PERIOD=INFINITY HOSTLIST=n1,n3 CLASSLIST=a-:b",
            {"nodes": frozenset({"n1", "n3"}), "access": Access(classes=frozenset({"a", "b"}))},
        ),
        ("PERIOD=INFINITY HOSTLIST=^n[^1]$ TASKCOUNT=2", {"nodes": frozenset({"n3", "n4"})}),
        (
            "PERIOD=INFINITY HOSTLIST=n[1-2] MAXTIME=30:00",
            {"nodes": frozenset({"n1", "n2"}), "access": Access(max_time=1800)},
        ),
        (
            "DAYS=MON,FRI STARTTIME=8:00:00 ENDTIME=17:00:00",
            {"weekly": Weekly(frozenset({0, 4}), 8 * HOUR, 17 * HOUR)},
        ),
        (
            "PERIOD=WEEK STARTTIME=5:18:00:00 ENDTIME=1:08:00:00",
            {"weekly": Weekly(frozenset({4}), 18 * HOUR, 80 * HOUR)},
        ),
        ("DEPTH=7", {"weekly": Weekly(frozenset(range(7)), 0, 24 * HOUR)}),
    ],
)
def test_standing_reservations(load, attributes, expected):
    everywhere = Reservation("r", frozenset({"n1", "n2", "n3", "n4"}))
    assert load(f"SRCFG[r] {attributes}").reservations == (replace(everywhere, **expected),)


def test_counted_reservations_avoid_each_other(load):
    found = load("SRCFG[a] TASKCOUNT=1\nSRCFG[b] TASKCOUNT=3 RESOURCES=PROCS:2").reservations
    assert [(each.nodes, each.cpus) for each in found] == [({"n4"}, None), ({"n3"}, 4), ({"n2"}, 2)]


def test_what_is_ignored_is_listed_with_its_line(cfg, cli, small_swf):
    path = cfg(
        "LOGLEVEL 3\n\nFSPOLICY PSDEDICATED\nUSERCFG[a] MAXIJOB=2 MAXJOB=1\nSRCFG[r] HOSTLIST=n9\n\x1b[2J x"
    )
    ignored = cli("replay", small_swf, "--cluster", path, "--json").json["ignored"]
    assert [(each["parameter"], each["value"], each["line"]) for each in ignored[:4]] == [
        ("LOGLEVEL", "3", 1),
        ("FSPOLICY", "PSDEDICATED", 3),
        ("USERCFG[a] MAXIJOB", "2", 4),
        ("SRCFG[r] HOSTLIST", "n9", 5),
    ]
    summary = cli("replay", small_swf, "--cluster", path).out
    assert "USERCFG[a] MAXIJOB (line 4): only running jobs are limited" in summary
    assert "\x1b" not in summary


def test_overrides_in_either_spelling(load):
    overrides = {"rmpollinterval": "10", "policy.backfill_depth": "2", "USERCFG[a.b] MAXJOB": "3"}
    assert load("RMPOLLINTERVAL 30\nBACKFILLDEPTH 7", overrides).policy == replace(
        MAUI, cycle=10, backfill_depth=2, limits=(Limit("user", "a.b", {"jobs": 3}),)
    )
    with pytest.raises(InputError, match=r"^--set BACKFILPOLICY: .* did you mean BACKFILLPOLICY"):
        load("LOGLEVEL 0", {"BACKFILPOLICY": "NONE"})


@pytest.mark.parametrize(
    "line",
    [
        "FSWEIGHT lots",
        "FSDECAY 2",
        "USERCFG[a] MAXJOB=x",
        "SRCFG[r] DAYS=X",
        "SRCFG[r] HOSTLIST=(",
        "SIMFLAGS X",
    ],
)
def test_an_unreadable_value_names_its_line(load, line):
    with pytest.raises(InputError, match=re.escape(f"site:2: {line.split()[0]}")):
        load(f"LOGLEVEL 0\n{line}")


def test_how_traces_are_read(cfg):
    maui = read_cluster_file(
        cfg("SIMFLAGS IGNHOSTLIST IGNQOS\nDEFAULTDOMAIN .x\nJOBNODEMATCHPOLICY EXACTNODE")
    ).maui
    assert (maui.ignore, maui.default_domain, maui.node_match) == (("hostlist", "qos"), ".x", "exactnode")


@pytest.mark.parametrize(
    ("line", "column", "values"),
    [
        ("SIMWCSCALINGPERCENT 50", "run", [50, 50]),
        ("SIMWCACCURACY 0.5", "run", [200, 200]),
        ("SIMWCACCURACYCHANGE 50", "limit", [250, 250]),
        ("USERCFG[a] QDEF=hi\nGROUPCFG[DEFAULT] QDEF=lo", "qos", ["hi", "lo"]),
        ("NODESETPOLICY ONEOF\nNODESETATTRIBUTE MEMORY\nNODESETDELAY 1", "node_set", ["oneof:memory"] * 2),
    ],
)
def test_what_it_changes_in_jobs(cfg, line, column, values):
    assert slotwise.replay(JOBS, cluster=cfg(line), procs=2).history.jobs[column].to_list() == values


def test_the_workload_trace_is_the_default_history(cfg, small_swf, tmp_path):
    JOBS.write_csv(tmp_path / "jobs.csv")
    path = cfg("SIMWORKLOADTRACEFILE jobs.csv")
    assert slotwise.replay(cluster=path, procs=4).summary.jobs == 2
    assert slotwise.replay(small_swf, cluster=path).summary.jobs == 3
    with pytest.raises(InputError, match="also an input"):
        slotwise.replay(cluster=path, procs=4, jobs_out=tmp_path / "jobs.csv")


def test_a_missing_resource_trace_blocks_only_a_history_of_unknown_size(cfg, small_swf):
    path = cfg("SIMRESOURCETRACEFILE /nowhere/nodes\nNODEACCESSPOLICY SINGLETASK")
    result = slotwise.replay(small_swf, cluster=path)
    assert (result.summary.jobs, result.machine["cpus"]) == (3, 4)
    assert any("--set resource_trace=PATH" in notice for notice in result.notices)
    with pytest.raises(InputError, match="--set resource_trace=PATH"):
        slotwise.replay(JOBS, cluster=path)


def test_every_reference_configuration_loads():
    paths = list(reference("maui").rglob("*.cfg"))
    assert len(paths) > 3
    for path in paths:
        assert read_cluster_file(path).cluster(4).policy.cycle in (5, 60)


@pytest.mark.parametrize("key", ["resource_trace", "SIMRESOURCETRACEFILE"])
@pytest.mark.parametrize("name", ["it4i-salomon", "luckierdodge-sim"])
def test_salomon_replays(monkeypatch, name, key):
    monkeypatch.chdir(reference("maui/data"))
    settings = {key: "resource/it4i-salomon.trace"}
    result = slotwise.replay("workload/it4i-example.trace", cluster=f"cfg/{name}.cfg", settings=settings)
    assert (result.machine["nodes"], result.skipped, result.cluster.policy.order) == (1008, {}, "priority")
    assert result.jobs["hosts"].str.split(",").list.len().to_list() == [2, 4]


def test_a_copied_folder_uses_its_own_trace(tmp_path):
    node = (
        "COMPUTENODE AVAILABLE 0 {} PBS1 0 1 1 4 1 1 1 LINUX x [NONE] [b:1] [NONE] 1 [NONE] [NONE] [NONE]\n"
    )
    for name in ("live", "copy"):
        (tmp_path / name / "traces").mkdir(parents=True)
        (tmp_path / name / "traces/nodes").write_text(node.format(name))
        (tmp_path / name / "maui.cfg").write_text(f"SIMRESOURCETRACEFILE {tmp_path}/live/traces/nodes\n")
    for name in ("live", "copy"):
        assert read_cluster_file(tmp_path / name / "maui.cfg").cluster(1).nodes[0].name == name
