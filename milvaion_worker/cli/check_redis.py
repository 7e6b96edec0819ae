"""Tries what the worker needs of Redis: to hear cancellations and to write its claims."""

import asyncio
from collections.abc import AsyncIterator

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from milvaion_worker.options import WorkerOptions
from milvaion_worker.options.kinds import without_login
from milvaion_worker.protocol.names import cancellation_channel, coordination_prefix
from milvaion_worker.runtime.cancellation import CancellationListener
from milvaion_worker.runtime.redis_errors import outages_as_os_errors
from milvaion_worker.runtime.waiting import unless
from milvaion_worker.transports.findings import Finding

_TRIAL_WRITE = "return redis.call('SET', KEYS[1], '', 'PX', 1)"


async def inspect(url: str, options: WorkerOptions) -> AsyncIterator[Finding]:
    """Raises if it cannot subscribe."""
    prefix = options.redis_key_prefix
    subscribed: asyncio.Future[None] = asyncio.Future()
    listener = CancellationListener(url, prefix, cancel=lambda _: None)
    await unless(subscribed, listener.session(lambda: subscribed.set_result(None)))
    yield Finding(
        "ok", "Redis", f"Subscribed to {cancellation_channel(prefix)} at {without_login(url)}"
    )
    if options.coordination:
        yield await _try_to_write(url, coordination_prefix(prefix, options.worker_id))


@outages_as_os_errors()
async def _try_to_write(url: str, prefix: str) -> Finding:
    try:
        async with Redis.from_url(url, protocol=2) as client:
            await client.register_script(_TRIAL_WRITE)([f"{prefix}check"])
    except ResponseError as refusal:
        return Finding(
            "fail",
            "claims",
            f"Redis refuses writes ({str(refusal).partition(' script:')[0].rstrip('.')}). Point "
            f"redis_url (MILVAION_REDIS_URL) at the primary and let its user run scripts on "
            f"{prefix}*, or turn coordination (MILVAION_COORDINATION) off.",
        )
    return Finding("ok", "claims", f"Redis takes writes under {prefix}")
