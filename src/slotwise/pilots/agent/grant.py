"""What the site has given this pilot: a node, a share of it, and time."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.pilots.agent.brief import Brief, margin
from slotwise.pilots.agent.gpus import Gpus, granted_gpus
from slotwise.pilots.agent.lease import clock
from slotwise.queue.machine import detect
from slotwise.queue.runner import processes


class Grant(NamedTuple):
    host: str
    resources: dict[str, int]
    gpus: Gpus
    end: float
    """When the pilot ends its tasks, by the lease's clock."""


def find_grant(brief: Brief, environment: Mapping[str, str]) -> Grant:
    ad = _machine_ad(environment)
    host = ad.get("Machine") or environment.get("SLURMD_NODENAME") or os.uname().nodename
    machine = detect({"CUDA_VISIBLE_DEVICES": ""})
    memory = brief.memory or _stated_memory(brief, ad, environment) or min(machine.memory, _share(brief))
    gpus = granted_gpus(brief.gpus, environment)
    resources = {CPUS: brief.cpus, MEMORY: memory} | ({GPUS: len(gpus.ids)} if gpus.ids else {})
    end = _walltime_end(brief, environment) - margin(brief.seconds)
    return Grant(host, resources, gpus, end)


def _machine_ad(environment: Mapping[str, str]) -> dict[str, str]:
    """The attributes of HTCondor's slot that are plain numbers or strings."""
    with suppress(KeyError, OSError):
        text = Path(environment["_CONDOR_MACHINE_AD"]).read_text(errors="replace")
        return dict(re.findall(r'^(\w+) = "?([\w.-]+)"?$', text, re.MULTILINE))
    return {}


def _stated_memory(brief: Brief, ad: dict[str, str], environment: Mapping[str, str]) -> int:
    for_each_cpu = _number(environment, "SLURM_MEM_PER_CPU")
    return _number(ad, "Memory") or _number(environment, "SLURM_MEM_PER_NODE") or for_each_cpu * brief.cpus


def _share(brief: Brief) -> int:
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return whole * brief.cpus // (os.cpu_count() or 1)


def _walltime_end(brief: Brief, environment: Mapping[str, str]) -> float:
    """This process began as the job's script, so its age includes the site's set-up."""
    if stated := _number(environment, "SLURM_JOB_END_TIME"):
        return clock() + stated - time.time()
    own = processes.look_up(os.getpid())
    return (min(own.born / processes.TICKS_PER_SECOND, clock()) if own else clock()) + brief.seconds


def _number(values: Mapping[str, str], name: str) -> int:
    return int(text) if (text := values.get(name, "")).isdecimal() else 0
