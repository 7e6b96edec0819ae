from unittest.mock import Mock

import pytest

from milvaion_worker import Status
from milvaion_worker.contrib.django import use_client
from milvaion_worker.contrib.django.worker import worker
from milvaion_worker.testing import LocalScheduler, run_job
from orders.gateway import Gateway
from orders.jobs import charge
from orders.models import Order
from receipts.jobs import report_takings, send_receipt

FIELDS = {"email": "ada@example.com", "cents": 450, "card": "4242"}


@pytest.fixture
def order(db):
    return Order.objects.create(**FIELDS)


@pytest.fixture
def scheduler(transactional_db):
    with LocalScheduler(worker) as scheduler, use_client(scheduler):
        yield scheduler


def test_a_charge_dispatches_its_receipt(order):
    attempt = run_job(worker, charge, order.pk)

    (follow_up,) = attempt.dispatched
    assert follow_up.job_name == "SendReceiptJob"
    assert follow_up.data["payment_id"] == attempt.result.payment_id


@pytest.mark.parametrize(("error", "is_retried"), [(ConnectionError, True), (KeyError, False)])
def test_a_charge_is_retried_only_after_an_outage(order, error, is_retried):
    gateway = Mock(**{"charge.side_effect": error})

    attempt = run_job(worker, charge, order.pk, overrides={Gateway: lambda: gateway})

    assert (attempt.status, attempt.dispatched) == (Status.FAILED, [])
    assert (attempt.retry_in is not None) is is_retried


def test_the_takings_count_only_paid_orders(order, mailoutbox):
    Order.objects.create(**FIELDS, state=Order.State.PAID)

    assert run_job(worker, report_takings).result == 450
    assert [mail.body for mail in mailoutbox] == ["4.50"]


@pytest.mark.parametrize(
    ("card", "state", "receipts"), [("4242", "paid", 1), ("0000", "declined", 0)]
)
def test_an_order_goes_from_the_view_through_the_worker(client, scheduler, card, state, receipts):
    placed = client.post("/orders", FIELDS | {"card": card}).json()

    scheduler.drain(timeout=30)

    assert client.get(f"/orders/{placed['id']}").json()["state"] == state
    assert len(scheduler.runs(send_receipt, Status.COMPLETED)) == receipts
