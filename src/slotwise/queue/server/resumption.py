"""Finds the unfinished run that a `run` of the same file goes on with.

Runs are the same if their environments are, but for what differs from one terminal or login to the next.
"""

import re
from typing import Final

from slotwise.queue.requests import Submit
from slotwise.queue.server.archive import Archive
from slotwise.queue.server.entry import state_of
from slotwise.queue.server.records import JobRecord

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
_MOST_NAMED: Final = 3

Environment = dict[bytes, bytes]


def find_unfinished_run(archive: Archive, draft: JobRecord, request: Submit) -> tuple[JobRecord | None, str]:
    """With a notice, if only one with another environment is unfinished."""
    notice, unlike = "", set()
    for job in archive.runs(draft.run_key or b""):
        if request.resumes_any:
            return (job if _is_unfinished(job) or not job.told else None), ""
        if job.environment in unlike:
            continue
        names = _differences(archive.environment(job.environment), request.environment, request.lines)
        if not names:
            return (job, "") if _is_unfinished(job) else (None, notice)
        unlike.add(job.environment)
        if _is_unfinished(job) and not notice:
            named = ", ".join(names[:_MOST_NAMED]) + " and more" * (len(names) > _MOST_NAMED)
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
