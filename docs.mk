VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: docs

docs:
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --keep-going docs docs/_build
