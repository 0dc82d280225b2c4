"""Types a page's examples into a shell. SLOTWISE_TEST_RECORD=1 writes today's output into the page.

A page may show whole paragraphs of an output, with `...` for the others. To show another, paste in something
like it and record. A command that fails is followed by `[exit N]`.
"""

import difflib
import os
import re
import shlex
import subprocess
import sys
from itertools import groupby
from pathlib import Path

from tests.manual.pages import ROOT, blocks

CUT = "..."
WIDTH = 100
PROGRAMS = Path(sys.executable).parent
"""Has `slotwise` and `python`."""

_END = "\x1e"
_FAILED = re.compile(r"^\[exit \d+]\n\Z", re.M)
_ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
_DATE = r"(?:\w{3} \d\d \w{3} |\w{3} \w{3} [ \d]\d |\d{4}-\d\d-\d\d[T ])?"
_MEASURED = re.compile(rf"{_DATE}(?:\d+-)?\d+:\d\d(?::\d\d)?Z?|\b[\d.]+(?:ms|[smhd])\b(?: \d+[smh]\b)?")


def without_times(output):
    """For real jobs, whose dates and durations, and so the widths of columns, differ from run to run."""
    return _MEASURED.sub("TIME", output).split()


class Shell:
    """One bash, so that variables and the folder last from command to command. A context manager.

    `enter` is the words that run a program in the right place, such as `Sandbox.inside("alice")`.
    `comparable` leaves out of an output what differs from run to run.
    """

    def __init__(self, enter=(), variables=None, path=(), comparable=str):
        self.comparable = comparable
        variables = {
            "PATH": os.pathsep.join(map(str, (PROGRAMS, *path, os.environ["PATH"]))),
            "COLUMNS": WIDTH,
            "TERM": "dumb",
            "PYTHONUNBUFFERED": 1,  # keeps stdout and stderr in order
        } | (variables or {})
        self._bash = subprocess.Popen(
            [*enter, "env", "-u", "SLOTWISE_HOME", *(f"{k}={v}" for k, v in variables.items()), "bash"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self._bash.kill()
        self._bash.__exit__(None, None, None)

    def run(self, command, terminal=False):
        """What it prints on both streams."""
        if terminal:
            command = shlex.join(["python", "-c", _ON_A_TERMINAL, "bash", "-c", command])
        print(f'{{ {command}\n}} </dev/null; echo "{_END}$?"', file=self._bash.stdin, flush=True)
        output = ""
        while _END not in output:
            output += (line := self._bash.stdout.readline())
            assert line, f"the shell ended at `{command}`:\n{output}"
        output, code = output.split(_END)
        lines = [line.rstrip() for line in output.rstrip().splitlines()]
        return "".join(f"{line}\n" for line in lines + [f"[exit {int(code)}]"] * bool(int(code)))

    def save(self, name, text):
        """A file that begins with `#!` can be run."""
        mode = 755 if text.startswith("#!") else 644
        assert not self.run(f"printf %s {shlex.quote(text)} > {name} && chmod {mode} {name}")


def runner_id(request):
    """How a page names the test that is running: its id, without parameters."""
    return f"{request.path.relative_to(ROOT)}::{request.node.originalname}"


def run_examples(page, runner, shell):
    """Runs, in order, the blocks of the page that name this runner, and checks the output that they show."""
    page = ROOT / page
    own = {number: block for number, block in enumerate(blocks(page)) if block.runner == runner}
    assert own, f"no block of {page.name} names {runner}"
    wrong = []
    for number, block in own.items():
        if "file" in block.flags:
            shell.save(block.flags["file"], block.text)
        elif block.language == "sh":
            output = shell.run(f"(set -e\n{block.text})")
            assert not _FAILED.search(output), output
        elif (found := _transcript(block, shell)) == block.text:
            continue
        elif os.environ.get("SLOTWISE_TEST_RECORD"):
            text, (start, end) = page.read_text(), blocks(page)[number].span
            page.write_text(text[:start] + found + text[end:])
        else:
            sides = (each.splitlines(keepends=True) for each in (block.text, found))
            wrong += difflib.unified_diff(*sides, page.name, "what is printed", n=20)
    assert not wrong, "".join(wrong)


def _transcript(block, shell):
    parts = []
    for command, shown in block.commands:
        found = excerpt(shell.run(command, "terminal" in block.flags), shown)
        parts += ["$ ", command, "\n", shown if shell.comparable(found) == shell.comparable(shown) else found]
    return "".join(parts)


def excerpt(output, shown):
    """The paragraphs of the output that are most like those shown, and a mark for each run of the others."""
    wanted = _paragraphs(shown)
    if CUT not in wanted or _FAILED.search(output):
        return output
    paragraphs = _paragraphs(output)
    kept = {max(paragraphs, key=lambda other: _likeness(each, other)) for each in wanted if each != CUT}
    parts = [each if each in kept else CUT for each in paragraphs]
    return "\n\n".join(part for part, _ in groupby(parts)) + "\n"


def _paragraphs(text):
    return re.split("\n\n+", text.strip("\n"))


def _likeness(one, other):
    """By words alone, since the figures are what changes."""
    return difflib.SequenceMatcher(None, *(re.findall("[A-Za-z]{2,}", each) for each in (one, other))).ratio()
