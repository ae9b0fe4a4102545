# Each target sets up .venv first. Pass options as in `make verify ARGS="--seed 7"`.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: verify test lint bench gpu install

verify: $(READY)
	$(BIN)/pcd verify $(ARGS)

test: $(READY)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/pcd bench $(ARGS)

# This one needs no .venv: it runs on the torch that PYTHON has. See docs/gpu.md.
gpu:
	PYTHON=$(PYTHON) scripts/gpu.sh

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
