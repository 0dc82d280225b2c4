"""Fits a job's directory and environment, which are the submitter's, to the pilot's node."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from slotwise.queue.messages import Program

_OF_A_BATCH_JOB: Final = (b"SLURM_", b"SLURMD_", b"_CONDOR_", b"BATCH_SYSTEM", b"HOSTNAME", b"SLOTWISE_PILOT")
_TEMPORARY: Final = (b"TMPDIR", b"TMP", b"TEMP", b"XDG_RUNTIME_DIR")
_OF_A_MACHINE: Final = frozenset(
    b"PATH HOME USER LOGNAME SHELL MAIL PWD OLDPWD DISPLAY SCRATCH LD_LIBRARY_PATH LD_PRELOAD LIBRARY_PATH"
    b" CPATH MANPATH PKG_CONFIG_PATH PYTHONPATH PYTHONHOME VIRTUAL_ENV PERL5LIB JAVA_HOME CUDA_HOME R_HOME"
    b" BASH_ENV ENV KRB5CCNAME X509_USER_PROXY X509_CERT_DIR SSL_CERT_FILE SSL_CERT_DIR MODULEPATH"
    b" MODULESHOME LOADEDMODULES _LMFILES_ TMPDIR TMP TEMP http_proxy https_proxy no_proxy HTTP_PROXY"
    b" HTTPS_PROXY NO_PROXY SLOTWISE_HOME".split()
)
_FAMILIES_OF_A_MACHINE: Final = (b"XDG_", b"SSH_", b"DBUS_", b"CONDA_", b"LMOD_", b"BASH_FUNC_")
_GPUS: Final = b"CUDA_VISIBLE_DEVICES"


class Surroundings:
    def __init__(self, own: Mapping[bytes, bytes], scratch: Path | None) -> None:
        """`scratch` is given where no files are shared."""
        self._scratch = scratch
        self._own = {name: value for name, value in own.items() if name != b"SLOTWISE_SECRETS"}
        if scratch:
            self._own = {b"HOME": bytes(scratch), b"PATH": os.defpath.encode()} | self._own
        else:
            kept = (*_OF_A_BATCH_JOB, *_TEMPORARY)
            self._own = {name: value for name, value in self._own.items() if name.startswith(kept)}

    def fit(self, program: Program) -> Program:
        stated = program.environment
        variables = self._own | {name: value for name, value in stated.items() if self._holds(name, value)}
        if _GPUS in variables and b"SLOTWISE_GPUS" not in stated:
            variables[_GPUS] = b""
        if b"SLURM_CPUS_PER_TASK" in variables:  # programs size their pools by it
            variables[b"SLURM_CPUS_PER_TASK"] = stated.get(b"SLOTWISE_CPUS", b"1")
        return replace(program, environment=variables, directory=self._directory(program))

    def _holds(self, name: bytes, value: bytes) -> bool:
        """Whether a variable of the submitter's is still true here."""
        if name.startswith(_OF_A_BATCH_JOB):
            return False
        if self._scratch:
            return name not in _OF_A_MACHINE and not name.startswith(_FAMILIES_OF_A_MACHINE)
        return name not in _TEMPORARY or os.path.isdir(value)  # noqa: PTH112 - never raises

    def _directory(self, program: Program) -> bytes:
        if not self._scratch:
            return program.directory
        folder = self._scratch / f"job-{program.job}"
        with suppress(OSError):  # the task then fails to enter it, and says so
            folder.mkdir(exist_ok=True)
        return bytes(folder)
