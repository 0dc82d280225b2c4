"""Compiles the hot modules with mypyc, and takes in plotly.js. All else is in pyproject.toml.

mypyc writes half a million lines of C, and optimizing them all takes minutes. So the functions that do
arithmetic are optimized together and in full, and the others, whose time goes in calls to Python, lightly.
"""

import gc
import gzip
import os
import re
import runpy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from importlib.metadata import distribution
from io import StringIO
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CCompilerError, ExecError, PlatformError

PACKAGE = Path("src/slotwise")
GROUP = "slotwise.native"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# Each flag is used only if the compiler takes it.
COMMON_FLAGS = ["-w", "-fno-plt"]  # a newer compiler's warning must not cost users the compiled engine
# The engine is many small methods, so it gains a tenth from more inlining than is usual.
FULL_FLAGS = ["--param=max-inline-insns-auto=200", "--param=inline-unit-growth=100"]
LTO_FLAG = f"-flto={CORES}"  # gcc then inlines across files, and still shares its work among the cores
LIGHT_FILES, FULL_FILES = 16, 4

FUNCTION = re.compile(r"^\w[^\n(]*\bCPyDef_\w+\(.*\) \{\n(?:.*\n)*?\}\n", re.MULTILINE)
CALL_TO_PYTHON = re.compile(r"Py(?:Object|Iter|Number|Dict|Set|Tuple|Str|Unicode)_\w+\(")
LINES_TO_A_CALL = 70
"""With fewer lines than this to each such call, a function is not arithmetic."""
RUN_ONCE = re.compile(r"^(?=char CPyDef_\w+__top_level__\(void\) \{)", re.MULTILINE)
HEADER = """\
#include "__native_native.h"
#include "__native_internal_native.h"
#if defined(__GNUC__) && !defined(__clang__)
#define RUN_ONCE __attribute__((optimize("O0")))
#define COLD(function) __typeof__(function) function __attribute__((cold, noinline));
COLD(CPy_AddTraceback) COLD(CPy_AttributeError) COLD(CPy_TypeError) COLD(CPy_TypeErrorTraceback)
#else
#define RUN_ONCE
#endif
"""

compiled = runpy.run_path(str(PACKAGE / "compiled.py"))
sources = compiled["sources"]()
fingerprint = compiled["fingerprint"](sources)
began = time.monotonic()


def say(words):
    print(f"[{time.monotonic() - began:3.0f} s] {words}", file=sys.stderr, flush=True)


def translate(folder):
    """mypyc's extensions: the library, and for each module a shim that loads it from there."""
    from mypyc.build import mypycify

    paths = [str(PACKAGE / name) for name in sources]
    gc.disable()  # mypy's trees are no garbage, and searching them takes a third of its time
    try:
        with redirect_stdout(said := StringIO()):  # its warnings would only puzzle a user
            return mypycify(
                # The engine's facade is read for its types, so that calls through it are native.
                ["--config-file=", "--follow-imports=skip", str(PACKAGE / "engine/__init__.py"), *paths],
                only_compile_paths=paths,
                group_name=GROUP,
                strict_dunder_typing=True,
                multi_file=True,
                target_dir=str(folder),
                opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
                debug_level=os.environ.get("MYPYC_DEBUG_LEVEL", "0"),
            )
    except SystemExit:
        sys.exit(said.getvalue() or 1)
    finally:
        gc.freeze()


def is_arithmetic(function):
    if "__top_level__(" in function or "_clear_on_completion(" in function:  # a generator needs its own file
        return False
    return len(CALL_TO_PYTHON.findall(function)) * LINES_TO_A_CALL < function.count("\n")


def divide(paths):
    """The C that is optimized in full, and the rest, each as a list of pieces."""
    full, light = [], []

    def take_if_arithmetic(match):
        if not is_arithmetic(match[0]):
            return match[0]
        full.append(match[0])
        return ""

    for path in map(Path, paths):
        if path.name.startswith("__native_"):
            light.append(RUN_ONCE.sub("RUN_ONCE ", FUNCTION.sub(take_if_arithmetic, path.read_text("utf-8"))))
        else:  # mypyc's runtime, which has the reading of a list
            full.append(f'#include "{path.absolute().as_posix()}"\n')
    return full, sorted(light, key=len, reverse=True)


def write_files(stem, pieces, count):
    paths = [f"{stem}{number}.c" for number in range(min(count, len(pieces)))]
    for number, path in enumerate(paths):
        Path(path).write_text(HEADER + "".join(pieces[number::count]), "utf-8")
    return paths


class BuildEngine(build_ext):
    """Compiles on every core, and records which sources it compiled. If it cannot, they run interpreted."""

    def run(self):
        folder = PACKAGE if self.inplace else Path(self.build_lib, "slotwise")
        stamp = folder / compiled["STAMP"]
        stamp.unlink(missing_ok=True)
        for earlier in folder.rglob("*.so"):  # its module may no longer be compiled
            earlier.unlink()
        self.force = True
        try:
            super().run()
        except (CCompilerError, ExecError, PlatformError) as error:
            say(f"The engine was not compiled, so replays will be ten times slower: {error}")
        else:
            stamp.write_text(fingerprint)
            say("The engine is compiled.")

    def build_extensions(self):
        folder = Path(self.build_temp, "c")
        is_unix = self.compiler.compiler_type == "unix"
        if is_unix and not self.can_link(folder):
            raise CCompilerError("it needs a C compiler and Python's headers.")

        def taken(*flags):
            return [flag for flag in flags if is_unix and self.can_link(folder, flag)]

        say(f"Translating {len(sources)} modules to C. The whole build takes about a minute on two cores.")
        made = {each.name: each for each in translate(folder)}
        library, *shims = self.extensions
        native = made[library.name]
        common, lto = native.extra_compile_args + taken(*COMMON_FLAGS), taken(LTO_FLAG)
        full_flags = common + taken(*FULL_FLAGS) + lto
        light_flags = common + (["-O1"] if "-O3" in common else [])
        full, light = divide(native.sources)
        files = dict.fromkeys(write_files(folder / "full", full, FULL_FILES if lto else 1), full_flags)
        files |= dict.fromkeys(write_files(folder / "light", light, LIGHT_FILES), light_flags)

        def compile_file(path):
            includes = [*native.include_dirs, str(folder / "slotwise")]
            return self.compiler.compile([path], self.build_temp, None, includes, extra_postargs=files[path])

        with ThreadPoolExecutor(CORES) as pool:
            say(f"Compiling {len(files)} files of C, {CORES} at a time.")
            library.extra_objects = [path for paths in pool.map(compile_file, files) for path in paths]
            library.extra_link_args = full_flags if lto else []
            for shim in shims:
                shim.sources, shim.extra_compile_args = made[shim.name].sources, light_flags
            say("Optimizing and linking.")
            list(pool.map(self.build_extension, self.extensions))

    def can_link(self, folder, *flags):
        folder.mkdir(parents=True, exist_ok=True)
        source, code, library = (str(folder / f"probe.{suffix}") for suffix in ("c", "o", "so"))
        Path(source).write_text("#include <Python.h>\nint probe(void) { return 0; }\n")
        includes = [f"-I{each}" for each in self.include_dirs]
        commands = (
            [*self.compiler.compiler_so, *includes, *flags, "-c", source, "-o", code],
            [*self.compiler.linker_so, *flags, code, "-o", library],
        )
        try:
            return all(subprocess.run(each, capture_output=True).returncode == 0 for each in commands)
        except OSError:
            return False


class BuildPython(build_py):
    """Adds plotly.js and its licence to the reports' assets. The rest of Plotly's 65 MB is of no use."""

    def run(self):
        super().run()
        assets = (PACKAGE if self.editable_mode else Path(self.build_lib, "slotwise")) / "report/assets"
        plotly = distribution("plotly")
        script = plotly.locate_file("plotly/package_data/plotly.min.js").read_bytes()
        (assets / "plotly.min.js.gz").write_bytes(gzip.compress(script, mtime=0))
        licence = plotly.read_text(f"licenses/{plotly.metadata['License-File']}")
        (assets / "plotly.LICENSE").write_text(licence, "utf-8")


# These are only names. pip runs this file three times, and only the last one needs the C.
modules = [f"{GROUP}__mypyc", *(f"slotwise.{name[:-3].replace('/', '.')}" for name in sources)]
extensions = [] if os.environ.get("SLOTWISE_INTERPRETED") else [Extension(name, []) for name in modules]
setup(ext_modules=extensions, cmdclass={"build_ext": BuildEngine, "build_py": BuildPython})
