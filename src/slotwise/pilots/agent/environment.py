"""What the site has granted a pilot (a share of a node, GPUs and time), and the environment of its tasks.

## What a task sees on a pilot

A task has the variables that its job was submitted with, and the queue's own. Many tasks share a pilot, so
none sees those of the pilot's batch job, such as `SLURM_JOB_ID` or `_CONDOR_SCRATCH_DIR`, or of a batch job
that submitted it. Where files are copied, those that describe a machine, such as `PATH`, `HOME` and
`LD_LIBRARY_PATH`, are the node's after `setup`.

On Slurm, the `srun` on a task's `PATH` starts a step in the pilot's job, beside those of other tasks. One
that is called by its full path submits a new job.

A task gets its share of the pilot's GPUs in each variable that the site used for them:
`CUDA_VISIBLE_DEVICES`, `ROCR_VISIBLE_DEVICES`, `HIP_VISIBLE_DEVICES`, `ZE_AFFINITY_MASK` or
`GPU_DEVICE_ORDINAL`. A pilot that asked for GPUs and finds none fails, and `pilots status` shows why.
"""

import os
import re
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from msgspec.structs import replace

from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.pilots.agent_args import AgentArgs, clock, margin
from slotwise.queue.gpu_variables import AFTER_ROCR, CUDA, HIP, OPENCL, ROCR
from slotwise.queue.machine import this_host
from slotwise.queue.messages import Program
from slotwise.queue.runner import processes
from slotwise.slurm import SLURM_CONF
from slotwise.slurm.stand_ins import real_command

GPU_VARIABLES: Final = (CUDA, ROCR, HIP, "ZE_AFFINITY_MASK", OPENCL)
_AMD_DRIVER, _NVIDIA_DRIVER = Path("/dev/kfd"), Path("/dev/nvidiactl")


class Gpus(NamedTuple):
    """The GPUs that a site has granted a pilot, and the variables that show a task its share of them."""

    lists: dict[str, tuple[str, ...]]
    """By variable, what it calls each card. The queue knows them by the first."""

    @property
    def ids(self) -> tuple[str, ...]:
        return next(iter(self.lists.values()), ())

    def variables(self, share: bytes) -> dict[bytes, bytes]:
        """For a task that was given these ids, with commas between them."""
        places = [self.ids.index(each) for each in share.decode().split(",") if each in self.ids]
        if not places:
            return {name.encode(): b"" for name in (CUDA, *self.lists)}
        lists = {name: [ids[place] for place in places] for name, ids in self.lists.items()}
        if next(iter(lists)) == ROCR:
            lists |= {name: list(map(str, range(len(places)))) for name in AFTER_ROCR if name in lists}
        return {name.encode(): ",".join(ids).encode() for name, ids in lists.items()}


def granted_gpus(wanted: int, environment: Mapping[str, str]) -> Gpus:
    """Slurm sets every maker's variable unless it is told the maker."""
    lists = {name: ids for name in GPU_VARIABLES if (ids := _entries(environment.get(name, "")))}
    if ROCR in lists and _AMD_DRIVER.exists() and not _NVIDIA_DRIVER.exists():
        lists = {ROCR: lists[ROCR]} | lists
    elif wanted and (CUDA in lists or not lists):
        lists[CUDA] = _nvidia(wanted, environment)
    count = min(wanted, len(next(iter(lists.values()), ())))
    return Gpus({name: ids[:count] for name, ids in lists.items() if len(ids) >= count})


def _nvidia(wanted: int, environment: Mapping[str, str]) -> tuple[str, ...]:
    """With no variable, the cards that can be seen are the pilot's only if the site names no others."""
    seen = this_host(environment).gpus
    named = _entries(environment.get("SLURM_JOB_GPUS") or environment.get("_CONDOR_AssignedGPUs", ""))
    if CUDA in environment or not named or len(seen) == wanted:
        return seen
    return this_host({**environment, CUDA: ",".join(each.removeprefix("CUDA") for each in named)}).gpus


def _entries(text: str) -> tuple[str, ...]:
    entries = (each.strip() for each in text.split(","))
    return tuple(dict.fromkeys(each for each in entries if each not in ("", "-1", "NoDevFiles")))


class Grant(NamedTuple):
    host: str
    resources: dict[str, int]
    gpus: Gpus
    end: float
    """When the pilot ends its tasks, by the lease's clock."""


def find_grant(args: AgentArgs, environment: Mapping[str, str]) -> Grant:
    ad = _machine_ad(environment)
    host = ad.get("Machine") or environment.get("SLURMD_NODENAME") or os.uname().nodename
    machine = this_host({"CUDA_VISIBLE_DEVICES": ""})
    memory = args.memory or _stated_memory(args, ad, environment) or min(machine.memory, _share(args))
    gpus = granted_gpus(args.gpus, environment)
    resources = {CPUS: args.cpus, MEMORY: memory} | ({GPUS: len(gpus.ids)} if gpus.ids else {})
    end = _walltime_end(args, environment) - margin(args.seconds)
    return Grant(host, resources, gpus, end)


def _machine_ad(environment: Mapping[str, str]) -> dict[str, str]:
    """The attributes of HTCondor's slot that are plain numbers or strings."""
    with suppress(KeyError, OSError):
        text = Path(environment["_CONDOR_MACHINE_AD"]).read_text(errors="replace")
        return dict(re.findall(r'^(\w+) = "?([\w.-]+)"?$', text, re.MULTILINE))
    return {}


def _stated_memory(args: AgentArgs, ad: dict[str, str], environment: Mapping[str, str]) -> int:
    for_each_cpu = _number(environment, "SLURM_MEM_PER_CPU")
    return _number(ad, "Memory") or _number(environment, "SLURM_MEM_PER_NODE") or for_each_cpu * args.cpus


def _share(args: AgentArgs) -> int:
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return whole * args.cpus // (os.cpu_count() or 1)


def _walltime_end(args: AgentArgs, environment: Mapping[str, str]) -> float:
    """This process began as the job's script, so its age includes the site's set-up."""
    if stated := _number(environment, "SLURM_JOB_END_TIME"):
        return clock() + stated - time.time()
    own = processes.look_up(os.getpid())
    return (min(own.born / processes.TICKS_PER_SECOND, clock()) if own else clock()) + args.seconds


def _number(values: Mapping[str, str], name: str) -> int:
    return int(text) if (text := values.get(name, "")).isdecimal() else 0


_SLURM: Final = (b"SLURM_", b"SLURMD_")
_FAMILIES_OF_A_BATCH_JOB: Final = (*_SLURM, b"_CONDOR_", b"_condor_", b"_CHIRP_", b"PBS_", b"LSB_", b"SGE_")
_SIGNS_OF_A_BATCH_JOB: Final = b"SLURM_JOB_ID _CONDOR_SLOT PBS_JOBID LSB_JOBID SGE_O_WORKDIR".split()
"""A submitter that has none of these has set any variable of those families on purpose."""
_OF_A_BATCH_JOB: Final = frozenset([b"BATCH_SYSTEM", b"SLOTWISE_SECRETS", *map(str.encode, GPU_VARIABLES)])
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
    b" HTTPS_PROXY NO_PROXY SLOTWISE_HOME SLOTWISE_ROOT SLOTWISE_SLURM_COMMANDS".split()
)
_FAMILIES_OF_A_MACHINE: Final = (b"XDG_", b"SSH_", b"DBUS_", b"CONDA_", b"LMOD_", b"BASH_FUNC_")
_NOT_FOR_SRUN: Final = tuple(
    b"SLURM_ARRAY_ SLURM_SUBMIT_ SLURM_CLUSTERS SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_JWT".split()
)
_SRUN: Final = """\
#!/bin/sh
unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK
export {variables} SLURM_OVERLAP=1
exec {srun} --task-prolog={prolog} "$@"
"""
"""A step gets all of the pilot and shares it, as a task does. With counts of cpus, two might get the same."""
_TASK_PROLOG: Final = """\
#!/bin/sh
echo "export SLURM_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-$SLOTWISE_CPUS}"
for share in $SLOTWISE_GPU_SHARE; do echo "export $share"; done
"""
"""Slurm would show each step all of the pilot's GPUs."""


class TaskEnvironment:
    """Fits a job's environment, which is the submitter's, to the pilot's node.

    Many tasks share one pilot, so none sees the variables that describe the pilot's own batch job.
    """

    def __init__(self, own: Mapping[bytes, bytes], scratch: Path, gpus: Gpus) -> None:
        self._gpus, self._commands = gpus, _wrap_srun(own, scratch)
        self._of_node = {name: value for name, value in own.items() if name in _OF_THE_NODE + _TEMPORARY}
        rest = (name for name in own if not _is_of_a_batch_job(name) and name not in _OF_THE_PILOTS_JOB)
        defaults = {b"HOME": bytes(scratch), b"PATH": os.defpath.encode()}
        self._of_site = self._of_node | defaults | {name: own[name] for name in rest}

    def fit(self, program: Program, is_shared: bool = True) -> Program:
        """Where the job's directory is not shared, its variables are laid over the pilot's."""
        stated = program.environment
        # Such a job's Slurm is the queue, so Slurm's variables and `srun` are its own.
        own = _SLURM if program.runs_copy or b"SLURM_JOB_ID" in program.task_variables else ()
        if any(name in stated for name in _SIGNS_OF_A_BATCH_JOB):
            stated = {
                n: value for n, value in stated.items() if n.startswith(own) or not _is_of_a_batch_job(n)
            }
        variables = self._of_node if is_shared else self._of_site
        variables = variables | {n: value for n, value in stated.items() if _holds(n, value, is_shared)}
        variables |= (share := self._gpus.variables(stated.get(b"SLOTWISE_GPUS", b"")))
        if own and is_shared and stated.get(b"SLURM_CONF", b"").endswith(SLURM_CONF.encode()):
            variables[b"SLOTWISE_SLURM_CONF"] = variables.get(b"SLURM_CONF", b"")
            variables[b"SLURM_CONF"] = stated[b"SLURM_CONF"]  # which stops the site's commands
        if self._commands and not (own and is_shared):
            variables[b"PATH"] = self._commands + b":" + variables.get(b"PATH", os.defpath.encode())
            variables[b"SLOTWISE_GPU_SHARE"] = b" ".join(map(b"=".join, share.items()))
        return replace(program, environment=variables)


def _holds(name: bytes, value: bytes, is_shared: bool) -> bool:
    """Whether a variable of the submitter's is still true here."""
    if name in _OF_A_BATCH_JOB or name in _OF_THE_NODE:
        return False
    if not is_shared:
        return name not in _OF_A_MACHINE and not name.startswith(_FAMILIES_OF_A_MACHINE)
    return name not in _TEMPORARY or os.path.isdir(value)  # noqa: PTH112 - never raises


def _is_of_a_batch_job(name: bytes) -> bool:
    return name in _OF_A_BATCH_JOB or name.startswith(_FAMILIES_OF_A_BATCH_JOB)


def _wrap_srun(own: Mapping[bytes, bytes], scratch: Path) -> bytes:
    """A folder with an `srun` that knows the pilot's job. A task's own would submit another."""
    srun = b"SLURM_JOB_ID" in own and real_command("srun", os.fsdecode(own.get(b"PATH", b"")))
    if not srun:
        return b""
    names = (name for name in own if name.startswith(_SLURM) and not name.startswith(_NOT_FOR_SRUN))
    variables = shlex.join(
        os.fsdecode(name + b"=" + own[name]) for name in names if os.fsdecode(name).isidentifier()
    )
    folder, prolog = scratch / "bin", scratch / "task-prolog"
    wrapper = _SRUN.format(variables=variables, srun=shlex.quote(srun), prolog=shlex.quote(str(prolog)))
    with suppress(OSError):
        folder.mkdir()
        for path, text in ((prolog, _TASK_PROLOG), (folder / "srun", wrapper)):
            path.write_bytes(os.fsencode(text))
            path.chmod(0o700)
        return bytes(folder)
    return b""
