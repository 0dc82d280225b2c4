"""What the server refuses of a retry or an update, answered in this process. No task really runs."""

from contextlib import closing

import pytest
from msgspec import msgpack

from slotwise.errors import InputError, UnreachableError
from slotwise.queue import requests
from slotwise.queue.home import Home
from slotwise.queue.requests import Change, Spec, Submit, Target, Update
from slotwise.queue.server.configuration import load_config
from slotwise.queue.server.handler import RequestHandler
from slotwise.queue.server.store import Store

ALICE, BOB = 60_001, 60_002


@pytest.fixture
def server(tmp_path):
    """A shared one."""
    (home := Home(tmp_path)).prepare()
    (home.folder / "shared").touch()
    with closing(Store(home)) as store:
        config = load_config(store, home, requests.Load(settings={"local.cpus": "1"}))
        yield RequestHandler(home, store, config, 1_700_000_000.0)


def job(server, number):
    return server.answer(requests.Status([number]), 0).jobs[0]


def reserve(server, token, uid=ALICE, is_cancelled=False):
    number = server.answer(Submit(token, Spec(reserve=True, limit=60)), uid).job
    if is_cancelled:
        server.answer(Change("cancel", [Target(number)]), uid)
    return Target(number)


def retry_with(limit, *targets):
    return Update([], Spec(limit=limit), ["limit"], retried=list(targets))


@pytest.mark.parametrize(
    "again",
    [
        lambda *targets: Change("retry", list(targets)),
        lambda *targets: retry_with(90, *targets),
    ],
)
def test_a_retry_gives_no_user_a_second_reservation(server, again):
    first, second = (reserve(server, token, is_cancelled=True) for token in "ab")
    reserve(server, "c", BOB)
    with pytest.raises(InputError, match="one reservation"):
        server.answer(again(first, second), ALICE)
    assert server.answer(again(first), ALICE).jobs == [first.job]
    with pytest.raises(InputError, match=f"one reservation .* you have job {first.job}"):
        server.answer(again(second), ALICE)
    assert (job(server, second.job).state, job(server, second.job).limit) == ("cancelled", 60)
    assert server.answer(again(second), 0).jobs == [second.job]


@pytest.mark.parametrize("limit", [None, 14_401])
def test_a_retry_gives_no_user_a_longer_reservation_than_a_new_one_gets(server, limit):
    cancelled = reserve(server, "a", is_cancelled=True)
    with pytest.raises(InputError, match="14,400 s at most"):
        server.answer(retry_with(limit, cancelled), ALICE)
    assert job(server, 1).state == "cancelled"


@pytest.mark.parametrize("limit", [None, 600])
def test_a_retry_with_less_time_ends_no_task_that_runs(server, limit):
    server.answer(Submit("a", Spec([b"true"], array=[(1, 2, 1)], limit=limit)), ALICE)
    server.answer(Change("cancel", [second := Target(1, [(2, 2, 1)])]), ALICE)
    server.dispatcher.schedule()
    with pytest.raises(InputError, match="running tasks, which a shorter time would end"):
        server.answer(retry_with(599, second), ALICE)
    assert (job(server, 1).limit, job(server, 1).running, job(server, 1).cancelled) == (limit, 1, 1)
    assert server.answer(retry_with(limit and limit + 1, second), ALICE).tasks == 1
    server.answer(Change("cancel", [Target(1)]), ALICE)
    server.answer(retry_with(10, Target(1)), ALICE)
    assert job(server, 1).limit == 10


@pytest.mark.parametrize(
    "kind",
    [
        InputError,
        UnreachableError,
        requests.NeverRunsError,
        requests.AlreadyRunningError,
        requests.ServerTooLimitedError,
    ],
)
def test_a_refusal_reaches_the_client_as_its_kind_whatever_it_says(kind):
    sent = msgpack.encode(requests.Failure.of(kind("the job could never run")))
    assert type(msgpack.decode(sent, type=requests.Failure).error()) is kind
