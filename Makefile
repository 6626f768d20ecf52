PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
# The tests start some hundred processes, which should not each compile the source.
unexport PYTHONDONTWRITEBYTECODE
# Compiling every module of every library would take half of the time, and few of them are ever imported.
PIP_INSTALL := -m pip install --quiet --no-compile

.PHONY: install demo kernels test test-lowest lint docs

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable .
	touch $@

# uv installs the hundred packages in a fifth of the time that pip takes.
.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch .venv/installed $@

demo: .venv/installed
	$(BIN)/3dcs-check audit --sample

kernels: .venv/installed-dev
	$(BIN)/python -m tests.compile_kernels

test: .venv/installed-dev
	$(BIN)/pytest -n auto -rsfE

# With each dependency at the lowest version that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	sed -nE 's/.*"([a-z0-9_-]+)(\[[a-z]+\])?>=([0-9.]+)".*/\1==\3/p' pyproject.toml > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python $(PIP_INSTALL) --constraint $(LOWEST)/floors.txt --editable '.[test]'
	NUMBA_CACHE_DIR=$(CURDIR)/$(LOWEST)/kernels $(LOWEST)/bin/pytest -n auto -rsfE

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/python -m tests.table_of_checks docs/checks.md
