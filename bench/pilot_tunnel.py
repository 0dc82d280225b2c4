"""Pilots behind a real sshd and Slurm: tasks and a large result with a delay, and 100 on one hub."""

import shutil
import statistics
import sys
import time
from pathlib import Path

import psutil

from bench.measure import commands, megabytes, report, usage
from tests.testbed.remote_site import LOGIN, NODES, USER, remote_site
from tests.testbed.sandbox import wait_for

ROUND_TRIP, TASKS, ROUNDS, RESULT_MB, PILOTS = 0.05, 20_000, 3, 1000, 100
SITE = """
local.cpus = 0
pilots = {{idle_timeout = "1h"{contact}}}
[sites.campus]
kind = "slurm"
ssh = "login"
cpus = {cpus}
min_cpus = {cpus}
max_pilots = {pilots}
{more}
"""


def through_tunnel(scratch):
    """The direct pilot has no delay and no tunnel, and dials the user's machine by a route made for it."""
    with remote_site(scratch, nodes=1) as site:
        _slow_down(site)
        site.run("sysctl", "-qw", "net.ipv4.ip_forward=1")
        site.run("sh", "-c", f"{site.on_the_nodes} ip route add default via 10.2.0.1")
        site.user.run("ip", "route", "add", NODES, "via", LOGIN)
        ways = {
            "direct": _queue(site, "direct", contact=f', contact = "{USER}"', more="relay = false"),
            "tunnel": _queue(site, "tunnel"),
        }
        rounds = [{name: _rate(site, each, turn) for name, each in ways.items()} for turn in range(ROUNDS)]
        direct, tunnel = (statistics.median(each[name] for each in rounds) for name in ways)
        detail = f"{tunnel:.0f} and {direct:.0f} tasks/s"
        report("No-op tasks through the tunnel with 50 ms, against direct", tunnel / direct, "x", detail, 0.8)
        ways["direct"]("pilots", "stop")
        ways["direct"]("server", "stop")
        _large_result(site, ways["tunnel"])


def _slow_down(site):
    shutil.copy(Path(__file__).with_name("delay_line.py"), site.user.folder)
    with (site.home / ".ssh/config").open("a") as config:
        config.write(f" ProxyCommand {sys.executable} /srv/delay_line.py %h %p {ROUND_TRIP / 2}\n")


def _queue(site, name, contact="", more="", cpus=2, pilots=1):
    (site.home / f"{name}.toml").write_text(SITE.format(contact=contact, more=more, cpus=cpus, pilots=pilots))
    slotwise = site.slotwise(f"/srv/home/alice/.{name}")
    slotwise("pilots", "run", "--cluster", f"{name}.toml")
    slotwise("submit", "--wait", "--array", "1-200", "--", "true")
    return slotwise


def _rate(site, slotwise, turn):
    (site.home / f"{turn}.txt").write_text("".join(" ".join(each) + "\n" for each in commands(TASKS)))
    return TASKS / _seconds(lambda: slotwise("run", f"{turn}.txt"))


def _seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _large_result(site, slotwise):
    """Both begin with the file in place at the site, and end with it on disk here."""
    site.run("sh", "-c", f"head -c {RESULT_MB}000000 /dev/urandom > large; ln large moved", user="alice")
    scp = _seconds(
        lambda: site.user.run("sh", "-c", "scp -qO login:large copied && sync copied", user="alice")
    )
    ours = _seconds(lambda: slotwise("submit", "--wait", "--", "mv", "/srv/home/alice/moved", "result"))
    site.user.run("cmp", "copied", "result", user="alice")
    detail = f"{RESULT_MB / ours:.1f} and {RESULT_MB / scp:.1f} MB/s"
    report("A 1 GB result through the tunnel with 50 ms, against scp", scp / ours, "x", detail, at_least=0.8)
    for name, pids in _parts(site).items():
        report(f"  peak memory of {name}", megabytes(pids, "status", "VmHWM"), "MB")


def _parts(site):
    """The processes of each."""
    words = {
        "the server": "slotwise.queue.server",
        "the factory with its hub": "slotwise.pilots.service",
        "the relay": "relay.py",
        "the pilots": "slotwise.pilots.agent",
    }
    inside = [
        each for box in (site.user, site.sandbox) for each in psutil.Process(int(box.pid)).children(True)
    ]
    lines = {each.pid: " ".join(each.cmdline()) for each in inside if each.name().startswith("python")}
    return {name: [pid for pid, line in lines.items() if word in line] for name, word in words.items()}


def many_pilots(scratch):
    """Each pilot has one cpu, and runs tasks of 2 s."""
    with remote_site(scratch, nodes=4, cpus=PILOTS // 4) as site:
        slotwise = _queue(site, "many", cpus=1, pilots=PILOTS)
        slotwise.submit("sleep 600", "--array", f"1-{PILOTS}", "--time", "1h")
        wait_for(lambda: slotwise.json("pilots", "status")["cpus"] == PILOTS, "the pilots", 600)
        slotwise("cancel", "2")
        parts = _parts(site)
        before = {name: usage(pids)[0] for name, pids in parts.items()}
        seconds = _seconds(
            lambda: slotwise("submit", "--wait", "--array", f"1-{30 * PILOTS}", "--", "sleep", "2")
        )
        joined = slotwise.json("pilots", "status")["cpus"]
        report(
            "Pilots on one hub, through the tunnel",
            joined,
            "pilots",
            f"{30 * PILOTS / seconds:.0f} tasks/s",
            PILOTS,
        )
        for name, pids in parts.items():
            cpu, memory = usage(pids)
            report(f"  {name}", 100 * (cpu - before[name]) / seconds, "% of a cpu", f"{memory:.0f} MB")
        pilots = parts["the pilots"]
        detail = f"{usage(pilots)[1] / PILOTS:.0f} MB with shared pages divided"
        report(
            "A pilot's two processes, resident",
            megabytes(pilots, "status", "VmRSS") / PILOTS,
            "MB",
            detail,
            at_most=67,
        )
