"""A runner's process, as `launch` starts it."""

import os
import pwd
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Final

from slotwise.queue.runner.cgroups import claim_cgroup
from slotwise.queue.runner.front import Front
from slotwise.queue.runner.last_words import Testament
from slotwise.queue.runner.sinks import FileSink

_NO_GROUP: Final = 65534


def main(runner: str, output: str, listening: str, last_words: str, user: str = "") -> None:
    with suppress(PermissionError):  # it leads a session already
        os.setsid()
    for descriptor in (listening, last_words):
        os.set_inheritable(int(descriptor), False)
    uid = int(user) if user else None
    cgroup = claim_cgroup(runner, uid)
    if uid is not None:
        _become(uid)
    listener = socket.socket(fileno=int(listening))
    sink = FileSink(Path(output), is_shared=uid is not None)
    Front(runner, listener, Testament(int(last_words)), sink, cgroup).serve()


def _become(uid: int) -> None:
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        os.setgroups([])
        os.setgid(_NO_GROUP)
    else:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
    os.setuid(uid)


if __name__ == "__main__":
    main(*sys.argv[1:])
