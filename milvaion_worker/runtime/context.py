"""What all the attempts of an instance share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from milvaion_worker.execution.interface import Executor
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.protocol.outgoing import Instance
from milvaion_worker.runtime.attempt.completions import Completions
from milvaion_worker.runtime.attempt.pauses import PauseDetector
from milvaion_worker.runtime.attempt.slots import Slots
from milvaion_worker.runtime.claims.client import ClaimClient
from milvaion_worker.runtime.idempotency.endings import KeyEndings
from milvaion_worker.runtime.limits.limiter import Limiter
from milvaion_worker.runtime.records.client import RecordClient
from milvaion_worker.runtime.telemetry.log_shipper import LogShipper
from milvaion_worker.runtime.telemetry.observers import Listeners
from milvaion_worker.transports.interface import Logger, Transport


@dataclass(kw_only=True)
class WorkerContext:
    app: App
    instance: Instance
    transport: Transport
    executor: Executor
    slots: Slots
    claims: ClaimClient
    records: RecordClient
    limiter: Limiter
    pauses: PauseDetector
    shipper: LogShipper
    logger: Logger
    listeners: Listeners
    wall_clock: Callable[[], float] = time.time
    is_signalled: bool = False

    @cached_property
    def completions(self) -> Completions:
        return Completions(self.slots)

    @cached_property
    def key_endings(self) -> KeyEndings:
        return KeyEndings(self.records, has_redis=self.uses_redis)

    @property
    def uses_redis(self) -> bool:
        return bool(self.app.options.redis_url and self.app.options.coordination)
