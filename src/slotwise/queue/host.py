"""This machine, for the readers of cluster files."""

import os

from slotwise.formats.host import Host


def this_host() -> Host:
    from slotwise.queue.machine import detect  # most cluster files never ask

    machine = detect()
    name = os.uname().nodename.partition(".")[0] or "localhost"
    return Host(name, machine.cpus, machine.memory, tuple(machine.gpus), tuple(machine.notices))
