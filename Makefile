PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs test test-bounds test-stock lint

demo: $(VENV)/installed
	$(BIN)/betahat compare Boston "medv ~ ." --report report.html

docs: $(VENV)/installed-docs
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --doctree-dir site/.doctrees docs site

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n 2

test-bounds: $(VENV)/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2

test-stock: $(VENV)/installed-dev
	BETAHAT_STOCK_NUMBA=1 $(BIN)/pytest -q -n 2

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
