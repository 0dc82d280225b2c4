"""A submitted script keeps its text and finds its files. zsh and ksh are tried where installed."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from slotwise.queue.messages import Ended

SHELLS = ["bash", "bash -eu", "sh", *filter(shutil.which, ("zsh", "ksh", "mksh"))]
GATE = "echo $$ > pid; until [ -e go ]; do sleep 0.02; done\n" + "#" * 70_000
OF_BASH = '[[ $BASH_SOURCE == "$0" ]] || exit 5; cat "${BASH_SOURCE%/*}/beside" >/dev/null || exit 6'


def write(path, shell, *lines):
    """One that was last changed long ago."""
    name, *flags = shell.split()
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        "\n".join(
            [
                " ".join(
                    [f"#!{os.path.realpath(shutil.which(name)) if name != 'sh' else '/bin/sh'}", *flags]
                ),
                *lines,
                "",
            ]
        )
    )
    path.chmod(0o755)
    os.utime(path, (0, 0))
    (path.parent / "beside").write_text("found\n")
    return path.read_bytes()


def run_while_edited(runner, path, named, text, **settings):
    folder = Path(os.fsdecode(settings.get("directory", runner.home)))
    seat = runner.start(command=[named], script=text, **settings)
    runner.pid_in(folder / "pid")
    path.write_bytes(text.replace(b"echo old", b"echo new"))
    (folder / "go").touch()
    return runner.wait(Ended, seat)


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("is_absolute", [False, True])
def test_an_edit_does_not_reach_a_script_that_looks_for_itself(runner, shell, is_absolute):
    path = runner.home / "it's/job"
    guard = f"(return 0 2>/dev/null) && exit 4; {OF_BASH}" if "bash" in shell else "# BASH_SOURCE"
    text = write(path, shell, guard, GATE, 'echo old; cat "$(dirname "$0")/beside"')
    ended = run_while_edited(runner, path, path if is_absolute else "it's/job", text)
    assert (ended.outcome, runner.printed(1)) == ("done", "old\nfound\n")
    assert sorted(each.name for each in path.parent.iterdir()) == ["beside", "job"]
    assert [each.name for each in (runner.output / "1").iterdir()] == ["0"]


@pytest.mark.parametrize("shell", SHELLS)
def test_a_relative_path_is_exactly_as_typed_though_the_file_has_gone(runner, shell):
    text = write(path := runner.home / "bin/job", shell, 'echo "$0 $1 $PWD $OLDPWD"; pwd -P', "nothing")
    path.unlink()
    named, settings = "../bin/./job", {"directory": bytes(path.parent), "variables": {b"OLDPWD": b"/usr"}}
    assert runner.run("", "", command=[named, "x"], script=text, **settings).code == 127
    assert runner.printed(1, 1) == f"{named} x {path.parent} /usr\n{path.parent}\n"
    assert "3" in runner.printed(1, 1, "err").partition(named)[2]


def test_a_linked_script_finds_the_files_beside_both_ends(runner):
    text = write(runner.home / "real/job", "bash", 'dirname "$BASH_SOURCE" "$(readlink -f "$0")"')
    (runner.home / "link").symlink_to("real/job")
    runner.run(command=[runner.home / "link"], script=text)
    assert runner.printed(1).split() == [str(runner.home), str(runner.home / "real")]
    assert not list(runner.home.rglob(".slotwise-*"))


def test_a_script_that_needs_its_name_runs_in_place_and_fails_if_it_is_edited(runner):
    text = write(path := runner.home / "bin/job", "bash", OF_BASH, GATE, 'echo old "$(basename "$0")"')
    ended = run_while_edited(runner, path, path, text)
    assert (ended.outcome, "was edited while it ran" in ended.note) == ("failed", True)
    path.write_bytes(text)
    os.utime(path, (0, 0))
    assert (runner.run(command=[path], script=text).outcome, runner.printed(2)) == ("done", "old job\n")


@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_an_edit_in_a_folder_that_takes_no_copy_is_never_silent(launched):
    uid = pwd.getpwnam("nobody").pw_uid
    with tempfile.TemporaryDirectory() as name:
        os.chown(folder := Path(name), uid, -1)
        text = write(path := folder / "roots/job", "bash", OF_BASH, GATE, "echo old")
        runner = launched(uid=uid, output=folder / "output")
        assert (
            "edited while it ran" in run_while_edited(runner, path, path, text, directory=bytes(folder)).note
        )
        assert "has changed since" in runner.run(command=[path], script=text, directory=bytes(folder)).note
        runner.run(command=["roots/job"], script=text, directory=bytes(folder))
        assert runner.printed(3) == "old\n"
