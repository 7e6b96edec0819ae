PYTHON ?= python3
# Tests mostly wait for other processes, so two cores need seven: three for each broker, and one
# that starts on the tests which need none.
PYTEST_ARGS ?= --numprocesses 7 --dist loadgroup
WINDOWS_ARGS ?= --numprocesses 2 tests/processes tests/behaviour
# Container images often set it, and each of several hundred workers would then compile the SDK.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
INSTALLED := .venv/.installed
KAFKA := .cache/kafka
RABBITMQ4 := .cache/rabbitmq4
WINDOWS := .cache/windows
DEMO := .cache/demo
DJANGO6 := .cache/django6
# What `make quick` runs. A test here that asks for a server fails.
QUICK := $(wildcard tests/unit tests/jobs tests/simulation)

.PHONY: bench chaos clusters demo quick simulate slow soak test test-windows lint format servers

# Side by side, since the downloads leave the cores idle. Only one of them may then need apt.
test: servers
	@$(PYTHON) scripts/install_missing.py python3-venv
	@$(MAKE) --no-print-directory --jobs 3 lint $(KAFKA)/.fetched $(DJANGO6)/.installed
	$(BIN)/pytest -m "not slow" $(PYTEST_ARGS)

quick: $(INSTALLED)
	TEST_WITHOUT_SERVERS=1 $(BIN)/pytest -m "not slow" --numprocesses 2 --dist worksteal $(QUICK)

slow: $(INSTALLED) servers $(KAFKA)/.fetched $(DJANGO6)/.installed
	$(BIN)/pytest -m slow $(PYTEST_ARGS)

test-windows: $(WINDOWS)/.installed
	@$(PYTHON) scripts/install_missing.py rabbitmq-server redis-server wine wine64
	scripts/with_wine.sh $(WINDOWS) $(BIN)/pytest -m "not slow" $(WINDOWS_ARGS)

# For example: make simulate SIMULATE_ARGS="--seed 746 --histories 1"
simulate: $(INSTALLED)
	$(BIN)/python -m tests.simulation $(SIMULATE_ARGS)

# For example: make chaos CHAOS_ARGS="--broker kafka --seed 7 --jobs 2000"
chaos: $(INSTALLED) servers $(KAFKA)/.fetched
	$(BIN)/python -m tests.chaos $(CHAOS_ARGS)

# For example: make clusters CLUSTERS_ARGS="--on kafka sentinel --only kill --jobs 2000"
clusters: $(INSTALLED) $(KAFKA)/.fetched $(if $(TEST_RABBITMQ_SERVER),,$(RABBITMQ4)/.fetched)
	@$(PYTHON) scripts/install_missing.py redis-server
	TEST_RABBITMQ_SERVER="$(or $(TEST_RABBITMQ_SERVER),$(RABBITMQ4)/lib/rabbitmq/sbin/rabbitmq-server)" \
		$(BIN)/python -m tests.chaos.clusters $(CLUSTERS_ARGS)

# For example: make soak SOAK_ARGS="--broker rabbitmq --minutes 60"
soak: $(INSTALLED) servers $(KAFKA)/.fetched
	$(BIN)/python -m tests.soak $(SOAK_ARGS)

# For example: make bench BENCH_ARGS="--only fresh rq --rounds 5"
bench: $(INSTALLED) servers $(KAFKA)/.fetched
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

demo: $(DEMO)/.installed
	@PYTHONPATH=. $(DEMO)/bin/python examples/demo.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --follow-imports silent \
		milvaion_worker/execution/windows/*.py
	$(BIN)/lint-imports --no-cache --no-logo

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

servers:
	@$(PYTHON) scripts/install_missing.py rabbitmq-server redis-server postgresql curl

$(KAFKA)/.fetched: scripts/kafka-pom.xml
	@echo "Fetching Apache Kafka into $(KAFKA)"
	@rm -rf $(KAFKA)
	@$(PYTHON) scripts/install_missing.py default-jre-headless maven \
	&& mvn --quiet --batch-mode --file $< -DoutputDirectory="$(abspath $(KAFKA))" \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
	&& touch $@ \
	|| echo "Could not fetch Apache Kafka. Its tests will use librdkafka's mock cluster."

# Debian's RabbitMQ is 3.10, which can lose messages from a quorum queue when it restarts.
$(RABBITMQ4)/.fetched:
	@command -v micromamba >/dev/null || { \
		echo "Missing: micromamba, which fetches RabbitMQ 4. Install it, or set" \
			"TEST_RABBITMQ_SERVER to the rabbitmq-server script of a RabbitMQ 4." >&2; exit 1; }
	rm -rf $(RABBITMQ4)
	micromamba create -y -p "$(abspath $(RABBITMQ4))" -c conda-forge rabbitmq-server=4.2.5
	touch $@

$(WINDOWS)/.installed: $(INSTALLED) scripts/install_windows.sh
	@command -v micromamba >/dev/null || { \
		echo "Missing: micromamba, which fetches Python for Windows." >&2; exit 1; }
	rm -rf $(WINDOWS)
	scripts/install_windows.sh $(WINDOWS) $(BIN)/python
	touch $@

# Django 6 needs Python 3.12, and .venv may have 3.11.
$(DJANGO6)/.installed: $(INSTALLED) scripts/install_django6.sh
	rm -rf $(DJANGO6)
	scripts/install_django6.sh $(DJANGO6) $(BIN)/python
	touch $@

$(INSTALLED): pyproject.toml
	@$(PYTHON) scripts/install_missing.py python3-venv
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

# Apart from .venv, so that a first look waits for no build and no development tool.
$(DEMO)/.installed: examples/requirements.txt
	@$(PYTHON) scripts/install_missing.py python3-venv
	@echo "Installing the demo's packages into $(DEMO)"
	@$(PYTHON) -m venv $(DEMO)
	@$(DEMO)/bin/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@
