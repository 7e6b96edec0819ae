"""The jobs and the workflow that most of these tests use."""

from dataclasses import dataclass

from milvaion_worker import PermanentJobError


@dataclass
class Order:
    email: str
    quantity: int = 1


@dataclass
class Price:
    cents: int


@dataclass
class Mail:
    to: str
    cents: int


def price_order(ctx, order: Order) -> Price:
    return Price(4000 * order.quantity)


def review_order(ctx, price: Price) -> Price:
    if price.cents > 1_000_000:
        raise PermanentJobError("Nobody orders that much")
    return price


async def send_invoice(ctx, mail: Mail) -> Mail:
    return mail


JOBS = {"PriceJob": price_order, "ReviewJob": review_order, "SendJob": send_invoice}


def add_jobs(worker):
    for name, handler in JOBS.items():
        worker.add_job(name, handler)


def declare_invoice(worker, *, limit=10_000, timeout="30m"):
    add_jobs(worker)
    invoice = worker.workflow("invoice", input=Order, timeout=timeout)
    price = invoice.step(price_order, invoice.input)
    review = invoice.step(review_order, price, when=price["cents"] > limit)
    mail = {"to": invoice.input["email"], "cents": price["cents"]}
    invoice.step(send_invoice, mail, after=[review])
    return invoice


def statuses(steps):
    return {name: step.status.name for name, step in steps.items()}
