"""Every test here runs with forked and with spawned jobs, unless it is marked `fork_only`."""

import pytest

from tests.support import isolations


def pytest_generate_tests(metafunc):
    isolations.parametrize(metafunc, ["memory"])


@pytest.fixture
def fork_server():
    """What a job inherits is the subject here, so a worker imports nothing ahead of its time."""
    return False
