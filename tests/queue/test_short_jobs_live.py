"""The allocator's properties also hold under the policies that `tune` proposes."""

from dataclasses import replace

import pytest

from slotwise.model.policy import Policy
from tests.engine.test_properties import SEEDS
from tests.queue import test_allocator_properties as properties

TUNED = Policy(
    order="least-work",
    starvation_guard=60,
    guard_ratio=0.4,
    backfill="smallest-first",
    backfill_metric="cpu-seconds",
    predict_run_times=True,
)


@pytest.fixture(autouse=True)
def tuned_policies(monkeypatch):
    policies = {"tuned": TUNED, "shared": replace(TUNED, order="share")}
    monkeypatch.setattr(properties, "PRESETS", policies)
    original = properties.random_cluster

    def with_lane(dice, *arguments, **keywords):
        cluster = original(dice, *arguments, **keywords)
        if cluster.sharing.classes or cluster.policy.order == "share":
            return cluster
        return replace(cluster, policy=replace(cluster.policy, express_limit=60))

    monkeypatch.setattr(properties, "random_cluster", with_lane)


@pytest.mark.parametrize("seed", range(SEEDS // 10))
@pytest.mark.parametrize(
    "check",
    [
        properties.test_any_operations_keep_the_promises_and_lose_nothing,
        properties.test_what_when_promises_starts_at_once,
        properties.test_submits_and_ends_alone_give_the_starts_of_a_replay,
    ],
)
def test_the_property_holds(check, seed):
    check(seed)
