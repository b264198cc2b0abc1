# Each target does all the set-up that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip
NATIVE := CMakeLists.txt $(shell find native -type f)

.PHONY: demo test test-slow test-native lint format build

demo: build
	$(BIN)/corert score datasets/reviews.parquet out/demo --overwrite \
		--model hf://Xenova/all-MiniLM-L6-v2 --column text --task embed

test: .venv/.tools
	$(BIN)/pytest -q

test-slow: .venv/.tools
	$(BIN)/pytest -q -m slow

test-native: .venv/.tools
	.ci/native

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(filter native/%,$(NATIVE))

format: .venv/.tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(filter native/%,$(NATIVE))

build: .venv/.built

.venv/.created:
	$(PYTHON) -m venv .venv
	$(PIP) install -q --upgrade pip
	touch $@

# The build tools live in the environment, so that a change to one C++ file rebuilds only that.
.venv/.built: .venv/.created pyproject.toml $(NATIVE)
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'], sep='\n')" > .venv/build.txt
	$(PIP) install -q -r .venv/build.txt cmake ninja
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) install -q --no-build-isolation -e . \
		-Cbuild-dir=build/default -Ccmake.define.CORERT_WERROR=ON
	touch $@

.venv/.tools: pyproject.toml | .venv/.built
	$(BIN)/python -c "import tomllib; print(*(r for extra in tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies'].values() for r in extra), sep='\n')" > .venv/tools.txt
	$(PIP) install -q torch==2.13.0 -r .venv/tools.txt
	touch $@
