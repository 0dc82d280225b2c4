import random
from collections import deque

import pytest

from slotwise.queue.messages import Ended, Hello, Orders, Program, Reports, Returned, Start, Stop, Task
from slotwise.queue.runner.tasks import RunnerProtocol

PROGRAM = Program(1, [b"true"], b"/", {})


def start(seat, tasks=1):
    return Start(seat, PROGRAM, [Task(number, 1) for number in range(tasks)], 1.0)


def ended(seat, task=0):
    return Ended(seat, task, 0.0, 1.0, "done", 0, False)


def test_a_start_takes_effect_once_and_a_stop_only_while_its_seat_lasts():
    link, stop = RunnerProtocol("r"), Stop(1, "cancelled")
    assert link.receive(Orders(0, [stop, start(1), start(1), stop])) == [start(1), stop]
    link.record([ended(1)])
    assert link.receive(Orders(1, [start(1), stop])) == []


def test_reports_are_repeated_until_they_are_heard():
    link = RunnerProtocol("r")
    link.receive(Orders(0, [start(1, 3)]))
    assert link.record([ended(1, 0), ended(1, 1)]).first == 1
    link.receive(Orders(1))
    link.receive(Orders(0))
    assert (link.hello().seats, link.hello().unheard) == ([1], Reports(2, [ended(1, 1)]))
    assert link.record([Returned(1, [2])]).first == 3
    assert link.hello().seats == []


class Ends:
    """A link and a model of a server, with messages in flight between them."""

    def __init__(self, chance):
        self.chance, self.link = chance, RunnerProtocol("r")
        self.up, self.down = deque(), deque()
        self.granted, self.stored = [], []
        self.running, self.ran, self.told = [], [], []

    def grant(self):
        self.granted.append(start(len(self.granted) + 1, self.chance.randint(1, 3)))
        self.down.append(Orders(len(self.stored), self.granted[-1:]))

    def deliver_down(self):
        if self.down:
            message = self.down[0] if self.chance.random() < 0.3 else self.down.popleft()
            for order in self.link.receive(message):
                self.running += [(order.seat, task.id) for task in order.tasks]

    def finish(self):
        if self.running:
            self.ran.append(self.running.pop(self.chance.randrange(len(self.running))))
            self.told.append(ended(*self.ran[-1]))
            self.up.append(self.link.record(self.told[-1:]))

    def deliver_up(self):
        if self.up:
            self.hear(self.up[0] if self.chance.random() < 0.3 else self.up.popleft())

    def hear(self, news):
        assert news.first <= len(self.stored) + 1
        self.stored += news.reports[len(self.stored) + 1 - news.first :]
        self.down.append(Orders(len(self.stored)))

    def reconnect(self):
        self.up.clear()
        self.down.clear()
        hello: Hello = self.link.hello()
        assert set(hello.seats) == {seat for seat, _ in self.running}
        self.hear(hello.unheard)
        self.down.append(Orders(0, self.granted.copy()))


@pytest.mark.parametrize("seed", range(20))
def test_every_task_runs_once_and_is_heard_once_through_breaks_and_repeats(seed):
    chance = random.Random(seed)
    ends = Ends(chance)
    steps = [ends.grant, ends.deliver_down, ends.finish, ends.deliver_up, ends.reconnect]
    for step in chance.choices(steps, [2, 8, 4, 5, 1], k=500):
        step()
    while ends.down or ends.running or ends.up:
        for step in steps[1:4]:
            step()
    assert sorted(ends.ran) == [(order.seat, task.id) for order in ends.granted for task in order.tasks]
    assert ends.stored == ends.told
    assert ends.link.is_all_heard and not ends.link.has_seats
