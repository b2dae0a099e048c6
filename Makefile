PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
MOST_ANY = 150
# The type, and not the English word, which another word follows
ANY = '\<Any($$|[^ a-z]| [^a-z])'

.PHONY: demo test test-slow lint docs benchmark benchmark-quick lock

demo: $(VENV)/ready
	$(BIN)/coexdbscan demo demo

test: $(VENV)/ready
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow" $(TESTS)

test-slow: $(VENV)/ready
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(TESTS)

docs: $(VENV)/ready
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --keep-going docs docs/_build

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	@count=$$(grep -rEo $(ANY) src --include='*.py' | wc -l); test $$count -le $(MOST_ANY) || \
		{ echo "The source has Any $$count times, and may have it $(MOST_ANY) times."; exit 1; }

benchmark: $(VENV)/ready
	$(BIN)/python -m benchmarks $(BENCHMARKS)

benchmark-quick: $(VENV)/ready
	$(BIN)/python -m benchmarks --quick $(BENCHMARKS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras \
		--group dev --group docs --no-annotate \
		--custom-compile-command "make lock" pyproject.toml -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/ready: requirements.lock pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.lock -e .
	touch $@
