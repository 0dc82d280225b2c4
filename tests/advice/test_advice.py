from dataclasses import replace
from datetime import UTC

import pytest

import slotwise
from slotwise.advice.node_offers import offers
from slotwise.advice.outlook import ANY_OWNER, Outlook
from slotwise.advice.windows import WindowQuery, windows
from slotwise.engine import estimated_starts, forecast, next_pass
from slotwise.formats.snapshot_file import write_snapshot
from slotwise.model.cluster import Admission, Cluster, Node, Partition, Slot
from slotwise.model.job import Owner, Scope, Shape, TaskGroup
from slotwise.model.policy import PRESETS, Policy
from slotwise.model.priority import Limit
from slotwise.model.reservation import Access, Reservation
from slotwise.model.slurm import Association, Multifactor, SlurmPolicy
from slotwise.model.snapshot import Hidden, RunningJob, Snapshot, WaitingJob

NOW, HOUR = 1_800_000_000, 3600
ANN, BOB = Owner("ann"), Owner("bob")
WHOLE = {"cpus": 8, "memory": 8000}
NAMES = frozenset(["n1", "n2", "n3"])
NODES = tuple(Node(name, WHOLE | ({"gpus": 2} if name == "n3" else {})) for name in sorted(NAMES))


def shapes(nodes, cpus, seconds, partition=""):
    return [Shape([TaskGroup(nodes, {"cpus": cpus}, 1)], seconds, Scope(partition))]


def empty(nodes=NODES, **cluster):
    return Snapshot(NOW, "slurm", Cluster(nodes, timezone=UTC, **cluster), caller=ANN)


def busy(**changes):
    """n1 is full for two hours. Then job 2 takes n1 and n2, so n2 is free until then, and n3 for ever."""
    running = [RunningJob("1", BOB, NOW - HOUR, NOW + 2 * HOUR, {"n1": WHOLE})]
    plan = {"planned_start": NOW + 2 * HOUR, "planned_holds": {"n1": WHOLE, "n2": WHOLE}}
    waiting = [WaitingJob("2", BOB, NOW - 60, shapes(2, 8, HOUR), priority=9, **plan)]
    return replace(empty(), **{"running": running, "waiting": waiting} | changes)


def sizes(snapshot, **query):
    return [(each.cpus, each.seconds) for each in windows(Outlook(snapshot), WindowQuery(**query))]


def kinds(answer):
    return [reason.kind for reason in answer.reasons]


def with_job(**job):
    snapshot = busy()
    snapshot.waiting.append(
        WaitingJob(**{"id": "3", "owner": ANN, "submit": NOW, "shapes": shapes(3, 8, HOUR)} | job)
    )
    return snapshot


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, [(16, 2 * HOUR), (8, None)]),
        ({"min_seconds": 2 * HOUR}, [(16, 2 * HOUR), (8, None)]),
        ({"min_seconds": 2 * HOUR + 1}, [(8, None)]),
        ({"min_nodes": 2}, [(16, 2 * HOUR)]),
        ({"min_cpus": 17}, []),
        ({"memory_per_cpu": 3000}, [(4, 2 * HOUR), (2, None)]),
        ({"memory_per_node": 8001}, []),
        ({"gpus_per_node": 2}, [(8, None)]),
        ({"gpus_per_cpu": 1}, [(2, None)]),
    ],
)
def test_windows_answer_the_query(query, expected):
    assert sizes(busy(), **query) == expected


def test_a_plan_is_protected_from_its_rounded_start_less_the_delay():
    assert sizes(busy(plan_resolution=1000, start_delay=30))[0] == (16, 7000 - 30)


def test_plans_are_made_where_the_source_has_none():
    waiting = [WaitingJob("2", BOB, NOW, shapes(3, 8, HOUR)), WaitingJob("3", BOB, NOW, shapes(1, 3, HOUR))]
    assert sizes(busy(waiting=waiting, plans_known=False)) == [(13, 2 * HOUR)]
    fcfs = busy(waiting=waiting, cluster=Cluster(NODES, policy=PRESETS["fcfs"]))
    assert sizes(fcfs) == []
    assert slotwise.when(fcfs, time=60).start == NOW + 3 * HOUR


def test_nothing_is_promised_behind_more_plans_than_can_be_made():
    waiting = [WaitingJob("2", BOB, NOW, shapes(3, 8, HOUR), tasks=10**8)]
    cluster = Cluster(NODES, policy=PRESETS["conservative"])
    assert sizes(busy(cluster=cluster, waiting=waiting, plans_known=False)) == []


def test_a_change_keeps_to_a_partitions_least_nodes():
    snapshot = busy(cluster=Cluster(NODES, (Partition("p", NAMES, min_nodes=2),)))
    assert [each.flags for each in slotwise.when(snapshot, nodes=3, time=60).changes] == ["--nodes 2"]


def test_an_overdue_job_is_not_counted_on_to_end():
    snapshot = empty(NODES[:1])
    snapshot.running = [RunningJob("1", BOB, 0, NOW - 1, {"n1": {"cpus": 4}})]
    plan = {"planned_start": NOW + 600, "planned_holds": {"n1": {"cpus": 4}}}
    snapshot.waiting = [WaitingJob("2", BOB, 0, shapes(1, 4, HOUR), **plan)]
    assert sizes(snapshot) == [(4, 600)]
    assert slotwise.when(snapshot, cpus=8, time=60).start == NOW + forecast.GRACE


def test_reservations_admit_by_identity_or_by_length():
    access = Access(users=frozenset(["bob"]), max_time=HOUR)
    snapshot = empty(reservations=(Reservation("debug", frozenset(["n1"]), access=access),))
    assert sizes(snapshot) == [(24, HOUR), (16, None)]
    assert sizes(snapshot, owner=BOB) == sizes(snapshot, owner=ANY_OWNER) == [(24, None)]


def test_a_reservation_that_must_be_named():
    reservation = Reservation("mine", NAMES, NOW, NOW + HOUR, access=Access(frozenset(["ann"])), by_name=True)
    snapshot = empty(reservations=(reservation,))
    assert slotwise.when(snapshot, time=60).start == NOW + HOUR
    assert slotwise.when(snapshot, time=60, reservation="mine").starts_now
    assert slotwise.when(snapshot, time=60, reservation="mine", user="bob").never


@pytest.mark.parametrize(
    ("most", "expected"),
    [
        ({"cpus": 10}, [(2, None)]),
        ({"jobs": 1}, []),
        ({"nodes": 2}, [(8, None)]),
        ({"cpu_seconds": 24 * HOUR + 1600}, [(16, 100), (8, 200), (1, 1600)]),
    ],
)
def test_limits_cut_windows_down(most, expected):
    cluster = Cluster(NODES, policy=Policy(limits=(Limit("user", "bob", most),)))
    assert sizes(busy(cluster=cluster), owner=BOB) == expected
    assert sizes(busy(cluster=cluster)) == sizes(busy())


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"max_time": HOUR}, [(24, HOUR)]),
        ({"max_nodes": 2}, [(16, None)]),
        ({"min_nodes": 4}, []),
        ({"max_cpus_per_node": 3}, [(9, None)]),
        ({"default_memory_per_cpu": 2000}, [(12, None)]),
        ({"default_memory_per_node": 5000}, [(24, None)]),
        ({"default_memory_per_node": 9000}, []),
        ({"closed": "is down"}, []),
        ({"admission": Admission(users=frozenset(["bob"]))}, []),
    ],
)
def test_partition_rules_bound_windows_and_jobs(rules, expected):
    snapshot = empty(partitions=(Partition("p", NAMES, **rules),))
    assert sizes(snapshot) == expected
    assert slotwise.when(snapshot, nodes=3, cpus=8, time="2h").starts_now == (expected == [(24, None)])


def test_nodes_that_are_likely_taken_are_left_out():
    snapshot = busy(hidden=[Hidden("An array may hold n3.", frozenset(["n3"]), True)])
    (window,) = windows(Outlook(snapshot), WindowQuery())
    assert (window.free, window.hidden) == ({"n2": 8}, ("An array may hold n3.",))
    answer = slotwise.when(snapshot, time="3h")
    assert (answer.starts_now, answer.certain, kinds(answer)) == (False, False, ["plan", "hidden"])


def test_a_job_that_ends_before_what_is_hidden_is_certain():
    snapshot = busy(hidden=[Hidden("Something.", frozenset(["n2", "n3"]), after=NOW + 2 * HOUR)])
    assert [each.certain for each in windows(Outlook(snapshot), WindowQuery())] == [True, False]
    assert [slotwise.when(snapshot, time=2 * HOUR + more).certain for more in (0, 1)] == [True, False]


@pytest.mark.parametrize(
    ("site", "behind_a_plan", "behind_a_job"),
    [
        ({}, True, True),
        ({"first_come": False}, False, True),
        ({"preempts": True}, False, False),
        ({"cluster": Cluster(NODES, policy=PRESETS["sjf"])}, False, True),
        ({"cluster": Cluster(NODES, policy=replace(PRESETS["sjf"], keep_reservations=True))}, True, True),
    ],
)
def test_not_now_is_certain_only_if_the_job_cannot_get_ahead(site, behind_a_plan, behind_a_job):
    answers = [slotwise.when(busy(**site), nodes=nodes, time="3h") for nodes in (2, 3)]
    assert [(each.starts_now, each.certain) for each in answers] == [
        (False, behind_a_plan),
        (False, behind_a_job),
    ]


def test_a_waiting_job_s_rank_is_not_in_doubt():
    snapshot = replace(with_job(shapes=shapes(2, 8, 3 * HOUR)), first_come=False)
    answer = slotwise.why(3, snapshot)
    assert (kinds(answer), answer.hidden) == (["plan", "queue"], [])


def test_memory_that_costs_cpus_is_not_certain():
    snapshot = empty(partitions=(Partition("batch", NAMES, default=True, max_memory_per_cpu=1000),))
    answers = [slotwise.when(snapshot, cpus=4, memory=memory, time="1h") for memory in (4000, 4001)]
    assert [(each.starts_now, each.certain) for each in answers] == [(True, True), (True, False)]


def test_a_bare_time_on_slurm_is_said_to_be_seconds():
    notes = [slotwise.when(empty(), time=given).to_dict()["notices"] for given in ("30", "30s", 30)]
    assert notes == [["--time 30 is in seconds. For the minutes that sbatch would read, write 30m."], [], []]


def test_an_htcondor_job_is_promised_only_one_slot():
    pool = replace(empty(), source="htcondor")
    assert [slotwise.when(pool, nodes=nodes, time="1h").certain for nodes in (1, 2)] == [True, False]
    assert slotwise.showbf(pool).notices == ["These are totals of 3 slots. One job can have at most 8 procs."]


def test_a_number_that_several_schedds_have_needs_the_schedd():
    ids = {"a@h#1.0": "a", "a@h#1.1": "a", "b@h#1.0": "b", "2.0": "b"}
    waiting = [WaitingJob(id, Owner(job_class=name), NOW, shapes(1, 1, HOUR)) for id, name in ids.items()]
    pool = replace(empty(), source="htcondor", waiting=waiting)
    found = [slotwise.why(job, pool).job for job in ("a#1", "b@h#1.0", "1.1", "b#2", "b@h#2.0")]
    assert found == ["a@h#1.0", "b@h#1.0", "a@h#1.1", "2.0", "2.0"]
    with pytest.raises(slotwise.InputError, match=r"Name one: a@h#1\.0, b@h#1\.0"):
        slotwise.why("1.0", pool)
    with pytest.raises(slotwise.InputError, match="no job a#2"):
        slotwise.why("a#2", pool)


def test_a_higher_tier_may_get_ahead_of_a_plan():
    tiers = (Partition("low", NAMES, default=True, tier=1), Partition("high", NAMES, tier=2))
    snapshot = busy(cluster=Cluster(NODES, tiers))
    snapshot.waiting[0].shapes = shapes(2, 8, HOUR, "low")
    answers = [slotwise.when(snapshot, nodes=2, time="3h", partition=name) for name in ("low", "high")]
    assert [each.certain for each in answers] == [True, False]


def test_a_start_is_certain_only_away_from_what_is_hidden():
    snapshot = busy(hidden=[Hidden("Something.", frozenset(["n2"]))], start_delay=30)
    assert [each.certain for each in windows(Outlook(snapshot), WindowQuery())] == [False, True]
    assert [slotwise.when(snapshot, nodes=n, time="1h").certain for n in (1, 2)] == [True, False]
    tight = slotwise.when(busy(start_delay=30), nodes=2, time="2h")
    assert (tight.starts_now, tight.certain) == (True, False)


def test_offers_name_what_is_in_the_way():
    found = offers(Outlook(busy()), WindowQuery())
    assert [(each.cause, each.blocker, each.blocked_in) for each in found] == [
        ("busy", "", None),
        ("plan", "2", 2 * HOUR),
        ("", "", None),
    ]
    assert [(step.cpus, step.memory, step.gpus, step.seconds) for step in found[2].steps] == [
        (8, 8000, 2, None)
    ]


def test_slots_count_as_their_machine():
    slots = (Slot("slot1", {"cpus": 1}), Slot("slot2", {"cpus": 7}, True))
    snapshot = replace(empty((Node("n1", {"cpus": 8}, slots=slots),)), unexplained={"slot2@n1": {"cpus": 2}})
    (window,) = windows(Outlook(snapshot), WindowQuery())
    assert (window.nodes, window.free) == (1, {"slot1@n1": 1, "slot2@n1": 5})


def test_a_new_job_goes_behind_those_that_wait():
    answer = slotwise.when(with_job(), nodes=3, cpus=8, time="1h")
    assert answer.start == NOW + 4 * HOUR
    assert answer.reasons[0].facts == {"subject": "cpus", "asked": 24, "available": 16, "short": 8}
    assert [change.flags for change in answer.changes] == ["--nodes 2"]


def with_bobs_backlog(shown_priority, running):
    """Bob has used the cluster and Ann has not, so Slurm gives them the priorities 500 and 1,000."""
    used = (Association("root", usage=9), Association("root", "ann"), Association("root", "bob", usage=9))
    policy = Policy(slurm=SlurmPolicy(Multifactor(fair_share=1000), associations=used))
    backlog = WaitingJob("2", BOB, NOW - 60, shapes(3, 8, HOUR), tasks=100, priority=shown_priority)
    return replace(empty(policy=policy), running=running, waiting=[backlog], first_come=False)


def test_under_fair_share_a_new_job_goes_where_its_priority_puts_it():
    running = busy().running
    answer = slotwise.when(with_bobs_backlog(500, running), nodes=3, cpus=8, time="1h")
    assert answer.start == NOW + 2 * HOUR
    assert answer.snapshot.notices == ["By its priority it should go ahead of 100 waiting jobs."]
    unexplained = slotwise.when(with_bobs_backlog(100, running), nodes=3, cpus=8, time="1h")
    assert unexplained.start == NOW + 102 * HOUR


def test_a_start_now_that_rests_on_priority_is_no_promise():
    snapshot = with_bobs_backlog(500, busy().running)
    snapshot.waiting[0].planned_start = NOW + 2 * HOUR
    snapshot.waiting[0].planned_holds = dict.fromkeys(NAMES, WHOLE)
    answer = slotwise.when(snapshot, cpus=8, time="3h")
    assert (answer.starts_now, answer.certain) == (True, False)


def test_why_gives_no_sbatch_flags_that_depend_on_a_jobs_tasks():
    (change,) = slotwise.why(3, with_job()).changes
    assert (change.flags, change.sbatch) == ("--nodes 2", "")
    assert change.remark.startswith("8 cpus on each node")


def test_why_says_that_it_answers_for_an_arrays_next_task():
    (notice,) = slotwise.why("3_40", with_job(tasks=50)).snapshot.notices
    assert "next of the array's 50 waiting tasks" in notice


def test_a_job_that_its_partition_can_never_run_is_told_of_one_that_could():
    partitions = (Partition("a", frozenset(["n2"]), default=True), Partition("b", frozenset(["n3"])))
    (reason,) = slotwise.when(empty(partitions=partitions), gpus=1, time="1h").reasons
    assert (reason.never, reason.fix) == (True, "Choose a partition that could run it: b.")


def test_changes_are_of_one_thing_if_that_is_enough():
    assert [each.flags for each in slotwise.when(busy(), nodes=2, time="3h").changes] == [
        "--time 02:00:00",
        "--nodes 1",
    ]
    (change,) = slotwise.when(busy(), nodes=3, cpus=9, time="1h").changes
    assert change.sbatch == "--nodes=2 --cpus-per-task=8"
    partitions = (Partition("a", frozenset(["n1"]), default=True), Partition("b", frozenset(["n3"])))
    snapshot = busy(cluster=Cluster(NODES, partitions))
    assert [each.flags for each in slotwise.when(snapshot, time="1h").changes] == ["--partition b"]


def test_no_memory_stands_for_all_of_it():
    snapshot = replace(empty(NODES[:1]), unexplained={"n1": {"cpus": 1, "memory": 1}})
    assert [slotwise.when(snapshot, memory=size, time=60).starts_now for size in ("1M", "0")] == [True, False]


def test_listed_nodes_must_all_be_used():
    assert not slotwise.when(busy(), nodelist="n[1,3]", time=60).starts_now
    assert sorted(slotwise.when(busy(), nodelist="n3", nodes=2, time=60).nodes) == ["n2", "n3"]


def test_what_a_drained_node_or_closed_partition_holds_up_is_not_never():
    drained = slotwise.when(empty((*NODES[:2], replace(NODES[2], available=False))), gpus=1, time=60)
    assert (drained.never, drained.start, drained.reasons[-1].facts) == (False, None, {"nodes": ["n3"]})
    assert not slotwise.when(empty(partitions=(Partition("p", NAMES, closed="is down"),)), time=60).never
    assert slotwise.when(empty(), gpus=3, time=60).never


def test_estimates_wait_for_limits_and_begin_times():
    cluster = Cluster(NODES, policy=Policy(limits=(Limit("user", "bob", {"jobs": 1}),)))
    waiting = [WaitingJob(str(n), BOB, n, shapes(1, 1, HOUR)) for n in (2, 3)]
    waiting.append(WaitingJob("4", ANN, 4, shapes(1, 1, HOUR), state="deferred", earliest_start=NOW + 99))
    waiting.append(WaitingJob("5", ANN, 5, shapes(1, 1, HOUR), state="held"))
    expected = {"2": NOW + 2 * HOUR, "3": NOW + 3 * HOUR, "4": NOW + 99}
    assert estimated_starts(busy(cluster=cluster, waiting=waiting)) == expected


def test_estimates_far_down_a_long_queue_stay_close():
    job, count = shapes(1, 8, HOUR), 2 * next_pass.MOST_PLANS
    snapshot = replace(empty(), waiting=[WaitingJob(str(n), BOB, n, job) for n in range(count)])
    starts = estimated_starts(snapshot)
    assert all(abs(starts[str(n)] - NOW - n // 3 * HOUR) <= HOUR for n in range(count))


@pytest.mark.parametrize(
    ("job", "expected", "never", "start"),
    [
        ({}, ["resources", "queue"], False, NOW + 3 * HOUR),
        ({"shapes": shapes(2, 8, 3 * HOUR)}, ["plan", "queue"], False, NOW + 3 * HOUR),
        ({"shapes": shapes(4, 8, HOUR)}, ["request"], True, None),
        ({"state": "held"}, ["held", "resources", "queue"], False, None),
        (
            {"state": "dependent", "reason": "DependencyNeverSatisfied", "never_eligible": True},
            ["dependency", "resources", "queue"],
            True,
            None,
        ),
        ({"shapes": shapes(1, 1, 60), "earliest_start": NOW + 99}, ["begin"], False, NOW + 99),
        ({"shapes": shapes(1, 1, 60)}, ["scheduler"], False, NOW),
        ({"shapes": shapes(1, 1, 60), "reason": "QOSMaxJobsPerUserLimit"}, ["scheduler"], False, None),
    ],
)
def test_why_gives_every_reason(job, expected, never, start):
    answer = slotwise.why(3, with_job(**job))
    assert (kinds(answer), answer.never, answer.start) == (expected, never, start)


@pytest.mark.parametrize(
    ("reason", "never"),
    [
        ("QOSMaxCpuPerJobLimit", True),
        ("QOSMinGRES", True),
        ("AssocGrpCPUMinutesLimit", False),
        ("Licenses", False),
    ],
)
def test_why_tells_limits_on_one_job_from_those_that_pass(reason, never):
    assert slotwise.why(3, with_job(shapes=shapes(1, 1, 60), reason=reason)).never == never


def test_why_gives_the_command_that_shortens_a_job():
    answer = slotwise.why(3, with_job(shapes=shapes(2, 8, 3 * HOUR)))
    assert [each.command for each in answer.changes] == ["scontrol update JobId=3 TimeLimit=02:00:00", ""]


def test_jobs_without_a_limit_are_named_when_no_start_is_in_sight():
    answer = slotwise.when(busy(running=[RunningJob("1", BOB, 0, None, {"n1": WHOLE})]), nodes=3, time=60)
    assert (answer.start, answer.never) == (None, False)
    assert answer.reasons[-1].text == "Jobs with no time limit hold its nodes: 1."


def test_a_pool_counts_only_cpus_and_says_so(small_swf):
    answer = slotwise.when(small_swf, at=5, gpus=1, time=60)
    assert answer.starts_now
    assert "--gpus is left out" in answer.to_dict()["notices"][-1]


def test_a_job_is_not_in_its_own_way():
    answer = slotwise.why(
        "2", busy(running=[RunningJob("1", BOB, 0, NOW + 2 * HOUR, {"n1": WHOLE, "n3": WHOLE})])
    )
    assert (kinds(answer), answer.planned, answer.start) == (["resources"], True, NOW + 2 * HOUR)


@pytest.mark.parametrize(
    ("listed", "typed"), [("3_[4-9%2]", "3"), ("3_[4-9%2]", "3_5"), ("3.0", "3"), ("a.org#3.0", "3.0")]
)
def test_why_finds_a_job_as_people_name_it(listed, typed):
    assert slotwise.why(typed, with_job(id=listed)).job == listed


@pytest.mark.parametrize("typed", ["3_2", "33", "", "("])
def test_why_says_when_there_is_no_such_job(typed):
    with pytest.raises(slotwise.InputError, match="is waiting or running"):
        slotwise.why(typed, with_job(id="3_[4-9%2]"))


@pytest.fixture
def saved(tmp_path, east_of_utc):
    write_snapshot(with_job(state="dependent", reason="Dependency afterok:1\x1b"), tmp_path / "s.json")
    return tmp_path / "s.json"


def test_when_on_the_command_line(cli, saved):
    assert cli("when", "--from", saved, "--nodes", 2, "--time", "3h").out == WHEN
    document = cli("when", "--from", saved, "--mem", "4G", "--time", "3h", "--json").json
    assert (document["starts_now"], document["certain"], document["start"]) == (True, True, NOW)


def test_why_on_the_command_line(cli, saved):
    assert cli("why", 3, "--from", saved).out == WHY
    assert "Job 1 is not waiting: it has run on n1 for 1h 00m" in cli("why", 1, "--from", saved).out
    assert cli("why", 3, "--from", saved, "--json").json["state"] == "dependent"


def test_why_in_a_replay(cli, small_swf):
    document = cli("why", 2, "--from", small_swf, "--at", 15, "--json").json
    assert (document["start"], document["reasons"][0]["facts"]["short"]) == (1_000_000_100, 3)


@pytest.mark.parametrize(
    "flags",
    ["--time soon", "--time 0", "--cpus 0", "--nodes -1", "--memory lots", "--nodelist n9", "--partition p"],
)
def test_when_names_a_bad_flag(cli, saved, flags):
    outcome = cli("when", "--from", saved, "--time", "1h", *flags.split())
    assert outcome.code == 2
    assert flags.split()[0] in outcome.err


def test_advice_needs_no_polars(spawn, saved):
    process = spawn("why", "3", "--from", saved, python_flags=["-X", "importtime"])
    out, imports = process.communicate()
    assert b"Job 3" in out
    assert b"polars" not in imports


WHEN = """\
It does not start now. It should start Fri 15 Jan 13:00 (in 03:00:00), if jobs
run to their limits.
  - The plan for job 2 takes n2 from Fri 15 Jan 12:00 (in 02:00:00), before the
    job would end.

It starts now with any one of these
  --time 02:00:00
  --nodes 1
"""
WHY = """\
Job 3 waits. It should start Fri 15 Jan 13:00 (in 03:00:00), if jobs run to
their limits.
  - It waits for other jobs (Dependency afterok:1\\x1b). Job 1 runs until Fri 15
    Jan 12:00 (in 02:00:00) at the latest.
  - It needs 24 cpus and can have 16: 8 short.
  - 1 job is ahead of it: 2.

What to do
  - Drop the dependency: scontrol update JobId=3 Dependency=

It would fit now with
  --nodes 2   (8 cpus on each node, for all its tasks there)
"""
