PYTHON ?= python3
BIN := .venv/bin
CORE := Cargo.toml Cargo.lock build.rs pyproject.toml $(shell find src proto -type f)

.PHONY: demo test test-oldest-torch lint bench accuracy mutation catalogue

demo: .venv/product
	$(BIN)/gedump demo

test: .venv/tools
	cargo test --locked
	$(BIN)/pytest

test-oldest-torch: .venv-oldest/torch
	.venv-oldest/bin/pytest -m "torch and not model" tests/recording/test_run_*.py tests/recording/test_watch*.py \
		tests/recording/test_check_on_cpu.py

lint: .venv/tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	PYO3_PYTHON=$(abspath $(BIN))/python cargo clippy --locked --all-targets --all-features -- -D warnings
	cargo clippy --locked --all-targets --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings

bench: .venv/tools
	$(BIN)/python benchmarks/run.py $(ONLY)

accuracy: .venv/torch
	$(BIN)/python benchmarks/accuracy.py $(ONLY)

mutation: .venv/tools
	$(BIN)/python benchmarks/mutation.py $(ONLY)

catalogue: .venv/tools
	$(BIN)/python scripts/catalogue.py

.venv/torch: .venv/tools
	$(BIN)/pip install --quiet --disable-pip-version-check torch transformers accelerate
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: $(CORE) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/tools: $(CORE) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/product

# Its own environment, which uses the core that `.venv` has built.
.venv-oldest/torch: .venv/tools
	$(PYTHON) -m venv .venv-oldest
	$(BIN)/pip freeze --exclude-editable | grep -Ei '^(click|hypothesis|jinja2|lazy.loader|ml.dtypes|msgspec|numpy|polib|psutil|pytest|rich|tomli)==' \
		| .venv-oldest/bin/pip install --quiet --disable-pip-version-check -r /dev/stdin torch==2.5.1
	echo $(abspath python) > "$$(.venv-oldest/bin/python -c 'import site; print(site.getsitepackages()[0])')/gedump.pth"
	touch $@
