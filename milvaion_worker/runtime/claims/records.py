"""Requests about the claim records in Redis. They travel in order and in batches."""

import asyncio
from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import Any, Literal, NamedTuple

_LARGEST_BATCH = 500

Verb = Literal[
    "take",  # Claim it, unless it is done or another's claim is alive.
    "insist",  # Claim it, whoever has it.
    "defend",  # Claim it, unless it is done.
    "renew",  # Claim it, unless another has or had it.
    "check",
    "finish",  # Mark it as done.
    "release",  # Give it up, and keep its count of crashes.
    "forget",
]
Script = Callable[[list[str], list[Any]], Awaitable[Any]]


class Risk(IntEnum):
    """Whether the job is to blame if its worker dies now."""

    NONE = 0
    SHARED = 1
    SOLE = 2


class Answer(NamedTuple):
    state: Literal["ours", "lapsed", "taken", "done"]
    lease_left_ms: int
    crashes: int
    risk: int


class _Request(NamedTuple):
    key: str
    verb: Verb
    risk: Risk
    answer: asyncio.Future[Answer | None]


class Records:
    """While Redis is away or off, every answer is `None`, at once."""

    def __init__(self) -> None:
        self.is_available = False
        self.has_requests = asyncio.Event()
        self._requests: list[_Request] = []

    def request(
        self, verb: Verb, key: str, risk: Risk = Risk.NONE
    ) -> asyncio.Future[Answer | None]:
        answer: asyncio.Future[Answer | None] = asyncio.get_running_loop().create_future()
        if self.is_available:
            self._requests.append(_Request(key, verb, risk, answer))
            self.has_requests.set()
        else:
            answer.set_result(None)
        return answer

    async def send_batch(self, script: Script) -> None:
        if batch := self._requests[:_LARGEST_BATCH]:
            arguments = [part for request in batch for part in (request.verb, int(request.risk))]
            answers = await script([request.key for request in batch], arguments)
            del self._requests[: len(batch)]
            for request, answer in zip(batch, answers, strict=True):
                if not request.answer.done():
                    request.answer.set_result(Answer(*answer))
        if not self._requests:
            self.has_requests.clear()

    async def flush(self) -> None:
        if self._requests:
            await asyncio.wait((self._requests[-1].answer,))

    def give_up(self) -> None:
        self.is_available = False
        self.has_requests.clear()
        requests, self._requests = self._requests, []
        for request in requests:
            if not request.answer.done():
                request.answer.set_result(None)
