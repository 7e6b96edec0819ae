TYPED_APP = """
from collections import Counter
from dataclasses import dataclass
from typing import Any, TypedDict, assert_type
from milvaion_worker import (
    AsyncBatch, AsyncClient, AsyncRun, Batch, Client, JobContext, JobRef, Jobs, Run, Status
)

jobs = Jobs()

@dataclass
class Order:
    cents: int

class Mail(TypedDict):
    to: str

@jobs.job("ChargeJob")
def charge(ctx: JobContext, order: Order) -> int:
    return 1

@jobs.job("RefundJob")
async def refund(ctx: JobContext, order: Order) -> str:
    return ""

@jobs.job("MailJob")
def mail(ctx: JobContext, mail: Mail) -> None: ...

@jobs.job("PingJob")
def ping(ctx: JobContext) -> None: ...

CHARGE = JobRef("ChargeJob", data=Order, result=int)

def right(client: Client, orders: list[Order], names: list[str], bare: Batch) -> None:
    assert_type(client.dispatch_many(charge, orders).wait()[0].result, int)
    assert_type(client.dispatch_many(charge, (Order(n) for n in range(3))).runs, list[Run[int]])
    assert_type(client.dispatch_many(refund, orders, expires=9, max_attempts=2), Batch[str])
    assert_type(client.dispatch_many(mail, [{"to": "ada"}]), Batch[None])
    assert_type(client.dispatch_many(mail, [{"to": name} for name in names]), Batch[None])
    assert_type(client.dispatch_many(mail, ({"to": name} for name in names)), Batch[None])
    assert_type(client.dispatch_many(CHARGE, orders), Batch[int])
    assert_type(client.dispatch_many("ChargeJob", range(3)), Batch[Any])
    assert_type(bare.counts(), Counter[Status])
    assert_type(client.runs(charge), list[Run[int]])
    assert_type(client.runs(refund, Status.FAILED, 5), list[Run[str]])
    assert_type(client.runs(CHARGE), list[Run[int]])
    assert_type(client.runs("ChargeJob"), list[Run[Any]])
    assert_type(client.runs(status=Status.QUEUED), list[Run[Any]])

def wrong(client: Client, orders: list[Order], names: list[str]) -> None:
    client.dispatch_many(charge, orders[0])  # wrong
    client.dispatch_many(charge, names)  # wrong
    client.dispatch_many(charge, [Order(1), None])  # wrong
    client.dispatch_many(refund, [1])  # wrong
    client.dispatch_many(mail, [{"too": "ada"}])  # wrong
    client.dispatch_many(ping, orders)  # wrong
    client.dispatch_many(CHARGE, names)  # wrong
    client.dispatch_many(charge, orders, delay=1)  # wrong
    client.runs(charge, "failed")  # wrong

async def awaited(client: AsyncClient, orders: list[Order]) -> None:
    assert_type(await client.dispatch_many(charge, orders), AsyncBatch[int])
    assert_type((await (await client.dispatch_many(refund, orders)).wait())[0].result, str)
    assert_type(await client.runs(refund), list[AsyncRun[str]])
    await client.dispatch_many(refund, [1])  # wrong
"""


def test_type_checkers_know_a_batchs_items_and_results(check_types):
    check_types(TYPED_APP)
