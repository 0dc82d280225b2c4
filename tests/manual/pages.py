"""The manual's pages, and the fenced blocks in them.

A comment such as `<!-- test: lab -->` says what runs the blocks after it: a scene of `scenes.py`, or a test
by its id. A `console` block has commands after `$ `, each with its output. A block that has `file=NAME`
after its language is saved under that name, for the commands that follow. Any other `sh` block has commands
whose output is not shown, and which must succeed.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
WRITTEN = [*(ROOT / name for name in ("README.md", "CHANGELOG.md")), *sorted(ROOT.glob("docs/*.md"))]
GENERATED = sorted(ROOT.glob("docs/reference/*.md"))

FENCED = re.compile(r"^```(?P<info>[^\n]*)\n(?P<text>.*?)^```", re.M | re.S)
_RUNNER = re.compile(r"^<!-- test: (\S+) -->$", re.M)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.M)


@dataclass(frozen=True)
class Block:
    language: str
    flags: dict[str, str]
    """The words after the language, such as `file=job.sh` or `terminal`."""
    text: str
    span: tuple[int, int]
    """Of the text, within the page."""
    runner: str | None

    @property
    def commands(self):
        """Each with the output that is shown. A line that ends in a backslash goes on in the next."""
        before, *parts = _COMMAND.split(self.text)
        assert parts and not before, f"a console block begins with a command:\n{self.text}"
        return list(zip(parts[::2], parts[1::2], strict=True))


def blocks(page):
    text = page.read_text()
    found = []
    for match in FENCED.finditer(text):
        language, *words = match["info"].split() or [""]
        flags = dict(word.partition("=")[::2] for word in words)
        runner = [None, *_RUNNER.findall(text, 0, match.start())][-1]
        found.append(Block(language, flags, match["text"], match.span("text"), runner))
    return found


def prose(page):
    return FENCED.sub("", page.read_text())
