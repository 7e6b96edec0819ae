"""Keeps each xdist process to one broker, under `--dist loadgroup`.

Every process has servers of its own, and a broker takes over ten seconds of CPU to boot.
Tests that need no broker are in no lane, and go to whichever process has finished its own.
"""

import itertools

import pytest

_BROKERS = ("rabbitmq", "kafka")
# Collection cannot see the value of a `transport` fixture that has no parameters.
_TRANSPORT_BY_DIRECTORY = {"kafka": "kafka"}


def assign(config, items):
    processes = getattr(config, "workerinput", {}).get("workercount", 1)
    numbers = range(max(processes // len(_BROKERS), 1))
    lanes = {broker: itertools.cycle(numbers) for broker in _BROKERS}
    # The slow tests apart, so that the lanes are even whichever of the two kinds runs.
    for item in sorted(items, key=lambda item: bool(item.get_closest_marker("slow"))):
        if "postgres" in item.fixturenames:  # So that only one process has to create a database.
            item.add_marker(pytest.mark.xdist_group("postgres"))
        elif (transport := _transport_of(item)) in lanes:
            item.add_marker(pytest.mark.xdist_group(f"{transport}{next(lanes[transport])}"))


def _transport_of(item):
    if "broker" not in item.fixturenames and not item.get_closest_marker("late_broker"):
        return None
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    usual = _TRANSPORT_BY_DIRECTORY.get(item.path.parent.name, "rabbitmq")
    return parameters.get("transport", usual)
