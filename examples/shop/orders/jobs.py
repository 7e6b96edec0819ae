from typing import Annotated

from milvaion_worker import ClientError, Depends, JobContext, Jobs
from orders.gateway import Declined, Gateway
from orders.models import Order
from receipts.jobs import Receipt, send_receipt

jobs = Jobs()

OUTAGES = (ConnectionError, ClientError)
"""Of the payment gateway, and of Milvaion when the receipt is dispatched."""


@jobs.job("ChargeJob", retry_on=OUTAGES, max_retries=5, execution_timeout=30)
def charge(
    ctx: JobContext, order_id: int, gateway: Annotated[Gateway, Depends(Gateway)]
) -> Receipt | None:
    order = Order.objects.get(pk=order_id)
    try:
        # A job can run twice. With the key, the card is still charged once.
        payment_id = gateway.charge(order.card, order.cents, key=f"order-{order.pk}")
    except Declined:
        order.state = Order.State.DECLINED
        order.save()
        return None
    order.state = Order.State.PAID
    order.save()
    receipt = Receipt(order.email, order.cents, payment_id)
    # A repeat sends the same receipt again, which is better than sending none.
    ctx.client.dispatch(send_receipt, receipt)
    return receipt
