PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test quick ops lint lock pictures

run: $(INSTALLED)  ## Train on the synthetic sample, and show what the model writes
	$(BIN)/dvc repro
	@$(BIN)/poet results
	@printf '\nReport: reports/report.html\nMLflow: source .venv/bin/activate && poet ui\n'

test: $(INSTALLED) $(BIN)/weed  ## Every test but those of `ops`
	$(BIN)/pytest -m "not ops" --numprocesses 2 --dist loadfile --no-loadscope-reorder

quick: $(INSTALLED)  ## The tests that start no service
	$(BIN)/pytest -m "not slow and not ops" --numprocesses 2 --dist loadfile

ops: $(INSTALLED) $(BIN)/weed  ## Several machines, faults and privacy. Needs root, iproute2 and PostgreSQL's server
	unshare --net --mount --pid --fork --kill-child --mount-proc $(BIN)/pytest -m ops $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(INSTALLED)  ## Pin what is installed. torch's pin leaves the choice of a CPU or CUDA build open
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia-|cuda-|triton)' | sed 's/+.*//' > requirements.lock

pictures: run  ## Redraw the manual's pictures from the sample. Needs chromium and a Chinese font
	$(BIN)/python docs/draw_pictures.py

$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev,serve,writer,openai,postgres]'
	touch $@

$(BIN)/weed: | $(INSTALLED)
	@if command -v weed; then ln -s "$$(command -v weed)" $@; \
	elif command -v micromamba; then \
		micromamba create --quiet --yes --prefix $(CURDIR)/.venv/s3 --channel conda-forge seaweedfs && ln -s ../s3/bin/weed $@; \
	else echo "Neither weed nor micromamba is installed, so the S3 tests are skipped."; fi
