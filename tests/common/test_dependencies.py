from slotwise.common.dependencies import Dependencies


def end(table, job, succeeded=True):
    found = table.end(job, succeeded=succeeded)
    return found.freed, found.unsatisfiable


def test_a_job_is_freed_by_the_last_of_those_that_it_waits_for():
    table = Dependencies()
    for job, earlier in [(3, 2), (3, 1), (4, 1)]:
        table.add(job, earlier)
    assert (table.awaited_by(3), table.is_waiting(1)) == ([1, 2], False)
    assert end(table, 1) == ([4], [])
    assert (table.awaited_by(3), table.is_waiting(4)) == ([2], False)
    assert end(table, 2) == ([3], [])
    assert end(table, 2) == ([], [])


def test_a_failure_stops_only_those_that_needed_success():
    table = Dependencies()
    table.add(2, 1, needs_success=True)
    table.add(3, 1)
    assert end(table, 1, succeeded=False) == ([3], [2])


def test_a_job_that_ended_while_it_waited_is_not_freed():
    table = Dependencies()
    table.add(2, 1)
    table.add(3, 2)
    assert table.dependents_of(1) == {2, 3}
    assert end(table, 2, succeeded=False) == ([3], [])
    assert end(table, 1) == ([], [])
