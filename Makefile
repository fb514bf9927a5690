PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install install-cluster install-oldest install-peers demo docs test test-browser test-examples test-cluster test-oldest lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

install-cluster: install .tools/bin/litestream

.tools/bin/litestream:
	micromamba create --quiet --yes --prefix ./.tools --channel conda-forge litestream=0.5 postgresql seaweedfs

install-oldest: install-cluster .oldest/.installed

# It borrows every other package from .venv.
.oldest/.installed: constraints-oldest.txt
	$(PYTHON) -m venv --without-pip .oldest
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo .oldest/lib/*/site-packages)/borrowed.pth"
	.oldest/bin/python -m pip install --quiet --constraint $< 'ray[default,tune]' optuna mlflow sqlalchemy
	touch $@

install-peers: install .peers/.installed

.peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --constraint constraints.txt --requirement $<
	touch $@

demo: install
	$(BIN)/shiftune demo

docs: install
	$(BIN)/python docs/make_reference.py
	$(BIN)/zensical build --clean

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-browser: install
	$(BIN)/pytest tests/browser

test-examples: install
	$(BIN)/pytest --numprocesses 2 tests/examples

test-cluster: install-cluster
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/cluster

# The oldest Ray gives its dashboard 20 seconds to start, so nothing else runs beside it.
test-oldest: install-oldest
	.oldest/bin/python -m pytest -m oldest tests/cluster tests/end_to_end

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
