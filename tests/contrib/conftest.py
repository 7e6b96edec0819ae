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
    # Killed by the sandbox, it would leave its shared memory behind.
    server.stop()
