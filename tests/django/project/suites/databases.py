"""What a job sees of a test's database, and that each fix which a hint names works."""

import pytest
from django.db import connection

from milvaion_worker import Status
from milvaion_worker.contrib.django import use_client
from milvaion_worker.contrib.django.worker import worker
from milvaion_worker.testing import LocalScheduler, run_job
from orders.jobs import count, pay
from orders.models import Order
from tests.support.waiting import Waiter

SETTINGS = connection.settings_dict
IS_IN_MEMORY = connection.vendor == "sqlite" and not SETTINGS["TEST"]["NAME"]
CAUSE = "'default' is in memory" if IS_IN_MEMORY else "runs in a transaction"


def hints(caplog):
    return [text for text in caplog.messages if "transaction=True" in text]


@pytest.mark.django_db
def test_a_job_that_misses_the_tests_rows_is_explained_whether_it_fails_or_not(caplog):
    with LocalScheduler(worker) as scheduler:
        order = Order.objects.create()
        failed = scheduler.dispatch(pay, order.pk).wait(30)
        counted = scheduler.dispatch(count).wait(30)

    assert "DoesNotExist" in failed.error
    # A spawned process knows nothing of the test, so only the worker's warning tells.
    assert CAUSE in failed.error or worker.options.isolation == "spawn"
    assert counted.result == 0
    assert [hint for hint in hints(caplog) if CAUSE in hint and "CountJob" in hint]


@pytest.mark.django_db
def test_a_job_in_a_thread_is_outside_the_tests_transaction_too():
    with LocalScheduler(worker, isolated=False) as scheduler:
        failed = scheduler.dispatch(pay, Order.objects.create().pk).wait(30)

    assert "runs in a transaction" in failed.error


@pytest.mark.django_db
def test_run_job_shares_the_tests_transaction(caplog):
    assert run_job(worker, "PayJob", Order.objects.create().pk).status is Status.COMPLETED

    assert Order.objects.get().is_paid
    assert hints(caplog) == []


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("isolated", [False] if IS_IN_MEMORY else [False, True])
def test_with_the_named_fix_a_view_and_its_job_share_their_rows(client, caplog, isolated):
    with LocalScheduler(worker, isolated=isolated) as scheduler, use_client(scheduler):
        client.post("/orders")
        Waiter().until(lambda: scheduler.stats().completed, "the job to complete")

    assert Order.objects.get().is_paid
    assert hints(caplog) == []


@pytest.mark.skipif(not IS_IN_MEMORY, reason="Only a copy holds uncommitted rows.")
@pytest.mark.django_db
def test_a_forked_job_still_reads_rows_from_before_the_scheduler():
    Order.objects.create()

    with LocalScheduler(worker) as scheduler:
        assert scheduler.dispatch(count).wait(30).result == 1


@pytest.mark.django_db
def test_a_job_that_uses_no_database_gets_no_hint(caplog):
    with LocalScheduler(worker) as scheduler:
        assert scheduler.dispatch("PingJob").wait(30).result == "pong"

    assert hints(caplog) == []


def test_a_job_runs_in_a_test_that_may_not_use_the_database():
    with LocalScheduler(worker) as scheduler:
        assert scheduler.dispatch("PingJob").wait(30).error is None
