PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: .venv demo test test-device lint benchmark

demo: .venv
	$(BIN)/pocketrank demo

test: .venv
	$(BIN)/pytest -n 2 --dist worksteal

test-device: .venv
	$(BIN)/pytest tests_device

lint: .venv
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv
	$(BIN)/python benchmarks/speed.py

.venv: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pocketrank needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable ".[all,test]"
	touch $@
