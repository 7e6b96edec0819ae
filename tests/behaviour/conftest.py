"""Every test here runs with forked jobs on each broker, and with spawned jobs in memory."""

from tests.support import isolations


def pytest_generate_tests(metafunc):
    isolations.parametrize(metafunc, ["rabbitmq", "kafka"])
