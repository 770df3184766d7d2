PYTHON ?= python3
BIN := .venv/bin
FOLDERS := expectations flows sql tasks
# For `make quick`: a file or two for each layer, with no server or browser.
QUICK := gate/test_nearness gate/test_households gate/test_programmes test_engines test_api spec/test_language spec/test_values \
	privacy/test_accounting privacy/test_sampler privacy/test_ledger readers/test_formats inputs/test_households \
	gate/test_publish published/test_export survey/test_estimator survey/test_perturb_file

.PHONY: install demo test quick lint types

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "Tallyveil needs Python 3.11 to 3.14")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The demo has a workspace of its own, so it never touches a real ledger.
demo: OUT := out/demo/$(shell date +%Y%m%d-%H%M%S)
demo: export TALLYVEIL_HOME := out/demo/workspace
demo: install
	test -f out/demo/census/release.toml || $(BIN)/tallyveil synth --style census --people 100000 --out out/demo/census
	$(BIN)/tallyveil release out/demo/census/release.toml --out $(OUT)/release
	$(BIN)/tallyveil export $(OUT)/release --format site --out $(OUT)/site
	@printf '\nReport: file://%s\nSite:   file://%s\n' "$(CURDIR)/$(OUT)/release/report.html" "$(CURDIR)/$(OUT)/site/index.html"

# The tests start hundreds of processes, so the source is compiled once. A third worker runs while others wait on servers.
test: install
	$(BIN)/python -m compileall -q tallyveil $(FOLDERS)
	$(BIN)/pytest --numprocesses 3

quick: install
	$(BIN)/pytest --numprocesses 2 $(QUICK:%=tests/%.py)

lint: install types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .links && ../$(BIN)/lint-imports ../pyproject.toml --no-cache --no-logo

# mypy and import-linter cannot follow setuptools' package-dir, so they read links in the installed shape.
types:
	rm -rf .links && mkdir -p .links/tallyveil
	for path in tallyveil/* $(FOLDERS); do ln -s ../../$$path .links/tallyveil/; done
	cd .links && ../$(BIN)/mypy --config-file ../pyproject.toml --cache-dir ../.mypy_cache -p tallyveil
