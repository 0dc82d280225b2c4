"""The allocator, and advice from its snapshots, while jobs share cards."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

import slotwise
from slotwise.formats.snapshot_file import decode_snapshot, encode_snapshot
from slotwise.model.classes import JobClass, Sharing
from slotwise.model.cluster import Cluster, Node, Slot
from slotwise.model.job import Owner
from slotwise.model.policy import PRESETS
from slotwise.model.priority import Limit
from slotwise.queue.allocator import Allocator
from slotwise.queue.demand import Requirements
from slotwise.queue.gpu_tools.cards import Card
from tests.queue.allocating import NOON

GB = 1024


class Lab:
    """Plays the server. A card's id is its number, and a negative size makes it a MIG device."""

    def __init__(self, *sizes, policy="share", cpus=64, limits=(), classes=(), slots=()):
        self.cards = [
            Card(f"MIG-{n}", f"9:{n}", memory=-size * GB)
            if size < 0
            else Card(str(n), str(n), memory=size * GB)
            for n, size in enumerate(sizes)
        ]
        ids = {"gpus": tuple(card.id for card in self.cards)}
        node = Node("box", {"cpus": cpus, "gpus": len(sizes)}, ids=ids, slots=slots)
        self.cluster = Cluster(
            (node,), policy=replace(PRESETS[policy], limits=limits), sharing=Sharing(classes)
        )
        self.now, self.needs, self.wanted, self.running, self.stopping = NOON, [], Counter(), [], []
        self.allocator = Allocator(self.cluster, NOON, cards=self.cards)

    def request(self, gb=0, gpus=1, tasks=1, limit=None, user="ann", job_class="", **more):
        resources = {"cpus": 1} | ({"gpus": gpus} if gpus else {})
        owner = Owner(user, job_class=job_class)
        return Requirements(owner, resources, limit, self.now, tasks > 1, gpu_memory=gb * GB, **more)

    def submit(self, gb=0, tasks=1, **options):
        self.needs.append(self.request(gb, tasks=tasks, **options))
        self.want(len(self.needs) - 1, tasks)
        self.schedule()
        return len(self.needs) - 1

    def want(self, job, tasks):
        self.wanted[job] = tasks
        self.allocator.want(job, self.needs[job], tasks)

    def schedule(self):
        granted, preempted = self.allocator.schedule(self.now)
        self.running += granted
        self.stopping += preempted
        self.wanted.subtract(grant.job for grant in granted)
        for grant in granted:
            cards = grant.devices.get("gpus", ())
            assert len(set(cards)) == self.needs[grant.job].resources.get("gpus", 0) or "@" in grant.slot
            assert len(cards) < 2 or not any(card.startswith("MIG") for card in cards)
            assert set(cards).isdisjoint(self.allocator.withheld_gpus)
        for card in self.cards:
            here = [self.needs[each.job] for each in self.running if card.id in each.devices.get("gpus", ())]
            assert len(here) < 2 or all(each.gpu_memory for each in here)
            assert sum(each.gpu_memory for each in here) <= card.memory or (len(here), card.memory) == (1, 0)

    def end(self, grant):
        self.running.remove(grant)
        self.allocator.release(grant, self.now)
        if grant in self.stopping:
            self.stopping.remove(grant)
            self.want(grant.job, self.wanted[grant.job] + 1)
        self.schedule()

    def restart(self):
        self.allocator, self.stopping = Allocator(self.cluster, self.now, cards=self.cards), []
        for job, tasks in self.wanted.items():
            self.want(job, tasks)
        adopt = self.allocator.adopt
        self.running = [adopt(g.job, self.needs[g.job], g.slot, g.devices, g.start) for g in self.running]

    def cards_of(self, job):
        return "".join(
            sorted(card for each in self.running if each.job == job for card in each.devices["gpus"])
        )

    def snapshot(self):
        return decode_snapshot(encode_snapshot(self.allocator.snapshot(self.now, Owner("ann"), {})))


def test_sharers_are_packed_so_that_whole_cards_stay_free():
    lab = Lab(40, 40, 40, 40)
    jobs = [lab.submit(gb) for gb in (20, 30, 10, 20, 5)]
    assert list(map(lab.cards_of, jobs)) == ["0", "1", "1", "0", "2"]
    assert (lab.cards_of(lab.submit()), lab.cards_of(lab.submit())) == ("3", "")
    assert lab.allocator.in_use() == {"cpus": 6, "gpus": 4}


def test_a_sharer_opens_the_smallest_card_that_holds_it_and_too_large_a_one_is_refused():
    lab = Lab(80, 16, 24)
    assert [lab.cards_of(lab.submit(gb)) for gb in (20, 10, 30)] == ["2", "1", "0"]
    assert lab.allocator.refusal(lab.request(80)) == ""
    assert "the largest has 81,920 MB" in lab.allocator.refusal(lab.request(81))


def test_a_card_of_unknown_memory_takes_one_sharer():
    lab = Lab(0, 0)
    assert lab.cards_of(lab.submit(1, tasks=3)) == "01"


def test_a_job_gets_one_mig_device_or_else_whole_cards():
    lab = Lab(-5, -5, -20, 40, 40)
    assert "MIG" in lab.allocator.refusal(lab.request(gpus=3))
    assert slotwise.when(lab.snapshot(), gpus=3).never
    assert (lab.cards_of(lab.submit(gpus=2)), lab.cards_of(lab.submit(8, tasks=3))) == ("34", "MIG-2MIG-2")
    assert [bool(slotwise.showbf(lab.snapshot(), gpus=n).windows) for n in (1, 2)] == [True, False]


@pytest.mark.parametrize("limit", [None, 100])
@pytest.mark.parametrize("policy", ["share", "easy", "conservative", "fair-share"])
@pytest.mark.parametrize(
    ("stream", "single"), [({"gb": 10}, {"gpus": 2}), ({"gb": 25}, {}), ({}, {"gb": 10})]
)
def test_no_kind_of_job_is_starved_by_a_stream_of_the_other(policy, limit, stream, single):
    lab = Lab(40, 40, 40, policy=policy)
    for _ in range(13):
        lab.now += 1
        lab.submit(limit=limit, **stream)
    ahead, job = len(lab.needs), lab.submit(limit=limit, user="bob", **single)
    for _ in range(ahead):
        lab.now += 1
        lab.submit(limit=limit, **stream)
        lab.end(next(each for each in lab.running if each.job != job))
    assert lab.cards_of(job)


def test_a_claim_moves_to_the_cards_that_come_free():
    lab = Lab(40, 40, 40)
    lab.submit(), lab.submit(20, tasks=100)
    wide = lab.submit(gpus=2, user="bob")
    for _ in range(4):
        lab.end(lab.running[1])
    assert lab.cards_of(wide) == "12"


def test_limits_and_shares_count_the_part_of_a_card():
    lab = Lab(40, 40, 40, limits=(Limit("user", "ann", {"gpus": 1}),))
    many, whole = lab.submit(10, tasks=9), lab.submit()
    assert (lab.cards_of(many), lab.cards_of(whole)) == ("0000", "")
    assert "1 gpu: it needs 0.25, with 1 in use" in slotwise.why(many, lab.snapshot()).reasons[0].text

    lab = Lab(40, 40)
    first = lab.submit(tasks=2, user="cy")
    small, large = lab.submit(10, tasks=99), lab.submit(20, tasks=99, user="bob")
    for _ in range(40):
        lab.end(lab.running[0])
    assert [len(lab.cards_of(job)) for job in (first, small, large)] == [0, 4, 2]


def test_a_class_with_a_capped_share_still_gets_a_whole_card():
    lab = Lab(40, 40, classes=(JobClass("half", cap_share=0.5, default=True),))
    assert lab.cards_of(lab.submit(20, tasks=9, job_class="half")) == "00"
    assert lab.allocator.refusal(lab.request(40, job_class="half")) == ""


def test_on_a_pilot_a_sharer_gets_a_whole_card():
    lab = Lab(40)
    pilot = Node("pilot", {"cpus": 8, "gpus": 2}, ids={"gpus": ("a", "b")})
    lab.allocator.reshape(
        replace(lab.cluster, nodes=(*lab.cluster.nodes, pilot)), NOON, {"pilot": NOON + 999}
    )
    assert lab.cards_of(lab.submit(20, tasks=9)) == "00ab"


def test_advice_knows_that_a_shared_card_is_not_free_until_its_last_job_ends():
    lab = Lab(40, 40)
    lab.submit(10, limit=600), lab.submit(10, limit=900), lab.submit(30, limit=300), lab.submit(5, limit=1200)
    now = lab.snapshot()
    assert [slotwise.when(now, gpus=n, time=60).start - NOON for n in (1, 2)] == [900, 1200]
    assert not slotwise.showbf(now, gpus=1).windows
    sharer, whole = lab.submit(25, limit=60), lab.submit(limit=60)
    answers = [slotwise.why(job, lab.snapshot()) for job in (sharer, whole)]
    assert [each.start - NOON for each in answers] == [300, 900]
    assert answers[0].reasons[0].text == "It needs 25,600 MB of one GPU and can have 20,480, on GPU 0."
    assert answers[1].reasons[0].text.startswith("It needs 1 whole GPU and can have 0.")


def test_cards_are_counted_again_once_nobody_shares_one():
    lab = Lab(40, 40)
    lab.submit(10), lab.submit()
    lab.end(lab.running[0])
    lab.now += 100
    lab.schedule()
    assert (lab.snapshot().cluster, lab.cards_of(lab.submit(tasks=2))) == (lab.cluster, "0")


@pytest.mark.parametrize("seed", range(40))
def test_no_card_is_ever_overbooked_and_every_job_runs(seed):
    dice = Random(seed)
    sizes = dice.choices([0, -5, -20, 16, 24, 40, 40, 80], k=dice.randint(2, 5))
    classes = (JobClass("a", default=True), JobClass("b", weight=2)) * (seed % 4 == 0)
    halves = (Slot("x", {"cpus": 4, "gpus": 1}, True), Slot("y", {"cpus": 4, "gpus": len(sizes) - 1}, True))
    policy = "share" if classes else dice.choice(list(PRESETS))
    lab = Lab(*sizes, policy=policy, cpus=8, classes=classes, slots=halves * (seed % 5 == 1))
    for _ in range(80):
        lab.now += dice.choice([0, 1, 40])
        action = dice.random()
        if action < 0.4:
            asked = dice.choice([{"gb": dice.choice([1, 4, 8, 20, 30])}] * 2 + [{"gpus": dice.randint(0, 3)}])
            asked |= {"limit": dice.choice([None, 50, 500]), "user": dice.choice("xyz")}
            asked |= {"job_class": dice.choice("ab") if classes else "", "tasks": dice.choice([1, 1, 4])}
            asked |= {"chosen_gpus": dice.choice([(), (), ("0", "1")])}
            if not lab.allocator.refusal(lab.request(**asked)):
                lab.submit(**asked)
        elif action < 0.85 and lab.running:
            lab.end(dice.choice(lab.stopping or lab.running))
        elif action < 0.9:
            lab.restart()
        elif action < 0.95:
            lab.allocator.withhold([card.id for card in lab.cards if dice.random() < 0.3], [], lab.now)
        lab.schedule()
    lab.allocator.withhold([], [], lab.now)
    lab.schedule()
    while lab.running:
        lab.now += 1
        lab.end((lab.stopping or lab.running)[0])
    assert not +lab.wanted


@pytest.mark.parametrize("seed", range(15))
def test_when_and_showbf_say_now_only_if_the_job_then_starts(seed):
    dice = Random(seed)
    lab = Lab(40, 24, 40, 16, policy=dice.choice(["easy", "conservative"]))
    lab.submit(1, limit=900)
    for _ in range(12):
        lab.now += 5
        lab.submit(dice.choice([4, 12, 20]), limit=dice.choice([200, 900]))
        gpus, limit, snapshot = dice.randint(1, 2), dice.choice([60, 900]), lab.snapshot()
        promised = slotwise.when(snapshot, gpus=gpus, time=limit).starts_now
        has_window = bool(slotwise.showbf(snapshot, gpus=gpus, duration=limit).windows)
        assert bool(lab.cards_of(lab.submit(gpus=gpus, limit=limit))) == promised >= has_window
        for _ in range(min(dice.randint(0, 3), len(lab.running) - 1)):
            lab.end(dice.choice(lab.running[1:]))
