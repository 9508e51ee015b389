PYTHON ?= python3
# The TensorRT extra to install: rtx or tensorrt.
TENSORRT ?= rtx
BIN := .venv/bin

.PHONY: demo test reference benchmark benchmark-comparing benchmark-detectors

demo: .venv/installed-$(TENSORRT)-demo
	$(BIN)/python examples/demo.py

test: .venv/installed-$(TENSORRT)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

reference: .venv/installed-$(TENSORRT)-dev
	$(BIN)/python -m scripts.reference

benchmark: .venv/installed-$(TENSORRT)-dev
	$(BIN)/python -m benchmarks.export build/models
	$(BIN)/python -m benchmarks.latency build/models

benchmark-comparing: .venv/installed-$(TENSORRT)-dev
	$(BIN)/python -m benchmarks.comparing

benchmark-detectors: .venv/installed-$(TENSORRT)-dev
	$(BIN)/python -m benchmarks.detector_conversion build/detectors
	$(BIN)/python -m benchmarks.detector_export build/detectors
	$(BIN)/python -m benchmarks.detector_latency build/detectors

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-$(TENSORRT)-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[tensorflow,$(TENSORRT),$*]"
	touch $@
