import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.virtual_instance import VirtualInstance

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def set_variables(monkeypatch):
    """Starts from an environment with only a worker id. Names are given without `MILVAION_`."""

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"MILVAION_{name}", value)

    for name in [name for name in os.environ if name.startswith("MILVAION_")]:
        monkeypatch.delenv(name)
    set_variables(WORKER_ID="mail-worker")
    return set_variables


@pytest.fixture
def virtual_instance(monkeypatch):
    with contextlib.closing(VirtualInstance(monkeypatch)) as instance:
        yield instance
