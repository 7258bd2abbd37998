# `make run` opens the app and `make test` runs every check. Both set up .venv first.
PYTHON ?= python3
BIN := .venv/bin

# llama.cpp is compiled for this machine. CUDA needs a GPU as well as the compiler: a CUDA build
# can't even be loaded without the driver. Metal is llama.cpp's own default on a Mac.
CUDA := $(shell command -v nvcc >/dev/null && nvidia-smi -L 2>/dev/null | grep -q GPU && echo -DGGML_CUDA=on)
LLAMA_FLAGS := -DGGML_NATIVE=on -DGGML_RPC=on -DLLAVA_BUILD=off $(CUDA) $(CMAKE_ARGS)
LLAMA := $(shell grep -o 'llama-cpp-python[<>=][^"]*' pyproject.toml)
KERNELS := $(wildcard tui/native/kernels/*.cpp tui/native/kernels/*.h)
JOBS ?= $(shell nproc 2>/dev/null || sysctl -n hw.ncpu)

.PHONY: run test lint bench clean

run: .venv/.app
	@$(BIN)/draftdeck $(ARGS)

test: lint
	$(BIN)/pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(KERNELS)
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv

# pip's cache is skipped because it would hand back a build made with other flags.
.venv/.llama:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "draftdeck needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@echo "Compiling llama.cpp for this machine. This happens once and takes 5 to 15 minutes."
	CMAKE_ARGS="$(LLAMA_FLAGS)" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
		$(BIN)/pip install --no-cache-dir --no-binary llama-cpp-python '$(LLAMA)'
	@touch $@

# Installing the package compiles its kernels.
.venv/.app: pyproject.toml .venv/.llama $(KERNELS) tui/native/kernels/build.py
	CMAKE_ARGS="$(LLAMA_FLAGS)" $(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev: .venv/.app
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
