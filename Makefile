PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test pins bench gpu

demo: .venv/installed
	$(BIN)/geobench run --method sdpl --task demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

pins: .venv/installed
	$(BIN)/python tests/pins.py

bench: .venv/installed
	$(BIN)/python benchmarks/speed.py

gpu: .venv/installed
	$(BIN)/pytest tests/test_devices.py tests/test_feeding.py tests/test_compiling.py \
		tests/test_scaling.py::test_two_processes_train_on_the_whole_batch_and_learn
	$(BIN)/python benchmarks/speed.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
