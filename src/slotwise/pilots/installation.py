"""`Installation`: puts what a pilot needs into a site's folder. There `agent/start.sh` unpacks it.

It is made of archives. The `common` one has Slotwise and the libraries that are pure Python, copied from this
machine, so that both ends have the same versions. Each other has the compiled libraries for one Python, from
wheels. A node's Python is known only after the site's `setup` has run there, so each release gets one.

## What is installed at a site

Slotwise installs itself at a site with `ssh`, and at one with a `grid_resource` or `shared_files = false`
that names no `python`. The archives go under `installed` in the site's `folder`, and stay after
`pilots stop`. A version that has not been used for {DAYS_KEPT} days is removed when another is.

Wheels for CPython 3.11 and later, on Linux with glibc 2.28 or later, are fetched on this machine with your
own settings of pip. Without an index, only the release of Python that runs here is served. The first pilot
unpacks the archives in the site's folder. HTCondor brings them to each node that cannot see it.
"""

import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Final, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from slotwise import __version__
from slotwise.common.batch_system import SiteFiles
from slotwise.common.ssh import digest
from slotwise.common.text import Say
from slotwise.compiled import PACKAGE
from slotwise.formats.settings.pilots import Site
from slotwise.pilots.agent_script import COMMON, MINOR_VERSIONS, Installed

LIBRARIES: Final = ("distributed", "msgspec", "mypy-extensions")
"""All that the agent imports."""
DAYS_KEPT: Final = 30
"""A version that no factory has used for so long is removed."""
_FOLDER: Final = "installed"
_GLIBCS: Final = range(17, 29)
"""From that of CentOS 7 to that of Red Hat 8."""
_TIME_TO_RETRY, _TIME_TO_FETCH = 600.0, 300.0
_packing: Final = threading.Lock()

Files = dict[str, Path]
"""By their names in an archive."""


class Python(NamedTuple):
    minor: int
    machine: str

    @property
    def tag(self) -> str:
        """As a pilot works it out."""
        return f"cpython-3{self.minor}-{self.machine}"

    @property
    def platforms(self) -> list[str]:
        return [f"manylinux{kind}_{self.machine}" for kind in ("2014", *(f"_2_{each}" for each in _GLIBCS))]

    def runs(self, library: metadata.Distribution) -> bool:
        """Whether the wheel that it was installed from is for this Python too."""
        for interpreter, abi, platform in _tags(library):
            is_stable = abi == "abi3" and int(interpreter[3:]) <= self.minor
            if platform in self.platforms and (is_stable or abi == f"cp3{self.minor}"):
                return True
        return False


class Installation:
    """Slotwise at one site."""

    def __init__(self, files: SiteFiles, site: Site, folder: Path, say: Say) -> None:
        """`folder` is a private local one, which keeps the archives."""
        self._files, self._site, self._say = files, site, say
        self._cache = folder / _FOLDER / _version_name()
        self._failures: dict[Python, str] = {}
        self._retry_at = 0.0

    def ensure(self) -> Installed:
        """Sends the archives that the site lacks. Usually that is none, and this is one round trip."""
        machine, folder, *present = self._look()
        pythons = [Python(minor, self._site.architecture or machine) for minor in MINOR_VERSIONS]
        missing = [each for each in pythons if each.tag not in present]
        with _packing:
            new = [] if COMMON in present else [self._pack(COMMON, _common_files())]
            new += self._fetch(missing)
        for archive in new:
            self._files.connection.upload(archive, f"{folder}/{archive.name}")
        if new:
            size = sum(each.stat().st_size for each in new) / 1e6
            self._say(f"installed Slotwise {__version__} in {folder} ({size:.0f} MB)")
        parts = {*present, *(each.name.removesuffix(".tgz") for each in new)}
        wanted = [COMMON, *(each.tag for each in pythons)]
        failure = next((self._failures[each] for each in pythons if each.tag not in parts), "")
        return Installed(folder, tuple(each for each in wanted if each in parts), failure)

    def _look(self) -> list[str]:
        """The site's architecture, this version's folder, and the archives in it."""
        old = f"-maxdepth 1 -name 'slotwise-*' -mtime +{DAYS_KEPT}"
        script = f"""make_folder() {{
            folder={self._files.base}/{_FOLDER}/{self._cache.name}
            (umask 077; mkdir -p "$folder") && touch "$folder" && cd "$folder" || return
            find .. {old} -exec rm -rf {{}} + 2>/dev/null
            uname -m; pwd; for each in *.tgz; do [ ! -f "$each" ] || echo "${{each%.tgz}}"; done; }}"""
        return self._files.connection.ask(script, "make_folder")[0].splitlines()

    def _fetch(self, pythons: list[Python]) -> list[Path]:
        """The archives that can be had. Without an index, that is still the one for this machine's Python."""
        if time.monotonic() >= self._retry_at:
            self._failures, self._retry_at = {}, time.monotonic() + _TIME_TO_RETRY
        with ThreadPoolExecutor() as pool:
            found = pool.map(self._compiled_part, [each for each in pythons if each not in self._failures])
            return [each for each in found if each]

    def _compiled_part(self, python: Python) -> Path | None:
        if (archive := self._cache / f"{python.tag}.tgz").exists():
            return archive
        files, wanted = Files(), []
        for name, library in _needed(python.minor).items():
            if library is None:
                wanted.append(name)
            elif python.runs(library):
                files |= _files_of(library)
            elif not _is_pure(library):
                version = Version(library.version)
                wanted.append(f"{name}~={version.major}.{version.minor}")
        with tempfile.TemporaryDirectory() as target:
            if wanted and (failure := _pip_install(wanted, python, target)):
                self._failures[python] = failure
                return None
            return self._pack(python.tag, files | _files_in(Path(target)))

    def _pack(self, part: str, files: Files) -> Path:
        archive = self._cache / f"{part}.tgz"
        if archive.exists():
            return archive
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6, dereference=True) as tar:
            for name, path in sorted(files.items()):
                tar.add(path, name)
        self._cache.mkdir(0o700, parents=True, exist_ok=True)
        for other in self._cache.parent.iterdir():
            if other != self._cache and other.stat().st_mtime < time.time() - DAYS_KEPT * 86_400:
                shutil.rmtree(other, ignore_errors=True)
        draft = archive.with_suffix(f".{os.getpid()}")
        draft.write_bytes(packed.getvalue())
        return draft.replace(archive)


def _pip_install(wanted: list[str], python: Python, target: str) -> str:
    """What went wrong, if anything."""
    options = ["--quiet", "--no-input", "--no-compile", "--only-binary=:all:", "--retries=1", "--timeout=15"]
    options += [f"--python-version=3.{python.minor}", "--implementation=cp", f"--target={target}"]
    options += [f"--platform={each}" for each in python.platforms]
    command = [sys.executable, "-P", *_pip(), "install", *options, *wanted]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TIME_TO_FETCH
        )
    except subprocess.TimeoutExpired:
        return f"pip gave no answer in {_TIME_TO_FETCH:g} s"
    return f"pip said: {done.stderr.strip().rpartition(chr(10))[2]}" if done.returncode else ""


def _pip() -> list[str]:
    """An environment that uv has made has no pip, but its Python still has the wheel of one."""
    homes = (Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), Path("/usr/share/python-wheels"))
    wheels = [] if find_spec("pip") else [each for home in homes for each in home.glob("pip-*.whl")]
    return [f"{wheels[0]}/pip"] if wheels else ["-m", "pip"]


@cache
def _version_name() -> str:
    """It differs for any change in the sources or the libraries."""
    versions = [f"{name} {each.version}" for name, each in sorted(_needed(MINOR_VERSIONS[0]).items()) if each]
    sources = [path.read_bytes() for _, path in sorted(_own_files().items())]
    return f"slotwise-{__version__}-{digest(b''.join([*sources, *map(str.encode, versions)]))[:10]}"


@cache
def _needed(minor: int) -> dict[str, metadata.Distribution | None]:
    """The libraries and all that they need under that Python, each as it is installed here, if it is."""
    found: dict[str, metadata.Distribution | None] = {}
    names = list(LIBRARIES)
    environment = {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0", "extra": ""}
    while names:
        if (name := canonicalize_name(names.pop())) not in found:
            found[name] = None
            with suppress(metadata.PackageNotFoundError):
                library = found[name] = metadata.distribution(name)
                needs = map(Requirement, library.requires or ())
                names += [each.name for each in needs if not each.marker or each.marker.evaluate(environment)]
    return found


def _tags(library: metadata.Distribution) -> Iterator[tuple[str, str, str]]:
    for interpreter, abi, platforms in re.findall(
        r"^Tag: (\S+)-(\S+)-(\S+)", library.read_text("WHEEL") or "", re.M
    ):
        yield from ((interpreter, abi, each) for each in platforms.split("."))


def _is_pure(library: metadata.Distribution) -> bool:
    return any(platform == "any" for _, _, platform in _tags(library)) and bool(library.files)


def _common_files() -> Files:
    files = _own_files()
    for library in _needed(MINOR_VERSIONS[0]).values():
        if library and _is_pure(library):
            files |= _files_of(library)
    return files


def _own_files() -> Files:
    return {f"slotwise/{path.relative_to(PACKAGE)}": path for path in PACKAGE.rglob("*.py")}


def _files_of(library: metadata.Distribution) -> Files:
    return _useful((str(each), Path(str(each.locate()))) for each in library.files or ())


def _files_in(folder: Path) -> Files:
    return _useful((str(each.relative_to(folder)), each) for each in folder.rglob("*"))


def _useful(files: Iterable[tuple[str, Path]]) -> Files:
    useless = {"..", "bin", "__pycache__", "test", "tests"}
    return {name: path for name, path in files if useless.isdisjoint(Path(name).parts) and path.is_file()}
