TYPED_APP = """
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict, assert_type
from milvaion_worker import (
    AsyncClient, AsyncRun, Client, Depends, JobContext, JobRef, Jobs, Run, RunResult
)

jobs = Jobs()

@dataclass
class Order:
    cents: int

@dataclass
class Receipt:
    number: str

class Mail(TypedDict):
    to: str

class Db: ...

Database = Annotated[Db, Depends(Db)]

@jobs.job("ChargeJob")
def charge(ctx: JobContext, order: Order) -> Receipt:
    assert_type(ctx.client.dispatch(mail, {"to": "ada"}), Run[None])
    ctx.client.dispatch(mail, order)  # wrong
    return Receipt("1")

@jobs.job("RefundJob")
async def refund(ctx: JobContext, order: Order, db: Database, *, other: Database) -> Receipt:
    assert_type(await ctx.async_client.dispatch(charge, order), AsyncRun[Receipt])
    return Receipt("1")

@jobs.job("StoreJob")
def store(ctx: JobContext, orders: list[Order], db: Database) -> int:
    return 1

@jobs.job("MailJob")
def mail(ctx: JobContext, mail: Mail) -> None: ...

@jobs.job("PingJob")
async def ping(ctx: JobContext) -> str:
    return ""

@jobs.job("ListJob")
def list_some(ctx: JobContext, limit: int = 10) -> list[str]:
    return []

@jobs.job("VacuumJob")
def vacuum(ctx: JobContext, _: None, db: Database) -> int:
    return 1

CHARGE = JobRef("ChargeJob", data=Order, result=Receipt)
MAYBE = JobRef("MaybeJob", data=Order | None, result=Literal["a", "b"])
LOOSE = JobRef("LooseJob", worker_id="billing")

def right(client: Client, order: Order, released: Run) -> None:
    assert_type(client.dispatch(charge, order).wait().result, Receipt)
    assert_type(client.dispatch(refund, data=order, delay=1, expires=9), Run[Receipt])
    assert_type(client.dispatch(store, []), Run[int])
    assert_type(client.dispatch(ping), Run[str])
    assert_type(client.dispatch(list_some), Run[list[str]])
    assert_type(client.dispatch(list_some, 5), Run[list[str]])
    assert_type(client.dispatch(vacuum), Run[int])
    assert_type(client.dispatch(CHARGE, order), Run[Receipt])
    assert_type(client.dispatch(MAYBE), Run[Literal["a", "b"]])
    assert_type(client.dispatch(LOOSE, 1), Run[Any])
    assert_type(client.dispatch(LOOSE), Run[Any])
    assert_type(client.dispatch(name="ChargeJob", data=1), Run[Any])
    assert_type(client.get_run("id", refund), Run[Receipt])
    assert_type(client.get_run("id"), Run[Any])
    assert_type(released.wait(), RunResult[Any])
    jobs.schedule(charge, every="1m", data=order)
    jobs.schedule(ping, every="1m")

def wrong(client: Client, order: Order) -> None:
    client.dispatch(charge)  # wrong
    client.dispatch(charge, None)  # wrong
    client.dispatch(charge, {"cents": 1})  # wrong
    client.dispatch(charge, Receipt("1"))  # wrong
    client.dispatch(refund)  # wrong
    client.dispatch(refund, 1)  # wrong
    client.dispatch(store, order)  # wrong
    client.dispatch(store, [1])  # wrong
    client.dispatch(mail, {"too": "ada"})  # wrong
    client.dispatch(ping, order)  # wrong
    client.dispatch(list_some, "5")  # wrong
    client.dispatch(CHARGE)  # wrong
    client.dispatch(CHARGE, 1)  # wrong
    client.dispatch(MAYBE, 1)  # wrong
    client.dispatch(charge, order).wait().result.numbr  # wrong
    client.dispatch(charge, order, dealy=1)  # wrong
    client.dispatch("ChargeJob", order, max_attemps=1)  # wrong
    client.dispatch(charge, order, delay="1m")  # wrong
    Client.from_env(workerid="shop")  # wrong
    jobs.schedule(charge, every="1m")  # wrong
    jobs.schedule(charge, every="1m", data=1)  # wrong
    jobs.schedule(ping, evry="1m")  # wrong

async def awaited(client: AsyncClient, order: Order) -> None:
    run = await client.dispatch(refund, order)
    assert_type((await run.wait()).result, Receipt)
    assert_type(await client.dispatch(ping), AsyncRun[str])
    await client.dispatch(refund)  # wrong
    await client.dispatch(refund, 1)  # wrong
    await client.dispatch(refund, order, expire=1)  # wrong
"""


def test_type_checkers_know_a_dispatchs_data_and_result(check_types):
    check_types(TYPED_APP)
