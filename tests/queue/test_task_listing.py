"""`ListTasks`, answered in this process from a store that a real server has left."""

import os
import time
from contextlib import closing

import pytest
from msgspec import msgpack, structs

from slotwise.queue import requests
from slotwise.queue.config import read_config
from slotwise.queue.messages import Files
from slotwise.queue.requests import ListTasks, Target
from slotwise.queue.server import task_lister
from slotwise.queue.server.handler import RequestHandler
from slotwise.queue.server.store import Store
from slotwise.queue.task_ids import as_range
from slotwise.queue.task_listing import TaskPage


@pytest.fixture
def pages(rig):
    """Job 1 is an array whose tasks have ended in each way, jobs 2 to 9 are done, and job 10 is held."""
    rig.start()
    rig.submit("test $((SLOTWISE_TASK_ID % 3)) != 0", tasks=40, retries=1, held=True)
    rig.change("cancel", 1, (10, 20, 2))
    rig.change("release", 1)
    for _ in range(8):
        rig.submit("true")
    told = {"comment": "secret", "partition": "gpu"}
    private = {"files": Files(b"secret"), "script": b"secret", "sbatch": told}
    spec = requests.Spec([b"secret"], name="known", array=[(1, 5, 1)], **private)
    rig.ask(requests.Submit("token", spec, held=True), requests.Submitted)
    for job in range(1, 10):
        rig.wait(job)
    rig.connection.stop()
    with closing(Store(rig.home)) as store:
        handler = RequestHandler(rig.home, store, read_config(requests.Load()), time.time())

        def listed(request, uid=os.getuid()):  # noqa: B008
            found = [handler.answer(request, uid)]
            while found[-1].next:
                found.append(handler.answer(structs.replace(request, first=found[-1].next), uid))
            return msgpack.decode(msgpack.encode(found), type=list[TaskPage])

        yield listed


def tasks_in(pages):
    found = []
    for job in (job for page in pages for job in page.jobs):
        found += [(job.id, a.task, "superseded" if a.is_superseded else a.outcome) for a in job.attempts]
        for state, spans in (("waiting", job.waiting), ("cancelled", job.cancelled)):
            found += [(job.id, task, state) for span in spans for task in as_range(span)]
    return sorted(found)


def test_pages_of_any_size_list_each_task_once_and_hide_what_is_anothers(pages, monkeypatch):
    array = [
        (1, t, "cancelled" if t in range(10, 21, 2) else "done" if t % 3 else "failed") for t in range(1, 41)
    ]
    failed, waiting = (
        [each for each in array if each[2] == "failed"],
        [(10, t, "waiting") for t in range(1, 6)],
    )
    everything = [*array, *((job, 0, "done") for job in range(2, 10)), *waiting]
    expected = [
        (ListTasks(since=0), everything),
        (ListTasks(), waiting),
        (ListTasks(since=time.time() + 9), waiting),
        (ListTasks(since=0, until=1), []),
        (ListTasks(uids=[os.getuid() + 1], since=0), []),
        (ListTasks([Target(1, [(5, 99, 7)]), Target(77)], since=0), array[4::7]),
        (
            ListTasks([Target(1)], since=0, with_superseded=True),
            array + [(1, t, "superseded") for _, t, _ in failed],
        ),
        (ListTasks([Target(1, [(1, 9, 1)])], since=0, outcomes=["failed"]), failed[:3]),
    ]
    for size in (20_000, 45, 23, 1):
        monkeypatch.setattr(task_lister, "PAGE", size)
        for request, tasks in expected:
            assert tasks_in(pages(request)) == sorted(tasks), (size, request)
    assert len(pages(ListTasks(since=0))) > 30
    request = ListTasks([Target(10)], with_scripts=True)
    assert msgpack.encode(pages(request)).count(b"secret") == 4
    (page,) = pages(request, uid=os.getuid() + 1)
    assert b"secret" not in msgpack.encode(page)
    assert (page.jobs[0].spec.directory, page.jobs[0].spec.sbatch) == (b"", {"partition": "gpu"})
