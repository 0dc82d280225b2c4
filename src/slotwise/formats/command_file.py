"""A file with a shell command on each line. Blank lines and comments are skipped.

The lines stay bytes, as a shell reads them, so a file name in any encoding reaches its command.
"""

import re
from itertools import compress, count
from typing import Final, NamedTuple

from slotwise.common.files import Source
from slotwise.errors import InputError

LONGEST_COMMAND: Final = (128 << 10) - 1
"""The most that Linux passes as one argument, which is how the shell gets a line."""
LARGEST_FILE: Final = 200 << 20
_COMMAND: Final = re.compile(rb"\s*[^\s#]")


class Commands(NamedTuple):
    numbers: list[int]
    lines: list[bytes]


def read_commands(source: Source, most: int) -> Commands:
    commands, first, size = Commands([], []), 1, 0
    for block in source.blocks():
        size += len(block)
        block = block.replace(b"\r\n", b"\n")
        lines = block.split(b"\n")[:-1]
        if b"\0" in block or b"\\\n" in block or max(map(len, lines)) > LONGEST_COMMAND:
            _check(lines, source.name, first)
        is_command = list(map(_COMMAND.match, lines))
        commands.numbers.extend(compress(count(first), is_command))
        commands.lines.extend(compress(lines, is_command))
        first += len(lines)
        if size > LARGEST_FILE or len(commands.lines) > most:
            raise InputError(f"it has more than {most:,} commands or {LARGEST_FILE >> 20} MB", source.name)
    if not commands.lines:
        raise InputError("it has no commands", source.name)
    return commands


def _check(lines: list[bytes], name: str, first: int) -> None:
    for number, line in enumerate(lines, first):
        if b"\0" in line:
            raise InputError("this line has a null byte; save the file as UTF-8 text", name, number)
        if not _COMMAND.match(line):
            continue
        if len(line) > LONGEST_COMMAND:
            raise InputError("this line is longer than the 128 KB that a shell can be given", name, number)
        if (len(line) - len(line.rstrip(b"\\"))) % 2:
            raise InputError("this line ends with \\, but each command must be on one line", name, number)
