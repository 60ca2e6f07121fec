VENV ?= .venv
BIN := $(VENV)/bin

# uv from the PATH, or else a private copy that pip installs.
PRIVATE_UV := .uv/bin/uv
UV := $(or $(shell command -v uv),$(PRIVATE_UV))
# Every job is a new process, so start-up time depends on precompiled bytecode.
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --constraint requirements.lock
COMPILE := $(UV) pip compile --quiet --no-header --no-annotate --upgrade --prerelease disallow
ENV_EXTRAS := alfworld,bfcl,browsergym,scienceworld

.PHONY: results test envs test-envs lint lock

results: $(VENV)/.installed
	$(BIN)/snakemake results/scaling_curve.html

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

envs: $(VENV)/.installed-envs

test-envs: $(VENV)/.installed-dev $(VENV)/.installed-envs
	$(BIN)/pytest -n 2 --dist loadfile -m '' tests/envs

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/snakemake --lint

# Pins the latest releases that pyproject.toml allows. torch pins its own CUDA packages, which differ by platform.
lock: | $(UV)
	sed -n 1p requirements.lock > requirements.new
	$(COMPILE) pyproject.toml --extra dev,gpu,peers,$(ENV_EXTRAS) >> requirements.new
	sed -E '/^(nvidia|cuda|triton)/d' requirements.new > requirements.lock
	rm requirements.new

$(PRIVATE_UV):
	$(or $(PYTHON),python3) -m venv .uv
	.uv/bin/pip install --quiet uv

# uv finds the interpreter that .python-version names, unless PYTHON names another. --seed adds pip.
$(BIN)/python: | $(UV)
	$(UV) venv --quiet --seed $(if $(PYTHON),--python $(PYTHON)) $(VENV)

$(VENV)/.installed: pyproject.toml requirements.lock | $(UV) $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml requirements.lock | $(UV) $(BIN)/python
	$(INSTALL) --editable '.[dev,peers]'
	touch $@ $(VENV)/.installed

$(VENV)/.installed-envs: $(VENV)/.installed
	$(INSTALL) --editable '.[$(ENV_EXTRAS)]'
	$(INSTALL) --no-deps --group envs-no-deps
	touch $@
