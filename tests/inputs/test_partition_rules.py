"""A partition's rules and Slurm's limits are the engine's, so they hold under every policy and in advice."""

import polars as pl
import pytest

import slotwise

CONF = """ClusterName=toy
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
NodeName=n1 CPUs=8 RealMemory=8000
PartitionName=batch Nodes=n1 Default=YES MaxTime=1-00:00:00 State=UP {}
"""
JOBS = pl.DataFrame({"job_id": [1, 2], "user": ["ann", "bob"], "submit": [0, 100]}).with_columns(
    run=3600, cpus=4, nodes=1, limit=3600, partition=pl.lit("batch"), account=pl.lit("lab")
)
POLICIES = [None, "easy", "fcfs", "conservative", "sjf"]


@pytest.fixture
def conf(tmp_path):
    def write(more):
        (tmp_path / "slurm.conf").write_text(CONF.format(more))
        return tmp_path / "slurm.conf"

    return write


def second_start(history=JOBS, **options):
    return slotwise.replay(history, **options).jobs["start"][1]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("rule", ["MaxCPUsPerNode=4", "OverSubscribe=EXCLUSIVE"])
def test_a_rule_for_the_whole_node_makes_the_second_job_wait(conf, rule, policy):
    assert second_start(cluster=conf(""), policy=policy) == pytest.approx(100, abs=5)
    assert second_start(cluster=conf(rule), policy=policy) == pytest.approx(3600, abs=5)


@pytest.mark.parametrize("policy", [None, "easy"])
def test_when_agrees_with_the_replay_on_a_cap_of_cpus(conf, policy):
    options = {"cluster": conf("MaxCPUsPerNode=4"), "policy": policy}
    answer = slotwise.when(slotwise.snapshot(JOBS, at=99, **options), cpus=4, time="1h")
    assert not answer.starts_now
    assert answer.start == second_start(**options)


def test_another_policy_gains_nothing_from_a_cap_of_cpus(conf):
    [scenario] = slotwise.compare(JOBS, "policy=easy", cluster=conf("MaxCPUsPerNode=4"), shakes=1).scenarios
    assert scenario.changes["mean_wait"].difference == pytest.approx(0, abs=5)


@pytest.mark.parametrize("policy", [None, "easy"])
def test_an_accounts_limit_holds_and_one_of_zero_is_lifted_for_jobs_that_ran(conf, tmp_path, policy):
    def export(most):
        (tmp_path / "associations.txt").write_text(f"Account|User|ParentName|GrpJobs\nlab||root|{most}\n")
        return conf("\nAccountingStorageEnforce=limits")

    assert second_start(cluster=export(1), policy=policy) == pytest.approx(3600, abs=5)
    ran = JOBS.with_columns(start="submit")
    assert second_start(ran, cluster=export(0), policy=policy) == pytest.approx(100, abs=5)
