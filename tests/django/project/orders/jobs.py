from milvaion_worker import Jobs
from milvaion_worker.contrib.django import get_async_client, get_client
from orders.models import Order

jobs = Jobs()


@jobs.job("PayJob", max_retries=0)
def pay(ctx, pk: int) -> None:
    order = Order.objects.get(pk=pk)
    order.is_paid = True
    order.save()


@jobs.job("CountJob", max_retries=0)
def count(ctx) -> int:
    return Order.objects.count()


@jobs.job("ClientsJob")
def clients(ctx) -> bool:
    return get_client() is ctx.client and get_async_client() is ctx.async_client
