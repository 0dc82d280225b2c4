"""The commands that follow jobs while they run: `run`, `wait` and `logs`."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Any, Final, Self

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import FAILED, PROGRESS_DELAY, TIMED_OUT, as_json, note, show_bytes, show_json, warn
from slotwise.common import units
from slotwise.common.text import counted, printable
from slotwise.errors import OutputError
from slotwise.queue.home import STREAMS
from slotwise.report.jobs import MOST_NAMED, counts, ending, failure, job_ids, shortened, task_id

if TYPE_CHECKING:
    from slotwise.queue.client.logs import Log, Piece
    from slotwise.queue.client.submit import Run
    from slotwise.queue.home import Stream
    from slotwise.queue.requests import Attempt, Job

BAR_WIDTH: Final = 20
_ERASE: Final = "\r\x1b[K"
_LIVE_EVERY, _QUIET_EVERY = 0.25, 30.0


class JobProgress:
    """How far some jobs have come, on the last line of a terminal, which their own output pushes down."""

    def __init__(self, quiet: bool = False) -> None:
        self.is_live: Final = not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._began = time.monotonic()
        self._first: tuple[float, int] | None = None
        """When the line was first drawn, and how many tasks had ended by then."""
        self._is_drawn = self._is_mid_line = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # the terminal may have gone
            self.end_line()

    def update(self, jobs: Sequence["Job"]) -> None:
        if self.is_live and time.monotonic() - self._began >= PROGRESS_DELAY:
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            line = shortened(self._line(jobs), width - 1)
            print("\n" * self._is_mid_line + _ERASE + line, end="", file=sys.stderr, flush=True)
            self._is_drawn, self._is_mid_line = True, False

    def show(self, data: bytes, which: "Stream") -> None:
        stream = sys.stdout if which == "out" else sys.stderr
        self._erase()
        show_bytes(data, stream)
        if stream is sys.stderr or stream.isatty():
            self._is_mid_line = not data.endswith(b"\n")

    def say(self, message: str) -> None:
        self.end_line()
        warn(message)

    def end_line(self) -> None:
        """Whatever comes next begins a line of its own."""
        self._erase()
        print(end="\n" * self._is_mid_line, file=sys.stderr)
        self._is_mid_line = False

    def _erase(self) -> None:
        if self._is_drawn:
            print(_ERASE, end="", file=sys.stderr, flush=True)
            self._is_drawn = False

    def _line(self, jobs: Sequence["Job"]) -> str:
        total = sum(job.tasks for job in jobs)
        ended = sum(job.done + job.failed + job.cancelled for job in jobs)
        full, now = BAR_WIDTH * ended // total, time.monotonic()
        since, ended_then = self._first = self._first or (now, ended)
        times = units.duration(now - self._began)
        if ended > ended_then:
            times += f", about {units.duration((total - ended) * (now - since) / (ended - ended_then))} left"
        state = counts(jobs, ("running", "failed")) or printable(jobs[0].reason)
        return f"{'█' * full}{'░' * (BAR_WIDTH - full)} {ended:,}/{total:,}  {times}  {state}"


@click.command()
@options.ids
@click.option("--timeout", metavar="DURATION", help="Give up after so long, with exit 124. The jobs go on.")
@click.option("--started", is_flag=True, help="Wait only until the jobs have started.")
@options.json
def wait(ids: tuple[str, ...], timeout: str | None, started: bool, json: bool) -> None:
    """Wait until jobs have ended.

    The exit code is 1 if any failed or was cancelled. With no ID it is for all of your jobs,
    including those that have ended since you last waited.

    \b
    Examples:
      slotwise wait
      slotwise wait 12 15-20 --timeout 10m
    \f
    Inside a job it is for later jobs only. That job keeps its cpus while it waits.

    `--json` prints the [`jobs`](json.md#job).
    """
    waiter = Waiter(options.open_queue())
    code = waiter.wait(ids or None, timeout, started=started)
    if json:
        show_json({"jobs": as_json(waiter.jobs)})
    sys.exit(code)


class Waiter:
    """Waits for jobs on behalf of `wait`, `submit --wait` and `reserve --wait`."""

    def __init__(self, queue: "slotwise.Queue") -> None:
        self.jobs: list[Job] = []
        """As they were last seen."""
        self._queue, self._progress = queue, JobProgress()
        self._held: set[int] = set()

    def wait(self, ids: Iterable[int | str] | None, timeout: str | None = None, started: bool = False) -> int:
        """Gives the exit code."""
        every = _LIVE_EVERY if self._progress.is_live else _QUIET_EVERY
        with self._progress:
            try:
                self.jobs = self._queue.wait(
                    ids, timeout=timeout, started=started, progress=self._update, every=every
                )
            except TimeoutError as error:
                self._progress.say(f"slotwise: {error}")
                return TIMED_OUT
        bad = [job for job in self.jobs if job.state in ("failed", "cancelled")]
        for job in bad[:MOST_NAMED]:
            self._progress.say(failure(job))
        if bad[MOST_NAMED:]:
            self._progress.say(f"{len(bad):,} jobs in all did not succeed.")
        return FAILED if bad else 0

    def _update(self, jobs: list["Job"]) -> None:
        self.jobs = jobs
        if held := [job.id for job in jobs if job.state == "held" and job.id not in self._held]:
            self._progress.say(f"Waiting for held {job_ids(held)}. To go on: slotwise release")
            self._held.update(held)
        self._progress.update(jobs)


@click.command()
@click.argument("file")
@options.job
@click.option("--fresh", is_flag=True, help="Run every line, even if an earlier run finished some.")
@click.option("--resume", is_flag=True, help="Go on with the last run, even if it had another environment.")
@click.option("--quiet", "-q", is_flag=True, help="Print only failures. `slotwise logs` has the output.")
@options.json
def run(file: str, quiet: bool, json: bool, **arguments: Any) -> None:
    """Run each line of a file as a shell command, and wait.

    FILE may be - for stdin. Each line's output is printed whole as it ends. After a failure or
    an interruption, the same command in the same environment runs only the lines that are not
    done, and prints the output of all.

    \b
    Examples:
      slotwise run commands.txt
      slotwise run sweep.txt --gpus 1 --retries 2
      ls *.log | sed 's/^/gzip /' | slotwise run - -j 4
    \f
    Each line runs as bash would run it, and its task's id is its line number. Blank lines and those that
    begin with `#` are skipped. Simple lines run without bash, and so do not read `BASH_ENV`. As many run at
    once as the queue has cpus. With `--retries`, only the last attempt's output is printed. Exit 0 means that
    every line has run and that all its output was written.

    The same command, in the same directory and environment, goes on as follows:

    - After failures, it runs the failed lines and those that you have since edited or added.
    - After Ctrl-C or TERM, which cancel the job, it runs the lines that are not done.
    - After a closed terminal or KILL, it attaches to the job. An edited file is refused while that is open.
    - After a reader that left early, as `head` does, it attaches while the job runs, and later starts anew.
    - After a success, or with lines from stdin or a pipe, it starts anew.

    Another environment is another run. Variables that only describe a login, such as `TERM`, `DISPLAY`,
    `SSH_*` and `TMUX*`, do not count unless the file names them. A resumed run first prints the output of the
    lines that are done, but for what an earlier run wrote to the same file and is still there. So both `>`
    and `>>` give each line once, unless a run was killed while it wrote.

    The file may have {queue.requests.MOST_TASKS} commands and {formats.shell.LARGEST_FILE:bytes}, and a line
    128 KB. It may be gzipped, and have a BOM or CRLF. A line that ends in a backslash is refused.

    `--json` prints [the job](json.md#job), with the number of lines that were `already_done` and the
    [attempts](json.md#attempt) that were `failures`. It leaves the output to `logs`.
    """
    began, queue = time.monotonic(), options.open_queue()
    if file == "-" and sys.stdin is None:
        raise click.UsageError("the standard input is closed")
    submitted = queue.submit_lines(sys.stdin.buffer if file == "-" else file, **arguments)
    with _Interruption(submitted) as interruption:
        if submitted.already_done or submitted.resumed:
            done = f"{submitted.already_done:,} of {counted(len(submitted), 'line')} done"
            warn(f"Resuming as job {submitted.id}, with {done}. --fresh would run them all.")
        job, failures, lost = _watch_run(submitted, interruption, quiet, shows_output=not (quiet or json))
    if interruption.signal:
        sys.exit(128 + interruption.signal)
    _name_failures(submitted, failures)
    for line in list(lost)[:MOST_NAMED]:
        warn(
            f"line {line} is done, but its output is incomplete: {lost[line]}. --fresh runs all lines again."
        )
    if not quiet or job.state != "done":
        again = " The same command runs the rest." * bool(
            submitted.can_resume and job.start and job.state != "done"
        )
        warn(f"Job {job.id}: {counts([job])} in {units.duration(time.monotonic() - began)}.{again}")
    if json:
        outcome = {"already_done": submitted.already_done, "failures": as_json(failures)}
        show_json(as_json(job) | outcome)
    sys.exit(0 if job.state == "done" and not lost else FAILED)


def _watch_run(
    submitted: "Run", interruption: "_Interruption", quiet: bool, shows_output: bool
) -> tuple["Job", list["Attempt"], dict[int, str]]:
    """Gives the ended job, its failures, and by line what has become of output that is not whole."""
    failures: dict[int, Attempt] = {}
    lost: dict[int, str] = {}
    with JobProgress(quiet) as progress:
        for job, logs in submitted.watch(_descriptor_of_stdout() if shows_output else None):
            interruption.cancel_if_caught(progress.say)
            shown = _show_logs(logs, progress) if shows_output else None
            for log in logs:
                damage = (
                    submitted.resumed and log.damage() if shown is None else shown.get(log.attempt.serial)
                )
                if log.attempt.outcome != "done":
                    failures[log.attempt.task] = log.attempt
                elif damage:
                    lost[log.attempt.task] = damage
            progress.update([job])
    return job, [failures[line] for line in sorted(failures) if job.state != "done"], lost


def _show_logs(logs: list["Log"], progress: JobProgress) -> dict[int, str]:
    """By serial, why one was not whole. Small ones that follow each other are written together."""
    damage: dict[int, str] = {}
    for is_small, group in groupby(((log, log.small_stdout()) for log in logs), lambda each: bool(each[1])):
        if is_small:
            progress.show(b"".join(text or b"" for _, text in group), "out")
        else:
            damage |= {log.attempt.serial: _show_log(log, progress) for log, _ in group}
    return damage


def _show_log(log: "Log", progress: JobProgress) -> str:
    """Says why that was not all, if it was not."""
    try:
        for piece in log.read([each for each in STREAMS if not log.own_file(each)]):
            progress.show(piece.data, piece.stream)
    except OutputError:
        return log.damage()
    return ""


def _descriptor_of_stdout() -> int | None:
    try:
        return sys.stdout.fileno()
    except (AttributeError, OSError):  # it is closed, or no file
        return None


def _name_failures(submitted: "Run", failures: list["Attempt"]) -> None:
    for attempt in failures[:MOST_NAMED]:
        command = shortened(submitted.line(attempt.task), 200)
        warn(f"line {attempt.task} failed ({ending(attempt)}): {command}")
    if rest := failures[MOST_NAMED:]:
        more = counted(len(rest), "more line")
        warn(f"{more} failed, which `slotwise status {submitted.id} --all` names.")


class _Interruption:
    """INT or TERM cancels the job, and the output of lines that still finish is printed. A second leaves.

    A hangup is not caught: the job outlives its terminal.
    """

    def __init__(self, submitted: "Run") -> None:
        self.signal = 0
        self._submitted, self._has_cancelled = submitted, False

    def __enter__(self) -> Self:
        caught = [
            each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN
        ]
        self._before = {each: signal.signal(each, self._catch) for each in caught}
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for each, handler in self._before.items():
            signal.signal(each, handler)
        self.cancel_if_caught(warn)
        if kind is BrokenPipeError and not self.signal:
            self._submitted.abandon()
            note(f"Job {self._submitted.id} goes on, though nothing reads its output.")

    def cancel_if_caught(self, say: Callable[[str], None]) -> None:
        if self.signal and not self._has_cancelled:
            self._submitted.cancel()
            self._has_cancelled, job = True, self._submitted.id
            again = "The same command" if self._submitted.can_resume else f"`slotwise retry {job}`"
            say(f"Cancelled job {job}. {again} resumes it.")

    def _catch(self, number: int, _frame: object) -> None:
        if self.signal:
            raise KeyboardInterrupt
        self.signal = number


@click.command()
@options.ids
@click.option("--follow", "-f", is_flag=True, help="Go on printing, through retries, until the job ends.")
@click.option("--attempt", type=int, metavar="N", help="This attempt, from 1. The default is the last.")
@click.option("--stdout", is_flag=True, help="Only what went to stdout.")
@click.option("--stderr", is_flag=True, help="Only what went to stderr.")
@click.option("--tail", "-n", type=int, metavar="N", help="Only the last N lines of each.")
@options.json
def logs(ids: tuple[str, ...], stdout: bool, stderr: bool, json: bool, **arguments: Any) -> None:
    """Print what a job printed.

    Its stdout goes to stdout, and its stderr to stderr. With no ID it is your latest job.

    \b
    Examples:
      slotwise logs -f
      slotwise logs 12 > results.txt     an array's tasks, in order
      slotwise logs 12_3 --stderr --tail 20
    \f
    An array's tasks come in order, each under a header on stderr. If output was dropped, or its file is no
    longer the size that was written, the command prints the rest, names the task and exits with 1.

    `--json` prints `logs`, which are [attempts](json.md#attempt) with the paths of their `stdout` and
    `stderr`, or null. Their `damage` is empty if those are whole.
    """
    queue = options.open_queue()
    chosen = ids or str(queue.job().id)
    if json and arguments["follow"]:
        raise click.UsageError("--json prints one document, so it takes no --follow")
    if json:
        show_json({"logs": [_log_entry(log) for log in queue.logs(chosen, attempt=arguments["attempt"])]})
        return
    streams: list[Stream] = ["out", "err"] if stdout == stderr else ["out"] if stdout else ["err"]
    jobs = queue.status(chosen).jobs
    arrays = {job.id for job in jobs if job.array}
    is_one = len(jobs) == 1 and (not arrays or (len(ids) == 1 and ids[0].partition("_")[2].isdecimal()))
    try:
        has_output = _show_pieces(queue.read(chosen, streams=streams, **arguments), arrays, is_one)
        if not has_output:
            _explain_silence(jobs[0])
    except OutputError as error:
        warn(f"slotwise: {error}")
        sys.exit(FAILED)


def _explain_silence(job: "Job") -> None:
    if job.state == "failed":
        warn(f"There is no output. {failure(job)}")
    elif sys.stderr.isatty():
        warn("There is no output." if job.end else f"There is no output yet. Job {job.id} is {job.state}.")


def _show_pieces(pieces: Iterator["Piece"], arrays: set[int], is_one: bool) -> bool:
    """Says whether there was anything. A header names the task and attempt where that is not plain."""
    screen, last = JobProgress(quiet=True), None
    for piece in pieces:
        attempt = piece.attempt
        source = (attempt.job, attempt.task, attempt.attempt)
        if source != last and (last or not is_one):
            again = f", attempt {attempt.attempt}" * (attempt.attempt > 1)
            screen.say(f"==> {task_id(attempt, attempt.job in arrays)}{again} <==")
        screen.show(piece.data, piece.stream)
        last = source
    return last is not None


def _log_entry(log: "Log") -> dict[str, object]:
    paths = {"stdout": log.path("out"), "stderr": log.path("err")}
    found = {name: str(path) if path.exists() else None for name, path in paths.items()}
    return {**as_json(log.attempt), **found, "damage": log.damage()}
