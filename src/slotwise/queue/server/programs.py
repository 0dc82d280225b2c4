"""The `Program` of a seat: what its tasks run, and the variables that tell them what they were given.

## A task's variables

A task of the queue has its submitter's environment, umask, resource limits and nice value, and these:

- `SLOTWISE_JOB_ID`, `SLOTWISE_TASK_ID`, and `SLOTWISE_ATTEMPT`, which counts from 1.
- `SLOTWISE_CPUS` and `SLOTWISE_MEMORY_MB` are what it asked for.
- {THREAD_VARIABLES} are its cpus, unless the submitter's value is lower.
- `SLOTWISE_GPUS` and `CUDA_VISIBLE_DEVICES` have its cards' UUIDs. Where no tool lists any they have numbers,
  with `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
- AMD's cards are in `ROCR_VISIBLE_DEVICES`, by UUID or else by ROCm's number. `HIP_VISIBLE_DEVICES`,
  `CUDA_VISIBLE_DEVICES` and `GPU_DEVICE_ORDINAL` then count among those, from 0.
- With `--gpu-memory`, `SLOTWISE_GPU_MEMORY_MB` is what it stated, and `SLOTWISE_GPU_MEMORY_FRACTION` that
  part of its card, for `torch.cuda.set_per_process_memory_fraction` or vLLM's `--gpu-memory-utilization`.
  `XLA_PYTHON_CLIENT_PREALLOCATE=false` and `TF_FORCE_GPU_ALLOW_GROWTH=true` are set unless the submitter set
  them.

A job from `sbatch` has the folder of Slurm's commands in `SLOTWISE_SLURM_COMMANDS`, and its submitter's
`SLURM_CONF` in `SLOTWISE_SLURM_CONF`.

[On a pilot](pilots.md#what-a-task-sees-on-a-pilot) some of these differ, and a task keeps the node's own
limits on memory, cpu time and processes. Where its files are copied, `SLOTWISE_ROOT` is the folder under
which they have their paths from home.

The line of `--on-end` has the job's environment, with `SLOTWISE_JOB_ID`, `SLOTWISE_JOB_NAME`,
`SLOTWISE_JOB_STATE`, `SLOTWISE_JOB_REASON` and `SLOTWISE_EXIT_CODE`.
"""

import re
from collections.abc import Sequence
from typing import Final

from slotwise.model.resources import GPUS, MEMORY
from slotwise.queue.config import Config
from slotwise.queue.gpu_tools.cards import Card
from slotwise.queue.gpu_variables import variables_for
from slotwise.queue.messages import NO_FILES, Program
from slotwise.queue.rlimits import Limits
from slotwise.queue.sbatch.variables import job_variables, task_variables, without_parent_job
from slotwise.queue.server.records import JobRecord, SeatRecord

THREAD_VARIABLES: Final = (
    b"OMP_NUM_THREADS",
    b"OPENBLAS_NUM_THREADS",
    b"MKL_NUM_THREADS",
    b"BLIS_NUM_THREADS",
    b"NUMEXPR_NUM_THREADS",
    b"NUMBA_NUM_THREADS",
    b"POLARS_MAX_THREADS",
    b"RAYON_NUM_THREADS",
    b"JULIA_NUM_THREADS",
    b"GOMAXPROCS",
)
_OUR_COUNTS: Final = b"SLOTWISE_THREADS"
"""Names those that the queue has set, so that a job submitted by a job does not take them for a choice."""
_SHARE_MB, _SHARE_FRACTION = b"SLOTWISE_GPU_MEMORY_MB", b"SLOTWISE_GPU_MEMORY_FRACTION"
_ON_DEMAND: Final = {b"XLA_PYTHON_CLIENT_PREALLOCATE": b"false", b"TF_FORCE_GPU_ALLOW_GROWTH": b"true"}
"""Without these, JAX and TensorFlow take most of a card's memory as they start."""
_RESERVATION_COMMAND: Final = [b"/bin/sleep", b"2000000000"]
"""A reservation is a task that does nothing, so it is granted, timed and cancelled as any other."""


def program_for(
    job: JobRecord, seat: SeatRecord, submitted: dict[bytes, bytes], config: Config, is_on_pilot: bool
) -> Program:
    spec, grace = job.spec, config.grace
    if spec.reserve:
        return Program(job.id, _RESERVATION_COMMAND, b"/", {}, spec.limit, grace=grace)
    hides_gpus = is_on_pilot or bool(config.cluster.total(GPUS))
    threads = _thread_variables(submitted, spec.cpus)
    environment = (
        without_parent_job(submitted, spec)
        | threads
        | {_OUR_COUNTS: b" ".join(threads)}
        | _device_variables(seat, hides_gpus, is_on_pilot, config.cards)
    )
    environment |= {b"SLOTWISE_CPUS": b"%d" % spec.cpus, b"SLOTWISE_MEMORY_MB": b"%d" % spec.memory}
    if seat.gpu_memory or _SHARE_MB in environment:
        _tell_share(environment, seat, () if is_on_pilot else config.cards)
    environment |= job_variables(spec, job.uid, job.user, seat.start, environment)
    limits = Limits.decode(spec.limits).for_a_pilot().encode() if spec.limits and is_on_pilot else spec.limits
    return Program(
        *(job.id, spec.wrapper + spec.command, spec.directory, environment),
        *(spec.limit, spec.memory, grace, spec.umask),
        limits=limits,
        script=spec.script,
        runs_copy=spec.runs_copy,
        rereads_script=spec.rereads_script,
        files=spec.files,
        warning=spec.warning,
        name=spec.name,
        user=job.user,
        is_array=bool(spec.array),
        task_variables=task_variables(spec),
        raw_ids=_raw_ids(job, seat),
        node_memory=0 if is_on_pilot else config.cluster.total(MEMORY),
    )


def _raw_ids(job: JobRecord, seat: SeatRecord) -> dict[int, int]:
    if job.first_raw_id is None or (job.spec.sbatch is None and job.spec.files == NO_FILES):
        return {}
    return {task: job.raw_id(task, index) for task, (index, _) in seat.tasks.items()}


def _thread_variables(submitted: dict[bytes, bytes], cpus: int) -> dict[bytes, bytes]:
    """A lower count stays: the submitter may mean to fill the cpus with processes."""
    inherited = submitted.get(_OUR_COUNTS, b"").split()
    chosen = {name: submitted.get(name, b"") for name in THREAD_VARIABLES if name not in inherited}
    wanted = chosen.get(b"OMP_NUM_THREADS", b"")
    default = wanted if _is_count_within(wanted, cpus) else b"%d" % cpus
    return {name: default for name in THREAD_VARIABLES if not _is_count_within(chosen.get(name, b""), cpus)}


def _is_count_within(count: bytes, cpus: int) -> bool:
    return count.isdigit() and len(count) < 10 and 0 < int(count) <= cpus


def _device_variables(
    seat: SeatRecord, hides_gpus: bool, is_on_pilot: bool, cards: Sequence[Card]
) -> dict[bytes, bytes]:
    lists = {name: ",".join(ids).encode() for name, ids in seat.devices.items()}
    variables = {f"SLOTWISE_{re.sub('[^A-Z0-9]', '_', n.upper())}".encode(): ids for n, ids in lists.items()}
    is_amd = not is_on_pilot and any(card.is_amd for card in cards)
    if GPUS in lists or hides_gpus:
        visible = variables_for(seat.devices.get(GPUS, ()), is_amd)
        variables |= {name.encode(): value.encode() for name, value in visible.items()}
    if (
        not (is_on_pilot or is_amd) and lists.get(GPUS, b"")[:1].isdigit()
    ):  # so that a number means one card to all jobs
        variables[b"CUDA_DEVICE_ORDER"] = b"PCI_BUS_ID"
    return variables


def _tell_share(environment: dict[bytes, bytes], seat: SeatRecord, cards: Sequence[Card]) -> None:
    """A job that a sharer submitted does not inherit its share."""
    for name in (_SHARE_MB, _SHARE_FRACTION):
        environment.pop(name, None)
    if seat.gpu_memory:
        environment |= {
            _SHARE_MB: b"%d" % seat.gpu_memory,
            _SHARE_FRACTION: b"%.4g" % (seat.gpu_share(cards) or 1),
        }
        environment |= _ON_DEMAND | environment
