import subprocess

import pytest

import slotwise
from slotwise.htcondor import live as htcondor
from slotwise.model.cluster import pool
from slotwise.slurm import live as slurm


@pytest.fixture
def schedulers(monkeypatch):
    """Says which are present. Each answers with a snapshot that is named for how it was asked."""

    def install(*present):
        monkeypatch.setenv("SLURM_CONF", "slurm.conf")
        for name, module in (("slurm", slurm), ("htcondor", htcondor)):
            monkeypatch.setattr(module, "is_present", lambda name=name: name in present)
            monkeypatch.setattr(
                module,
                "take_snapshot",
                lambda ssh=None, with_ended=False, name=name: slotwise.Snapshot(
                    0, name, pool(1), name=ssh or ""
                ),
            )

    return install


@pytest.fixture
def saved(cli, small_swf, tmp_path):
    path = tmp_path / "saved.json"
    assert cli("snapshot", path, "--from", small_swf, "--at", 25).code == 0
    return path


@pytest.mark.parametrize("name", ["slurm", "htcondor"])
def test_the_one_that_is_present_is_asked(schedulers, name):
    schedulers(name)
    assert slotwise.snapshot().source == name


def test_a_named_source_or_a_host_needs_no_search(schedulers):
    schedulers()
    assert slotwise.snapshot("HTCondor").source == "htcondor"
    remote = slotwise.snapshot(ssh="login")
    assert (remote.source, remote.name) == ("slurm", "login")


@pytest.mark.parametrize(("present", "words"), [((), "neither"), (("slurm", "htcondor"), "both")])
def test_none_or_several_need_a_choice(cli, schedulers, tmp_path, present, words):
    schedulers(*present)
    outcome = cli("snapshot", tmp_path / "s.json")
    assert outcome.code == 2
    assert words in outcome.err
    assert "--from" in outcome.err


@pytest.mark.parametrize("sign", ["SLURM_CONF", "SLURM_CONF_SERVER", "a file", "its own build"])
def test_a_bare_slurm_client_gives_way_to_htcondor(schedulers, monkeypatch, tmp_path, sign):
    client, config = tmp_path / "scontrol", tmp_path / "slurm.conf"
    client.touch(0o755)
    schedulers("slurm", "htcondor")
    monkeypatch.setattr("os.environ", {"PATH": str(tmp_path)})
    monkeypatch.setattr(slurm, "PACKAGED_CLIENTS", (str(client),))
    monkeypatch.setattr(slurm, "CONFIGS", (str(config),))
    assert slotwise.snapshot().source == "htcondor"
    with monkeypatch.context() as alone:
        alone.setattr(htcondor, "is_present", lambda: False)
        assert slotwise.snapshot().source == "slurm"

    if sign == "a file":
        config.touch()
    elif sign == "its own build":
        monkeypatch.setattr(slurm, "PACKAGED_CLIENTS", ())
    else:
        monkeypatch.setenv(sign, "somewhere")
    with pytest.raises(slotwise.InputError, match="both"):
        slotwise.snapshot()


def test_a_silent_cluster_exits_with_3_and_spares_the_old_file(cli, monkeypatch, saved):
    def silent(ssh, with_ended):
        raise slotwise.UnreachableError("scontrol gave no answer")

    monkeypatch.setattr(slurm, "take_snapshot", silent)
    before = saved.read_bytes()
    outcome = cli("snapshot", saved, "--from", "slurm")
    assert (outcome.code, outcome.out, outcome.err) == (3, "", "slotwise: scontrol gave no answer\n")
    assert saved.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--from {history}", "if it is a history, give --at"),
        ("--from {saved} --at 5", "--at goes with a history"),
        ("--from slurm --at 5", "--at goes with a history"),
        ("--at 5", "needs --from HISTORY"),
        ("--from {saved} --policy fcfs", "--policy describes the cluster of a replay"),
        ("--from {saved} --set a=1", "--set describes the cluster of a replay"),
        ("--from htcondor --ssh login", "--ssh reaches only Slurm"),
        ("--from slrum", "slrum: there is no such file; --from takes slurm"),
    ],
)
def test_options_that_do_not_go_together(cli, small_swf, saved, tmp_path, arguments, message):
    words = [word.format(history=small_swf, saved=saved) for word in arguments.split()]
    outcome = cli("snapshot", tmp_path / "out.json", *words)
    assert outcome.code == 2
    assert message in outcome.err


def test_an_input_is_never_overwritten(cli, small_swf):
    assert "also an input" in cli("snapshot", small_swf, "--from", small_swf, "--at", 5).err


def test_the_command_says_what_it_saved(cli, saved, tmp_path):
    copy = tmp_path / "copy.json"
    assert cli("snapshot", copy, "--from", saved).out.endswith("1 node, 2 jobs running, 1 waiting.\n")
    assert copy.read_bytes() == saved.read_bytes()
    assert cli("snapshot", copy, "--from", saved, "--json").json["time"] == 1_000_000_025


def test_snapshots_pass_through_pipes_without_polars(spawn, saved):
    arguments = ("snapshot", "/dev/stdout", "--from", "/dev/stdin")
    process = spawn(*arguments, python_flags=["-X", "importtime"], stdin=subprocess.PIPE)
    out, imports = process.communicate(saved.read_bytes())
    assert out == saved.read_bytes()
    assert b"msgspec" in imports
    assert b"polars" not in imports
