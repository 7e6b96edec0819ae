"""Every test here runs on each transport, and with spawned jobs."""

from tests.support import isolations


def pytest_generate_tests(metafunc):
    isolations.parametrize(metafunc, ["rabbitmq", "kafka", "memory"])
