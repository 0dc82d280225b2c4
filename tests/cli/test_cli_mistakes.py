"""What a new user types by mistake, and what they are told."""

import pytest


@pytest.fixture(autouse=True)
def files(tmp_path, small_swf, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLOTWISE_HOME", str(tmp_path / "home"))
    (tmp_path / "slurm.conf").write_text("NodeName=n1 CPUs=4\nPartitionName=all Nodes=n1 Default=YES\n")
    (tmp_path / "sacct.txt").write_text("JobID|Submit|Start|End|NCPUS\n1|10|10|20|1\n")
    (tmp_path / "notes.txt").write_text("dear diary\n")


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("staus", "'status'"),
        ("help staus", "'status'"),
        ("stats", "Give a file, or --from"),
        ("compare --vs load=2", "Give a file, or --from"),
        ("tune", "Give a file, or --from"),
        ("convert", "Give a file, or --from"),
        ("convert small.swf", "Missing argument 'OUT'"),
        ("convert --from queue", "Missing argument 'OUT'"),
        ("convert --from queue small.swf out.csv", "not both"),
        ("replay --from pbs", "--from takes slurm, htcondor or queue"),
        ("replay --since 30d", "goes with a HISTORY or --from"),
        ("replay notes.txt", "sacct or condor_history"),
        ("replay slurm.conf", "give it to --cluster"),
        ("replay small.swf --cluster sacct.txt", "give it as the HISTORY"),
        ("replay small.swf --set bf_window=60", "goes with --cluster slurm.conf"),
        ("compare small.swf --vs PriorityWeightAge=5", "goes with --cluster slurm.conf"),
        ("compare small.swf --vs nodez=+20", "did you mean nodes?"),
        ("classes slurm.conf", "has no classes"),
        ("slots slurm.conf", "has no slots"),
    ],
)
def test_a_mistake_is_told_the_way_out(cli, typed, advice):
    outcome = cli(*typed.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert advice in outcome.err


@pytest.mark.parametrize("command", [[], ["replay"], ["server", "start"]])
def test_help_is_also_a_word(cli, command):
    assert cli("help", *command) == cli(*command, "--help")


def test_convert_takes_from_as_the_others_do(cli):
    document = cli("convert", "--from", "queue", "out.csv", "--json").json
    assert (document["source"], document["out"]) == ("queue", "out.csv")


def test_the_server_offers_only_the_file_that_it_takes(cli):
    assert "slurm.conf" not in cli("server", "start", "--help").out


def test_a_refined_default_policy_is_not_called_fcfs(cli):
    refined = ("--set", "policy.reservation_depth=4", "--set", "policy.backfill=best-fit")
    assert cli("replay", "small.swf", *refined, "--json").json["policy"]["based_on"] == "easy"
