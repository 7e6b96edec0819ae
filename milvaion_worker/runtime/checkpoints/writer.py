"""Brings one attempt's newest checkpoint into its record, with one request at a time."""

import asyncio
from collections.abc import Callable
from functools import partial

from milvaion_worker.runtime.records.client import Call, RecordClient, Reply, Request

KEEP_MS = 7 * 24 * 60 * 60 * 1000
FENCE_MS = 10 * 60 * 1000
"""How long a record with no value refuses late writes. A claim's mark of done lasts as long."""

_RETRY_INTERVAL = 0.5


class CheckpointWriter:
    """Writes only while `has_claim()`, and with a token that it got before that check.

    The attempt that has the claim next therefore gets a higher token, and the record refuses
    whatever this writer still has on its way.
    """

    def __init__(
        self,
        records: RecordClient,
        name: str,
        has_claim: Callable[[], bool],
        on_result: Callable[[bool], None],
    ) -> None:
        """`on_result` is told when the newest value is stored, and when a write fails."""
        self.token = 0
        self.has_stored = False
        self.is_superseded = False
        self._records = records
        self._name = name
        self._has_claim = has_claim
        self._on_result = on_result
        self._value = ""
        self._duration = 0
        self._serial = 0
        self._stored_serial = 0
        self._is_closed = False
        self._answered: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def call(self, *arguments: str | int) -> Call:
        return Call("checkpoint", self._name, arguments)

    def put(self, value: str, *, wait: float = 0) -> None:
        """`wait` is the time until the run's next attempt, which the record has to outlast."""
        self._value, self._serial = value, self._serial + 1
        self._duration = KEEP_MS + round(wait * 1000) if value else FENCE_MS
        self._write()

    async def flush(self) -> None:
        """Return once the newest value is stored, or one more try has failed."""
        self._write()
        while self._answered:
            await asyncio.shield(self._answered)

    def close(self) -> None:
        """This drops the callbacks, so that the attempt is freed without the garbage collector."""
        self._is_closed = True
        self._has_claim, self._on_result = lambda: False, lambda _: None
        if self._timer:
            self._timer.cancel()

    def _write(self) -> None:
        if self._answered or self._is_closed or self._stored_serial == self._serial:
            return
        if self.is_superseded or not self._has_claim():
            self._fail()
            return
        self._answered = asyncio.get_running_loop().create_future()
        if self.token:
            call = self.call("save", self.token, self._serial, self._value, self._duration)
        else:
            call = self.call("read")
        self._records.ask(Request(call, partial(self._on_answer, self._serial)))

    def _on_answer(self, serial: int, reply: Reply | None) -> None:
        answered, self._answered = self._answered, None
        if answered:
            answered.set_result(None)
        match reply:
            case [token, found]:
                self.token = token
                if not (found or self._value):  # There is nothing to store or to clear.
                    self._stored_serial = self._serial
            case [1]:
                self._stored_serial, self.has_stored = serial, True
            case _:
                self.is_superseded = reply is not None
                self._fail()
                return
        if self._stored_serial == self._serial:
            self._on_result(True)
        self._write()

    def _fail(self) -> None:
        if self._is_closed:
            return
        if not (self._timer or self.is_superseded):
            self._timer = asyncio.get_running_loop().call_later(_RETRY_INTERVAL, self._try_again)
        self._on_result(False)

    def _try_again(self) -> None:
        self._timer = None
        self._write()
