"""Compiles the hot modules with mypyc. Everything else about the package is in pyproject.toml."""

import os
import runpy
from pathlib import Path

from mypyc.build import mypycify
from setuptools import setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("src/slotwise")
# The engine is many small methods, so it gains a tenth from more inlining than is usual.
C_FLAGS = ["-fvisibility=hidden", "--param=max-inline-insns-auto=200", "--param=inline-unit-growth=100"]
C_FLAGS += ["-Wno-error"]  # a newer compiler's warning must not cost users the compiled engine
compiled = runpy.run_path(str(PACKAGE / "compiled.py"))
sources = compiled["sources"]()
fingerprint = compiled["fingerprint"](sources)


class BuildAndStamp(build_ext):
    """Records which sources were compiled. Without a C compiler the package runs interpreted."""

    def run(self):
        folder = PACKAGE if self.inplace else Path(self.build_lib, "slotwise")
        stamp = folder / compiled["STAMP"]
        stamp.unlink(missing_ok=True)
        for earlier in folder.rglob("*.so"):  # its module may no longer be compiled
            earlier.unlink()
        self.force = True
        self.failed = False
        self.is_checkout = self.inplace  # which setuptools clears while it builds
        super().run()
        if not self.failed:
            stamp.write_text(fingerprint)

    def build_extension(self, ext):
        if self.is_checkout and Path(self.compiler.compiler_so[0]).name == "gcc" and "native" in ext.name:
            # The engine is one file of C. Only so does gcc share its work among the cores.
            ext.extra_compile_args = [*ext.extra_compile_args, "-flto=auto"]
            ext.extra_link_args = ext.extra_compile_args
        self.failed, earlier = True, self.failed
        super().build_extension(ext)
        self.failed = earlier


paths = [str(PACKAGE / name) for name in sources]
extensions = mypycify(
    # The engine's facade is read for its types, so that calls through it are native.
    ["--config-file=", "--follow-imports=skip", str(PACKAGE / "engine/__init__.py"), *paths],
    only_compile_paths=paths,
    group_name="slotwise.native",
    strict_dunder_typing=True,
    opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
    debug_level=os.environ.get("MYPYC_DEBUG_LEVEL", "1"),
)
for extension in extensions:
    extension.optional = True
    if os.name == "posix":
        extension.extra_compile_args = [*extension.extra_compile_args, *C_FLAGS]

setup(ext_modules=extensions, cmdclass={"build_ext": BuildAndStamp})
