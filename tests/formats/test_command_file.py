import gzip

import pytest

from slotwise import InputError
from slotwise.common.files import open_source
from slotwise.formats.shell import LONGEST_COMMAND, read_commands

CLEAN = b"# sweep\necho a # one\n\n \t\n  # indented \\\n  cat caf\xe9\n"


@pytest.fixture
def read(tmp_path):
    def from_bytes(content, most=1_000_000):
        (tmp_path / "lines").write_bytes(content)
        with open_source(tmp_path / "lines") as source:
            return read_commands(source, most)

    return from_bytes


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN[:-1],
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + CLEAN,
        gzip.compress(CLEAN, mtime=0),
    ],
)
def test_commands_keep_their_line_numbers_and_bytes(read, content):
    assert read(content) == ([2, 6], [b"echo a # one", b"  cat caf\xe9"])


def test_lines_are_numbered_across_blocks(read):
    assert read(b"true\n\n" * 400_000).numbers == list(range(1, 800_000, 2))


def test_a_line_may_end_with_an_escaped_backslash(read):
    assert read(b"echo \\\\\n").lines == [b"echo \\\\"]


@pytest.mark.parametrize(
    ("content", "line", "problem"),
    [
        pytest.param(b"true\nfal\0se\n", 2, "null byte", id="null"),
        pytest.param("true\n".encode("utf-16"), 1, "UTF-8", id="utf-16"),
        pytest.param(b"true\n\n" + b"x" * (LONGEST_COMMAND + 1), 3, "128 KB", id="long"),
        pytest.param(b"rm -r build \\\r\n  --dry-run\r\n", 1, "on one line", id="continued"),
        pytest.param(b"# nothing\n", None, "no commands", id="comments"),
        pytest.param(b"", None, "no commands", id="empty"),
        pytest.param(b"true\n" * 6, None, "more than 5 commands", id="many"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(read, content, line, problem):
    with pytest.raises(InputError, match=problem) as refusal:
        read(content, most=5)
    assert refusal.value.line == line
