"""The provider and the tree, from a real HTCondor pool into a real LDAP server."""

import json
import sys

import pytest

from slotwise.formats.ldif_entries import Entry, format_entries
from tests.infoprovider.egi_profile import complaints
from tests.infoprovider.reading import dangling_keys, element, jobs, one, parse, share, view
from tests.manual.examples import Shell, run_examples, runner_id, without_times
from tests.shared import reference
from tests.testbed.htcondor import HOST, SCHEDDS, htcondor_pool
from tests.testbed.sandbox import wait_for
from tests.testbed.slapd import SUFFIXES, slapd

pytest.importorskip("classad2")

GLUE = reference("htcondor/glue")
PROVIDER = (sys.executable, "-c", "from slotwise.cli import provide_glue; provide_glue()")
SLOTWISE = (sys.executable, "-m", "slotwise")
ODD_NAME = "a,b+c=é \\ #"


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """With the jobs of the recorded cases, so that the original's output holds for it."""
    with htcondor_pool(tmp_path_factory.mktemp("htcondor")) as pool:

        def submit(schedd, user, count, *lines):
            vo = "cms" if user == "bob" else "atlas"
            pool.submit(schedd, user, count, f'+BatchQueue = "{schedd}"', f'+VO = "{vo}"', *lines)

        submit("short", "alice", 1, "requirements = SlotID == 1")
        submit("short", "alice", 1, "requirements = SlotID == 3")
        submit("long", "bob", 1, "request_cpus = 2")
        for schedd, user, count in zip(SCHEDDS, ("alice", "bob", "carol"), (3, 5, 7), strict=True):
            submit(schedd, user, count, "request_cpus = 64")
        submit("short", "bob", 2, "hold = true")
        submit("long_mem", "carol", 1, "hold = true")
        busy = ("-constraint", 'Activity == "Busy"', "-af", "Name")
        wait_for(lambda: len(pool.status(*busy)) == 3, "three busy slots")
        wait_for(lambda: pool.status("-constraint", "PartitionableSlot", "-af", "Cpus") == ["3"], "free cpus")
        wait_for(lambda: len(pool.running("short") + pool.running("long")) == 3, "three running jobs")
        yield pool


@pytest.fixture
def directory(tmp_path):
    with slapd(tmp_path / "slapd") as directory:
        yield directory


def config(tmp_path, case, *lines):
    text = (
        (GLUE / "cases" / case / "condor.conf").read_text().replace("=static", f"={GLUE}/cases/{case}/static")
    )
    path = tmp_path / "condor.conf"
    path.write_text("\n".join([text, *lines]))
    return path


def output(pool, *command):
    done = pool.run(*command)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("case", "at"), [("schedd-both", f"@{HOST}"), ("attr-both", "")])
def test_the_provider_has_the_originals_lines_and_loads_when_merged(case, at, pool, directory, tmp_path):
    ours = parse(output(pool, *PROVIDER, config(tmp_path, case)))
    version = pool.tool("condor_version").stdout.split()[1]
    recorded = (GLUE / "cases" / case / "stdout.ldif").read_text().replace("23.9.6", version)
    for dn, attributes in parse(recorded).items():
        for name, values in attributes.items():
            if not (name.startswith("GLUE2ComputingShare") and ("=long_mem" in dn or name.endswith("Time"))):
                assert ours[dn][name] == values, (dn, name)
    assert jobs(view(ours, f"short{at}")) == (2, 3, 5)
    assert jobs(share(ours, f"long_mem{at}")) == (0, 7, 7)

    files = [GLUE / "slapd/base.ldif", *sorted((GLUE / "cases" / case).glob("static-*.ldif"))]
    static = parse("\n".join(path.read_text() for path in files))
    merged = [Entry(dn, each | ours.get(dn, {})) for dn, each in static.items()]
    for suffix in SUFFIXES:
        directory.add(suffix, format_entries(each for each in merged if each.dn.endswith(suffix)))
    waiting = parse(directory.search("o=grid", "(&(objectClass=GlueCE)(GlueCEStateWaitingJobs=7))"))
    assert element(waiting, f"long_mem{at}")["GlueCEInfoLRMSVersion"] == version


def test_the_complete_tree_loads(pool, directory):
    site = ("--host", "ce.example.org", "--vo", "atlas", "--vo", "cms", "--vo", ODD_NAME)
    site += (
        "--location",
        "place=Genève",
        "--location",
        "latitude=46.23",
        "--contact",
        "general=a@example.org",
    )
    site += ("--endpoint", "condor://ce.example.org:9619", "--os", "Debian=13", "--swap", "0")
    tree = output(pool, *SLOTWISE, "glue", "--from", "htcondor", *site, "--benchmark", "hep-spec06=12.5")
    directory.add("o=glue", tree)
    stored = parse(directory.search("o=glue"))
    assert len(stored) == len(parse(tree))
    assert not dangling_keys(stored)
    assert not complaints(stored)
    assert jobs(share(stored, f"long@{HOST}", "cms_")) == (1, 5, 6)
    assert share(stored, f"long@{HOST}", "cms_")["GLUE2ComputingShareUsedSlots"] == "2"
    assert one(stored, "GLUE2ManagerID=")["GLUE2ComputingManagerTotalLogicalCPUs"] == "8"


def test_a_saved_snapshot_has_every_job_in_its_slot_and_gives_the_same_tree(pool, tmp_path):
    saved = tmp_path / "now.json"
    summary = json.loads(output(pool, *SLOTWISE, "snapshot", saved, "--from", "htcondor", "--json"))
    assert (summary["nodes"], summary["running"], summary["waiting"]) == (1, 3, 18)
    assert "unexplained" not in json.loads(saved.read_text())["snapshot"]
    live, later = (parse(output(pool, *SLOTWISE, "glue", "--from", each)) for each in ("htcondor", saved))
    assert live.keys() == later.keys()
    for dn, attributes in live.items():
        assert all(
            later[dn][name] == value for name, value in attributes.items() if not name.endswith("Time")
        )


def test_advice_on_a_pool_with_idle_jobs_is_uncertain(pool):
    windows = json.loads(output(pool, *SLOTWISE, "showbf", "--from", "htcondor", "--json"))["windows"]
    assert windows
    assert not any(window["certain"] for window in windows)


def test_the_manuals_examples(pool, tmp_path, request):
    with Shell([*pool.client(), "env", "-C", tmp_path], comparable=without_times) as shell:
        run_examples("docs/htcondor-and-glue.md", runner_id(request), shell)


def test_a_dead_collector_gives_no_output(pool, tmp_path):
    done = pool.run(*PROVIDER, config(tmp_path, "attr-collector-down"))
    assert (done.returncode, done.stdout) == (3, "")
    assert "127.0.0.1:9799 did not answer" in done.stderr


def test_a_long_queue_is_counted_beside_a_hung_schedd_and_a_dead_one(tmp_path):
    with htcondor_pool(tmp_path / "pool") as pool:
        pool.submit("short", "alice", 400, "request_cpus = 64", '+vo = "atlas"')
        pool.submit("short", "bob", 200, "request_cpus = 64", '+VO = strcat("c", "ms")', "hold = true")
        pool.submit("short", "carol", 100, "request_cpus = 64", r'+VO = "\377"')
        pool.signal("long", "KILL")
        pool.signal("long_mem", "STOP")
        entries = parse(output(pool, *PROVIDER, config(tmp_path, "schedd-both", "query_timeout=8")))
    states = [element(entries, f"{name}@{HOST}")["GlueCEStateStatus"] for name in SCHEDDS]
    assert states == ["Production", "Closed", "Closed"]
    assert jobs(element(entries, f"short@{HOST}")) == (0, 500, 500)
    assert jobs(view(entries, f"short@{HOST}")) == (0, 400, 400)
