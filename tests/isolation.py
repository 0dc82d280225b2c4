"""Keeps the tests from the queue, files, cluster, GPUs and settings of whoever runs them."""

import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

# Any other variable is dropped, so one that the product comes to read later is covered too.
KEPT = re.compile(
    r"SLOTWISE_(SEEDS|SHARED|DEBIAN\w+|INTERPRETED|TEST_\w+)|CI|PYTEST_\w+|COVERAGE_\w+|TMPDIR|USER|LOGNAME"
    r"|PYTHON(PATH|HOME|DONTWRITEBYTECODE)|LD_LIBRARY_PATH|CC|CFLAGS|LDFLAGS"
)
HIDDEN = re.compile(
    r"s(acct|acctmgr|alloc|batch|cancel|control|diag|info|prio|queue|run|share)|condor_\w+|(nvidia|rocm|amd)-smi"
)


def isolate(folder):
    """Replaces this process's environment, which its children inherit, with one that leads into `folder`."""
    os.umask(0o022)
    for number, usual in ((signal.SIGHUP, signal.SIG_DFL), (signal.SIGINT, signal.default_int_handler)):
        if signal.getsignal(number) == signal.SIG_IGN:  # under nohup, or in the background of a script
            signal.signal(number, usual)
    folder.chmod(0o755)  # some jobs run as other users
    (home := folder / "home").mkdir()
    environment = {name: value for name, value in os.environ.items() if KEPT.fullmatch(name)}
    environment |= {
        "PATH": os.pathsep.join(_search_path(folder)),
        "HOME": str(home),
        "SLOTWISE_HOME": str(home / "slotwise"),  # or a shared queue in /var/lib/slotwise would be found
        "CONDOR_CONFIG": os.devnull,  # or /etc/condor would be read
        "DASK_ROOT_CONFIG": str(home),  # or /etc/dask would be
        "TZ": "UTC",
        "LANG": "C.UTF-8",
        "TERM": "xterm",
    }
    if paths := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in paths.split(os.pathsep))
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()


def _search_path(folder):
    """A folder that has a hidden program gives way to one with links to its other programs."""
    for number, original in enumerate(dict.fromkeys(Path(each).resolve() for each in os.get_exec_path())):
        with suppress(OSError):
            programs = list(original.iterdir())
            others = [program for program in programs if not HIDDEN.fullmatch(program.name)]
            if others == programs:
                yield str(original)
                continue
            (links := folder / f"bin{number}").mkdir()
            for program in others:
                (links / program.name).symlink_to(program)
            yield str(links)
