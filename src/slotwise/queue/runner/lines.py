"""The cheapest way to run a line of shell that gives what bash would.

Bash takes several times as long to start as a small command. So plain words are run with no shell, as make
runs them, and words joined by pipes, lists and redirections go to /bin/sh. All else goes to bash.
"""

import re
from collections.abc import Mapping
from typing import Final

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


class Dialect:
    """How lines are read in one environment."""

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
