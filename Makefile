PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# NVIDIA publishes no NVRTC for macOS.
EXTRAS_demo :=
EXTRAS_lint := [lint]
EXTRAS_test := [test,opencl,webgpu,mpi,examples$(shell [ "$$(uname -s)" = Darwin ] || echo ,cuda)]
OPENCL_STARTS := $(BIN)/python -c "from tensorc.renderers.opencl.device import count; count()"
WEBGPU_STARTS := $(BIN)/python -c "from tensorc.renderers.wgsl.adapters import count; count()"

.PHONY: demo test test-slow test-tint test-torch lint opencl webgpu

demo: $(VENV)/installed-demo
	$(BIN)/tensorc demo

# Where OpenCL or WebGPU cannot be had, the tests that need it are skipped and the rest still run.
test: $(VENV)/installed-test
	-@$(MAKE) --no-print-directory opencl
	-@$(MAKE) --no-print-directory webgpu
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow" --ignore tests/pytorch $(PYTEST_FLAGS)

# The benchmarks' harness, several ranks, sanitisers, very long programs and pretrained models.
test-slow: $(VENV)/installed-test
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow $(PYTEST_FLAGS)

# Chrome's compiler of WGSL is stricter than wgpu's. It needs Node.js and npm.
test-tint: $(VENV)/installed-test $(VENV)/tint/node_modules/webgpu
	TENSORC_TEST_TINT=$(VENV)/tint $(BIN)/python -m pytest tests/wgsl/test_wgsl_source.py -k chrome $(PYTEST_FLAGS)

# The PyTorch backend, its pretrained models, and whatever else names torch. Any build serves, and the CPU's is the smallest.
test-torch: $(VENV)/installed-test
	$(BIN)/python -c "import torch, transformers" 2>/dev/null || $(BIN)/pip install --quiet torch==2.13.0 "transformers>=5"
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -p no:logging -k torch $(PYTEST_FLAGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict tensorc renderers suggesters

# PyPI's PoCL is for x86-64 Linux alone, and cannot compile for its newest processors. Debian's can, but needs root.
opencl: $(VENV)/installed-test
	@if ! $(OPENCL_STARTS) 2>/dev/null && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
	    echo "Installing pocl-opencl-icd"; \
	    apt-get update -qq && apt-get install -qq --no-install-recommends pocl-opencl-icd >/dev/null; \
	fi
	@$(OPENCL_STARTS)

# Mesa has a Vulkan driver that runs on the processor.
webgpu: $(VENV)/installed-test
	@if ! $(WEBGPU_STARTS) 2>/dev/null && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
	    echo "Installing mesa-vulkan-drivers"; \
	    apt-get update -qq && apt-get install -qq --no-install-recommends mesa-vulkan-drivers >/dev/null; \
	fi
	@$(WEBGPU_STARTS)

$(VENV)/tint/node_modules/webgpu: | $(BIN)/pip
	npm install --prefix $(VENV)/tint --no-save --no-package-lock --no-audit --no-fund webgpu@0.6.2

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(EXTRAS_$*)"
	@touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
