"""Slotwise installed in a folder on this machine, and started there by a Python that has no package."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import Site
from slotwise.pilots import installation
from slotwise.pilots.hub import Hub
from slotwise.pilots.installation import DAYS_KEPT, Installation
from slotwise.pilots.runtime import site_files
from tests.pilots.linked import CONTACT, PilotLauncher, private_network
from tests.pilots.test_hub import STEPS, probe_lines

OWN = f"{sys.implementation.cache_tag}-{os.uname().machine}"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    with private_network(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("slotwise.pilots.installation._pip_install", lambda *_: "pip said: there is no index")
        yield folder


def install(base, folder="it's, a site", **settings):
    site, said = Site("slurm", folder=str(base / folder), **settings), []
    files = site_files("far", site, "sw1", base / "local")
    return Installation(files, site, base / "local", said.append).ensure(), said


def test_it_is_sent_once_without_an_index_and_without_the_replays_libraries(base):
    first, said = install(base, "once")
    assert (first.parts, len(said), install(base, "once")) == (("common", OWN), 1, (first, []))
    with tarfile.open(first.archives[0]) as common:
        names = common.getnames()
    packages = {name.split("/")[0] for name in names}
    assert {"slotwise", "distributed"} <= packages
    assert not packages & {"polars", "plotly", "rich", "cryptography"}
    assert not [name for name in names if name.endswith(".so")]


def test_a_version_that_nobody_uses_is_removed(base):
    stale, recent = (base / f"aging/installed/slotwise-0.{number}" for number in (0, 1))
    for folder, days in ((stale, DAYS_KEPT + 2), (recent, DAYS_KEPT - 2)):
        folder.mkdir(parents=True)
        os.utime(folder, (folder.stat().st_mtime - days * 86_400,) * 2)
    install(base, "aging")
    assert (stale.exists(), recent.exists()) == (False, True)


def test_a_pilot_joins_with_a_bare_python_and_passes_over_one_that_is_too_old(base, tmp_path):
    (installed, _), launcher = install(base), PilotLauncher(tmp_path)
    (old := tmp_path / "python3").write_text("#!/bin/sh\n[ $1 = -V ] && echo Python 3.6.8")
    old.chmod(0o755)
    (tmp_path / "msgspec.py").write_text("1 / 0")
    setup = f"set -eu; export PYTHONPATH={tmp_path} PATH={tmp_path}:{base}/bare/bin:$PATH"
    with Hub(launcher.keys, CONTACT, 0, None):
        assert probe_lines(launcher, installed=installed, setup=setup) == (0, STEPS)
    failure = f"failed python: Python 3.11 or later is needed, and {old} is Python 3.6.8"
    assert probe_lines(launcher, installed=installed, python=str(old)) == (1, [failure])


def test_a_python_for_which_there_are_no_wheels_is_named_unless_it_has_slotwise(base, tmp_path):
    (installed, _), launcher = install(base, "other", architecture="riscv64"), PilotLauncher(tmp_path)
    code, (line,) = probe_lines(launcher, installed=installed, python=f"{base}/bare/bin/python")
    assert (code, OWN in line, line.endswith("pip said: there is no index")) == (1, True, True)
    with Hub(launcher.keys, CONTACT, 0, None):
        assert probe_lines(launcher, installed=installed, python=sys.executable) == (0, STEPS)


def test_an_archive_that_cannot_be_unpacked_gives_one_line_and_leaves_nothing(base, tmp_path):
    installed, _ = install(base, "spoilt")
    Path(installed.archives[0]).write_text("no archive")
    code, (_, line) = probe_lines(PilotLauncher(tmp_path), installed=installed, python=sys.executable)
    assert (code, "cannot unpack" in line, "not in gzip format" in line) == (1, True, True)
    assert {each.suffix for each in Path(installed.folder).iterdir()} == {".tgz"}


def test_variables_in_the_folder_are_the_sites(base, monkeypatch):
    def installed(folder):
        site = Site("slurm", folder=folder)
        return Installation(
            site_files("far", site, "sw1", base / "local"), site, base / "local", print
        ).ensure()

    monkeypatch.setenv("SCRATCH", str(base))
    monkeypatch.setenv("WHO", "a b")
    assert Path(installed("$SCRATCH/${WHO}/$(x)").folder).parents[1] == base / "a b/$(x)"
    with pytest.raises(UnreachableError, match="UNSET"):
        installed("$SCRATCH/$UNSET")


def test_pip_is_found_where_the_environment_has_none(base, monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda _: None)
    version = subprocess.check_output([base / "bare/bin/python", *installation._pip(), "--version"])
    assert version.startswith(b"pip ")


def test_an_archive_that_was_cut_short_is_not_kept(base, tmp_path, monkeypatch):
    (source := tmp_path / "source").write_bytes(bytes(100))
    connection, cut = (
        site_files("far", Site("slurm"), "sw1", base / "local").connection,
        os.stat_result([99] * 10),
    )
    with monkeypatch.context() as patch, pytest.raises(UnreachableError, match="cannot write"):
        patch.setattr(Path, "stat", lambda _: cut)
        connection.upload(source, str(tmp_path / "target"))
    assert list(tmp_path.iterdir()) == [source]
