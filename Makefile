# `make demo` and `make test` set up everything in .venv. They need only Python 3.11 or later.

VENV ?= .venv
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

# A change to any of these needs a new build of the native parts.
COMPILED := $(shell find overlapcheck -name "*.pxd")
C_SOURCES := $(shell find overlapcheck/tracer/collector -name "*.[ch]")
BUILT_FROM := pyproject.toml setup.py $(C_SOURCES) $(COMPILED) $(COMPILED:.pxd=.py)

.PHONY: patches demo test test-sanitized lint wheel

demo: $(VENV)/.installed
	$(BIN)/overlapcheck demo

# Compiled first, because hundreds of tests start a Python, and it may be set not to write bytecode itself.
test: $(VENV)/.installed-dev
	@$(BIN)/python -m compileall -q overlapcheck
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -ra $(ARGS)

# The collector's tests again, on a build of it with AddressSanitizer and UBSan.
test-sanitized: $(VENV)/.installed-dev
	SANITIZE_COLLECTOR=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 -ra tests/tracer/collector $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npx --yes --package typescript@5.9.3 tsc -p overlapcheck/reports/assets/jsconfig.json

# Built from a source archive, so that nothing of this folder's earlier builds gets in. auditwheel refuses a wheel that
# needs a library outside the manylinux set, and tags it with the oldest glibc that it can run on.
wheel: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check auditwheel build patchelf
	rm -rf build/wheel
	OVERLAPCHECK_PORTABLE_BUILD=1 $(BIN)/python -m build --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

# The device code is committed, so that users need no nvcc. Build it with CUDA 12.9's, which CUDA 13 loads too.
NVCC ?= nvcc
RACES := overlapcheck/tracer/collector/races
patches:
	$(NVCC) --fatbin --compile-as-tools-patch -Xfatbin -compress-all -Wno-deprecated-gpu-targets \
		$(foreach sm,70 75 80 86 87 89 90 100 103 120 121,-gencode arch=compute_$(sm),code=sm_$(sm)) \
		$(RACES)/patches.cu -o $(RACES)/patches.fatbin
	cd $(RACES) && sha256sum access_map.h patches.cu > patches.sha256

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "overlapcheck needs Python 3.11 or later. Name it: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILT_FROM) | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: $(BUILT_FROM) | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.installed
