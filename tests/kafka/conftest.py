import pytest


@pytest.fixture
def transport():
    return "kafka"
