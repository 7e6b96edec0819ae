"""Tries what the worker needs of Redis: to hear cancellations and to write its claims."""

import asyncio
from collections.abc import AsyncIterator

from redis.exceptions import ResponseError

from milvaion_worker.options import WorkerOptions
from milvaion_worker.options.kinds import without_login
from milvaion_worker.protocol.names import cancellation_channel
from milvaion_worker.runtime.claims.client import Risk, Verb
from milvaion_worker.runtime.claims.commands import COMMAND_NAMES, Commands, reason_for
from milvaion_worker.runtime.redis.cancellation import CancellationListener, SentinelAddress
from milvaion_worker.runtime.redis.client import open_client
from milvaion_worker.runtime.waiting import run_until
from milvaion_worker.transports.findings import Finding

_CALLER = "check"
_KEYS = ["check-1", "check-2"]
"""The worker sends several claims in one call, which a Redis Cluster refuses."""


async def inspect(url: str, options: WorkerOptions) -> AsyncIterator[Finding]:
    """Raises if it cannot subscribe."""
    prefix = options.redis_key_prefix
    subscribed: asyncio.Future[None] = asyncio.Future()
    listener = CancellationListener(url, options, cancel=lambda _: None)
    try:
        await run_until(subscribed, listener.session(lambda: subscribed.set_result(None)))
    except SentinelAddress as mistake:
        yield Finding("fail", "Redis", f"Cannot use {without_login(url)}: {mistake}")
        return
    yield Finding(
        "ok", "Redis", f"Subscribed to {cancellation_channel(prefix)} at {without_login(url)}"
    )
    if options.coordination:
        async with open_client(url) as client:
            finding = await _inspect_claims(Commands(client, options))
        yield finding


async def _inspect_claims(commands: Commands) -> Finding:
    try:
        await _try_all(commands)
    except ResponseError as refusal:
        return Finding(
            "fail",
            "claims",
            f"Redis refuses writes ({reason_for(refusal)}). Point redis_url (MILVAION_REDIS_URL) "
            f"at the primary and let its user run {', '.join(COMMAND_NAMES)} on "
            f"{commands.prefix}*, or turn coordination (MILVAION_COORDINATION) off.",
        )
    return Finding("ok", "claims", f"Redis takes writes under {commands.prefix}")


async def _try_all(commands: Commands) -> None:
    """Redis keeps what a script wrote before it was refused, so removing is tried first."""
    await commands.load_scripts()
    await _remove_traces(commands)
    try:
        # With a lease of 0, the script drops the entry before any instance can see it.
        await commands.join_fleet(_CALLER.encode(), lease_ms=0)
        await _request(commands, "take")
    finally:
        await _remove_traces(commands)


async def _remove_traces(commands: Commands) -> None:
    await commands.leave_fleet(_CALLER.encode())
    await _request(commands, "forget")


async def _request(commands: Commands, verb: Verb) -> None:
    await commands.apply_to_claims(_CALLER, 0, _KEYS, [verb, int(Risk.NONE)] * len(_KEYS))
