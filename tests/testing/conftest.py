import pytest

from milvaion_worker import Worker, WorkerOptions


@pytest.fixture
def make_worker():
    return lambda **options: Worker(WorkerOptions(worker_id="test-worker", **options))


@pytest.fixture
def worker(make_worker):
    return make_worker(max_parallel_jobs=4)
