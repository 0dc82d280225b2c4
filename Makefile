PYTHON ?= python3
WORKERS := auto
BIN := .venv/bin
# What only building needs lies apart, so that `make demo` leaves a .venv with just what Slotwise runs on.
WITH_TOOLS := PYTHONPATH=.venv/tools $(BIN)/python
# -S hides the rest of .venv, which pip may be changing.
COMPILE := SLOTWISE_INTERPRETED= $(WITH_TOOLS) -S
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
# Installs one of the lists in pyproject.toml.
install = $(BIN)/python -c 'import tomllib as t; print(*t.load(open("pyproject.toml", "rb"))$(1), sep="\n")' > $@.txt \
	&& $(BIN)/python $(PIP_INSTALL) --requirement $@.txt
STAMP := src/slotwise/compiled.stamp

.PHONY: demo test pytest lint docs bench build dev engine wheel clean

demo: build
	$(BIN)/slotwise replay

test: dev lint pytest

# A worker takes whole files, in the order of tests/conftest.py, so each file's cluster starts once.
pytest: dev
	$(BIN)/pytest -q -n $(WORKERS) --maxprocesses 8 --dist loadfile --no-loadscope-reorder --durations 10 $(TESTS)

lint: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev.done
	$(BIN)/python -m docs.generate

bench: dev
	$(BIN)/python -m bench $(ONLY)

# The engine compiles while pip downloads.
build dev: .venv/tools.done
	@$(MAKE) --silent --jobs=2 engine .venv/$@.done
	@$(BIN)/python -m compileall -q -j0 src

engine: .venv/tools.done
	@now=$$(PYTHONPATH=src $(BIN)/python -c 'from slotwise.compiled import *; print(fingerprint(sources()))'); \
		test "$$now" = "$$(cat $(STAMP) 2>/dev/null)" || $(COMPILE) setup.py --quiet build_ext --inplace

wheel: .venv/tools.done
	@rm -rf build dist
	@$(COMPILE) -c 'import setuptools.build_meta as b; b.build_wheel("dist", {"quiet": "1"})'
	@test -e build/lib.*/slotwise/compiled.stamp || { rm -r dist; false; }
	@ls dist/*.whl

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Slotwise needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Making .venv."
	@$(PYTHON) -m venv .venv

.venv/tools.done: pyproject.toml setup.py | $(BIN)/pip
	@echo "Installing the tools that build Slotwise."
	@rm -rf .venv/tools $(STAMP)
	@$(call install,["build-system"]["requires"]) --no-compile --target .venv/tools
	@touch $@

.venv/build.done: .venv/tools.done
	@echo "Installing the libraries that Slotwise runs on."
	@$(call install,["project"]["dependencies"])
	@SLOTWISE_INTERPRETED=1 $(WITH_TOOLS) $(PIP_INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@

.venv/dev.done: .venv/build.done
	@echo "Installing the tools that test Slotwise."
	@$(call install,["project"]["optional-dependencies"]["dev"])
	@touch $@

clean:
	rm -rf build dist $(STAMP)
	find src -name '*.so' -delete
