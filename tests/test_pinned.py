"""Transcripts that pin what users see. SLOTWISE_TEST_RECORD=1 writes today's output into them.

Each runs in a copy of pinned/files. `cat` shows a file that a command wrote, and `cksum` pins a long one.
`> FILE` at the end of a command sends its output there.
"""

import os
import re
import shlex
import shutil
import zlib
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("pinned")


def output_of(command, cli):
    command, _, file = command.partition(" > ")
    program, *arguments = shlex.split(command)
    if program == "slotwise":
        done = cli(*arguments)
        if file:
            Path(file).write_text(done.out)
        return ("" if file else done.out) + done.err + (f"[exit {done.code}]\n" if done.code else "")
    content = Path(*arguments).read_bytes()
    return {"cat": content.decode, "cksum": lambda: f"{zlib.crc32(content)} {len(content)}\n"}[program]()


@pytest.mark.parametrize("transcript", sorted(FOLDER.glob("*.txt")), ids=lambda path: path.stem)
def test_output_is_as_pinned(transcript, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER / "files", tmp_path / "files"))
    monkeypatch.setenv("LOGNAME", "ann")
    commands = re.findall(r"^\$ (.*)", transcript.read_text(), re.M)
    found = "".join(f"$ {command}\n{output_of(command, cli)}" for command in commands)
    if os.environ.get("SLOTWISE_TEST_RECORD"):
        transcript.write_text(found)
    assert found == transcript.read_text()
