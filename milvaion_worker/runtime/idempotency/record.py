"""The record of one idempotency key: the run that owns it, and whether that run has completed.

record.lua has the same rules. Applying a step twice has the same effect as applying it once.
"""

from collections.abc import Callable
from typing import Literal

from milvaion_worker.protocol.payload import key_digest
from milvaion_worker.runtime.records.client import Call, Reply

Verb = Literal["acquire", "complete", "release"]

LIFETIME_MS = 24 * 60 * 60 * 1000
"""Counted from the owner's latest attempt, and then from its completion."""


def key_call(job_name: str, key: str, verb: Verb, run_id: str) -> Call:
    name = key_digest(f"{job_name.lower()}\0{key}")
    return Call("idempotency", name, (verb, run_id, LIFETIME_MS))


class KeyRecord:
    def __init__(self) -> None:
        self.expires_at = 0
        self._owner = ""
        self._is_completed = False

    def apply(
        self, now: int, _announce: Callable[[], object], verb: Verb, run: str, lifetime: int
    ) -> Reply:
        """The reply is the owner after the step, or an empty text, and 1 if it has completed."""
        # Once the work is done, nothing changes the record, not even a late copy of its owner.
        if not self._is_completed:
            # A run that completes without the key takes it: its owner could still fail and free it.
            if verb == "complete" or (verb == "acquire" and self._owner in ("", run)):
                self._owner, self._is_completed = run, verb == "complete"
                self.expires_at = now + lifetime
            elif verb == "release" and self._owner == run:
                self._owner, self.expires_at = "", 0
        return [self._owner, int(self._is_completed)]
