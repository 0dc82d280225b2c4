"""From sbatch's options to a request, with no server. The expected values are those of Slurm 24.11."""

import os
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slotwise.common.getopt import UsageError, getopt
from slotwise.errors import InputError
from slotwise.queue.client.caller import callers_request
from slotwise.queue.messages import Files, TimeWarning
from slotwise.queue.requests import Describe, Server, Spec, View
from slotwise.queue.sbatch.environment import exported
from slotwise.queue.sbatch.job import BatchJob
from slotwise.queue.sbatch.options import OF_SBATCH, Options, from_variables
from slotwise.queue.sbatch.script import check_script, directives, refuse_other_directives
from slotwise.queue.sbatch.variables import job_variables, without_parent_job
from slotwise.slurm.syntax import duration

MACHINE = {"cpus": 16, "memory": 64000, "gpus": 2, "matlab": 3, "fpga": 2}
TABLE = "mem: mem-per-cpu: hold|H quiet|Q exclusive:: nice|k:: job-name|name|J:"


def ask(request, _):
    if isinstance(request, Describe):
        return Server(1, "", "", 0, False, None, MACHINE, {}, 0, 0, [], [])
    return [request.first] if request.first < 100 else []


def spec_of(line, say=lambda _: None):
    options = Options.of(getopt(line.split(), OF_SBATCH)[0])
    return BatchJob(options, ask, say).request(callers_request(Spec([b"j"], b"/d", "j"), {}, True)).spec


def variables_of(spec):
    found = job_variables(spec, 0, "ann", 1000.5, {b"SLOTWISE_GPUS": b"0,1"})
    return {name.decode().removeprefix("SLURM_"): value.decode() for name, value in found.items()}


@pytest.mark.parametrize(
    ("line", "options", "words"),
    [
        (
            "--mem 1 --mem-=2 -HQJa",
            [("mem", "1"), ("mem-per-cpu", "2"), ("hold", ""), ("quiet", ""), ("job-name", "a")],
            [],
        ),
        (
            "--ex user -k5 -k --na -H",
            [("exclusive", ""), ("nice", "5"), ("nice", ""), ("job-name", "-H")],
            ["user"],
        ),
        ("- -J a -- -H", [("job-name", "a")], ["-", "-H"]),
    ],
)
def test_options_are_read_as_getopt_long_reads_them(line, options, words):
    assert getopt(line.split(), TABLE) == (options, words)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("--me=1", "option '--me=1' is ambiguous; possibilities: '--mem' '--mem-per-cpu'"),
        ("--H", "unrecognized option '--H'"),
        ("-Y", "invalid option -- 'Y'"),
        ("-J", "option requires an argument -- 'J'"),
        ("--mem", "option '--mem' requires an argument"),
        ("--hold=1", "option '--hold' doesn't allow an argument"),
    ],
)
def test_a_bad_option_is_told_in_getopts_words(line, problem):
    with pytest.raises(UsageError, match=f"^{problem}$"):
        getopt(line.split(), TABLE)


def test_directives_are_read_as_slurm_reads_them():
    script = rb"""#!/bin/sh
  #SBATCH -p indented
#SBATCH-t 1:30
##SBATCH -p off

#SBATCH --comment "x # y"\ z # the rest
#SBATCH -J
#SBATCH a#b
#SBATCH -o ~/$USER\#x --wckey=''
#SLURM options follow
echo
#SBATCH -p late"""
    wanted = {"time": "1:30", "comment": "x # y z", "job-name": "a", "output": "~/$USER#x", "wckey": ""}
    assert directives(script, "s") == list(wanted.items())


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        (b"", "is empty"),
        (b" \n", "only whitespace"),
        (b"echo\n", "does not look like a batch script"),
        (b"#!/bin/sh\r\n", "DOS line breaks"),
        (b"#!/bin/sh\n\0", "NULL character"),
        (b"#!/bin/sh\n#SBATCH foo", "Invalid directive found in batch script: foo"),
        (b'#!/bin/sh\n#SBATCH -J "a b', 's: line 2: Unmatched `"`'),
        (b"#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n1", "cannot honour hetjob"),
        (b"#!/bin/sh\n#DW jobdw", "cannot honour #DW"),
        (b"#!/bin/sh\n#PBS -l walltime=1:00", "cannot honour #PBS"),
    ],
)
def test_a_bad_script_is_refused(script, problem):
    with pytest.raises(InputError, match=problem):
        check_script(script)
        refuse_other_directives(script, bool(directives(script, "s")))


def test_variables_override_directives_and_the_command_line_overrides_both(monkeypatch):
    for name, value in {"TIMELIMIT": "2", "JOB_NAME": "env", "REQUEUE": "", "WAIT": "no"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    written = [("time", "1"), ("job-name", "script"), ("mem-per-cpu", "5"), ("no-requeue", ""), ("qos", "q")]
    options = Options.of(written, from_variables(), [("job-name", "typed"), ("mem", "7")])
    assert options == {"time": "2", "job-name": "typed", "mem": "7", "requeue": "", "qos": "q"}


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("-n2 -c3 --mem 1GB -t 1:30", {"cpus": 6, "memory": 1024, "limit": 120}),
        ("--ntasks-per-node 2 --mem-per-cpu 1500k -t 1-2", {"cpus": 2, "memory": 4, "limit": 93_600}),
        ("-G a100:2 --cpus-per-gpu 2 --mem-per-gpu 1g", {"cpus": 4, "memory": 2048, "gpus": 2}),
        ("-n2 --gpus-per-task 1 -t 0", {"cpus": 2, "gpus": 2, "limit": None}),
        ("-G2 --gpus-per-task 1", {"cpus": 2, "gpus": 2}),
        ("-G2 --ntasks-per-gpu 2", {"cpus": 4, "gpus": 2}),
        ("-n2 --tres-per-task cpu=2,gres/gpu=1", {"cpus": 4, "gpus": 2}),
        ("--gres gpu,fpga:2 -L matlab", {"gpus": 1, "resources": {"fpga": 2, "matlab": 1}}),
        ("--gres gpu:v100 --mincpus 3 -N1-4", {"gpus": 1, "cpus": 3}),
        ("--exclusive --mem 0", {"cpus": 16, "gpus": 2, "memory": 64000, "is_local": True}),
        ("-O -n9 --exclusive=user --gres none", {"cpus": 1, "gpus": 0}),
        (
            "-a 9,1-5:2%2 --nice --no-requeue",
            {"array": [(1, 5, 2), (9, 9, 1)], "max_running": 2, "priority": -100, "at_most_once": True},
        ),
        (
            "-d afterok:1:2,3,afternotok:4_*,after:5,afterany:999,singleton",
            {
                "after": [1, 2],
                "after_any": [3],
                "after_failure": [4],
                "after_start": [5],
                "is_singleton": True,
            },
        ),
        (
            "--signal B:USR1@30 -D sub",
            {"warning": TimeWarning(signal.SIGUSR1, 30, "main"), "directory": b"/d/sub"},
        ),
        ("--signal 2 -b 2031-01-01T00:00", {"warning": TimeWarning(2, 60, "steps"), "begin": 1924992000}),
        ("-o none -e e -i i --open-mode append", {"files": Files(b"/dev/null", b"e", b"i", True)}),
        (
            "-p other -q long -A lab -w localhost -x n[1-9]",
            {"job_class": "", "account": "lab", "is_local": True},
        ),
    ],
)
def test_options_come_to_a_spec(line, fields):
    spec = spec_of(line)
    assert {name: getattr(spec, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("line", "problem", "code"),
    [
        ("--mem 1.5G", "Invalid --mem specification", 255),
        ("-t 1:2:3:4", "Invalid --time specification", 255),
        ("--signal USR1@x", "Invalid --signal specification", 255),
        ("-b soon", "Invalid --begin specification", 255),
        ("-N x", "not a valid node count", 255),
        ("-c 0", 'Invalid numeric value "0" for --cpus-per-task', 1),
        ("--mem 1 --mem-per-cpu 1", "mutually exclusive", 1),
        ("--mem-per-gpu 1", "did not request any GPU", 1),
        ("--gres tpu", "no resource named tpu", 1),
        ("-L ansys", "Invalid license specification", 1),
        ("-a 3-1", "Invalid job array specification", 1),
        ("-a 1,20240101", "largest index is 10000000", 1),
        ("-d afterok:", "Job dependency problem", 1),
        ("-d afterok:999", "Job dependency problem", 1),
        *(
            (line, f"cannot honour {line.split()[-1].partition('=')[0]}", 1)
            for line in [
                *("--nodes=2", "--ntasks-per-node=2 --ntasks=4", "--container=x", "--bb=x", "--deadline=now"),
                *("--nodelist=elsewhere", "--exclude=localhost", "--uid=1", "--dependency=aftercorr:1"),
                *("--dependency=afterok:1?afterok:2", "--dependency=after:1+5", "--dependency=afterok:1_2"),
                *(
                    "--gpu-bind=closest",
                    "--gpu-bind=mask_gpu:3",
                    "--gpu-bind=single:0",
                    "--tres-bind=gres/nic:none",
                ),
            ]
        ),
    ],
)
def test_an_option_is_refused_by_name(line, problem, code):
    with pytest.raises(InputError, match=problem) as caught:
        spec_of(line)
    assert caught.value.code == code


def test_mail_gets_a_notice_and_placement_none():
    said = []
    spec_of("--mail-type END --mail-user a@b --hint nomultithread --tmp 1G -m block", said.append)
    assert len(said) == 1 and "sends no mail" in said[0]


@settings(derandomize=True, max_examples=200)
@given(st.from_regex(r"([0-9]{1,3}-)?[0-9]{1,3}(:[0-9]{1,2}){0,2}", fullmatch=True))
def test_a_limit_is_what_slurms_syntax_reads_in_whole_minutes(text):
    assert 0 <= Options(time=text).limit() - duration(text) < 60


def test_export_names_what_is_passed_on():
    own = {b"A": b"1", b"B": b"2", b"SLURM_CONF": b"c"}
    assert exported("NONE", own) == {b"SLURM_CONF": b"c"}
    assert exported("A,C='x,y',D", own) == {b"A": b"1", b"C": b"x,y", b"SLURM_CONF": b"c"}
    assert exported("ALL,B=3", own) == own | {b"B": b"3"}
    assert exported("B=3,ALL", own) == own


def test_variables_follow_an_update():
    spec = spec_of("-n2 -c2 --mem-per-cpu 100 -G a100:2 -t 1")
    names = ("CPUS_PER_TASK", "CPUS_ON_NODE", "MEM_PER_CPU", "MEM_PER_NODE", "GPUS", "JOB_END_TIME")
    assert list(map(variables_of(spec).get, names)) == ["2", "4", "100", None, "a100:2", "1060"]
    updated = replace(spec, cpus=8, gpus=1, limit=100)
    assert list(map(variables_of(updated).get, names)) == ["4", "8", None, "400", "1", "1100"]


def test_a_job_inherits_no_variable_of_the_job_that_submitted_it():
    spec = spec_of(
        "-n2 -c2 -a 1-2 -G2 --mem 1 -A a -d 1 -O --export NONE --open-mode a --hint h -m m -L matlab"
    )
    parent = job_variables(spec, 0, "ann", 0, {}) | {b"SLURM_JOB_ID": b"1", b"SLURM_STEP_ID": b"0"}
    own = {b"SLURM_TIME_FORMAT": b"%s"}
    for child in (spec, Spec()):
        assert without_parent_job(parent | own, child).keys() == {b"ENVIRONMENT", b"TMPDIR", *own}


@pytest.mark.parametrize(("cluster", "is_allotted"), [("slotwise", False), ("campus", True)])
def test_only_a_real_slurms_job_counts_as_an_allotment(monkeypatch, cluster, is_allotted):
    monkeypatch.setitem(os.environ, "SLURM_JOB_ID", "1")
    monkeypatch.setitem(os.environ, "SLURM_CLUSTER_NAME", cluster)
    assert View.own().is_allotted == is_allotted
