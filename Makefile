# `make run` and `make test` need only Python 3.15+ and a C++ compiler. They set up .venv as they go.

PYTHON ?= python3
ONNX_PYTHON ?= python3.14
VENV := .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
NATIVE_SOURCES := $(shell find csrc -type f) CMakeLists.txt
FORMATTED := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu')
EMULATED ?= avxvnni avx512 neon cuda
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints/parlour.txt
IMPORT_LINTER := $(VENV)/import-linter

.PHONY: run test lint format constraints references onnx-peer emulators gpu-check clean

run: $(VENV)/built
	$(BIN)/parlour $(ARGS)

test: $(VENV)/built $(VENV)/with-test
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/built $(VENV)/with-test $(VENV)/with-lint $(IMPORT_LINTER)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=$(IMPORT_LINTER) $(BIN)/python $(IMPORT_LINTER)/bin/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

format: $(VENV)/with-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(FORMATTED)

# Pins every library to its latest release that pyproject.toml allows.
constraints: $(VENV)/tools
	$(BIN)/python packaging/update_constraints.py

# torch and transformers, for the scripts that record their outputs. tests/references.py says why they are apart.
references: $(VENV)/built $(VENV)/with-test
	rm -rf build/references
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --target build/references --group references

# ONNX Runtime for benchmarks/embedding.py, under a Python that it has a build for.
onnx-peer: $(VENV)/build-tools
	$(ONNX_PYTHON) -m venv --clear --without-pip build/onnx-peer
	$(BIN)/python -m pip --python build/onnx-peer install --quiet --group onnx-peer

# Test drivers for the instruction sets that this CPU may lack. docs/internals/development.md says what they need.
emulators: $(addprefix emulator-,$(EMULATED))

emulator-%: $(VENV)/build-tools
	PATH="$(abspath $(BIN)):$$PATH" cmake -S $(EMULATOR_SOURCE) -B build/emulators/$* -G Ninja --log-level=WARNING \
		-DCMAKE_BUILD_TYPE=Release -DPARLOUR_ONLY_SET=$* $(EMULATOR_OPTIONS)
	MAKEFLAGS= $(BIN)/ninja --quiet -C build/emulators/$*

EMULATOR_SOURCE := tests/emulation
emulator-cuda: EMULATOR_SOURCE := tests/emulation/cuda
emulator-cuda: EMULATOR_OPTIONS = -DPARLOUR_ONLY_SET= -DPython_EXECUTABLE=$(abspath $(BIN))/python \
	-Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)"
emulator-neon: EMULATOR_OPTIONS := -DPARLOUR_ONLY_SET= -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_EXE_LINKER_FLAGS=-static

# Builds, tests and times the CUDA module on a real GPU, with the packages that $(PYTHON) has. See docs/internals/cuda.md.
gpu-check:
	PYTHON=$(PYTHON) tests/cuda/check_hardware.sh $(STAGES)

clean:
	rm -rf $(VENV) build

# A new .python-version starts the environment afresh.
$(VENV)/tools: .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Parlour needs Python 3.15 or later. Name one: make PYTHON=python3.15")'
	$(PYTHON) -m venv --clear $(VENV)
	rm -rf build/native
	touch $@

$(VENV)/build-tools: $(VENV)/tools constraints/parlour.txt
	$(INSTALL) scikit-build-core pybind11 cmake ninja
	touch $@

$(IMPORT_LINTER): $(VENV)/tools constraints/import-linter.txt
	rm -rf $@
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --constraint constraints/import-linter.txt \
		--target $@ --group import-linter

# These come before Parlour's own build, since one that has no wheel needs the isolation which that turns off.
$(VENV)/libraries: $(VENV)/build-tools pyproject.toml
	$(call install-listed,["dependencies"])

# The build folder is kept, so a change recompiles only what it touches.
$(VENV)/built: $(VENV)/libraries $(NATIVE_SOURCES) $(shell find resources -type f)
	@echo "Building Parlour. The first time takes a few minutes."
	PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) --no-build-isolation --config-settings=build-dir=build/native --editable .
	touch $@

$(VENV)/with-%: $(VENV)/build-tools pyproject.toml
	$(call install-listed,["optional-dependencies"]["$*"])

define install-listed
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]$(1), sep="\n")' > $@.txt
	$(INSTALL) --requirement $@.txt
	touch $@
endef
