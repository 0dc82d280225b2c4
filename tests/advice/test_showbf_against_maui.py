"""Every recorded call of Maui's showbf gives the same text, or differs by the bugs that are named for it."""

import json
import re
import shlex
from dataclasses import replace
from functools import cache

import pytest

import slotwise
from slotwise.formats.snapshot_file import write_snapshot
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.reservation import Access, Reservation
from slotwise.model.snapshot import RunningJob, WaitingJob
from tests.shared import reference

CASES = reference("maui/showbf")
CALLS = {
    (folder.name[:2], call["command"]): call
    for folder in sorted(CASES.iterdir())
    for call in json.loads((folder / "showbf.json").read_text())
}
WINDOWS = r"(?:(?: *\d+|no) procs? available.*\n)+"


def lines(*windows, unit="proc"):
    """From pairs of a count and a time, which is None for no limit."""
    spans = [(count, f"for {time:>13}" if time else "with no timelimit") for count, time in windows]
    return "".join(f"{count:3} {unit}{'s' * (count > 1)} available {span}\n" for count, span in spans)


def rows(cpus, **times):
    return "".join(
        f"\n{name:>20} {cpus:5}   8192  100000   16384 {time:>16}\n" for name, time in times.items()
    )


def short_first(match):
    """Node n01 has 4 cpus, for 30 minutes; or 2 of 4096 MB each."""
    found = re.findall(r"(\d+) procs available (?:for +(\S+)|with)", match[0])
    widest = int(found[0][0])
    lost = 2 if widest == 8 else 4
    return lines((widest, "00:30:00"), *((int(count) - lost, time) for count, time in found))


def east_and_west(cpus):
    return f"\npartition east:\n{lines((cpus, '00:51:00'))}\npartition west:\n{lines((cpus, None))}"


# For each bug: the calls that it spoils, by scenario and command; what Maui printed; and what is right.
BUGS = {
    "-m does nothing, and -c does not filter nodes": [
        ("^01.*(-m 999999|-c nosuch)", WINDOWS, "no procs available\n")
    ],
    "-d 30:00 is read as 30 hours": [
        ("^04.*-d 30:00", WINDOWS, lines((16, "00:51:00"))),
        ("^05.*-d 30:00", WINDOWS, lines((4, "00:51:00"), unit="node")),
        ("^06.*-d 30:00", WINDOWS, lines((16, "00:51:00"), (8, None))),
        ("^07.*-d 30:00", WINDOWS, lines((24, "1:00:00"), (20, "6:00:00"), (12, None))),
        ("^08.*-d 30:00", WINDOWS, lines((16, None))),
        ("^12.*-d 30:00", WINDOWS, lines((3, "00:51:00"), (1, None))),
    ],
    "a window ends when more becomes free": [
        ("^03", lines((9, "1:51:00"), (8, None)), lines((9, None))),
        ("^(03|10).*-S", "(00:51:00| 1:51:00)", "INFINITY"),
    ],
    "a reservation's MAXTIME is not applied": [
        (r"^08(?!.*-d (1801|\d+:00:00))", r"(?: *\d+ procs available.*\n)+", short_first),
        ("^08", "n01 is blocked by .*", "n01 is available for 00:30:00"),
    ],
    "-S leaves out nodes of one processor, and asks as everyone and for no limit": [
        ("^12.*-S", r"\n\Z", rows(1, n01="INFINITY", n02="00:51:00", n03="00:51:00") + "\n"),
        ("^07.*-S$", rows(4, n01="INFINITY", n02="INFINITY"), ""),
        ("^08.*-S", r"(\n +n0[235] .*\n)+", rows(4, n01="00:30:00", n02="2:50:00", n03="2:50:00")),
    ],
    "-v reports the last, failed pass, and names reservations by their inner ids": [
        ("-v", "is blocked by reservation .* in   INFINITY", "is available with no timelimit"),
        ("^03.*-v", "is blocked by reservation 2 in 1:51:00", "is available with no timelimit"),
        ("^08.*-v", r"chem\.0\.0", "chem"),
    ],
    "partitions that no job can span are added up": [
        ("^06", lines((16, "00:51:00"), (8, None)), east_and_west(8)),
        ("^06.*-M 4096", WINDOWS, east_and_west(4)),
        (r"^06.*-d \d+:00:00", WINDOWS, f"\npartition west:\n{lines((8, None))}"),
        ("^06.*-r 12", WINDOWS, "no procs available\n"),
    ],
    "NODECENTRIC still speaks of procs": [("^05", "no procs", "no nodes")],
    "a user is offered more than their limit": [
        ("^10.*-u (bob|dave)$", WINDOWS, lines((2, None))),
        ("^10.*-u dave -r 8", WINDOWS, "no procs available\n"),
    ],
}


def holds(job):
    return {node: {"cpus": n, "memory": n * job["mem_mb_per_task"]} for node, n in job["nodes"].items()}


def waiting_job(job, plan):
    shapes = [Shape([TaskGroup(job["tasks"], {"cpus": 1})], job["limit"])]
    planned = {"planned_start": plan["start"], "planned_holds": holds(plan)} if plan else {}
    return WaitingJob(job["id"], Owner(job["user"], "staff"), 0, shapes, **planned)


def administrative(made):
    access = Access(users=frozenset(made["access"].values()))
    return Reservation(made["id"], frozenset(made["nodes"]), made["start"], made["end"], access=access)


def snapshot_of(folder):
    """The cluster is read from maui.cfg and its resource trace, and what happens on it from state.json."""
    state = json.loads((folder / "state.json").read_text())
    empty = slotwise.snapshot(cluster=folder / "maui.cfg", at=0)
    plans = {each["id"]: each for each in state["reservations"] if each["kind"] == "priority"}
    made = [administrative(each) for each in state["reservations"] if each["kind"] == "administrative"]
    return replace(
        empty,
        time=state["now"],
        source="maui",
        cluster=replace(empty.cluster, reservations=(*empty.cluster.reservations, *made)),
        running=[
            RunningJob(job["id"], Owner(job["user"], job["group"]), job["start"], job["end"], holds(job))
            for job in state["running"]
        ],
        waiting=[waiting_job(job, plans.get(job["id"])) for job in state["waiting"]],
        caller=Owner(**state["caller"]),
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def path_of(number):
        path = tmp_path_factory.mktemp("maui") / f"{number}.json"
        write_snapshot(snapshot_of(next(CASES.glob(f"{number}-*"))), path)
        return path

    return path_of


def right_text(number, command):
    """Maui's text, with the corrections that bear on it; and their bugs."""
    text, bugs = CALLS[number, command]["stdout"], []
    for bug, corrections in BUGS.items():
        for calls, wrong, right in corrections:
            if re.search(calls, f"{number} {command}") and re.search(wrong, text):
                text = re.sub(wrong, right, text)
                bugs.append(bug)
    return text, bugs


@pytest.mark.parametrize(("number", "command"), CALLS)
def test_a_call(cli, saved, number, command):
    outcome = cli(*shlex.split(command), "--from", saved(number))
    if command.endswith("-p nosuch"):
        assert (outcome.code, outcome.out) == (2, ""), (
            "Maui's bug: an unknown partition passes for a full one"
        )
        assert "there is no partition 'nosuch'; the cluster has" in outcome.err
    elif CALLS[number, command]["exit"]:
        assert (outcome.code, outcome.out) == (2, "")  # a wrong flag, for which Maui exits with 1
        assert "Usage:" in outcome.err
    else:
        text, bugs = right_text(number, command)
        assert (outcome.code, outcome.out) == (0, text), f"Maui's bugs here: {bugs}"


def test_every_bug_shows_in_some_call():
    assert {bug for call in CALLS for bug in right_text(*call)[1]} == set(BUGS)


@pytest.mark.parametrize(("number", "command"), [("07", "showbf -S"), ("08", "showbf -S -q hi")])
def test_maui_s_table_is_the_one_for_everyone(cli, saved, number, command):
    ours = cli(*shlex.split(command), "-A", "-d", "1h", "--from", saved(number))
    assert ours.out == CALLS[number, command]["stdout"]
