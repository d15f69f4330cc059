# ONNX Runtime and h5py have no build for a later version.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
HOST_PYTHON ?= 3.12
BIN := .venv/bin
# One test process for each core, up to four. Each has one compute thread, so none spins idly.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile
PROTO := proto/pointmix_proto/v1/pointmix.proto
PROTOC := $(BIN)/python -m grpc_tools.protoc -Iproto $(PROTO)

.PHONY: demo test test-slow lint docs stubs bench sweep gpu gpu-kit

demo: .venv/demo.stamp
	$(BIN)/pointmix demo

test: .venv/dev.stamp
	$(PYTEST) -m "not slow"

# Clean installs, and whatever else takes minutes.
test-slow: .venv/dev.stamp .venv/host.stamp
	$(PYTEST) -m slow

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	rm -rf build/stubs && mkdir -p build/stubs
	$(PROTOC) --python_out=build/stubs --pyi_out=build/stubs
	for stub in build/stubs/pointmix_proto/v1/*; do \
	  diff $$stub $(dir $(PROTO)) || { echo "stale stubs: run 'make stubs'"; exit 1; }; done

# The manual with the API and command reference, as HTML. Any warning fails the build.
docs: .venv/dev.stamp
	rm -rf build/docs build/doctrees
	$(BIN)/sphinx-build --quiet --fail-on-warning --doctree-dir build/doctrees docs build/docs

stubs: .venv/dev.stamp
	$(PROTOC) --python_out=proto --pyi_out=proto

# DATA is an npz with `points` and `labels`; without it, generated shapes are used.
bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks.mixing $(DATA)

sweep: .venv/dev.stamp
	$(BIN)/python -m benchmarks.sweep $(DATA)

# The GPU tests, the engine benchmark and the load tests, on this machine.
gpu: .venv/dev.stamp
	$(BIN)/python -m benchmarks.gpu $(if $(DATA),--data "$(DATA)")

# The same as one archive, for an offline host whose Python is HOST_PYTHON.
gpu-kit: | $(BIN)/python$(VERSION)
	$(BIN)/python -m benchmarks.gpu_kit.build --python-version $(HOST_PYTHON) $(if $(DATA),"$(DATA)")

$(BIN)/python$(VERSION):
	@$(PYTHON) -V 2>/dev/null | grep -q '^Python $(VERSION)\.' || { \
	  echo "error: pointmix needs Python $(VERSION), and '$(PYTHON)' is missing or another version."; \
	  echo "Install it, such as with 'uv python install $(VERSION)' or 'pyenv install $(VERSION)',"; \
	  echo "or give its path: make PYTHON=/path/to/python$(VERSION)"; exit 1; } >&2
	@[ ! -e .venv ] || { \
	  echo "error: .venv is not a Python $(VERSION) environment; remove it and run make again"; \
	  exit 1; } >&2
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/demo.stamp: pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[cpu,server]'
	touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

# An older GPU host's Python and torch, which the slow tests share.
.venv/host.stamp: benchmarks/gpu_kit/host.txt | $(BIN)/python$(VERSION)
	python3.12 -m venv --clear .venv/host
	.venv/host/bin/pip install --quiet --no-compile -r $<
	touch $@
