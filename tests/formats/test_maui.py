import io
from dataclasses import replace

import polars as pl
import pytest

from slotwise.common.files import Source
from slotwise.common.zones import parse_zone
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.formats.maui.resources import looks_like_resources, read_resources
from slotwise.formats.maui.syntax import FIELDS, MauiOptions
from slotwise.formats.maui.workload import looks_like_workload, read_workload
from slotwise.formats.maui.writer import write_workload
from slotwise.model.cluster import Cluster, Node, Partition
from tests.shared import reference

PLAIN = (
    "j 0 4 ann staff 3600 Completed [batch:1] 1000 1100 1100 1700 [NONE] [NONE] [NONE] >= 0 >= 0 [NONE] 1000 "
    "4 0 [NONE] [NONE] [NONE] [NONE] [NONE] 0 0 [NONE] 1 0 0 0 0 2140000000" + " [NONE]" * 7
)
NODE = "COMPUTENODE {} 0 {} [NONE] 0 8G 0 4 -1 -1 1 linux x86 {} {} [ib] {} [NONE] [NONE] [NONE]\n"


def record(changes):
    return " ".join((dict(zip(FIELDS, PLAIN.split(), strict=True)) | changes).values()) + "\n"


def read(text, purpose="convert", cluster=None, **options):
    return read_workload(Source(io.BytesIO(text.encode()), "t"), purpose, cluster, MauiOptions(**options))


def read_nodes(text, **options):
    return read_resources(Source(io.BytesIO(text.encode()), "nodes"), MauiOptions(**options))


def write(history):
    file = io.BytesIO()
    lost = write_workload(history, file)
    return file.getvalue().decode(), lost


REQUESTS = [
    ({"extensions": "GRES:gpu@2,tape;PARTITION=east"}, {"gpus": 8, "resource:tape": 4, "partition": "east"}),
    ({"extensions": "NACCESSPOLICY:SINGLETASK;ADVRES"}, {"exclusive": True, "tasks_per_node": 1}),
    (
        {"extensions": "NODESET:ANYOF:PROCSPEED:1:2;DDISK:1G"},
        {"node_set": "anyof:speed:1,2", "disk_mb": 4096},
    ),
    ({"class": "[batch:2]"}, {"class": "batch", "resource:class:batch": 8}),
    ({"network": "ib", "features": "[a][b]"}, {"features": "a,b,ib"}),
    ({"tasks requested": "PBS=2:ppn=4:x+n7#excl"}, {"task_groups": "2:ppn=4:x+n7:ppn=1", "cpus": 9}),
    ({"tasks requested": "4,8,16", "wallclock limit": "900,500,-1"}, {"alternatives": "8@500,16@"}),
    ({"disk comparison": "<>", "node disk": "1GW"}, {"node_disk_mb": "!=8192"}),
    ({"flags": "[JATTR:a][JATTR:b]", "required hosts": "a:a:b"}, {"attributes": "a,b", "hosts": "a,a,b"}),
    (
        {"tasks requested": "PBS=2:ppn=8:gpus=1", "memory per task": "10", "tasks allocated": "16"},
        {"cpus": 16, "gpus": 2, "memory_mb": 160, "tasks": 2, "tasks_per_node": 1},
    ),
    (
        {"tasks requested": "PBS=2:ppn=2:gpus=3:x+n7:gpus=3:ppn=2", "class": "[batch:2]"},
        {"cpus": 6, "gpus": 9, "task_groups": "2:ppn=1:x+n7:ppn=1", "resource:class:batch": 12},
    ),
    (
        {"nodes requested": "1", "features": "a", "extensions": "MFEATURE:b:c;MMEM:<=2G"},
        {"features": "a,b,c", "node_memory_mb": "<=2048"},
    ),
    ({"tasks requested": "1", "extensions": "MMEM:512"}, {"node_memory_mb": ">=512"}),
    ({"dispatch time": "0", "start time": "0"}, {"start": None, "run": 1700}),
]


@pytest.mark.parametrize(("changes", "wanted"), REQUESTS)
def test_a_request_is_read_and_survives_writing(changes, wanted):
    history = read(record({}) + record(changes))
    assert {name: history.jobs[name][1] for name in wanted} == wanted
    text, lost = write(history)
    assert (read(text).jobs.drop("line").to_dicts(), lost) == (history.jobs.drop("line").to_dicts(), ())


def test_each_unusable_record_is_counted_with_its_first_line():
    lines = ["# title\n", record({}), "a b\n", record({"node memory": "x"}), "VERSION 310\n", record({}) * 2]
    history = read("".join([*lines, "VERSION 230\n", record({"processors per task": str(2**50)})]))
    assert {reason: (tally.count, tally.first_line) for reason, tally in history.skipped.items()} == {
        "wrong number of fields": (1, 3),
        "unreadable node memory": (1, 4),
        "another trace version": (2, 6),
        "too large a request": (1, 9),
    }


def test_what_has_no_effect_is_named():
    text = record({"deadline": "5000", "flags": "[SPAN]", "extensions": "SID:x", "OS": "aix"})
    assert {"deadline", "flag SPAN", "extension SID"} <= set(read(text, "replay").no_effect)
    assert "OS" in set(read(text, "stats").no_effect) - set(read(text, "replay").no_effect)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"extensions": "MFEATURE:a;MMEM:>=9"}, {"extension MFEATURE", "extension MMEM"}),
        ({"extensions": "MFEATURE:a;MMEM:>=9", "tasks per node": "4"}, set()),
        ({"extensions": "MMEM:>=9", "tasks per node": "4", "node memory": "5"}, {"extension MMEM"}),
        ({"tasks requested": "PBS=1:gpus=2+1"}, {"PBS setting gpus"}),
        ({"tasks requested": "PBS=1:gpus=2"}, set()),
    ],
)
def test_a_request_that_the_table_cannot_hold_is_named(changes, named):
    assert set(read(record(changes)).no_effect) == named


@pytest.mark.parametrize(
    ("allowed", "partition", "notices"),
    [("gone:b", "b", 0), ("c:b:a", None, 0), ("a:ALL", None, 0), ("b:a", "b", 1), ("gone", "gone", 0)],
)
def test_a_list_of_partitions_is_kept_where_it_can_be(allowed, partition, notices):
    cluster = Cluster((Node("n", {"cpus": 4}),), tuple(Partition(name, frozenset("n")) for name in "abc"))
    history = read(record({"extensions": f"PARTITION:{allowed}"}), "replay", cluster)
    assert (history.jobs.row(0, named=True).get("partition"), len(history.notices)) == (partition, notices)


@pytest.mark.parametrize("zone", ["Europe/Stockholm", "-03:30", "UTC"])
def test_the_calendar_survives_writing(zone):
    history = replace(read(record({})), epoch=-5, timezone=parse_zone(zone))
    again = read(write(history)[0])
    assert (again.epoch, again.timezone) == (-5, history.timezone)


def test_repairs_are_counted():
    history = read(record({"submit time": "1200"}) * 2, "stats")
    assert history.notices == (
        "A submit time after the start was repaired (2 records, the first on line 1).",
    )


def test_node_match_policies_heed_tasks_per_node():
    text = record({"tasks per node": "2"})
    assert read(text, node_match="exactnode").jobs["nodes"][0] == 2
    assert read(text, node_match="exactproc").jobs["node_cpus"][0] == "==2"


def test_classes_count_where_nodes_can_run_short_of_them():
    cluster = Cluster((Node("a", {"cpus": 4, "class:batch": 2, "class:open": 4}),))
    history = read("".join(record({"class": name}) for name in ("batch", "open", "other")), "replay", cluster)
    assert history.jobs.select(pl.col("^resource:.*$")).to_dict(as_series=False) == {
        "resource:class:batch": [4, None]
    }
    assert list(history.skipped) == ["no node serves its class"]


def test_a_plain_table_is_written_with_its_losses_named():
    jobs = {"job_id": [7], "submit": [5], "run": [60], "cpus": [2], "user": ["a b"], "array_size": [2]}
    text, lost = write(History(pl.DataFrame(jobs), machine_cpus=8))
    again = read(text, "replay")
    assert again.jobs.select("job_id", "submit", "run", "limit").rows() == [
        ("7.0", 5, 60, 60),
        ("7.1", 5, 60, 60),
    ]
    assert (lost, again.machine_cpus) == (("user",), 8)


def test_hosts_that_a_job_may_use_are_named_if_they_become_hosts_that_it_must():
    jobs = pl.DataFrame({"job_id": [7], "submit": [5], "run": [60], "cpus": [2]})
    lost = [write(History(jobs.with_columns(hosts=pl.lit(hosts))))[1] for hosts in ("a,b", "a,b,c")]
    assert lost == [("hosts",), ()]


def test_a_resource_trace_gives_nodes_and_counts_the_rest():
    first = NODE.format("AVAILABLE", "a", "[s500][PM_2]", "[batch:4]", "[gpu:2]")
    drained = NODE.format("DRAINED", "b", "[NONE]", "batch", "[NONE]").replace(" ", ";")
    text = first * 2 + drained + NODE.format("AVAILABLE", "c", "[NONE]", "[NONE]", "1")
    (a, b), partitions, notices = read_nodes(text, speed_feature="s")
    assert a.resources == {"cpus": 4, "memory": 8192, "class:batch": 4, "gpus": 2}
    assert (a.speed, "ib" in a.features, b.available) == (500, True, False)
    assert {p.name: p.nodes for p in partitions} == {"2": {"a"}, "DEFAULT": {"b"}}
    assert "repeated name (first on line 2" in notices[0]
    assert "no class (first on line 4" in notices[1]
    with pytest.raises(InputError, match="wrong number of fields"):
        read_nodes("COMPUTENODE a\n")


@pytest.mark.parametrize(
    ("before", "nodes", "skips"), [("\ufeff", 2, 0), ("Our nodes\r\n", 2, 1), ("VERSION 230 ", 0, 1)]
)
def test_no_node_is_lost_silently_to_what_stands_before_it(before, nodes, skips):
    a, b, c = (NODE.format("AVAILABLE", name, "[NONE]", "batch", "[NONE]") for name in "abc")
    found, _, notices = read_nodes(before + a + before + b + c)
    assert (len(found) - 1, sum(notice.startswith("Skipped 2") for notice in notices)) == (nodes, skips)


def test_every_real_file_loads_whole():
    folder = reference("maui")
    for path in [*folder.rglob("*.trace"), folder / "bench/simstat.out"]:
        text = path.read_text()
        records = sum(not line.startswith(("#", "VERSION")) for line in text.splitlines() if line)
        if looks_like_resources(text.encode()):
            assert len(read_nodes(text)[0]) == records, path
        else:
            assert looks_like_workload(text.encode()), path
            assert [read(text, purpose).jobs.height for purpose in ("replay", "stats")] == [records] * 2, path


@pytest.mark.parametrize(("ending", "jobs"), [(" # a b", 1), (" x# a b", 1), (" x # a", 1), (" x y # a", 0)])
def test_a_trailing_comment_adds_no_fields(ending, jobs):
    assert read(PLAIN.removesuffix(" [NONE]") + ending).jobs.height == jobs


def test_a_trace_without_records_is_an_empty_history():
    history = read("VERSION 230\n# nothing yet\n")
    assert (history.jobs.height, history.skipped) == (0, {})


def test_a_batch_may_lose_every_record():
    assert read(record({"state": "NotRun"}), "replay").skipped["never ran"].count == 1
