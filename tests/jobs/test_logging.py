import contextvars
import logging
import threading

import pytest

from milvaion_worker.testing import LocalScheduler, run_job
from tests.support.waiting import DEADLINE

logger = logging.getLogger("shop.orders")


def lines_of(logs):
    return [line for line in logs if line.category == logger.name]


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


@pytest.mark.parametrize("isolated", [False, True])
def test_records_reach_the_log_and_the_users_handler_once(worker, isolated, tmp_path, request):
    handler = logging.FileHandler(tmp_path / "log")
    logging.getLogger("shop").addHandler(handler)
    request.addfinalizer(handler.close)
    request.addfinalizer(lambda: logging.getLogger("shop").removeHandler(handler))

    @worker.job("OrderJob")
    def order(ctx):
        logger.debug("too low")
        logger.info("order %d", 7, extra={"shop": "north"})
        in_thread(logger.warning, "from a thread")
        try:
            {}["sku"]
        except KeyError:
            logger.exception("lookup failed")

    info, warning, error = lines_of(run_job(worker, "OrderJob", isolated=isolated).logs)

    assert (info.level, info.message, info.data) == ("Information", "order 7", {"shop": "north"})
    assert (warning.level, warning.message) == ("Warning", "from a thread")
    assert error.level == "Error"
    assert "KeyError: 'sku'" in error.data["StackTrace"]
    written = (tmp_path / "log").read_text()
    assert [written.count(text) for text in ("order 7", "from a thread", "failed")] == [0, 1, 1]


def test_in_threads_a_line_never_goes_to_another_job(worker):
    both_running = threading.Barrier(2, timeout=DEADLINE)

    @worker.job("OrderJob")
    def order(ctx, name: str):
        both_running.wait()
        logger.info(name)
        in_thread(contextvars.copy_context().run, logger.info, name)
        in_thread(logger.info, "whose?")
        both_running.wait()

    with LocalScheduler(worker, isolated=False) as scheduler:
        runs = {name: scheduler.dispatch("OrderJob", name) for name in "ab"}
        for name, run in runs.items():
            run.wait(DEADLINE)
            assert [line.message for line in lines_of(run.logs())] == [name, name]


def test_overlapping_workers_keep_their_own_level_and_may_end_in_any_order(make_worker):
    def chatter(ctx):
        logger.debug("debug")
        logger.info("info")

    def heard(scheduler):
        run = scheduler.dispatch("ChatJob")
        run.wait(DEADLINE)
        return [line.message for line in lines_of(run.logs())]

    def start(level):
        worker = make_worker(job_log_level=level)
        worker.add_job("ChatJob", chatter)
        return LocalScheduler(worker, isolated=False)

    root = logging.getLogger()
    before = root.level, list(root.handlers)
    with start("INFO") as first, start("debug") as second, start(None) as third:
        assert [heard(first), heard(second), heard(third)] == [["info"], ["debug", "info"], []]
        first.close()
        assert heard(second) == ["debug", "info"]
    assert (root.level, root.handlers) == before
