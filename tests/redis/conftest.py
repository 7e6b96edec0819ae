"""These tests are about Redis alone, so they need no broker."""

import pytest

from tests.support.jobs import hang, succeed
from tests.support.messages import Status


class Probe:
    """Shows what a worker with `probe.app` can do with Redis at this moment."""

    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._started = []

    @property
    def app(self):
        def app(worker):
            worker.add_job("MailJob", succeed)
            worker.add_job("ExportJob", hang)

        return app

    def start_job(self, node=None):
        """Return once the job has a claim: on this node, if one is given."""
        occurrence = self._scheduler.dispatch("ExportJob")
        self._started.append(occurrence)
        self.wait_for_claim(occurrence, node)
        return occurrence

    def wait_for_claim(self, occurrence, node=None):
        """Return its key, which ends in the number that the in-memory transport gave the job."""
        pattern = f"*:claim:{self._started.index(occurrence)}"
        redis = node.client() if node else self._scheduler.redis
        return self._scheduler.wait_until(lambda: redis.keys(pattern), f"a key like {pattern}")[0]

    def cancel(self, occurrence):
        occurrence.cancel()
        assert occurrence.wait_until_finished().status is Status.CANCELLED


@pytest.fixture
def transport():
    return "memory"


@pytest.fixture
def probe(scheduler):
    return Probe(scheduler)
