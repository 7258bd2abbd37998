# `make run` opens the app and `make test` runs every check. Both set up .venv first.
# `make test-quick` leaves out the linters and the tests that tests/conftest.py counts as slow.
PYTHON ?= python3
BIN := .venv/bin

KERNELS := $(wildcard tui/native/kernels/*.cpp tui/native/kernels/*.h)
JOBS ?= $(shell nproc 2>/dev/null || sysctl -n hw.ncpu)
# Many tests wait for a child process or a timer, so one worker more than cores keeps them busy.
WORKERS ?= $(shell expr $(JOBS) + 1)
# Tests are handed out one at a time, so the long ones, which come first, are spread evenly.
PYTEST := $(BIN)/pytest --numprocesses=$(WORKERS) --maxprocesses=8 --maxschedchunk=1

.PHONY: run test test-quick test-gpu lint bench clean

run: .venv/.app
	@$(BIN)/draftdeck $(ARGS)

test: lint
	$(PYTEST) $(ARGS)

test-quick: .venv/.dev
	$(PYTEST) -m 'not slow' $(ARGS)

# On whatever GPU backend is installed: see docs/gpus.md.
test-gpu: .venv/.dev
	DRAFTDECK_TEST_GPU=1 $(PYTEST) -m 'not real' tests/gpu tests/selftest tests/engine tests/native \
		tests/library/test_placement.py $(ARGS)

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

# PREBUILT is 1 or a kind of wheel, or 0 to compile: see docs/gpus.md. A new choice replaces the last.
ifneq ($(PREBUILT),)
ifeq ($(filter $(PREBUILT),$(or $(shell cat .venv/.llama 2>/dev/null),0)),)
.PHONY: .venv/.llama
endif
endif

.venv/.llama:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "draftdeck needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/python -m installer $(PREBUILT)

# Installing the package compiles its kernels.
.venv/.app: pyproject.toml .venv/.llama $(KERNELS) tui/native/kernels/build.py
	@echo "Installing draftdeck and compiling its kernels."
	@$(BIN)/pip install --quiet --only-binary llama-cpp-python --editable .
	@touch $@

.venv/.dev: .venv/.app
	$(BIN)/pip install --quiet --only-binary llama-cpp-python --editable '.[dev]'
	@touch $@
