# Each target first installs what it needs into .venv.
#   make train ARGS="agent=dqn env.game=breakout"
#   make test TORCH="torch --index-url ..."     to choose a build of torch
#   make rehearse CUDA_TORCH=2.11.0             runs the gpu tests on a mock of CUDA, with that torch
PYTHON ?= python3
TORCH ?= torch
# One more than two cores can run, since some tests wait for a compiler or a subprocess.
WORKERS ?= 3
BIN := .venv/bin
# The rehearsal needs a build for CUDA 13, which has an environment of its own.
CUDA_TORCH ?= 2.14.1
REHEARSAL := .venv-cuda-$(CUDA_TORCH)

.PHONY: train test lint rehearse

train: .venv/.installed
	$(BIN)/python train.py $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -n $(WORKERS) --dist loadgroup $(ARGS)

lint: .venv/.installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m tests.strict_build

rehearse: $(REHEARSAL)/.installed
	$(REHEARSAL)/bin/python -m tests.rehearsal $(REHEARSAL)/bin/pytest -m gpu -n $(WORKERS) $(ARGS)

$(REHEARSAL)/.installed: pyproject.toml
	$(PYTHON) -m venv $(REHEARSAL)
	$(REHEARSAL)/bin/pip install --quiet torch==$(CUDA_TORCH) --editable ".[test]"
	touch $@

.venv/.installed-torch:
	$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 14) else "Python 3.11 to 3.13 is needed. Choose one: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	touch $@

.venv/.installed: .venv/.installed-torch pyproject.toml
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: .venv/.installed-torch pyproject.toml
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
