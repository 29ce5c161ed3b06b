PYTHON ?= python3
# `make install CPU=1` takes PyTorch's CPU-only wheels. TORCH_INDEX=URL takes any other build.
ifeq ($(CPU),1)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest -n 2 --dist loadscope

.PHONY: install demo docs site test test-slow test-simulated-gpu test-wheel test-long test-oldest test-slurm test-gpu lint
.PHONY: test-label-studio bench-gpu profile-gpu gpu-wheels gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml setup.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
ifdef TORCH_INDEX
	$(BIN)/pip install torch torchvision --index-url $(TORCH_INDEX)
endif
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/python tools/run_net.py --cfg configs/demo/classify.yaml

docs: $(INSTALLED)
	$(BIN)/python tools/config_keys.py
	$(MAKE) site

# The manual as a searchable site, in build/site. A broken link fails the build.
site: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site

test: $(INSTALLED)
	$(PYTEST) -m 'not slow and not gpu and not wheel and not long and not slurm and not simulated_gpu'

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal -m '(slow or wheel) and not gpu'

# Naming the files saves each worker from importing all the other tests.
test-simulated-gpu: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal -m simulated_gpu \
		$$(grep -rl --include='test_*.py' mark.simulated_gpu tests | LC_ALL=C sort)

test-wheel: $(INSTALLED)
	$(BIN)/pytest -n 2 -m wheel

test-long: $(INSTALLED)
	$(BIN)/pytest -n 2 -m long

# The quick tests, with each dependency at the lowest version that pyproject.toml allows.
test-oldest:
	test -x .venv-oldest/bin/pip || $(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install uv
	.venv-oldest/bin/uv pip install --python .venv-oldest --resolution lowest-direct --upgrade \
		--editable '.[dev]'
	$(MAKE) test BIN=.venv-oldest/bin INSTALLED=

# Needs root, and: apt-get install slurmctld slurmd slurm-client munge iproute2
test-slurm: $(INSTALLED)
	$(BIN)/pytest -m slurm

# Label Studio pins many libraries, so it gets an environment of its own.
LABEL_STUDIO_VENV ?= build/label-studio
$(LABEL_STUDIO_VENV)/bin/label-studio:
	$(PYTHON) -m venv $(LABEL_STUDIO_VENV)
	$(LABEL_STUDIO_VENV)/bin/pip install uv
	$(LABEL_STUDIO_VENV)/bin/uv pip install --python $(LABEL_STUDIO_VENV) label-studio

test-label-studio: $(LABEL_STUDIO_VENV)/bin/label-studio $(INSTALLED)
	SLOWVID_LABEL_STUDIO=$(abspath $<) $(BIN)/pytest tests/inference/test_label_studio_server.py

test-gpu: $(INSTALLED)
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no GPU.")'
	$(BIN)/pytest -m gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# docs/gpu_benchmark.md describes the next four. OPTS=--help lists the options of each.
# For another config: make bench-gpu CFG=FILE OPTS='KEY VALUE ...'
bench-gpu: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu.speed $(if $(CFG),--cfg $(CFG)) $(OPTS)

profile-gpu: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu.step_profile $(if $(CFG),--cfg $(CFG)) $(OPTS)

gpu-wheels:
	test -x build/gpu-wheels/bin/pip || $(PYTHON) -m venv build/gpu-wheels
	build/gpu-wheels/bin/pip install --quiet 'uv>=0.10'
	build/gpu-wheels/bin/python tools/gpu_wheels.py $(OPTS)

# PYTHON must have torch and torchvision. This needs no network, and does not use .venv.
gpu-check:
	$(PYTHON) tools/gpu_check.py $(OPTS)
