"""`slotwise.Executor`: short functions on this machine's cpus, beside submitit's local executor.

Each gets the same distinct calls of a function of `__main__`, runs each call in a process of its own, and is
timed from its first submission to its last result. submitit pauses 0.2 s after each submission, so its part
takes seven minutes. The cpu time of each call is the comparison that leaves this out.
"""

import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from bench.measure import SLOTWISE, in_namespaces, report, run

CALLS, ROUNDS = 1000, 3


def functions(scratch):
    in_namespaces("bench.functions", scratch)


def square(number):
    return number * number


def by_submit(executor, numbers):
    return [future.result() for future in [executor.submit(square, number) for number in numbers]]


def by_map(executor, numbers):
    return list(executor.map(square, numbers))


def by_map_array(executor, numbers):
    return [job.result() for job in executor.map_array(square, numbers)]


def measure(scratch, calls):
    import slotwise

    os.chdir(scratch)
    os.environ["SLOTWISE_HOME"] = str(scratch / "home")
    run([SLOTWISE, "server", "start"])
    for case, ours, theirs in (("submit", by_submit, by_submit), ("map", by_map, by_map_array)):
        seconds, cpu = sorted(_timed(ours, slotwise.Executor(), calls) for _ in range(ROUNDS))[1]
        report(f"Executor, {calls:,} functions by {case}", calls / seconds, "a second", _each(cpu, calls))
        if find_spec("submitit"):
            import submitit

            peer, cpu = _timed(theirs, submitit.LocalExecutor(scratch / case), calls)
            report("  submitit's local executor", calls / peer, "a second", _each(cpu, calls))
            report("  Executor against submitit", peer / seconds, "x", at_least=10)
    run([SLOTWISE, "server", "stop"])


def _timed(way, executor, calls):
    began, used = time.perf_counter(), _cpu_seconds()
    assert way(executor, range(calls)) == list(map(square, range(calls)))
    return time.perf_counter() - began, _cpu_seconds() - used


def _each(cpu_seconds, calls):
    return f"{1000 * cpu_seconds / calls:.1f} ms of cpu each"


def _cpu_seconds():
    """Of all processes in this namespace, with the children that they have reaped."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            ticks += sum(map(int, path.read_text().rpartition(")")[2].split()[11:15]))
        except OSError:
            continue
    return ticks / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    measure(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else CALLS)
