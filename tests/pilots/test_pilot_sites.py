"""Pilots on a real Slurm and a real HTCondor pool, here and through a real sshd."""

import time
from types import SimpleNamespace

import pytest

from slotwise.common.batch_system import Size
from slotwise.common.ssh import Refused
from slotwise.errors import UnreachableError
from tests.testbed.grid import HOST, grid
from tests.testbed.installation import SOURCES, expose_slotwise
from tests.testbed.sandbox import wait_for
from tests.testbed.site_driver import drivers
from tests.testbed.slurm import ACCOUNTS, start_slurm

BOTH = pytest.mark.parametrize("kind", ["slurm", "htcondor"])
WHOLE_NODE = Size(8, 600, 100)
ENDINGS = ("completed", "failed", "cancelled", "timeout", "preempted", "node lost")
LOG_IN = """
import pathlib, sys
from slotwise.formats.settings.pilots import Site
from slotwise.pilots import runtime
folder = pathlib.Path.home() / ("a long name " * 12) / "typed"
site = Site("slurm", ssh="head")
runtime.log_in(site, folder) if sys.argv[1] == "in" else runtime.log_out(site, folder)
"""


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with grid(tmp_path_factory.mktemp("sites"), ssh=True, gpus=True) as started:
        yield started


@pytest.fixture
def open_site(sites):
    with drivers(sites) as opener:
        yield opener
    wait_for(lambda: not sites.jobs(), "empty queues")


def shim(sites, name, body):
    """The variables under which a command is a script. In it, `$real` is the command itself."""
    folder = sites.folder / f"shim{time.monotonic_ns()}"
    folder.mkdir(mode=0o755)
    (folder / name).write_text(f"#!/bin/sh\nreal=/usr/bin/{name}\n{body}\n")
    (folder / name).chmod(0o755)
    return {"PATH": f"/srv/{folder.name}:/usr/bin:/bin"}


@BOTH
@pytest.mark.parametrize("ssh", [None, "head"])
def test_a_pilot_gets_its_tag_and_secrets_and_tells_its_end(sites, open_site, kind, ssh):
    """https://github.com/Parsl/parsl/issues/1588"""
    site = open_site(kind, ssh=ssh, folder="~/it's $(odd) 100%j")
    script = """source /dev/null && cd "$SLOTWISE_SECRETS" && stat -c %a . 'a key' && cat 'a key'
        echo "$SLOTWISE_PILOT" >&2; case $SLOTWISE_PILOT in *-2) exit 3;; esac"""
    good, bad = ids = site.start(2, script, secrets={"a key": b"hush\n"})
    ended = [site.wait(good, *ENDINGS), site.wait(bad, *ENDINGS)]
    assert [(job.id, job.state) for job in ended] == [(ids[good], "completed"), (ids[bad], "failed")]
    assert all(job.host and time.time() - 90 < job.start <= job.end <= time.time() for job in ended)
    assert site.output([good, bad]) == {tag: f"700\n600\nhush\n{tag}\n" for tag in ids}
    assert site.output([good]) == {good: ""}
    site.close(True)
    assert list((sites.folder / "home/alice/it's $(odd) 100%j").iterdir()) == []


@BOTH
def test_no_other_user_can_read_a_secret(sites, open_site, kind):
    site = open_site(kind)
    ((tag, job),) = site.start(secrets={"key": b"hush-hush"}).items()
    site.wait(tag, "running")
    stored = (
        f"scontrol -d show job {job}; scontrol write batch_script {job} -"
        if kind == "slurm"
        else "condor_q -l"
    )
    assert "hush" not in sites.run("sh", "-c", f"{stored}; ps axeww", user="alice").stdout
    assert sites.run("grep", "-rls", "hush-hush", "/srv/home", user="alice", check=False).stdout
    assert not sites.run("grep", "-rls", "hush-hush", "/srv", user="bob", check=False).stdout


@BOTH
def test_only_the_factorys_own_pilots_are_seen_and_cancelled(sites, open_site, kind):
    site = open_site(kind, factory="own")
    others = [open_site(kind, user="bob", factory="own"), open_site(kind, factory="own2")]
    others.append(open_site(kind, factory="own", name="other"))
    tags = [next(iter(each.start())) for each in (site, *others)]
    if kind == "slurm":
        sites.slurm.submit("alice", "--hold", "--job-name", "x\nslotwise.site.own-7")
    assert list(site.states()) == ["own-1"]
    site.cancel([*tags, "own-7"])
    site.wait("own-1", "cancelled")
    assert [each.wait(tag, "running").tag for each, tag in zip(others, tags[1:], strict=True)] == tags[1:]
    assert open_site(kind, factory="own").states() == {"own-1": "cancelled"}


@BOTH
def test_many_are_submitted_and_cancelled_at_once_and_those_that_started_spared(sites, open_site, kind):
    """https://github.com/dask/dask-jobqueue/issues/196, https://github.com/Parsl/parsl/issues/2232"""
    site, room = open_site(kind), 2 if kind == "slurm" else 1
    ids = site.start(100, size=WHOLE_NODE)
    assert {job.tag: job.id for job in site.jobs()} == ids
    assert len({job.replace("_", ".").partition(".")[0] for job in ids.values()}) == (
        5 if kind == "slurm" else 1
    )
    wait_for(lambda: list(site.states().values()).count("running") == room, "full nodes")
    site.cancel(list(ids)[:90], True)
    wait_for(lambda: len(sites.jobs()) == room + 10, "the cancellations")
    site.cancel(list(ids))
    wait_for(lambda: not sites.jobs(), "an empty queue")
    site.cancel(list(ids))
    assert set(site.states().values()) == {"cancelled"}


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        ("slurm", {"partition": "a b; $(touch x)"}, r"invalid partition specified: a b; \$\(touch x\)"),
        ("slurm", {"options": ("--no-such",)}, "unrecognized option"),
        ("htcondor", {"grid_resource": "gt2 host"}, "gt2"),
        ("htcondor", {"schedd": "no such"}, "no such"),
        ("slurm", {"folder": "/etc/closed"}, "Permission denied"),
    ],
)
def test_a_refusal_is_definite_and_in_the_sites_words(open_site, kind, settings, words):
    with pytest.raises(Refused, match=words):
        open_site(kind, **settings).start(3)


@pytest.mark.parametrize(
    ("kind", "command", "after"),
    [
        ("slurm", "sbatch", "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"),
        ("slurm", "sbatch", "sleep 1001"),
        ("htcondor", "condor_submit", "kill -9 $$"),
    ],
)
def test_a_submission_whose_answer_is_lost_is_found_by_its_tags(sites, open_site, kind, command, after):
    """https://github.com/Parsl/parsl/issues/1241"""
    env = shim(sites, command, f'$real "$@" >/dev/null; {after}') | {"SLOTWISE_TIMEOUT": "3"}
    site = open_site(kind, env=env)
    with pytest.raises(UnreachableError) as caught:
        site.start(2)
    assert not isinstance(caught.value, Refused)
    assert len(open_site(kind, factory=site.factory).jobs()) == 2
    assert "sleep 1001" not in sites.run("ps", "ax").stdout


@pytest.mark.parametrize(
    ("kind", "fault"),
    [("slurm", {"env": {"SLURM_CONF": "/dev/null"}}), ("htcondor", {"schedd": "gone@head"})],
)
def test_a_failed_query_or_cancellation_is_an_error(open_site, kind, fault):
    """https://github.com/Parsl/parsl/issues/1588"""
    site = open_site(kind, **fault)
    with pytest.raises(UnreachableError):
        site.jobs()
    with pytest.raises(UnreachableError):
        site.cancel([f"{site.factory}-1"])


@pytest.mark.parametrize(("kind", "command"), [("slurm", "squeue"), ("htcondor", "condor_q")])
def test_one_query_lists_all_pilots(sites, open_site, kind, command):
    """https://github.com/It4innovations/hyperqueue/issues/861"""
    site = open_site(kind, env=shim(sites, command, f'echo >> ~/{command}.calls; exec $real "$@"'))
    site.start(30, size=WHOLE_NODE)
    assert len(site.jobs()) == 30
    assert (sites.folder / f"home/alice/{command}.calls").read_text() == "\n"


@pytest.mark.parametrize(("kind", "command"), [("slurm", "squeue"), ("htcondor", "condor_q")])
def test_a_pilot_that_never_arrived_is_told_from_one_that_the_list_hides(sites, open_site, kind, command):
    site = open_site(kind, env=shim(sites, command, "true"))
    tags, lost = [*site.start(2, size=WHOLE_NODE), *site.start()], f"{site.factory}-900"
    assert site.absent([*tags, lost]) == {lost}
    open_site(kind, factory=site.factory).cancel(tags)


def test_a_silent_scontrol_shows_no_pilot_to_be_absent(sites, open_site):
    site = open_site("slurm", env=shim(sites, "scontrol", "true"))
    assert site.absent([f"{site.factory}-1"]) == set()


def test_cleaning_cancels_the_pilots_that_squeue_hides_and_no_other_job(sites, open_site):
    bystander = sites.slurm.submit("alice", "--hold")
    site = open_site("slurm", env=shim(sites, "squeue", "true"))
    tags = [*site.start(4, size=WHOLE_NODE), *site.start()]
    wait_for(lambda: len(sites.slurm.run("squeue -h -t RUNNING").splitlines()) == 2, "full nodes")
    site.cancel(tags, True)
    wait_for(lambda: len(sites.slurm_jobs()) == 3, "the queued pilots to go")
    site.close(True)
    wait_for(lambda: [job.split()[0] for job in sites.slurm_jobs()] == [bystander], "the pilots to go")


@BOTH
def test_cleaning_keeps_and_names_what_is_not_the_factorys(sites, open_site, kind):
    site = open_site(kind, folder=f"kept-{kind}")
    (tag,) = site.start(script="true", secrets={"key": b"hush"})
    site.wait(tag, "completed")
    (folder,) = (sites.folder / f"home/alice/kept-{kind}").iterdir()
    for name in ("result_1.out", "secrets-of-life"):
        (folder / name).touch()
    assert site.close(True) == [f"/srv/home/alice/kept-{kind}/{folder.name}"]
    assert sorted(each.name for each in folder.iterdir()) == ["result_1.out", "secrets-of-life"]


def test_pilots_are_submitted_listed_and_cancelled_on_the_cluster_that_is_named(tmp_path):
    with start_slurm(tmp_path, "22.05", accounts=ACCOUNTS, second_cluster=True) as slurm:
        expose_slotwise(slurm.sandbox)
        alone = SimpleNamespace(sandbox=slurm.sandbox, run=slurm.sandbox.run, slurm=slurm, has_htcondor=False)
        with drivers(alone) as open_site:
            site = open_site("slurm", env={"PYTHONPATH": SOURCES}, options=("-M", "far"))
            assert site.room()[1] == 4
            running, queued = site.start(2, size=Size(4, 600, 100))
            assert (site.wait(running, "running").host, slurm.run("squeue -h")) == ("f1", "")
            site.cancel([running, queued], True)
            assert [tag for tag, state in site.states().items() if state != "cancelled"] == [running]
            site.cancel([running])
            site.wait(running, "cancelled")


def test_an_old_slurm_gets_single_jobs_where_an_array_is_too_large(tmp_path):
    with start_slurm(tmp_path, "22.05", "MaxArraySize=4") as slurm:
        expose_slotwise(slurm.sandbox)
        alone = SimpleNamespace(sandbox=slurm.sandbox, run=slurm.sandbox.run, slurm=slurm, has_htcondor=False)
        with drivers(alone) as open_site:
            site = open_site("slurm", env={"PYTHONPATH": SOURCES})
            held = open_site("slurm", env={"PYTHONPATH": SOURCES}, options=("--hold",))
            ids = site.start(3, "echo $SLOTWISE_PILOT") | site.start(5, "echo $SLOTWISE_PILOT")
            assert ["_" in job for job in ids.values()] == [True] * 3 + [False] * 5
            assert [site.wait(tag, "completed").id for tag in ids] == list(ids.values())
            assert site.output(list(ids)) == {tag: f"{tag}\n" for tag in ids}
            first, second, third = held.start(3)
            held.cancel([second], True)
            assert {tag for tag, state in held.states().items() if state == "held"} == {first, third}


def test_slurm_gets_the_pilots_shape_whatever_the_environment_says(sites, open_site):
    env = {"SBATCH_PARTITION": "no", "SBATCH_ARRAY_INX": "1-4", "SQUEUE_FORMAT2": "name", "SQUEUE_NAMES": "x"}
    env |= {
        "SCANCEL_NAME": "x",
        "SLURM_ARRAY_TASK_ID": "5",
        "SLURM_CLUSTERS": "far",
        "SBATCH_CLUSTERS": "far",
        "SLURM_TIME_FORMAT": "%H",
    }
    site = open_site("slurm", env=env, options=("--comment", "a 'b' $c"))
    ((tag, job),) = site.start(size=Size(3, 601), avoid=frozenset({"n1.example.org", "head", "x y"})).items()
    assert site.wait(tag, "running").host == "n2"
    shown = sites.slurm.run(f"scontrol show job {job}")
    for part in ("TimeLimit=00:11:00", "NumCPUs=3 ", "MinMemoryCPU=1000M", "Requeue=0", "Comment=a 'b' $c"):
        assert part in shown
    site.cancel([tag])
    site.wait(tag, "cancelled")


def test_slurm_grants_gpus(open_site):
    site = open_site("slurm", partition="gpu")
    size, total, _ = site.room()
    assert (size, total) == (Size(8, 7 * 86400, 32000, 2), 8)
    (tag,) = site.start(1, "echo $SLURM_JOB_GPUS", size)
    site.wait(tag, "completed")
    assert site.output([tag]) == {tag: "0,1\n"}


def test_a_pilot_of_a_holes_size_starts_and_delays_no_planned_job(sites, open_site):
    sites.slurm.start("bob", "-w n1 -c8 -t 60")
    sites.slurm.start("bob", "-w n2 -c2 -t 60")
    wide = sites.slurm.submit("bob", "-N2 -n16 -t 60")
    planned = wait_for(
        lambda: sites.slurm.run(f"squeue -h -j {wide} -o %S").strip().replace("N/A", ""), "a plan"
    )
    site = open_site("slurm")
    (hole,) = site.room()[2]
    assert (hole.count, hole.size.cpus, hole.size.memory) == (1, 6, 30000)
    assert 55 * 60 <= hole.size.seconds < 60 * 60
    (fixed,) = site.start(size=Size(6, 4 * 3600))
    (shaped,) = site.start(size=Size(6, hole.size.seconds - 120, 30000))
    site.wait(shaped, "running")
    assert site.states()[fixed] == "queued"
    assert sites.slurm.run(f"squeue -h -j {wide} -o %S").strip() == planned


@BOTH
def test_a_held_pilot_says_why(open_site, kind):
    site = open_site(kind, options=("--hold",) if kind == "slurm" else ("hold = true",))
    (tag,) = site.start()
    assert site.wait(tag, "held").reason in ("JobHeldUser", "submitted on hold at user's request")
    site.cancel([tag], True)
    assert site.wait(tag, "cancelled").start is None


def test_htcondor_ends_a_pilot_at_its_walltime_and_never_restarts_an_evicted_one(sites, open_site):
    site = open_site("htcondor", schedd=HOST)
    (short,) = site.start(script="echo last words; exec sleep 1000", size=Size(1, 3, 100))
    ((evicted, job),) = site.start(script="echo >> /srv/home/alice/runs; exec sleep 1000").items()
    wait_for((sites.folder / "home/alice/runs").exists, "the start")
    sites.run("condor_vacate_job", job, user="alice")
    assert [site.wait(tag, *ENDINGS).state for tag in (short, evicted)] == ["timeout", "preempted"]
    assert site.output([short]) == {short: "last words\n"}
    assert (sites.folder / "home/alice/runs").read_text() == "\n"


def test_htcondor_takes_options_as_text_and_avoids_hosts(sites, open_site):
    site = open_site("htcondor", options=('+Note = "$(Cluster) $ENV(HOME)"', "Requirements = Cpus > 0"))
    (shunning,) = site.start(avoid=frozenset({"head"}))
    ((tag, job),) = site.start(avoid=frozenset({"hea", 'x"y'})).items()
    site.wait(tag, "running")
    assert site.states()[shunning] == "queued"
    assert sites.run("condor_q", job, "-af", "Note", user="alice").stdout == "$(Cluster) $ENV(HOME)\n"


@pytest.mark.parametrize("ssh", [None, "head"])
def test_a_pools_free_room_is_seen_here_and_through_ssh(open_site, ssh):
    site = open_site("htcondor", ssh=ssh, walltime=3600)
    site.start(size=Size(3, 600, 1024))

    def free():
        return [(each.size.cpus, each.size.seconds, each.count) for each in site.room()[2]]

    wait_for(lambda: free() == [(5, 3600, 1)], "the rest of the slot")
    assert site.room()[:2] == (Size(8, 3600, 32000), 8)


def test_a_pilot_runs_behind_a_grid_resource(open_site):
    site = open_site("htcondor", grid_resource=f"condor {HOST} 127.0.0.1:9618")
    (tag,) = site.start(
        1,
        'cat "$SLOTWISE_SECRETS/key"; grep ^RequestCpus "$_CONDOR_JOB_AD"',
        Size(2, 600),
        secrets={"key": b"hush\n"},
    )
    assert site.snapshot() is None
    assert site.wait(tag, *ENDINGS, "held").state == "completed"
    assert site.output([tag]) == {tag: "hush\nRequestCpus = 2\n"}


def test_one_login_serves_all_calls_and_outlives_a_timeout(sites, open_site):
    slow = shim(sites, "squeue", '[ ! -e ~/hang ] || sleep 1002; exec $real "$@"')
    home = sites.folder / "home/bob"
    (home / ".profile").write_text(f"echo Welcome; read answer; PATH={slow['PATH']}\n")
    site, before = open_site("slurm", "bob", {"SLOTWISE_TIMEOUT": "4"}, ssh="head"), sites.sshd.logins()
    (tag,) = site.start()
    (home / "hang").touch()
    with pytest.raises(UnreachableError, match="gave no answer in 4 s"):
        site.jobs()
    (home / "hang").unlink()
    assert (site.wait(tag, "running").tag, site.room()[1]) == (tag, 16)
    wait_for(lambda: "sleep 1002" not in sites.run("ps", "ax").stdout, "the end of the slow command")
    assert sites.sshd.logins() == before + 1
    (master,) = sites.run("pgrep", "-u", "bob", "-x", "ssh").stdout.split()
    sites.run("kill", "-KILL", master)
    assert list(site.states()) == [tag]
    assert sites.sshd.logins() == before + 2
    site.close(True)
    wait_for(lambda: sites.run("pgrep", "-u", "bob", "-x", "ssh", check=False).returncode, "the master's end")


def test_a_login_that_needs_a_person_is_made_once_and_never_by_the_factory(sites, open_site):
    sites.run("ssh-keygen", "-p", "-P", "", "-N", "open sesame", "-f", ".ssh/id_ed25519", user="carol")
    asker = shim(sites, "ask", "echo >> ~/asked; echo open sesame")
    person = asker | {"SSH_ASKPASS": asker["PATH"].split(":")[0] + "/ask", "SSH_ASKPASS_REQUIRE": "force"}
    site, before = open_site("slurm", "carol", person, "typed", ssh="head"), sites.sshd.logins()
    with pytest.raises(Refused, match=r"Permission denied.*slotwise pilots check"):
        site.start()
    for _ in range(2):
        sites.slotwise("carol").python(LOG_IN, "in", env=person)
        site.close(True)
        assert site.jobs() == []
    assert ((sites.folder / "home/carol/asked").read_text(), sites.sshd.logins()) == ("\n", before + 1)
    sites.slotwise("carol").python(LOG_IN, "out")
    with pytest.raises(Refused):
        site.jobs()

    (sites.folder / "home/carol/.ssh/config").write_text(
        "ControlMaster auto\nControlPath ~/own\nControlPersist 60\n"
    )
    sites.run("sh", "-c", "ssh head true >/dev/null 2>&1", user="carol", env=person)
    site.close(True)
    assert (site.jobs(), sites.sshd.logins()) == ([], before + 2)
