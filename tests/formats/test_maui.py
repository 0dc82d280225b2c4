import io

import polars as pl
import pytest

from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.formats.maui.layout import FIELDS
from slotwise.formats.maui.options import MauiOptions
from slotwise.formats.maui.resources import looks_like_resources, read_resources
from slotwise.formats.maui.workload import looks_like_workload, read_workload
from slotwise.formats.maui.writer import write_workload
from slotwise.formats.source import Source
from slotwise.model.cluster import Cluster, Node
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
