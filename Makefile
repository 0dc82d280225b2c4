PYTHON ?= python3
BIN := .venv/bin

.PHONY: docs demo test lint bench build clean

demo: build
	$(BIN)/slotwise replay

test: build lint
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m docs.generate

bench: build
	$(BIN)/python -m bench $(ONLY)

build: .venv/installed
	@$(BIN)/python -c 'from slotwise.compiled import *; print(fingerprint(sources()), end="")' \
		| cmp -s - src/slotwise/compiled.stamp || $(BIN)/python setup.py --quiet build_ext --inplace
	@$(BIN)/python -m compileall -q src

# Installing compiles too.
.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

clean:
	rm -rf build dist src/slotwise/compiled.stamp
	find src -name '*.so' -delete
