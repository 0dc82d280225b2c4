"""Pilots as the server sees them, with their messages made by hand and a clock that the test moves."""

import os
import random
import uuid
from collections import Counter

import pytest

from slotwise import InputError, __version__
from slotwise.advice.why import why
from slotwise.formats.settings.pilots import site_mark
from slotwise.formats.snapshot_file import decode_snapshot
from slotwise.queue import requests
from slotwise.queue.home import Home
from slotwise.queue.messages import Ended, Hello, Join, Reports, Returned, Start, Stop
from slotwise.queue.server.configuration import load_config
from slotwise.queue.server.handler import RequestHandler
from slotwise.queue.server.store import Store

LEASE = 600
SITE = '[local]\ncpus = 0\n[pilots]\ncontact = "127.0.0.1"\n[sites.campus]\nkind = "slurm"\n'


class World:
    def __init__(self, folder, cluster=SITE):
        self.home, self.now = Home(folder / "home"), 1_000_000.0
        self.home.prepare()
        (folder / "c.toml").write_text(cluster)
        self.store = Store(self.home)
        self.config = load_config(self.store, self.home, requests.Load(str(folder / "c.toml")))
        self.pilots = []
        self.restart()

    def restart(self):
        self.store.commit()
        self.handler = RequestHandler(self.home, self.store, self.config, self.now)
        for pilot in self.pilots:
            pilot.runner = None

    def turn(self, seconds=0):
        self.now = self.handler.table.now = self.now + seconds
        self.handler.pool.update()
        self.handler.dispatcher.schedule()
        self.handler.commit()
        for pilot in self.pilots:
            pilot.take_orders()

    def ask(self, request):
        answer = self.handler.answer(request, os.geteuid())
        self.turn()
        return answer

    def submit(self, tasks=0, held=False, environment=None, **spec):
        described = requests.Spec([b"true"], array=[(1, tasks, 1)] if tasks else [], **spec)
        return self.ask(requests.Submit(uuid.uuid4().hex, described, environment or {}, held=held)).job

    def job(self, job):
        return self.ask(requests.Status([job])).jobs[0]

    def attempts(self, job):
        return self.ask(requests.ListAttempts(requests.Target(job))).ended

    def survey(self, **told):
        return self.ask(requests.DemandQuery(**told))

    def pilot(self, host="n1", seconds=3600, **resources):
        self.pilots.append(Pilot(self, f"f-{len(self.pilots)}", host, seconds, resources or {"cpus": 1}))
        self.pilots[-1].join()
        return self.pilots[-1]


class Pilot:
    def __init__(self, world, tag, host, seconds, resources):
        self.world, self.tag, self.host, self.resources = world, tag, host, resources
        self.end, self.said, self.runner = world.now + seconds, 0, None
        self.running, self.stops = {}, []
        """By seat: the job, the tasks and the start."""

    def join(self, version=__version__):
        hello = Hello(self.tag, version, list(self.running), Reports(self.said + 1, []))
        join = Join(hello, self.tag, self.host, self.resources, {}, self.end - self.world.now, LEASE)
        self.runner = self.world.handler.pool.join(join)
        self.world.turn()

    def is_retired(self):
        return self.runner not in self.world.handler.pool.pilots

    def take_orders(self):
        orders = self.world.handler.pool.take_orders(self.runner) if not self.is_retired() else None
        for order in orders.orders if orders else ():
            if isinstance(order, Start):
                self.environment = order.program.environment
                self.running[order.seat] = (order.program.job, order.tasks, self.world.now)
            elif isinstance(order, Stop):
                self.stops.append(order.why)

    def tasks(self):
        return [(job, tasks[0].id) for job, tasks, _ in self.running.values()]

    def finish(self, outcome="done", is_leaving=False):
        """Each seat's first task."""
        reports = []
        for seat, (_, (first, *rest), start) in self.running.items():
            reports.append(
                Ended(seat, first.id, start, self.world.now, outcome, int(outcome != "done"), False)
            )
            reports += [Returned(seat, [task.id for task in rest])] if rest else []
        self.running = {}
        self.say(reports, is_leaving)

    def say(self, reports=(), is_leaving=False):
        self.world.handler.pool.on_reports(
            self.runner, Reports(self.said + 1, list(reports), 1.0, is_leaving)
        )
        self.said += len(reports)
        self.world.turn()

    def drop_link(self):
        self.world.handler.dispatcher.disconnect(self.runner)
        self.world.turn()


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path)
    yield made
    made.store.close()


def test_demand_is_only_what_could_start(world):
    """https://github.com/It4innovations/hyperqueue/issues/857"""
    first = world.submit(100, max_running=7, limit=60, memory=500)
    world.submit(50, after=[first])
    world.submit(50, held=True)
    world.pilot(cpus=2, memory=4000)
    (need,) = world.survey().needs
    assert (need.resources, need.tasks, need.seconds, need.jobs) == (
        {"cpus": 1, "memory": 500},
        5,
        60,
        (first,),
    )
    assert need.is_limit
    world.ask(requests.Change("cancel", []))
    assert world.survey().needs == []


def test_demand_keeps_within_the_policys_limits(tmp_path):
    world = World(tmp_path, SITE + '[limits.user."*"]\ncpus = 5\n')
    world.submit(100)
    world.submit(100, limit=60)
    world.pilot(cpus=2)
    assert sum(need.tasks for need in world.survey().needs) == 3


def test_a_task_goes_only_where_it_can_finish(world):
    """https://github.com/Parsl/parsl/issues/3249"""
    short, long = world.pilot("n1", 500), world.pilot("n2", 1000)
    job = world.submit(3, limit=600)
    assert (short.tasks(), long.tasks()) == ([], [(job, 1)])
    world.turn(400)
    long.finish()
    assert long.tasks() == [(job, 2)]
    world.turn(1)
    long.finish()
    assert (long.tasks(), world.job(job).waiting) == ([], 1)
    quick = world.submit(limit=60)
    assert short.tasks() == [(quick, 0)]


def test_a_pilot_drains_by_what_tasks_without_a_limit_have_taken(world):
    """https://github.com/dask/dask-jobqueue/issues/416"""
    pilot, job = world.pilot(seconds=350), world.submit(10)
    for _ in range(3):
        world.turn(100)
        pilot.finish()
    assert (pilot.tasks(), world.job(job).done, world.survey().needs[0].usual) == ([], 3, 100)


def test_a_task_that_a_pilots_end_cuts_short_keeps_its_retries_and_asks_for_longer(world):
    """https://github.com/dask/dask-jobqueue/issues/122"""
    job = world.submit()
    for seconds in (100, 200, 400, 800, 1600, 3200):
        pilot = world.pilot(seconds=seconds)
        assert pilot.tasks() == [(job, 0)]
        for _ in range(10):
            world.turn(seconds / 10)
            pilot.say()
        pilot.finish("preempted", is_leaving=True)
        assert pilot.is_retired()
        assert seconds < world.survey().needs[0].seconds < 1.5 * seconds
    assert (world.pilot(seconds=3200).tasks(), world.job(job).state) == ([], "waiting")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_silent_pilots_task_waits_for_the_end_of_its_lease(world, restarts):
    silent, job = world.pilot("n1"), world.submit()
    silent.drop_link()
    if restarts:
        world.turn(300)
        world.restart()
    other = world.pilot("n2")
    world.turn(LEASE)
    other.say()
    assert (other.tasks(), world.handler.pool.wake_time()) == ([], world.now + 5)
    world.turn(5)
    assert other.tasks() == [(job, 0)]
    silent.join()
    assert silent.is_retired()


def test_a_pilot_keeps_its_tasks_across_a_restart(world):
    """https://github.com/It4innovations/hyperqueue/issues/978"""
    pilot, job = world.pilot(), world.submit(2)
    world.restart()
    world.turn(LEASE - 1)
    pilot.join()
    assert pilot.tasks() == [(job, 1)]
    pilot.finish()
    assert (pilot.tasks(), world.job(job).done) == ([(job, 2)], 1)


def test_a_pilot_from_before_an_upgrade_finishes_its_task_and_gets_no_more(world):
    pilot, job = world.pilot(), world.submit(2)
    world.restart()
    pilot.join("0.1.0")
    assert (pilot.tasks(), pilot.stops) == ([(job, 1)], [])
    pilot.finish()
    assert pilot.is_retired()
    assert (world.job(job).done, world.pilot().tasks()) == (1, [(job, 2)])


def test_a_sites_word_ends_a_pilot_only_once_its_link_is_down(world):
    """https://github.com/glideinWMS/glideinwms/issues/282"""
    pilot, job, other = world.pilot("n1"), world.submit(), world.pilot("n2")
    world.survey(ended=[pilot.tag])
    assert other.tasks() == []
    pilot.drop_link()
    assert other.tasks() == [(job, 0)]


def test_a_pilot_that_has_just_got_a_task_is_not_retired(world):
    """https://github.com/Parsl/parsl/issues/2769"""
    busy, idle = world.pilot("n1"), world.pilot("n2")
    world.submit()
    (member,) = world.survey(retire=[busy.tag, idle.tag]).members
    assert (member.tag, member.free, member.idle_since, idle.is_retired()) == (
        busy.tag,
        {"cpus": 0},
        None,
        True,
    )


def test_switching_off_takes_tasks_back_and_the_next_job_switches_on(world):
    pilot, job = world.pilot(), world.submit()
    world.ask(requests.SwitchPilots(False))
    assert pilot.stops == ["preempted"]
    pilot.finish("preempted")
    world.restart()
    assert (world.pilot().is_retired(), world.survey().needs, world.job(job).state) == (True, [], "waiting")
    world.submit()
    assert world.survey().needs[0].tasks == 2


def run_out(world, outcome_of):
    """Tasks take a second, except that failing takes no time."""
    for _ in range(500):
        for pilot in world.pilots:
            while pilot.running and outcome_of(pilot, pilot.tasks()[0][1]) == "failed":
                pilot.finish("failed")
        world.turn(1)
        for pilot in world.pilots:
            if not pilot.is_retired():
                pilot.finish(outcome_of(pilot, pilot.tasks()[0][1]) if pilot.running else "done")
        if not world.handler.table.open:
            return
    raise AssertionError("the jobs did not end")


@pytest.mark.parametrize("as_array", [True, False])
def test_a_black_hole_is_left_after_a_few_tasks(world, as_array):
    """https://github.com/glideinWMS/glideinwms/issues/331"""
    hole = world.pilot("bad")
    jobs = [world.submit(40)] if as_array else [world.submit() for _ in range(40)]
    world.pilot("good")
    run_out(world, lambda pilot, _: "failed" if pilot is hole else "done")
    assert sum(world.job(job).done for job in jobs) == 35
    assert sum(len(world.attempts(job)) for job in jobs) == 40
    assert (hole.is_retired(), world.survey().black_holes) == (True, {hole.tag: "bad"})


@pytest.mark.parametrize("hosts", [1, 2, 9])
def test_tasks_that_fail_everywhere_fail_and_cost_no_host(world, hosts):
    pilots = [world.pilot(f"n{number}") for number in range(hosts)]
    job, began = world.submit(100), world.now
    run_out(world, lambda *_: "failed")
    assert (world.job(job).failed, len(world.attempts(job))) == (100, 100)
    assert world.now < began + 5
    assert (any(pilot.is_retired() for pilot in pilots), world.survey().black_holes) == (False, {})


def test_where_there_can_be_no_other_host_failing_tasks_run_once_and_without_a_pause(world):
    world.survey(has_one_host=True)
    world.pilot()
    job, began = world.submit(20), world.now
    run_out(world, lambda *_: "failed")
    assert len(world.attempts(job)) == 20
    assert world.now < began + 5


@pytest.mark.parametrize("tasks", [0, 3, 40])
@pytest.mark.parametrize("cpus", [1, 4])
def test_one_retry_saves_every_task_from_a_black_hole(world, tasks, cpus):
    hole = world.pilot("bad", cpus=cpus)
    world.pilot("good")
    job = world.submit(tasks, retries=1)
    run_out(world, lambda pilot, _: "failed" if pilot is hole else "done")
    assert world.job(job).state == "done"


def test_a_retry_by_hand_goes_to_another_host(world):
    pilots, job = [world.pilot("n1"), world.pilot("n2")], world.submit()
    first, other = sorted(pilots, key=lambda pilot: not pilot.running)
    first.finish("failed")
    world.turn(100)
    world.ask(requests.Change("retry", [requests.Target(job)]))
    assert (first.tasks(), other.tasks()) == ([], [(job, 0)])


def test_a_retry_waits_only_a_minute_for_a_busy_host_and_not_at_all_for_one_that_is_too_small(world):
    world.pilot("busy", cpus=2)
    world.submit(cpus=2)
    pilot, job = world.pilot("n1", cpus=3), world.submit(retries=1)
    pilot.finish("failed")
    assert (pilot.tasks(), world.handler.pool.wake_time()) == ([], world.now + 60)
    world.turn(60)
    assert pilot.tasks() == [(job, 0)]
    pilot.finish()
    large = world.submit(cpus=3, retries=1)
    pilot.finish("failed")
    assert pilot.tasks() == [(large, 0)]


def test_a_host_whose_last_task_failed_gets_no_batch(world):
    pilot = world.pilot()
    world.submit(1000)
    pilot.finish("failed")
    assert [len(tasks) for _, tasks, _ in pilot.running.values()] == [1]


def test_a_job_that_has_failed_stays_ended(world):
    world.survey()
    first, jobs = world.pilot("n1"), []
    for _ in range(12):
        jobs.append(world.submit())
        first.finish("failed")
        world.turn(30)
        first.say()
        world.turn(30)
        first.finish("failed")
    world.pilot("n2")
    assert [(world.job(job).state, len(world.attempts(job))) for job in jobs] == [("failed", 1)] * 12


def test_whoever_waits_is_told_of_a_site_that_fails(tmp_path):
    world, why = World(tmp_path, SITE), "the site campus is failing: there is no such host"
    job = world.submit(site="campus")
    world.survey(unfit={job: why}, failure=why)
    assert world.handler.pool.failures([world.job(job)]) == [f"Jobs wait, since {why}."]
    world.survey(trouble="waits for a pilot", failure=why)
    assert world.handler.pool.failures([world.job(job)]) == []


def test_a_job_is_refused_only_if_no_site_could_take_it(tmp_path):
    """https://github.com/It4innovations/hyperqueue/issues/248"""
    world = World(tmp_path, SITE + 'cpus = 8\nwalltime = "30m"\n')
    world.pilot(cpus=2)
    job = world.submit(cpus=8, gpus=1, limit=600)
    world.survey(unfit={job: "no site has a GPU"})
    assert world.job(job).reason == "no site has a GPU"
    for spec, message in (({"cpus": 9}, "at most 8 cpus"), ({"limit": 3600}, "lasts 1,800 s")):
        with pytest.raises(InputError, match=f"a pilot at campus.*{message}"):
            world.submit(**spec)


@pytest.mark.parametrize(
    ("setting", "sent"),
    [
        ("", {b"CLOUD_KEY", b"HF_TOKEN"}),
        ('ssh = "far"', set()),
        ("shared_files = false", set()),
        ('ssh = "far"\nsend_variables = ["HF_*"]', {b"HF_TOKEN"}),
    ],
)
def test_secrets_go_to_a_remote_site_only_if_it_names_them(tmp_path, setting, sent):
    world = World(tmp_path, SITE + setting)
    secrets, mark = (
        {b"CLOUD_KEY": b"made-up", b"HF_TOKEN": b"made-up"},
        site_mark("campus", world.config.pilots.sites["campus"]),
    )
    world.pilots.append(pilot := Pilot(world, f"sw0{mark}-1", "n1", 3600, {"cpus": 1}))
    pilot.join()
    job = world.submit(environment=secrets | {b"SEED": b"1"})
    assert pilot.environment.keys() & {b"SEED", *secrets} == {b"SEED", *sent}
    pilot.finish()
    assert ("CLOUD_KEY" in " ".join(world.handler.pool.remote_jobs.notices([world.job(job)]))) == bool(
        setting
    )


def test_a_waiting_job_says_that_pilots_are_off(world):
    job = world.submit()
    world.ask(requests.SwitchPilots(False))
    world.survey()
    assert "pilots are off" in world.job(job).reason
    world.restart()
    assert "pilots are off" in world.job(job).reason
    world.submit()
    assert world.job(job).reason == ""


def test_a_partition_at_an_htcondor_site_is_ignored_with_a_notice(tmp_path):
    world = World(tmp_path, SITE.replace("slurm", "htcondor") + 'partition = "batch"\n')
    assert "sites.campus.partition is ignored" in " ".join(world.ask(requests.Describe()).notices)


def test_a_shared_queue_refuses_sites(tmp_path):
    (tmp_path / "home/queue").mkdir(parents=True)
    (tmp_path / "home/queue/shared").touch()
    with pytest.raises(InputError, match="a shared queue cannot have sites"):
        World(tmp_path)


@pytest.mark.parametrize("seed", range(20))
def test_whatever_befalls_pilots_each_task_is_done_once_and_never_runs_twice_at_a_time(world, seed):
    draw = random.Random(seed)
    jobs = [world.submit(15, limit=draw.choice([None, 50, 300]), cpus=draw.randint(1, 2)) for _ in range(3)]
    live, cut_off = [], {}
    while world.handler.table.open:
        world.turn(draw.choice([0, 1, 40]))
        for pilot in [each for each, since in cut_off.items() if world.now >= since + LEASE]:
            pilot.running = {}
            del cut_off[pilot]
        live = [pilot for pilot in live if not pilot.is_retired()]
        for pilot in live:
            pilot.say()
        event = draw.random()
        if event < 0.15 or not live:
            live.append(
                world.pilot(f"n{len(world.pilots)}", draw.choice([200, 2000]), cpus=draw.randint(1, 4))
            )
        elif event < 0.18:
            cut_off[live[-1]] = world.now
            live.pop().drop_link()
        elif event < 0.22:
            world.restart()
            for pilot in live:
                pilot.join()
        else:
            draw.choice(live).finish(*(("preempted", True) if event < 0.27 else ()))
        running = Counter(
            task for pilot in [*live, *cut_off] if pilot.end > world.now for task in pilot.tasks()
        )
        assert max(running.values(), default=1) == 1
    for job in jobs:
        attempts = world.attempts(job)
        assert sorted(each.task for each in attempts if each.outcome == "done") == list(range(1, 16))


def test_a_sites_bad_setting_is_refused_with_its_line(tmp_path):
    with pytest.raises(InputError, match=r"c\.toml:7: sites\.campus\.warning_signal"):
        World(tmp_path, SITE + 'warning_signal = "NOPE"\n')


def test_a_job_that_is_kept_to_a_site_runs_only_there_and_says_what_it_waits_for(tmp_path):
    world = World(tmp_path, SITE.replace("cpus = 0", "cpus = 1") + '[sites.far]\nkind = "slurm"\ncpus = 2\n')

    def joined(site):
        mark = site_mark(site, world.config.pilots.sites[site])
        world.pilots.append(pilot := Pilot(world, f"sw0{mark}-1", site, 3600, {"cpus": 1}))
        pilot.join()
        return pilot

    def advice(job):
        answer = why(decode_snapshot(world.ask(requests.TakeSnapshot())), str(job))
        assert not answer.never
        return " ".join(each.text for each in answer.reasons)

    far = world.submit(site="far")
    assert (world.job(far).state, [need.site for need in world.survey().needs]) == ("waiting", ["far"])
    _, here = world.submit(is_local=True), world.submit(is_local=True)
    assert joined("campus").tasks() == []
    assert ("site far" in world.job(far).reason, "this machine" in world.job(here).reason) == (True, True)
    assert ("to far" in advice(far), "campus" in advice(far), "pilot" in advice(here)) == (True, False, False)
    assert joined("far").tasks() == [(far, 0)]
    for spec, message in (
        ({"site": "mars"}, "choose from campus, far, local"),
        ({"site": "far", "cpus": 3}, "at most 2"),
    ):
        with pytest.raises(InputError, match=message):
            world.submit(**spec)
