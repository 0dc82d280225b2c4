"""conda-forge's Python, which lacks `posix_spawn(setsid=True)` and `os.pidfd_open`, with our packages."""

import os
import site
import subprocess
import sysconfig
from pathlib import Path

from tests.testbed.components import require
from tests.testbed.installation import SOURCES


def conda_python(folder):
    """The interpreter of a new virtual environment in `folder`, in which Slotwise can be imported."""
    name = f"python{sysconfig.get_python_version()}"
    base = Path(os.environ.get("SLOTWISE_TEST_CONDA", "/var/cache/slotwise/conda"), "bin", name)
    require(base.exists(), f"conda-forge's {name}, from micromamba")
    subprocess.run([base, "-m", "venv", "--without-pip", folder], check=True)
    (folder / "lib" / name / "site-packages/own.pth").write_text(
        "\n".join([str(SOURCES), *site.getsitepackages()])
    )
    return folder / "bin/python"
