"""Fixtures for testing a real worker against real, private servers.

    def test_a_cancelled_job_is_stopped(scheduler, start_worker):
        def app(worker):  # Runs in the worker's own process.
            @worker.job("ExportJob")
            def export(ctx):
                ctx.log("started")
                signal.pause()

        worker = start_worker(app, kill_grace=1)  # Any `WorkerOptions`.
        occurrence = scheduler.dispatch("ExportJob", {"rows": 10})
        occurrence.wait_for_log("started")

        occurrence.cancel()

        assert occurrence.wait_until_finished().status is Status.CANCELLED
        worker.stop()  # Only now is it certain that nothing more will come.
        assert occurrence.dead_letters == []

`app` travels by cloudpickle, so it can use the test's variables, but changes to them stay there.
After each test, every message that its workers sent is validated and their processes are killed.
"""

import contextlib
import gc

import httpx
import pytest
import trustme

from milvaion_worker import Worker, WorkerOptions
from tests.support import isolations, lanes, rest, rotation, wine
from tests.support import kafka_server as apache_kafka
from tests.support.fork_server import ForkServer
from tests.support.jobs import Gate
from tests.support.kafka_broker import KafkaBroker
from tests.support.kafka_mock import MockCluster, MockReport
from tests.support.memory_broker import MemoryBroker
from tests.support.network import HOST, free_port
from tests.support.postgres_server import PostgresServer
from tests.support.processes import Sandbox
from tests.support.proxy import Proxy
from tests.support.rabbitmq_broker import RabbitMQBroker
from tests.support.rabbitmq_server import RabbitMQServer
from tests.support.redis_server import RedisServer
from tests.support.rest.server import RestServer
from tests.support.run_log import RunLog
from tests.support.scheduler import Scheduler
from tests.support.waiting import Waiter
from tests.support.workers import Workers, worker_environment


def pytest_configure(config):
    # Its replacement runs a thread of its own, and is missing from all but the latest pika.
    config.addinivalue_line("filterwarnings", "ignore:BlockingConnection is deprecated")
    config.addinivalue_line("markers", "real_kafka: needs more than librdkafka's mock cluster")
    config.addinivalue_line("markers", "late_broker: a fixture asks for the broker at run time")
    config.addinivalue_line("markers", "fork_only: does not apply to spawned jobs")
    config.addinivalue_line("markers", "posix_only: does not run in `make test-windows`")
    config.addinivalue_line("markers", "windows_only: runs only in `make test-windows`")
    config.addinivalue_line("markers", "slow: runs in `make slow`, and not in `make test`")
    config.addinivalue_line("markers", "every_configuration: `make test` runs all its variants")
    config.addinivalue_line("markers", "one_case: `make test` runs one of its costly cases")
    if not apache_kafka.is_fetched():
        config.pluginmanager.register(MockReport())


@pytest.hookimpl(tryfirst=True)  # Before `-m` and xdist read the marks.
def pytest_collection_modifyitems(config, items):
    items[:] = filter(isolations.can_run, items)
    rotation.keep_one_configuration(items)
    lanes.assign(config, items)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through thousands of tests.


@pytest.fixture(scope="session", autouse=True)
def few_certificates(tmp_path_factory):
    """Each client would otherwise spend 30 ms on reading the public authorities."""
    path = tmp_path_factory.mktemp("authority") / "ca.pem"
    trustme.CA().cert_pem.write_to_path(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(path))
        yield


@pytest.fixture(scope="session")
def sandbox():
    with contextlib.closing(Sandbox()) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def rabbitmq_server(sandbox):
    return RabbitMQServer(sandbox)


@pytest.fixture(scope="session")
def kafka_server(sandbox):
    return apache_kafka.KafkaServer(sandbox) if apache_kafka.is_fetched() else MockCluster()


@pytest.fixture(scope="session")
def redis_server(sandbox):
    return RedisServer(sandbox)


@pytest.fixture(scope="session")
def postgres(sandbox):
    server = PostgresServer(sandbox)
    server.start()
    yield server
    # Killed by the sandbox, it would leave its shared memory behind.
    server.stop()


@pytest.fixture
def waiter():
    """`waiter.until(check, what)` waits for what has no wait of its own, such as a file."""
    return Waiter()


@pytest.fixture
def runs(tmp_path):
    """Counts runs where log lines cannot: one is sent again if its link is cut."""
    return RunLog(tmp_path / "runs")


@pytest.fixture
def gate(tmp_path):
    """A job blocks in `gate.wait()` until the test calls `gate.open()`."""
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def make_worker():
    """A `Worker` in the test's own process, for `run_job` and `LocalScheduler`."""
    return lambda **options: Worker(WorkerOptions(worker_id="test-worker", **options))


@pytest.fixture
def worker(make_worker):
    return make_worker(max_parallel_jobs=4)


@pytest.fixture
def queue_type():
    """Parametrize a test by this name to run it on quorum queues."""
    return "classic"


@pytest.fixture
def transport():
    """Parametrize a test by this name to run it on other transports."""
    return "rabbitmq"


@pytest.fixture
def isolation():
    """Parametrize a test by this name to give its workers another."""
    return "fork"


@pytest.fixture
def broker(request, transport, queue_type, sandbox, waiter):
    if transport == "memory":
        return MemoryBroker(sandbox, waiter)
    server = request.getfixturevalue(f"{transport}_server")
    server.start()
    if transport == "kafka":
        return KafkaBroker(server, waiter)
    return RabbitMQBroker(server, queue_type, waiter)


@pytest.fixture
def scheduler(broker, redis_server, waiter):
    redis_server.start()
    with contextlib.closing(Scheduler(broker, redis_server, waiter)) as scheduler:
        yield scheduler


@pytest.fixture(params=[rest.MAY, rest.LATE])
def version(request):
    """Parametrize a test by this name to run it against only one server."""
    return request.param


@pytest.fixture
def api(version):
    """The stand-in for the REST API. It knows a live worker `shop` with two jobs."""
    with contextlib.closing(RestServer(version)) as server:
        server.store.workers["shop"] = ["MailJob", "ReportJob"]
        yield server


@pytest.fixture(scope="session")
def fork_server(sandbox):
    """Override it with a false value to start each worker in a new interpreter."""
    if wine.DIRECTORY:
        yield None
        return
    with contextlib.closing(ForkServer(sandbox, worker_environment())) as server:
        yield server


@pytest.fixture
def workers(sandbox, scheduler, waiter, fork_server, isolation):
    workers = Workers(sandbox, scheduler, waiter, fork_server, isolation)
    with contextlib.closing(workers):
        yield workers


@pytest.fixture
def start_worker(workers):
    """`start_worker(app, wait=True, env=None, launcher=(), **options)`.

    `wait=False` returns before the worker is ready. `launcher` is a command that runs Python.
    """
    return workers.start_app


@pytest.fixture
def start_script(workers):
    """`start_script(path, *arguments, wait=True, env=None, launcher=())`."""
    return workers.start_script


@pytest.fixture
def start_proxy():
    """`start_proxy(port)` returns a `Proxy` in front of a server of the test's own."""
    with contextlib.ExitStack() as proxies:
        yield lambda port: proxies.enter_context(contextlib.closing(Proxy(port)))


@pytest.fixture
def kafka_proxy(kafka_server):
    """A worker with `kafka=broker.options(port=kafka_proxy.port)` has all its links through it."""
    proxy = Proxy(kafka_server.ports["PROXIED"], port=kafka_server.proxy_port)
    with contextlib.closing(proxy):
        yield proxy


@pytest.fixture
def port():
    """For a worker's `health_port`."""
    return free_port()


@pytest.fixture
def get(port):
    """`get("/readyz")` asks the worker that listens on `port`."""
    url = f"http://{HOST}:{port}"
    with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=30) as client:
        yield client.get
