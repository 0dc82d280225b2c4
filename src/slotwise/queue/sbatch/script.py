"""A batch script, and the options in its #SBATCH lines."""

from collections.abc import Iterator
from os import fsdecode
from typing import Final

from slotwise.common.getopt import Given, getopt
from slotwise.queue.messages import LARGEST_SCRIPT
from slotwise.queue.sbatch.options import BAD_OPTION, OF_SBATCH, OptionError, cannot_honour

_PREFIXES: Final = (b"#SBATCH", b"#SLURM")
_OF_OTHERS: Final = (b"#PBS", b"#BSUB")


def check_script(text: bytes) -> None:
    """In Slurm's words."""
    if not text.strip():
        raise OptionError("Batch script contains only whitespace!" if text else "Batch script is empty!")
    if not text.startswith(b"#!"):
        raise OptionError(
            "This does not look like a batch script.  The first\n"
            "line must start with #! followed by the path to an interpreter.\nFor instance: #!/bin/sh"
        )
    if b"\0" in text:
        raise OptionError("The Slurm controller does not allow scripts that\ncontain a NULL character '\\0'.")
    if b"\r\n" in text:
        raise OptionError(
            "Batch script contains DOS line breaks (\\r\\n)\ninstead of expected UNIX line breaks (\\n)."
        )
    if len(text) > LARGEST_SCRIPT:
        raise OptionError(f"Batch script is larger than {LARGEST_SCRIPT >> 20} MB")


def directives(text: bytes, name: str) -> list[Given]:
    """Those before the first command. They are one command line, so a value may be on the next line."""
    words = [
        word
        for number, line in _head(text)
        for prefix in _PREFIXES
        if line.startswith(prefix) and (prefix == b"#SBATCH" or line[len(prefix) :].lstrip().startswith(b"-"))
        for word in _words(fsdecode(line[len(prefix) :]), f"{name}: line {number}")
    ]
    given, rest = getopt(words, OF_SBATCH, permutes=False)
    if rest and rest[0].lower() in ("hetjob", "packjob"):
        raise cannot_honour(rest[0], "a job has one component")
    if rest:
        raise OptionError(f"Invalid directive found in batch script: {rest[0]}", BAD_OPTION)
    return given


def refuse_other_directives(text: bytes, has_own: bool) -> None:
    """Slurm reads those of burst buffers, PBS and LSF too. Beside #SBATCH lines, the last two repeat them."""
    for _, line in _head(text):
        word = line.partition(b" ")[0]
        if word in (b"#DW", b"#BB", b"#BB_LUA"):
            raise cannot_honour(word.decode(), "it has no burst buffers")
        if word in _OF_OTHERS and not has_own:
            raise cannot_honour(word.decode(), "write #SBATCH lines, or give --ignore-pbs")


def _head(text: bytes) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(text.split(b"\n"), 1):
        if line.lstrip()[:1] not in (b"", b"#"):
            return
        yield number, line


def _words(line: str, place: str) -> Iterator[str]:
    """Quotes group, a backslash escapes even within them, and a bare # starts a comment anywhere."""
    word, quote, is_word, letters = "", "", False, iter(line)
    for letter in letters:
        if letter == "\\":
            word, is_word = word + next(letters, ""), True
        elif letter == quote or (not quote and letter in "'\""):
            quote, is_word = "" if quote else letter, True
        elif quote or not (letter.isspace() or letter == "#"):
            word, is_word = word + letter, True
        elif letter == "#":
            break
        elif is_word:
            yield word
            word, is_word = "", False
    if quote:
        raise OptionError(f"{place}: Unmatched `{quote}` in [{line}]")
    if is_word:
        yield word
