PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv
# The torch build: `auto` selects the CPU build on a machine without a GPU. Empty selects the default registry's build.
TORCH_BACKEND ?= auto
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt
PROTOC = $(BIN)/python -m grpc_tools.protoc -I proto
API := proto/statecast_proto/v1

.PHONY: demo test test-fast hooks lint stubs gpu ros2

demo: .venv/installed
	@$(BIN)/statecast demo

test: .venv/installed-dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pytest

test-fast: .venv/installed-dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pytest -m "not slow and not isolated"

hooks: .venv/installed-dev
	$(BIN)/pre-commit install

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto

stubs: .venv/installed-dev
	$(PROTOC) --plugin=$(BIN)/protoc-gen-mypy --python_out=proto --mypy_out=quiet:proto $(API)/*.proto
	$(PROTOC) --plugin=$(BIN)/protoc-gen-mypy_grpc --grpc_python_out=proto --mypy_grpc_out=quiet:proto $(API)/service.proto
	$(BIN)/python clients/unity/Tools~/generate.py

gpu: .venv/installed-dev
	$(INSTALL) --editable '.[tensorrt]'
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python benchmarks/gpu.py

ros2: .ros2/installed

# The node's Python files are linked into the workspace, so a change to them needs no rebuild.
.ros2/installed: constraints.txt $(wildcard tests/clients/ros2/*.txt clients/ros2/*/*.* clients/ros2/statecast_interfaces/*/*) | $(UV)
	tests/clients/ros2/build_workspace.sh
	@touch $@

# Outside this directory, where a version manager would insist on .python-version before uv can fetch it.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv

# uv downloads the interpreter in .python-version if the machine lacks it.
.venv/installed: .python-version pyproject.toml constraints.txt | $(UV)
	@echo "Installing into .venv. The first time takes a few minutes."
	$(UV) venv --quiet --clear .venv
ifneq ($(TORCH_BACKEND),)
	@$(INSTALL) --torch-backend $(TORCH_BACKEND) torch torchvision 2> .uv/torch.log \
		|| echo "PyTorch's own index is unavailable (see .uv/torch.log). Installing the default build, with CUDA."
endif
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	@touch $@

.venv/installed-tensorrt-rtx: .venv/installed-dev
	$(INSTALL) tensorrt-rtx
	@touch $@
