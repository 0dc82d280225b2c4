"""Fits a job's directory and environment, which are the submitter's, to the pilot's node.

Many tasks share one pilot, so none sees the variables that describe the pilot's own batch job.
"""

import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from slotwise.pilots.agent.gpus import VARIABLES, Gpus
from slotwise.pilots.agent.task_files import TaskFiles
from slotwise.queue.messages import Program

_SLURM: Final = (b"SLURM_", b"SLURMD_")
_FAMILIES_OF_A_BATCH_JOB: Final = (*_SLURM, b"_CONDOR_", b"_condor_", b"_CHIRP_", b"PBS_", b"LSB_", b"SGE_")
_SIGNS_OF_A_BATCH_JOB: Final = b"SLURM_JOB_ID _CONDOR_SLOT PBS_JOBID LSB_JOBID SGE_O_WORKDIR".split()
"""A submitter that has none of these has set any variable of those families on purpose."""
_OF_A_BATCH_JOB: Final = frozenset([b"BATCH_SYSTEM", b"SLOTWISE_SECRETS", *map(str.encode, VARIABLES)])
_OF_THE_PILOTS_JOB: Final = frozenset(
    b"ENVIRONMENT JOB_ID JOB_NAME NSLOTS NHOSTS NCPUS PE_HOSTFILE SRUN_DEBUG CUBACORES OMP_THREAD_LIMIT"
    b" PYTHON_CPU_COUNT ROOT_MAX_THREADS TF_LOOP_PARALLEL_ITERATIONS TF_NUM_THREADS".split()
)
"""Batch systems set these too, but a submitter may mean something else by them."""
_OF_THE_NODE: Final = (b"HOSTNAME", b"SLOTWISE_PILOT", b"SLURM_CONF", b"SLURM_CONF_SERVER")
_TEMPORARY: Final = (b"TMPDIR", b"TMP", b"TEMP", b"XDG_RUNTIME_DIR")
_OF_A_MACHINE: Final = frozenset(
    b"PATH HOME USER LOGNAME SHELL MAIL PWD OLDPWD DISPLAY SCRATCH LD_LIBRARY_PATH LD_PRELOAD LIBRARY_PATH"
    b" CPATH MANPATH PKG_CONFIG_PATH PYTHONPATH PYTHONHOME VIRTUAL_ENV PERL5LIB JAVA_HOME CUDA_HOME R_HOME"
    b" BASH_ENV ENV KRB5CCNAME X509_USER_PROXY X509_CERT_DIR SSL_CERT_FILE SSL_CERT_DIR MODULEPATH"
    b" MODULESHOME LOADEDMODULES _LMFILES_ TMPDIR TMP TEMP http_proxy https_proxy no_proxy HTTP_PROXY"
    b" HTTPS_PROXY NO_PROXY SLOTWISE_HOME".split()
)
_FAMILIES_OF_A_MACHINE: Final = (b"XDG_", b"SSH_", b"DBUS_", b"CONDA_", b"LMOD_", b"BASH_FUNC_")
_NOT_FOR_SRUN: Final = (
    b"SLURM_ARRAY_",
    b"SLURM_SUBMIT_",
    b"SLURM_CLUSTERS",
    b"SLURM_CPUS_PER_TASK",
    b"SLURM_JWT",
)


class Surroundings:
    def __init__(
        self, own: Mapping[bytes, bytes], scratch: Path, files: TaskFiles | None, gpus: Gpus
    ) -> None:
        """`files` is given where none are shared."""
        self._files, self._gpus, self._commands = files, gpus, _wrap_srun(own, scratch)
        self._own = {name: value for name, value in own.items() if name in _OF_THE_NODE + _TEMPORARY}
        if files:
            rest = (name for name in own if not _is_of_a_batch_job(name) and name not in _OF_THE_PILOTS_JOB)
            defaults = {b"HOME": bytes(files.root), b"PATH": os.defpath.encode()}
            self._own |= defaults | {name: own[name] for name in rest}

    def fit(self, program: Program) -> Program:
        stated = program.environment
        if any(name in stated for name in _SIGNS_OF_A_BATCH_JOB):
            stated = {name: value for name, value in stated.items() if not _is_of_a_batch_job(name)}
        variables = self._own | {name: value for name, value in stated.items() if self._holds(name, value)}
        variables |= self._gpus.variables(stated.get(b"SLOTWISE_GPUS", b""))
        if self._commands:
            variables[b"PATH"] = self._commands + b":" + variables.get(b"PATH", os.defpath.encode())
        directory = bytes(self._files.folder_for(program.job)) if self._files else program.directory
        return replace(program, environment=variables, directory=directory)

    def _holds(self, name: bytes, value: bytes) -> bool:
        """Whether a variable of the submitter's is still true here."""
        if name in _OF_A_BATCH_JOB or name in _OF_THE_NODE:
            return False
        if self._files:
            return name not in _OF_A_MACHINE and not name.startswith(_FAMILIES_OF_A_MACHINE)
        return name not in _TEMPORARY or os.path.isdir(value)  # noqa: PTH112 - never raises


def _is_of_a_batch_job(name: bytes) -> bool:
    return name in _OF_A_BATCH_JOB or name.startswith(_FAMILIES_OF_A_BATCH_JOB)


def _wrap_srun(own: Mapping[bytes, bytes], scratch: Path) -> bytes:
    """A folder with an `srun` that knows the pilot's job. A task's own would submit another."""
    if b"SLURM_JOB_ID" not in own or not (
        srun := shutil.which("srun", path=os.fsdecode(own.get(b"PATH", b"")))
    ):
        return b""
    names = (name for name in own if name.startswith(_SLURM) and not name.startswith(_NOT_FOR_SRUN))
    command = shlex.join(["env", *(os.fsdecode(name + b"=" + own[name]) for name in names)])
    script = (
        f'#!/bin/sh\nexec /usr/bin/{command} "SLURM_CPUS_PER_TASK=$SLOTWISE_CPUS" {shlex.quote(srun)} "$@"\n'
    )
    with suppress(OSError):
        (folder := scratch / "bin").mkdir()
        (folder / "srun").write_bytes(os.fsencode(script))
        (folder / "srun").chmod(0o700)
        return bytes(folder)
    return b""
