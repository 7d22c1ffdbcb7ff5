PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.15
# What to give pytest, such as a folder or `-k WORD`.
TESTS ?=
# The tests that go through every kernel, every second algorithm, and every spec on hard input.
KERNEL_TESTS := tests/cli/test_compile.py tests/test_fast_paths.py \
	tests/contract/test_invariance*.py tests/contract/test_damaged_files.py
UV := $(BIN)/uv --quiet

.PHONY: demo docs test test-bounds test-kernels test-stock test-lowest test-newest lint

demo: $(VENV)/installed
	$(BIN)/betahat compare Boston "medv ~ ." --report report.html

docs: $(VENV)/installed-docs
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --doctree-dir site/.doctrees docs site

test: $(VENV)/installed-dev
	$(BIN)/betahat compile
	$(BIN)/pytest -q -n 2 $(TESTS)

test-bounds: $(VENV)/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 $(TESTS)

test-kernels: $(VENV)/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/betahat compile
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 $(KERNEL_TESTS)

test-stock: $(VENV)/installed-dev
	BETAHAT_STOCK_NUMBA=1 $(BIN)/betahat compile
	BETAHAT_STOCK_NUMBA=1 $(BIN)/pytest -q -n 2 $(TESTS)

# The lowest version of each library that users install, and whatever test tools go with them.
test-lowest: $(VENV)/installed-uv
	$(UV) venv --clear --python $(OLDEST_PYTHON) $(VENV)-lowest
	$(UV) pip compile --python $(VENV)-lowest --resolution lowest-direct --no-deps --extra all \
		--no-header --no-annotate pyproject.toml --output-file $(VENV)-lowest/pins.txt
	$(UV) pip install --python $(VENV)-lowest -c $(VENV)-lowest/pins.txt --editable ".[dev]"
	$(VENV)-lowest/bin/betahat compile
	$(VENV)-lowest/bin/pytest -q -n 2 $(TESTS)

test-newest: $(VENV)/installed-uv
	$(UV) venv --clear --python $(NEWEST_PYTHON) $(VENV)-newest
	$(UV) pip install --python $(VENV)-newest --editable ".[dev]"
	$(VENV)-newest/bin/betahat compile
	$(VENV)-newest/bin/pytest -q -n 2 $(TESTS)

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

$(VENV)/installed-uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
