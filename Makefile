# onnxruntime has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup demo test lint kernels notebooks wheel peers bench

setup: .venv/.installed

demo: setup
	$(BIN)/dagplan fit --config oass-routing

test: setup
	$(BIN)/pytest -q -n 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

kernels: setup
	$(BIN)/python tests/sweeps/compile_kernels.py

notebooks: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --timeout 300 notebooks/*.ipynb

wheel: setup
	.ci/check-wheel

peers: .venv-peers/.installed

bench: setup peers
	$(BIN)/python benchmarks/page.py performance

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@
