"""Admits new jobs. Any client may have made a request, so all of it is checked before it is acted on."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import chain, pairwise
from signal import NSIG
from typing import Final

from msgspec import msgpack, structs

from slotwise.errors import InputError, UnreachableError
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, LATEST_TIME, MEMORY
from slotwise.queue.config import class_for
from slotwise.queue.gpu_variables import CUDA
from slotwise.queue.home import Disk, Home
from slotwise.queue.requests import LINES_PER_CHUNK, MOST_TASKS, NeverRunsError, Spec, Submit, Submitted
from slotwise.queue.server.configuration import checked_limits
from slotwise.queue.server.database import Database, digest
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.gpu_health import GpuHealth
from slotwise.queue.server.jobs import (
    ActiveJob,
    JobTable,
    awaited_by,
    default_name,
    owner_of,
    printable_name,
    requirements_of,
    state_of,
)
from slotwise.queue.server.records import DONE, WAITING, JobRecord, TaskStates
from slotwise.queue.task_ids import Span, count_tasks

LARGEST_TASK_ID: Final = (1 << 53) - 1
LONGEST_LIMIT: Final = 100 * 365 * 86_400
LONGEST_NAME: Final = 1000
LARGEST_PROGRAM: Final = 8 << 20
"""Bytes of command and environment. Linux passes a quarter of this by default."""
MOST_RETRIES: Final = 1000
HIGHEST_PRIORITY: Final = 1 << 32
_SESSION_VARIABLES: Final = b"""
    _ SHLVL PWD OLDPWD PS[0-4] PROMPT_COMMAND HIST(FILE|SIZE|FILESIZE|CONTROL|TIMEFORMAT) MAIL MOTD_SHOWN
    TERM TERM_(PROGRAM.*|SESSION_ID) TERM(CAP|INFO|INFO_DIRS) TTY GPG_(TTY|AGENT_INFO) COLUMNS
    COLORTERM COLORFGBG LS_COLORS LESS(OPEN|CLOSE) LC_TERMINAL.* VTE_VERSION SHELL_SESSION_ID
    DISPLAY WAYLAND_DISPLAY XAUTHORITY WINDOW(ID|PATH) SESSION_MANAGER DESKTOP_(SESSION|STARTUP_ID) GDMSESSION
    XDG_(SESSION_.*|SEAT.*|VTNR|RUNTIME_DIR|CURRENT_DESKTOP|MENU_PREFIX|ACTIVATION_TOKEN) KRB5CCNAME
    INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID MANAGERPID MEMORY_PRESSURE_.* SELINUX_.*_(REQUESTED|RANGE)
    STY TMUX(_.*)? ZELLIJ(_.*)? WT_(SESSION|PROFILE_ID) WSL_INTEROP
    (SSH|MOSH|SUDO|DBUS|BYOBU|VSCODE|JPY|GNOME|KONSOLE|KITTY|ITERM|WEZTERM|ALACRITTY|GHOSTTY|TERMINATOR|TILIX)_.*
    (XTERM|STARSHIP|ATUIN|DIRENV|_?P9K|POSH|__LMOD|_CE)_.* _ModuleTable.* CONDA_(SHLVL|PREFIX_[0-9]+)
    SLOTWISE_(SEAT|ATTEMPT)
"""
_OF_A_SESSION: Final = b"|".join(_SESSION_VARIABLES.split())
_FOLDER_OF_A_SESSION: Final = rb"/\.(vscode|cursor)-server/|/askpass\.sh$|/fnm_multishells/"
_SET_WITH: Final = {b"WINDOW": b"STY", b"LINES": b"COLUMNS"}
"""Names that a user may choose too, each with one that shows that the terminal set it."""
_MOST_VARIABLES_NAMED: Final = 3
Environment = dict[bytes, bytes]
MOST_OPEN_JOBS: Final = 1_000_000
_JOB_BYTES, _TASK_BYTES = 500, 50
_COPIES: Final = 4
"""Of a request on disk: in the store, its copy, and the log of each."""


class Admission:
    """Takes in one job, or resumes the run of a file where the last one stopped."""

    def __init__(
        self, table: JobTable, dispatcher: Dispatcher, gpus: GpuHealth, home: Home, uid: int
    ) -> None:
        self._table: Final = table
        self._database: Final = table.database
        self._dispatcher: Final = dispatcher
        self._config: Final = dispatcher.config
        self._gpus: Final = gpus
        self._home: Final = home
        self._uid: Final = uid
        self._shares: Final = uid != 0 and home.is_shared()
        """Whether the submitter must leave some of everything to other users."""
        self._notices: Final[list[str]] = []

    def submit(self, request: Submit) -> Submitted:
        _check_submit(request)
        token = f"{self._uid}:{request.token}"
        if (known := self._database.job_with_token(token)) is not None:
            return self._submitted(known)
        self._reserve_room(request)
        draft = self._draft(request, token)
        if request.is_trial:
            return Submitted(0)
        self._note_hidden_gpus(request)
        earlier, notice = (
            _find_unfinished_run(self._database, draft, request) if request.resume else (None, "")
        )
        self._notices.extend(filter(None, [notice]))
        has_same_lines = earlier is not None and earlier.lines_digest == draft.lines_digest
        if earlier is not None and earlier.end is None and not has_same_lines:
            raise InputError(
                f"job {earlier.id} is still running an earlier version of this file. "
                "Wait for it or cancel it, and only the rest will run; or give --fresh to run all now"
            )
        draft.environment = self._database.keep_environment(request.environment)
        if earlier and has_same_lines and (earlier.end is None or earlier.spec.array == draft.spec.array):
            return self._resume(self._table.active(earlier), draft)
        return self._add(draft, request.lines, earlier)

    def checked_update(self, record: JobRecord, spec: Spec) -> Spec:
        """The spec that a job gets for one that its user wants."""
        old, config = record.spec, self._config
        if old.reserve and structs.replace(spec, limit=old.limit, name=old.name, on_end=old.on_end) != old:
            raise InputError("a reservation can be given only another time or name")
        if self._shares and old.reserve and not (spec.limit and spec.limit <= config.max_reserve):
            raise self._too_long_a_reservation()
        job_class = (
            old.job_class
            if spec.job_class == old.job_class
            else class_for(config, spec.job_class, False, False)
        )
        spec = structs.replace(
            spec,
            job_class=job_class,
            name=spec.name or old.name,
            limit=spec.limit or (None if old.reserve else config.default_time),
            memory=spec.memory or (0 if old.reserve else config.default_memory),
            chosen_gpus=old.chosen_gpus if 0 < spec.gpus <= len(old.chosen_gpus) else (),
        )
        request = Submit("", spec)
        _check_options(request)
        if len(msgpack.encode(spec)) > len(msgpack.encode(old)) + _JOB_BYTES:
            self._reserve_room(request)
        for job in set(chain(*awaited_by(spec))).difference(*awaited_by(old)):
            self._table.record(job)
        self._check_runnable(structs.replace(record, spec=spec))
        return spec

    def check_longer_run(self, active: ActiveJob, spec: Spec) -> None:
        """Or a user could pass others with a short limit, and then raise it."""
        job, old = active.record, active.record.spec.limit
        if not (self._shares and old and (spec.limit is None or spec.limit > old)):
            return
        for other in self._table.open.values():
            if other.record.submit < job.eligible and other.record.uid != job.uid and other.ready():
                raise InputError(
                    f"job {job.id} started ahead of another user's job {other.record.id}, which still waits,"
                    " so only root can give it more time"
                )

    def check_retry(self, jobs: Iterable[JobRecord]) -> None:
        ended = {job.id for job in jobs if job.spec.reserve and job.end and (job.failed or job.cancelled)}
        self._check_reservations(len(ended))

    def _check_reservations(self, more: int) -> None:
        own = [job for job, active in self._table.reservations.items() if active.record.uid == self._uid]
        if self._shares and more and len(own) + more > 1:
            held = f", and you have job {own[0]}" if own else ""
            raise InputError(f"a user may have one reservation of the shared machine{held}")

    def _too_long_a_reservation(self) -> InputError:
        most = self._config.max_reserve
        return InputError(f"a user may reserve the shared machine for {most:,} s at most (queue.max_reserve)")

    def _draft(self, request: Submit, token: str) -> JobRecord:
        spec, uid = self._with_defaults(request), self._uid
        run_key = digest(str(uid).encode(), spec.directory, spec.file) if spec.file else None
        lines = digest(*request.lines) if spec.file else None
        user, now = owner_of(uid).user, self._table.now
        draft = JobRecord(0, token, uid, user, now, b"", run_key, lines, request.held, spec=spec)
        for job in chain(*awaited_by(spec)):
            self._table.record(job)
        self._check_runnable(draft)
        return draft

    def _check_runnable(self, draft: JobRecord) -> None:
        spec = draft.spec
        if refusal := self._dispatcher.refusal(requirements_of(draft)):
            causes = [each for each in self._config.notices if spec.gpus and "GPU" in each]
            raise NeverRunsError(". ".join([f"the job could never run: {refusal}", *causes]))

    def _with_defaults(self, request: Submit) -> Spec:
        spec, config = request.spec, self._config
        return structs.replace(
            spec,
            name=spec.name or ("reservation" if spec.reserve else default_name(spec.command, spec.file)),
            job_class=class_for(config, spec.job_class, request.debug, spec.reserve),
            limit=self._limit_of_reservation(spec) if spec.reserve else spec.limit or config.default_time,
            memory=spec.memory or (0 if spec.reserve else config.default_memory),
            chosen_gpus=self._chosen_gpus(request),
            limits=spec.limits and self._granted_limits(request),
        )

    def _chosen_gpus(self, request: Submit) -> tuple[str, ...]:
        chosen = self._gpus.chosen_by(request.environment) if request.spec.gpus else None
        if chosen is not None and len(chosen) < request.spec.gpus:
            self._notices.append(f"{CUDA} names too few of the queue's GPUs, so the job may get any.")
            return ()
        return chosen or ()

    def _limit_of_reservation(self, spec: Spec) -> int | None:
        if not self._shares:
            return spec.limit
        most = self._config.max_reserve
        if spec.array or (spec.limit or 0) > most:
            raise self._too_long_a_reservation()
        self._check_reservations(1)
        if spec.limit is None:
            self._notices.append(f"The machine is shared, so the reservation ends after {most:,} s.")
        return spec.limit or most

    def _reserve_room(self, request: Submit) -> None:
        store, jobs = self._database.store, self._table.open
        if store.is_short_of_room:
            raise UnreachableError(store.explain(OSError(0, "no room is left")))
        if len(jobs) >= MOST_OPEN_JOBS:
            raise InputError(f"the queue holds {MOST_OPEN_JOBS:,} open jobs at most; an array counts as one")
        if not self._shares:
            return
        left = MOST_OPEN_JOBS - len(jobs)
        if left <= len(jobs) and left <= sum(active.record.uid == self._uid for active in jobs.values()):
            raise InputError(
                "you have as many open jobs as the shared queue has room left; an array counts as one"
            )
        texts = chain(
            request.lines, _texts_of(request.spec), [request.spec.script], *request.environment.items()
        )
        size = _COPIES * (sum(map(len, texts)) + _JOB_BYTES + _TASK_BYTES * count_tasks(request.spec.array))
        disk, taken = Disk.of(self._home.folder), self._table.scarce_bytes
        if size <= disk.ample_room:
            taken.clear()
        elif disk.is_over_share(taken[self._uid] + size - disk.ample_room):
            raise UnreachableError(
                "the disk of the shared queue is too full for this job; `slotwise forget` frees room"
            )
        else:
            taken[self._uid] += size

    def _granted_limits(self, request: Submit) -> bytes:
        inherited, wanted = self._table.limits, checked_limits(request.spec.limits)
        if not (lacking := wanted.beyond(inherited.own)):
            return request.spec.limits
        waiting = {
            each.record.spec.limits for each in self._table.open.values() if each.states.counts[WAITING]
        }
        inherited.yield_for_job(request.own_limits, waiting)
        self._notices.append(f"The job gets the server's {', '.join(sorted(lacking))}, in place of yours.")
        return wanted.within(inherited.own).encode()

    def _note_hidden_gpus(self, request: Submit) -> None:
        chosen = request.environment.get(CUDA.encode())
        is_hidden = self._config.cluster.total(GPUS) or (chosen and self._config.pilots)
        if is_hidden and not (request.states_gpus or request.spec.gpus or request.spec.reserve):
            despite = f", whatever your {CUDA} says" * bool(chosen)
            self._notices.append(
                f"The job will see no GPU{despite}. --gpus 1 gives it one, and --gpus 0 none."
            )

    def _resume(self, active: ActiveJob, draft: JobRecord) -> Submitted:
        record = active.record
        record.token, record.abandoned = draft.token, False
        # A job may follow only earlier ones, so that no jobs can wait for each other
        follows_later_job = any(job >= record.id for job in chain(*awaited_by(draft.spec)))
        if record.end is not None and not follows_later_job:
            record.spec, record.environment = draft.spec, draft.environment
            active.needs = requirements_of(record)
            self._database.save_spec(record)
        elif structs.replace(record.spec, limits=b"") != structs.replace(draft.spec, limits=b""):
            self._notices.append(f"Job {record.id} keeps the options that it has.")
        self._dispatcher.retry(active, [])
        self._table.hold(active, held=False)
        self._table.mark_changed(active)
        return structs.replace(self._submitted(record), resumed=True)

    def _add(self, record: JobRecord, lines: list[bytes], edited: JobRecord | None) -> Submitted:
        record.id = self._database.next_number("jobs")
        if record.spec.array:
            record.first_raw_id = self._database.take_raw_ids(count_tasks(record.spec.array))
        active = ActiveJob(record, TaskStates(count_tasks(record.spec.array)))
        if edited is not None:
            self._carry_over(self._table.active(edited), active, lines)
        self._database.add_job(record, lines)
        self._table.admit(active)
        if record.skipped_for:
            self._notices.append(f"Job {record.id} will not run: {record.reason}.")
        return structs.replace(self._submitted(record), resumed=record.done > 0)

    def _submitted(self, record: JobRecord) -> Submitted:
        delivered = record.delivery()
        return Submitted(
            record.id, record.done, False, self._database.last_serial(), self._notices, delivered
        )

    def _carry_over(self, earlier: ActiveJob, active: ActiveJob, lines: list[bytes]) -> None:
        """A line that is there twice runs twice, so each that was done stands for one."""
        old, new = earlier.record, active.record
        done: defaultdict[bytes, deque[int]] = defaultdict(deque)
        for index in (index for index in range(earlier.states.size) if earlier.states[index] == DONE):
            done[self._database.line(old.id, index)].append(earlier.ids[index])
        tasks = {}
        for index, line in enumerate(line for chunk in lines for line in chunk.split(b"\n")):
            if done.get(line):
                tasks[done[line].popleft()], active.states[index] = active.ids[index], DONE
        active.update_counts()
        delivered = old.delivery()
        serial = self._database.carry_output(old.id, new.id, tasks, delivered.serial if delivered else 0)
        new.delivered = msgpack.encode(structs.replace(delivered, serial=serial)) if delivered else None


def check_spans(spans: list[Span]) -> None:
    if not all(0 <= first <= last <= LARGEST_TASK_ID and step > 0 for first, last, step in spans):
        raise InputError(f"task ids must rise, from 0 to {LARGEST_TASK_ID:,}")


def _check_submit(request: Submit) -> None:
    spec = request.spec
    if bool(spec.command) + bool(request.lines) + spec.reserve != 1:
        raise InputError("a job needs a command")
    check_spans(spec.array)
    _check_options(request)
    if any(later[0] <= earlier[1] for earlier, later in pairwise(spec.array)):
        raise InputError("an array's ranges must rise, and not overlap")
    if (tasks := count_tasks(spec.array)) > MOST_TASKS:
        raise InputError(f"an array may have {MOST_TASKS:,} tasks at most, not {tasks:,}")
    full, rest = divmod(tasks, LINES_PER_CHUNK)
    sizes = [chunk.count(b"\n") + 1 for chunk in request.lines]
    if sizes and sizes != [LINES_PER_CHUNK] * full + [rest] * bool(rest):
        raise InputError("a job needs one line for each of its tasks")


def _check_options(request: Submit) -> None:
    spec = request.spec
    if spec.at_most_once and spec.retries:
        raise InputError("a job that runs at most once cannot have retries")
    if spec.site and spec.is_local:
        raise InputError("this job must run on this machine, so it cannot go to a site")
    if spec.gpu_memory and spec.gpus != 1:
        raise InputError("--gpu-memory is a part of one card, so it does not go with --gpus")
    if (spec.script or spec.runs_copy or spec.wrapper) and not spec.command:
        raise InputError("a script needs a command")
    if not 0 <= spec.begin <= LATEST_TIME:
        raise InputError("a job cannot begin at such a time")
    is_shared = count_tasks(spec.array) > 1 and spec.sbatch is None and not spec.files.appends
    for pattern in filter(None, (spec.files.output, spec.files.error) if is_shared else ()):
        if not re.search(rb"^/dev/|%\d*[ajJ]", pattern.replace(b"%%", b"")):
            raise InputError(
                f"each task would overwrite {printable_name(pattern)}; put %a, the task's id, in the name"
            )
    _check_amounts(request)
    _check_text(request)


def _texts_of(spec: Spec) -> list[bytes]:
    """Those that become paths, arguments or variables."""
    files, told = spec.files, (text.encode() for pair in (spec.sbatch or {}).items() for text in pair)
    return [
        spec.directory,
        spec.file,
        *spec.wrapper,
        *spec.command,
        *spec.inputs,
        files.output,
        files.error,
        files.input,
        spec.on_end,
        *told,
    ]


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
        ("GPU memory", spec.gpu_memory, 0, LARGEST_AMOUNT),
        ("a priority", spec.priority, -HIGHEST_PRIORITY, HIGHEST_PRIORITY),
        ("the most failures", spec.max_fails, 0, MOST_TASKS),
        ("a signal", spec.warning.number if spec.warning else 1, 1, NSIG - 1),
        (
            "a signal's seconds before the limit",
            spec.warning.seconds if spec.warning else 0,
            0,
            LONGEST_LIMIT,
        ),
        ("the umask", spec.umask, 0, 0o777),
    ):
        if not least <= amount <= most:
            raise InputError(f"{name} must be from {least} to {most:,}, not {amount:,}")


def _check_text(request: Submit) -> None:
    spec, environment = request.spec, request.environment
    if (
        max(map(len, (request.token, spec.name, spec.account, spec.job_class, spec.site, *spec.resources)))
        > LONGEST_NAME
    ):
        raise InputError(f"a name may have {LONGEST_NAME:,} characters at most")
    program = [*_texts_of(spec), spec.name.encode(), *environment, *environment.values()]
    if sum(map(len, program)) + len(spec.script) > LARGEST_PROGRAM:
        raise InputError(f"a command and its environment may take {LARGEST_PROGRAM >> 20} MB at most")
    if any(b"\0" in text for text in chain(program, request.lines)):
        raise InputError("a command, its folder and its environment cannot have a NUL character")
    if any(not name or b"=" in name for name in environment):
        raise InputError("the name of an environment variable cannot be empty or have an = in it")
    if spec.command[:1] == [b""] or not spec.directory.startswith(b"/"):
        raise InputError("a job needs a program, and an absolute path for its folder")


def _find_unfinished_run(
    database: Database, draft: JobRecord, request: Submit
) -> tuple[JobRecord | None, str]:
    """The run that a `run` of the same file goes on with, or a notice if that had another environment.

    Environments count as the same if they differ only as one terminal or login does from the next.
    """
    notice, unlike = "", set()
    for job in database.runs(draft.run_key or b""):
        if request.resumes_any:
            return (job if _is_unfinished(job) or not job.told else None), ""
        if job.environment in unlike:
            continue
        names = _differences(database.environment(job.environment), request.environment, request.lines)
        if not names:
            return (job, "") if _is_unfinished(job) else (None, notice)
        unlike.add(job.environment)
        if _is_unfinished(job) and not notice:
            named = ", ".join(names[:_MOST_VARIABLES_NAMED]) + " and more" * (
                len(names) > _MOST_VARIABLES_NAMED
            )
            notice = (
                f"This is a new run, as job {job.id} had another {named}. --resume would go on with that."
            )
    return None, notice


def _is_unfinished(job: JobRecord) -> bool:
    """One that was done while nobody watched counts, or a lost terminal would have all run twice."""
    return state_of(job) != "done" or not (job.told or job.abandoned)


def _differences(earlier: Environment, later: Environment, lines: list[bytes]) -> list[str]:
    """A variable that the lines themselves name always counts."""
    names = (name for name in earlier.keys() | later.keys() if _value(earlier, name) != _value(later, name))
    return sorted(
        name.decode(errors="replace")
        for name in names
        if not re.fullmatch(_OF_A_SESSION, name) or _is_named(name, lines)
    )


def _is_named(name: bytes, lines: list[bytes]) -> bool:
    if name in (b"_", b"PWD", b"OLDPWD", b"SHLVL") or name.startswith(b"SLOTWISE_"):  # each task sets them
        return False
    return any(map(re.compile(rb"\$\{?" + re.escape(name) + rb"\b").search, lines))


def _value(environment: Environment, name: bytes) -> object:
    """A nested shell repeats the folders of a search path, and an editor's terminal adds its own helpers."""
    value = environment.get(name)
    if value is None or _SET_WITH.get(name, b"") in environment:
        return None
    if name.endswith((b"PATH", b"_DIRS")):
        return [
            each for each in dict.fromkeys(value.split(b":")) if not re.search(_FOLDER_OF_A_SESSION, each)
        ]
    return None if name in (b"BROWSER", b"GIT_ASKPASS") and re.search(_FOLDER_OF_A_SESSION, value) else value
