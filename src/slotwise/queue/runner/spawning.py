"""Starts a task's main process, in a session of its own.

`posix_spawn` is the fastest way, but cannot set a directory, umask or limit. The runner has one thread, so it
takes them on itself for the moment of the call. For what it could not undo, it forks.
"""

import errno
import os
import re
import resource
import signal
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.common.event_loop import ignore_signal
from slotwise.queue import patterns
from slotwise.queue.messages import MARKER, NO_FILES, Program, Task
from slotwise.queue.raw_ids import long_id
from slotwise.queue.rlimits import Limits, Rlimit, set_rlimits
from slotwise.queue.runner import posix_spawn
from slotwise.queue.runner.files import StreamFiles
from slotwise.queue.runner.posix_spawn import Command, Environment, Streams, Strings
from slotwise.queue.runner.scripts import Script, with_current_script

_BUILTINS_AND_KEYWORDS: Final = b"""
    . : alias bg bind break builtin caller case cd chdir command compgen complete compopt continue coproc
    declare dirs disown do done echo elif else enable esac eval exec exit export false fc fg fi for function
    getopts hash help history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray
    readonly return select set shift shopt source suspend test then time times trap true type typeset ulimit
    umask unalias unset until wait while
"""
_SHELL_WORDS: Final = frozenset(_BUILTINS_AND_KEYWORDS.split())
_BASH_WORDS: Final = _SHELL_WORDS - {b"echo", b"exit", b"false", b"true"}
_LETTERS: Final = rb"\w@+=:,./ \t\x80-\xff-"
_PLAIN: Final = re.compile(rb"[%" + _LETTERS + rb"]*")
_PORTABLE: Final = re.compile(rb"(?:[;|&<>" + _LETTERS + rb"]|\$SLOTWISE_(?:JOB_ID|TASK_ID|ATTEMPT)\b)*+")
_BASH_ONLY: Final = re.compile(
    rb"&>|\|&|<<|<&|>&(?![12]\b)|\+="
    rb"|\b(echo|exit)\b[^;|]*[ \t]-|\b\d\d+[<>]|/dev/(tcp|udp)/"
)
_LONGEST_PORTABLE: Final = 2000
_OPERATORS: Final = re.compile(rb"[;|&<> \t]+")
_PREPARED_AT_ONCE: Final = 32
_SH: Final = b"/bin/sh"
_DEFAULT_PATH: Final = b"/usr/local/bin:/usr/bin:/bin"
_NOT_FOUND: Final = 127
CANNOT_RUN: Final = 126
_NO_FILE: Final = 1
"""As a shell exits when it cannot redirect."""
NO_DIRECTORY: Final = "cannot enter the directory"
_SHELL_MAY_KNOW_BETTER: Final = (errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR)
_PRIVATE: Final = 0o077
_HARMLESS: Final = (
    resource.RLIMIT_CORE,
    resource.RLIMIT_MEMLOCK,
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_STACK,
)
"""The soft limits that the runner can bear for a moment."""


_Target = tuple[Strings, Streams, int | None]
"""What a process is given, however it is started: its environment, its streams and its `cgroup.procs`."""


class StartError(Exception):
    """A task could not be started. `code` is what a shell would exit with."""

    def __init__(self, code: int, note: str) -> None:
        self.code, self.note = code, note


class TaskLauncher:
    """Starts the tasks of one seat, and remembers what they have in common."""

    def __init__(self, spawner: "Spawner", program: Program, marker: bytes, scratch: Path) -> None:
        self.program: Final = (program := with_current_script(program))
        self.limit = program.limit
        """It may be changed while the seat's tasks run."""
        self.marker: Final = marker
        self._spawner = spawner
        self.null: Final = spawner.null
        is_plain = not (program.script or program.task_variables or program.umask & 0o700)
        self.can_prepare: Final = is_plain and program.files == NO_FILES and spawner.is_quick(program.limits)
        self._variables = program.environment | {
            b"PWD": _working_directory(program),
            b"SLOTWISE_JOB_ID": b"%d" % program.job,
            MARKER: marker,
        }
        self._environment: Environment | None = None
        self._shell_rules = ShellRules({} if program.command else program.environment)
        self._paths: dict[bytes, bytes | None] = {}
        has_script = program.script and program.command
        self._script = Script(program, scratch, marker, self._variables) if has_script else None

    def open_files(self, task: Task) -> StreamFiles:
        try:
            self._spawner.enter(self.program)
            return StreamFiles(self.program.files, self.program.directory, self._names(task))
        except OSError as error:
            raise StartError(_NO_FILE, str(error.strerror)) from None
        finally:
            self._spawner.leave()

    def start(self, task: Task, streams: Streams, cgroup_procs: int | None) -> tuple[int, str]:
        """The pid, and what to say if the process should exit with 126 or 127."""
        try:
            target = (self._environment_of(task), streams, cgroup_procs)
            self._spawner.enter(self.program)
            if self._script:
                return self._run_script(self._script, target), ""
            if self.program.command:
                return self._run_command(self.program.command, target), ""
            return self._run_line(task.line, target)
        except OSError as error:
            code = _NOT_FOUND if error.errno == errno.ENOENT else CANNOT_RUN
            raise StartError(code, self._explain((self.program.command or [b"sh"])[0], error)) from None
        except ValueError as error:
            raise StartError(CANNOT_RUN, f"cannot run the command: {error}") from None
        finally:
            self._spawner.leave()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """The runner takes on the tasks' directory, umask and limits, for the commands from `prepare`."""
        try:
            self._spawner.enter(self.program)
            with self._spawner.limited(self.program.limits):
                yield
        finally:
            self._spawner.leave()

    def prepare(self, tasks: Iterable[Task]) -> list[Command]:
        """What `start` would try first for the next few tasks, as far as their programs have been found."""
        commands = []
        with suppress(ValueError):
            for task in islice(tasks, _PREPARED_AT_ONCE):
                words = self.program.command or self._shell_rules.plain_words(task.line)
                words = words or self._shell_words(task.line, is_plain=False)
                if not (path := words[0] if b"/" in words[0] else self._paths.get(words[0])):
                    break
                commands.append(Command.of(path, words, self._environment_of(task)))
        return commands

    def fault(self) -> str:
        """Why the task that has just ended cannot be trusted, whatever its exit code."""
        return self._script.fault() if self._script else ""

    def close(self) -> None:
        if self._script:
            self._script.remove_copies()

    def _environment_of(self, task: Task) -> Strings:
        if self._environment is None or self.program.task_variables:
            variables, names = self._variables.copy(), self._names(task)
            for name, pattern in self.program.task_variables.items():
                variables[name] = patterns.expand(pattern, names)
                if not variables[name]:
                    del variables[name]
            variables.pop(b"SLOTWISE_TASK_ID", None)
            variables.pop(b"SLOTWISE_ATTEMPT", None)
            self._environment = Environment(variables)
        return self._environment.with_entries(
            b"SLOTWISE_TASK_ID=%d" % task.id, b"SLOTWISE_ATTEMPT=%d" % task.attempt
        )

    def _names(self, task: Task) -> patterns.Names:
        program, host = self.program, os.uname().nodename
        index, raw = None, program.job
        if program.is_array:
            index, raw = task.id, program.raw_ids.get(task.id) or long_id(program.job, task.id)
        return patterns.Names(program.job, index, raw, program.name, program.user, host, task.attempt - 1)

    def _run_script(self, script: Script, target: _Target) -> int:
        name, *arguments = self.program.command
        words = script.command(name, self._find(name), self._shell()) + arguments
        try:
            return self._run(words, target)
        except OSError as error:
            if error.errno == errno.ENOENT and script.interpreter:
                why = f"its interpreter {_shown(script.interpreter[0])} is missing"
                raise StartError(_NOT_FOUND, f"cannot run {_shown(name)}: {why}") from None
            if error.errno not in (errno.EACCES, errno.ENOEXEC):  # a noexec mount, or no #!
                raise
        return self._run([*(script.interpreter or self._shell()), *words], target)

    def _run_command(self, words: list[bytes], target: _Target) -> int:
        try:
            return self._run(words, target)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        return self._run([*self._shell(), b"-c", b'"$0" "$@"', *words], target)  # a script without #!

    def _run_line(self, line: bytes, target: _Target) -> tuple[int, str]:
        hint = ""
        if words := self._shell_rules.plain_words(line):
            try:
                return self._run(words, target), ""
            except OSError as error:
                if error.errno not in _SHELL_MAY_KNOW_BETTER:
                    raise
                hint = "" if error.errno == errno.ENOEXEC else self._explain(words[0], error)
        return self._run(self._shell_words(line, is_plain=bool(words)), target), hint

    def _shell_words(self, line: bytes, is_plain: bool) -> list[bytes]:
        shell = [_SH] if not is_plain and self._shell_rules.suits_any_shell(line) else self._shell()
        return [*shell, b"-c", b"--", line]

    def _shell(self) -> list[bytes]:
        bash = self._find(b"bash") or _search(b"bash", _DEFAULT_PATH)
        return [bash, b"--norc"] if bash else [_SH]  # bash reads .bashrc if it sees ssh's variables

    def _run(self, words: list[bytes], target: _Target) -> int:
        if not (path := self._find(words[0])):
            raise FileNotFoundError(errno.ENOENT, "command not found")
        environment, streams, cgroup_procs = target
        return self._spawner.spawn(
            Command.of(path, words, environment), self.program.limits, streams, cgroup_procs
        )

    def _find(self, name: bytes) -> bytes | None:
        if b"/" in name:
            return name
        if not self._paths.get(name):
            self._paths[name] = _search(name, self._variables.get(b"PATH", _DEFAULT_PATH))
        return self._paths[name]

    def _explain(self, name: bytes, error: OSError) -> str:
        path = self._find(name)
        if error.errno == errno.ENOENT and path and os.access(path, os.F_OK):
            return f"cannot run {_shown(name)}: the interpreter that it names is missing"
        return f"cannot run {_shown(name)}: {error.strerror}"


class ShellRules:
    """Finds the cheapest way to run a line that gives what bash would, in one environment.

    Bash takes several times as long to start as a small command. So plain words run with no shell, as in
    make, and words joined by pipes, lists and redirections go to /bin/sh. All else goes to bash.
    """

    def __init__(self, environment: Mapping[bytes, bytes]) -> None:
        odd = [name for name in environment if not name.replace(b"_", b"a").isalnum()]  # dash drops these
        self._functions = {name.removeprefix(b"BASH_FUNC_").rstrip(b"%()") for name in odd}
        self._needs_bash = bool(odd) or b"BASH_ENV" in environment or b"SHELLOPTS" in environment

    def plain_words(self, line: bytes) -> list[bytes] | None:
        """The command, if a shell would do nothing but start it."""
        words = line.split() if _PLAIN.fullmatch(line) else None
        if not words or b"=" in words[0] or words[0] in self._functions:
            return None
        return words if words[0] not in _SHELL_WORDS or words in ([b"true"], [b"false"]) else None

    def suits_any_shell(self, line: bytes) -> bool:
        if self._needs_bash or len(line) > _LONGEST_PORTABLE or not _PORTABLE.fullmatch(line):
            return False
        return not _BASH_ONLY.search(line) and _BASH_WORDS.isdisjoint(_OPERATORS.split(line))


class _LimitChange(NamedTuple):
    """From the runner's limits to a task's."""

    rlimits: dict[int, Rlimit]
    nice: int
    """How much nicer."""
    restore: dict[int, Rlimit] | None
    """None if the runner could not take them on and shed them again."""


class Spawner:
    """The runner's state as a parent. There is one in a process."""

    def __init__(self) -> None:
        _reset_inherited_signals()
        self.null: Final = os.open(os.devnull, os.O_RDONLY)
        self._inherited = Limits.own()
        most_files = self._inherited.rlimits[resource.RLIMIT_NOFILE][1]
        set_rlimits({resource.RLIMIT_NOFILE: (most_files, most_files)})
        self._own = Limits.own()
        self._change_to = lru_cache(64)(self._find_change)
        self.leave()

    def enter(self, program: Program) -> None:
        try:
            os.chdir(program.directory)
        except OSError as error:
            note = f"{NO_DIRECTORY} {_shown(program.directory)}: {error.strerror}"
            raise StartError(CANNOT_RUN, note) from None
        os.umask(program.umask)

    def leave(self) -> None:
        os.chdir("/")
        os.umask(_PRIVATE)

    def is_quick(self, limits: bytes) -> bool:
        """Whether a task with these limits needs no `fork`."""
        return posix_spawn.IS_AVAILABLE and self._change_to(limits).restore is not None

    @contextmanager
    def limited(self, limits: bytes) -> Iterator[None]:
        """Only for limits that need no `fork`."""
        change = self._change_to(limits)
        set_rlimits(change.rlimits)
        try:
            yield
        finally:
            set_rlimits(change.restore or {})

    def spawn(self, command: Command, limits: bytes, streams: Streams, cgroup_procs: int | None) -> int:
        change = self._change_to(limits)
        if cgroup_procs is None and change.restore is not None:
            actions = posix_spawn.actions_for(streams)  # first, as it refuses descriptors above the limit
            set_rlimits(change.rlimits)
            try:
                return (
                    command.spawn(actions)
                    if posix_spawn.IS_AVAILABLE
                    else self._popen(command, streams, None)
                )
            except OSError as error:
                if error.errno not in (errno.EMFILE, errno.EBADF):  # the task's limit is too low for us
                    raise
            finally:
                set_rlimits(change.restore)
        return self._popen(command, streams, partial(_prepare_child, change, cgroup_procs))

    def _popen(self, command: Command, streams: Streams, prepare: "partial[None] | None") -> int:
        stdin, stdout, stderr = streams
        try:
            process = subprocess.Popen(
                [word for word in command.words if word is not None],
                executable=command.path,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=command.variables(),
                close_fds=False,
                start_new_session=True,
                preexec_fn=prepare,
            )
        except subprocess.SubprocessError:
            raise PermissionError(errno.EPERM, "its limits or its cgroup could not be set") from None
        process.returncode = 0  # or it would reap the task when it is collected
        return process.pid

    def _find_change(self, limits: bytes) -> _LimitChange:
        own = self._own
        wanted = (Limits.decode(limits) if limits else self._inherited).within(self._inherited)
        rlimits = {each: limit for each, limit in wanted.rlimits.items() if limit != own.rlimits[each]}
        restore = {each: own.rlimits[each] for each in rlimits}
        is_harmless = all(each in _HARMLESS and rlimits[each][1] == restore[each][1] for each in rlimits)
        nice = wanted.nice - own.nice
        return _LimitChange(rlimits, nice, restore if is_harmless and not nice else None)


def _reset_inherited_signals() -> None:
    """Tasks start with no signal ignored or blocked, whatever the runner was started with."""
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:
            ignore_signal(number)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _prepare_child(change: _LimitChange, cgroup_procs: int | None) -> None:
    if cgroup_procs is not None:
        os.write(cgroup_procs, b"0")
    os.nice(change.nice)
    set_rlimits(change.rlimits)


def _search(name: bytes, path: bytes) -> bytes | None:
    """As in a shell, a file that may not be run is found only if there is no better one."""
    places = ((folder or b".") + b"/" + name for folder in path.split(b":"))
    forbidden = None
    for place in filter(os.path.isfile, places):
        if os.access(place, os.X_OK):
            return place
        forbidden = forbidden or place
    return forbidden


def _working_directory(program: Program) -> bytes:
    """The submitter's spelling is kept if it is true, as a shell keeps it."""
    stated = program.environment.get(b"PWD", program.directory)
    with suppress(OSError, ValueError):
        if stated == program.directory or os.path.samefile(stated, program.directory):  # noqa: PTH121
            return stated
    return program.directory


def _shown(name: bytes) -> str:
    return repr(name[:200].decode(errors="replace"))
