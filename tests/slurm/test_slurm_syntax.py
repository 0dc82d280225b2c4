"""Slurm's syntax, against its own str_to_mbytes (proc_args.c) and time_str2secs (parse_time.c)."""

import calendar
import random
import time

import pytest

import slotwise
from slotwise.slurm import settings, syntax
from slotwise.slurm.live.jobs import JobRequest


@pytest.mark.parametrize(
    ("text", "megabytes"),
    [("1500K", 2), ("1024K", 1), ("1025K", 2), ("512M", 512), ("1.50G", 1536), ("2T", 2 << 20)],
)
def test_a_size_is_rounded_up_by_every_reader(text, megabytes, tmp_path):
    assert JobRequest(f" NumNodes=1 MinMemoryNode={text}", "").share(1)["memory"] == megabytes
    assert settings.size(text) == megabytes
    export = tmp_path / "jobs.txt"
    export.write_text(
        "JobID|Submit|Start|End|NCPUS|ReqMem|AllocTRES\n"
        f"1|1700000000|1700000000|1700000009|1|{text}|\n2|1700000000|1700000000|1700000009|1||mem={text}\n"
    )
    assert slotwise.read(export, since="all").jobs["memory_mb"].to_list() == [megabytes] * 2


def test_only_a_printed_size_is_taken_as_rounded():
    assert (syntax.megabytes("1.25G"), syntax.megabytes("1.25G", may_be_rounded=True)) == (1280, 1275)


@pytest.mark.parametrize("text", ["", "G", "-1", "4X", "1e3", "1 2", "\N{KELVIN SIGN}", "9" * 21])
def test_what_is_no_amount(text):
    assert (syntax.megabytes(text), syntax.count(text)) == (None, None)


@pytest.mark.parametrize(
    ("text", "count"), {"12": 12, "12.0": 12, "12.5": None, "1.50K": 1536, "2KiB": 2048, "2KB": 2000}.items()
)
def test_counts(text, count):
    assert syntax.count(text) == count


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "30": 1800,
        "1:30": 90,
        "1:02:03": 3723,
        "2-": 172_800,
        "2-3": 183_600,
        "1-02:03": 93_780,
        "1-02:03:04": 93_784,
        "999999999-0": 999_999_999 * 86_400,
        **dict.fromkeys(["", "-", "-1", ":5", "5:", "1::2", "1:2:3:4", "1:2-3", "1-2-3", "1h", "1" * 10]),
    }.items(),
)
def test_durations(text, seconds):
    assert syntax.duration(text) == seconds
    assert seconds is None or syntax.duration(syntax.format_duration(seconds)) == seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "05:30.250": 330.25,
        "1-02:03:04": 93_784,
        **dict.fromkeys(["30", "1:5", "2-03", "05:30.", "N/A"]),
    }.items(),
)
def test_printed_durations(text, seconds):
    assert syntax.printed_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cpu=4,gres/gpu:a100=2,gres/gpu=2,mem=8G", {"cpus": 4, "gpus:a100": 2, "gpus": 2, "memory": 8192}),
        ("gres/gpu:a=1,gres/gpu:b=2", {"gpus:a": 1, "gpus:b": 2, "gpus": 3}),
        ("billing=1K,gres/shard=3,license/x=1", {"billing": 1024, "shard": 3, "license/x": 1}),
        ("1=4,2=8000,4=2", {"cpus": 4, "memory": 8000, "nodes": 2}),
        ("cpu=many,node=1,,gres", {"nodes": 1}),
    ],
)
def test_tres_keep_every_name_and_model(text, expected):
    assert syntax.tres_amounts(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gpu:a100:2(S:0-1),gpu:v100:1(IDX:0,2)", {"gpus": 3, "gpus:a100": 2, "gpus:v100": 1}),
        ("gres/gpu:1g.5gb:2", {"gpus": 2, "gpus:1g.5gb": 2}),
        ("gres:gpu", {"gpus": 1}),
        ("cpu=4,gres/gpu=2", {"gpus": 2}),
        ("gpu:(null):1(IDX:0),mps:0", {"gpus": 1}),
        ("gpu:2,shard:a100:3(2/4,1/4)", {"gpus": 2, "shard": 3, "shard:a100": 3}),
        ("scratch:2KB,scratch:1kib", {"scratch": 3024}),
        ("bandwidth:no_consume:4K", {"bandwidth": 4096}),
    ],
)
def test_generic_resources(text, expected):
    assert syntax.gres_amounts(text) == expected


def test_dates_agree_with_the_calendar():
    rng = random.Random(1)
    for moment in (time.gmtime(rng.randrange(1 << 32)) for _ in range(500)):
        assert syntax.time_at(time.strftime("%Y-%m-%dT%H:%M:%S", moment), 0, "") == calendar.timegm(moment)
