"""What a request must be before the server acts on it. Any client may have made it."""

from itertools import chain, pairwise
from typing import Final

from slotwise.errors import InputError
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, MEMORY
from slotwise.queue.requests import LINES_PER_CHUNK, MOST_TASKS, Submit
from slotwise.queue.task_ids import Span, count_tasks

LARGEST_TASK_ID: Final = (1 << 53) - 1
LONGEST_LIMIT: Final = 100 * 365 * 86_400
LONGEST_NAME: Final = 1000
LARGEST_PROGRAM: Final = 8 << 20
"""Bytes of command and environment. Linux passes a quarter of this by default."""
MOST_RETRIES: Final = 1000


def check_submit(request: Submit) -> None:
    spec = request.spec
    if bool(spec.command) + bool(request.lines) + spec.reserve != 1:
        raise InputError("a job needs a command")
    if spec.at_most_once and spec.retries:
        raise InputError("a job that runs at most once cannot have retries")
    _check_amounts(request)
    _check_text(request)
    check_spans(spec.array)
    if any(later[0] <= earlier[1] for earlier, later in pairwise(spec.array)):
        raise InputError("an array's ranges must rise, and not overlap")
    if (tasks := count_tasks(spec.array)) > MOST_TASKS:
        raise InputError(f"an array may have {MOST_TASKS:,} tasks at most, not {tasks:,}")
    full, rest = divmod(tasks, LINES_PER_CHUNK)
    sizes = [chunk.count(b"\n") + 1 for chunk in request.lines]
    if sizes and sizes != [LINES_PER_CHUNK] * full + [rest] * bool(rest):
        raise InputError("a job needs one line for each of its tasks")


def check_spans(spans: list[Span]) -> None:
    if not all(0 <= first <= last <= LARGEST_TASK_ID and step > 0 for first, last, step in spans):
        raise InputError(f"task ids must rise, from 0 to {LARGEST_TASK_ID:,}")


def _check_amounts(request: Submit) -> None:
    spec = request.spec
    if named := {CPUS, MEMORY, GPUS} & spec.resources.keys():
        raise InputError(f"ask for {min(named)} with --{min(named)}")
    for name, amount, least, most in (
        ("cpus", spec.cpus, 1, LARGEST_AMOUNT),
        ("memory", spec.memory, 0, LARGEST_AMOUNT),
        ("gpus", spec.gpus, 0, LARGEST_AMOUNT),
        *((name, amount, 0, LARGEST_AMOUNT) for name, amount in spec.resources.items()),
        ("the time limit in seconds", 1 if spec.limit is None else spec.limit, 1, LONGEST_LIMIT),
        ("the most tasks at a time", spec.max_running, 0, LARGEST_AMOUNT),
        ("retries", spec.retries, 0, MOST_RETRIES),
        ("the umask", spec.umask, 0, 0o777),
    ):
        if not least <= amount <= most:
            raise InputError(f"{name} must be from {least} to {most:,}, not {amount:,}")


def _check_text(request: Submit) -> None:
    spec, environment = request.spec, request.environment
    if (
        max(map(len, (request.token, spec.name, spec.account, spec.job_class, *spec.resources)))
        > LONGEST_NAME
    ):
        raise InputError(f"a name may have {LONGEST_NAME:,} characters at most")
    program = [spec.directory, spec.file, *spec.command, *environment, *environment.values()]
    if sum(map(len, program)) > LARGEST_PROGRAM:
        raise InputError(f"a command and its environment may take {LARGEST_PROGRAM >> 20} MB at most")
    if any(b"\0" in text for text in chain(program, request.lines)):
        raise InputError("a command, its folder and its environment cannot have a NUL character")
    if any(not name or b"=" in name for name in environment):
        raise InputError("the name of an environment variable cannot be empty or have an = in it")
    if spec.command[:1] == [b""] or not spec.directory.startswith(b"/"):
        raise InputError("a job needs a program, and an absolute path for its folder")
