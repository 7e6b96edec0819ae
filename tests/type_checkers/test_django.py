TYPED_APP = """
from dataclasses import dataclass
from typing import Any, TypedDict, assert_type
from unittest.mock import Mock
from milvaion_worker import AsyncClient, JobContext, JobRef
from milvaion_worker.contrib.django import (
    TaskBackend, dispatch_on_commit, get_async_client, get_client, use_client
)
from milvaion_worker.testing import LocalScheduler

@dataclass
class Order:
    cents: int

class Mail(TypedDict):
    to: str

class Recorder:
    def dispatch(self, name: str, data: Any = None) -> None: ...

def charge(ctx: JobContext, order: Order) -> int:
    return 1

async def mail(ctx: JobContext, mail: Mail) -> None: ...

async def ping(ctx: JobContext) -> None: ...

refund = JobRef("RefundJob", data=Order)
client = get_client()
backend: type = TaskBackend
assert_type(get_async_client(), AsyncClient)

def test(scheduler: LocalScheduler) -> None:
    with use_client(scheduler) as used:
        assert_type(used, LocalScheduler)

dispatch_on_commit(client, "AnyJob", {"any": 1}, using="other", robust=True, delay=1)
dispatch_on_commit(client, charge, Order(1), max_attempts=2)
dispatch_on_commit(client, mail, {"to": "ada"})
dispatch_on_commit(client, refund, data=Order(1))
dispatch_on_commit(client, ping, robust=True)
dispatch_on_commit(Recorder(), "AnyJob")
dispatch_on_commit(Mock(), charge, Order(1))
dispatch_on_commit(client, charge, 1)  # wrong
dispatch_on_commit(client, charge)  # wrong
dispatch_on_commit(client, mail, {"too": "ada"})  # wrong
dispatch_on_commit(client, refund, "1")  # wrong
dispatch_on_commit(client, refund)  # wrong
dispatch_on_commit(client, ping, 1)  # wrong
dispatch_on_commit(client, "AnyJob", robst=True)  # wrong
dispatch_on_commit(client, charge, Order(1), countdown=1)  # wrong
"""


def test_type_checkers_reject_a_wrong_dispatch_on_commit(check_types):
    check_types(TYPED_APP)
