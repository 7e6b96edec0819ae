import ctypes
import json
import os
import sys
import threading

import pytest

from tests.support.messages import Status

pytestmark = pytest.mark.parametrize("transport", ["memory"])

THREADS = 3


def count_threads():
    return len(os.listdir("/proc/self/task"))


def threads_started_by(function):
    before = count_threads()
    function()
    return count_threads() - before


def use_openmp():
    """An empty parallel region, as GCC compiles it."""
    body = ctypes.CDLL(None).getpid
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(body, None, THREADS, 0)


def test_models_from_a_warm_up_predict_in_jobs_with_all_their_threads(scheduler, start_worker):
    def app(worker):
        predict, pool_size = {}, {}

        @worker.warm_up
        def train():
            sys.modules["sklearn"] = None  # Both would import it, which takes seconds.
            import lightgbm
            import numpy
            import xgboost

            rows = numpy.random.default_rng(0).random((2000, 4))
            labels = rows[:, 0]
            settings = {"nthread": THREADS, "verbosity": 0}
            before = count_threads()
            light = lightgbm.train(settings, lightgbm.Dataset(rows, labels), 1)
            between = count_threads()
            extreme = xgboost.train(settings, xgboost.DMatrix(rows, labels, nthread=THREADS), 1)
            # XGBoost takes no more threads than there are cores.
            pool_size.update(lightgbm=between - before, xgboost=count_threads() - between)
            predict["lightgbm"] = lambda: light.predict(rows, num_threads=THREADS)
            predict["xgboost"] = lambda: extreme.inplace_predict(rows)

        @worker.job("PredictJob", max_retries=0, execution_timeout=20)
        def compare_pools(ctx, name):
            return [pool_size[name], threads_started_by(predict[name])]

    worker = start_worker(app)

    for name in ("lightgbm", "xgboost"):
        occurrence = scheduler.dispatch("PredictJob", name).wait_until_finished()
        assert occurrence.status is Status.COMPLETED
        in_warm_up, in_job = json.loads(occurrence.result)
        assert in_job == in_warm_up > 0, name
    assert "OpenMP" not in worker.output


def test_the_pool_of_another_thread_does_no_harm(scheduler, start_worker):
    def app(worker):
        has_used = threading.Event()

        def use_and_stay():
            use_openmp()
            has_used.set()
            threading.Event().wait()

        use_openmp()
        threading.Thread(target=use_and_stay, daemon=True).start()
        has_used.wait()
        worker.add_job("ComputeJob", lambda ctx: threads_started_by(use_openmp))

    worker = start_worker(app)

    assert scheduler.dispatch("ComputeJob").wait_until_finished().result == str(THREADS - 1)
    assert "OpenMP" not in worker.output


@pytest.mark.parametrize("has_pool", [True, False])
def test_a_runtime_that_cannot_end_its_pool_is_named_once_it_has_one(start_worker, has_pool):
    if os.uname().machine != "x86_64":
        pytest.skip("Elsewhere libgomp waits inside the C library, like any other thread.")

    def app(worker):
        from milvaion_worker.execution.fork_safety import openmp

        openmp._PAUSE_FUNCTION = "missing_before_gcc_9"
        ctypes.CDLL("libgomp.so.1")
        if has_pool:
            use_openmp()
        worker.add_job("ComputeJob", lambda ctx: None)

    output = start_worker(app).output

    assert ("libgomp" in output and "is too old to end it" in output) == has_pool
