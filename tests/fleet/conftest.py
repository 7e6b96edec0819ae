"""Every test here runs on both brokers, unless it names one."""

import contextlib

import pytest

from tests.support.redis_server import Monitor

_QUICK_KAFKA = {
    "session.timeout.ms": 2000,
    "heartbeat.interval.ms": 200,
    "reconnect.backoff.max.ms": 200,
}


class Link:
    """A way to the broker that can fail. Give a worker `**link.options`."""

    def __init__(self, proxy, options):
        self.proxy = proxy
        self.options = options

    def go_down(self, worker):
        """Return once the worker has noticed."""
        noticed = worker.output.count("No connection to")
        self.proxy.go_down()
        worker.wait_for_output("No connection to", noticed + 1)


class Claims:
    """What the workers keep in Redis about messages."""

    def __init__(self, scheduler, monitor):
        self._scheduler = scheduler
        self._monitor = monitor

    def of(self, occurrence):
        redis = self._scheduler.redis
        records = (redis.hgetall(key) for key in redis.keys(f"*:claim:{occurrence.id}:*"))
        return [record for record in records if record]

    def wait_for(self, occurrence, **fields):
        wanted = {(name.encode(), str(value).encode()) for name, value in fields.items()}
        self._scheduler.wait_until(
            lambda: any(wanted <= record.items() for record in self.of(occurrence)),
            f"a claim on {occurrence.id} with {fields}",
        )

    def wait_until_held_back(self, occurrence, looks=2):
        """An instance that looks a second time has found it taken. It looks twice a second."""
        total = self._count_looks(occurrence) + looks
        self._scheduler.wait_until(
            lambda: self._count_looks(occurrence) >= total,
            f"another instance to wait for {occurrence.id}",
        )

    def _count_looks(self, occurrence):
        return self._monitor.count('"take"', occurrence.id)


@pytest.fixture(params=["rabbitmq", pytest.param("kafka", marks=pytest.mark.real_kafka)])
def transport(request):
    return request.param


@pytest.fixture
def mortal(transport, broker):
    """Options for a worker whose jobs go to the next one soon after it dies."""
    kafka = {"kafka": broker.options(client_config=_QUICK_KAFKA)} if transport == "kafka" else {}
    return {"claim_timeout": 1, **kafka}


@pytest.fixture
def start_two(transport, broker, start_worker):
    """Start two instances, and return them once both get jobs and no rebalance is to come."""

    def start(app):
        workers = [start_worker(app, wait=False) for _ in range(2)]
        for worker in workers:
            worker.wait_until_ready()
        if transport == "kafka":
            broker.wait_until_shared_by(2)
        return workers

    return start


@pytest.fixture
def link(request, transport, broker, start_proxy):
    if transport == "kafka":
        proxy = request.getfixturevalue("kafka_proxy")
        return Link(proxy, {"kafka": broker.options(port=proxy.port, client_config=_QUICK_KAFKA)})
    proxy = start_proxy(broker.server.port)
    return Link(proxy, {"rabbitmq_url": broker.url(port=proxy.port)})


@pytest.fixture
def claims(scheduler, redis_server):
    with contextlib.closing(Monitor(redis_server)) as monitor:
        yield Claims(scheduler, monitor)
