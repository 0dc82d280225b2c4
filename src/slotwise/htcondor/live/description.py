"""The submit description of a batch of pilots. File names are relative to the site's private folder."""

import json
import math
import re
from html import escape
from typing import Final

from slotwise.common.batch_system import Size, Submission
from slotwise.formats.settings.pilots import Site
from slotwise.formats.settings.site_options import submit_options

NUMBER: Final = "$(slotwise_number)"
WALLTIME_NOTE: Final = "Slotwise pilot of seconds:"
_NEVER_STARTED: Final = "(MY.NumJobStarts ?: 0) == 0"
_FITS: Final = "TARGET.Cpus >= RequestCpus && TARGET.Memory >= RequestMemory"


def describe(site: Site, submission: Submission, script: str, secrets: str, own: dict[str, str]) -> str:
    """Without its queue statement. Only the values in `own` may hold macros."""
    size, options = submission.size, submit_options(site.options)
    requirements = _requirements(submission.avoid, options.pop("requirements", ""))
    universe = _grid(site, size, requirements) if site.grid_resource else _vanilla(site, requirements)
    inputs = ", ".join(filter(None, [secrets, options.pop("transfer_input_files", "")]))
    settings = {
        "request_cpus": size.cpus,
        "request_memory": size.memory or "",
        "request_gpus": size.gpus or "",
        "notification": "never",
        "executable": script,
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_input_files": inputs,
        "transfer_output_files": '""',
        # A grid job that was too short to be seen running stays idle while its output is fetched.
        "periodic_remove": _overdue(size) if site.grid_resource else _removal(size),
        "submit_event_notes": f"{WALLTIME_NOTE} {size.seconds}",
    }
    lines = [
        f"{name} = {_literal(str(value))}" for name, value in (settings | universe | options).items() if value
    ]
    return "\n".join([*lines, *(f"{name} = {value}" for name, value in own.items()), ""])


def _literal(value: str) -> str:
    return " ".join(value.splitlines()).rstrip("\\ ").replace("$", "$(DOLLAR)")


def _removal(size: Size) -> str:
    """Past its walltime, or back in the queue after an eviction."""
    return f"({_overdue(size)}) || (JobStatus == 1 && !({_NEVER_STARTED}))"


def _overdue(size: Size) -> str:
    age = "time() - (JobCurrentStartExecutingDate ?: EnteredCurrentStatus)"
    return f"JobStatus == 2 && {age} > {size.seconds}"


def _requirements(avoid: frozenset[str], given: str) -> str:
    hosts = sorted(host for host in avoid if re.fullmatch(r"[\w.-]+", host, re.ASCII))
    elsewhere = [f'substr(strcat(TARGET.Machine, "."), 0, {len(host) + 1}) != "{host}."' for host in hosts]
    return " && ".join(f"({each})" for each in (_NEVER_STARTED, given, *elsewhere) if each)


def _vanilla(site: Site, requirements: str) -> dict[str, object]:
    return {
        "universe": "vanilla",
        "requirements": requirements,
        "accounting_group": site.account,
        "stream_output": "true",  # or that of a pilot that is removed would be lost
    }


def _grid(site: Site, size: Size, requirements: str) -> dict[str, object]:
    settings: dict[str, object] = {"universe": "grid", "grid_resource": site.grid_resource}
    kind = site.grid_resource.split()[0].lower()
    if kind == "arc":
        return settings | {"arc_resources": _arc_resources(site, size)}
    settings |= {"batch_queue": site.partition, "batch_project": site.account, "batch_runtime": size.seconds}
    if kind != "condor":
        return settings | {"+NodeNumber": size.cpus, "+SMPGranularity": size.cpus}
    gpus = " && TARGET.GPUs >= RequestGPUs" if size.gpus else ""
    return settings | {
        "+remote_JobUniverse": 5,
        "+remote_Requirements": f"{requirements} && {_FITS}{gpus}",
        "+remote_PeriodicRemove": _removal(size),
        "+remote_ShouldTransferFiles": '"YES"',
        "+remote_WhenToTransferOutput": '"ON_EXIT"',
        # What the job router of an HTCondor-CE reads.
        "+xcount": size.cpus,
        "+maxMemory": size.memory,
        "+maxWallTime": math.ceil(size.seconds / 60),
        "+remote_queue": site.partition and json.dumps(site.partition, ensure_ascii=False),
    }


def _arc_resources(site: Site, size: Size) -> str:
    """In ARC's job description language, where memory is in bytes for each slot. HTCondor adds the slots."""
    elements = {
        "QueueName": escape(site.partition),
        "WallTime": size.seconds,
        "IndividualPhysicalMemory": size.memory * 2**20 // size.cpus,
    }
    return "".join(f"<{name}>{value}</{name}>" for name, value in elements.items() if value)
