PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt

.PHONY: .venv demo test test-slow test-device test-install lint benchmark

demo: .venv/.product
	$(BIN)/pocketrank demo

test: .venv
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: .venv
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-device: .venv
	$(BIN)/pytest tests_device

test-install: .venv
	$(BIN)/pytest -n 2 tests_install

lint: .venv
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv
	$(BIN)/python benchmarks/speed.py

.venv: .venv/.tools

.venv/.product: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("pocketrank needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(INSTALL) --editable ".[all]"
	touch $@

.venv/.tools: .venv/.product
	$(INSTALL) --editable ".[all,test]"
	touch $@
