PYTHON ?= python3
BIN := .venv/bin
SOURCE_PATH := $(CURDIR)/tuners:$(CURDIR)/service:$(CURDIR)/client:$(CURDIR)/cli

.PHONY: install demo test lint bench bench-replay bench-intervals bench-hold bench-overhead
.PHONY: install-check gpu-check

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[torch,dev]"
	touch $@

demo: install
	$(BIN)/python examples/demo.py

test: install
	$(BIN)/python -m pytest -n 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/versus.py

bench-replay: install
	@test -n "$(CURVES)" || { echo "set CURVES to a curves file; see docs/benchmarks.md"; exit 2; }
	$(BIN)/python benchmarks/replay/replay.py --curves "$(CURVES)" --tpe \
		--policy benchmarks/replay/policy.py

bench-intervals: install
	$(BIN)/python benchmarks/intervals.py

bench-hold: install
	$(BIN)/python benchmarks/hold.py

bench-overhead: install
	$(BIN)/python benchmarks/overhead.py

install-check:
	$(PYTHON) benchmarks/install_check.py

# Installs nothing, so that it works on a machine without a network.
gpu-check:
	PYTHONPATH="$(SOURCE_PATH)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_check.py \
		--device "$(or $(DEVICE),gpu)" --output "$(or $(OUT),.)/gpu-check.json"
