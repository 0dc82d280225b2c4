"""condor.conf, the settings of the GLUE provider. Those of a queue may also come in a schedd's ad.

## condor.conf

The file is parsed and never run. Quotes, arrays, comments, `export`, `$NAME` and `${NAME:-DEFAULT}` work as
in bash, and a command is an error. It may have {formats.shell.LONGEST:bytes}, and a static file
{formats.ldif_entries.LONGEST:bytes}.

- `deployment` is `queue_to_schedd`, where each schedd is a queue, or `queue_to_jobattribute`, where the job
  attribute `queue_attribute` names the queue.
- `outputformat` is `glue1`, `glue2` or `both`.
- {_GLUE1}, {_GLUE2} are the static files. A relative path is in the working folder, or else beside this file.
- `condor_host` is the collector. The default is the one in HTCondor's configuration.
- `queues` lists the queues of a complete tree, where an attribute names them.
- `vo_attribute` is a job attribute that names the VO.
- `query_timeout` is the seconds that each daemon has to answer, which is 20 by default.
- `CONDOR_CONFIG` and `_CONDOR_*` are passed to the bindings. `condor_path` is not needed.

A queue has the settings {GLUE_SETTINGS}. A schedd advertises them through `SCHEDD_ATTRS`, or the file has
them as `QUEUE_NAME` or `QUEUE__NAME`, and the schedd's value wins. Times are minutes, and memory is MB.
`GlueStatus` is one of {STATES}, and a schedd that advertises anything else is Closed.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from slotwise.common.files import StrPath, read_text
from slotwise.errors import InputError
from slotwise.formats.shell import LONGEST, Variable, parse_variables
from slotwise.htcondor.ads import GLUE_SETTINGS, GLUE_SIZES, GLUE_STATUS, GLUE_TIMES

STATES: Final = ("Production", "Queueing", "Draining", "Closed")

_GLUE1: Final = ("glue1_ldif_file",)
_GLUE2: Final = ("glue2_static_file_computing_manager", "glue2_static_file_computing_share")
_FORMATS: Final = {"glue1": _GLUE1, "glue2": _GLUE2, "both": (*_GLUE1, *_GLUE2)}
_BY_ATTRIBUTE: Final = "queue_to_jobattribute"
_SETTINGS: Final = {name.lower(): name for name in GLUE_SETTINGS}


@dataclass(frozen=True)
class ProviderConfig:
    """What a condor.conf says, or the defaults without one."""

    static_files: tuple[Path, ...] = ()
    formats: tuple[str, ...] = ("glue2",)
    collector: str = ""
    queue_attribute: str = ""
    """Empty where each schedd is a queue."""
    vo_attribute: str = ""
    timeout: int = 20
    environment: dict[str, str] = field(default_factory=dict)
    queues: tuple[str, ...] = ()
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    """By the start of their variables' names."""

    def settings_of(self, queue: str, others: Collection[str]) -> dict[str, str]:
        """Bash has `long_mem_` for the queue `long-mem` too, unless another queue has that very name."""
        found: dict[str, str] = {}
        for name in (queue.partition("@")[0], queue):
            plain = re.sub(r"[^A-Za-z0-9]", "_", name)
            for prefix in (name,) if plain in others else (plain, name):
                found |= self.settings.get(prefix, {}) | self.settings.get(f"{prefix}_", {})
        return found


def read_provider_config(path: StrPath, needs_static: bool) -> ProviderConfig:
    file = _ConfigFile(Path(path))
    static = needs_static or any(map(file.text, _FORMATS["both"]))
    output = file.choice("outputformat", _FORMATS, "" if static else "glue2")
    deployment = file.choice("deployment", ("queue_to_schedd", _BY_ATTRIBUTE), "" if needs_static else "-")
    static = static or output != "glue2"
    return ProviderConfig(
        tuple(dict.fromkeys(map(file.static_file, _FORMATS[output]))) if static else (),
        ("glue1", "glue2") if output == "both" else (output,),
        file.text("condor_host"),
        file.attribute("queue_attribute", required=True) if deployment == _BY_ATTRIBUTE else "",
        file.attribute("vo_attribute", required=False),
        file.timeout(),
        {name: file.text(name) for name in file.variables if re.match("_?CONDOR_|_condor_", name)},
        file.queues(),
        file.queue_settings(),
    )


def parse_state(text: str) -> str:
    if (state := text.strip().capitalize()) not in STATES:
        raise ValueError(f"{GLUE_STATUS} is {text!r}, but must be one of {', '.join(STATES)}")
    return state


def parse_limit(name: str, text: str) -> int:
    """Times come back in seconds."""
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", text.strip()):
        unit = " of minutes" if name in GLUE_TIMES else " of MB" if name in GLUE_SIZES else ""
        raise ValueError(f"{name} is {text!r}, but must be a number{unit}")
    return int(float(text) * (60 if name in GLUE_TIMES else 1))


class _ConfigFile:
    """The variables of a condor.conf. Each is checked as it is read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.variables: dict[str, Variable] = parse_variables(read_text(path, LONGEST), str(path))

    def text(self, name: str) -> str:
        return self.variables[name].text if name in self.variables else ""

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        value = self.text(name).lower()
        if value not in choices and (value or not default):
            raise self._error(name, f"must be {' or '.join(choices)}")
        return value or default

    def attribute(self, name: str, required: bool) -> str:
        if (required or self.text(name)) and not re.fullmatch(r"[A-Za-z_]\w*", self.text(name), re.ASCII):
            raise self._error(name, "must be the name of a job attribute")
        return self.text(name)

    def queues(self) -> tuple[str, ...]:
        if re.search("[(),]", self.text("queues")):
            raise self._error("queues", "must be names with spaces between them, as in (short long)")
        return tuple(self.text("queues").split())

    def timeout(self) -> int:
        text = self.text("query_timeout") or str(ProviderConfig.timeout)
        if not re.fullmatch("[1-9][0-9]{0,4}", text):
            raise self._error("query_timeout", "must be from 1 to 99999 seconds")
        return int(text)

    def static_file(self, name: str) -> Path:
        """A relative one is in the working directory, as for bash, or else beside this file."""
        if not self.text(name):
            raise self._error(name, "must name a static LDIF file")
        path = Path(self.text(name))
        beside = self._path.parent / path
        return beside if beside.exists() and not path.exists() else path

    def queue_settings(self) -> dict[str, dict[str, str]]:
        settings: dict[str, dict[str, str]] = {}
        for name, variable in self.variables.items():
            prefix, _, suffix = name.rpartition("_")
            if (setting := _SETTINGS.get(suffix.lower())) and variable.text:
                try:
                    if setting == GLUE_STATUS:
                        parse_state(variable.text)
                    else:
                        parse_limit(setting, variable.text)
                except ValueError as error:
                    raise InputError(str(error), self._path, variable.line) from None
                settings.setdefault(prefix, {})[setting] = variable.text
        return settings

    def _error(self, name: str, rule: str) -> InputError:
        if name not in self.variables:
            return InputError(f"{name} is not set, and {rule}", self._path)
        return InputError(f"{name} is {self.text(name)!r}, but {rule}", self._path, self.variables[name].line)
