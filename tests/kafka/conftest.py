import httpx
import pytest

from tests.support.network import HOST, free_port
from tests.support.waiting import DEADLINE


class Readiness:
    """The `/readyz` of a worker that was given `health_port=readiness.port`."""

    def __init__(self, client, waiter):
        self.port = free_port()
        self._client = client
        self._waiter = waiter
        self._last_reason = ""
        waiter.witnesses.append(lambda: f"/readyz last said: {self._last_reason}")

    def why_not(self):
        reply = self._client.get(f"http://{HOST}:{self.port}/readyz")
        self._last_reason = "" if reply.status_code == 200 else reply.text
        return self._last_reason

    def wait_until_ready(self):
        self._waiter.until(lambda: not self.why_not(), "/readyz to say 200")

    def wait_for(self, reason):
        self._waiter.until(lambda: reason in self.why_not(), f"/readyz to say {reason!r}")


@pytest.fixture
def transport():
    return "kafka"


@pytest.fixture
def readiness(waiter):
    with httpx.Client(trust_env=False, timeout=DEADLINE) as client:
        yield Readiness(client, waiter)
