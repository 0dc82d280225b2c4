"""`--from slurm`, and what `sacct` itself prints, on a real Slurm with accounting."""

import sys
import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import slotwise
from slotwise.common.quantities import DAY
from slotwise.errors import InputError, UnreachableError
from slotwise.slurm.export import write_folder
from slotwise.slurm.live import snapshot_through
from slotwise.slurm.live.history import fetch_export
from slotwise.slurm.sacct.fields import COMMAND, EXPORTED
from tests.manual.examples import Shell, run_examples, runner_id
from tests.testbed.components import SYSTEM_PATH
from tests.testbed.installation import Slotwise, expose_slotwise
from tests.testbed.sandbox import wait_for
from tests.testbed.slurm import ACCOUNTS, VERSIONS, start_slurm

ODD = "x|y\n99|mallory"
HELD = [(1, "alice", 3, 2, None), (2, "bob", 1, 1, 2), (3, "carol", 24, 2, 2)]


ABSENT_NODES = """
NodeName=later State=FUTURE
NodeName=c1 CoresPerSocket=4 RealMemory=9000 State=CLOUD
PartitionName=coming Nodes=later,c1"""


@pytest.fixture(scope="module", params=VERSIONS)
def slurm(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("slurm")
    with start_slurm(folder, request.param, ABSENT_NODES, accounts=ACCOUNTS, second_cluster=True) as slurm:
        slurm.submit("bob", "-M far -n3 -t5")
        slurm.start("alice", "-N2 -n3 -t5", "-J", ODD)
        slurm.start("bob", "-p mixed -w g1 --gres=gpu:2 -t5")
        slurm.start("carol", "-p mixed -w n4,g2 --exclusive -t5")
        slurm.submit("bob", "-N4 --exclusive -a 1-9")
        wait_for(lambda: slurm.run("sacct -a -X -n -o State").count("RUNNING") == 3, "the accounting")
        wait_for(lambda: "PENDING" in slurm.run("sacct -a -X -n -o State"), "the pending array")
        wait_for(lambda: "RUNNING" in slurm.run("sacct -a -X -n -M far -o State"), "the other cluster's job")
        yield slurm


def held(history):
    return history.jobs.select("job_id", "user", "cpus", "nodes", "gpus").rows()


def history_in(export, folder):
    write_folder(export, folder / "export")
    return slotwise.read(folder / "export")


def test_a_job_comes_once_however_many_weeks_it_spans(slurm, tmp_path):
    now = int(time.time())
    export = fetch_export([*slurm.sandbox.inside("carol"), "sh"], now - 20 * DAY, now + 9 * DAY)
    history = history_in(export, tmp_path)
    assert held(history) == HELD
    assert {reason: each.count for reason, each in history.skipped.items()} == {"still pending": 1}
    assert [job for job in export.rows["JobID"] if job[0] in "12"] == ["1", "1.batch", "2", "2.batch"]


@pytest.mark.parametrize("flags", ["", "--anonymize"])
def test_an_ordinary_user_exports_a_folder_that_replays(slurm, flags):
    expose_slotwise(slurm.sandbox)
    code = f"""
        import json, pathlib, subprocess, sys, slotwise
        folder = pathlib.Path("/srv/home/carol/export{flags}")
        command = [sys.executable, "-m", "slotwise", "export", folder, *"{flags} --since 2d --json".split()]
        said = json.loads(subprocess.check_output(command))
        again = subprocess.run(command, capture_output=True, text=True)
        result, text = slotwise.replay(folder), "".join(each.read_text() for each in folder.iterdir())
        print(said["jobs"], len(result.jobs), len(result.cluster.nodes), oct(folder.stat().st_mode)[-3:])
        print(again.returncode, "there already" in again.stderr)
        print(sum(name in text for name in ("alice", "physics", "mixed", "demo", "g2", "/srv", "head")))
    """
    said = Slotwise(slurm.sandbox, "/srv/home/carol/queue", "carol").python(code)
    assert said.split() == ["4", "3", "8", "700", "2", "True", "0" if flags else "7"]


def test_from_slurm_takes_the_nodes_and_policy_too(slurm):
    expose_slotwise(slurm.sandbox)
    code = """
        import slotwise
        result = slotwise.replay("slurm", since="2d", settings={"bf_window": 60})
        print(result.cluster.total("cpus"), *(n.name for n in result.cluster.nodes if not n.available))
        print(len(result.jobs), len(result.cluster.nodes), result.cluster.policy.slurm.passes.bf_window)
        print(*sorted({each.account for each in result.cluster.policy.slurm.associations} - {"root"}))
    """
    said = Slotwise(slurm.sandbox, "/srv/home/carol/queue", "carol").python(code)
    assert said.split() == ["68", "later", "3", "8", "3600", "biology", "physics"]


def test_the_live_version_chooses_the_defaults_of_a_slurm_conf(slurm):
    expose_slotwise(slurm.sandbox)
    code = """
        import pathlib, slotwise
        path = pathlib.Path("/srv/home/carol/own.conf")
        path.write_text("NodeName=n[1-8] CPUs=16\\nPartitionName=p Nodes=ALL\\nPriorityWeightAge=5")
        history = slotwise.read("slurm", since="2d")
        print(history.slurm_version, slotwise.replay(history, cluster=path).cluster.policy.slurm.priority.age)
    """
    version, age = Slotwise(slurm.sandbox, "/srv/home/carol/queue", "carol").python(code).split()
    assert (version[:5], age) in (("22.05", "0"), ("24.11", "5"), ("26.05", "5"))


def test_every_command_asks_the_one_cluster_that_is_named(slurm):
    expose_slotwise(slurm.sandbox)
    code = """
        import os, slotwise
        os.environ["SLURM_CLUSTERS"] = "far"
        replay, snapshot = slotwise.replay("slurm", since="2d"), slotwise.snapshot("slurm")
        print(*replay.jobs["cpus"], *(node.name for node in replay.cluster.nodes))
        print(*{each.account for each in replay.cluster.policy.slurm.associations} - {"root"})
        print(snapshot.name, snapshot.caller.account, *(job.holds["f1"]["cpus"] for job in snapshot.running))
    """
    said = Slotwise(slurm.sandbox, "/srv/home/carol/queue", "carol").python(code)
    assert said.split() == ["3", "f1", "visitors", "far", "visitors", "3"]


@pytest.mark.parametrize("names", ["demo,far", "all", "ALL"])
def test_several_clusters_are_refused_here_and_at_the_far_end(names, monkeypatch):
    remote = ["/usr/bin/env", f"SLURM_CLUSTERS={names}", "/bin/sh"]
    for ask in (lambda: fetch_export(remote, 0, DAY, False), lambda: snapshot_through(remote)):
        monkeypatch.delenv("SLURM_CLUSTERS", raising=False)
        with pytest.raises(UnreachableError, match="must name one cluster"):
            ask()
        monkeypatch.setenv("SLURM_CLUSTERS", names)
        with pytest.raises(InputError, match="must name one cluster"):
            ask()


def test_what_sacct_prints_reads_alike(slurm, tmp_path):
    only = "-u bob,carol"
    fields = ",".join(f"{name}%90" for name in EXPORTED.split(","))
    commands = [COMMAND.partition(">")[0], "sacct -P -o ALL", f"sacct -o {fields}", "sacct --json"]
    not_in_all = (
        "run",
        "line",
        "cpu_seconds",
        "^.*used_memory_mb$",
        "span_seconds",
        "reservation",
        "features",
        "node_set",
        "licenses",
    )
    histories = []
    for command in commands:
        (tmp_path / "jobs").write_text(slurm.sandbox.run("sh", "-c", f"{command} {only}").stdout)
        jobs = slotwise.read(tmp_path / "jobs").jobs.filter(pl.col("job_id") > 1)
        histories.append(
            jobs.drop(*not_in_all, "^resource:.*$", strict=False).cast({pl.Categorical: pl.String})
        )
    assert histories[0].select("job_id", "user", "cpus", "nodes", "gpus").rows() == HELD[1:]
    for other in histories[1:]:
        assert_frame_equal(other, histories[0])


def sacct_that(script, folder):
    """A shell whose only command of Slurm's is this one."""
    opening = """import sys
if "--helpformat" in sys.argv:
    sys.exit()
mark = next(word for word in sys.argv if word.startswith("--delimiter=")).partition("=")[2]
fields = sys.argv[-1].split(",")
print(*fields, "", sep=mark)"""
    (folder / "sacct").write_text(f"#!{sys.executable}\n{opening}\n{script}\n")
    (folder / "sacct").chmod(0o755)
    return ["/usr/bin/env", f"PATH={folder}", "/bin/sh"]


def test_a_site_that_allows_only_short_periods(tmp_path):
    script = f"""
from datetime import datetime
start, end = (datetime.fromisoformat(sys.argv[sys.argv.index(flag) + 1]) for flag in ("-S", "-E"))
if (end - start).days:
    sys.exit("sacct: error: slurmdbd: Too wide of a date range in query")
print(start.hour, file=open("{tmp_path}/asked", "a"))
"""
    export = fetch_export(sacct_that(script, tmp_path), 0, DAY + 1)
    assert (tmp_path / "asked").read_text().split() == ["0", "12", "0"]
    assert export.rows.is_empty()
    assert not export.files
    assert len(export.manifest.missing) == 5


def test_no_account_can_break_a_row(tmp_path):
    job = {"JobID": "1", "Account": ODD, "Submit": "5", "Start": "6", "ElapsedRaw": "7", "NCPUS": "8"}
    script = f"print(*({job!r}.get(name, '') for name in fields), '', sep=mark)"
    history = history_in(fetch_export(sacct_that(script, tmp_path), 0, DAY, False), tmp_path)
    assert history.jobs.select("job_id", "account", "run", "cpus").rows() == [
        (1, ODD.replace("\n", " "), 7, 8)
    ]


def test_a_wrapper_that_changes_the_output(tmp_path):
    with pytest.raises(UnreachableError, match="did not answer in the form"):
        fetch_export(sacct_that("print('1|ann')", tmp_path), 0, DAY, False)


@pytest.mark.parametrize(
    ("history", "options", "problem"),
    [
        ("slurm", {"since": "all"}, "is asked for a period"),
        ("slurm", {"since": "2020-02-01", "until": "2020-01-01"}, "before --until"),
        ("slurm", {"since": "1980-01-01"}, "at most 3,660 days"),
        ("slurm", {"until": "3 parsecs"}, "--until"),
        ("jobs.txt", {"ssh": "login"}, "--ssh goes with --from slurm"),
    ],
)
def test_periods_that_cannot_be_fetched(history, options, problem):
    with pytest.raises(InputError, match=problem):
        slotwise.stats(history, **options)


def test_the_manuals_export(slurm, request):
    expose_slotwise(slurm.sandbox)
    with Shell(slurm.sandbox.inside("dave"), path=SYSTEM_PATH.split(":")) as shell:
        run_examples("docs/getting-started.md", runner_id(request), shell)
    assert held(slotwise.read(slurm.sandbox.folder / "home/dave/campus")) == HELD
