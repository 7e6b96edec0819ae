import pytest

from tests.support import isolations
from tests.support.postgres_server import PostgresServer


def pytest_generate_tests(metafunc):
    isolations.parametrize(metafunc, ["memory"])


@pytest.fixture(scope="session")
def postgres(sandbox):
    server = PostgresServer(sandbox)
    server.start()
    yield server
    # Killed by the sandbox, it would leave its shared memory behind.
    server.stop()
