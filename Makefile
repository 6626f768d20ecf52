PYTHON ?= python3
BIN := .venv/bin
# The tests start some hundred processes, which should not each compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint docs

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: .venv/installed
	$(BIN)/3dcs-check audit --sample

test: .venv/installed-dev
	$(BIN)/pytest -n auto -rs

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m checks.reports.catalogue docs/checks.md
