"""These tests are about Redis alone, so they need no broker."""

import pytest

from milvaion_worker import Defer
from milvaion_worker.jobs.data.dispatch_data import dispatch_data
from milvaion_worker.protocol.payload import RunOptions
from tests.support.jobs import hang, succeed
from tests.support.limits import HELD, Places
from tests.support.messages import Status

KEYED = dispatch_data(None, RunOptions(idempotency_key="order-7"))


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


class RecordProbe:
    """Uses a limit, an idempotency key and a checkpoint across a change of Redis."""

    def __init__(self, scheduler, gate, directory):
        self._scheduler, self._gate = scheduler, gate
        self._places = Places(directory, 1)

    @property
    def app(self):
        gate, places = self._gate, self._places

        def export(ctx):
            found = ctx.checkpoint
            ctx.save_checkpoint("saved")
            gate.wait()
            if not found:
                raise Defer(0)
            return found

        return lambda worker: worker.add_job(
            "ExportJob", places.guarding(export), concurrency_limit=1, rate_limit="50/s"
        )

    def begin(self):
        self._running = self._scheduler.dispatch("ExportJob", jobData=KEYED)
        self._scheduler.wait_until(
            lambda: self._scheduler.redis.keys("*:checkpoint:*"), "a checkpoint"
        )
        self._held = self._scheduler.dispatch("ExportJob")
        self._held.wait_for_log(HELD)

    def finish(self):
        self._gate.open()
        for run in (self._running, self._held):
            assert run.wait_until_finished().result == "saved"
        duplicate = self._scheduler.dispatch("ExportJob", jobData=KEYED).wait_until_finished()
        assert self._running.id in duplicate.error


@pytest.fixture
def record_probe(scheduler, gate, tmp_path):
    return RecordProbe(scheduler, gate, tmp_path)


@pytest.fixture
def transport():
    return "memory"


@pytest.fixture
def probe(scheduler):
    return Probe(scheduler)
