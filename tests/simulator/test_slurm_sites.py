"""What production sites have, each in a case that is small enough to work out by hand."""

import json

import polars as pl
import pytest

import slotwise
from slotwise import InputError

HEADER = (
    "JobID|User|Account|Partition|QOS|Submit|Eligible|Start|End|ElapsedRaw|TimelimitRaw|State|NNodes|NCPUS"
    "|ReqTRES|AllocTRES|NodeList|Reservation|Constraints"
)
T0 = 1_700_000_000
QUICK = "SchedulerParameters=bf_interval=1,bf_resolution=1,sched_interval=1,batch_sched_delay=0\n"
ONE_NODE = "NodeName=n1 CPUs=4\nPartitionName=p Nodes=ALL Default=YES\n"
TIERS = """NodeName=n1 CPUs=4
PreemptType=preempt/partition_prio
PartitionName=p Nodes=ALL Default=YES
PartitionName=owner Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
LIMITS = "AccountingStorageEnforce=limits\n"


def row(job, submit, run, cpus=4, *, start=None, minutes=60, nodes=1, tres="", asked=None, **cells):
    """A row of sacct. It really started at once, unless `start` says otherwise."""
    began, size = T0 + (submit if start is None else start), f"cpu={cpus},node={nodes}"
    values = {"User": "ann", "Account": "lab", "Partition": "p", "QOS": "normal", "State": "COMPLETED"}
    values |= {
        "JobID": job,
        "Submit": T0 + submit,
        "Eligible": T0 + submit,
        "Start": began,
        "End": began + run,
    }
    values |= {"ElapsedRaw": run, "TimelimitRaw": minutes, "NNodes": nodes, "NCPUS": cpus}
    values |= {"AllocTRES": f"{size},{tres}".strip(","), "NodeList": "n1"}
    values |= {"ReqTRES": f"{size},{tres if asked is None else asked}".strip(",")} | cells
    return "|".join(str(values.get(name, "")) for name in HEADER.split("|"))


@pytest.fixture
def replay(tmp_path):
    def run(conf, rows, settings=None, since="all", **files):
        (tmp_path / "slurm.conf").write_text(f"ClusterName=c\n{QUICK}{conf}")
        (tmp_path / "jobs.txt").write_text("\n".join([HEADER, *rows]) + "\n")
        for name, text in files.items():
            (tmp_path / f"{name}.{'conf' if name == 'topology' else 'txt'}").write_text(text)
        result = slotwise.replay(
            tmp_path / "jobs.txt", cluster=tmp_path / "slurm.conf", settings=settings, since=since
        )
        assert json.loads(json.dumps(result.to_dict()))["policy"]["name"] == result.policy_name
        return result

    return run


def times(result, column="start"):
    """By job, to the nearest ten seconds, since a pass comes a second or two after what causes it."""
    rows = result.jobs.select("job_id", pl.col(column) - T0).iter_rows()
    return {job: round(time, -1) for job, time in rows}


def hosts(result):
    return dict(result.jobs.select("job_id", "hosts").iter_rows())


# Preemption


def test_why_tells_that_a_job_is_suspended(replay, cli, tmp_path):
    replay(f"{TIERS}PreemptMode=SUSPEND,GANG\n", [row(1, 0, 1000), row(2, 100, 200, Partition="owner")])
    source = ("--from", tmp_path / "jobs.txt", "--cluster", tmp_path / "slurm.conf")
    assert "Job 1 is suspended on n1." in cli("why", 1, *source, "--at", T0 + 150).out
    resumed = cli("why", 1, *source, "--at", T0 + 500, "--json").json
    assert resumed["end"] - T0 == pytest.approx(3600 + 200, abs=5)


LOW_THEN_HIGH = [row(1, 0, 1000), row(2, 100, 200, Partition="owner")]


@pytest.mark.parametrize(
    ("conf", "settings", "starts", "ends"),
    [
        ("PreemptMode=CANCEL", {}, {1: 0, 2: 100}, {1: 100, 2: 300}),
        ("PreemptMode=REQUEUE", {}, {1: 300, 2: 100}, {1: 1300, 2: 300}),
        ("PreemptMode=REQUEUE\nJobRequeue=0", {}, {1: 0, 2: 100}, {1: 100, 2: 300}),
        ("PreemptMode=REQUEUE\nAuthInfo=cred_expire=400", {}, {1: 500, 2: 100}, {1: 1500, 2: 300}),
        ("PreemptMode=SUSPEND,GANG", {}, {1: 0, 2: 100}, {1: 1200, 2: 300}),
        ("PreemptMode=CANCEL", {"partitions.p.GraceTime": 50}, {1: 0, 2: 150}, {1: 150, 2: 350}),
        ("PreemptMode=CANCEL\nPreemptExemptTime=00:05:00", {}, {1: 0, 2: 300}, {1: 300, 2: 500}),
        ("PreemptMode=CANCEL", {"partitions.p.PreemptMode": "OFF"}, {1: 0, 2: 1000}, {1: 1000, 2: 1200}),
        ("PreemptMode=CANCEL", {"PreemptType": "preempt/none"}, {1: 0, 2: 1000}, {1: 1000, 2: 1200}),
    ],
)
def test_a_higher_tier_preempts(replay, conf, settings, starts, ends):
    result = replay(f"{TIERS}{conf}\n", LOW_THEN_HIGH, settings)
    assert (times(result), times(result, "end")) == (starts, ends)


def test_a_qos_preempts_only_those_that_it_lists(replay):
    conf = f"{ONE_NODE}PreemptType=preempt/qos\nPreemptMode=CANCEL\n"
    qos = "Name|Preempt|PreemptMode|GraceTime\nnormal|||\nlow||cluster|00:00:30\nhigh|low||\n"
    jobs = [row(1, 0, 1000, 2), row(2, 0, 1000, 2, QOS="low"), row(3, 100, 50, 2, QOS="high")]
    result = replay(conf, [*jobs, row(4, 200, 50, QOS="high")], qos=qos)
    assert times(result, "end") == {1: 1000, 2: 130, 3: 180, 4: 1050}


def test_no_more_jobs_are_preempted_than_must_be(replay):
    jobs = [row(job, job, 1000, 1) for job in (1, 2, 3, 4)]
    result = replay(f"{TIERS}PreemptMode=CANCEL\n", [*jobs, row(5, 100, 50, 2, Partition="owner")])
    assert result.jobs["preemptions"].sum() == 2


REQUEUED = [
    row(1, 0, 100, State="PREEMPTED"),
    row(2, 100, 200, Partition="owner"),
    row(1, 100, 1000, start=300),
]


def test_a_requeued_job_is_one_job_whose_lost_work_follows_from_the_scenario(replay):
    conf = f"{TIERS}PreemptMode=REQUEUE\n"
    preempted, spared = (replay(conf, REQUEUED, {"PreemptMode": mode}) for mode in ("REQUEUE", "OFF"))
    assert (times(preempted, "end"), len(preempted.preemptions)) == ({1: 1300, 2: 300}, 1)
    assert (times(spared, "end"), len(spared.preemptions)) == ({1: 1000, 2: 1200}, 0)


def test_stats_keep_each_attempt(replay, tmp_path):
    replay(TIERS, REQUEUED)
    assert len(slotwise.stats(tmp_path / "jobs.txt", since="all").jobs) == 3


def test_a_job_that_preemption_ended_runs_on_where_it_is_spared(replay):
    others = [row(job, 5000 * job, 1800) for job in (3, 4, 5)]
    result = replay(ONE_NODE, [row(1, 0, 100, State="PREEMPTED"), *others])
    assert times(result, "end")[1] == 1800


@pytest.mark.parametrize("key", ["PreemptMode", "partitions.p.GraceTime", "ResumeTime"])
def test_a_scenario_that_lacks_what_it_builds_on_is_refused(replay, key):
    with pytest.raises(InputError, match="would change nothing"):
        replay(ONE_NODE, [row(1, 0, 10)], {key: "CANCEL" if key == "PreemptMode" else 60})


# Outages and reservations


def events(*rows):
    lines = (f"c|{node}|{T0 + start}|{T0 + end}|{state}|{listed}" for node, start, end, state, listed in rows)
    return "\n".join(["Cluster|NodeName|TimeStart|TimeEnd|State|Cluster Nodes", *lines])


@pytest.mark.parametrize(
    ("state", "ends"),
    [
        ("DRAIN", {1: 300, 2: 600}),
        ("DRNG", {1: 300, 2: 600}),
        ("DOWN*", {1: 800, 2: 600}),
        ("IDLE~", {1: 300, 2: 300}),
    ],
)
def test_a_node_that_is_out_of_service_starts_no_job(replay, state, ends):
    jobs = [row(1, 0, 300, 2), row(2, 200, 100, 2)]
    assert times(replay(ONE_NODE, jobs, events=events(("n1", 100, 500, state, ""))), "end") == ends
    assert times(replay(ONE_NODE, jobs, {"events": "none"}), "end") == {1: 300, 2: 300}


def test_a_node_exists_only_while_the_cluster_lists_it(replay):
    conf = "NodeName=n[1-2] CPUs=4\nPartitionName=p Nodes=ALL Default=YES\n"
    listed = events(("", -100, 500, "", "n1,old1"), ("", 500, 9000, "", "n[1-2]"))
    result = replay(conf, [row(1, 0, 1000), row(2, 10, 100)], events=listed)
    assert times(result) == {1: 0, 2: 500}
    assert any("such as old1" in each for each in result.notices)


@pytest.mark.parametrize("policy", ["slurm", "easy"])
def test_a_scenario_adds_an_outage(replay, policy):
    outage = {
        "outages.x.nodes": "n1",
        "outages.x.start": T0 + 50,
        "outages.x.duration": "10m",
        "policy": policy,
    }
    assert times(replay(ONE_NODE, [row(1, 0, 10), row(2, 100, 10)], outage)) == {1: 0, 2: 650}


def test_a_past_reservation_admits_the_jobs_that_name_it(replay):
    past = f"Cluster|Name|NodeName|TimeStart|TimeEnd|Flags|TRES\nc|course|n1|{T0 + 600}|{T0 + 1200}||cpu=4\n"
    jobs = [
        row(1, 0, 100, 1, start=1200),
        row(2, 0, 100, 1, minutes=5),
        row(3, 0, 100, 1, minutes=5, Reservation="course"),
    ]
    assert times(replay(ONE_NODE, jobs, reservations=past)) == {1: 1200, 2: 0, 3: 600}
    assert times(replay(ONE_NODE, jobs, {"reservations": "none"})) == {1: 0, 2: 0, 3: 0}


def reserved(*rows):
    """Of the node n1: each has a name, a start, an end and flags."""
    lines = (f"{name}|n1|{T0 + start}|{T0 + end}|{flags}\n" for name, start, end, flags in rows)
    return "Name|NodeName|Start|End|Flags\n" + "".join(lines)


def test_a_job_need_only_start_in_its_reservation(replay):
    jobs = [row(n, 0, 400, Reservation="r") for n in (1, 2, 3)]
    result = replay(ONE_NODE, jobs, reservations=reserved(("r", 100, 700, "")))
    assert (times(result), result.never_run["job_id"].to_list()) == ({1: 100, 2: 500}, [3])


def test_a_reservation_that_was_edited_goes_on(replay):
    jobs = [row(1, 700, 400, Reservation="r"), row(2, 700, 10, Reservation="r")]
    rows = reserved(("r", 100, 1000, ""), ("r", 1000, 2000, ""))
    assert times(replay(ONE_NODE, jobs, reservations=rows)) == {1: 700, 2: 1100}


@pytest.mark.parametrize(
    ("own", "other", "start"),
    [
        ("OVERLAP", "", 100),
        ("MAINT", "MAINT", 100),
        ("OVERLAP", "MAINT", 500),
        ("", "", 500),
        ("FLEX", "", 500),
    ],
)
def test_overlapping_reservations(replay, own, other, start):
    rows = reserved(("r", 100, 9000, own), ("other", 50, 500, other))
    assert times(replay(ONE_NODE, [row(1, 0, 10, start=start, Reservation="r")], reservations=rows)) == {
        1: start
    }


def test_a_job_of_a_flexible_reservation_does_not_wait_for_it(replay):
    rows = reserved(("r", 600, 900, "FLEX,SPEC_NODES"))
    assert times(replay(ONE_NODE, [row(1, 0, 10, Reservation="r")], reservations=rows)) == {1: 0}


def test_it_prefers_the_reserved_nodes(replay):
    conf, rows = ONE_NODE.replace("n1", "n[0-1]"), reserved(("r", -10, 900, "FLEX"))
    assert hosts(replay(conf, [row(1, 0, 10, Reservation="r")], reservations=rows)) == {1: "n1"}


@pytest.mark.parametrize("policy", [{}, {"policy": "easy"}, {"policy": "conservative"}])
def test_a_reservation_is_not_known_while_jobs_start_across_it(replay, policy, tmp_path):
    jobs = [row(1, 0, 100), row(2, 500, 100), row(3, 1000, 100, start=3000)]
    assert times(replay(ONE_NODE, jobs, policy, reservations=reserved(("r", 2000, 3000, "MAINT")))) == {
        1: 0,
        2: 500,
        3: 3000,
    }
    what_if = policy | {"reservations": str(tmp_path / "reservations.txt")}
    assert times(replay(ONE_NODE, jobs, what_if)) == {1: 3000, 2: 3100, 3: 3200}


def test_a_job_that_may_overlap_it_tells_nothing_of_that(replay):
    rows = reserved(("r", 2000, 9000, ""), ("b", 1400, 8000, "OVERLAP"))
    jobs = [row(1, 10, 100, start=9000), row(2, 1500, 10, Reservation="b")]
    assert times(replay(ONE_NODE, jobs, reservations=rows)) == {1: 9000, 2: 1500}


def test_an_edited_reservation_of_some_cores_has_them_once(replay):
    rows = reserved(("r", 100, 1000, "|cpu=2"), ("r", 1000, 9000, "|cpu=2")).replace("Flags", "Flags|TRES")
    jobs = [row(1, 200, 1500, 2, Reservation="r"), row(2, 1200, 10, 2, Reservation="r")]
    assert times(replay(ONE_NODE, jobs, reservations=rows)) == {1: 200, 2: 1700}


def test_a_node_that_a_scenario_adds_was_never_absent(replay):
    events = f"NodeName|Start|End|State|ClusterNodes\n|{T0 - 9}|Unknown||n1\n"
    result = replay(ONE_NODE, [row(1, 0, 1000), row(2, 0, 10)], {"NodeName": "new1 CPUs=4"}, events=events)
    assert times(result) == {1: 0, 2: 0}


def test_a_job_that_a_failed_node_ended_for_good_does_not_come_back(replay):
    jobs = [row(1, 0, 3000, State="NODE_FAIL"), row(2, 10, 100, start=3500)]
    events = f"NodeName|Start|End|State\nn1|{T0 + 3000}|{T0 + 3500}|DOWN\n"
    assert times(replay(ONE_NODE, jobs, events=events)) == {1: 0, 2: 3500}


@pytest.mark.parametrize("cell", ["soon", "2025-13-01", 1000 * T0])
def test_an_event_without_a_time_is_an_error_with_its_line(replay, cell):
    with pytest.raises(InputError, match=r"events\.txt.*2.*expected a time"):
        replay(ONE_NODE, [row(1, 0, 10)], events=f"NodeName|Start|End|State\nn1|{cell}|Unknown|DOWN\n")


@pytest.mark.parametrize(("column", "cell", "lacks"), [("State", "DOWN", "End"), ("End", T0 + 9, "State")])
def test_events_need_their_columns(replay, column, cell, lacks):
    with pytest.raises(InputError, match=f"no row has its {lacks}"):
        replay(ONE_NODE, [row(1, 0, 10)], events=f"NodeName|Start|{column}\nn1|{T0}|{cell}\n")


def test_events_of_another_cluster_are_named(replay):
    events = f"Cluster|NodeName|Start|End|State\nfar|n1|{T0}|Unknown|DOWN\n"
    result = replay(ONE_NODE, [row(1, 0, 10)], events=events)
    assert times(result) == {1: 0}
    assert any("of the cluster far" in each for each in result.notices)


def test_a_job_that_was_cancelled_while_it_waited_held_its_plan(replay):
    gone = row(
        2, 10, 0, Start="None", End=T0 + 500, State="CANCELLED by 7", NodeList="None assigned", AllocTRES=""
    )
    jobs = [row(1, 0, 1000, 2, minutes=20), gone, row(3, 20, 100, 2)]
    assert times(replay(ONE_NODE, jobs)) == {1: 0, 3: 500}
    assert times(replay(ONE_NODE, jobs, {"cancelled": "none"})) == {1: 0, 3: 20}


def test_one_that_a_budget_may_have_held_is_left_out(replay):
    gone = row(1, 0, 0, Start="None", End=T0 + 3000, State="CANCELLED", NodeList="None assigned", QOS="spent")
    qos = "Name|GrpTRESMins\nnormal|\nspent|cpu=5\n"
    assert times(replay(ONE_NODE + LIMITS, [gone, row(2, 10, 100)], qos=qos)) == {2: 10}


# Usage and limits


@pytest.mark.parametrize(
    ("factor", "flags", "starts"),
    [(1, "", [0, 0]), (4, "", [0, 100]), (4, "UsageFactorSafe", []), (0, "", [0, 0])],
)
def test_the_usage_factor_applies_to_running_jobs(replay, factor, flags, starts):
    qos = f"Name|UsageFactor|Flags|GrpTRESRunMins\nnormal|{factor}|{flags}|cpu=200\n"
    jobs = [row(1, 0, 100, 1), row(2, 0, 100, 1), row(3, 0, 100, 1, minutes=1, QOS="other")]
    found = times(replay(ONE_NODE + LIMITS, jobs, qos=qos))
    assert [found[job] for job in (1, 2) if job in found] == starts


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"qos.high.Preempt": "lwo"}, "no QOS lwo; did you mean low"),
        ({"qos.high.Preempt": "low", "qos.low.Preempt": "high"}, "preempt each other: high, low"),
    ],
)
def test_what_sacctmgr_would_not_let_a_qos_preempt(replay, settings, problem):
    conf = f"{ONE_NODE}PreemptType=preempt/qos\nPreemptMode=REQUEUE\n"
    with pytest.raises(InputError, match=problem):
        replay(conf, [row(1, 0, 10)], settings, qos="Name|Priority\nhigh|2\nlow|1\n")


def test_usage_from_before_the_start_counts_in_fair_share(replay):
    conf = f"{ONE_NODE}PriorityType=priority/multifactor\nPriorityWeightFairshare=10000\n"
    jobs = [row(1, -9000, 5000), row(2, -10, 110, User="cat"), row(3, 10, 100), row(4, 20, 100, User="bob")]
    assert times(replay(conf, jobs, since=T0)) == {3: 200, 4: 100, 2: -10}
    assert times(replay(conf, jobs, {"usage": "none"}, since=T0)) == {3: 100, 4: 200, 2: -10}


@pytest.mark.parametrize(
    ("limit", "value", "starts"),
    [
        ("GrpTRESRunMins", "cpu=130", {1: 0, 2: 0, 3: 100}),
        ("MaxSubmitJobsPerUser", "1", {1: 0, 2: 100, 3: 200}),
        ("MaxTRESMins", "cpu=59", {}),
        ("MinTRES", "cpu=2", {}),
        ("MaxTRESPerNode", "cpu=1", {1: 0, 2: 0, 3: 0}),
    ],
)
def test_a_limit_of_a_qos_holds(replay, limit, value, starts):
    jobs = [*(row(job, 0, 100, 1) for job in (1, 2, 3)), row(4, 9000, 10, QOS="free")]
    assert times(replay(ONE_NODE + LIMITS, jobs, qos=f"Name|{limit}\nnormal|{value}\n")) == starts | {4: 9000}


def test_run_minutes_come_back_as_a_job_runs(replay):
    jobs = [row(1, 0, 3600, 1), row(2, 0, 100, 1)]
    result = replay(ONE_NODE + LIMITS, jobs, qos="Name|GrpTRESRunMins\nnormal|cpu=101\n")
    assert times(result) == {1: 0, 2: 1200}


def test_only_so_many_jobs_gain_priority_with_age(replay):
    conf = f"{ONE_NODE}{LIMITS}PriorityWeightAge=100000\nPriorityCalcPeriod=1\n"
    jobs = [row(1, 0, 1000, User="cat"), row(2, 10, 100), row(3, 20, 100), row(4, 500, 100, User="bob")]
    result = replay(conf, jobs, qos="Name|MaxJobsAccruePU\nnormal|1\n")
    assert times(result) == {1: 0, 2: 1000, 3: 1200, 4: 1100}


def test_an_association_for_one_partition_binds_only_there(replay):
    conf = f"{ONE_NODE}{LIMITS}PartitionName=debug Nodes=ALL\n"
    tree = "Account|User|Partition|ParentName|MaxJobs\nlab|||root|\nlab|ann|debug||1\nlab|ann|p||\n"
    jobs = [row(job, 0, 100, 1, Partition=name) for job, name in enumerate(("p", "p", "debug", "debug"), 1)]
    assert times(replay(conf, jobs, associations=tree)) == {1: 0, 2: 0, 3: 0, 4: 100}


# GRES, licences and constraints

TWO_MODELS = """NodeName=a1 CPUs=8 Gres=gpu:a100:2
NodeName=v1 CPUs=8 Gres=gpu:v100:2
PartitionName=p Nodes=ALL Default=YES
"""
A100 = "gres/gpu=2,gres/gpu:a100=2"


def test_a_job_needs_the_model_that_it_asked_for_and_not_the_one_that_it_got(replay):
    jobs = [
        row(1, 0, 100, tres=A100),
        row(2, 0, 100, tres=A100),
        row(3, 10, 100, tres=A100, asked="gres/gpu=2"),
    ]
    result = replay(TWO_MODELS, jobs, {"bf_min_age_reserve": 3600})
    assert (times(result), hosts(result)[3]) == ({1: 0, 2: 100, 3: 10}, "v1")


def test_a_limit_on_a_model_holds(replay):
    jobs = [row(job, 0, 100, 1, tres="gres/gpu=1,gres/gpu:a100=1") for job in (1, 2)]
    result = replay(TWO_MODELS + LIMITS, jobs, qos="Name|MaxTRESPU\nnormal|gres/gpu:a100=1\n")
    assert times(result) == {1: 0, 2: 100}


@pytest.mark.parametrize("asked", ["gres/gpu=2", A100])
def test_a_model_is_billed_whether_or_not_it_was_named(replay, asked):
    conf = (
        "NodeName=a1 CPUs=8 Gres=gpu:a100:2\nPartitionName=p Nodes=ALL TRESBillingWeights=gres/gpu:a100=10\n"
    )
    conf += "PriorityWeightFairshare=10000\nPriorityCalcPeriod=1\n"
    jobs = [row(job, job, 1000, tres=A100, asked=asked, User=user) for job, user in enumerate("aab", 1)]
    assert times(replay(conf, jobs)) == {1: 0, 2: 2000, 3: 1000}


def test_a_gpu_is_not_held_whole_and_in_shards_at_once(replay):
    conf = "NodeName=n1 CPUs=8 Gres=gpu:1,shard:4\nPartitionName=p Nodes=ALL Default=YES\n"
    shards = [row(job, 0, 100, 1, tres="gres/shard=2") for job in (1, 2, 3)]
    assert times(replay(conf, [*shards, row(4, 0, 100, 1, tres="gres/gpu=1")])) == {
        1: 0,
        2: 0,
        3: 100,
        4: 200,
    }


@pytest.mark.parametrize(
    ("settings", "second"), [({}, 100), ({"licenses.solver": 4}, 0), ({"Licenses": "solver:4"}, 0)]
)
def test_licences_are_counted(replay, settings, second):
    jobs = [row(job, 0, 100, 1, tres="license/solver=2") for job in (1, 2)]
    assert times(replay(f"{ONE_NODE}Licenses=Solver:3,other\n", jobs, settings)) == {1: 0, 2: second}


@pytest.mark.parametrize(
    ("constraint", "nodes", "expected"),
    [
        ("ib", 1, "b1"),
        ("amd&ib", 1, "c1"),
        ("amd|arm", 1, "c1"),
        ("[intel|amd]", 2, "a1,b1"),
        ("(amd|intel)&ib", 2, "b1,c1"),
        ("gone&amd", 1, "c1"),
        ("[intel*1&amd*1]", 2, "a1,b1"),
    ],
)
def test_a_constraint_chooses_the_nodes(replay, constraint, nodes, expected):
    kinds = {"a1": "intel", "b1": "intel,ib", "c1": "amd,ib"}
    conf = "".join(f"NodeName={name} CPUs=4 Features={each}\n" for name, each in kinds.items())
    job = row(1, 0, 10, 4 * nodes, nodes=nodes, Constraints=constraint)
    assert hosts(replay(conf + "PartitionName=p Nodes=ALL\n", [job])) == {1: expected}


# Nodes


def test_a_users_exclusive_node_takes_only_that_users_jobs(replay):
    jobs = [row(1, 0, 100, 1), row(2, 10, 100, 1), row(3, 20, 100, 1, User="bob")]
    assert times(replay(ONE_NODE, jobs, {"partitions.p.ExclusiveUser": "YES"})) == {1: 0, 2: 10, 3: 110}


TREE = "SwitchName=s1 Nodes=n[1-2]\nSwitchName=s2 Nodes=n[3-5]\nSwitchName=top Switches=s[1-2]\n"
FIVE = "NodeName=n[1-5] CPUs=4\nPartitionName=p Nodes=ALL\nTopologyPlugin=topology/tree\n"


def test_a_job_keeps_below_the_lowest_switch_that_it_can(replay):
    jobs = [row(1, 0, 10, 12, nodes=3)]
    assert hosts(replay(FIVE, jobs, topology=TREE)) == {1: "n3,n4,n5"}
    assert hosts(replay(FIVE, jobs, {"TopologyPlugin": "topology/none"})) == {1: "n1,n2,n3"}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("SwitchName=a Switches=a", "below itself"),
        ("SwitchName=a Switches=b", "no switch b"),
        ("Nodes=n1", "expected"),
        ("SwitchName=a", "expected"),
    ],
)
def test_a_wrong_topology_is_an_error_with_its_line(replay, text, problem):
    with pytest.raises(InputError, match=rf"topology\.conf.*1.*{problem}"):
        replay(FIVE, [row(1, 0, 10)], topology=text)


def test_prologs_and_epilogs_hold_the_node(replay):
    result = replay(ONE_NODE, [row(1, 0, 100), row(2, 0, 100)], {"prolog_time": 20, "epilog_time": "1m"})
    assert times(result) == {1: 20, 2: 200}


@pytest.mark.parametrize(
    ("settings", "start"),
    [
        ({}, 1150),
        ({"ResumeTime": 40}, 1040),
        ({"SuspendExcNodes": "n1"}, 1000),
        ({"partitions.p.SuspendTime": 2000}, 1000),
    ],
)
def test_a_job_waits_for_a_node_that_is_powered_down(replay, settings, start):
    conf = f"{ONE_NODE}SuspendProgram=/s\nResumeProgram=/r\nSuspendTime=600\nResumeTimeout=300\n"
    if "SuspendExcNodes" in settings:
        conf += "NodeName=spare CPUs=1\n"
    assert times(replay(conf, [row(1, 0, 100), row(2, 1000, 100)], settings)) == {1: 0, 2: start}
