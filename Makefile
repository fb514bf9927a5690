PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install install-cluster install-peers demo test test-examples test-cluster lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

install-cluster: install .tools/bin/weed

.tools/bin/weed:
	micromamba create --quiet --yes --prefix ./.tools --channel conda-forge postgresql seaweedfs

install-peers: install .peers/.installed

.peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --constraint constraints.txt --requirement $<
	touch $@

demo: install
	$(BIN)/shiftune demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-examples: install
	$(BIN)/pytest --numprocesses 2 tests/examples

test-cluster: install-cluster
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
