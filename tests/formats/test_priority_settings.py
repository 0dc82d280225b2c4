import re
from dataclasses import replace

import pytest

from slotwise.errors import InputError
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.model.policy import PRESETS, Policy
from slotwise.model.priority import Limit, Priority, Target
from slotwise.model.resources import LATEST_TIME

HOUR = 3600


@pytest.fixture
def load(tmp_path):
    def load(text, overrides=None):
        (tmp_path / "slotwise.toml").write_text(text)
        return read_cluster_file(tmp_path / "slotwise.toml", overrides or {})

    return load


def test_policy_keys(load):
    text = '[policy]\norder = "least_work"\nstarvation_guard = "2h"\nbackfill_depth = 9\ncycle = 30'
    assert load(text, {"policy.node_access": "single-job"}).policy == Policy(
        order="least-work", starvation_guard=2 * HOUR, backfill_depth=9, cycle=30, node_access="single-job"
    )
    assert load('policy = "SJF"', {"policy.starvation_guard": "off"}).policy == Policy(order="shortest")


def test_a_priority_table_implies_its_order(load):
    text = """[priority]
        age_cap = "2h"
        expansion = 10
        size = { cpus = -0.5, resources = { fpga = 2 } }
        points.qos = { high = 1000 }
        fair_share.account = 3
        targets.account = { physics = "40+", chem = "10%-" }
        half_life = "1d"
    """
    targets = {"physics": Target(40, "floor"), "chem": Target(10, "ceiling"), "*": Target(5)}
    assert load(text, {"priority.targets.account.*": "5"}).policy == Policy(
        order="priority",
        priority=Priority(
            age_cap=120,
            expansion=10,
            size={"cpus": -0.5, "fpga": 2},
            points={"qos": {"high": 1000}},
            fair_share={"account": 3},
            targets={"account": targets},
            half_life=24 * HOUR,
        ),
    )
    assert load(text, {"policy.order": "fifo"}).policy.order == "fifo"


def test_priority_keys_refine_a_preset(load):
    policy = load('policy = "fair-share"', {"priority.half_life": "1h"}).policy
    assert policy.priority == replace(PRESETS["fair-share"].priority, half_life=HOUR)


def test_a_named_preset_replaces_the_order_and_keeps_the_limits(load):
    file = load("[priority]\nage = 2\n[limits.user]\njobs = 1", {"policy.name": "sjf"})
    assert file.policy == replace(PRESETS["sjf"], limits=(Limit("user", "*", {"jobs": 1}),))
    assert file.notices == ("The policy sjf replaces the file's priorities.",)


def test_limits(load):
    text = """[limits.user]
        jobs = 50
        memory = "1T"
        alice = { jobs = "unlimited", resources = { fpga = 1 } }
        [limits.class.gpus]
        cpu_time = "100h"
        per_user.nodes = 8
    """
    assert load(text, {"limits.user.jobs": "4"}).policy.limits == (
        Limit("user", "*", {"jobs": 4, "memory": 1 << 20}),
        Limit("user", "alice", {"jobs": LATEST_TIME, "fpga": 1}),
        Limit("class", "gpus", {"cpu_seconds": 100 * HOUR}),
        Limit("class", "gpus", {"nodes": 8}, per_user=True),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[limits.users]\njobs = 1", ":1: limits.users: 'users' is unknown; did you mean user?"),
        ("[limits.user]\ncpu = 1", ":2: limits.user.cpu: there is no such key; did you mean cpus?"),
        ("[limits.user.bob]\njobs = -1", ":2: limits.user.bob.jobs: expected a whole number"),
        ("[priority]\nage = nan", ":2: priority.age: expected a number"),
        ("[priority]\ntargets.user.bob = 5", ":2: priority.targets.user: they need a weight"),
        ("[priority]\ntargets.user.bob = 101", ":2: priority.targets.user.bob: expected a percentage"),
    ],
)
def test_errors_name_the_line(load, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(text)
