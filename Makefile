PYTHON ?= python3
BIN := .venv/bin

# Compiling every installed module takes minutes. Python compiles the few that are imported, and must keep the result.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest bench study bfcl

demo: .venv/installed
	$(BIN)/python -m rwx_lightning.train +experiment=opsd

test: .venv/installed-dev
	$(MAKE) --jobs=2 --no-print-directory lint pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	nice $(BIN)/mypy

pytest: .venv/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=worksteal

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

study: .venv/installed
	$(BIN)/python -m benchmarks.study $(ARGS)

bfcl: .venv/installed
	$(INSTALL) --no-deps bfcl-eval==2026.3.23
	$(BIN)/python -m benchmarks.bfcl $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/installed
