PYTHON ?= python3
BIN := .venv/bin
CORE := Cargo.toml Cargo.lock build.rs pyproject.toml $(shell find src proto -type f)

.PHONY: demo test lint bench accuracy mutation

demo: .venv/product
	$(BIN)/gedump demo

test: .venv/tools
	cargo test --locked
	$(BIN)/pytest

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

.venv/torch: .venv/tools
	$(BIN)/pip install --quiet --disable-pip-version-check torch transformers
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: $(CORE) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/tools: $(CORE) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/product
