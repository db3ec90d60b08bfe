# Needs only Python 3.11 and make. Everything is installed into .venv and the user's cache folder.
PYTHON ?= python3
BIN := .venv/bin
# uv does not read pip's settings.
UV := $(BIN)/python src/everyshape/stacks/pip_settings.py $(BIN)/uv

.PHONY: setup conformance test test-slow test-gpu lint

setup: .venv/ready

.venv/ready: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(UV) pip install --python $(BIN)/python --compile-bytecode --editable . --group dev
	touch $@

conformance: setup
	$(BIN)/pytest conformance/ --require-record $(ARGS)

test: setup
	$(BIN)/pytest tests/ -n 2 --dist worksteal $(ARGS)

test-slow: setup
	$(BIN)/pytest tests/ -m slow $(ARGS)

# The summary names each part that could not run here, and why.
test-gpu: setup
	$(BIN)/pytest tests/gpu -m gpu -v -rs $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
