PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test check benchmarks constraints image

demo: $(READY)
	@PATH="$(CURDIR)/$(BIN):$$PATH" eval-pipeline demo
	@echo "(First put the command on your path: source $(BIN)/activate)"

# The tests start hundreds of processes, which need not each compile the package. pytest keeps its bytecode too.
# Many tests wait, so four share two cores. A file's tests stay in one process, and so build what they share once.
test: $(READY)
	$(BIN)/python -m compileall -q eval_pipeline
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Inspect AI is a peer too, and pins much, so it gets an environment of its own.
benchmarks: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmarks]'
	$(PYTHON) -m venv .venv/inspect && .venv/inspect/bin/pip install --quiet inspect-ai openai
	EVAL_PIPELINE_INSPECT_PYTHON=$(CURDIR)/.venv/inspect/bin/python $(BIN)/python -m benchmarks

image: $(READY)
	v=$$($(BIN)/eval-pipeline --version) && docker build --build-arg VERSION=$$v --tag eval-pipeline:$$v .

# Pins the newest versions that pyproject.toml allows, for every platform and Python from 3.11.
constraints: $(READY)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --upgrade --output-file constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
