"""Turns what a caller asks for into the request that submits it, with the caller's surroundings."""

import io
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from operator import index
from os import PathLike
from pathlib import Path
from typing import BinaryIO, TypedDict, cast

from msgspec.structs import replace

from slotwise.common.arguments import LARGEST_ID, as_ranges, number, parse_ranges, parsed
from slotwise.common.quantities import parse_duration, parse_size, resource_name
from slotwise.errors import InputError
from slotwise.model.resources import LARGEST_AMOUNT, LATEST_TIME, SIZES
from slotwise.queue.commands.link import Ids, Link, as_spans
from slotwise.queue.requests import LINES_PER_CHUNK, MOST_TASKS, Span, Spec, Submit, View
from slotwise.queue.rlimits import Limits

Word = str | bytes | PathLike[str]
Command = Word | Sequence[Word | int | float]
Duration = str | float | timedelta
Array = str | Iterable[int]
Lines = str | PathLike[str] | BinaryIO | Iterable[str]


class Options(TypedDict, total=False):
    """What any job may ask for. Each means what the flag of the same name does; resources are per task."""

    cpus: int
    memory: int | str | None
    """MB, or a size such as "4G"."""
    gpus: int | None
    resources: Mapping[str, int | str]
    time: Duration | None
    job_class: str | None
    account: str | None
    name: str | None
    max_running: int | None
    after: Ids
    after_any: Ids
    retries: int
    at_most_once: bool
    hold: bool
    debug: bool
    cwd: str | PathLike[str] | None
    env: Mapping[str, str | None]
    """Changes to the caller's environment. None removes a variable."""


def command_request(link: Link, command: Command, array: Array | None, options: Options) -> Submit:
    request = _request(link, options)
    spans, cap = ([], 0) if array is None else _array(array)
    words = _words(command, request)
    cap = request.spec.max_running or cap
    return replace(request, spec=replace(request.spec, command=words, array=spans, max_running=cap))


def lines_request(link: Link, commands: Lines, fresh: bool, resume: bool, options: Options) -> Submit:
    if fresh and resume:
        raise InputError("give --fresh or --resume, but not both")
    request = _request(link, options)
    numbers, lines = _read(commands)
    path = Path(commands) if isinstance(commands, str | PathLike) else None
    file = os.fsencode(path.resolve()) if path and path.is_file() else b""
    spec = replace(request.spec, file=file, array=as_spans(as_ranges(numbers)))
    starts = range(0, len(lines), LINES_PER_CHUNK)
    chunks = [b"\n".join(lines[start : start + LINES_PER_CHUNK]) for start in starts]
    return replace(request, spec=spec, lines=chunks, resume=bool(file) and not fresh, resumes_any=resume)


def reservation_request(link: Link, options: Options) -> Submit:
    request = _request(link, options)
    return replace(request, spec=replace(request.spec, reserve=True, limits=b""), environment={})


def note_on_bare_time(limit: int) -> str:
    return f"--time {limit} is in seconds. For the minutes that sbatch would read, write {limit}m."


def seconds(flag: str, duration: Duration, least: int = 0) -> int:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    value = math.ceil(value) if isinstance(value, float) and math.isfinite(value) else value
    if (found := parsed(flag, value, parse_duration)) == 0 < least:
        raise InputError(f"--{flag} must be longer than 0; leave it out for none")
    return number(flag, found, least, LATEST_TIME)


def _request(link: Link, options: Options) -> Submit:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"a job has no option {min(unknown)!r}")
    time, directory = options.get("time"), _directory(options.get("cwd"))
    spec = Spec(
        directory=directory,
        umask=_umask(),
        limits=Limits.own().encode(),
        name=_text(options.get("name")),
        cpus=number("cpus", options.get("cpus", 1), 1),
        memory=number("memory", parsed("memory", options.get("memory") or 0, parse_size), 0, LARGEST_AMOUNT),
        gpus=number("gpus", options.get("gpus") or 0, 0),
        resources=dict(_resource(*each) for each in options.get("resources", {}).items()),
        limit=None if time is None else seconds("time", time, least=1),
        job_class=_text(options.get("job_class")),
        account=_text(options.get("account")),
        max_running=number("max-running", options.get("max_running") or 0, 0),
        after=link.whole_jobs(options.get("after", ()), "--after"),
        after_any=link.whole_jobs(options.get("after_any", ()), "--after-any"),
        retries=number("retries", options.get("retries", 0), 0),
        at_most_once=bool(options.get("at_most_once")),
    )
    moved = {"PWD": os.fsdecode(directory)} if options.get("cwd") else {}
    environment = _environment({"SLOTWISE_HOME": str(link.home.root), **moved, **options.get("env", {})})
    held, debug = bool(options.get("hold")), bool(options.get("debug"))
    if isinstance(time, str) and time.strip().isdecimal():
        link.on_notice(note_on_bare_time(int(time)))
    states_gpus = options.get("gpus") is not None
    return Submit(
        os.urandom(16).hex(),
        spec,
        environment,
        held=held,
        debug=debug,
        states_gpus=states_gpus,
        view=View.own(),
    )


def _directory(cwd: str | PathLike[str] | None) -> bytes:
    try:
        directory = Path(cwd or ".").absolute()
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None
    if cwd and not directory.is_dir():
        raise InputError("a job cannot run there: it is not a directory", cwd)
    return os.fsencode(directory)


def _umask() -> int:
    """`os.umask` reads it only by changing it, which other threads would see."""
    return int(Path("/proc/self/status").read_bytes().partition(b"\nUmask:")[2].split()[0], 8)


def _environment(changes: Mapping[str, str | None]) -> dict[bytes, bytes]:
    environment = dict(os.environb)
    for name, value in changes.items():
        environment.pop(os.fsencode(name), None)
        if value is not None:
            environment[os.fsencode(name)] = _word(value)
    return environment


def _text(text: str | None) -> str:
    return os.fsencode(text or "").decode(errors="replace")


def _resource(written: str, amount: int | str) -> tuple[str, int]:
    name = resource_name(_text(written))
    flag = f"resource {name}"
    if name in SIZES or re.fullmatch("[0-9]{1,20}", str(amount)):
        amount = parsed(flag, amount, parse_size if name in SIZES else int)
    return name, number(flag, cast(int, amount), 0, LARGEST_AMOUNT)


def _array(array: Array) -> tuple[list[Span], int]:
    """The ids, and the cap that follows a `%`."""
    if isinstance(array, str):
        ids, capped, cap = array.partition("%")
        if capped and not re.fullmatch("[0-9]{1,9}", cap.strip()):
            raise InputError(f"--array: {cap!r} is not a number of tasks to run at once, as in 1-100%4")
        return as_spans(parsed("array", ids, lambda text: parse_ranges(text, MOST_TASKS))), int(cap or 0)
    if not isinstance(array, Iterable):
        raise InputError(f"array takes the tasks' ids, such as range({array!r})")
    rising = array if isinstance(array, range) and array.step > 0 else sorted(set(map(index, array)))
    if not rising or rising[0] < 0 or rising[-1] > LARGEST_ID or len(rising) > MOST_TASKS:
        raise InputError(f"array takes 1 to {MOST_TASKS:,} ids, each from 0 to {LARGEST_ID:,}")
    return as_spans([rising] if isinstance(rising, range) else as_ranges(rising)), 0


def _word(word: Word | int | float) -> bytes:
    return os.fsencode(str(word) if isinstance(word, int | float) else word)


def _words(command: Command, request: Submit) -> list[bytes]:
    words = [_word(command)] if isinstance(command, str | bytes | PathLike) else list(map(_word, command))
    if not words or not words[0]:
        raise InputError("there is no command; write it like: slotwise submit -- python train.py")
    if len(words) == 1 and re.search(rb"[\s|&;<>$`*(]", words[0]) and not _is_program(words[0], request):
        from shlex import quote

        line = quote(os.fsdecode(words[0]))
        raise InputError(f"no program has that name, and no shell reads it. For one, submit: sh -c {line}")
    return words


def _is_program(word: bytes, request: Submit) -> bool:
    folders = [b""] if b"/" in word else request.environment.get(b"PATH", b"").split(b":")
    paths = (Path(*map(os.fsdecode, (request.spec.directory, folder, word))) for folder in folders)
    return b"\0" not in word and any(os.access(path, os.F_OK) for path in paths)


def _read(commands: Lines) -> tuple[list[int], list[bytes]]:
    from slotwise.common.files import Source, open_source
    from slotwise.formats.command_file import read_commands

    if isinstance(commands, str | PathLike):
        with open_source(commands) as source:
            return read_commands(source, MOST_TASKS)
    if isinstance(commands, io.BufferedIOBase):
        return read_commands(Source(commands, str(getattr(commands, "name", "<lines>"))), MOST_TASKS)
    lines = [_word(line).removesuffix(b"\n") for line in commands]
    if broken := next((place for place, line in enumerate(lines, 1) if b"\n" in line), None):
        raise InputError("each command must be on one line", "<lines>", broken)
    return read_commands(Source(io.BytesIO(b"\n".join(lines)), "<lines>"), MOST_TASKS)
