# Paths are relative, so the checkout may be anywhere. Each command that needs a database uses
# DATABASE_URL if it is set, and otherwise starts an embedded PostgreSQL and stops it afterwards.
PYTHON ?= python3
VENV ?= .venv
# An extra requirement, such as DJANGO='Django~=5.2.0'.
DJANGO ?= Django

PY := $(VENV)/bin/python
WITH_POSTGRES := $(PY) -m orders_demo.postgres

.PHONY: help install demo serve test test-deployments test-kills lint migrations bench chaos clean

help:
	@echo "make demo     place orders, kill a worker, and check the books"
	@echo "make serve    run the shop, its admin and a worker (PORT=8000)"
	@echo "make test     run the tests (ARGS goes to pytest)"
	@echo "make test-deployments  the slower tests on PgBouncer, standbys, web servers and several hosts"
	@echo "make test-kills  the two SIGKILL tests at full size: 2,500 runs, and 10,000 outbox messages"
	@echo "make lint     ruff, mypy, import-linter and a check for missing migrations"
	@echo "make bench    run the benchmarks (ARGS)"
	@echo "make chaos    run the fault soak (ARGS)"
	@echo "make install  only make the environment, in $(VENV)"
	@echo "make clean    delete the environment and the demo's data"

$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/installed: $(VENV)/created pyproject.toml requirements.txt
	$(PY) -m pip install --quiet --disable-pip-version-check -r requirements.txt '$(DJANGO)'
	@touch $@

$(VENV)/installed-dev: $(VENV)/created pyproject.toml requirements.txt requirements-dev.txt
	$(PY) -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt '$(DJANGO)'
	@touch $@ $(VENV)/installed

install: $(VENV)/installed-dev

demo: $(VENV)/installed
	@$(PY) manage.py demo $(ARGS)

serve: $(VENV)/installed
	@$(PY) manage.py serve $(if $(PORT),--port $(PORT))

test: install
	$(WITH_POSTGRES) $(PY) -m pytest -n 3 $(ARGS)

test-deployments: install
	$(WITH_POSTGRES) $(PY) -m pytest tests/deployments -m deployment -n 2 $(ARGS)

test-kills: install
	SOAK=10000 $(WITH_POSTGRES) $(PY) -m pytest tests/worker/test_crashes.py tests/outbox/test_order.py \
		-k 'sigkills or workers_are_killed' --timeout 900 $(ARGS)

lint: migrations
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(VENV)/bin/lint-imports

migrations: install
	$(WITH_POSTGRES) $(PY) -m django makemigrations --check --dry-run --settings tests.settings

bench: install
	$(WITH_POSTGRES) $(PY) -m benchmarks $(ARGS)

chaos: install
	$(PY) -m chaos $(ARGS)

clean:
	if [ -d .demo ] && [ -e $(VENV)/installed ]; then $(WITH_POSTGRES) --erase; fi
	rm -rf .demo .venv .venv-* build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +
