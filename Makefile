PYTHON ?= python3
BIN := .venv/bin
NEEDED := $(shell cat .python-version)
IS_NEW_ENOUGH := import sys; sys.exit(sys.version_info < tuple(map(int, "$(NEEDED)".split("."))))
TOO_OLD := comet_torch needs Python $(NEEDED) or later. Install it, then run: make PYTHON=python$(NEEDED)

.PHONY: demo test test-slow lint study

demo: .venv/installed
	$(BIN)/comet-torch demo

# The tests take a core each, so a fit gets no more. glibc keeps freed arrays' memory for the next.
# The install compiles nothing, so the first process to import torch keeps its bytecode for the rest.
TEST_ENV := LOKY_MAX_CPU_COUNT=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	MALLOC_MMAP_THRESHOLD_=1000000000 MALLOC_TRIM_THRESHOLD_=1000000000
PYTEST := pytest -q -rsfE --numprocesses auto --dist worksteal

test: .venv/installed
	$(TEST_ENV) $(BIN)/$(PYTEST) -m "not slow"

# Those that start other programs, download a model, or go through a whole task in a browser.
test-slow: .venv/installed
	$(TEST_ENV) $(BIN)/$(PYTEST) -m slow

lint: .venv/installed node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	npx --no-install biome ci

# docs/study.md lists the ARGS, such as --folder DIR for local tables and --quick for a small version.
study: .venv/installed
	$(BIN)/python -m experiments.study $(ARGS)

.venv/installed: pyproject.toml constraints.txt .python-version
	@$(PYTHON) -c '$(IS_NEW_ENOUGH)' || { echo "$(TOO_OLD)" >&2; exit 1; }
	@$(BIN)/python -c '$(IS_NEW_ENOUGH)' 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@

# Only the linter of the page's code needs Node.js.
node_modules/installed: package.json package-lock.json
	npm ci --silent
	touch $@
