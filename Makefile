PYTHON ?= python3
BIN := .venv/bin
# CI sets this to nothing, to run the tests that need downloads, Java, many processes or more time as well.
TESTS ?= not external and not slow
DEVICE ?= auto

.PHONY: setup demo test bench gpu-check

setup: .venv/installed
	$(BIN)/python .ci/resources.py
	$(BIN)/pragdiv setup

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/python train.py dataset=shapes
	$(BIN)/python sweep.py dataset=shapes distractors=2

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m '$(TESTS)'

gpu-check: .venv/installed
	$(BIN)/python -m benchmarks.gpu_check --device $(DEVICE)

bench: setup
	$(BIN)/python benchmarks/decode.py
	$(BIN)/python benchmarks/pipeline.py
	$(BIN)/python benchmarks/report.py
