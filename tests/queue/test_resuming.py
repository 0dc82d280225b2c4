"""Exit 0 from `run` means that every line ran for this environment, and that its output was delivered."""

import os
import subprocess
import sys

import pytest

import slotwise
from slotwise.queue.home import output_path
from tests.queue.rig import until

SECOND_FAILS = "echo 1 >> ran; echo one\ntest -e mended && echo two\n"


@pytest.fixture
def shell(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)
    rig.start("[local]\ncpus = 1\n")

    def run(script, lines=None):
        if lines is not None:
            (rig.folder / "c.txt").write_text(lines)
        start = f'slotwise() {{ {sys.executable} -m slotwise "$@"; }}; '
        # readline has put LINES in the process's own environment, where `os.environ` does not show it
        return subprocess.run(["bash", "-c", start + script], capture_output=True, text=True, env=os.environ)

    return run


def test_three_seeds_side_by_side_are_three_runs(rig, shell):
    script = "for s in 1 2 3; do (SEED=$s slotwise run c.txt; echo exit $?) & done"
    script += "; until slotwise status 3 >&2; do :; done; touch go; wait"
    outcome = shell(script, "until [ -e go ]; do sleep 0.02; done; echo a$SEED\necho b$SEED\n")
    assert sorted(outcome.stdout.splitlines()) == ["a1", "a2", "a3", "b1", "b2", "b3", *["exit 0"] * 3]


def test_each_seed_resumes_its_own_run(rig, shell):
    shell("SEED=1 slotwise run c.txt", "echo $SEED >> ran\ntest -e mended\n")
    other = shell("SEED=2 slotwise run c.txt; touch mended; SEED=1 slotwise run c.txt")
    assert ("job 1 had another SEED" in other.stderr, other.returncode, rig.lines("ran")) == (
        True,
        0,
        ["1", "2"],
    )
    assert [job.state for job in rig.jobs()] == ["done", "failed"]


@pytest.mark.parametrize(
    ("again", "resumes"),
    [
        (
            "SSH_TTY=/dev/pts/9 TMUX_PANE=%4 XDG_SESSION_ID=8 PATH=$PATH:$PATH slotwise run c.txt",
            True,
        ),
        ("STY=1.pts WINDOW=3 slotwise run c.txt", True),
        ("BROWSER=chrome slotwise run c.txt", False),
        ("WINDOW=3 slotwise run c.txt", False),
        ("PATH=/opt/newer:$PATH slotwise run c.txt", False),
        ("PATH=/opt/newer:$PATH slotwise run c.txt --resume", True),
        ("DISPLAY=:5 slotwise run c.txt", False),
    ],
)
def test_a_new_terminal_resumes_and_a_new_setting_does_not(rig, shell, again, resumes):
    outcome = shell(f"slotwise run c.txt > /dev/null; touch mended; {again}", SECOND_FAILS + ": $DISPLAY\n")
    assert (outcome.returncode, outcome.stdout, len(rig.lines("ran"))) == (0, "one\ntwo\n", 2 - resumes)


@pytest.mark.parametrize(
    "script",
    [
        "slotwise run c.txt > out; touch mended; slotwise run c.txt > out",
        "slotwise run c.txt >> out; touch mended; slotwise run c.txt >> out",
        "slotwise run c.txt >> out; touch mended; rm out; slotwise run c.txt >> out",
        "slotwise run c.txt > out; touch mended; { echo other; slotwise run c.txt; } > out; sed -i 1d out",
        "until slotwise run c.txt; do touch mended; done | cat > out",
        "slotwise run c.txt > out; sed -i 's/test.*&&//' c.txt; slotwise run c.txt > out",
        "for _ in 1 2; do slotwise run c.txt; echo : >> c.txt; done >> out"
        "; touch mended; slotwise run c.txt >> out",
    ],
)
def test_a_resumed_run_leaves_each_lines_output_once(rig, shell, script):
    outcome = shell(script, SECOND_FAILS)
    assert (outcome.returncode, rig.lines("out"), rig.lines("ran")) == (0, ["one", "two"], ["1"])
    assert shell("slotwise logs").stdout == "one\ntwo\n"
    assert slotwise.Queue().history().jobs.filter(status="completed", task=1).height == 1


def test_carried_output_lasts_as_long_as_the_job_that_has_it(rig, shell):
    shell("slotwise run c.txt; echo : >> c.txt; slotwise run c.txt; slotwise forget 1", SECOND_FAILS)
    assert shell("slotwise logs 2").stdout == "one\n"
    shell("slotwise forget 2")
    assert until(lambda: not any(rig.home.output(os.geteuid()).iterdir()))


def test_a_resumed_run_repeats_what_went_only_to_stderr(rig, shell):
    shell(
        "for _ in 1 2; do slotwise run c.txt > out 2> err; touch mended; done",
        "echo one >&2\ntest -e mended\n",
    )
    assert "one" in rig.lines("err")


def test_a_run_that_ended_unwatched_is_printed_whole(rig, shell):
    queue = slotwise.Queue()
    (rig.folder / "c.txt").write_text("echo $SLOTWISE_TASK_ID | tee -a ran\n" * 3)
    rig.wait(rig.submit("true", after=[queue.submit_lines("c.txt").id]))
    outcome = shell("slotwise run c.txt")
    assert (outcome.returncode, outcome.stdout, len(rig.lines("ran"))) == (0, "1\n2\n3\n", 3)


def test_output_that_could_not_be_delivered_is_delivered_by_the_next_run(rig, shell):
    assert shell("slotwise run c.txt > /dev/full", "echo 1 >> ran; echo one\n").returncode == 2
    assert (shell("slotwise run c.txt").stdout, rig.lines("ran")) == ("one\n", ["1"])


def test_a_run_whose_reader_left_is_not_resumed(rig, shell):
    script = "echo old > in; slotwise run c.txt | head -1; slotwise submit --wait --after 1 true"
    script += "; echo new > in; slotwise run -q c.txt"
    assert (shell(script, "cp in result; seq 100000\n").returncode, rig.lines("result")) == (0, ["new"])


def test_a_resumed_run_whose_earlier_output_is_lost_fails_and_then_starts_anew(rig, shell):
    shell("slotwise run c.txt; touch mended", SECOND_FAILS)
    output_path(rig.home.output(os.geteuid()), 1, 1, 1, "out").unlink()
    lost, anew = shell("slotwise run c.txt"), shell("slotwise run c.txt")
    assert (lost.returncode, "line 1 is done, but its output is incomplete" in lost.stderr) == (1, True)
    assert (anew.returncode, anew.stdout) == (0, "one\ntwo\n")


@pytest.mark.parametrize("left", [None, b"", b"res"])
def test_output_that_is_missing_or_cut_is_never_shown_as_complete(rig, cli, left):
    job = rig.wait(rig.submit("echo result $SLOTWISE_TASK_ID", tasks=3)).id
    path = output_path(rig.home.output(os.geteuid()), job, 2, 1, "out")
    path.unlink() if left is None else path.write_bytes(left)
    for flags in ((), ("--follow",), ("--tail", 1)):
        outcome = cli("logs", job, *flags)
        assert (outcome.code, outcome.out.endswith("result 3\n")) == (1, True)
        assert "task 2: its stdout had 9 bytes" in outcome.err
    assert [bool(each["damage"]) for each in cli("logs", job, "--json").json["logs"]] == [False, True, False]
    assert (cli("logs", f"{job}_1").code, cli("logs", job, "--stderr").code) == (0, 0)
    with pytest.raises(slotwise.OutputError):
        slotwise.Queue().output(job)
