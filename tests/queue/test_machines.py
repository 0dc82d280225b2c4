"""The queue with real Unix users, a disk that fills, and a home that several hosts mount."""

from pathlib import Path

import pytest

from tests.testbed.components import require, require_programs
from tests.testbed.installation import Slotwise, expose_slotwise
from tests.testbed.sandbox import Sandbox, wait_for

GATED = "until [ -e /srv/go ]; do sleep 0.05; done"
UNIT = Path(__file__).parents[2] / "packaging/slotwise.service"


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path) as box:
        expose_slotwise(box)
        yield box


OVERVIEW = """from slotwise.queue import home, overview, requests
from slotwise.queue.client.connection import Connection
print(Connection(home.Home.find("/srv/queue")).ask(requests.ShowOverview(), overview.Overview))"""


@pytest.fixture
def shared(sandbox):
    root, alice, bob = (Slotwise(sandbox, "/srv/queue", user) for user in ("root", "alice", "bob"))
    root("server", "start", "--shared", "--set", "local.cpus=4")
    return root, alice, bob


def test_each_job_runs_as_its_submitter_whatever_it_claims(sandbox, shared):
    _, alice, bob = shared
    script = "id -un; id -Gn; touch made; cat /srv/home/alice/secret"
    sandbox.run("sh", "-c", "umask 077; echo hers > secret", user="alice")
    hers, his = alice.submit(script), bob.submit(script, env={"LOGNAME": "alice"})
    assert (alice("wait").returncode, bob("wait", check=False).returncode) == (0, 1)
    assert (alice("logs", hers).stdout, bob("logs", his).stdout) == ("alice\nalice\nhers\n", "bob\nbob\n")
    assert [(sandbox.folder / "home" / user / "made").stat().st_uid for user in ("alice", "bob")] == [
        2001,
        2002,
    ]
    assert [job["user"] for job in bob.json("status")["jobs"]] == ["alice", "bob"]


def test_only_the_owner_and_root_see_into_a_job_or_change_it(sandbox, shared):
    root, alice, bob = shared
    job = alice.submit(f"echo $TOKEN; : password; {GATED}", env={"TOKEN": "t0ken"})
    wait_for(lambda: alice("logs", job).stdout, "her output")
    for verb in ("logs", "cancel", "hold", "retry", "forget"):
        refused = bob(verb, job, check=False)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "belongs to alice" in refused.stderr
    assert "belongs to alice" in bob("update", job, "--time", "1s", check=False).stderr
    for verb in ("stop", "reload"):
        assert "only root" in bob("server", verb, check=False).stderr
    bob("cancel", "--all")
    seen = (
        bob("status", job, "--json").stdout
        + bob("history").stdout
        + bob("why", job, "--from", "queue").stdout
    )
    watched = bob.python(OVERVIEW)
    assert ("alice" in watched, "password" in seen + watched) == (True, False)
    files = sandbox.run("find", "/srv/queue", "-type", "f").stdout.split()
    assert not sandbox.run("cat", *files, user="bob", check=False).stdout
    assert (root("logs", job).stdout, root.states()) == ("t0ken\n", ["running"])
    root("cancel", job)
    assert alice("wait", job, check=False).returncode == 1


def test_slurms_commands_list_anothers_job_but_neither_show_its_secrets_nor_change_it(sandbox, shared):
    root, alice, _ = shared
    root("slurm-commands", "/srv/bin")

    def ask(user, line):
        line = f"export SLOTWISE_HOME=/srv/queue PATH=/srv/bin:$PATH; {line}"
        return sandbox.run("sh", "-c", line, user=user, check=False)

    ask("alice", f"sbatch -J known --comment=secret -o secret --wrap ': secret; {GATED}'")
    alice("wait", "--started")
    everything = (
        "squeue -o %all; sacct -aP -o all; scontrol show job; scontrol write batch_script 1 -; sacct -Bj 1"
    )
    assert ask("alice", everything).stdout.count("secret") > 5
    assert "secret" not in ask("bob", everything).stdout
    for line in ("scancel 1", "scancel -s INT -f 1", "scontrol requeue 1", "scontrol update job=1 name=his"):
        assert "Access/permission denied" in ask("bob", line).stderr
    assert ask("bob", "scancel -u alice; sacct -n; squeue -h -o %j,%u,%t").stdout == "known,alice,R\n"
    ask("root", "scancel -u alice")
    assert alice("wait", check=False).returncode == 1


def test_a_hook_runs_as_its_user_and_nobody_passes_others_by_raising_a_limit(sandbox, shared):
    root, alice, bob = shared

    def submit(user, *flags):
        return user("submit", *flags, "--", "sh", "-c", GATED).stdout.strip()

    first = submit(alice, "--time", "1h", "--on-end", "id -un > hook")
    submit(alice, "--cpus", "4", "--time", "1h")
    passer = submit(bob, "--time", "10m")
    bob("wait", passer, "--started")
    assert "only root can give it more time" in bob("update", passer, "--time", "9h", check=False).stderr
    alice("update", first, "--time", "+1h")
    root("update", passer, "--time", "9h")
    alice("cancel", first)
    hook = sandbox.folder / "home/alice/hook"
    wait_for(lambda: hook.exists() and hook.read_text() == "alice\n", "her hook")


def test_two_users_share_the_machine_across_a_killed_server(sandbox, shared):
    root, alice, bob = shared

    def running():
        return [job["running"] for job in root.json("status")["jobs"]]

    alice.submit(f"[ $SLOTWISE_TASK_ID -gt 4 ] && sleep 1000; {GATED}", "--array", "1-100")
    bob.submit("sleep 1000", "--array", "1-100")
    sandbox.run("kill", "-9", root.json("server", "status")["pid"])
    assert bob.states() == ["running", "waiting"]
    root("server", "stop")
    refused = bob("status", check=False)
    assert (refused.returncode, "root must start it" in refused.stderr) == (3, True)
    assert running() == [4, 0]
    (sandbox.folder / "go").touch()
    wait_for(lambda: running() == [2, 2], "equal shares")


def test_a_private_queue_admits_nobody_else_and_listens_on_no_port(sandbox):
    alice, bob = (Slotwise(sandbox, "/srv/home/alice", user) for user in ("alice", "bob"))
    alice.submit(GATED)
    assert bob("submit", "--", "true", check=False).returncode == 3
    assert len(alice.states()) == 1
    assert (
        "only root"
        in Slotwise(sandbox, "/srv/home/bob", "bob")("server", "start", "--shared", check=False).stderr
    )
    assert not sandbox.run("ss", "--no-header", "--all", "--tcp", "--udp").stdout


def test_a_full_disk_refuses_new_jobs_and_loses_nothing(sandbox):
    sandbox.run("sh", "-c", "mkdir /srv/disk && mount -t tmpfs -o size=16m tmpfs /srv/disk")
    slotwise = Slotwise(sandbox, "/srv/disk")
    slotwise("server", "start", "--set", "local.cpus=2")
    job = slotwise.submit(f"echo $SLOTWISE_TASK_ID >> /srv/ran; {GATED}", "--array", "1-50")
    chatty = slotwise.submit("seq 100000", "--after", job)
    wait_for((sandbox.folder / "ran").exists, "the first task")
    sandbox.run("dd", "if=/dev/zero", "of=/srv/disk/ballast", "bs=4k", check=False)
    refused = slotwise("submit", "--", "true", check=False)
    assert (refused.returncode, refused.stdout, "full" in refused.stderr) == (3, "", True)
    (sandbox.folder / "go").touch()
    wait_for(lambda: "paused" in "".join(slotwise.json("status")["notices"]), "the notice")
    sandbox.run("kill", "-9", slotwise.json("server", "status")["pid"])
    assert "Traceback" not in slotwise("status", check=False).stderr
    sandbox.run("rm", "/srv/disk/ballast")
    slotwise("wait")
    assert slotwise.states() == ["done", "done"]
    assert sorted(map(int, (sandbox.folder / "ran").read_text().split())) == list(range(1, 51))
    assert slotwise("logs", chatty).stdout.split()[-1] == "100000"


def test_each_host_has_its_own_queue_in_a_home_that_is_not_local(sandbox):
    """A FUSE mount stands for NFS, which needs a kernel module."""
    require_programs("bindfs")
    require(Path("/dev/fuse").exists(), "/dev/fuse")
    sandbox.run("sh", "-c", "mkdir /srv/export /srv/mounted && bindfs /srv/export /srv/mounted")
    slotwise = Slotwise(sandbox, "/srv/mounted")
    first = slotwise.submit(f"{GATED}; echo one")
    sandbox.run("hostname", "other")
    second = slotwise.submit("echo two", "--wait")
    assert (first, second, slotwise.states()) == ("1", "1", ["done"])
    assert "others on head" in slotwise.json("status")["notices"][0]
    sandbox.run("hostname", "head")
    (sandbox.folder / "go").touch()
    slotwise("wait")
    assert slotwise("logs", first).stdout == "one\n"


def test_the_units_commands_run_a_shared_queue(sandbox):
    settings = dict(line.split("=", 1) for line in UNIT.read_text().splitlines() if "=" in line)
    root, alice = Slotwise(sandbox, "/srv/queue"), Slotwise(sandbox, "/srv/queue", "alice")
    with root.start(*settings["ExecStart"].split()[1:]) as server:
        wait_for(lambda: not alice("server", "status", check=False).returncode, "the server")
        job = alice.submit(GATED)
        alice("wait", "--started", job)
        root(*settings["ExecReload"].split()[1:])
        sandbox.run("kill", root.json("server", "status")["pid"])
        assert server.wait(60) == 0
    assert root.states() == ["running"]


def small_disk(sandbox, files=300):
    sandbox.run(
        "sh", "-c", f"mkdir /srv/disk && mount -t tmpfs -o size=32m,nr_inodes={files} tmpfs /srv/disk"
    )
    return "/srv/disk"


@pytest.mark.parametrize("server", ["restarted", "gone"])
def test_cancel_and_forget_work_on_a_disk_that_another_has_filled(sandbox, server):
    slotwise = Slotwise(sandbox, small_disk(sandbox))
    old = slotwise.submit("head -c 8000000 /dev/zero", "--wait")
    if server == "restarted":
        slotwise("server", "stop")
    chatty, held = (
        slotwise.submit("echo $$ > /srv/pid; exec yes"),
        slotwise.submit("true", "--hold", "--array", "1-9999"),
    )
    wait_for(lambda: "tasks wait when they print" in str(slotwise.json("status")), "the disk to fill")
    if server == "gone":
        slotwise("server", "stop")
    for verb, job in (
        ("cancel", held),
        ("cancel", chatty),
        ("wait", chatty),
        ("forget", old),
        ("forget", chatty),
    ):
        sandbox.run("sh", "-c", "cat /dev/zero >> /srv/disk/ballast", check=False) if verb != "wait" else None
        assert slotwise(verb, job, check=False).returncode == (verb == "wait")
    assert sandbox.run("sh", "-c", "kill -0 $(cat /srv/pid)", check=False).returncode == 1
    wait_for(lambda: not slotwise("submit", "--wait", "echo", check=False).returncode, "the queue to go on")
    assert slotwise.states() == ["cancelled", "done"]


@pytest.mark.parametrize(("script", "tasks"), [("yes", 20), ("echo", 400)])
def test_one_user_cannot_stop_a_shared_queue_by_filling_its_disk(sandbox, script, tasks):
    home = small_disk(sandbox)
    root, alice, bob = (Slotwise(sandbox, home, user) for user in ("root", "alice", "bob"))
    root("server", "start", "--shared", "--set", "local.cpus=3")
    quiet = alice.submit(f"{GATED}; echo spared")
    flood = alice.submit(script, "--array", f"1-{tasks}")
    assert "would fill the disk" in alice("wait", flood, check=False).stderr
    (sandbox.folder / "go").touch()
    his = bob.submit("seq 100000", "--wait")
    alice("wait", quiet)
    assert (bob("logs", his).stdout.split()[-1], alice("logs", quiet).stdout) == ("100000", "spared\n")
    sandbox.run("sh", "-c", "seq -f 'echo %g' 1000000 > c.txt", user="alice")
    assert "too full for this job" in alice("run", "c.txt", check=False).stderr


def test_forget_works_on_a_disk_that_has_no_file_left(sandbox):
    slotwise = Slotwise(sandbox, small_disk(sandbox))
    job = slotwise.submit("echo", "--wait")
    slotwise("server", "stop")
    wait_for(
        lambda: sandbox.run("pgrep", "-f", "queue.runner", check=False).returncode, "the runner to leave"
    )
    sandbox.run("sh", "-c", "cd /srv/disk; seq 300 | xargs touch", check=False)
    assert slotwise("forget", job).stdout == "Forgot: job 1\n"


FLOOD = """
import slotwise, sys
queue = slotwise.Queue()
try:
    for n in range(2000):
        queue.submit(["yes"] if sys.argv[1] == "yes" else ["true", "x" * 40_000], hold=sys.argv[1] != "yes")
        if n == 300 and sys.argv[1] == "yes":
            break
except slotwise.UnreachableError as error:
    print(error)
"""


@pytest.mark.parametrize("kind", ["yes", "large"])
def test_one_user_cannot_stop_a_shared_queue_with_many_jobs(sandbox, kind):
    home = small_disk(sandbox, 100_000)
    root, alice, bob = (Slotwise(sandbox, home, user) for user in ("root", "alice", "bob"))
    root("server", "start", "--shared")
    if "too full" not in alice.python(FLOOD, kind):
        alice("wait", check=False)
    assert bob("logs", bob.submit("echo his", "--wait")).stdout == "his\n"


def test_a_queue_whose_store_filled_the_disk_goes_on_once_its_jobs_are_forgotten(sandbox):
    slotwise = Slotwise(sandbox, small_disk(sandbox))
    assert "full" in slotwise.python(FLOOD, "large")
    slotwise("cancel", "--all")
    slotwise("forget", "--all")
    wait_for(lambda: not slotwise("submit", "--wait", "echo", check=False).returncode, "the queue to go on")


def test_a_users_reservation_of_a_shared_machine_is_bounded(sandbox, shared):
    root, alice, bob = shared
    assert "14,400 s at most" in alice("reserve", "--time", "5h", check=False).stderr
    held = alice.json("reserve", "--wait")
    assert (held["limit"], "one reservation" in alice("reserve", check=False).stderr) == (14_400, True)
    root("cancel", held["id"])
    root("server", "start", "--set", "queue.max_reserve=1s")
    alice("reserve", "--wait")
    bob("wait", "--started", bob.submit(GATED))
    assert "did not come free within 1 s" in alice("reserve", "--wait", check=False).stderr
    assert root.json("reserve")["limit"] is None
