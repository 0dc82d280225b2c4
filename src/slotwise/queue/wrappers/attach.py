"""The task of `slotwise exec`: runs a command on the descriptors of a client that waits for it.

Usage: python -I -S attach.py SOCKET COMMAND...

The client sends one line with its descriptors, and then a byte for each signal that the command is to get.
The answer is the command's exit code. The task ends as the command does, or as soon as the client has gone.
"""

import errno
import fcntl
import os
import resource
import select
import signal
import socket
import struct
import sys
import termios
from typing import Final, NoReturn

MOST_DESCRIPTORS: Final = 250
"""The kernel passes 253 in a message."""
TERMINAL: Final = -1
"""In place of a descriptor's number: it is to be the controlling terminal."""
_SHELLS: Final = b"sh ash bash dash ksh mksh zsh csh tcsh fish nu xonsh elvish".split()
_CREDENTIALS: Final = struct.Struct("iII")


def offer(client: socket.socket, descriptors: dict[int, int]) -> None:
    """The client's side. The keys are the numbers that the descriptors are to have in the command."""
    line = " ".join(map(str, descriptors))
    socket.send_fds(client, [line.encode() + b"\n"], list(descriptors.values()))


def main(address: str, command: list[str]) -> NoReturn:
    try:
        client = _connect(address)
        line, received, _, _ = socket.recv_fds(client, 4096, MOST_DESCRIPTORS + 1)
        if not line:
            raise ConnectionError
        descriptors = dict(zip(map(int, line.split()), received, strict=True))
    except (OSError, ValueError):
        sys.exit("Nothing was run: the command that asked for this job in its terminal has ended.")
    # What is sent to the whole task is meant for the command.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    if not (child := os.fork()):
        _become(command, descriptors)
    for descriptor in received:
        os.close(descriptor)
    _end_with(_supervise(child, client, TERMINAL in descriptors))


def _connect(address: str) -> socket.socket:
    folder, name = os.path.split(address)
    client = socket.socket(socket.AF_UNIX)
    try:
        client.connect(f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{name}")  # an address has 107 bytes
    finally:
        os.unlink(address)
    credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    if _CREDENTIALS.unpack(credentials)[1] != os.geteuid():
        raise PermissionError
    return client


def _become(command: list[str], descriptors: dict[int, int]) -> NoReturn:
    try:
        os.setsid()
        environment = _first_environment()
        if TERMINAL in descriptors:
            fcntl.ioctl(descriptors[TERMINAL], termios.TIOCSCTTY, 0)
        above = max([2, *descriptors]) + 1
        moved = {to: fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, above) for to, each in descriptors.items()}
        for descriptor in descriptors.values():
            os.close(descriptor)
        for number in moved.keys() - {TERMINAL}:
            os.dup2(moved[number], number)
        for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):  # Python has changed these
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _execute(command, environment)
    except OSError as error:
        is_missing = error.errno == errno.ENOENT
        why = "command not found" if is_missing and "/" not in command[0] else error.strerror
        os.write(2, f"slotwise: cannot run {command[0]!r}: {why}\n".encode(errors="replace"))
        os._exit(127 if is_missing else 126)
    finally:
        os._exit(126)


def _first_environment() -> dict[bytes, bytes]:
    """As the runner gave it. Python may have added a locale since."""
    with open("/proc/self/environ", "rb") as file:
        return dict(each.partition(b"=")[::2] for each in file.read().split(b"\0") if each)


def _execute(command: list[str], environment: dict[bytes, bytes]) -> None:
    """As a shell would, which runs a script without #! itself."""
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execve("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *command], environment)


def _supervise(child: int, client: socket.socket, has_terminal: bool) -> int:
    """Gives the exit code, or minus the signal."""
    wakeups, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: _hang_up_shells(child) if has_terminal else None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGCHLD, signal.SIGTERM))
    while not (found := os.waitpid(child, os.WNOHANG))[0]:
        if wakeups in select.select([client.fileno(), wakeups], [], [])[0]:
            os.read(wakeups, 256)
        elif numbers := _receive(client):
            for number in numbers:
                _send(child, number)
        else:
            _send(child, signal.SIGHUP)
            return -signal.SIGHUP  # the runner ends whatever is left
    code = os.waitstatus_to_exitcode(found[1])
    try:
        client.send(b"%d" % code)
    except OSError:
        pass
    return code


def _hang_up_shells(pid: int) -> None:
    """An interactive one ignores the TERM that ends a task. It may run under a program such as srun."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as line, open(f"/proc/{pid}/task/{pid}/children") as children:
            name, *flags = line.read().rstrip(b"\0").split(b"\0")
            below = children.read().split()
        if name.rpartition(b"/")[2].lstrip(b"-") in _SHELLS and all(each.startswith(b"-") for each in flags):
            os.kill(pid, signal.SIGHUP)
    except OSError:
        return
    for child in below:
        _hang_up_shells(int(child))


def _receive(client: socket.socket) -> bytes:
    try:
        return client.recv(256)
    except OSError:
        return b""


def _send(child: int, number: int) -> None:
    try:
        os.killpg(child, number)
    except ProcessLookupError:  # it has yet to make its session
        os.kill(child, number)
    except PermissionError:
        pass


def _end_with(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
