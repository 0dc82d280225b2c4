"""What every job takes from the process that submits it."""

import os

from msgspec.structs import replace

from slotwise.errors import InputError
from slotwise.queue.requests import Spec, Submit, View
from slotwise.queue.rlimits import Limits


def callers_request(spec: Spec, environment: dict[bytes, bytes], states_gpus: bool) -> Submit:
    """With the caller's umask, limits and view of the machine."""
    spec = replace(spec, umask=umask(), limits=Limits.own().encode())
    return Submit(os.urandom(16).hex(), spec, environment, states_gpus=states_gpus, view=View.own())


def current_directory() -> bytes:
    try:
        return os.getcwdb()  # noqa: PTH109
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None


def umask() -> int:
    """`os.umask` reads it only by changing it, which other threads would see."""
    with open("/proc/self/status", "rb") as status:  # noqa: PTH123 - pathlib is slow to import
        return int(status.read().partition(b"\nUmask:")[2].split()[0], 8)
