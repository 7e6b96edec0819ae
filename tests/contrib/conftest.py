from tests.support import isolations


def pytest_generate_tests(metafunc):
    isolations.parametrize(metafunc, ["memory"])
