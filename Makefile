PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
# The TensorRT extra to install: rtx or tensorrt.
TENSORRT ?= rtx
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet
APART := --no-deps --only-binary :all: --upgrade --target

.PHONY: demo test test-slow reference benchmark soak benchmark-comparing benchmark-detectors

demo: .venv/installed-$(TENSORRT)-demo
	$(BIN)/python examples/demo.py

test: .venv/installed-$(TENSORRT)-dev build/triton/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest -m "not gpu and not slow" --numprocesses 2 --dist worksteal
	$(BIN)/pytest -m gpu

test-slow: .venv/installed-$(TENSORRT)-dev
	$(BIN)/pytest -m "slow and not gpu" --numprocesses 2

reference: .venv/installed-$(TENSORRT)-dev
	$(BIN)/python -m scripts.reference

benchmark: .venv/installed-$(TENSORRT)-dev
	$(BIN)/python -m benchmarks.export build/models
	$(BIN)/python -m benchmarks.latency build/models
	$(BIN)/python -m benchmarks.workloads
	$(BIN)/python -m benchmarks.starting build/models

soak: .venv/installed-$(TENSORRT)-dev
	$(BIN)/python -m benchmarks.export build/models
	$(BIN)/python -m benchmarks.soak build/models

benchmark-comparing: .venv/installed-$(TENSORRT)-dev
	$(BIN)/python -m benchmarks.comparing

benchmark-detectors: .venv/installed-$(TENSORRT)-dev
	$(BIN)/python -m benchmarks.detector_conversion build/detectors
	$(BIN)/python -m benchmarks.detector_export build/detectors
	$(BIN)/python -m benchmarks.detector_latency build/detectors

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-$(TENSORRT)-%: setup.cfg | $(BIN)/python
	$(PIP) install --editable ".[tensorflow,$(TENSORRT),$*]"
	touch $@

# A Triton server and its client for tests/serving, which skips where they do not install. They lie apart because
# they pin older packages, and the server passes strings only under NumPy 1. Its back end embeds Python 3.13 at the
# latest, so the served models get an environment of their own.
build/triton/installed: setup.cfg | $(BIN)/python
	mkdir -p $(@D)
	-$(PIP) install $(APART) $(@D)/packages nvidia-pytriton==0.7.0 tritonclient==2.76.0 python-rapidjson
	-for python in python3.13 python3.12 python3.11; do $$python -m venv --without-pip $(@D)/env 2>/dev/null && break; done
	-$(PIP) --python $(@D)/env install --no-compile --editable ".[tensorflow,$(TENSORRT)]"
	-$(PIP) --python $(@D)/env install $(APART) $(@D)/numpy1 numpy==1.26.4 ml_dtypes==0.5.4
	touch $@
