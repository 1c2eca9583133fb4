PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# In CI a skipped test fails, so every optional package has to be there.
TEST_EXTRA := $(if $(CI),dev,test)
PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal
TIERS := test-unit test-integration test-processes test-browser
MODEL_VENV := .venv-model
TORCH := torch==2.13.0

.PHONY: $(TIERS)
.PHONY: run test lint format bench chaos real-model check-install check-upgrade check-versions constraints

run: $(VENV)/has-core
	$(BIN)/turnstream dev $(ARGS)

test: $(VENV)/has-$(TEST_EXTRA)
	$(PYTEST) $(ARGS)

test-browser: $(VENV)/has-dev
$(TIERS): test-%: $(VENV)/has-$(TEST_EXTRA)
	$(PYTEST) tests/$* $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/has-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/has-dev bench/peers/node_modules
	$(BIN)/python -m bench $(ARGS)

chaos: $(VENV)/has-$(TEST_EXTRA)
	$(BIN)/python -m tests.chaos $(ARGS)

real-model: $(VENV)/has-$(TEST_EXTRA) $(MODEL_VENV)/bin/transformers
	$(BIN)/pytest -s tests/on_demand/real_model.py

check-install: $(VENV)/has-$(TEST_EXTRA)
	$(BIN)/pytest tests/on_demand/installed.py

check-upgrade: $(VENV)/has-dev
	$(PYTEST) tests/on_demand/upgrade.py $(ARGS)

check-versions: $(VENV)/has-dev
	$(BIN)/pytest tests/on_demand/versions.py $(ARGS)

constraints: $(VENV)/has-dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header \
		--no-annotate --output-file constraints.txt $(ARGS) pyproject.toml

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "turnstream needs Python 3.11 or newer. Name one: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt \
		--editable '.$(if $(filter-out core,$*),[$*])'
	@touch $@

%/node_modules: %/package-lock.json
	cd $* && npm ci --ignore-scripts
	@touch $@

$(MODEL_VENV)/bin/transformers:
	$(PYTHON) -m venv $(MODEL_VENV)
	$(MODEL_VENV)/bin/pip install $(TORCH)
	$(MODEL_VENV)/bin/pip install 'transformers[serving]'
