"""A batch script reaches the queue's commands whatever becomes of its path, and never a real Slurm's."""

import os
import shutil
import subprocess
import sys

import pytest

from slotwise.slurm import SLURM_CONF
from slotwise.slurm.stand_ins import PAST_STAND_INS
from tests.testbed.components import SYSTEM_PATH, require_namespaces, require_programs

OTHERS = ["/bin/sh", *map(os.path.realpath, filter(None, map(shutil.which, ("zsh", "ksh", "mksh"))))]
LOST = "PATH=$PWD/other:/usr/bin:/bin"
"""Another Slurm's `srun` comes first."""
SCRIPTS = [
    f"#!/bin/bash -eu\n{LOST}\nenv srun -V",
    "#!/bin/bash\nPATH=$PWD/other:$PATH; srun -V",
    "#!/bin/bash\nbash -l -c 'srun -V'",
    "#!/bin/bash\nf() { PATH=/none; srun -V; }; f",
    "#!/bin/bash\nPATH=/none srun -V",
    "#!/bin/bash -l\nsrun -V",
    "#!/bin/bash -l\n# a profile sets BASH_ENV\n. ./.profile\nenv srun -V",
    f"#!/bin/bash -leu\n{LOST}\nenv srun -V",
    f"#!/bin/bash -l\n# a profile sets BASH_ENV\nmodule() {{ {LOST}; }}\nmodule load x\nenv srun -V",
    "#!/bin/bash -l\n# a profile sets BASH_ENV\nsrun -V",
    f"#!{sys.executable} -S\nimport os; os.system('bash -l -c \"srun -V\"')",
    "#!/bin/sh -l\nenv srun -V",
    *(f"#!{shell}\n{line}\nsrun -V" for shell in OTHERS for line in (LOST, ". ./.profile")),
    "#!/bin/sh\n. /dev/null; srun() { command srun -V; }; srun",
]


@pytest.fixture
def output(rig, shell):
    """What a script prints, in a home whose profile resets the path."""
    rig.start()
    (rig.folder / "other").mkdir()
    (rig.folder / "other/srun").write_text("#!/bin/sh\necho another Slurm")
    (rig.folder / "other/srun").chmod(0o755)
    (rig.folder / ".profile").write_text(
        f"{LOST}\ngrep -qs 'profile sets' $0 ./j && BASH_ENV=/dev/null\ntrue\n"
    )

    def run(script, command="sbatch -W -o out j"):
        (rig.folder / "j").write_text(script + "\n")
        shell(f"chmod +x j; HOME=$PWD SLURM_CONF=/own.conf {command}")
        return rig.lines("out")

    return run


def test_a_script_that_resets_its_path_keeps_the_queues_commands(output):
    assert [script for script in SCRIPTS if output(script)[-1:] != ["slurm 24.11.0"]] == []
    submit = f"{sys.executable} -m slotwise submit --wait ./j"
    assert output(f"#!/bin/sh\n#SBATCH -o out\n{LOST}\nsrun -V; echo $0", submit) == ["slurm 24.11.0", "./j"]
    by_full_path = submit.replace("./j", "$PWD/j")
    assert output(f"#!/bin/bash\n#SBATCH -o out\n{LOST}\nsrun -V", by_full_path) == ["slurm 24.11.0"]


def test_bash_is_otherwise_as_it_was(rig, output):
    lines = ["#!/bin/bash", "echo a; PATH=/bin; echo $_", "false | true; echo ${PIPESTATUS[@]}"]
    lines += [
        "(exit 3); echo $?",
        "[[ ab =~ a(b) ]]; echo ${BASH_REMATCH[1]}",
        "nothing; echo $?",
        "set -x; : b",
    ]
    queued = output("\n".join(lines))
    plain = subprocess.run(
        ["./j"], cwd=rig.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert [line.rpartition("slurm_script")[2] for line in queued] == plain.stdout.replace(
        "./j", ""
    ).splitlines()


def test_a_real_slurms_commands_refuse_a_script_that_has_lost_the_queues(output):
    require_namespaces()
    require_programs("srun")
    lines = [f"#!{sys.executable} -S", "import os", f"os.environ['PATH'] = {SYSTEM_PATH!r}"]
    lines += ["for each in ('srun', 'scancel'): os.system(f'unshare -n {each} $SLURM_JOB_ID; echo $?')"]
    printed = output("\n".join(lines))
    assert sum("This is a job of Slotwise" in line for line in printed) == printed.count("1") == 2


def test_slotwises_own_readers_in_a_job_get_the_submitters_slurm_conf(output, commands):
    script = f"#!/bin/sh\necho $SLURM_CONF\n{PAST_STAND_INS}printenv SLURM_CONF"
    assert output(script) == [f"{commands}/{SLURM_CONF}", "/own.conf"]
