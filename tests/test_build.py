"""The compiled engine is used where it is fresh, and never where it is stale."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import slotwise

ROOT = Path(__file__).parents[1]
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


def unpacked_wheel(folder, **environment):
    source = folder / "source"
    shutil.copytree(
        ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.so", "*.stamp", "*.egg-info")
    )
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    command = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-qw",
        folder,
        source,
    ]
    subprocess.run(command, check=True, env=os.environ | environment)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def test_an_edit_sets_the_build_aside(tmp_path):
    shutil.copytree(Path(slotwise.__file__).parent, tmp_path / "slotwise")
    assert engine_in(tmp_path) == (True, 1 << 61)
    assert engine_in(tmp_path, SLOTWISE_INTERPRETED="1") == (False, 1 << 61)
    constants = tmp_path / "slotwise/model/resources.py"
    constants.write_text(constants.read_text().replace("1 << 61", "1 << 60"))
    assert engine_in(tmp_path) == (False, 1 << 60)


def test_a_wheel_holds_the_compiled_engine(tmp_path):
    site = unpacked_wheel(tmp_path, MYPYC_OPT_LEVEL="0", MYPYC_DEBUG_LEVEL="0")  # for a quick build
    assert engine_in(site) == (True, 1 << 61)


def test_without_a_compiler_the_wheel_runs_interpreted(tmp_path):
    site = unpacked_wheel(tmp_path, CC="false")
    assert engine_in(site) == (False, 1 << 61)
    page = "slotwise/report/assets"
    assert {each.name for each in (site / page).iterdir()} == {
        each.name for each in (ROOT / "src" / page).iterdir()
    }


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
