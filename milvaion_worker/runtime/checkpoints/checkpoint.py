"""One attempt's use of its run's checkpoint: load it, store it, hand it on, and discard it."""

import asyncio
from collections.abc import Callable

from milvaion_worker.jobs.running.job_log import CheckpointSaved
from milvaion_worker.jobs.running.stopping import Drain
from milvaion_worker.protocol.incoming import HAS_STARTED_HEADER
from milvaion_worker.protocol.outgoing import Headers
from milvaion_worker.runtime.checkpoints.handover import Handover
from milvaion_worker.runtime.checkpoints.writer import FENCE_MS, CheckpointWriter
from milvaion_worker.runtime.claims.machine import Claim
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.records.client import Reply, Request
from milvaion_worker.transports.interface import Delivery

CHECKPOINT_HEADER = "x-checkpoint"
"""Names the record, on the later messages of a run that has a checkpoint."""

_NAME_CHARACTERS = 400
_POLL_INTERVAL = 0.1
_NOT_LOADED = (
    "Any checkpoint of an earlier attempt could not be read from Redis, so the job has started "
    "from the beginning."
)
_NO_REDIS = "Redis is unavailable, or it or coordination is off"
_NOT_STORED = (
    "The checkpoint could not be stored, because {}. The job goes on, but a later attempt may "
    "repeat its work."
)


class Checkpoint:
    def __init__(
        self,
        delivery: Delivery,
        context: WorkerContext,
        claim: Claim,
        warn: Callable[[str], None],
    ) -> None:
        self.text = ""
        """The JSON of the newest checkpoint. Empty if there is none."""
        self.claim = claim
        """The runner keeps this up to date."""
        self._delivery = delivery
        self._context = context
        self._warn = warn
        self._name = _record_name(delivery, context)
        self._is_named_by_message = bool(delivery.headers.get(CHECKPOINT_HEADER))
        self._writer = CheckpointWriter(
            context.records, self._name, self._has_claim, self._on_result
        )
        self._loading: asyncio.Future[None] | None = None
        self._is_loaded = False
        self._has_started_unloaded = False
        """The job runs although its checkpoint could not be loaded."""
        self._warnings: set[str] = set()
        self._handover = Handover()
        self._newest_handover = 0

    async def wait_for_redis(self) -> None:
        """A failover must not make a job that is known to have a checkpoint start afresh."""
        context, loop = self._context, asyncio.get_running_loop()
        if self._is_named_by_message and context.uses_redis:
            deadline = loop.time() + self.claim.lease
            while not context.records.is_available and loop.time() < deadline:
                await asyncio.sleep(_POLL_INTERVAL)

    def begin_loading(self) -> None:
        """The answer can come while the attempt waits for a slot."""
        self._is_loaded, self.text, self._writer.token = False, "", 0
        if self._may_exist and not self._loading:
            self._loading = asyncio.get_running_loop().create_future()
            self._context.records.ask(Request(self._writer.call("read"), self._on_loaded))

    async def finish_loading(self) -> None:
        if not (self._is_loaded or self._loading):
            self.begin_loading()  # Redis may have come back during the wait.
        if self._loading:
            await asyncio.shield(self._loading)

    def start(self, tell_job: Callable[[Drain], None]) -> None:
        """Take the record over. A job that starts afresh makes any older checkpoint untrue."""
        self._has_started_unloaded = self._may_exist and not self._is_loaded
        if self._has_started_unloaded and self._is_named_by_message:
            self._warn_once(_NOT_LOADED)
        if self.text or self._has_started_unloaded or self.claim.is_contested:
            self._writer.put(self.text)
        self._handover.open(tell_job)

    def save(self, saved: CheckpointSaved) -> None:
        if self._has_started_unloaded:  # Only now is it known that this job uses checkpoints.
            self._warn_once(_NOT_LOADED)
        self.text, self._newest_handover = saved.text, max(self._newest_handover, saved.handover)
        self._writer.put(saved.text)

    def drain(self) -> None:
        self._handover.on_drain()

    async def flush(self) -> None:
        """Call this once the job has ended."""
        self._handover.close()
        await self._writer.flush()

    def outlast(self, wait: float) -> None:
        if self.text:
            self._writer.put(self.text, wait=wait)

    def headers(self) -> Headers:
        """For the run's next message. An empty name disowns a record that may be out of date."""
        if self.text and (self._writer.has_stored or not self._has_started_unloaded):
            return {CHECKPOINT_HEADER: self._name}
        return {CHECKPOINT_HEADER: ""} if CHECKPOINT_HEADER in self._delivery.headers else {}

    def discard(self) -> None:
        """The run has ended. If this request is lost, the record expires unread."""
        self.close()
        is_unknown = self._may_exist and not self._is_loaded
        if self.text or is_unknown:
            fence = FENCE_MS if self._may_exist else 0
            self._context.records.ask(Request(self._writer.call("discard", fence)))

    def close(self) -> None:
        self._handover.close()
        self._writer.close()

    @property
    def _may_exist(self) -> bool:
        """Whether an earlier attempt may have written the record."""
        delivery, identity = self._delivery, self._delivery.identity
        return (
            self._is_named_by_message
            or identity.is_redelivered
            or identity.may_be_duplicate
            or HAS_STARTED_HEADER in delivery.headers
            or self.claim.is_contested
        )

    def _has_claim(self) -> bool:
        """An embedded worker has records but no claims."""
        claim, now = self.claim, asyncio.get_running_loop().time()
        return claim.is_ours and (now < claim.safe_until or not self._context.claims.is_available)

    def _on_loaded(self, reply: Reply | None) -> None:
        loading, self._loading = self._loading, None
        if reply:
            self._is_loaded = True
            self._writer.token, self.text = reply
        if loading:
            loading.set_result(None)

    def _on_result(self, is_stored: bool) -> None:
        if self.text and not is_stored:
            is_lost = self._writer.is_superseded or not self._has_claim()
            why = "another instance may have the job" if is_lost else _NO_REDIS
            self._warn_once(_NOT_STORED, why)
        self._handover.on_write(is_stored=is_stored, handover=self._newest_handover)

    def _warn_once(self, warning: str, *details: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            self._warn(warning.format(*details))


def _record_name(delivery: Delivery, context: WorkerContext) -> str:
    """A workflow repeats a step under the same occurrence id, so the name is a message's key.

    The embedded scheduler has no workflows, and its keys do not outlast a delivery.
    """
    occurrence_id = delivery.message.occurrence_id
    given = delivery.headers.get(CHECKPOINT_HEADER, "")
    if given.startswith(occurrence_id):
        return given[:_NAME_CHARACTERS]
    return delivery.identity.key if context.transport.is_scheduler_remote else occurrence_id
