"""slurm.conf as a cluster. test_slurm_conf_live.py holds it against a real Slurm."""

import json
import pickle
from pathlib import Path

import polars as pl
import pytest

import slotwise
from slotwise.errors import InputError
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.inputs.config import configure, parse_options
from slotwise.inputs.pipeline import Workload, prepare
from slotwise.inputs.scenarios import parse_scenario, set_up
from slotwise.model.policy import Policy
from slotwise.model.slurm import PARENT_SHARES, Multifactor, PartitionPolicy, Passes
from slotwise.queue.config_file import read_for_queue
from slotwise.queue.machine import this_host
from slotwise.queue.requests import Load
from slotwise.slurm.conf.config import SeenInJobs, SlurmConf, conf_lines
from slotwise.slurm.conf.exports import COMMANDS
from slotwise.slurm.conf.text import parse_conf
from slotwise.slurm.policy import settings_of
from slotwise.slurm.settings import seconds
from slotwise.slurm.syntax import format_duration

CONF = """\
ClusterName=demo
SelectType=select/cons_tres
NodeName=n[1-4] CPUs=8 RealMemory=32000
NodeName=g[01-02] CPUs=16 RealMemory=64000 Gres=gpu:a100:2 Features=ib
PartitionName=batch Nodes=n[1-4] Default=YES MaxTime=1-0 DefMemPerCPU=100
PartitionName=gpu Nodes=g[01-02] DefaultTime=10 DefMemPerCPU=100
"""
ASSOCIATIONS = """\
Cluster|Account|User|Par Name|Share|MaxJobs|GrpTRES|GrpTRESMins
demo|root|||1|||
demo|science||root|30|4|cpu=16|cpu=100
demo|physics||science|parent|4||
demo|physics|alice||2|4||
other|physics|bob||9|||
"""


@pytest.fixture
def conf(tmp_path):
    def write(more="", base=CONF, **beside):
        for name, text in beside.items():
            (tmp_path / f"{name}.txt").write_text(text)
        (tmp_path / "slurm.conf").write_bytes(f"{base}{more}\n".encode())
        return tmp_path / "slurm.conf"

    return write


def jobs(**columns):
    count = len(next(iter(columns.values()), [0]))
    usual = {"job_id": range(count), "submit": [0] * count, "run": [60] * count, "cpus": [1] * count}
    return pl.DataFrame(usual | columns)


def cluster_of(path, settings=None):
    return prepare(jobs(), parse_options(path, settings=settings)).cluster


def parsed(path, settings=None):
    return configure(parse_options(path, settings=settings)).slurm


def sizes(cluster):
    in_service = {node.name for node in cluster.nodes if node.available}
    return {each.name: len(each.nodes & in_service) for each in cluster.partitions}


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "30": 1800,
        "1:30": 120,
        "1:00:00": 3600,
        "2-3": 183_600,
        "1-0:5": 86_700,
        "infinite": None,
        "2h": 7200,
    }.items(),
)
def test_times(text, expected):
    assert seconds(text) == seconds(format_duration(expected)) == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("=", " = ").replace("\n", "\t# a = b\n\n"),
        lambda text: text.replace(" CPUs", " \\\n  procs").replace("NodeName", "NODENAME"),
        lambda text: text.replace("Features=ib", 'feature="ib"'),
        lambda text: "\n".join(reversed(text.splitlines()[:4])) + "\n" + text.split("\n", 4)[4],
    ],
)
def test_spellings_agree(conf, change):
    assert cluster_of(conf()) == cluster_of(conf(base=change(CONF)))


def test_nodes_come_by_weight_and_may_be_down(conf):
    more = (
        'NodeName=n10 Weight=1\nNodeName=a Weight=9 State=FUTURE\nDownNodes=n[2-3] State=DRAIN Reason="a b"'
    )
    nodes = cluster_of(conf(more)).nodes
    assert [node.name for node in nodes] == ["g01", "g02", "n1", "n2", "n3", "n4", "n10", "a"]
    assert {node.name: node.state for node in nodes if not node.available} == {
        "n2": "drain",
        "n3": "drain",
        "a": "future",
    }
    assert nodes[0].resources == {"cpus": 16, "memory": 64_000, "gpus": 2, "gpus:a100": 2}


@pytest.mark.parametrize(
    ("more", "has_memory", "is_exclusive", "grain"),
    [
        ("", True, False, 2),
        ("SelectTypeParameters=CR_CPU", False, False, 2),
        ("SelectTypeParameters=CR_Socket_Memory,CR_LLN", True, False, 8),
        ("SelectType=select/linear", False, True, 2),
    ],
)
def test_select_type(conf, more, has_memory, is_exclusive, grain):
    cluster = cluster_of(conf(f"NodeName=a Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=9\n{more}"))
    assert ("memory" in cluster.nodes[0].resources) == has_memory
    assert (cluster.partitions[0].exclusive, cluster.nodes[0].cpus_per_core) == (is_exclusive, grain)
    assert cluster.policy.slurm.least_loaded == ("LLN" in more)


def test_includes_are_found_in_a_copy_of_the_folder(conf, tmp_path):
    (tmp_path / "demo.d").mkdir()
    for name in "ab":
        (tmp_path / f"demo.d/{name}.conf").write_text(f"NodeName={name}\nMCSPlugin=mcs/user")
    slurm = parsed(conf("include /no/such/slurm/%c.d/*.conf"))
    assert [node.name for node in slurm.nodes[:2]] == ["a", "b"]
    assert [(each.file, each.line) for each in slurm.ignored()] == [
        (str(tmp_path / f"demo.d/{n}.conf"), 2) for n in "ab"
    ]


def test_policy(conf):
    path = conf(
        "PriorityWeightAge=1000 PriorityWeightFairshare=10K\nPriorityWeightTRES=CPU=5,GRES/gpu=7\n"
        "PriorityDecayHalfLife=14-0\nPriorityFlags=no_fair_tree,MAX_TRES\nPriorityUsageResetPeriod=MONTHLY\n"
        "SchedulerParameters=bf_window=2880,bf_continue,BF_MAX_JOB_USER=5,bf_resolution=0\n"
        'PartitionName=x Priority=4 QOS=Long TRESBillingWeights="CPU=1.0,Mem=0.25G,GRES/gpu:a100=2"'
    )
    slurm = cluster_of(path).policy.slurm
    weights = {"age": 1000, "fair_share": 10_240, "resources": {"cpus": 5, "gpus": 7}}
    decay = {"half_life": 14 * 86_400, "reset_period": "monthly"}
    assert slurm.priority == Multifactor(**weights, **decay, flags=("MAX_TRES", "NO_FAIR_TREE"))
    assert slurm.passes == Passes(bf_window=172_800, bf_max_job_user=5)
    assert slurm.partitions["x"] == PartitionPolicy(
        4, {"cpus": 1, "memory": 0.25 / 1024, "gpus:a100": 2}, "long"
    )
    plain = cluster_of(path, {"PriorityType": "priority/basic", "bf_interval": -1}).policy.slurm
    assert (plain.priority, plain.passes.backfill) == (Multifactor(), False)


def test_settings_go_back_into_lines(conf):
    path = conf("SchedulerParameters=bf_continue,bf_window=60\nPriorityFlags=ACCRUE_ALWAYS,MAX_TRES")
    slurm = parsed(path)
    changes = {"PriorityWeightAge": "7", "PriorityFlags": "NO_FAIR_TREE", "bf_window": "2880"}
    lines = conf_lines(changes, slurm)
    assert lines[-2:] == [
        "PriorityFlags=NO_FAIR_TREE,ACCRUE_ALWAYS",
        "SchedulerParameters=bf_continue,bf_window=2880",
    ]
    changed = parsed(path, settings=changes).policy
    assert changed == parsed(conf("\n".join(lines))).policy != slurm.policy
    assert changed == parsed(conf(), settings=settings_of(changed)).policy


def test_a_parsed_file_serves_any_overrides(conf):
    path = conf("PriorityWeightAge=5\nSchedulerParameters=bf_window=60\nPreemptType=preempt/qos")
    once = parse_conf(path.read_text(), str(path))
    first = SlurmConf(once)
    before = first.ignored()
    SlurmConf(once, {"PriorityType": "priority/basic", "SchedulerType": "sched/builtin"})
    first.unused(Policy(), SeenInJobs((), (), ()))
    for again in (first, SlurmConf(once), SlurmConf(pickle.loads(pickle.dumps(once)))):
        assert (again.policy, again.ignored()) == (first.policy, before)


@pytest.mark.parametrize("delimiter", "|,;\t")
def test_associations_are_found_beside_the_file(conf, delimiter):
    slurm = parsed(conf("AccountingStorageEnforce=safe", associations=ASSOCIATIONS.replace("|", delimiter)))
    _, science, physics, alice = slurm.policy.associations
    assert (science.shares, science.together["cpus"], science.per_user) == (30, 16, {"jobs": 4})
    assert (physics.parent, physics.shares, alice.user) == ("science", PARENT_SHARES, "alice")
    assert [(each.parameter, each.line) for each in slurm.ignored() if each.matters] == [("GrpTRESMins", 3)]


def test_a_change_to_an_account_reaches_its_users(conf):
    path = conf("AccountingStorageEnforce=limits", associations=ASSOCIATIONS)
    associations = parsed(path, settings={"accounts.science.MaxJobs": 9}).policy.associations
    assert [each.per_user for each in associations] == [{}, {"jobs": 9}, {}, {}]


def test_a_dump_with_qos(conf, cli, small_swf, tmp_path):
    (tmp_path / "dump").write_text(
        "QOS - 'high':Description='a:b=c':MaxTRESPerUser=gres/gpu:a100=2,cpu=1K:Priority=5\n"
        "Cluster - 'demo':Classification=x:Fairshare=1\nParent - root\nUser - 'bob':Fairshare=3\n"
    )
    policy = cli(
        "replay", small_swf, "--cluster", conf(), "--associations", tmp_path / "dump", "--json"
    ).json["policy"]
    assert policy["name"] == "slurm"
    assert policy["slurm"]["qos"][0]["per_user"] == {"gpus:a100": 2, "cpus": 1024}
    assert [(each["user"], each["shares"]) for each in policy["slurm"]["associations"]] == [
        ("", 1),
        ("bob", 3),
    ]


def test_missing_exports_get_their_commands(conf):
    notices = slotwise.replay(jobs(), cluster=conf("PriorityWeightFairshare=1 PriorityWeightQOS=1")).notices
    assert sum("sacctmgr -P show" in notice for notice in notices) == 2
    assert not any("sacctmgr" in notice for notice in slotwise.replay(jobs(), cluster=conf()).notices)


def test_a_policy_of_slotwise_takes_the_place_of_slurms(conf):
    path = conf("AccountingStorageEnforce=limits", associations=ASSOCIATIONS)
    policy = cluster_of(path, {"policy": "sjf"}).policy
    assert (policy.slurm, policy.order) == (None, "shortest")
    assert policy.accounting() == parsed(path).policy
    assert cluster_of(path, {"policy": "slurm", "limits.user.jobs": 2}).policy.slurm


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"nodes": "+20"}, {"batch": 24, "gpu": 2}),
        ({"nodes.gpu": "+20"}, {"batch": 4, "gpu": 22}),
        ({"nodes.ib.count": "5"}, {"batch": 4, "gpu": 5}),
        ({"nodes.n2.count": "-50%"}, {"batch": 2, "gpu": 2}),
        ({"nodes.n1.State": "DOWN"}, {"batch": 3, "gpu": 2}),
        ({"DownNodes": "n[1-2]"}, {"batch": 2, "gpu": 2}),
        ({"NodeName": "m[1-3] CPUs=4"}, {"batch": 7, "gpu": 2}),
        (
            {"nodes.big.cpus": 64, "nodes.big.count": 3, "partitions.gpu.nodes": "big,g01"},
            {"batch": 4, "gpu": 4},
        ),
        ({"PartitionName": "all Nodes=ALL"}, {"batch": 4, "gpu": 2, "all": 6}),
    ],
)
def test_more_and_fewer_nodes(conf, settings, expected):
    assert sizes(cluster_of(conf(), settings)) == expected


def test_scoped_settings_in_both_spellings(conf):
    slurms = {"partitions.batch.MaxTime": 90, "nodes.g.RealMemory": 2048, "nodes.g.Gres": "gpu:4"}
    ours = {"partitions.batch.max_time": "90m", "nodes.gpu.memory": "2G", "nodes.gpu.gpus": 4}
    cluster = cluster_of(conf(), slurms)
    assert cluster == cluster_of(conf(), ours)
    assert cluster.partitions[0].max_time == 5400
    assert cluster.nodes[0].resources == {"cpus": 16, "memory": 2048, "gpus": 4}


def test_the_summary_names_only_what_could_matter(conf, cli, small_swf):
    path = conf("SlurmdPort=1\nKillWait=5\nMCSPlugin=mcs/user\nPriorityWeigthAge=5")
    out = " ".join(cli("replay", small_swf, "--cluster", path).out.split())
    assert "MCSPlugin (line 9): jobs with different labels may share a node" in out
    assert "did you mean PriorityWeightAge?" in out
    assert "2 settings that cannot change a schedule" in out
    assert "SlurmdPort" not in out


def test_jobs_of_lost_partitions_move(conf):
    history = jobs(
        partition=["a", "b", "c", "x,gpu"],
        used_hosts=["g01", "z1", None, None],
        gpus=[0, 0, 1, 0],
        hosts=[None, "z1", None, None],
    )
    replay = slotwise.replay(history, cluster=conf())
    assert replay.jobs["partition"].to_list() == ["gpu", "batch", "gpu", "gpu"]
    chosen = {"partitions.b.Alternate": "gpu", "partitions.a.State": "DOWN"}
    assert (
        slotwise.replay(history, cluster=conf(), settings=chosen).jobs["partition"].to_list() == ["gpu"] * 3
    )


def test_only_jobs_that_really_ran_get_past_max_time(conf):
    history = jobs(partition=["batch", "batch", "gpu"], limit=[200_000, None, None], start=[0, 0, 0])
    assert slotwise.replay(history, cluster=conf()).jobs["limit"].to_list() == [200_000, 86_400, 600]
    assert len(slotwise.replay(history.drop("start"), cluster=conf()).never_run) == 1
    assert (
        len(slotwise.replay(history, cluster=conf(), settings={"partitions.batch.MaxTime": "1-0"}).never_run)
        == 1
    )


def test_access_is_not_held_against_jobs_that_really_ran(conf):
    path = conf(
        "PartitionName=p Nodes=ALL AllowAccounts=science AllowGroups=wheel", associations=ASSOCIATIONS
    )
    history = jobs(partition=["p", "p", "p", "batch"], account=["physics", "arts", None, "arts"])
    replay = slotwise.replay(history, cluster=path)
    assert replay.jobs["account"].to_list() == ["physics", None, "arts"]
    assert replay.skipped["has no access to the partition p"].count == 1
    ran = history.with_columns(start=0)
    assert len(slotwise.replay(ran, cluster=path).jobs) == 4
    assert (
        len(slotwise.replay(ran, cluster=path, settings={"partitions.batch.DenyAccounts": "arts"}).jobs) == 3
    )


RULES = ["State=DOWN", "ReqResv=YES", "MaxNodes=1", "MinNodes=3", "MaxCPUsPerNode=2", "MaxMemPerNode=4000"]
WIDE = jobs(partition=["p"], cpus=[8], nodes=[2], memory_mb=[16_000])


@pytest.mark.parametrize("policy", [None, "easy"])
@pytest.mark.parametrize("rule", RULES)
def test_a_rule_yields_only_to_jobs_that_really_broke_it(conf, rule, policy):
    path, ran = conf(f"PartitionName=p Nodes=ALL {rule}"), WIDE.with_columns(start=0)
    typed = dict([f"partitions.p.{rule}".split("=")])
    assert len(slotwise.replay(ran, cluster=path, policy=policy).jobs) == 1
    for history, settings in ((WIDE, None), (ran, typed)):
        replay = slotwise.replay(history, cluster=path, policy=policy, settings=settings)
        assert [("turned away" in why, each.count) for why, each in replay.skipped.items()] == [(True, 1)]


@pytest.mark.parametrize("policy", [None, "easy"])
def test_rules_for_memory_hold_under_any_policy(conf, policy):
    def starts(history, **settings):
        return slotwise.replay(history, cluster=path, policy=policy, settings=settings).jobs["start"].max()

    path = conf("PartitionName=p Nodes=n1 DefMemPerCPU=20000\nPartitionName=q Nodes=n1 MaxMemPerCPU=1000")
    assert starts(jobs(partition=["p"] * 3, memory_mb=[None, None, 1])) >= 60
    greedy = jobs(partition=["q"] * 2, memory_mb=[5000] * 2, nodes=[1] * 2)
    assert starts(greedy) >= 60
    assert starts(greedy.with_columns(start=0)) < 60
    assert starts(greedy.with_columns(start=0), MaxMemPerCPU=1000) >= 60


def test_a_scenario_says_why_it_turns_jobs_away(conf):
    vs = "policy=easy partitions.p.MaxNodes=1"
    result = slotwise.compare(WIDE, vs, cluster=conf("PartitionName=p Nodes=ALL"), shakes=1)
    assert result.scenarios[0].stranded.reason == (
        "job 0: is turned away by its partition; p allows a job at most 1 nodes, not 2"
    )


def test_jobs_that_name_no_partition_go_where_they_ran(conf):
    history = jobs(used_hosts=["g[01-02]", "n1,g01", "z", "z"], gpus=[0, 0, 1, 0], start=[0] * 4)
    assert slotwise.replay(history, cluster=conf()).jobs["partition"].to_list() == ["gpu", "batch"] * 2


@pytest.mark.parametrize("policy", [None, "easy"])
def test_an_account_that_is_locked_now_keeps_its_past_jobs(conf, policy):
    path = conf("AccountingStorageEnforce=limits", associations="Account|GrpJobs|GrpTRES\nold|0|cpu=1\n")
    ran = jobs(account=["old"] * 2, start=[0, 60])
    assert slotwise.replay(ran, cluster=path, policy=policy).jobs["start"].max() >= 60
    assert slotwise.replay(ran.drop("start"), cluster=path, policy=policy).jobs.is_empty()
    typed = {"accounts.old.GrpJobs": 0}
    assert slotwise.replay(ran, cluster=path, policy=policy, settings=typed).jobs.is_empty()


def test_what_the_exports_leave_out_is_named(conf):
    path = conf(associations=ASSOCIATIONS, qos="Name|Priority\nhigh|5\nlow|1\nTotal|6\n")
    replay = slotwise.replay(jobs(account=["physics", "arts"], qos=["high", "gone"]), cluster=path)
    assert [each.name for each in replay.cluster.policy.slurm.qos] == ["high", "low"]
    for words in ("other clusters (other) are left out: 1.", "the account arts;", "the qos gone;"):
        assert words in " ".join(replay.notices)


def test_whole_nodes_stay_whole_under_another_policy(conf):
    replay = slotwise.replay(jobs(cpus=[1] * 5), cluster=conf("SelectType=linear"), policy="easy")
    assert replay.jobs["start"].to_list() == [0, 0, 0, 0, 60]


def test_the_example_fits_the_default_partition(conf):
    history = prepare(None, parse_options(conf())).history
    work = (history.jobs["cpus"] * history.jobs["run"]).sum()
    assert work / history.jobs["submit"].max() < 32


def test_the_example_does_not_swamp_whole_nodes(conf):
    settings = {"SelectType": "select/linear", "partitions.batch.MaxTime": 60}
    example = prepare(None, parse_options(conf(), settings=settings)).history.jobs
    node_seconds = ((example["cpus"] / 8).ceil() * example["run"]).sum()
    assert node_seconds / 4 / example["submit"].max() == pytest.approx(0.9, abs=0.02)
    assert example["limit"].max() == 3600


def test_a_scenario_may_be_relative(conf):
    baseline = parse_options(conf("PriorityWeightAge=100"))
    changes = {"PriorityWeightAge": "+50%", "nodes.gpu": "+20"}
    cluster = set_up(Workload.of(slotwise.read(jobs())), baseline, changes).inputs.cluster
    assert (cluster.policy.slurm.priority.age, sizes(cluster)["gpu"]) == (150, 22)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("NodeName=n1", "already a node n1"),
        ("NodeName=x[3-1]", "rising ranges"),
        ("NodeName=x[1-9999][1-9999]", "more than 1,000,000"),
        ("NodeName=x CPUs=many", "whole number"),
        ("NodeName=x CPUs=2 CoreSpecCount=2", "0 cpus"),
        ("NodeName=x Gres=gpu:a:b:c", "not a resource"),
        ('NodeName=x Features="a b', "quotes do not match"),
        ("NodeName=g1 Name=gpu File=/dev/nvidia0", "gres.conf"),
        ("PartitionName=p Nodes=nosuch", "no node or NodeSet nosuch"),
        ("PartitionName=p MaxTime=soon", "not a time"),
        ("PartitionName=gpu", "already a partition"),
        ("SchedulerParameters=bf_window=wide", "bf_window"),
        ("PriorityWeightTRES=cpu", "such as cpu=4"),
        ("Include slurm.conf", "includes itself"),
        ("Include nodes.conf", "no file nodes.conf"),
        ("hello", "expected Key=value"),
    ],
)
def test_errors_have_their_line(conf, line, problem):
    with pytest.raises(InputError, match=rf"slurm.conf:7: .*{problem}"):
        parsed(conf(line))


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("   Cluster    Account\n---------- ----------\n", "1: .*sacctmgr -P show assoc"),
        ("Account|Share\na|1|2\n", "2: the row has 3 fields"),
        ("Account|Share\na|lots\n", "2: Fairshare"),
        ("Account|ParentName\na|b\nb|a\n", "2: .*under itself"),
    ],
)
def test_bad_exports(conf, table, problem):
    with pytest.raises(InputError, match=f"associations.txt:{problem}"):
        parsed(conf(associations=table))


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("PriorityWeigthAge", 1, "did you mean PriorityWeightAge"),
        ("MCSPlugin", "mcs/user", "would change nothing"),
        ("MaxTime", 5, "partitions.NAME.MaxTime"),
        ("partitions.bach.MaxTime", 5, "did you mean batch"),
        ("nodes.gpus", "+1", "did you mean gpu"),
        ("nodes.gpu", "-3", "-1 of 2 nodes"),
        ("bf_window", 0, "from 1 to 43,200"),
    ],
)
def test_bad_overrides(conf, key, value, problem):
    with pytest.raises(InputError, match=f"^--set.*{problem}"):
        parsed(conf(), settings={key: value})


def test_a_site_of_pilots_is_not_taken_for_slurm_conf(conf):
    path = conf(base='[nodes.a]\ncpus = 1\nos = """\nClusterName=x\n"""')
    assert read_cluster_file(path).slurm is None


def test_the_queue_refuses_it(conf):
    with pytest.raises(InputError, match=r"slurm.conf can be replayed"):
        read_for_queue(Load(cluster=str(conf())), this_host())


@pytest.mark.parametrize(
    "line",
    [
        'AuthInfo="cred_expire=600","ttl=900"',
        'MailProg="/bin/a',
        "DebugFlags+=Backfill",
        "SlurmctldLogFile=/a\\#b\\\\",
        "PowerAction=on Location=slurmd Program=/bin/true",
        "PriorityDecayHalfLife=INFINITE",
        "SchedulerParameters=bf_max_job_user=-1,bf_interval=30.5",
        "NodeSet=none Nodes=gone[1-2]",
        "DownNodes=gone",
        "# from scontrol: NodeName=n1 CPUTot=8",
    ],
)
def test_what_slurm_takes_is_taken(conf, line):
    slurm = parsed(conf(f"{line}\nNodeName=z CPUs=2 Gres=scratch:1600000000000"))
    assert sum(node.resources["cpus"] for node in slurm.nodes) == 66
    assert not [each for each in slurm.ignored() if "does not know" in each.reason]


def test_a_list_is_read_as_slurm_reads_it(conf):
    path = conf('SchedulerParameters="bf_window=2d","bf_window=90",bf_resolution=5')
    assert cluster_of(path).policy.slurm.passes == Passes(bf_window=120, bf_resolution=5)
    assert sizes(cluster_of(conf("PartitionName=f Nodes=feature{ib},n1")))["f"] == 3


@pytest.mark.parametrize(
    ("rule", "is_whole", "is_named"),
    [
        *((rule, True, False) for rule in ("Exclusive=NODE", "OverSubscribe=EXCLUSIVE", "Shared=exclusive")),
        *((rule, False, False) for rule in ("Exclusive=user", "ExclusiveUser=YES")),
        ("OverSubscribe=YES:2", False, True),
        *((rule, True, True) for rule in ("Exclusive=TOPO", "ExclusiveTopo=YES")),
        *((rule, False, False) for rule in ("Exclusive=NO", "ExclusiveUser=NO", "OverSubscribe=FORCE:1")),
    ],
)
def test_every_spelling_of_exclusivity(conf, rule, is_whole, is_named):
    path = conf(f"PartitionName=p Nodes=ALL {rule}")
    slurm = parsed(path)
    assert (slurm.partitions[-1].exclusive, any(e.matters for e in slurm.ignored())) == (
        is_whole,
        is_named,
    )
    is_per_user = rule.lower() in ("exclusive=user", "exclusiveuser=yes")
    assert slurm.policy.partitions["p"].exclusive_user == is_per_user
    for key in ("Exclusive", "OverSubscribe"):
        assert not cluster_of(path, {f"partitions.p.{key}": "NO"}).partitions[-1].exclusive


def test_the_defaults_of_an_older_slurm(conf):
    weighted = CONF.replace("cons_tres", "cons_res") + "PriorityWeightAge=5"
    old = parsed(conf(base=weighted))
    assert old.policy.priority == Multifactor()
    assert [each.parameter for each in old.ignored() if each.matters] == ["PriorityWeightAge"]
    assert parsed(conf("\nPriorityType=priority/multifactor", weighted)).policy.priority.age == 5
    unclear = slotwise.replay(jobs(), cluster=conf("PriorityWeightAge=5"))
    assert any("PriorityType=priority/basic" in notice for notice in unclear.notices)
    without = conf("SlurmctldPlugstack=x", CONF.replace("SelectType=select/cons_tres", ""))
    assert cluster_of(without).partitions[0].exclusive


@pytest.mark.parametrize(
    ("key", "release", "is_old"), [("Slurm", "23.02.7", True), ("slurm", "23.11.1", False)]
)
def test_the_version_in_sacct_json_chooses_the_defaults(conf, tmp_path, key, release, is_old):
    job = {
        "job_id": 1,
        "time": {"submission": 100, "start": 100, "end": 160, "elapsed": 60, "limit": 5},
        "tres": {"allocated": [{"type": "cpu", "count": 1}]},
        "state": {"current": "COMPLETED"},
    }
    (export := tmp_path / "jobs.json").write_text(
        json.dumps({"jobs": [job], "meta": {key: {"release": release}}})
    )
    path = conf("PriorityWeightAge=5", "NodeName=n1 CPUs=4\nPartitionName=p Nodes=n1 Default=YES\n")
    for history in (export, slotwise.read(export)):
        result = slotwise.replay(history, cluster=path)
        assert result.cluster.policy.slurm.priority.age == (0 if is_old else 5)
        assert result.cluster.partitions[0].exclusive == is_old
        assert not any("For an older" in notice for notice in result.notices)


@pytest.mark.parametrize("included", ["nodes.conf", "conf.d/*.conf"])
def test_a_copy_reads_its_own_files_where_the_original_exists(tmp_path, included):
    for folder, count in (("live", 4), ("copy", 24)):
        (path := tmp_path / folder / included.replace("*", "a")).parent.mkdir(parents=True)
        path.write_text(f"NodeName=n[1-{count}]")
        (tmp_path / folder / "slurm.conf").write_text(f"ClusterName=x\nInclude {tmp_path}/live/{included}")
    assert [len(parsed(tmp_path / f"{each}/slurm.conf").nodes) for each in ("live", "copy")] == [4, 24]


def test_a_file_elsewhere_is_not_taken_for_its_namesake(conf, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/extra.txt").write_text("NodeName=right")
    slurm = parsed(conf(f"Include {tmp_path}/shared/extra.txt", extra="NodeName=wrong"))
    assert slurm.nodes[-1].name == "right"


LISTING = """\
Configuration data as of 2024-05-06T12:00:00
SelectType              = select/cons_tres
NodeName=n1 CoresPerSocket=8
   CPUAlloc=0 CPUTot=8
   RealMemory=32000 Sockets=1 State=DOWN
   Reason=moved CPUTot=2 Rack=7 [root@2024-05-06T11:00:00]

NodeName=n2 CoresPerSocket=8
   CPUAlloc=0 CPUTot=8
   RealMemory=32000 Sockets=1 State=FUTURE

PartitionName=p
   Nodes=n[1-4]
   State=UP TotalNodes=4
"""


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: text.replace("NodeName=n2", " NodeName=n2"),
        lambda text: text.replace("\n", "\n\t"),
        lambda text: text.replace("\n   ", "\n"),
        lambda text: (
            f"{text}$ scontrol show res\nReservationName=r StartTime=1\n Nodes=n1\n NodeName=n1 CoreIDs=0"
        ),
        lambda text: text.replace("\n", "\r\n\r\n").replace(" ", "\N{NO-BREAK SPACE}"),
    ],
)
def test_a_listing_may_be_pasted_and_may_hide_nodes(conf, change):
    slurm = parsed(conf(base=change(LISTING)))
    found = [(node.name, node.resources, node.available) for node in slurm.nodes]
    assert found == [(name, {"cpus": 8, "memory": 32_000}, name == "n1") for name in ("n1", "n2")]
    assert "left out: 2, such as n3" in slurm.notices[0]
    assert not any(each.matters for each in slurm.ignored())


@pytest.mark.parametrize(
    ("lost", "problem"),
    [("NodeName=n2 CoresPerSocket=8", "CPUTot comes twice"), ("   State=UP TotalNodes=4", "has no State")],
)
def test_a_listing_that_has_lost_a_line(conf, lost, problem):
    with pytest.raises(InputError, match=problem):
        parsed(conf(base=LISTING.replace(lost, "")))


def test_devices_that_the_history_does_not_tell_of_are_named(conf):
    qos = "Name|MaxTRESPU\nnormal|gres/gpu:a100=1\n"
    path = conf("NodeName=s Gres=shard:4\nAccountingStorageEnforce=limits", qos=qos)
    without, with_gpus = (
        slotwise.replay(jobs(start=[0], gpus=[n], partition=["gpu"]), cluster=path) for n in (0, 1)
    )
    assert [sum("gres/gpu." in each for each in replay.notices) for replay in (without, with_gpus)] == [1, 0]
    assert any("Nodes have shard" in each for each in with_gpus.notices)
    assert [each.parameter for each in with_gpus.ignored if each.matters] == ["MaxTRESPU"]


def unused(path, scenario):
    options = parse_options(path, settings=parse_scenario(scenario))
    return prepare(jobs(account=["physics"]), options).unused_overrides()


@pytest.mark.parametrize(
    ("of_file", "scenario"),
    [
        *(("", f"partitions.batch.{each}") for each in ("OverSubscribe=FORCE:2", "OverSubscribe=YES")),
        *(("", f"partitions.batch.{each}") for each in ("GraceTime=60", "AllowGroups=a", "QOS=long")),
        *(("", f"partitions.batch.{each}") for each in ("PriorityJobFactor=9", "TRESBillingWeights=cpu=2")),
        ("", "PartitionName=p Nodes=ALL OverSubscribe=FORCE"),
        ("PartitionName=p Nodes=ALL OverSubscribe=FORCE:2", "partitions.p.OverSubscribe=NO"),
        *(("", f"SchedulerParameters={each}") for each in ("bf_busy_nodes", "bf_window=60,novel=1")),
        *(("", each) for each in ("PriorityFlags=ACCRUE_ALWAYS", "PriorityFlags=NO_FAIR_TREE")),
        *(("", each) for each in ("PriorityMaxAge=1-0", "PriorityFavorSmall=YES", "PriorityCalcPeriod=1")),
        ("", "SelectTypeParameters=CR_Core_Memory,CR_Pack_Nodes"),
        ("", "AccountingStorageEnforce=qos"),
        ("PreemptMode=OFF", "PreemptType=preempt/qos"),
        ("PriorityWeightFairshare=1", "FairShareDampeningFactor=5"),
        ("PriorityWeightFairshare=1", "accounts.nobody.Fairshare=5"),
        ("PriorityType=priority/basic", "PriorityWeightAge=5"),
        ("SchedulerType=sched/builtin", "bf_window=60"),
        ("SchedulerParameters=bf_interval=-1", "bf_window=60"),
        *(("SelectTypeParameters=CR_Core", each) for each in ("nodes.gpu.RealMemory=9", "DefMemPerCPU=9")),
        *(
            ("", each)
            for each in (
                "qos.normal.Priority=5",
                "qos.normal.MaxJobsPU=5",
                "qos.normal.Flags=RequiresReservation",
            )
        ),
        ("AccountingStorageEnforce=limits", "qos.normal.GrpTRES=license/x=1"),
        *(("", f"policy=easy {each}") for each in ("bf_window=60", "partitions.gpu.PriorityTier=5")),
        ("AccountingStorageEnforce=limits", "policy=easy accounts.physics.Fairshare=1"),
        ("AccountingStorageEnforce=limits", "policy=easy qos.normal.Flags=NoReserve"),
        ("PriorityWeightFairshare=1", "policy=easy partitions.gpu.TRESBillingWeights=cpu=2"),
    ],
)
def test_a_setting_that_the_model_ignores_is_found(conf, of_file, scenario):
    assert list(unused(conf(of_file), scenario)) == [list(parse_scenario(scenario))[-1]]


@pytest.mark.parametrize(
    ("of_file", "scenario"),
    [
        (
            "",
            "partitions.batch.OverSubscribe=EXCLUSIVE nodes.gpu.RealMemory=9 nodes.gpu.count=3 bf_window=60",
        ),
        ("", "PriorityWeightAge=5 PriorityMaxAge=1-0 PriorityDecayHalfLife=7-0 PriorityFlags="),
        ("", "PriorityWeightFairshare=5 accounts.physics.Fairshare=2 PriorityFlags=NO_FAIR_TREE,MAX_TRES"),
        ("", "AccountingStorageEnforce=associations,limits qos.normal.MaxJobsPU=5"),
        ("SchedulerParameters=bf_continue,defer", "SchedulerParameters=bf_continue,defer,bf_window=60"),
        (
            "AccountingStorageEnforce=limits",
            "policy=easy accounts.physics.GrpJobs=1 partitions.gpu.MaxTime=5",
        ),
        (
            "AccountingStorageEnforce=limits",
            "policy=easy accounts.physics.MaxJobs=1 qos.normal.Flags=OverPartQOS partitions.gpu.QOS=normal",
        ),
    ],
)
def test_a_setting_that_the_model_uses_is_not(conf, of_file, scenario):
    assert unused(conf(of_file), scenario) == {}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("NodeName=h[1-20000]\n" + "".join(f"PartitionName=p{n} Nodes=ALL\n" for n in range(900)), "in all"),
        ("NodeName=h[1-20000]\n" + "".join(f"NodeSet=s{n} Nodes=ALL\n" for n in range(900)), "in all"),
        ("NodeName=DEFAULT " + " ".join(f"k{n}=1" for n in range(900)), "200 keys"),
        ("NodeName=h[1-999999]", "more than 200,000 nodes"),
        ("NodeSet=s Nodes=h[1-999999]", "more than 200,000 nodes"),
        ("NodeName=h CPUs=4 CpuSpecList=0-999998", "cpus at most"),
        ("Include twice.txt\n" * 40, "included 1,000 times"),
        ("\n" * 1_000_001, "1,000,000 lines"),
    ],
    ids=range(8),
)
def test_a_small_file_cannot_grow_without_bound(conf, text, problem):
    with pytest.raises(InputError, match=problem):
        parsed(conf(text, twice="Include leaf.txt\n" * 40, leaf="KillWait=1"))


def test_nodes_that_register_themselves_are_inferred_into_their_partitions(conf):
    pods = "MaxNodeCount=64\nNodeSet=pods Feature=pod\nPartitionName=p Nodes=pods MaxTime=30"
    columns = {"used_hosts": ["w-0", "w-1", "retired1"], "partition": ["p", "p", "batch"], "start": [0] * 3}
    history = jobs(cpus=[8] * 3, **columns)
    mixed = slotwise.replay(history, cluster=conf(pods))
    assert (sizes(mixed.cluster), mixed.cluster.partitions[-1].max_time) == (
        {"batch": 4, "gpu": 2, "p": 2},
        1800,
    )
    assert sum("inferred from where jobs ran: w (2 × 8 cpus)" in notice for notice in mixed.notices) == 1
    alone = slotwise.replay(
        history.head(2), cluster=conf(pods, base="ClusterName=x\n"), settings={"nodes.w": "+1"}
    )
    assert (sizes(alone.cluster), alone.cluster.policy.slurm is not None) == ({"p": 3}, True)


def test_the_manual_exports_every_limit():
    manual = (Path(__file__).parents[2] / "docs/reference/configs.md").read_text()
    assert all(command in manual for command in (COMMANDS["associations"], COMMANDS["qos"]))
