PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
SEED ?= 1
IMAGE ?= kiwi-operator
DIST ?= dist
DIFFERENTIAL := $(BIN)/python -m tests.compatibility.differential --commands 250000

.PHONY: demo test test-slow test-gitops test-compatibility differential simulation e2e bench lint dist

demo: $(INSTALLED)
	$(BIN)/kiwi-sandbox demo

test: $(INSTALLED)
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow -n 3 $(if $(TENTH),--tenth $(TENTH))

test-gitops: $(INSTALLED)
	$(BIN)/pytest -m gitops tests/gitops

test-compatibility: $(INSTALLED)
	$(BIN)/pytest -m compatibility tests/compatibility

# A million commands, in four parts with a seed each.
differential: $(INSTALLED)
	$(DIFFERENTIAL) --routing Kiwi --protocol 2 --seed $(SEED)1
	$(DIFFERENTIAL) --routing Kiwi --protocol 3 --seed $(SEED)2
	$(DIFFERENTIAL) --routing Redis --protocol 2 --seed $(SEED)3
	$(DIFFERENTIAL) --routing Redis --protocol 3 --seed $(SEED)4

simulation: $(INSTALLED)
	$(BIN)/python -m tests.replication.histories

e2e: $(INSTALLED)
	$(BIN)/pytest -m e2e --verbose --tb=short --maxfail=3 tests/kubelet

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A release's files. The chart and the manifest name the image in the repository IMAGE.
dist: $(INSTALLED)
	$(BIN)/python -m charts.package $(IMAGE) $(DIST)
	$(BIN)/python -m build --outdir $(DIST) .
	KIWI_PURE_WHEEL=1 $(BIN)/python -m build --outdir $(DIST) --wheel .
	$(BIN)/python -m build --outdir $(DIST) --wheel plugin

$(INSTALLED): pyproject.toml hatch_build.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q metadata model operator sandbox sidecar
	$(BIN)/kiwi-store precompile
	touch $@
