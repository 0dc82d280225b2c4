"""The processes of a step: starts them, passes signals on, and gives srun's exit code.

The runner signals each process of a job itself, so srun passes on only what others send it.
"""

import os
import signal
import time
from contextlib import suppress
from typing import Final, NamedTuple, NoReturn

from slotwise.queue.runner import processes
from slotwise.queue.sbatch.environment import Environment
from slotwise.queue.sbatch.options import OptionError
from slotwise.slurm_cli import say
from slotwise.slurm_cli.step_streams import StepStreams

_ENDING: Final = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_PASSED_ON: Final = _ENDING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGURG, signal.SIGXCPU}
_AWAITED: Final = _PASSED_ON | {signal.SIGCHLD}
_GRACE: Final = 10.0
"""Seconds from TERM to KILL, when srun ends its tasks."""
_NEVER: Final = float("inf")


class Launch(NamedTuple):
    command: list[str]
    environment: Environment


class StepTasks:
    """Each task leads a process group, unless it needs the terminal."""

    def __init__(self, step: str, host: str, streams: StepStreams, directory: str | None) -> None:
        self._step, self._host, self._streams, self._directory = step, host, streams, directory
        self._has_groups: Final = not any(map(os.isatty, range(3)))
        self._ranks: Final[dict[int, int]] = {}
        """By pid, those that run."""
        self._codes: Final[dict[int, int]] = {}
        """By rank: the exit status, or minus the signal."""
        self._deadline = _NEVER
        self._is_ending = False

    def run(
        self, launches: list[Launch], kills_on_bad_exit: bool, limit: int | None, patience: int | None
    ) -> int:
        """`patience` is the seconds for which the others may go on once one has ended."""
        descriptors = [self._streams.of(rank) for rank in range(len(launches))]
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        self._deadline = time.monotonic() + (limit or _NEVER)
        for rank, launch in enumerate(launches):
            self._ranks[self._start(launch, descriptors[rank], mask)] = rank
        self._streams.start()
        while self._ranks:
            self._await_signal()
            self._collect()
            if kills_on_bad_exit and self._ranks and any(self._codes.values()):
                self._end()
            if patience and self._codes and not self._is_ending:
                self._deadline = min(self._deadline, time.monotonic() + patience)
        self._streams.finish()
        return self._conclude()

    def _start(self, launch: Launch, descriptors: tuple[int, int, int], mask: set[int]) -> int:
        try:
            pid = os.fork()
        except OSError as error:
            self._send(signal.SIGKILL)
            raise OptionError(f"Task launch for StepId={self._step} failed: {error.strerror}") from None
        if not pid:
            self._become(launch, descriptors, mask)
        if self._has_groups:
            with suppress(OSError):  # the task does so too, and may be first
                os.setpgid(pid, pid)
        return pid

    def _become(self, launch: Launch, descriptors: tuple[int, int, int], mask: set[int]) -> NoReturn:
        """As in Slurm, a task that cannot start exits with the number of its error."""
        call, name, code = "chdir", self._directory, 1
        try:
            if self._has_groups:
                os.setpgid(0, 0)
            for own, descriptor in enumerate(descriptors):
                if own != descriptor:
                    os.dup2(descriptor, own)
            os.chdir(self._directory or ".")
            for number in (signal.SIGPIPE, signal.SIGXFSZ, *_PASSED_ON):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            call, name = "execve", launch.command[0]
            os.execve(
                _find(name, launch),
                launch.command,
                launch.environment | {b"SLURM_TASK_PID": b"%d" % os.getpid()},
            )
        except OSError as error:
            say("slurmstepd", f"error: {call}(): {name}: {error.strerror}")
            code = error.errno or code
        finally:
            os._exit(code)

    def _await_signal(self) -> None:
        left = self._deadline - time.monotonic()
        sent = signal.sigtimedwait(_AWAITED, min(max(left, 0), 3600))
        if left <= 0 and self._is_ending:
            self._deadline = _NEVER
            self._send(signal.SIGKILL)
        elif left <= 0:
            self._end()
        if sent is None or sent.si_signo == signal.SIGCHLD or _is_runner(sent.si_pid):
            return
        if sent.si_pid or self._has_groups:  # the terminal signals the whole group
            self._send(sent.si_signo)
        if sent.si_pid and sent.si_signo == signal.SIGTERM and not self._is_ending:
            self._is_ending, self._deadline = True, time.monotonic() + _GRACE

    def _collect(self) -> None:
        while self._ranks and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if self._has_groups and ended.si_pid in self._ranks:
                with suppress(OSError):  # what it left running, while its id is still taken
                    os.killpg(ended.si_pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1])
            if ended.si_pid in self._ranks:
                self._codes[self._ranks.pop(ended.si_pid)] = code

    def _end(self) -> None:
        if not self._is_ending:
            say("srun", f"Terminating StepId={self._step}")
            self._is_ending, self._deadline = True, time.monotonic() + _GRACE
            self._send(signal.SIGTERM)

    def _send(self, number: int) -> None:
        for pid in self._ranks:
            with suppress(OSError):
                (os.killpg if self._has_groups else os.kill)(pid, number)

    def _conclude(self) -> int:
        """A signal counts above any exit status."""
        failures = [code for code in dict.fromkeys(self._codes.values()) if code]
        for code in failures:
            from slotwise.common.arguments import as_ranges

            ranks = sorted(rank for rank, own in self._codes.items() if own == code)
            listed = ",".join(
                f"{each[0]}-{each[-1]}" if each.step == 1 < len(each) else ",".join(map(str, each))
                for each in as_ranges(ranks)
            )
            how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
            say("srun", f"error: {self._host}: task{'s' * (len(ranks) > 1)} {listed}: {how}")
        worst = min(failures, default=0)
        return 128 - worst if worst < 0 else max(failures, default=0)


def _find(name: str, launch: Launch) -> str:
    """On the task's path, or else srun's, and last in the directory."""
    if "/" in name:
        return name
    own = os.fsdecode(launch.environment.get(b"PATH", b""))
    paths = (f"{folder}/{name}" for folder in (*own.split(":"), *os.get_exec_path()) if folder)
    return next((each for each in paths if os.access(each, os.X_OK) and not os.path.isdir(each)), name)  # noqa: PTH112


def _is_runner(pid: int) -> bool:
    """It is the ancestor that is no part of the job."""
    ancestor = processes.look_up(os.getppid())
    while ancestor and ancestor.pid != pid:
        ancestor = processes.look_up(ancestor.parent)
    return ancestor is not None and processes.marker_of(pid) != processes.marker_of(os.getpid())
