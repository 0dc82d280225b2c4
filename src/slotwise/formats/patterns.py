"""Matches a user's regular expression, with a limit on its time."""

import re
import sys
from collections.abc import Collection
from typing import Final, Literal

SECONDS_ALLOWED: Final = 2.0
TEXTS_PER_EXTRA_SECOND: Final = 20_000

_MATCHER: Final = """
import json, re, sys
pattern, method, texts = json.load(sys.stdin)
json.dump(list(filter(getattr(re.compile(pattern), method), texts)), sys.stdout)
"""


def matching(pattern: str, texts: Collection[str], method: Literal["search", "fullmatch"]) -> set[str]:
    """A match cannot be interrupted, and may take years, so it runs in a process that can be ended.

    Raises re.error for a faulty pattern, and TimeoutError for a slow one.
    """
    compiled = re.compile(pattern)
    if _is_quick(pattern, max(map(len, texts), default=0)):
        return set(filter(getattr(compiled, method), texts))
    import json
    import subprocess

    seconds = SECONDS_ALLOWED + len(texts) / TEXTS_PER_EXTRA_SECOND
    command = [sys.executable, "-I", "-S", "-c", _MATCHER]
    try:
        question = json.dumps([pattern, method, list(texts)])
        return set(json.loads(subprocess.check_output(command, input=question, text=True, timeout=seconds)))
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError):
        problem = f"the pattern is not done after {seconds:.0f} s; avoid nested repeats such as (a+)+"
        raise TimeoutError(problem) from None


def _is_quick(pattern: str, longest: int) -> bool:
    """With no repeated group, each repeat or alternative can at most multiply the steps by so much."""
    if re.search(r"\)\s*[*+{]|\(\?[a-zA-Z]*x", pattern):
        return False
    repeats, choices = sum(map(pattern.count, "*+{")), sum(map(pattern.count, "?|"))
    return repeats < 9 and choices < 20 and len(pattern) * (longest + 1) ** (repeats + 1) << choices < 1 << 24
