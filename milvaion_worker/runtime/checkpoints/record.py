"""The record of one run's checkpoint, in memory. record.lua has the same rules."""

from collections.abc import Callable
from typing import Any

from milvaion_worker.runtime.records.client import Reply


class CheckpointRecord:
    def __init__(self) -> None:
        self.expires_at = 0
        self.token = 0
        self.serial = 0
        self.value = ""

    def apply(self, now: int, announce: Callable[[], object], *arguments: Any) -> Reply:
        next_token = max(now, self.token + 1)
        match arguments:
            case ("read",):
                return [next_token, self.value]
            case ("save", token, serial, value, duration):
                if (token, serial) >= (self.token, self.serial):
                    self.token, self.serial, self.value = token, serial, value
                    self.expires_at = now + duration
                return [int(token == self.token)]
            case ("discard", duration):
                self.expires_at = now + duration if self.token else 0
                self.token, self.serial, self.value = next_token, 0, ""
                return []
        raise ValueError(f"A checkpoint record has no verb {arguments[0]!r}.")
