# Each target sets up its own environment in .venv, and renews it when pyproject.toml changes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: lecture test lint docs notebooks

lecture: $(VENV)/.has-core
	@$(BIN)/python examples/lecture.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-dev
	$(BIN)/mkdocs build --strict

notebooks: $(VENV)/.has-test
	$(BIN)/python notebooks/refresh.py

# The stamp is written last, so an interrupted setup starts again.
$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"glmkit needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.has-test: EXTRAS := [test]
$(VENV)/.has-dev: EXTRAS := [test,dev]
$(VENV)/.has-core $(VENV)/.has-test $(VENV)/.has-dev: pyproject.toml $(VENV)/.created
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	@touch $@
