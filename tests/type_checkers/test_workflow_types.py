"""What mypy and pyright make of a workflow."""

APP = """\
from dataclasses import dataclass
from typing import assert_type

from milvaion_worker import AsyncClient, Client, JobContext, JobRef, Jobs, Step, Workflow

jobs = Jobs()

@dataclass
class Order:
    id: int

@dataclass
class Price:
    cents: int

@jobs.job("PriceJob")
def price_order(ctx: JobContext, order: Order) -> Price:
    return Price(1)

@jobs.job("SendJob")
async def send(ctx: JobContext, price: Price) -> Order:
    return Order(1)

invoice = jobs.workflow("invoice", input=Order, timeout="30m")
nightly = jobs.workflow("nightly", timeout=60, cron="@daily")
price = invoice.step(price_order, invoice.input)
sent = invoice.step(send, price, when=(price["cents"] > 1) & (price["cents"] != 5))
billed = invoice.step(JobRef("BillJob", result=Price), after=[price, sent])
assert_type(invoice, Workflow[Order])
assert_type(price, Step[Price])
invoice.step("LogJob", when=True)  # wrong
invoice.step("LogJob", when=price["cents"] > 0.5)  # wrong
invoice.step("LogJob", after=["PriceJob"])  # wrong
jobs.workflow("both", input=Order, timeout=60, cron="@daily")  # wrong

def use(client: Client) -> None:
    outcome = client.trigger(invoice, Order(1)).wait()
    assert_type(outcome.steps[price].result, Price)
    assert_type(outcome.steps[sent].result, Order)
    assert_type(outcome.steps[billed].result, Price)
    client.trigger(nightly)
    client.trigger("invoice", {"id": 1})
    client.trigger(invoice, Price(1))  # wrong
    client.trigger(invoice)  # wrong

async def use_async(client: AsyncClient) -> None:
    run = await client.trigger(invoice, Order(1))
    assert_type((await run.wait()).steps[price].result, Price)
    await client.trigger(invoice, Price(1))  # wrong
"""


def test_the_input_and_the_results_have_their_types(check_types):
    check_types(APP)
