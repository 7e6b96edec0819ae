"""How a part of the worker reads and changes a record."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from milvaion_worker.runtime.request_queue import RequestQueue

Reply = list[Any]
"""Whole numbers and texts."""


class Call(NamedTuple):
    """One atomic step on one record, so that it also works while a Redis Cluster is resharded."""

    kind: str
    """One of `kinds.KINDS`."""
    name: str
    arguments: tuple[str | int, ...]

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.name}"


class Request(NamedTuple):
    call: Call
    on_answer: Callable[[Reply | None], object] = lambda _: None


class RecordClient(RequestQueue[Request]):
    """A call is applied again if its connection is replaced before the answer has come."""

    async def call(self, call: Call) -> Reply | None:
        answered: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        self.ask(Request(call, answered.set_result))
        return await asyncio.shield(answered)

    def answer_with(self, apply: Callable[[list[Call]], Sequence[Reply | None]]) -> None:
        """Use this in place of Redis. As with Redis, no answer comes before `ask` has returned."""

        def answer_all() -> None:
            if self.requests:
                self.answer(apply([request.call for request in self.requests]))

        self.is_available = True
        self.on_work = partial(asyncio.get_running_loop().call_soon, answer_all)
