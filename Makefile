PYTHON ?= python3
BIN := .venv/bin
COMPILED := $(wildcard $(addprefix src/slotwise/,model/*.py engine/*.py engine/slurm/*.py */native/*.py */*/native/*.py))
STAMP := src/slotwise/compiled.stamp

.PHONY: demo test lint bench build clean

demo: build
	$(BIN)/slotwise replay

test: build lint
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: build
	$(BIN)/python -m bench $(ONLY)

build: $(STAMP)
	@$(BIN)/python -m compileall -q src

# Installing compiles too, which leaves the stamp up to date.
.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ && touch -c $(STAMP)

$(STAMP): .venv/installed $(COMPILED)
	$(BIN)/python -c 'import slotwise; exit(not slotwise.COMPILED)' && touch $@ \
		|| $(BIN)/python setup.py --quiet build_ext --inplace

clean:
	rm -rf build dist $(STAMP)
	find src -name '*.so' -delete
