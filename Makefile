# Each target sets up .venv first. ARGS reaches the command: make test ARGS="-k exact"
PYTHON ?= python3.14
PEER_PYTHON ?= python3.11
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test test-slow install lint bench

demo: install
	$(BIN)/jetray run demo $(ARGS)

test: .venv/.dev
	tests/isolated $(BIN)/pytest -n 2 --dist loadgroup -m "not slow" $(ARGS)

test-slow: .venv/.dev
	tests/isolated $(BIN)/pytest -m slow $(ARGS)

install: .venv/.installed

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint --include-checks I -- infra/aws.yaml
	shellcheck cluster/slurm.sh .ci/run tests/isolated

bench: .venv/.bench .venv/peers/.installed
	tests/isolated $(BIN)/python -m benchmarks $(ARGS)

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("jetray needs Python 3.14: make PYTHON=python3.14" if sys.version_info[:2] != (3, 14) else 0)'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/.dev: .venv/.installed
	$(INSTALL) -e ".[dev,simulate,events,onnx]"
	touch $@

.venv/.bench: .venv/.dev
	$(INSTALL) -e ".[bench]"
	touch $@

# Wasserstein needs NumPy 1, and so Python 3.12 or earlier.
.venv/peers/.installed: | .venv/.installed
	$(PEER_PYTHON) -m venv .venv/peers
	.venv/peers/bin/python -m pip install --quiet wasserstein==1.1.0 "numpy<2"
	touch $@
