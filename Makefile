PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench gpu

demo: $(VENV)/installed
	$(BIN)/freshrank demo

test: $(VENV)/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/installed build/peers
	$(BIN)/python -m benchmarks.speed --peers build/peers

# Checks the GPU code, and then times it.
gpu: $(VENV)/installed
	$(BIN)/pytest tests/models tests/streamer/test_loop.py -k 'cuda or gpu'
	$(BIN)/python -m benchmarks.step cuda

# TorchRec needs an older torch. These come first on the path of the two rows that it is the peer in.
build/peers: | $(VENV)/installed
	$(BIN)/python -m pip install --quiet --no-deps --target $@ 'torch==2.13.*' 'torchrec==1.8.*' \
		'fbgemm-gpu-cpu==1.8.*' nvidia-curand tensordict torchmetrics iopath pyre-extensions \
		lightning-utilities portalocker typing-inspect pyvers

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
