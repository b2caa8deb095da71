# Every target sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
# Most installed modules are never imported, so Python compiles and caches them on first use.
INSTALL := $(BIN)/pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE
.SILENT:
# The kernels compile while pip installs. Only one pip at a time may install dependencies, so
# several targets, as in `make format lint docs`, run in turn.
MAKEFLAGS += $(if $(word 2,$(MAKECMDGOALS)),,-j2)

# The newest JAX that the whole suite has passed on. Flax can lag behind a new release.
JAX_VERSION ?= <=0.12.1

# With a GPU: build for that card, and install CUDA JAX. Without: build the H100's PTX, which the
# emulator runs and the tests assemble and inspect, and keep JAX from looking for a GPU.
CAPABILITIES := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^ *[0-9]+\.[0-9]+' | tr -d '. ' | sort -u | paste -sd';')
ifneq ($(CAPABILITIES),)
  # Drivers from 610 on print "CUDA UMD Version", and earlier ones "CUDA Version".
  DRIVER_CUDA := $(shell nvidia-smi | sed -En 's/.*CUDA (UMD )?Version *: *([0-9]+).*/\2/p')
  $(if $(DRIVER_CUDA),,$(warning nvidia-smi lists a GPU but no CUDA version, so CUDA 13 is assumed.))
  CUDA_MAJOR := $(if $(filter 12,$(DRIVER_CUDA)),12,13)
  ARCHITECTURES ?= $(CAPABILITIES);90
  JAX := jax[cuda$(CUDA_MAJOR)]$(JAX_VERSION)
else
  ARCHITECTURES ?= 90-virtual
  JAX := jax$(JAX_VERSION)
  export JAX_PLATFORMS ?= cpu
  DEMO = $(if $(filter 1,$(EMULATOR)),--implementation emulator)
endif

# The emulator needs nvcc, which needs Linux.
EMULATOR := $(if $(filter Linux,$(shell uname)),1,0)
# Another value of JAXACTS_ALL_MACHINES makes another name, and so a new build.
BUILT := $(VENV)/has-build$(strip $(JAXACTS_ALL_MACHINES))
NATIVE := $(shell find cmake cpu cuda ffi ops emulator -type f) CMakeLists.txt
CXX_SOURCES = $(shell find cpu cuda emulator ffi ops tests -name '*.h' -o -name '*.cc' -o -name '*.cu')
EXTRA = $(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$(1)'], sep='\n')"

.PHONY: help demo build test test-quick test-all lint format docs coefficients
.PHONY: accuracy memory models random-models hugging-face tracing-time machine-code speed gpu-check
.PHONY: check-install check-recipe check-ptx check-arm check-barriers xla-output

define HELP
Use
  demo            Trains a Flax model, and times a step before and after `optimize`.
  build           Compiles the kernels into $(VENV). The other targets do that when they must.
Change
  test            Runs every test, as CI does. TESTS="tests/gated -k bias" chooses some.
  test-quick      Runs the quicker tests, on the CPU kernels only.
  test-all        Also runs arrays of more than 2^31 elements, in 13 GB.
  lint, format    Check, or mend, the formatting, the types and the direction of imports.
  docs            Updates the table of functions, and renders the manual into build/site.
  coefficients    Fits the polynomials again.
Measure (ARGS=--help lists each one's options)
  accuracy        The inputs on which jaxacts and jax.nn miss the accuracy contract.
  memory          The memory of the README's decoder, and of MLPs with each `save`.
  models          What `optimize` and the losses save in whole steps.
  random-models   Whether `optimize` makes any of 200 random models worse.
  hugging-face    `optimize` on the Flax models of transformers 4.
  tracing-time    The time that `optimize` adds to tracing.
  machine-code    The instructions and registers of each CUDA kernel.
  speed           Timings, on the GPU if there is one and else on the CPU.
Check what CI cannot
  gpu-check       Tests and times the kernels on this machine's GPU, with no network.
  check-install   Installs jaxacts as a new user would, in several ways.
  check-recipe    Follows CONTRIBUTING.md's recipe for a new activation.
  check-ptx       Tests the PTX for older cards and from nvcc 12.
  check-arm       Tests the CPU kernels for Arm, under QEMU.
Run one part of the tests
  check-barriers  That the emulator notices a missing barrier.
  xla-output      That XLA puts no copy around the calls, and puts them into CUDA graphs.
endef

demo: build
	$(BIN)/python -m examples.digits $(DEMO)
	$(BIN)/python -m examples.before_and_after

help:
	$(info $(HELP)):

test-quick: SELECTION = -m 'not slow' --implementations=cpu --ignore=tests/native
check-barriers: SELECTION = tests/native/test_emulator.py -k barrier
xla-output: SELECTION = tests/lowering/test_h100.py
test-all: SELECTION = --large-arrays
test test-all: $(VENV)/has-machine-code
test test-quick test-all check-barriers xla-output: build $(VENV)/has-test $(VENV)/has-plugin
	$(BIN)/python -m pytest -n auto --maxprocesses=8 --dist=worksteal -q $(SELECTION) $(TESTS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV)/has-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CXX_SOURCES)

coefficients: $(VENV)/has-test
	$(BIN)/python -m generators.coefficients
	$(MAKE) format

accuracy memory models random-models machine-code speed tracing-time: build $(VENV)/has-test $(VENV)/has-plugin
	$(BIN)/python -m benchmarks.$(subst -,_,$@) $(ARGS)

# Apart from the other packages, since examples/gpt2.py needs newer ones than transformers 4 allows.
hugging-face: build $(VENV)/has-test $(VENV)/has-plugin $(VENV)/has-transformers
	PYTHONPATH=$(VENV)/transformers $(BIN)/python -m benchmarks.hugging_face $(ARGS)

$(VENV)/has-transformers: | $(VENV)/has-plugin
	$(INSTALL) --upgrade --target $(VENV)/transformers 'transformers==4.57.*' \
	  "numpy==$$($(BIN)/python -c 'import numpy; print(numpy.__version__)')"
	touch $@

# The variables silence two notices about MkDocs 2, which pyproject.toml rules out.
docs: $(VENV)/has-docs
	$(BIN)/python -m generators.function_table
	DISABLE_MKDOCS_2_WARNING=true NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

check-recipe: $(VENV)/has-test
	$(BIN)/python -m checks.recipe

check-ptx: $(VENV)/has-test
	$(BIN)/python -m checks.ptx $(ARGS)

check-arm: build $(VENV)/has-test
	$(BIN)/python -m checks.arm $(ARGS)

check-install:
	$(PYTHON) -m checks.install $(ARGS)

# Needs no network: it uses the Python and the packages that are there.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)

build: $(BUILT) $(VENV)/has-examples

$(VENV)/has-test $(VENV)/has-lint $(VENV)/has-docs: | $(VENV)/has-examples
$(VENV)/has-plugin: | $(VENV)/has-test

$(VENV)/has-tools: build_backend.py
	echo "Setting up $(VENV)."
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --upgrade pip
	$(INSTALL) '$(JAX)' scikit-build-core nanobind cmake ninja
	$(BIN)/python -c "import build_backend as b; print(*b.compiler_requirements(), sep='\n')" > $@.txt
	test -z "$$(cat $@.txt)" || $(INSTALL) -r $@.txt
	touch $@

$(BUILT): $(VENV)/has-tools $(NATIVE) pyproject.toml
	echo "Compiling the kernels. The first time, this takes some minutes."
	rm -f $(VENV)/has-build*
	JAXACTS_EMULATOR=$(EMULATOR) $(INSTALL) --no-build-isolation --no-deps -e . \
	  -C 'build-dir=$(abspath $(VENV))/build' -C 'cmake.define.CMAKE_CUDA_ARCHITECTURES=$(ARCHITECTURES)'
	touch $@

$(VENV)/has-machine-code: $(BUILT) $(VENV)/has-test
	$(BIN)/python -m inspection.sass.binaries
	touch $@

# XLA's GPU compiler, which also runs without a GPU. It must match jaxlib.
$(VENV)/has-plugin: $(VENV)/has-tools
	$(INSTALL) "jax-cuda$(or $(CUDA_MAJOR),13)-plugin==$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)')"
	touch $@

$(addprefix $(VENV)/has-,examples test lint docs): $(VENV)/has-%: $(VENV)/has-tools pyproject.toml
	echo "Installing what the $* extra needs."
	$(call EXTRA,$*) > $@.txt
	$(INSTALL) '$(JAX)' -r $@.txt
	touch $@
