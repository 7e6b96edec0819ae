"""What an instance has yet to ask Redis. The lease store sends it in batches."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar


class Answerable(Protocol):
    @property
    def on_answer(self) -> Callable[[Any], object]: ...


R = TypeVar("R", bound=Answerable)


class RequestQueue(Generic[R]):
    """Requests are answered in order. While Redis is away or off, the answer is `None`, at once."""

    def __init__(self) -> None:
        self.is_available = False
        self.on_work: Callable[[], object] = lambda: None
        self.requests: list[R] = []

    def ask(self, request: R) -> None:
        if self.is_available:
            self.requests.append(request)
            self.on_work()
        else:
            request.on_answer(None)

    def answer(self, replies: Sequence[Any]) -> None:
        batch, self.requests = self.requests[: len(replies)], self.requests[len(replies) :]
        for request, reply in zip(batch, replies, strict=True):
            request.on_answer(reply)

    def fail_all(self) -> None:
        self.is_available = False
        self.answer([None] * len(self.requests))
