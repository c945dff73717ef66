PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test pins bench gpu

demo: .venv/installed
	$(BIN)/geobench run --method sdpl --task demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q geobench plugins tasks  # once, and not in each process that a test starts
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

pins: .venv/installed
	$(BIN)/python tests/pins.py

bench: .venv/installed
	$(BIN)/python benchmarks/speed.py

gpu: .venv/installed
	$(BIN)/pytest tests/test_devices.py tests/test_feeding.py tests/test_compiling.py tests/test_kit.py
	$(BIN)/pytest tests/test_scaling.py -k two_processes_train
	$(BIN)/python benchmarks/speed.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
