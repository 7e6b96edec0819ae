"""Every test here runs on each transport."""

import pytest


@pytest.fixture(params=["rabbitmq", "kafka", "memory"])
def transport(request):
    return request.param
