"""Slurm as a pilot site: a BatchSystem that runs sbatch, squeue and scancel.

## Pilots on Slurm

A pilot is a one-node job that is never requeued, named `slotwise.SITE.FACTORY-NUMBER`. Only your jobs with
such a name are counted or cancelled. Several go as arrays of up to {ARRAY_SIZE}, whose names end in `+`, or
singly if an array is refused. Slurm forgets an ended one after `MinJobAge`. `SBATCH_*`, `SQUEUE_*`,
`SCANCEL_*` and an enclosing job's `SLURM_*` variables have no effect.

The cluster is the one that `--clusters` or `-M` names in `options`, or else `pilots.slurm_cluster`, or with
`ssh` the one that the login shell has. A list, or `all`, is refused. Holes are the backfill windows of the
site's partition, account and QOS. They follow `--exclude`, `--nodelist`, and a `--constraint` made of names,
`&` and `|`.
"""

import math
import os
import re
import shlex
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Final

from slotwise.common.batch_system import (
    SCRIPT_HEAD,
    BatchJob,
    CommandResult,
    JobState,
    SiteFiles,
    Submission,
    attempt,
    emit,
    store,
)
from slotwise.common.secrets import withheld
from slotwise.common.ssh import Refused, digest, fresh_mark
from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import Site
from slotwise.formats.settings.site_options import sbatch_options
from slotwise.model.snapshot import Snapshot
from slotwise.slurm.live import cluster_preamble, snapshot_by
from slotwise.slurm.syntax import ranges

ARRAY_SIZE: Final = 20
"""Backfill looks at no more of one array's tasks in a cycle, unless the site raises bf_max_job_array_resv."""
# All but those that say where the cluster is and who asks.
_CLEAN_ENVIRONMENT: Final = r"""
for name in $(env | sed -nE 's/^((SBATCH|SQUEUE|SCANCEL|SINFO|SLURM)_[A-Za-z0-9_]*)=.*/\1/p'); do
  case $name in SLURM_CLUSTERS|SLURM_CONF|SLURM_CONF_SERVER|SLURM_JWT|SLURM_SACK_*) ;; *) unset "$name";; esac
done
"""
_ANSWER_LOST: Final = re.compile(
    r"^$|timed? ?out|authentication|zero bytes|(send|receive|shutdown) failure|broken pipe"
    r"|connection (reset|closed)|unexpected message|message (send|receive)|insane message|socket",
    re.IGNORECASE,
)
# Not `scancel --state=PENDING`: given one waiting task, that of Slurm 22.05 cancels its whole array.
_CANCEL_QUEUED: Final = """\
waiting=$(squeue --all --noheader --array --states=PENDING --user="$(id -u)" --format=%i) || exit
chosen=$(printf '%s\\n' "$waiting" | grep -Fx "$(printf '%s\\n' {ids})")
[ -z "$chosen" ] || scancel --quiet $chosen"""
_NAMES: Final = "job-names"
_CANCEL_BY_NAME: Final = """\
for name in {names}; do
  scancel --quiet --user="$(id -u)" {option} --name="$name" || exit
done"""
_WRAPPER: Final = """\
export SLOTWISE_PILOT={factory}-$(($1 + ${{SLURM_ARRAY_TASK_ID:-0}})) SLOTWISE_SECRETS="$2"
unset SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID SLURM_ARRAY_TASK_COUNT SLURM_ARRAY_TASK_MAX
unset SLURM_ARRAY_TASK_MIN SLURM_ARRAY_TASK_STEP SLURM_SUBMIT_DIR SLOTWISE_WANTS_REAL_SLURM
shift 2; cd
"""


class SlurmSite:
    """Pilots are submitted as arrays, and known by their job names, which hold their numbers."""

    def __init__(self, files: SiteFiles, site: Site) -> None:
        self._files, self._site, self._options = files, site, sbatch_options(site.options)
        self._prefix = f"slotwise.{files.site}.{files.factory}-"
        self._array_size = ARRAY_SIZE
        # A local site's cluster was settled when its settings were read.
        self._preamble = _CLEAN_ENVIRONMENT + "unset SLURM_CLUSTERS\n" * (not site.ssh)
        self._has_missed = False
        """A cancel has been asked for a pilot that squeue did not list, perhaps wrongly."""

    def submit(self, submission: Submission) -> dict[str, str]:
        try:
            return self._submit(submission, self._array_size)
        except _ArrayRefused as refusal:
            # A limit on submitted jobs also refuses a whole array where some single jobs would pass.
            if "array" in str(refusal).lower():
                self._array_size = 1
            return self._submit(submission, 1)

    def jobs(self) -> list[BatchJob]:
        mark = fresh_mark()
        settings = f"export SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 SQUEUE_FORMAT='{_squeue_format(mark)}'"
        listing = self._ask(settings, 'squeue --all --noheader --states=all --user="$(id -u)"')
        return read_listing(listing, mark, self._prefix, self._files.factory)

    def absent(self, tags: list[str]) -> set[str]:
        """By scontrol, which says so when it has no jobs. An array is taken to be as large as any."""
        shown = self._ask("", "scontrol --all --oneliner show job")
        if not re.search(r"^(JobId=[0-9]|No jobs in the system)", shown, re.MULTILINE):
            return set()
        names = re.findall(rf" JobName={re.escape(self._prefix)}([0-9]{{1,18}})(\+?)", shown)
        present = {int(first) + index for first, more in names for index in range(ARRAY_SIZE if more else 1)}
        return {self._files.tag(number) for number in self._files.numbers(tags) if number not in present}

    def cancel(self, tags: list[str], only_queued: bool = False) -> None:
        # Ids are asked for afresh: one that is remembered may since have been given to another job.
        wanted, listed = set(tags), self.jobs() if tags else []
        if ids := " ".join(job.id for job in listed if job.tag in wanted and not _has_ended(job)):
            self._cancel((_CANCEL_QUEUED if only_queued else "scancel --quiet {ids}").format(ids=ids))
        if missed := wanted - {job.tag for job in listed}:
            self._has_missed = True
            self._cancel_unlisted(self._files.numbers(missed), self._files.numbers(job.tag for job in listed))

    def output(self, tags: list[str]) -> dict[str, str]:
        """A file is named for the first number of its array and the task's index."""
        names = {
            self._files.tag(number): [f"{number - i}+{i}.out" for i in range(min(number + 1, ARRAY_SIZE))]
            for number in self._files.numbers(tags)
        }
        return self._files.collect(names)

    def snapshot(self) -> Snapshot:
        run = self._files.connection.run
        return snapshot_by(
            lambda preamble, commands: run(self._preamble + preamble, commands), self._site.cluster
        )

    def close(self, clean: bool = False) -> list[str]:
        if clean and self._has_missed:
            latest = f"$(tail -n 100 {_NAMES} 2>/dev/null)"
            self._cancel(self._files.visit(_CANCEL_BY_NAME.format(names=latest, option="")))
        return self._files.close(clean)

    def _cancel_unlisted(self, missed: list[int], listed: list[int]) -> None:
        """By name, which an array's tasks share. If squeue shows one of them, it is right about the rest."""
        known = self._ask(
            f"read_names() {self._files.visit(f'[ ! -f {_NAMES} ] || cat {_NAMES}')}", "read_names"
        )
        found = re.finditer(rf"^{re.escape(self._prefix)}([0-9]{{1,18}})\+?$", known, re.MULTILINE)
        names = {int(each[1]): each[0] for each in found}
        firsts = sorted(names)
        unlisted, shown = (
            {firsts[place - 1] for number in numbers if (place := bisect(firsts, number))}
            for numbers in (missed, listed)
        )
        if chosen := [names[first] for first in sorted(unlisted - shown)]:
            self._cancel(_CANCEL_BY_NAME.format(names=" ".join(chosen), option="--state=PENDING"))

    def _cancel(self, script: str) -> None:
        result = CommandResult.read(self._ask(attempt("run_scancel", script), "run_scancel"))
        if result.status and (result.said or result.status > 1):
            raise result.error("scancel")

    def _ask(self, preamble: str, command: str) -> str:
        preamble = self._preamble + cluster_preamble(self._site.cluster) + preamble
        return self._files.connection.ask(preamble, command)[0]

    def _submit(self, submission: Submission, array_size: int) -> dict[str, str]:
        numbers = self._files.numbers(submission.tags)
        groups = [numbers[start : start + array_size] for start in range(0, len(numbers), array_size)]
        result = CommandResult.read(
            self._ask(attempt("run_sbatch", self._script(submission, groups)), "run_sbatch")
        )
        jobs = re.findall(r"^(?:Submitted batch job )?([0-9]+)(?:;\S+)?$", result.said, re.MULTILINE)
        if result.status or len(jobs) != len(groups):
            is_definite = bool(result.status) and not jobs and not _ANSWER_LOST.search(result.said)
            error = result.error("sbatch", is_definite)
            if isinstance(error, Refused) and len(groups[0]) > 1:
                raise _ArrayRefused(error)
            raise error
        return {
            self._files.tag(number): f"{job}_{index}" if len(group) > 1 else job
            for job, group in zip(jobs, groups, strict=True)
            for index, number in enumerate(group)
        }

    def _script(self, submission: Submission, groups: list[list[int]]) -> str:
        secrets, archive = self._files.pack(submission.secrets)
        wrapper = _WRAPPER.format(factory=self._files.factory)
        script = (SCRIPT_HEAD + wrapper + submission.script).encode()
        name = f"pilot-{digest(script)}.sh"
        unpack = f"mkdir -m 700 new.$$ && {emit(archive)} | tar -xmof - -C new.$$ && mv new.$$ {secrets}"
        steps = [
            self._hide_secrets(),
            self._files.enter(),
            f"{{ [ -d {secrets} ] || {{ {unpack}; }}; }}",
            store(name, script),
            "here=$(pwd | sed 's/%/%%/g')",  # Slurm would take it for a pattern
        ]
        common = shlex.join(self._arguments(submission))
        for first, *others in groups:
            job_name = f"{self._prefix}{first}{'+' * bool(others)}"
            array, index = (f" --array=0-{len(others)}", "%a") if others else ("", "0")
            own = f'--job-name={job_name}{array} --output="$here/{first}+{index}.out"'
            steps.append(f"(umask 077; echo {job_name} >> {_NAMES})")
            steps.append(f'sbatch {common} {own} {name} {first} "$PWD/{secrets}"')
        return " &&\n".join(steps)

    def _hide_secrets(self) -> str:
        """A command that keeps sbatch from passing on those in this process's environment."""
        site = self._site
        names = (
            withheld(os.environb, [*site.send_variables, "SLURM_*"])
            if site.is_remote and not site.ssh
            else []
        )
        return " ".join(["unset", *(name.decode() for name in names if re.fullmatch(rb"[A-Za-z_]\w*", name))])

    def _arguments(self, submission: Submission) -> list[str]:
        site, size, options = self._site, submission.size, self._options
        excluded = [options.get("exclude", ""), *self._nodes_of(submission.avoid)]
        values = {
            "partition": site.partition,
            "account": site.account,
            "qos": site.qos,
            "cpus-per-task": size.cpus,
            "time": math.ceil(size.seconds / 60),
            "mem": size.memory
            and not any(name.startswith("mem-per") for name in options)
            and f"{size.memory}M",
            "gres": self._gres(size.gpus),
            "exclude": ",".join(filter(None, excluded)),
        }
        ours = [f"--{name}={value}" for name, value in values.items() if value]
        return [*site.options, "--parsable", "--no-requeue", "--nodes=1", "--ntasks=1", *ours]

    def _gres(self, gpus: int) -> str:
        """Beside those in the options, unless they ask for GPUs in their own way."""
        given = self._options.get("gres", "")
        if not gpus or "gpu" in given or any(name.startswith("gpus") for name in self._options):
            return ""
        return f"{given},gpu:{gpus}".lstrip(",")

    def _nodes_of(self, hosts: frozenset[str]) -> list[str]:
        """sbatch refuses a name that is no node's, and a host may call itself otherwise than Slurm does."""
        found = (self._nodes.get(host) or self._nodes.get(host.partition(".")[0]) for host in hosts)
        return sorted({node for node in found if node})

    @cached_property
    def _nodes(self) -> dict[str, str]:
        """By its own name, and by its host's if it has that host to itself."""
        try:
            listing = self._ask("", "sinfo --all --noheader --Node --format='%N %n'")
        except UnreachableError as error:
            raise Refused(error) from None
        by_host = defaultdict(set)
        for node, host in re.findall(r"^(\S+) (\S+)$", listing, re.MULTILINE):
            by_host[host].add(node)
        alone = {host: min(nodes) for host, nodes in by_host.items() if len(nodes) == 1}
        return alone | {node: node for nodes in by_host.values() for node in nodes}


class _ArrayRefused(Refused):
    """Single jobs may still be accepted."""


# Pilots as squeue lists them. Fields are set apart by a fresh mark, which no job's name can hold.

_FIELDS: Final = "FKTNSerj"
"""The array's or job's id, index, state, node, start, end, reason and name."""
_STATE_NAMES: Final[dict[JobState, str]] = {
    "queued": "PENDING REQUEUED REQUEUE_FED EXPEDITING",
    "held": "REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT",
    "running": "RUNNING CONFIGURING COMPLETING SUSPENDED STOPPED SIGNALING STAGE_OUT RESIZING POWER_UP_NODE",
    "completed": "COMPLETED",
    "failed": "FAILED OUT_OF_MEMORY DEADLINE LAUNCH_FAILED",
    "cancelled": "CANCELLED",
    "timeout": "TIMEOUT",
    "preempted": "PREEMPTED",
    "node lost": "NODE_FAIL BOOT_FAIL RECONFIG_FAIL",
}
_STATES: Final = {word: state for state, words in _STATE_NAMES.items() for word in words.split()}
_NOT_ENDED: Final = ("queued", "held", "running", "unknown")
_INDICES: Final = re.compile(r"[0-9]{1,4}(-[0-9]{1,4}(:[1-9][0-9]?)?)?")


def _squeue_format(mark: str) -> str:
    return "".join(f"{mark}|%{field}" for field in _FIELDS) + f"{mark}."


def _has_ended(job: BatchJob) -> bool:
    return job.state not in _NOT_ENDED


def read_listing(text: str, mark: str, prefix: str, factory: str) -> list[BatchJob]:
    """The jobs named `prefix` and a number. An array's name has the number of its first task, and a +."""
    *records, rest = text.split(f"{mark}.")
    rows = [record.split(f"{mark}|")[1:] for record in records]
    if rest.strip() or any(len(row) != len(_FIELDS) for row in rows):
        raise UnreachableError(f"`squeue` gave an answer that is not a list of jobs: {text.strip()[-200:]!r}")
    ours = re.compile(rf"{re.escape(prefix)}([0-9]{{1,18}})\+?")
    return [
        job for row in rows if (name := ours.fullmatch(row[-1])) for job in _jobs(row, factory, int(name[1]))
    ]


def _jobs(row: list[str], factory: str, first: int) -> Iterator[BatchJob]:
    job, indices, word, host, start, end, reason, name = row
    if not job.isdecimal():
        raise UnreachableError(f"`squeue` gave {job!r} as a job's id")
    if name.endswith("+") and indices == "N/A":
        return  # what is left of an array whose waiting tasks were cancelled; it does not say which
    state = _STATES.get(word, "unknown")
    if state == "queued" and "held" in reason.lower():
        state = "held"
    reason = word if state == "unknown" or word == "OUT_OF_MEMORY" else "" if reason == "None" else reason
    host = "" if state in ("queued", "held") or host == "(null)" else host
    # Slurm also gives times that it only expects, and a start to a job that was cancelled as it waited.
    started, ended = _time(start) if host else None, None if state in _NOT_ENDED else _time(end)
    for index, suffix in _tasks(indices):
        yield BatchJob(f"{factory}-{first + index}", job + suffix, state, host, started, ended, reason)


def _tasks(indices: str) -> Iterator[tuple[int, str]]:
    if indices == "N/A":
        yield 0, ""
        return
    for part in indices.partition("%")[0].strip("[]").split(","):
        if not _INDICES.fullmatch(part):
            raise UnreachableError(f"`squeue` gave {indices!r} as an array's tasks")
        yield from ((index, f"_{index}") for index in ranges(part)[0])


def _time(text: str) -> int | None:
    return int(text) if text.isdecimal() else None
