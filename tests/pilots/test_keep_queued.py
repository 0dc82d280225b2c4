import pytest

from tests.pilots.situations import decide, joined, queued, site, submitted, tasks


def counts(waiting, *sites):
    return [each[:2] for each in submitted(decide([tasks(8 * waiting)], *sites, rule="keep-queued"))]


def test_padded_demand_is_shared_by_size_with_a_minimum_of_two():
    sites = site(site_cpus=745), site(name="b", size=250), site(name="c", site_cpus=5)
    assert counts(100, *sites) == [("a", 89), ("b", 30), ("c", 2)]


@pytest.mark.parametrize(("waiting", "added"), [(1, [("a", 2)]), (2, [("a", 1)]), (3, [])])
def test_three_are_kept_queued(waiting, added):
    assert counts(50, site(*(queued(str(tag), 60) for tag in range(waiting)))) == added


def test_a_drained_queue_gets_a_whole_batch_however_small_the_gap():
    assert counts(10, site(*(joined(str(tag)) for tag in range(240)))) == [("a", 300)]


def test_a_site_gets_one_batch_a_minute():
    assert counts(50, site(queued("1", 59))) == []
