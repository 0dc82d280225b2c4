"""The options of sbatch: those that it honours, ignores and refuses, and the values of one call."""

import os
from collections.abc import Iterable
from typing import Final

from slotwise.common.getopt import Given
from slotwise.errors import InputError

BAD_OPTION: Final = 255
"""Slurm's exit code for most options that it cannot read."""
A_YEAR: Final = 365 * 86_400
"""What Slurm itself plans with for a job without a limit."""

HONOURED: Final = """
    account|A: begin|b: chdir|D: comment: cpus-per-gpu: cpus-per-task|c: dependency|d: error|e: exclude|x:
    exclusive:: export: gpus|G: gpus-per-node: gpus-per-socket: gpus-per-task: gres: help|h hold|H input|i:
    job-name|J: licenses|L: mem: mem-per-cpu: mem-per-gpu: mincpus: nice:: nodelist|w: nodes|N: ntasks|n:
    ntasks-per-gpu: ntasks-per-node|tasks-per-node: open-mode: output|o: overcommit|O partition|p: priority:
    propagate:: qos|q: quiet|Q signal: test-only time|t: tres-per-task: usage version|V wckey:
    gpu-bind: tres-bind:"""
NOTED: Final = {
    "clusters|cluster|M:": "the job runs on this queue",
    "constraint|C:": "the queue's machine is taken to have those features",
    "mail-type:": "the queue sends no mail; `slotwise update ID --on-end COMMAND` runs a command at the end",
    "reservation:": "the queue has no named reservations",
}
"""They get a notice."""
IGNORED: Final = """
    acctg-freq: cluster-constraint: contiguous core-spec|S: cores-per-socket: cpu-freq: delay-boot: extra:
    distribution|m: extra-node-info|B: gpu-freq: gres-flags: hint: mail-user: mcs-label: mem-bind: network:
    no-kill|k:: ntasks-per-core: ntasks-per-socket: oom-kill-step:: oversubscribe|s power: prefer: profile:
    resv-ports:: segment: sockets-per-node: spread-job stepmgr switches: thread-spec: threads-per-core:
    time-min: tmp: use-min-nodes verbose|v"""
"""They choose among nodes, place processes on cores or tune the controller, and so change no result here."""
REFUSED: Final = {
    "bb:": "it has no burst buffers",
    "bbf:": "it has no burst buffers",
    "container:": "it starts no containers; start one in the script",
    "container-id:": "it starts no containers; start one in the script",
    "container-image:": "it starts no containers; start one in the script",
    "deadline:": "it removes no job for being late",
    "gid:": "a job runs as its submitter",
    "nodefile|F:": "a job runs on one machine",
    "reboot": "it reboots no machine",
    "uid:": "a job runs as its submitter",
}
OF_ANY_JOB: Final = " ".join([HONOURED, *NOTED, IGNORED, *REFUSED])
"""What sbatch and srun have in common."""
OF_SBATCH: Final = f"""{OF_ANY_JOB}
    array|a: batch: export-file: get-user-env:: ignore-pbs kill-on-invalid-dep: no-requeue parsable requeue
    wait|W wait-all-nodes: wrap:"""

_VARIABLES: Final = """
    account array=ARRAY_INX bb=BURST_BUFFER clusters constraint container cpus-per-gpu error exclusive export
    get-user-env gpu-bind gpus gpus-per-node gpus-per-task gres ignore-pbs input job-name mem=MEM_PER_NODE
    mem-per-cpu mem-per-gpu no-requeue open-mode output overcommit partition qos requeue reservation signal
    time=TIMELIMIT tres-bind tres-per-task wait wckey"""
"""The options that SBATCH_NAME sets, with that name if it is not the option's."""
_KILOBYTES: Final = {"": 1024} | {
    unit + suffix: 1024**power for power, unit in enumerate("KMGT") for suffix in ("", "B")
}
_SECONDS: Final = {
    "": (60,),
    ":": (60, 1),
    "::": (3600, 60, 1),
    "-": (86_400, 3600),
    "-:": (86_400, 3600, 60),
    "-::": (86_400, 3600, 60, 1),
}
"""By the signs between the parts of a time limit, what each part counts."""
_RIVALS: Final = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("gpu-bind", "tres-bind"),
)


class OptionError(InputError):
    """An option that cannot be used, and Slurm's exit code for it."""

    def __init__(self, problem: str, code: int = 1) -> None:
        super().__init__(problem)
        self.code: Final = code


def cannot_honour(what: str, why: str) -> OptionError:
    return OptionError(f"Slotwise's queue cannot honour {what}: {why}")


class Options(dict[str, str]):
    """The last value of each option that was given."""

    @classmethod
    def of(cls, *sources: Iterable[Given]) -> "Options":
        """A later source overrides an earlier one, also with another way to ask for the same."""
        options = cls()
        for source in sources:
            given: dict[str, str] = {}
            for name, value in source:
                given.pop({"requeue": "no-requeue", "no-requeue": "requeue"}.get(name, name), None)
                given[name] = value
            for rivals in (*_RIVALS, ("requeue", "no-requeue")):
                if len(named := [name for name in rivals if name in given]) > 1:
                    raise OptionError(f"--{' and --'.join(named)} are mutually exclusive.")
                for name in rivals if named else ():
                    options.pop(name, None)
            options.update(given)
        return options

    def named_in(self, table: dict[str, str]) -> list[tuple[str, str]]:
        """Those of a table with reasons that were given, each with its reason."""
        reasons = {entry.rstrip(":").partition("|")[0]: why for entry, why in table.items()}
        return [(name, why) for name, why in reasons.items() if name in self]

    def refuse(self, table: dict[str, str]) -> None:
        for name, why in self.named_in(table):
            raise cannot_honour(f"--{name}", why)

    def invalid(self, name: str) -> OptionError:
        return OptionError(f"Invalid --{name} specification", BAD_OPTION)

    def number(self, name: str, least: int = 1) -> int:
        """0 if it was not given."""
        if (text := self.get(name)) is None:
            return 0
        digits = text.strip().removeprefix("-" if least < 0 else "+")
        if not (digits.isdecimal() and len(digits) < 11 and least <= int(text) < 1 << 31):
            raise OptionError(f'Invalid numeric value "{text}" for --{name}.')
        return int(text)

    def megabytes(self, name: str) -> int | None:
        """Unlike Slurm's files, its options take no fractions."""
        if (text := self.get(name)) is None:
            return None
        digits = text.upper().removesuffix("B").rstrip("KMGT")
        unit = text[len(digits) :].upper()
        if not (digits.isdecimal() and len(digits) < 13 and unit in _KILOBYTES):
            raise self.invalid(name)
        return -(-int(digits) * _KILOBYTES[unit] // 1024)

    def limit(self) -> int | None:
        """Seconds, rounded up to whole minutes as Slurm does. 0 is unlimited."""
        if (text := self.get("time")) is None:
            return None
        if text.lower() in ("-1", "infinite", "unlimited"):
            return 0
        # `slurm.syntax` reads the same, but to load it would take half as long as all the rest of sbatch.
        parts = text.replace("-", ":").split(":")
        units = _SECONDS.get("".join(each for each in text if not each.isdecimal()), ())
        if not (units and all(0 < len(part) < 10 for part in parts)):
            raise self.invalid("time")
        return -(-sum(int(part) * unit for part, unit in zip(parts, units, strict=True)) // 60) * 60


def from_variables() -> list[Given]:
    """What the SBATCH_* variables say. One for a flag is off if it is `no` or 0."""
    given = []
    for name, _, spelt in (entry.partition("=") for entry in _VARIABLES.split()):
        value = os.environ.get(f"SBATCH_{spelt or name.upper().replace('-', '_')}")
        is_flag = name in ("exclusive", "ignore-pbs", "no-requeue", "overcommit", "requeue", "wait")
        if value is not None and (value.lower() not in ("no", "0") if is_flag else value):
            given.append((name, "" if is_flag and not value.startswith(("user", "mcs")) else value))
    return given
