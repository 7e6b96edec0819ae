import pytest

from tests.support.postgres_server import PostgresServer


@pytest.fixture
def transport():
    return "memory"


@pytest.fixture(scope="session")
def postgres(sandbox):
    server = PostgresServer(sandbox)
    server.start()
    yield server
    # The sandbox could not find its processes, whose titles overwrite their environment.
    server.stop()
