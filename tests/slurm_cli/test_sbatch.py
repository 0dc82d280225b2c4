"""sbatch, srun and `submit` of a script with directives, on a real queue."""

import os
import pwd
import subprocess
import sys
from pathlib import Path

import pytest

import slotwise
from slotwise.errors import InputError, UnreachableError
from slotwise.slurm import COMMANDS, live
from slotwise.slurm.stand_ins import PAST_STAND_INS
from tests.queue.rig import until
from tests.testbed.installation import Slotwise, expose_slotwise
from tests.testbed.sandbox import Sandbox

CLUSTER = '[local]\ncpus = 4\nmemory = "8G"\ngpus = ["0", "1"]\n[queue]\ngrace = 1\n'
AWAIT = "await() { until [ -e $1 ]; do sleep 0.02; done; }"


@pytest.fixture
def run(rig, shell):
    """The output of a line that succeeds."""
    rig.start(CLUSTER)

    def output(line, stdin=""):
        done = shell(line, stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return output


def script(rig, name, *lines):
    (rig.folder / name).write_text("\n".join(["#!/bin/bash", *lines, ""]))
    (rig.folder / name).chmod(0o755)


def test_an_array_runs_the_script_as_it_was_with_slurms_variables_and_files(rig, run):
    script(
        rig,
        "j.sh",
        *("#SBATCH -a 1-3:2 -c 2 --gres=gpu:1 -p theirs", "#SBATCH -o %x-%A-%2a.out -e %a.err -J old"),
        "echo $1 $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK $SLURM_JOB_PARTITION ${0##*/}",
        "echo $SLURM_SUBMIT_DIR $SLURM_GPUS_ON_NODE ${LC_CTYPE-unset} >&2",
    )
    assert run("LANG=C sbatch -H -J new j.sh --word; rm j.sh") == "Submitted batch job 1\n"
    rig.change("release", 1)
    assert rig.wait(1).state == "done"
    assert rig.lines("new-1-03.out") == ["--word 1 3 2 theirs slurm_script"]
    assert rig.lines("1.err") == [f"{rig.folder} 1 unset"]


def test_wait_gives_the_highest_exit_code_and_a_trial_submits_nothing(rig, run, shell):
    assert "using 2 processors" in shell("sbatch --test-only -c2 --wrap true").stderr
    refused = shell("sbatch --test-only -c5 --wrap true")
    assert refused.returncode == 1 and "Requested node configuration is not available" in refused.stderr
    done = shell(
        "sbatch -W --parsable -a 3,7", "#!/bin/sh\necho $SLURM_JOB_NAME; exit $SLURM_ARRAY_TASK_ID\n"
    )
    assert (done.returncode, done.stdout, rig.lines("slurm-1_3.out")) == (7, "1\n", ["sbatch"])
    assert shell("sbatch --frobnicate").returncode == 255


def test_a_job_without_the_submitters_variables_still_has_these_commands(rig, run):
    script(rig, "j.sh", "echo ${A-no} $B", "sbatch -Q --wrap 'echo ${SLURM_NTASKS-no}'")
    run("A=1 B=2 sbatch -W --export=NIL,B -n2 j.sh")
    rig.wait(2)
    assert rig.lines("slurm-1.out") + rig.lines("slurm-2.out") == ["no 2", "no"]


def test_a_job_that_exports_nothing_has_the_variables_of_a_login(rig, run):
    (rig.folder / ".profile").write_text("echo welcome; export FROM_PROFILE=yes\n")
    run("HOME=$PWD A=1 sbatch -W --export=NONE --wrap 'echo ${A-no} $HOME $SLURM_EXPORT_ENV $FROM_PROFILE'")
    assert rig.lines("slurm-1.out")[0].split()[:3] == ["no", str(rig.folder), "NONE"]
    if pwd.getpwuid(os.getuid()).pw_shell.endswith(("/bash", "/sh")):  # others have other profiles
        assert rig.lines("slurm-1.out")[0].endswith(" yes")


def test_nextflows_calls(rig, run):
    script(
        rig,
        ".command.run",
        *("#SBATCH -J nf-align_(1)", f"#SBATCH -o {rig.folder}/.command.log", "#SBATCH --no-requeue"),
        *("#SBATCH --signal B:USR2@30", "#SBATCH -c 4", "#SBATCH -t 01:00:00", "#SBATCH --mem 512M"),
        *("#SBATCH -p short", "#SBATCH -A lab", "trap 'echo warned; exit 140' USR2", "touch started"),
        "sleep 1000 & wait",
    )
    assert (
        run("sbatch .command.run; sbatch --array 0-1 .command.run").split("\n")[0] == "Submitted batch job 1"
    )
    until((rig.folder / "started").exists)
    listing = "squeue --noheader -o '%i %t' -t all -p short -u $(id -un)"
    assert sorted(run(listing).splitlines()) == ["1 R", "2_[0-1] PD"]
    run("scancel 2")
    slotwise.Queue().update(1, time=31)
    assert (rig.wait(1).exit_code, rig.lines(".command.log")[0]) == (140, "warned")
    assert sorted(line.split()[1] for line in run(listing).splitlines())[-1] == "F"


def test_the_log_tells_of_a_requeue(rig, run):
    run("sbatch -o out --wrap 'touch started; exec sleep 1000'")
    until((rig.folder / "started").exists)
    run("scontrol requeuehold 1")
    until(lambda: rig.lines("out"))
    assert rig.lines("out")[0].endswith(" DUE TO JOB REQUEUE ***")


def test_steps_run_tasks(rig, run):
    (rig.folder / "programs").write_text("1 echo one\n* echo rank %t\n")
    script(
        rig,
        "j.sh",
        "srun -l sh -c 'echo $SLURM_STEP_ID $SLURM_NTASKS $OMP_NUM_THREADS' | sort",
        "srun -n4 -c1 -o %s-%t.out sh -c 'echo $SLURM_PROCID; exit $SLURM_LOCALID' 2>/dev/null; echo $?",
        "srun --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort | xargs",
        "echo in | srun cat | xargs",
        "srun -l --multi-prog programs | sort | xargs",
        "srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 1000' 2>/dev/null; echo $?",
        "srun -n3 true; srun -n1 nothing",
    )
    run("sbatch -W -n2 -c2 -G2 j.sh; [ $? = 2 ]")
    assert rig.lines("slurm-1.out") == [
        *("0: 0 2 2", "1: 0 2 2", "3", "0 1", "in in", "0: rank 0 1: one", "143"),
        "srun: error: Unable to create step for job 1: More processors requested than permitted",
        "slurmstepd: error: execve(): nothing: No such file or directory",
        f"srun: error: {os.uname().nodename.partition('.')[0]}: task 0: Exited with exit code 2",
    ]
    assert rig.lines("1-3.out") == ["3"]


def test_a_step_keeps_the_log_and_sees_what_the_script_changed(rig, run):
    script(
        rig,
        "j.sh",
        *("#SBATCH -c 4 --export=ALL,DATA=d", "echo log", "srun bash -c 'echo warning > /dev/stderr'"),
        "srun -u -n2 -c1 bash -c 'echo both > /dev/stdout'",
        "DATA=/scratch/$DATA; srun printenv DATA",
        "for c in 1 2 3; do srun -c $c echo | wc -l; done | xargs",
        f"{AWAIT}; export -f await",
        "srun bash -c 'printf 50%%; await seen' > bar &",
        "until [ -s bar ]; do sleep 0.02; done; touch seen; wait",
        "squeue -h -o %o",
    )
    run("sbatch -W j.sh word")
    assert rig.lines("slurm-1.out") == [
        "log",
        "warning",
        "both",
        "both",
        "/scratch/d",
        "4 2 1",
        f"{rig.folder}/j.sh",
    ]


def test_tasks_see_the_gpus_that_they_are_bound_to(rig, run):
    script(rig, "j.sh", 'for b in "" "$@"; do srun -l $b printenv CUDA_VISIBLE_DEVICES | sort | xargs; done')
    run("sbatch -W -o a -n2 -G2 --gpu-bind=single:1 j.sh --gpu-bind={none,single:2,map_gpu:1\\,0,map_gpu:2}")
    run("sbatch -W -o b -n2 --gpus-per-task=1 --gpu-bind=none j.sh --tres-bind=gres/gpu:verbose,per_task:1")
    assert rig.lines("a")[:4] == ["0: 0 1: 1", "0: 0,1 1: 0,1", "0: 0 1: 0", "0: 1 1: 0"]
    assert "cannot honour --gpu-bind=map_gpu:2" in rig.lines("a")[4]
    assert rig.lines("b") == ["0: 0,1 1: 0,1", "0: 0 1: 1"]


def test_a_profile_does_not_take_these_commands_off_the_path(rig, run, commands):
    for name in (".bash_profile", "profile"):
        (rig.folder / name).write_text("PATH=/usr/bin:/bin; false\n")
    (rig.folder / "own").write_text("OWN=read\n")
    lines = ["#!/bin/bash -lu", "type -P srun", ". ./profile", "echo $? $OWN", "type -P srun", ""]
    run("HOME=$PWD BASH_ENV=./own sbatch -W", "\n".join(lines))
    assert rig.lines("slurm-1.out")[-3:] == [f"{commands}/srun", "1 read", f"{commands}/srun"]


def test_steps_in_the_background_wait_for_the_jobs_gpus(rig, run):
    step = "srun -n1 --exact --gres=gpu:1 bash -c"
    script(
        rig,
        "j.sh",
        f"{AWAIT}; export -f await",
        *(f"{step} 'echo $CUDA_VISIBLE_DEVICES > {name}; await end-{name}' & await {name}" for name in "ab"),
        f"{step} 'echo $CUDA_VISIBLE_DEVICES > c' 2> waits &",
        "until [ -s waits ]; do sleep 0.02; done; touch end-b; await c; touch end-a; wait",
    )
    run("sbatch -W -n4 -G2 j.sh")
    assert [rig.lines(name) for name in "abc"] == [["0"], ["1"], ["1"]]


def test_a_signal_reaches_a_step_once_whoever_sends_it(rig, run):
    (rig.folder / "count.py").write_text(
        "import signal, sys\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, {10, 12})\n"
        "print('ready', flush=True)\n"
        "while True: print(signal.sigwait({10, 12}), flush=True)\n"
    )
    script(rig, "j.sh", "trap '' USR2", f"srun {sys.executable} -IS count.py & echo $! > pid; wait")
    run("sbatch -t 60 --signal USR1@600 -o out j.sh")
    until(lambda: rig.lines("out") == ["ready"] and rig.lines("pid"))
    for count, send in enumerate(["scancel --full -s USR2 1", "kill -USR2 $(cat pid)"], 2):
        run(send)
        until(lambda count=count: len(rig.lines("out")) >= count)
    slotwise.Queue().update(1, time=601)
    until(lambda: "10" in rig.lines("out"))
    assert rig.lines("out") == ["ready", "12", "12", "10"]


def test_srun_outside_a_job_runs_one(rig, run, shell):
    done = shell("srun -n2 -G1 -l sh -c 'read x; echo $x $SLURM_JOB_NAME $SLURM_JOB_GPUS; exit 5'", "in\n")
    assert (done.returncode, sorted(done.stdout.splitlines())) == (5, ["0: in sh 0", "1: in sh 0"])
    assert (rig.job(1).cpus, rig.job(1).gpus) == (2, 1)
    assert "cannot honour --jobid" in shell("srun --jobid 1 true").stderr


@pytest.mark.parametrize("command", [["./j.sh"], ["env", "A=1", "bash", "-euo", "pipefail", "--", "j.sh"]])
def test_submit_honours_directives_and_its_flags_win(rig, monkeypatch, command):
    rig.start(CLUSTER)
    monkeypatch.chdir(rig.folder)
    (rig.folder / "sub").mkdir()
    script(
        rig,
        "j.sh",
        "#SBATCH -c 2 --mem-per-cpu 100 -t 5 -G 1 -a 4 -D sub",
        ": $#; srun echo $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK $SLURM_JOB_NAME ${PWD##*/} > ../seen",
    )
    job = rig.wait(slotwise.Queue().submit(command, cpus=3, gpus=0))
    assert (job.state, job.cpus, job.memory_mb, job.limit, job.gpus) == ("done", 3, 300, 300, 0)
    assert rig.lines("seen") == ["4 3 j.sh sub"] and not list(rig.folder.rglob("slurm-*.out"))
    script(rig, "j.sh", "#SBATCH --nodes 2")
    with pytest.raises(InputError, match=r"j\.sh: in its #SBATCH lines: .* cannot honour --nodes=2"):
        slotwise.Queue().submit(command)


def test_submit_honours_the_directives_of_a_file_that_is_run_and_tells_of_others(rig, monkeypatch):
    rig.start(CLUSTER)
    monkeypatch.chdir(rig.folder)
    script(rig, "j", "#SBATCH -c 2")
    notices = []
    queue = slotwise.Queue(on_notice=notices.append)
    for line in (
        "python3 -u j",
        "bash -e j",
        "sh -- j",
        "env A=1 ./j",
        "/bin/bash -o errexit +x --login j a",
    ):
        assert (rig.job(queue.submit(line.split(), hold=True, gpus=0)).cpus, notices) == (2, []), line
    for line in ("cat j", "bash -c j", "python3 -m j", "nice bash j"):
        assert rig.job(queue.submit(line.split(), hold=True, gpus=0)).cpus == 1, line
        assert "#SBATCH lines of j have no effect" in notices.pop()


def test_a_shared_queue_runs_steps_and_opens_files_as_the_submitter(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        expose_slotwise(sandbox)
        root = Slotwise(sandbox, "/srv/queue")
        root("server", "start", "--shared", "--set", "local.cpus=2")
        root("slurm-commands", "/srv/bin")

        def sbatch(*flags):
            words = ["/srv/bin/sbatch", "-W", *flags, "--wrap", "srun sh -c 'id -un; echo $SLURM_JOB_UID'"]
            return sandbox.run(*words, user="alice", check=False, env=root.variables).returncode

        assert (sbatch("-n2"), sbatch("-o", "/srv/home/bob/hers")) == (0, 1)
    output = tmp_path / "home/alice/slurm-1.out"
    assert (sorted(output.read_text().split()), output.stat().st_uid) == (["2001"] * 2 + ["alice"] * 2, 2001)
    assert not (tmp_path / "home/bob/hers").exists()


def test_the_programs_replace_only_their_own_kind(tmp_path, cli):
    assert cli("slurm-commands", str(tmp_path), "--json").json["commands"] == list(COMMANDS)
    assert f'export PATH={tmp_path}:"$PATH"' in cli("slurm-commands", str(tmp_path)).out
    (tmp_path / "sinfo").write_text("mine")
    assert cli("slurm-commands", str(tmp_path)).code == 2 and (tmp_path / "sinfo").read_text() == "mine"


def test_the_programs_start_a_python_with_a_space_in_its_path(tmp_path, monkeypatch):
    (python := tmp_path / "my python").symlink_to(Path(sys.executable).resolve())
    monkeypatch.setattr(sys, "executable", str(python))
    slotwise.slurm_commands(tmp_path)
    assert subprocess.check_output([tmp_path / "sbatch", "-V"]).startswith(b"slurm 2")


def test_slurms_readers_pass_over_the_stand_ins(commands, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}:{tmp_path}")
    assert not live.is_present()
    with pytest.raises(UnreachableError, match="no Slurm is here"):
        live.take_snapshot()
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho real\n")
    (tmp_path / "scontrol").chmod(0o755)
    assert live.is_present()
    for shell in ("sh", "bash"):
        assert subprocess.check_output([shell, "-ec", PAST_STAND_INS + "env scontrol"]) == b"real\n"
