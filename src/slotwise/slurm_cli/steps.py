"""A step of a job: how many tasks it has, what it takes of the job, and each task's command and variables."""

import os
import shlex
from pathlib import Path
from typing import Final

from slotwise.queue.client.caller import umask
from slotwise.queue.messages import CLUSTER
from slotwise.queue.patterns import Names
from slotwise.queue.sbatch.environment import Environment, step_environment
from slotwise.queue.sbatch.options import OptionError, Options, cannot_honour
from slotwise.queue.sbatch.resources import BAD_GRES, Resources
from slotwise.slurm_cli import say
from slotwise.slurm_cli.allocation import Allocation
from slotwise.slurm_cli.step_streams import StepStreams
from slotwise.slurm_cli.step_tasks import Launch, StepTasks

_GPU_LISTS: Final = (b"CUDA_VISIBLE_DEVICES", b"HIP_VISIBLE_DEVICES", b"GPU_DEVICE_ORDINAL")
_ROCR: Final = b"ROCR_VISIBLE_DEVICES"
"""The others count within what this one leaves."""


class Step:
    """One call of srun within a job. What it does not state, it takes from the job."""

    def __init__(self, options: Options, command: list[str], environment: Environment) -> None:
        self._options, self._command, self._environment = options, command, environment
        self._job: Final = Allocation(environment)
        self._job_id: Final = self._job.number("SLURM_JOB_ID") or self._job.number("SLOTWISE_JOB_ID")
        self._asked: Final = Resources(options)
        self._cpus_per_task: Final = self._asked.cpus_per_task or self._job.number("SLURM_CPUS_PER_TASK")
        fitting = self._job.cpus // self._cpus_per_task if self._cpus_per_task else 0
        self._tasks: Final = self._asked.tasks or self._job.number("SLURM_NTASKS") or fitting or 1
        states_gpus = self._asked.states_gpus()
        of_job = 0 if states_gpus else self._job.number("SLURM_GPUS_PER_TASK")
        self._gpus_per_task: Final = self._asked.gpus_per_task or of_job
        gpus = max(self._asked.gpus, self._gpus_per_task * self._tasks)
        self._gpus: Final = gpus if states_gpus or gpus else None
        """With None it sees all the job's, and keeps no other step from them."""

    def run(self) -> int:
        options, cpus = self._options, self._tasks * (self._cpus_per_task or 1)
        cpus = min(cpus, self._job.cpus) if "overcommit" in options else cpus
        self._check(cpus)
        commands, seconds = self._commands(), (options.limit() or None, options.number("wait", 0) or None)
        places = self._take(cpus)
        step = self._job.next_step()
        names = self._names(step)
        shared = self._shared_variables(step, cpus, names.host)
        launches = [
            Launch(words, shared | self._task_variables(rank, places)) for rank, words in enumerate(commands)
        ]
        streams = StepStreams(options, names, self._tasks)
        kills = options.get("kill-on-bad-exit", "0") != "0"
        tasks = StepTasks(f"{self._job_id}.{step}", names.host, streams, options.get("chdir"))
        return tasks.run(launches, kills, *seconds)

    def _check(self, cpus: int) -> None:
        job, gpus = self._job, len(self._job.gpus) if self._gpus is None else self._gpus
        memory = self._asked.memory(cpus, gpus, lambda: 0)
        for is_over, problem in (
            (cpus > job.cpus, "More processors requested than permitted"),
            (gpus > len(job.gpus), BAD_GRES),
            (memory > job.memory > 0, "Memory required by task is not available"),
        ):
            if is_over:
                raise OptionError(f"Unable to create step for job {self._job_id}: {problem}")
        if self._tasks > 1 and (mpi := self._options.get("mpi", "none")) != "none":
            raise cannot_honour(f"--mpi={mpi}", "its tasks would each run alone; start them with mpirun")

    def _take(self, cpus: int) -> list[int]:
        """A step within a step overlaps it, where Slurm's would wait for ever."""
        if "overlap" in self._options or b"SLURM_STEP_ID" in self._environment:
            places = list(range(self._gpus or 0))
        else:
            places = self._job.take(cpus, self._gpus or 0, self._on_wait)
        return list(range(len(self._job.gpus))) if self._gpus is None else places

    def _on_wait(self) -> None:
        if "immediate" in self._options:
            raise OptionError(f"Unable to create step for job {self._job_id}: Requested nodes are busy")
        if "quiet" not in self._options:
            say(
                "srun",
                f"Job {self._job_id} step creation temporarily disabled, retrying (Requested nodes are busy)",
            )

    def _commands(self) -> list[list[str]]:
        if "multi-prog" not in self._options:
            return [self._command] * self._tasks
        path, *more = self._command
        try:
            commands = _programs(Path(path).read_text(errors="surrogateescape"), self._tasks)
        except OSError as error:
            raise OptionError(f"Unable to open configuration file {path}: {error.strerror}") from None
        except ValueError:
            raise OptionError(f"Configuration file {path} invalid") from None
        if missing := set(range(self._tasks)) - commands.keys():
            raise OptionError(f"Configuration file {path} invalid, no record for task id {min(missing)}")
        return [commands[rank] + more for rank in range(self._tasks)]

    def _names(self, step: int) -> Names:
        array = self._job.number("SLURM_ARRAY_JOB_ID")
        job, task = (array, self._job.number("SLURM_ARRAY_TASK_ID")) if array else (self._job_id, None)
        name, user = (
            os.fsdecode(self._environment.get(each, b"")) for each in (b"SLURM_JOB_NAME", b"SLURM_JOB_USER")
        )
        host = os.uname().nodename.partition(".")[0]
        return Names(job, task, self._job_id, self._options.get("job-name", name), user, host, step=step)

    def _shared_variables(self, step: int, cpus: int, host: str) -> Environment:
        options, tasks, job = self._options, self._tasks, self._job
        is_exact = bool(self._cpus_per_task) or "exact" in options or "exclusive" in options
        values: dict[str, object] = {
            **dict.fromkeys(("STEP_ID", "STEPID"), step),
            **dict.fromkeys(
                ("NTASKS", "NPROCS", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE", "TASKS_PER_NODE"), tasks
            ),
            **dict.fromkeys(("LAUNCH_NODE_IPADDR", "SRUN_COMM_HOST"), "127.0.0.1"),
            **dict.fromkeys(("STEP_NUM_NODES", "NNODES"), 1),
            **dict.fromkeys(("JOB_ID", "JOBID"), self._job_id),
            "CLUSTER_NAME": CLUSTER,
            "NODEID": 0,
            "STEP_NODELIST": host,
            "GTIDS": ",".join(map(str, range(tasks))),
            "CPUS_ON_NODE": cpus if is_exact else job.cpus,
            "CPUS_PER_TASK": self._cpus_per_task or None,
            "GPUS_ON_NODE": self._gpus or None,
            "DISTRIBUTION": options.get("distribution", "block" if tasks > 1 else "cyclic"),
            "JOB_NAME": options.get("job-name"),
            "UMASK": f"{umask():04o}",
        }
        environment = step_environment(options.get("export", "ALL"), self._environment)
        own = {
            f"SLURM_{name}".encode(): os.fsencode(str(each))
            for name, each in values.items()
            if each is not None
        }
        if self._gpus == 0:
            environment.pop(b"SLURM_GPUS_ON_NODE", None)
        threads = b"%d" % (self._cpus_per_task or (1 if is_exact else max(job.cpus // tasks, 1)))
        set_by_queue = self._environment.get(b"SLOTWISE_THREADS", b"").split()
        all_cpus = b"%d" % job.cpus
        counts = {name: threads for name in set_by_queue if self._environment.get(name) == all_cpus}
        return environment | counts | own

    def _bound(self, rank: int, places: list[int]) -> list[int]:
        """Those of the step's GPUs that this task sees."""
        per_gpu = self._options.number("ntasks-per-gpu") or self._job.number("SLURM_NTASKS_PER_GPU")
        implied = (
            f"per_task:{self._gpus_per_task}" if self._gpus_per_task else per_gpu and f"single:{per_gpu}"
        )
        binding = self._asked.gpu_binding or self._jobs_binding() or implied or "none"
        if binding == "none" or not places:
            return places
        kind, _, listed = binding.partition(":")
        numbers = [int(each) for each in listed.split(",")]
        if kind == "single":
            return [places[rank // numbers[0] % len(places)]]
        first, count = (
            (numbers[rank % len(numbers)], 1) if kind == "map_gpu" else (rank * numbers[0], numbers[0])
        )
        if first + count > len(places):
            raise cannot_honour(f"--gpu-bind={binding}", f"the step has too few GPUs for task {rank}")
        return places[first : first + count]

    def _jobs_binding(self) -> str:
        """Unless it only follows from the job's GPUs a task, which a step may override."""
        text = os.fsdecode(self._environment.get(b"SLURM_TRES_BIND", b""))
        binding = Resources(Options({"tres-bind": text})).gpu_binding
        return "" if binding == f"per_task:{self._job.number('SLURM_GPUS_PER_TASK')}" else binding

    def _task_variables(self, rank: int, places: list[int]) -> Environment:
        environment, job, places = self._environment, self._job, self._bound(rank, places)
        variables = dict.fromkeys((b"SLURM_PROCID", b"SLURM_LOCALID"), b"%d" % rank)
        variables |= {name: environment[name] for name in (*_GPU_LISTS, _ROCR) if name in environment}
        if places:
            variables[b"SLURM_STEP_GPUS"] = b",".join(job.gpus[place] for place in places)
        for name in (*_GPU_LISTS, _ROCR) if len(places) < len(job.gpus) else ():
            ids = environment.get(name, b"").split(b",")
            if name in environment and len(ids) == len(job.gpus):
                is_within = name != _ROCR and _ROCR in environment
                chosen = (
                    [b"%d" % n for n in range(len(places))] if is_within else [ids[place] for place in places]
                )
                variables[name] = b",".join(chosen)
        return variables


def _programs(text: str, tasks: int) -> dict[int, list[str]]:
    """By rank, from the lines of a `--multi-prog` file: ranks, and a command that may have %t and %o."""
    from slotwise.common.arguments import parse_ranges

    commands: dict[int, list[str]] = {}
    for listed, *words in filter(None, (shlex.split(line, comments=True) for line in text.splitlines())):
        spans = [range(tasks)] if listed == "*" else parse_ranges(listed, 1 << 20)
        ranks = [rank for span in spans for rank in span if rank not in commands and words]
        for offset, rank in enumerate(ranks):
            commands[rank] = [word.replace("%t", str(rank)).replace("%o", str(offset)) for word in words]
    return commands
