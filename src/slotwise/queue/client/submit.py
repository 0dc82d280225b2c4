"""Submits a command, a reservation or a file of lines, with the caller's environment and limits."""

import io
import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import index
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Final, Literal, TypedDict, cast

from msgspec.structs import replace

from slotwise.common.arguments import LARGEST_ID, MOST_ON_A_NODE, as_ranges, number, parsed
from slotwise.common.quantities import parse_size, resource_name
from slotwise.common.site_features import LOCAL
from slotwise.errors import InputError
from slotwise.model.resources import LARGEST_AMOUNT, SIZES
from slotwise.queue.client.caller import callers_request
from slotwise.queue.client.logs import Log, failures, logs_of
from slotwise.queue.client.session import Duration, Ids, ServerControl, Session, seconds
from slotwise.queue.messages import FAULTS, LARGEST_SCRIPT, Files
from slotwise.queue.requests import (
    ENDED,
    LINES_PER_CHUNK,
    MOST_TASKS,
    Attempt,
    Change,
    Changed,
    Delivery,
    Job,
    NoteDelivery,
    Spec,
    Submit,
    Submitted,
    Target,
    Update,
    Wait,
    as_text,
)
from slotwise.queue.task_ids import Span, TaskIds, as_spans, parse_array

Word = str | bytes | PathLike[str]
Command = Word | Sequence[Word | int | float]
Array = str | Iterable[int]
Lines = str | PathLike[str] | BinaryIO | Iterable[str]
_CHECKSUMMED_BYTES: Final = 4096
POLL_INTERVAL: Final = 0.2
_SHEBANG: Final = rb"#!\s*\S*/(env\s+)?(ba|da|k|z)?sh\b"
_BEFORE_SCRIPT: Final = rb"""(?x)
    (([^\0]*/)?env\0 (\w+=[^\0]*\0)*)?
    (([^\0]*/)? ((ba|da|k|z|t?c)?sh\0 (([-+][^\W\dcsoO]*([oO]\0\w+)? | --(login|noprofile|norc|posix)?)\0)*
                | python[\d.]*\0 (-[bBEIOPsSu]+\0)*))?"""
"""The words that may come before a script that is run, each ended by a NUL."""
_WORDS_SEARCHED: Final = 16
_FIELDS: Final = {
    "time": ("limit",),
    **dict.fromkeys(("gpus", "gpu_memory"), ("gpus", "gpu_memory")),
    **dict.fromkeys(("output", "error"), ("files",)),
    "site": ("site", "is_local"),
}
"""Those of a spec that an option sets, if they have other names."""


class Options(TypedDict, total=False):
    """What any job may ask for, as keywords. Each means what the flag of the same name does.

    Numbers are MB and seconds, and resources are per task. `cwd` is the job's directory. `env` changes the
    caller's environment, and a value of None removes a variable.
    """

    cpus: int
    memory: int | str | None
    """MB, or a size such as "4G"."""
    gpus: int | None
    gpu_memory: int | str | None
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
    priority: int
    max_fails: int | None
    output: str | PathLike[str] | None
    error: str | PathLike[str] | None
    on_end: str | None
    site: str | None
    """A site's name, or "local"."""
    inputs: Word | Iterable[Word]
    """The paths of `--input`, which start from the job's directory."""
    hold: bool
    debug: bool
    cwd: str | PathLike[str] | None
    """The directory in which it runs."""
    env: Mapping[str, str | None]
    """Changes to the caller's environment. None removes a variable."""


def submit_command(session: Session, command: Command, array: Array | None, options: Options) -> int:
    request = _request(session, options)
    spans, cap = ([], 0) if array is None else _array(array)
    words, cap = _words(command, request), request.spec.max_running or cap
    script = _shell_script(words[0], request.spec.directory)
    spec = replace(request.spec, command=words, array=spans, max_running=cap, script=script)
    request = replace(request, spec=spec)
    if batch_script := _batch_script(request):
        from slotwise.queue.client.directives import with_directives

        named = [name for name, value in options.items() if value is not None and value != ()]
        stated = {field for name in named for field in _FIELDS.get(name, (name,))}
        stated |= {field for field in ("array", "max_running") if getattr(spec, field)}
        stated |= {"directory"} if options.get("cwd") else set()
        request = with_directives(session, request, *batch_script, stated & set(Spec.__struct_fields__))
    else:
        _note_unread_directives(session, request)
        _note_missing_program(session, request)
    return send_job(session, request).job


def command_request(session: Session, command: Command, options: Options) -> Submit:
    """For a caller that has more to put in it before `send_job`."""
    request = _request(session, options)
    return replace(request, spec=replace(request.spec, command=_words(command, request)))


def submit_reservation(session: Session, options: Options) -> int:
    request = _request(session, options)
    spec = replace(request.spec, reserve=True, limits=b"")
    return send_job(session, replace(request, spec=spec, environment={})).job


def submit_lines(session: Session, commands: Lines, options: Options, *, fresh: bool, resume: bool) -> "Run":
    if fresh and resume:
        raise InputError("give --fresh or --resume, but not both")
    request = _request(session, options)
    numbers, lines = _read(commands)
    path = Path(commands) if isinstance(commands, str | PathLike) else None
    file = os.fsencode(path.resolve()) if path and path.is_file() else b""
    spec = replace(request.spec, file=file, array=as_spans(as_ranges(numbers)))
    starts = range(0, len(lines), LINES_PER_CHUNK)
    chunks = [b"\n".join(lines[start : start + LINES_PER_CHUNK]) for start in starts]
    request = replace(request, spec=spec, lines=chunks, resume=bool(file) and not fresh, resumes_any=resume)
    run = Run(session, request, send_job(session, request))
    _note_idle_cap(session, min(spec.max_running, len(run)), spec.cpus)
    return run


class Run:
    """A job made of shell lines, whose `id` is the job's. It has `watch`, `wait` and `cancel`."""

    def __init__(self, session: Session, request: Submit, answer: Submitted) -> None:
        self.id: Final = answer.job
        self.can_resume: Final = bool(request.spec.file)
        self.resumed: Final = answer.resumed
        self.already_done: Final = answer.already_done
        """Lines that an earlier run of the file finished."""
        self._session, self._request, self._answer = session, request, answer
        self._ids = TaskIds(request.spec.array)

    def __len__(self) -> int:
        return len(self._ids)

    def line(self, number: int) -> str:
        position = next(self._ids.indices([(number, number, 1)]))[0]
        chunk, within = divmod(position, LINES_PER_CHUNK)
        return self._request.lines[chunk].split(b"\n")[within].decode(errors="replace")

    def watch(self, destination: int | None = None) -> Iterator[tuple[Job, list[Log]]]:
        """The job as it goes, with the lines that have printed something or failed.

        A line comes once, and those that earlier runs did come first. A failure that may be retried comes at
        the end, if it was the line's last attempt. `destination` is the descriptor to which the caller writes
        the output: what an earlier run wrote there, and is still there, is left out.
        """
        serial = 0 if destination is None else _last_delivered(destination, self._answer.delivered)
        while True:
            job = self._wait(POLL_INTERVAL, tells=False)
            for page in self._session.pages(Target(self.id), "notable", serial):
                yield job, (logs := logs_of(page, [each for each in page.ended if self._is_news(each)]))
                if logs and destination is not None and self.can_resume:
                    self._note_delivery(destination, logs[-1].attempt.serial)
            serial = page.serial
            if job.state in ENDED:
                break
        if job.failed:
            yield job, [log for log in failures(self._session, self.id) if not self._is_final(log.attempt)]
        self._wait(0)

    def wait(self) -> Job:
        """Wait for its end, and give the job."""
        return self._wait(None)

    def wait_or_cancel(self) -> Job:
        """KeyboardInterrupt cancels the job."""
        try:
            return self.wait()
        except KeyboardInterrupt:
            self.cancel()
            raise

    def cancel(self) -> None:
        """Cancel the job."""
        self._session.ask(Change("cancel", [Target(self.id)]), Changed)

    def abandon(self) -> None:
        """Nobody wants the rest of the output. The job goes on, but once it is done the file runs anew."""
        self._session.ask(NoteDelivery(self.id, None), type(None))

    def _note_delivery(self, destination: int, serial: int) -> None:
        if delivered := _delivery(destination, serial):
            self._session.ask(NoteDelivery(self.id, delivered), type(None))

    def _wait(self, timeout: float | None, tells: bool = True) -> Job:
        return self._session.wait_once(Wait([self.id], timeout, tells=tells))[0]

    def _is_news(self, attempt: Attempt) -> bool:
        """A failure of an earlier run is being retried."""
        return attempt.outcome == "done" or (attempt.serial > self._answer.serial and self._is_final(attempt))

    def _is_final(self, attempt: Attempt) -> bool:
        return attempt.outcome == "done" or (attempt.outcome in FAULTS and not self._request.spec.retries)


def note_on_bare_time(limit: int) -> str:
    return f"--time {limit} is in seconds. For the minutes that sbatch would read, write {limit}m."


def send_job(session: Session, request: Submit) -> Submitted:
    if not request.held:
        _check_inputs(request.spec)
    answer = session.ask(request, Submitted)
    for notice in answer.notices:
        session.on_notice(notice)
    return answer


def _check_inputs(spec: Spec) -> None:
    """Those of the first task. A job that starts later may have inputs that are yet to be written."""
    if not spec.inputs or spec.is_local:
        return
    from slotwise.queue.inputs import InputTree, for_task

    tree = InputTree(spec.directory)
    is_later = spec.after or spec.after_any or spec.after_start or spec.after_failure or spec.begin
    for path in spec.inputs:
        own = for_task(path, spec.array[0][0]) if spec.array else path
        if not is_later or Path(*map(os.fsdecode, (spec.directory, own))).exists():
            tree.add(own)


def _note_idle_cap(session: Session, at_once: int, cpus: int) -> None:
    """Other tools' -j raises the number of commands at once, and this one's can only lower it."""
    server = ServerControl(session).status() if at_once > 1 else None
    if server and 0 < (fitting := server.resources.get("cpus", 0) // cpus) < at_once:
        setting, file = f"local.cpus={at_once * cpus}", server.cluster_file
        advice = f"set {setting} in {file}" if file else f"slotwise server start --set {setting}"
        session.on_notice(f"The queue has cpus for {fitting} lines at once. For {at_once}: {advice}")


def update_jobs(session: Session, ids: Ids, options: Options, is_for_retry: bool = False) -> Changed:
    """`time` and `memory` may be relative, as in "+1h" or "+50%"."""
    options = cast(
        Options,
        {k: () if k.startswith("after") and v in ("", ("",), [""]) else v for k, v in options.items()},
    )
    if fixed := options.keys() & {"hold", "debug", "cwd", "env"}:
        raise InputError(f"a job's {min(fixed)} cannot be changed in this way")
    if not options:
        raise InputError("say what to change, as in --time 4h or --memory +50%")
    retried = session.targets(ids) if is_for_retry else []
    named = [each.job for each in retried] if is_for_retry else session.whole_jobs(ids, "update")
    relative = {name: text for name in ("time", "memory") if str(text := options.get(name)).startswith("+")}
    common = cast(Options, {name: value for name, value in options.items() if name not in relative})
    fields = sorted({field for name in common for field in _FIELDS.get(name, (name,))})
    # One request for all, since the queue plans anew after each.
    own = (
        {job.id: _absolute(job, relative) for job in session.status(named).jobs} if relative and named else {}
    )
    return session.ask(Update(named, _spec(session, common), fields, retried, merges=True, own=own), Changed)


def _absolute(job: Job, relative: Mapping[str, object]) -> dict[Literal["limit", "memory"], int]:
    """By the fields of a spec."""
    from slotwise.inputs.resize import changed

    present = {"time": job.limit or 0, "memory": job.memory_mb}
    for name in (name for name in relative if not present[name]):
        raise InputError(f"job {job.id} states no {name} to add to; give the new value")
    new = {name: int(changed(name, present[name], str(step))) for name, step in relative.items()}
    own: dict[Literal["limit", "memory"], int] = {}
    if "time" in new:
        own["limit"] = seconds("time", new["time"], least=1)
    if "memory" in new:
        own["memory"] = _size("memory", new["memory"])
    return own


def _spec(session: Session, options: Options) -> Spec:
    """As far as the options say."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"a job has no option {min(unknown)!r}")
    time, gpus, max_fails = options.get("time"), options.get("gpus"), options.get("max_fails")
    if isinstance(time, str) and time.strip().isdecimal() and int(time):
        session.on_notice(note_on_bare_time(int(time)))
    for flag, size in (("memory", options.get("memory")), ("gpu-memory", options.get("gpu_memory"))):
        if isinstance(size, str) and re.fullmatch("[1-9][0-9]?", size):
            session.on_notice(f"--{flag} {size} is in MB. For gigabytes, write {size}G.")
    gpu_memory = _size("gpu-memory", options.get("gpu_memory"))
    output, error = (_word(each or b"") for each in (options.get("output"), options.get("error")))
    site, inputs = as_text(options.get("site")), options.get("inputs") or ()
    paths = [inputs] if isinstance(inputs, str | bytes | PathLike) else inputs
    return Spec(
        name=as_text(options.get("name")),
        cpus=number("cpus", options.get("cpus", 1), 1),
        memory=_size("memory", options.get("memory")),
        gpus=number("gpus", int(bool(gpu_memory)) if gpus is None else gpus, 0),
        gpu_memory=gpu_memory,
        resources=dict(_resource(*each) for each in options.get("resources", {}).items()),
        limit=None if time is None else seconds("time", time, least=1),
        job_class=as_text(options.get("job_class")),
        account=as_text(options.get("account")),
        max_running=number("max-running", options.get("max_running") or 0, 0),
        after=session.whole_jobs(options.get("after", ()), "--after"),
        after_any=session.whole_jobs(options.get("after_any", ()), "--after-any"),
        retries=number("retries", options.get("retries", 0), 0),
        at_most_once=bool(options.get("at_most_once")),
        priority=number("priority", options.get("priority", 0), -MOST_ON_A_NODE),
        max_fails=0 if max_fails is None else number("max-fails", max_fails, 1, MOST_TASKS),
        files=Files(output, error),
        on_end=_word(options.get("on_end") or b""),
        site="" if site == LOCAL else site,
        is_local=site == LOCAL,
        inputs=list(dict.fromkeys(filter(None, map(_word, paths)))),
    )


def _size(flag: str, size: int | str | None) -> int:
    return number(flag, parsed(flag, size or 0, parse_size), 0, LARGEST_AMOUNT)


def _request(session: Session, options: Options) -> Submit:
    spec, directory = _spec(session, options), _directory(options.get("cwd"))
    moved = {"PWD": os.fsdecode(directory)} if options.get("cwd") else {}
    environment = _environment({"SLOTWISE_HOME": str(session.home.root), **moved, **options.get("env", {})})
    request = callers_request(
        replace(spec, directory=directory), environment, options.get("gpus") is not None
    )
    return replace(request, held=bool(options.get("hold")), debug=bool(options.get("debug")))


def _directory(cwd: str | PathLike[str] | None) -> bytes:
    try:
        directory = Path(cwd or ".").absolute()
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None
    if cwd and not directory.is_dir():
        raise InputError("a job cannot run there: it is not a directory", cwd)
    return os.fsencode(directory)


def _environment(changes: Mapping[str, str | None]) -> dict[bytes, bytes]:
    environment = dict(os.environb)
    for name, value in changes.items():
        environment.pop(os.fsencode(name), None)
        if value is not None:
            environment[os.fsencode(name)] = _word(value)
    return environment


def _resource(written: str, amount: int | str) -> tuple[str, int]:
    name = resource_name(as_text(written))
    flag = f"resource {name}"
    if name in SIZES or re.fullmatch("[0-9]{1,20}", str(amount)):
        amount = parsed(flag, amount, parse_size if name in SIZES else int)
    return name, number(flag, cast(int, amount), 0, LARGEST_AMOUNT)


def _array(array: Array) -> tuple[list[Span], int]:
    """The ids, and the cap that follows a `%`."""
    if isinstance(array, str):
        return cast(
            tuple[list[Span], int], parsed("array", array, lambda text: parse_array(text, MOST_TASKS))
        )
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


def _shell_script(program: bytes, directory: bytes) -> bytes:
    """Its text, if it is one that is named by its path. A loop may rewrite it for the next job."""
    with suppress(OSError, ValueError):
        path = Path(*map(os.fsdecode, (directory, program)))
        if b"/" in program and path.is_file() and os.access(path, os.X_OK):
            with path.open("rb") as file:
                is_shell = re.match(_SHEBANG, file.peek()) and path.stat().st_size <= LARGEST_SCRIPT
                return file.read() if is_shell else b""
    return b""


def _batch_script(request: Submit) -> tuple[int, bytes] | None:
    """If the program, or the file that a shell or Python runs, has #SBATCH lines: its place and text."""
    words = request.spec.command
    before = re.match(_BEFORE_SCRIPT, b"\0".join(words))
    place = min(before[0].count(b"\0") if before else 0, len(words) - 1)
    on_path = [] if b"/" in words[place] else request.environment.get(b"PATH", b"").split(b":")
    for folder in [b"", *on_path] if place else [*on_path, b""]:
        if (text := _text_with_directives(request.spec.directory, folder, words[place])) is not None:
            return (place, text) if text else None
    return None


def _text_with_directives(*parts: bytes) -> bytes | None:
    """Of the file at that path. It is empty if the file has no #SBATCH line, and None if there is no file."""
    with suppress(OSError, ValueError):
        path = os.path.join(*parts)  # noqa: PTH118 - they are bytes
        if stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116
            with open(path, "rb") as file:  # noqa: PTH123
                text = file.read(LARGEST_SCRIPT + 1) if file.peek().lstrip().startswith(b"#") else b""
            return text if b"\n#SBATCH" in b"\n" + text else b""
    return None


def _note_unread_directives(session: Session, request: Submit) -> None:
    """Whether some other program runs a file that it is given, or only reads it, cannot be told."""
    program, *arguments = request.spec.command[:_WORDS_SEARCHED]
    for word in () if program.endswith(b"sbatch") else arguments:
        if _text_with_directives(request.spec.directory, word):
            name = as_text(os.fsdecode(word))
            session.on_notice(
                f"The #SBATCH lines of {name} have no effect in this command; submit the script itself."
            )
            return


def _note_missing_program(session: Session, request: Submit) -> None:
    """The job may wait for hours before it fails. It is no error: a pilot or an earlier job may have it."""
    spec, program = request.spec, request.spec.command[0]
    is_unknown = spec.after or spec.after_any or spec.site or b"PATH" not in request.environment
    if is_unknown or _is_program(program, request):
        return
    name, advice = as_text(os.fsdecode(program)), ""
    if re.match(r"\w+=", name):
        advice = " Put the variable before `slotwise`, or `env` before it."
    elif _is_program(b"./" + program, request):
        advice = f" For the file of that name, write ./{name} or name its interpreter."
    session.on_notice(
        f"There is no program {name} here, so the job will fail unless there is one when it starts.{advice}"
    )


def _is_program(word: bytes, request: Submit) -> bool:
    folders = [b""] if b"/" in word else request.environment.get(b"PATH", b"").split(b":")
    paths = (Path(*map(os.fsdecode, (request.spec.directory, folder, word))) for folder in folders)
    return b"\0" not in word and any(os.access(path, os.F_OK) for path in paths)


def _read(commands: Lines) -> tuple[list[int], list[bytes]]:
    from slotwise.common.files import Source, open_source
    from slotwise.formats.shell import read_commands

    if isinstance(commands, str | PathLike):
        with open_source(commands) as source:
            return read_commands(source, MOST_TASKS)
    if isinstance(commands, io.BufferedIOBase):
        return read_commands(Source(commands, str(getattr(commands, "name", "<lines>"))), MOST_TASKS)
    lines = [_word(line).removesuffix(b"\n") for line in commands]
    if broken := next((position for position, line in enumerate(lines, 1) if b"\n" in line), None):
        raise InputError("each command must be on one line", "<lines>", broken)
    return read_commands(Source(io.BytesIO(b"\n".join(lines)), "<lines>"), MOST_TASKS)


def _delivery(descriptor: int, serial: int, size: int | None = None) -> Delivery | None:
    """Identifies a file or pipe with what it holds, now or at this size, so that a resumed run repeats none.

    None for a terminal, or whatever else may have another reader.
    """
    path = Path(f"/proc/self/fd/{descriptor}")
    with suppress(OSError):
        found = os.fstat(descriptor)
        name = f"{found.st_dev}:{found.st_ino}"
        if path.readlink().name.startswith("pipe:"):
            return Delivery(serial, name, 0, 0)
        size = found.st_size if size is None else size
        if stat.S_ISREG(found.st_mode) and 0 < size <= found.st_size:
            with path.open("rb") as file:
                start = file.seek(max(size - _CHECKSUMMED_BYTES, 0))
                return Delivery(serial, name, size, zlib.crc32(file.read(size - start)))
    return None


def _last_delivered(descriptor: int, earlier: Delivery | None) -> int:
    """The serial of the last attempt whose output is still there, or 0."""
    return earlier.serial if earlier and _delivery(descriptor, earlier.serial, earlier.size) == earlier else 0
