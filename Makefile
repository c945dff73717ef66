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
	$(BIN)/pytest tests/test_devices.py
	$(BIN)/python benchmarks/speed.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
