import pytest


@pytest.fixture
def fork_server():
    """What a job inherits is the subject here, so a worker imports nothing ahead of its time."""
    return False
