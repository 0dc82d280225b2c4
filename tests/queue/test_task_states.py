"""Task ids and states, against plain lists."""

import random

import pytest

from slotwise.queue.server.records import DISPATCHED, SKIPPED, WAITING, TaskStates
from slotwise.queue.task_ids import TaskIds, as_range, count_tasks, includes_task


def some_spans(draw, most=4):
    edges = sorted(draw.sample(range(3000), 2 * draw.randint(1, most)))
    return [
        (first, last, draw.choice([1, 1, 2, 3, 10]))
        for first, last in zip(edges[::2], edges[1::2], strict=True)
    ]


@pytest.mark.parametrize("seed", range(50))
def test_ids_and_places_agree_with_a_list(seed):
    draw = random.Random(seed)
    spans, wanted = some_spans(draw), some_spans(draw)
    ids, listed = TaskIds(spans), [task for span in spans for task in as_range(span)]
    assert [ids[index] for index in range(len(ids))] == listed
    assert [ids.index(task) for task in listed] == list(range(count_tasks(spans)))
    chosen = [listed[index] for indices in ids.indices(wanted) for index in indices]
    assert chosen == [task for task in listed if includes_task(wanted, task)]


@pytest.mark.parametrize("seed", range(30))
def test_states_agree_with_a_list_and_survive_being_stored(seed):
    draw, size = random.Random(seed), 3000
    progress, plain, stored = TaskStates(size), [WAITING] * size, {}
    for _ in range(40):
        if draw.random() < 0.5:
            most = draw.randint(0, 200)
            expected = [index for index, state in enumerate(plain) if state == WAITING][:most]
            assert progress.take(most) == expected
            changed, new = expected, DISPATCHED
        else:
            indices, (old, new) = as_range(some_spans(draw, 1)[0]), draw.sample(range(SKIPPED + 1), 2)
            changed = [index for index in indices if plain[index] == old]
            assert progress.move(indices, old, new) == len(changed)
        for index in changed:
            plain[index] = new
        stored |= dict(progress.take_changes())
        if draw.random() < 0.3:
            progress = TaskStates(size, stored.items())
        assert progress.counts == [plain.count(state) for state in range(SKIPPED + 1)]
    assert [progress[index] for index in range(size)] == plain
