"""`showbf`, `when`, `why`, `glue` and `snapshot`, asked of a real queue."""

import pytest

import slotwise
from slotwise.errors import InputError
from slotwise.sources import present_scheduler
from tests.infoprovider.reading import dangling_keys, jobs, one, parse
from tests.testbed.slapd import slapd

QUEUE = ("--from", "queue")


@pytest.fixture
def busy(rig):
    """Of 4 cpus, job 1 has 2 for an hour, and array 2 has 1. Job 3 is planned, 4 held, 5 dependent."""
    rig.start("[local]\ncpus = 4\n")
    rig.submit("sleep 600", cpus=2, limit=3600)
    rig.wait(rig.submit("sleep 600", tasks=3, max_running=1, limit=1800), started=True)
    rig.submit("true", cpus=4, limit=60)
    rig.submit("true", held=True)
    rig.submit("true", after=[1])
    return rig


def test_showbf_gives_flags_with_which_a_job_starts(busy, cli):
    (window,) = cli("showbf", *QUEUE, "--json").json["windows"]
    assert (window["cpus"], window["sbatch"]) == (1, None)
    assert 3400 < window["seconds"] <= 3600
    job = cli("submit", *window["submit"].split(), "--", "sleep", "600")
    assert busy.job(int(job.out)).state == "running"


def test_when_needs_no_time_and_advises_submit(busy, cli):
    assert not cli("when", *QUEUE, "--json").json["starts_now"]
    assert cli("when", *QUEUE, "--time", "10m", "--json").json["starts_now"]
    page = cli("when", *QUEUE, "--cpus", 2, "--time", "10m").out
    assert "slotwise submit --cpus 1" in page
    assert "sbatch" not in page


def test_when_gives_a_job_the_queues_defaults(rig):
    rig.start('[local]\ncpus = 2\nmemory = "4G"\n[queue]\ndefault_memory = "3G"')
    rig.wait(rig.submit("sleep 100"), started=True)
    assert not slotwise.when("queue").starts_now
    assert slotwise.when("queue", memory="1M").starts_now


def test_when_refuses_a_class_that_submit_would(rig):
    rig.start('[classes.only]\npolicy = "fair-share"')
    with pytest.raises(InputError, match="no class other; choose from only"):
        slotwise.when("queue", job_class="other")


def test_why_knows_each_kind_of_wait(busy, cli):
    def why(job):
        return cli("why", job, *QUEUE, "--json").json

    assert (why("1")["state"], why("2_1")["state"], why("3")["planned"]) == ("running", "running", True)
    assert "as many tasks as it may" in " ".join(each["text"] for each in why("2_3")["reasons"])
    assert why("4")["reasons"][0]["fix"] == "Release it: slotwise release 4"
    assert why("5")["reasons"][0]["facts"] == {"jobs": ["1"]}
    assert cli("why", "9", *QUEUE).code == 2


def test_a_saved_snapshot_answers_alike(busy, cli, tmp_path):
    saved = cli("snapshot", tmp_path / "now.json", *QUEUE, "--json").json
    assert (saved["source"], saved["running"]) == ("queue", 2)
    assert slotwise.when(tmp_path / "now.json", cpus=4).start > saved["time"] + 3000


def test_glue_loads_into_a_directory_and_counts_the_jobs(busy, cli, tmp_path):
    with slapd(tmp_path / "slapd") as directory:
        directory.add("o=glue", cli("glue", *QUEUE).out)
        stored = parse(directory.search("o=glue"))
    assert not dangling_keys(stored)
    manager = one(stored, "GLUE2ManagerID=")
    assert (manager["GLUE2ManagerProductName"], manager["GLUE2ComputingManagerTotalSlots"]) == (
        "slotwise",
        "4",
    )
    assert jobs(one(stored, "GLUE2ShareID="))[0] == 2


def test_looking_makes_no_queue(rig, cli):
    assert cli("when", *QUEUE, "--json").json["starts_now"]
    assert not rig.home.exists()


def test_the_queue_is_present_once_it_has_a_store(rig, monkeypatch):
    monkeypatch.setattr("slotwise.htcondor.live.is_present", lambda: False)
    monkeypatch.setattr("slotwise.slurm.live.is_present", lambda: True)
    monkeypatch.setattr("slotwise.slurm.live.is_only_installed", lambda: True)
    assert present_scheduler(None) == "slurm"
    rig.start()
    assert present_scheduler(None) == "queue"
    monkeypatch.setattr("slotwise.slurm.live.is_only_installed", lambda: False)
    with pytest.raises(InputError, match="Give --from slurm or --from queue"):
        present_scheduler(None)
