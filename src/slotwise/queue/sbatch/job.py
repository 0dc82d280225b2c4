"""The request that sbatch's options come to.

## sbatch

The script comes from a file, from stdin or from `--wrap`. The job runs a private copy of it, named
`slurm_script`, even from a disk that is mounted `noexec`. `SBATCH_*` variables override its `#SBATCH` lines,
and the command line overrides both. Times are minutes, rounded up, and sizes are MB. Options mean what they
do in Slurm, with these particulars:

- A model of GPU, as in `gpu:a100:2`, gets a notice, and the job gets any card. `--licenses` and other
  `--gres` are the queue's resources of those names.
- `--gpu-bind` and `--tres-bind` take only `none`, `single:N`, `per_task:N` and `map_gpu:N,...`, which counts
  the step's cards from 0.
- `--exclusive` takes all the machine's cpus and GPUs, and `--mem 0` all its memory.
- `--array` may have indices up to 10,000,000.
- `--dependency` takes `afterok`, `afterany`, `afternotok`, `after` and `singleton`, on whole jobs.
- A job whose `--export` has neither `ALL` nor `NIL` has the variables of a login shell, read when it is
  submitted.
- `--signal` goes to the processes that have `SLURM_STEP_ID`, or with `B:` to the script, and moves with the
  limit. If it would be due before the start, it comes after 30 s or half the limit, whichever is less.
- `--no-requeue` keeps the job from running again after a crash or a preemption.
- `--nice` and `--priority` order your own jobs.
- `--test-only` checks that the job could run, and tells no start time.
- `--partition`, `--qos`, `--comment` and `--wckey` take any name, which `squeue` and `sacct` show.

Besides the options below, it refuses:

- more than one node, a `--nodelist` with another host, an `--exclude` with this one, and hetjobs
- a job that is larger than the machine
- dependencies on one task of an array, with `?` or a delay, and `aftercorr`
- `#PBS` and `#BSUB` lines in a script with no `#SBATCH` line, unless `--ignore-pbs` is given

A job that is cancelled, is preempted or passes a limit gets Slurm's line about it in its stderr file.
"""

import os
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, Final

from msgspec.structs import replace

from slotwise.queue.messages import Files, TimeWarning
from slotwise.queue.raw_ids import RAW_IDS
from slotwise.queue.requests import MOST_TASKS, AnyRequest, Describe, FindJobs, Server, Spec, Submit, as_text
from slotwise.queue.sbatch.options import A_YEAR, NOTED, REFUSED, OptionError, Options, cannot_honour
from slotwise.queue.sbatch.resources import BAD_GRES, Resources
from slotwise.queue.task_ids import Span, parse_array

Ask = Callable[[AnyRequest, type[Any]], Any]
FAILED: Final = "Batch job submission failed"
_BAD_ARRAY: Final = f"{FAILED}: Invalid job array specification"
_DEPENDENCIES: Final = {
    "afterok": "after",
    "afterany": "after_any",
    "afternotok": "after_failure",
    "after": "after_start",
}
"""By Slurm's kind, the field of a spec."""
_KEPT_AS_TYPED: Final = """
    partition qos account comment wckey constraint reservation licenses gres nice dependency export
    distribution hint gpus gpus-per-node gpus-per-task ntasks-per-node ntasks-per-core ntasks-per-socket
    ntasks-per-gpu cpus-per-gpu threads-per-core mincpus overcommit no-requeue open-mode"""


class BatchJob:
    """Lays one call's options over a request that has the caller's command, directory and limits."""

    def __init__(self, options: Options, ask: Ask, say: Callable[[str], object]) -> None:
        options.refuse(REFUSED)
        self._options: Final = options
        self._ask: Final = ask
        self._say: Final = say
        self._resources: Final = Resources(options)

    def request(self, base: Submit, cpus: int | None = None, gpus: int | None = None) -> Submit:
        """`cpus` and `gpus` override the options, also for what is asked for each of them."""
        options, spec = self._options, base.spec
        array, max_running = _array(options.get("array"))
        spec = replace(
            self._with_resources(spec, cpus, gpus),
            directory=self._directory(spec.directory),
            name=as_text(options.get("job-name", "")) or spec.name,
            account=as_text(options.get("account", "")),
            limit=self._limit(),
            array=array,
            max_running=max_running,
            at_most_once="no-requeue" in options,
            priority=self._priority(),
            begin=self._begin(),
            files=self._files(),
            warning=self._warning(),
            limits=self._limits(spec.limits),
            sbatch=self._told(spec.directory),
        )
        spec = self._with_known_jobs(replace(spec, **dependency_fields(options.get("dependency", ""))))
        for name, why in options.named_in(NOTED):
            if options[name].lower() not in ("none", "slotwise", "all" if name == "clusters" else ""):
                self._say(f"--{name} has no effect: {why}")
        states_gpus = base.states_gpus or self._resources.states_gpus()
        return replace(base, spec=spec, held=base.held or "hold" in options, states_gpus=states_gpus)

    @cached_property
    def _server(self) -> Server:
        server: Server = self._ask(Describe(), Server)
        return server

    def _is_exclusive(self) -> bool:
        """Who else may share the machine changes no result."""
        if (kind := self._options.get("exclusive", "user")) not in ("", "topo", "user", "mcs"):
            raise self._options.invalid("exclusive")
        return kind in ("", "topo")

    def _with_resources(self, spec: Spec, cpus: int | None, gpus: int | None) -> Spec:
        asked, is_whole = self._resources, self._is_exclusive()
        whole = self._server.resources if is_whole else {}
        gpus = max(asked.gpus, whole.get("gpus", 0)) if gpus is None else gpus
        cpus = max(asked.cpus(gpus), whole.get("cpus", 0)) if cpus is None else cpus
        memory = asked.memory(cpus, gpus, lambda: self._server.resources.get("memory", 0))
        for name in (name for name in asked.others if name not in self._server.resources):
            is_licence = name in self._options.get("licenses", "").lower()
            problem = f"{FAILED}: Invalid license specification" if is_licence else BAD_GRES
            raise OptionError(
                f"The queue has no resource named {name}; a cluster file can add it.\n{problem}"
            )
        if asked.models:
            self._say(
                f"the queue knows no GPU by its model, so the job may get another than {min(asked.models)}"
            )
        is_local = self._names_this_host() or is_whole
        return replace(spec, cpus=cpus, gpus=gpus, memory=memory, resources=asked.others, is_local=is_local)

    def _names_this_host(self) -> bool:
        if self._options.keys().isdisjoint(("nodelist", "exclude")):
            return False
        from slotwise.slurm.syntax import hosts

        host = os.uname().nodename
        own = {host, host.partition(".")[0], "localhost"}
        try:
            wanted, excluded = (set(hosts(self._options.get(name, ""))) for name in ("nodelist", "exclude"))
        except ValueError:
            raise OptionError(f"{FAILED}: Invalid node name specified") from None
        for name in ["nodelist"] * bool(wanted - own) + ["exclude"] * bool(excluded & own):
            raise cannot_honour(f"--{name}={self._options[name]}", f"its machine is {host}")
        return bool(wanted)

    def _directory(self, current: bytes) -> bytes:
        named = os.fsencode(self._options.get("chdir", ""))
        return (
            named
            if named.startswith(b"/")
            else b"/".join([current.rstrip(b"/"), named])
            if named
            else current
        )

    def _limit(self) -> int | None:
        limit = self._options.limit()
        return A_YEAR if limit == 0 and self._server.default_time else limit or None

    def _priority(self) -> int:
        options = self._options
        nice = 100 if options.get("nice") == "" else options.number("nice", -(1 << 31))
        stated = 1 << 31 if options.get("priority", "").upper() == "TOP" else options.number("priority", 0)
        return stated - nice

    def _begin(self) -> float:
        if "begin" not in self._options:
            return 0.0
        from slotwise.slurm.typed import instant_of

        try:
            return max(float(instant_of(self._options["begin"], time.time())), 0.0)
        except ValueError:
            raise self._options.invalid("begin") from None

    def _files(self) -> Files:
        options = self._options
        mode = options.get("open-mode", "t")[:1].lower()
        if mode not in ("a", "t"):
            raise options.invalid("open-mode")
        named = (options.get(name, "") for name in ("output", "error", "input"))
        output, error, source = (
            os.fsencode(os.devnull if each.lower() == "none" else each) for each in named
        )
        return Files(output, error, source, appends=mode == "a")

    def _warning(self) -> TimeWarning | None:
        """From `[{R|B}:]signal[@seconds]`."""
        if "signal" not in self._options:
            return None
        from slotwise.slurm.typed import signal_number

        flags, _, rest = self._options["signal"].upper().rpartition(":")
        name, _, seconds = rest.partition("@")
        seconds = seconds or "60"
        number = signal_number(name)
        if not number or flags.strip("RB:") or not (seconds.isdecimal() and len(seconds) < 6):
            raise self._options.invalid("signal")
        return TimeWarning(number, int(seconds), "main" if "B" in flags else "steps")

    def _limits(self, own: bytes) -> bytes:
        named = self._options.get("propagate", "").upper()
        if named in ("", "ALL"):
            return own
        import resource

        from slotwise.queue.rlimits import Limits

        kept = [getattr(resource, f"RLIMIT_{name}", None) for name in named.split(",") if name != "NONE"]
        if None in kept:
            raise self._options.invalid("propagate")
        rlimits, nice = Limits.decode(own)
        return Limits({each: limit for each, limit in rlimits.items() if each in kept}, nice).encode()

    def _with_known_jobs(self, spec: Spec) -> Spec:
        """As in Slurm, a job that is no longer known has started and ended, but in no known way."""

        def known(jobs: list[int]) -> list[int]:
            return [job for job in jobs if self._ask(FindJobs(job, job), list[int])]

        if unknown := set(spec.after + spec.after_failure).difference(known(spec.after + spec.after_failure)):
            raise OptionError(f"There is no job {min(unknown)}.\n{FAILED}: Job dependency problem")
        return replace(spec, after_any=known(spec.after_any), after_start=known(spec.after_start))

    def _told(self, directory: bytes) -> dict[str, str]:
        options, asked = self._options, self._resources
        told: dict[str, object] = {name: options[name] for name in _KEPT_AS_TYPED.split() if name in options}
        counts = {"ntasks": asked.tasks, "cpus-per-task": asked.cpus_per_task}
        sizes = {name: options.megabytes(name) for name in ("mem-per-cpu", "mem-per-gpu")}
        told |= {name: amount for name, amount in (counts | sizes).items() if amount}
        told |= {"gpus-per-task": asked.gpus_per_task} if asked.gpus_per_task else {}
        told |= {"gpu-bind": asked.gpu_binding} if asked.gpu_binding else {}
        told |= {"exclusive": ""} if self._is_exclusive() else {}
        told |= {"wrap": ""} if "wrap" in options else {}
        told |= {"submit-dir": os.fsdecode(directory), "submit-host": os.uname().nodename}
        return {name: as_text(str(value)) for name, value in told.items()}


def dependency_fields(text: str) -> dict[str, Any]:
    """All those of a spec that `--dependency` sets."""
    lists: dict[str, list[int]] = {field: [] for field in _DEPENDENCIES.values()}
    items = [item for item in text.lower().split(",") if item not in ("", "0")]
    if "?" in text:
        raise cannot_honour(
            f"--dependency={text}", "a job waits for all of its dependencies, not for any one"
        )
    for item in (item for item in items if item != "singleton"):
        kind, *ids = ("afterany", item) if item[0].isdecimal() else item.split(":")
        if kind in ("aftercorr", "afterburstbuffer", "expand"):
            raise cannot_honour(f"--dependency={kind}", f"it has {', '.join(_DEPENDENCIES)} and singleton")
        if kind not in _DEPENDENCIES or not ids:
            raise OptionError(f"{FAILED}: Job dependency problem")
        lists[_DEPENDENCIES[kind]] += (_awaited(each.removesuffix("_*"), item) for each in ids)
    fields = {field: list(dict.fromkeys(jobs)) for field, jobs in lists.items()}
    return {**fields, "is_singleton": "singleton" in items}


def _awaited(text: str, item: str) -> int:
    if "+" in text:
        raise cannot_honour(f"--dependency={item}", "it adds no delay to a dependency")
    job, of_task, _ = text.partition("_")
    if not (job.isdecimal() and len(job) < 19):
        raise OptionError(f"{FAILED}: Job dependency problem")
    if of_task or int(job) >= RAW_IDS.start:
        raise cannot_honour(f"--dependency={item}", "a job waits for a whole array, not for one of its tasks")
    return int(job)


def _array(text: str | None) -> tuple[list[Span], int]:
    """The ids, and the cap that follows a `%`."""
    if text is None:
        return [], 0
    try:
        spans, cap = parse_array(text.replace("[", "").replace("]", "").removesuffix("%"), MOST_TASKS)
    except ValueError:
        raise OptionError(_BAD_ARRAY) from None
    if any(last > MOST_TASKS for _, last, _ in spans):  # as in Slurm, indices have a bound
        raise OptionError(f"An array's largest index is {MOST_TASKS}.\n{_BAD_ARRAY}")
    return spans, cap
