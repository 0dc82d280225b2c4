"""What squeue, sacct, sinfo, scancel and scontrol do alike with their options."""

import os
import sys
import textwrap
import time
from collections.abc import Callable
from typing import Final

from slotwise.common.getopt import getopt
from slotwise.common.hostlist import expand_hosts
from slotwise.errors import InputError
from slotwise.queue.messages import CLUSTER
from slotwise.slurm.syntax import count, items
from slotwise.slurm_cli import show_version
from slotwise.slurm_cli.fields import account, partition, qos
from slotwise.slurm_cli.listing import Record, uid_of

UNKNOWN_JOB: Final = "slurm_load_jobs error: Invalid job id specified"
_OF_ALL: Final = "clusters|cluster|M: help usage version|V"
_NO_JSON: Final = "use --json with slotwise status"
_REFUSED: Final = {"json::": _NO_JSON, "yaml::": _NO_JSON}
_FILTERS: Final[dict[str, Callable[[Record], str]]] = {
    "account": account,
    "partition": partition,
    "qos": qos,
    "nodelist": lambda record: record.attempt.node,
    "reservation": lambda record: record.told("reservation"),
    "wckey": lambda record: record.told("wckey"),
}


class Options:
    """A command's options, each with its last value, and its other words."""

    def __init__(self, command: str, arguments: list[str], table: str, refused: dict[str, str]) -> None:
        """`refused` has more entries for the table, each with why it cannot be honoured."""
        refused = _REFUSED | refused
        self._command, self._table = command, table
        self.given, self.words = getopt(arguments, " ".join([table, _OF_ALL, *refused]))
        self.last: Final = dict(self.given)
        for entry, why in refused.items():
            if (name := entry.rstrip(":").partition("|")[0]) in self:
                raise InputError(f"Slotwise's queue cannot honour --{name}: {why}")
        for cluster in set(self.listed("clusters")) - {"all", CLUSTER}:
            raise InputError(f"No cluster '{cluster}' known by database.")

    def __contains__(self, name: str) -> bool:
        return name in self.last

    def add_defaults(self, **variables: str) -> None:
        """By option, the end of the name of the variable that it takes if it is not given."""
        for name, variable in variables.items():
            if name not in self and (value := os.environ.get(f"{self._command.upper()}_{variable}")):
                self.last[name] = value
                self.given.append((name, value))

    def listed(self, name: str) -> list[str]:
        """The items of each of its values."""
        return [item for given, value in self.given if given == name for item in items(value)]

    def uids(self, problem: str) -> list[int]:
        """Those of `--user` and `--me`. `problem` comes before a name that no user has."""
        uids = {name: uid_of(name) for name in self.listed("user")}
        for name in (name for name, uid in uids.items() if uid is None):
            raise InputError(f"{problem} {name}")
        return [os.getuid()] if "me" in self else [uid for uid in uids.values() if uid is not None]

    def hosts(self) -> list[str]:
        return host_names(self.last.get("nodelist", ""))

    def filter(self) -> Callable[[Record], bool]:
        """For those options that ask a field for one of some values."""
        wanted = {name: set(self.listed(name)) for name in _FILTERS if name in self}
        if "nodelist" in self:
            wanted["nodelist"] = set(self.hosts())
        tests = [(_FILTERS[name], values) for name, values in wanted.items()]
        return lambda record: all(not values.isdisjoint(value(record).split(",")) for value, values in tests)

    def answers_for_itself(self, more_help: str = "") -> bool:
        """Prints the help or the version, if one is asked for."""
        if "help" in self or "usage" in self:
            print(f"Usage: {self._command} [OPTIONS]", more_help, sep="\n" if more_help else "")
            print(textwrap.fill(" ".join(map(_spelling, self._table.split())), 100, break_on_hyphens=False))
            print("These are as in Slurm, and work on Slotwise's queue. See reference/slurm-commands.md.")
        elif "version" in self:
            show_version()
        return not self.last.keys().isdisjoint(("help", "usage", "version"))

    def refuse_words(self) -> None:
        if self.words:
            raise InputError(f"Unrecognized option: {self.words[0]}")


def host_names(listed: str) -> list[str]:
    try:
        return expand_hosts(listed)
    except ValueError as error:
        raise InputError(f"Invalid hostlist: {listed}: {error}") from None


def complain(*lines: str) -> int:
    """For those of Slurm's errors that do not begin with the command's name. Gives the exit code."""
    sys.stdout.flush()
    print(*lines, sep="\n", file=sys.stderr)
    return 1


def _spelling(entry: str) -> str:
    names = entry.rstrip(":").split("|")
    letters = [f"-{name}|" for name in names if len(name) == 1]
    return f"[{''.join(letters[:1])}--{names[0]}{'=...' * entry.endswith(':')}]"


def repeatedly(options: Options, show: Callable[[], int]) -> int:
    """Once, or as often as `--iterate` says."""
    if "iterate" not in options:
        return show()
    if not (seconds := count(options.last["iterate"])):
        raise InputError(f"--iterate={options.last['iterate']}")
    while not (code := show()):
        print(flush=True)
        time.sleep(min(seconds, 1 << 30))
    return code
