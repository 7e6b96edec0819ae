"""Every test here runs with forked and with spawned jobs, unless it is marked `fork_only`."""

from tests.support import isolations


def pytest_generate_tests(metafunc):
    isolations.parametrize(metafunc, ["memory"])
