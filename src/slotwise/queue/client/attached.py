"""`slotwise exec` and `srun` outside a job: a job whose command runs on the caller's terminal or descriptors.

It is an ordinary task, with the same limits and records. Its wrapper connects to a socket in the user's own
folder of the queue, and takes the descriptors. The server has no part in that, so it may restart meanwhile.
"""

import marshal
import os
import pwd
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from slotwise.common.text import printable
from slotwise.errors import InputError, UnreachableError
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.queue import sockets
from slotwise.queue.client import terminal
from slotwise.queue.client.session import Session
from slotwise.queue.client.submit import Command, Options, command_request, send_job
from slotwise.queue.client.terminal import Pty
from slotwise.queue.home import Home
from slotwise.queue.messages import Files
from slotwise.queue.requests import (
    ENDED,
    Attempt,
    Attempts,
    Change,
    Changed,
    Describe,
    Job,
    ListAttempts,
    Server,
    Submit,
    Target,
    Wait,
)
from slotwise.queue.wrappers import attach

_LOOK_EVERY: Final = 0.5
_FAILED: Final = 1
_PASSED_ON: Final = (signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_ENDING: Final = (signal.SIGTERM, signal.SIGHUP)
_OF_THE_TERMINAL: Final = (signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)
_WATCHDOG: Final = 'while read -r line; do state=$line; done; [ -z "$state" ] || exec "$@" $state'
"""When its stdin ends, it runs its arguments with the last line, unless that is empty."""
OnSubmit = Callable[[int], object]


def exec_command(
    session: Session, command: Command | None, pty: bool | None, on_submit: OnSubmit | None, options: Options
) -> int:
    request = command_request(session, _own_shell() if command is None else command, options)
    return run_attached(session, request, pty, on_submit)


def run_attached(
    session: Session,
    request: Submit,
    pty: bool | None,
    on_submit: OnSubmit | None = None,
    program: str = "slotwise",
) -> int:
    """Gives the command's exit code, or 128 and its signal. With no `pty`, it has one if this is a terminal.

    A stream for which the spec names a file goes there. Any exception, KeyboardInterrupt too, cancels
    the job. Messages go to stderr, under the name of the `program`.
    """
    spec = request.spec
    for name in (name for name in ("array", "retries") if getattr(spec, name)):
        raise InputError(f"a command in this terminal runs once, so it cannot have --{name}")
    descriptors = [each for each in terminal.inheritable_descriptors() if each not in _in_files(spec.files)]
    address = session.own_folder() / f"exec-{os.urandom(8).hex()}.sock"
    wrapper = list(map(os.fsencode, (sys.executable, "-I", "-S", attach.__file__, str(address))))
    spec = replace(spec, wrapper=wrapper, is_local=True, at_most_once=True, script=b"", runs_copy=False)
    with ExitStack() as stack:
        listener = stack.enter_context(_listening(address))
        watchdog = stack.enter_context(closing(_Watchdog(session.home, address)))
        job = _AttachedJob(session, send_job(session, replace(request, spec=spec)).job, program)
        stack.callback(job.cancel_if_open)
        watchdog.guard(job.id)
        if on_submit:
            on_submit(job.id)
        if (task := job.await_task(listener)) is None:
            return job.conclude(None)
        stack.enter_context(task)
        has_pty = terminal.is_interactive() if pty is None else pty
        own = Pty([each for each in descriptors if each in terminal.STANDARD]) if has_pty else None
        watchdog.guard(job.id, own.modes if own and own.takes_keys else None)
        relay = _Relay(task, own, job)
        code = job.conclude(relay.run(descriptors))
    if relay.ended_by in _ENDING or (relay.ended_by and code == 128 + relay.ended_by):
        signal.raise_signal(relay.ended_by)  # it was meant for the caller as well
    return code


class _AttachedJob:
    """The job as the server knows it: why it waits, and how it ended."""

    def __init__(self, session: Session, job: int, program: str) -> None:
        self.id: Final = job
        self._session, self._program = session, program
        self._is_open = True
        self._is_cancelled = False
        self._said = ""

    def await_task(self, listener: socket.socket) -> socket.socket | None:
        """None if the job has ended without it."""
        listener.settimeout(_LOOK_EVERY)
        while True:
            try:
                task = listener.accept()[0]
            except TimeoutError:
                if self._has_ended_unstarted():
                    return None
                continue
            if sockets.peer(task)[1] == os.geteuid():
                if self._said:
                    self._say(f"job {self.id} has started")
                return task
            task.close()

    def cancel(self) -> None:
        self._is_cancelled = True
        with suppress(InputError, UnreachableError):  # the task ends anyway when it finds no client
            self._session.ask(Change("cancel", [Target(self.id)]), Changed)

    def cancel_if_open(self) -> None:
        if self._is_open and not self._is_cancelled:
            self.cancel()
            self._say(f"job {self.id} was cancelled")

    def conclude(self, code: int | None) -> int:
        """Waits until the resources are free, and says why it ended if that was not the command's doing.

        `code` is the command's own, if the task lived to tell it.
        """
        try:
            job, attempt = self._await_end()
        except (InputError, UnreachableError):
            if code is None:
                raise
            self._is_open = False
        else:
            is_own = attempt is not None and attempt.outcome in ("done", "failed") and code is not None
            code = attempt.exit_code if attempt and code is None else code
            if not is_own:
                self._say(f"job {self.id} {_ending(job, attempt)}")
                code = code or _FAILED
        return 128 - code if code and code < 0 else code or 0

    def _say(self, message: str) -> None:
        if sys.stderr is not None:
            with suppress(OSError):  # the terminal may have gone
                print(f"{self._program}: {printable(message)}", file=sys.stderr, flush=True)

    def _await_end(self) -> tuple[Job, Attempt | None]:
        """A job that has been requeued stays open."""
        while True:
            self._session.wait_once(Wait([self.id], _LOOK_EVERY))
            found = self._session.ask(ListAttempts(Target(self.id)), Attempts)
            self._is_open = found.job.state not in ENDED
            if found.ended or not self._is_open:
                return found.job, next(iter(found.ended), None)

    def _has_ended_unstarted(self) -> bool:
        try:
            job = self._session.wait_once(Wait([self.id], 0, tells=False))[0]
            why = "" if job.start or job.end else self._obstacle(job)
        except UnreachableError as error:
            job, why = None, str(error)
        if why and why != self._said:
            self._say(f"job {self.id} waits: {why}" + ". Ctrl-C cancels it." * (not self._said))
            self._said = why
        return job is not None and job.state in ENDED

    def _obstacle(self, job: Job) -> str:
        if job.state == "held":
            return f"it is held, until `slotwise release {job.id}`"
        if job.reason:
            return job.reason
        server = self._session.ask(Describe(), Server)
        needs = {CPUS: (job.cpus, "cpus"), MEMORY: (job.memory_mb, "memory"), GPUS: (job.gpus, "GPUs")}
        short = [
            word
            for name, (amount, word) in needs.items()
            if amount and amount > server.resources.get(name, 0) - server.in_use.get(name, 0)
        ]
        if short:
            return f"other jobs have the {' and '.join(short)} that it needs"
        return f"for its turn, which `slotwise why {job.id} --from queue` explains"


class _Relay:
    """Passes keys, output and signals between the caller and the task, until that has ended."""

    def __init__(self, task: socket.socket, pty: Pty | None, job: _AttachedJob) -> None:
        self.ended_by = 0
        """The last signal that would have ended the caller."""
        self._task, self._pty, self._job = task, pty, job

    def run(self, descriptors: list[int]) -> int | None:
        """Gives the command's exit code, or minus its signal. None if the task was killed."""
        given = {each: each for each in descriptors}
        if self._pty:
            given |= self._pty.descriptors()
        elif terminal.is_in_background(0):  # nothing would keep it from reading the shell's keys
            given.pop(0, None)
        with ExitStack() as stack:
            signals = stack.enter_context(_caught(*_PASSED_ON, *_ENDING, *_OF_THE_TERMINAL))
            if self._pty:
                stack.enter_context(closing(self._pty)).make_raw()
            try:
                attach.offer(self._task, given)
                answer = self._until_answer(signals)
            except ConnectionError:
                answer = b""
            if self._pty:
                self._pty.drain()
                if not answer or answer.startswith(b"-"):
                    self._pty.end_line()
        return int(answer) if answer else None

    def _until_answer(self, signals: int) -> bytes:
        pty, task = self._pty, self._task.fileno()
        while not (pty and pty.is_lost):
            poll = select.poll()
            for each in {
                task: select.POLLIN,
                signals: select.POLLIN,
                **(pty.events() if pty else {}),
            }.items():
                poll.register(*each)
            ready = {descriptor for descriptor, _ in poll.poll(1000 * _LOOK_EVERY)}
            if task in ready:
                return self._task.recv(64)
            for number in os.read(signals, 64) if signals in ready else b"":
                self._on_signal(number)
            if pty:
                pty.relay(ready)
        self._job.cancel()
        self._task.shutdown(socket.SHUT_RDWR)
        return b""

    def _on_signal(self, number: int) -> None:
        if number in _ENDING:
            self.ended_by = number
            self._job.cancel()
            if number == signal.SIGHUP:
                self._pass_on(number)
        elif number == signal.SIGTSTP:
            self._suspend()
        elif self._pty and number in _OF_THE_TERMINAL:
            self._pty.copy_size()
            if number == signal.SIGCONT and not terminal.is_in_background(0):
                self._pty.make_raw()
        else:
            self.ended_by = self.ended_by or (number if number == signal.SIGINT else 0)
            self._pass_on(number)

    def _suspend(self) -> None:
        """The job keeps its resources meanwhile."""
        self._pass_on(signal.SIGSTOP)
        if self._pty:
            self._pty.restore()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        if self._pty:
            self._pty.make_raw()
        self._pass_on(signal.SIGCONT)

    def _pass_on(self, number: int) -> None:
        with suppress(ConnectionError):  # its answer is yet to be read
            self._task.send(bytes([number]), socket.MSG_NOSIGNAL)


class _Watchdog:
    """A shell that outlives a client that is killed, to cancel its job and restore its terminal."""

    def __init__(self, home: Home, address: Path) -> None:
        tidy = [sys.executable, "-P", "-m", __name__, str(home.root), str(address)]
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "slotwise-exec", *tidy],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=0 if os.isatty(0) else subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def guard(self, job: int, modes: terminal.Modes | None = None) -> None:
        self._tell(f"{job} {marshal.dumps(modes).hex()}")

    def close(self) -> None:
        self._tell("")
        self._shell.kill()
        self._shell.communicate()

    def _tell(self, line: str) -> None:
        assert self._shell.stdin is not None
        with suppress(BrokenPipeError):
            self._shell.stdin.write(line.encode() + b"\n")


def _tidy_up(root: str, address: str, job: str, modes: str) -> None:
    """The watchdog's work. Its stdout is the client's terminal."""
    if earlier := marshal.loads(bytes.fromhex(modes)):
        terminal.restore_if_raw(1, earlier)
    Path(address).unlink(missing_ok=True)
    if (home := Home.find(root)).socket.exists():  # a server that was stopped stays so
        Session(home, print).ask(Change("cancel", [Target(int(job))]), Changed)


@contextmanager
def _listening(address: Path) -> Iterator[socket.socket]:
    try:
        listener = sockets.listen(address)
    except OSError as error:
        raise UnreachableError(f"cannot make a socket in {address.parent}: {error.strerror}") from None
    try:
        yield listener
    finally:
        listener.close()
        address.unlink(missing_ok=True)


@contextmanager
def _caught(*numbers: signal.Signals) -> Iterator[int]:
    """A pipe with a byte for each of these signals, but for ignored ones. Only the main thread gets any."""
    reading, writing = os.pipe()
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda caught, _: os.write(writing, bytes([caught])))
        for number in numbers
        if is_main and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield reading
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        os.close(reading)
        os.close(writing)


def _in_files(files: Files) -> set[int]:
    named = (files.input, files.output, files.error or files.output)
    return {descriptor for descriptor, name in enumerate(named) if name}


def _own_shell() -> list[str]:
    with suppress(KeyError):
        return [os.environ.get("SHELL") or pwd.getpwuid(os.geteuid()).pw_shell or "/bin/sh"]
    return ["/bin/sh"]


def _ending(job: Job, attempt: Attempt | None) -> str:
    if attempt is None or attempt.outcome == "cancelled":
        return "was cancelled" + (f": {job.reason}" if job.reason else "")
    if job.state not in ENDED:
        return "was requeued, which a command in a terminal cannot be"
    return job.reason if attempt.outcome == "timeout" else f"was ended: {job.reason or attempt.outcome}"


if __name__ == "__main__":
    _tidy_up(*sys.argv[1:])
