PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4
# Each is touched once its packages are installed.
RUNTIME := .venv/.runtime
DEV := .venv/.installed

.PHONY: install quickstart test test-slow gpu-check lint format docs

install: $(DEV)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(RUNTIME): pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing seqrl and its libraries into .venv. The first time, this takes a few minutes."
	$(PIP) --editable .
	@touch $@

$(DEV): pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing seqrl and the development tools into .venv. The first time, this takes a few minutes."
	$(PIP) --editable '.[dev]'
	@touch $@ $(RUNTIME)

# A second quick start gets a folder of its own, and leaves the first as it is.
quickstart: $(RUNTIME)
	@echo "Training t5-small, for a few minutes. The first time, it is downloaded (330 MB with its evaluator)."
	$(BIN)/python train.py fit --config configs/quickstart.yaml \
		$(if $(wildcard runs/polite),--trainer.default_root_dir runs/polite-$(shell date +%Y%m%d-%H%M%S))

test: $(DEV)
	$(PYTEST) -m "not slow"

test-slow: $(DEV)
	$(PYTEST) -m slow

# It installs nothing, so that it runs without a network: in .venv if there is one, and else with $(PYTHON).
gpu-check:
	PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(or $(wildcard $(BIN)/python),$(PYTHON)) experiments/gpu_check.py $(OPTIONS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(DEV)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(DEV)
	$(BIN)/python -m tests.release.reference
	$(BIN)/mkdocs build --strict
	@echo "Open build/site/index.html"
