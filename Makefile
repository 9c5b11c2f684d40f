PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test quick lint lock

run: $(INSTALLED)  ## Train on the synthetic sample, and show what the model writes
	$(BIN)/dvc repro
	@$(BIN)/poet results
	@printf '\nReport: reports/report.html\nMLflow: source .venv/bin/activate && poet ui\n'

test: $(INSTALLED)  ## Every test
	$(BIN)/pytest

quick: $(INSTALLED)  ## The tests that start no service
	$(BIN)/pytest -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(INSTALLED)  ## Pin what is installed. torch's pin leaves the choice of a CPU or CUDA build open
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia-|cuda-|triton)' | sed 's/+.*//' > requirements.lock

$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@
