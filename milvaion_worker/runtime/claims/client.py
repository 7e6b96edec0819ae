"""What an instance has yet to ask or tell Redis, and the messages and cancels that it remembers."""

import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from milvaion_worker.runtime.bounded_set import BoundedSet
from milvaion_worker.runtime.request_queue import RequestQueue

MOST_CANCELS = 250_000
"""How many cancels an instance and Redis remember. Each job in the broker may need one."""

_ACKS_IN_DOUBT = 500
_ACK_IS_SURE_AFTER = 60.0

Verb = Literal[
    "check",
    "take",
    "renew",
    "reclaim",
    "finish",
    "finish_briefly",
    "overrule",
    "release",
    "release_started",
    "forget",
]
"""claim_records.lua says what each verb does."""


class Risk(IntEnum):
    """Whether the job is to blame if its worker dies now."""

    NONE = 0
    SHARED = 1
    SOLE = 2


class Answer(NamedTuple):
    state: Literal["ours", "new", "lapsed", "free", "taken", "done"]
    lease_left_ms: int
    crashes: int
    risk: int


class Request(NamedTuple):
    key: str
    verb: Verb
    risk: Risk = Risk.NONE
    on_answer: Callable[[Answer | None], None] = lambda _: None


class ClaimClient(RequestQueue[Request]):
    def __init__(self) -> None:
        super().__init__()
        self.is_death_expected = False  # Being killed is then part of a deploy, and no job's fault.
        self.done = BoundedSet()
        self.cancelled = BoundedSet(MOST_CANCELS)
        self.unsaved_cancels = BoundedSet(MOST_CANCELS)
        self._unrecorded_acks: deque[tuple[str, float]] = deque(maxlen=_ACKS_IN_DOUBT)

    def ask(self, request: Request) -> None:
        super().ask(request._replace(risk=Risk.NONE) if self.is_death_expected else request)

    def answer(self, replies: Sequence[Any]) -> None:
        super().answer([reply and Answer(*reply) for reply in replies])

    def save_cancel(self, occurrence_id: str) -> None:
        self.unsaved_cancels.add(occurrence_id)
        self.on_work()

    def restore_cancels(self, saved: Container[str], among: Iterable[str]) -> None:
        """Save again those ids `among` that Redis lacks, since it can lose data in an outage."""
        for occurrence_id in among:
            if occurrence_id not in saved:
                self.save_cancel(occurrence_id)

    def remember_done(self, key: str, *, is_in_redis: bool) -> None:
        self.done.add(key)
        if not is_in_redis:
            self._unrecorded_acks.append((key, time.monotonic()))

    def record_recent_acks(self) -> None:
        """Call this when the last acks of short jobs may not have reached the broker."""
        while self._unrecorded_acks:
            key, acked_at = self._unrecorded_acks.pop()
            if time.monotonic() - acked_at < _ACK_IS_SURE_AFTER:
                self.ask(Request(key, "finish"))
