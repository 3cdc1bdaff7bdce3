# Every target sets up what it needs: only Rust, a C compiler and Python 3.11+ must be there.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find crates -type f)

export LANGSMITH_TRACING := false
export DO_NOT_TRACK := 1
export OPENAI_AGENTS_DISABLE_TRACING := 1
export PYDANTIC_AI_NO_VERSION_CHECK := 1
export PYDANTIC_AI_NO_BANNER := 1

.PHONY: build build-crewai native demo test lint format bench packages schema lock clean

build: .venv/.built

build-crewai: build .venv-crewai/.synced

# With the whole workspace's features, so that it shares the wheel's compiled dependencies.
native:
	cargo build --release --locked --workspace --bin gate

demo: build
	@$(BIN)/python -m examples.support.demo

test: build-crewai tests/node_modules/.synced
	cargo test --locked --workspace --exclude gate-python
	$(BIN)/pytest
	.venv-crewai/bin/pytest tests/adapters

lint: build
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

format: .venv/.synced
	cargo fmt
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: native build-crewai .venv-agentdojo/.synced .venv-embedding/.synced
	$(UV) pip install --quiet --python .venv -r requirements/bench.txt
	$(BIN)/python -m benchmarks $(ONLY)

packages: .venv/.synced
	scripts/check-packages

schema: build
	$(BIN)/gate schema > docs/policy.schema.json

LOCK := $(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command 'make lock'

lock: | $(UV)
	$(LOCK) --group dev -o requirements/dev.txt
	$(LOCK) --group crewai -o requirements/crewai.txt
	$(LOCK) --group agentdojo -o requirements/agentdojo.txt
	$(LOCK) --group embedding -o requirements/embedding.txt
	$(LOCK) --group bench -c requirements/dev.txt -o requirements/bench.txt

clean:
	rm -rf target .venv .venv-* .tools python/gate/*.so tests/node_modules

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.14,<0.15'

.venv/.synced: requirements/dev.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python .tools/bin/python .venv
	$(UV) pip install --quiet --python .venv -r $<
	@touch $@

.venv-%/.synced: requirements/%.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python .tools/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D) -r $<
	echo "$(CURDIR)/python" > "$$($(@D)/bin/python -c 'import site; print(site.getsitepackages()[0])')/gate.pth"
	@touch $@

.venv/.built: .venv/.synced $(RUST_SOURCES)
	PATH="$(CURDIR)/.tools/bin:$$PATH" VIRTUAL_ENV="$(CURDIR)/.venv" $(BIN)/maturin develop --release --locked --uv
	@touch $@

# Real MCP peers and coding agents. Without Node.js 22 their tests are skipped.
tests/node_modules/.synced: tests/package-lock.json
	if node -e 'process.exit(+(parseInt(process.versions.node) < 22))'; then npm ci --silent --no-audit --prefix tests && touch $@; fi
