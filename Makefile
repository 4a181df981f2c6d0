PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
BIN := .venv/bin
SOURCE_PATH := $(CURDIR)/tuners:$(CURDIR)/service:$(CURDIR)/client:$(CURDIR)/cli

# MindSpore and Apple's plugin are built for Python 3.12 and older.
PLATFORM := $(shell $(PYTHON) -c 'import sys; print(sys.platform * (sys.version_info < (3, 13)))')
KERAS := $(if $(filter darwin,$(PLATFORM)),metal,tensorflow)
EXTRAS ?= torch,hub,$(KERAS),$(if $(PLATFORM),mindspore$(COMMA))tvm,postgres,ray,dev
COMMA := ,
# uv does not read pip's settings, so a limit on versions that is set there is passed on.
PIP_LIMITS = $(shell $(PYTHON) -m pip config list | sed -n 's/^global.constraint=/--constraint /p')
UV_INSTALL = $(BIN)/uv pip install --quiet --system-certs $(PIP_LIMITS) --python $(@D)
# More workers than the two cores of CI's machine, since many tests wait for a process or a clock.
WORKERS ?= 4
PYTEST := $(BIN)/python -m pytest -n $(WORKERS) --dist loadgroup

.PHONY: install demo test test-long test-mac test-ray lint install-check gpu-check need-curves
.PHONY: bench bench-replay bench-intervals bench-hold bench-overhead bench-fit bench-catalogue
.PHONY: bench-explaining bench-recovery bench-scale bench-ablation bench-confirm bench-scripts
.PHONY: bench-card bench-card-scripts bench-options bench-generate bench-check test-lowest
.PHONY: bench-learning bench-loops bench-whole-run bench-training-time bench-patched bench-starts
.PHONY: bench-ranks bench-rank-failures

# Makes one, unless it is there already with the same Python.
define environment
@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 15) else \
	"batchfit needs Python 3.11 to 3.14; name one, as in: make PYTHON=python3.12")'
@[ "$$($1/bin/python -V 2>&1)" = "$$($(PYTHON) -V)" ] || $(PYTHON) -m venv --clear $1
endef

install: .venv/installed

.venv/installed: pyproject.toml
	$(call environment,.venv)
	$(BIN)/python -m pip install --quiet uv
	$(UV_INSTALL) --compile-bytecode --editable ".[$(EXTRAS)]"
	@# uv leaves an editable package uncompiled, and the tests start it in hundreds of processes.
	$(BIN)/python -m compileall -q tuners service client cli
	touch $@

# The oldest TensorFlow that the metal extra allows, with nothing of batchfit.
.venv-oldest/installed: | install
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) .venv-oldest
	$(UV_INSTALL) --compile-bytecode "tensorflow==2.12.*"
	touch $@

# The lowest versions that pyproject.toml allows, of the base dependencies and the hub extra.
.venv-lowest/installed: pyproject.toml | install
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) .venv-lowest
	$(UV_INSTALL) --resolution lowest-direct --editable ".[hub]"
	$(UV_INSTALL) pytest pytest-timeout pytest-xdist hypothesis
	touch $@

# Without a GPU, PyTorch's CPU build spares gigabytes of CUDA libraries.
.venv-demo/installed: pyproject.toml
	$(call environment,.venv-demo)
	@command -v nvidia-smi >/dev/null || .venv-demo/bin/python -m pip install --quiet --retries 0 \
		--timeout 5 --index-url https://download.pytorch.org/whl/cpu torch >/dev/null 2>&1 || true
	.venv-demo/bin/python -m pip install --quiet --editable . torch
	touch $@

DEMO := $(if $(wildcard .venv/installed),.venv,.venv-demo)

demo: $(DEMO)/installed
	@$(DEMO)/bin/python examples/demo.py

test: install
	$(PYTEST) -m "not long and not ray"

test-long: install .venv-oldest/installed
	$(PYTEST) -m long

# One pass through each dependency, and PyTorch's probe. Python compiles only what they import.
test-lowest: .venv-lowest/installed
	PYTHONDONTWRITEBYTECODE= .venv-lowest/bin/python -m pytest \
		-k "not (postgresql or xpu or mps)" \
		tests/test_descriptors.py tests/service/test_storage.py tests/probe/test_device_contract.py \
		tests/service/test_clients.py::test_a_laptop_publishes_and_the_team_lists_and_shows \
		tests/probe/test_gpus.py::test_tf32_is_switched_and_back_without_breaking_a_reader \
		"tests/frameworks/test_contract.py::test_a_job_finds_its_framework_and_confirms_an_answer[torch]" \
		tests/frameworks/test_hubs.py::test_a_local_folder_is_read_and_its_own_code_never_runs

# The script suite with a Mac's guard and spawned workers. Its probes are still forked, to save the
# imports; tests/scripts/test_on_a_mac.py, in the long tests, does without that too.
MAC_TESTS ?= tests/scripts --ignore-glob '*/test_on_a_*'
test-mac: install
	AS_A_MAC_WITH_FORKED_PROBES=1 PYTHONPATH=$(CURDIR)/tests/as_a_mac $(PYTEST) $(MAC_TESTS)

# Where it is permitted, in a network that has nothing but loopback.
ISOLATED = $(shell unshare -rn ip link set lo up 2>/dev/null && echo "unshare -rn sh -c 'ip link set lo up && exec \"\$$@\"' sh")

test-ray: install
	$(ISOLATED) $(BIN)/python -m pytest -m ray

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/versus.py

need-curves:
	@test -n "$(CURVES)" || { echo "set CURVES to a curves file; see docs/benchmarks.md"; exit 2; }

bench-replay: need-curves install
	$(BIN)/python benchmarks/replay/replay.py --curves "$(CURVES)" --tpe \
		--policy benchmarks/replay/policy.py $(ARGS)

bench-ablation: need-curves install
	$(BIN)/python benchmarks/replay/ablation.py "$(CURVES)"

bench-confirm: install
	$(BIN)/python benchmarks/confirming.py

bench-check: install
	$(BIN)/python benchmarks/regressions.py $(ARGS)

bench-scripts: install
	$(BIN)/python benchmarks/scripts.py $(if $(SCRIPTS),--outside "$(SCRIPTS)")

bench-loops: install
	$(BIN)/python benchmarks/loops/run.py $(ARGS)

bench-whole-run: install
	$(BIN)/python benchmarks/whole_run/run.py $(ARGS)

bench-starts: install
	$(BIN)/python benchmarks/starts.py $(ARGS)

bench-ranks: install
	$(BIN)/python benchmarks/ranks/run.py $(ARGS)

bench-rank-failures: install
	PYTHONPATH=tests $(BIN)/python benchmarks/ranks/failures.py

bench-patched: install
	$(BIN)/python benchmarks/patched/run.py $(ARGS)

bench-training-time: install
	$(BIN)/python benchmarks/training_time/run.py $(ARGS)

bench-options: install
	$(BIN)/python benchmarks/options.py $(ARGS)

bench-intervals: install
	$(BIN)/python benchmarks/intervals.py $(ARGS)

bench-card: install
	PYTHONPATH=tests/projects/card $(BIN)/python benchmarks/card.py $(ARGS)

bench-card-scripts: install
	PYTHONPATH=tests/projects/card $(BIN)/python benchmarks/card_scripts.py $(ARGS)

bench-generate: install
	$(BIN)/python benchmarks/generating.py $(ARGS)

bench-learning: install
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/learning.py $(ARGS)

bench-hold: install
	$(BIN)/python benchmarks/hold.py

bench-overhead: install
	$(BIN)/python benchmarks/overhead.py

bench-fit: install
	$(BIN)/python benchmarks/keras_fit.py

bench-catalogue: install
	$(BIN)/python benchmarks/catalogue.py

bench-explaining: install
	$(BIN)/python benchmarks/explaining.py

bench-recovery bench-scale: install
	PYTHONPATH=tests $(BIN)/python benchmarks/$(@:bench-%=%).py

install-check:
	$(PYTHON) benchmarks/install_check.py

# Installs nothing, so that it works on a machine without a network.
gpu-check:
	PYTHONPATH="$(SOURCE_PATH)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_check/run.py \
		--device "$(or $(DEVICE),gpu)" --output "$(or $(OUT),.)/gpu-check.json" $(ARGS)
