"""The compiled engine is used where it is fresh, and never where it is stale."""

import gzip
import os
import re
import shutil
import subprocess
import sys
import zipfile
from base64 import b64decode
from pathlib import Path

import pytest

import slotwise

ROOT = Path(__file__).parents[1]
FEW = ["common/heap.py", "model/resources.py"]
SHOW = "import slotwise, slotwise.common.heap as h; print(slotwise.COMPILED, h.__file__, h.Heap().key())"

pytestmark = pytest.mark.skipif(
    not slotwise.COMPILED and not os.environ.get("CI"), reason="the engine is not compiled"
)


def engine_in(folder, **environment):
    environment = os.environ | {"PYTHONPATH": str(folder)} | environment
    done = subprocess.run(
        [sys.executable, "-c", SHOW], env=environment, cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    compiled, module, key = done.stdout.split()
    assert Path(module).is_relative_to(folder)
    assert (compiled == "True") == (not module.endswith(".py"))
    return compiled == "True", int(key)


def run_backend(hook, source, folder, **environment):
    script = f"import sys, setuptools.build_meta as backend; backend.{hook}(sys.argv[1], dict(quiet='1'))"
    environment = os.environ | {"SLOTWISE_INTERPRETED": ""} | environment
    done = subprocess.run(
        [sys.executable, "-c", script, folder], cwd=source, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """Of a fresh clone, in which only FEW are compiled. `make build` has compiled all in the same way."""
    source = tmp_path_factory.mktemp("clone")
    built = shutil.ignore_patterns("*.so", "*.stamp", "*.egg-info", "plotly.*", "__pycache__")
    shutil.copytree(ROOT / "src", source / "src", ignore=built)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    with (source / "src/slotwise/compiled.py").open("a") as file:
        file.write(f"sources = lambda: {FEW}\n")
    run_backend("build_sdist", source, source)
    return next(source.glob("*.tar.gz"))


def unpacked_wheel(sdist, folder, **environment):
    """Its folder, and what the build said."""
    subprocess.run(["tar", "-xf", sdist, "-C", folder], check=True)
    said = run_backend("build_wheel", next(folder.iterdir()), folder, **environment)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site", said


def test_an_edit_sets_the_build_aside(tmp_path):
    shutil.copytree(Path(slotwise.__file__).parent, tmp_path / "slotwise")
    assert engine_in(tmp_path) == (True, 1 << 61)
    assert engine_in(tmp_path, SLOTWISE_INTERPRETED="1") == (False, 1 << 61)
    constants = tmp_path / "slotwise/model/resources.py"
    constants.write_text(constants.read_text().replace("1 << 61", "1 << 60"))
    assert engine_in(tmp_path) == (False, 1 << 60)


def test_a_wheel_holds_the_compiled_engine(sdist, tmp_path):
    site, said = unpacked_wheel(sdist, tmp_path)
    assert engine_in(site) == (True, 1 << 61)
    assert "Translating 2 modules to C" in said
    assert "The engine is compiled" in said


def test_a_wheel_is_compiled_without_link_time_optimization_too(sdist, tmp_path):
    compiler = tmp_path.with_name("cc-without-lto")
    compiler.write_text('#!/bin/sh\ncase "$*" in *-flto=*) exit 1;; esac\nexec cc "$@"\n')
    compiler.chmod(0o755)
    site, _ = unpacked_wheel(sdist, tmp_path, CC=str(compiler))
    assert engine_in(site) == (True, 1 << 61)


def test_without_a_compiler_the_wheel_runs_interpreted_and_draws_charts(sdist, tmp_path, small_swf):
    (folder := tmp_path / "wheel").mkdir()
    site, said = unpacked_wheel(sdist, folder, CC="false")
    assert engine_in(site) == (False, 1 << 61)
    assert "it needs a C compiler" in said
    page = "slotwise/report/assets"
    assert {each.name for each in (site / page).iterdir()} == {
        each.name for each in (ROOT / "src" / page).iterdir()
    }
    (site / "plotly.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "slotwise", "replay", small_swf, "--report", "report.html"]
    subprocess.run(command, cwd=site, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    packed = re.search(r'id="plotly">(.*?)<', (site / "report.html").read_text())[1]
    assert b"plotly.js v" in gzip.decompress(b64decode(packed))[:100]
    assert "Plotly" in (site / page / "plotly.LICENSE").read_text()


def test_the_interpreted_engine_gives_the_same_schedule(tmp_path):
    script = "import sys, slotwise, polars as pl; from slotwise.inputs.example import generate;"
    script += "h, c = generate(3000, 70, 1.2, 1); print(slotwise.replay(h, cluster=c).jobs.write_csv())"
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"SLOTWISE_INTERPRETED": flag}
        )
        for flag in ("", "1")
    ]
    assert outputs[0] == outputs[1]
    assert outputs[0].count(b"\n") > 3000
