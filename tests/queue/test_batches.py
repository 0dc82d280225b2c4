"""Which runner a batch of short tasks goes to. The test plays the clock and the runners."""

import os
from contextlib import closing

import pytest

from slotwise.queue import requests
from slotwise.queue.messages import Ended, Hello, Reports
from slotwise.queue.server.configuration import load_config
from slotwise.queue.server.handler import RequestHandler
from slotwise.queue.server.store import Store


@pytest.mark.parametrize(
    ("cpus", "tasks", "seconds", "is_own", "runners"),
    [
        (3, 100_000, 0.001, True, 3),
        (20, 100_000, 0.004, True, 8),
        (3, 400, 0.001, True, 1),
        (3, 100_000, 0.02, True, 1),
        (3, 100_000, 0.001, False, 1),
    ],
)
def test_many_short_tasks_get_a_runner_for_each_slot(rig, cpus, tasks, seconds, is_own, runners):
    rig.home.prepare()
    with closing(Store(rig.home)) as store:
        config = load_config(store, rig.home, requests.Load(settings={"local.cpus": str(cpus)}))
        handler = RequestHandler(rig.home, store, config, 1_700_000_000.0)
        dispatcher, used = handler.dispatcher, set()
        handler.answer(rig.request("true", tasks=tasks), os.geteuid() + (not is_own))
        for _ in range(12):
            dispatcher.schedule()
            for runner in list(dispatcher.runners.values()):
                used |= {runner} if runner.seats else set()
                if not runner.is_linked:
                    dispatcher.on_hello(runner, Hello(runner.record.id, "", [], Reports(1, [])))
                seats = runner.seats.values()
                ends = [
                    Ended(seat.id, task, 0, seconds, "done", 0, False)
                    for seat in seats
                    for task in seat.tasks
                ]
                dispatcher.on_reports(runner, Reports(runner.record.heard + 1, ends))
        assert len(used) == len(dispatcher.runners) == runners
    rig.home.store.unlink()
    rig.home.copy.unlink()
