PYTHON ?= python3
BIN := .venv/bin
# tests/conftest.py groups the tests and orders the groups.
PYTEST := $(BIN)/pytest -q --dist loadgroup --no-loadscope-reorder
# Most end-to-end tests wait, so four at once suit even two cores.
WORKERS ?= 4
READY := .venv/.ready

.PHONY: install demo lint test test-fast test-slow bench docs lock

install: $(READY)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.txt --editable .
	touch $@

demo: $(READY)
	@$(BIN)/inferfleet demo

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: lint
	$(PYTEST) --numprocesses $(WORKERS) -m "not slow"

test-fast: $(READY)
	INFERFLEET_HISTORIES=25 $(PYTEST) --numprocesses 2 -m "not slow and not browser" tests/unit tests/simulation

test-slow: $(READY)
	$(PYTEST) --numprocesses 3 -m slow

bench: $(READY)
	$(BIN)/python -m inferfleet_bench $(ONLY)

docs: $(READY)
	$(BIN)/python -m inferfleet_docs docs

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --output-file requirements.txt pyproject.toml
