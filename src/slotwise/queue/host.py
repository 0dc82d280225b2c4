"""This machine, for the readers of cluster files."""

import os
import socket

from slotwise.common.system import Host, physical_memory


def this_host() -> Host:
    name = socket.gethostname().partition(".")[0] or "localhost"
    if not hasattr(os, "sched_getaffinity"):  # not Linux, so a file is only being replayed
        return Host(name, os.cpu_count() or 1, physical_memory() or 0)
    from slotwise.queue.machine import detect  # most cluster files never ask

    machine = detect()
    return Host(name, machine.cpus, machine.memory, tuple(machine.gpus), tuple(machine.notices))
