"""Tries what the worker needs of Redis: to hear cancellations, and to write claims and limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing

from redis.exceptions import ResponseError

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options import WorkerOptions
from milvaion_worker.options.kinds import without_login
from milvaion_worker.protocol.names import announcement_channel, cancellation_channel
from milvaion_worker.runtime.claims.client import Request, Verb
from milvaion_worker.runtime.claims.commands import COMMAND_NAMES, Commands, commands_in, reason_for
from milvaion_worker.runtime.limits.record import Take
from milvaion_worker.runtime.records.client import Call
from milvaion_worker.runtime.records.script import SOURCES
from milvaion_worker.runtime.redis.discovery import SentinelAddress
from milvaion_worker.runtime.redis.listener import ChannelListener
from milvaion_worker.runtime.redis.locator import Locator
from milvaion_worker.runtime.redis.master import Master
from milvaion_worker.runtime.redis.topology import Mode, Topology
from milvaion_worker.transports.findings import Finding
from milvaion_worker.transports.tasks import race

_CALLER = "check"
_KEYS = ["check-1", "check-2"]
"""The worker sends several claims in one call, which a proxy in front of shards may refuse."""
_TAKE = Take(place="", job="", amount=1, period=0, lease=1000, held_since=1, priority=1)
_LIMIT_CALLS = [
    *(Call("limit", _CALLER, ("take", *_TAKE._replace(place=job, job=job))) for job in _KEYS),
    Call("limit", _CALLER, ("step_back", _KEYS[1], 1000)),
]
"""The second job finds the only place taken, so these use each command of the script."""


async def inspect(url: str, app: App) -> AsyncIterator[Finding]:
    """Raises if it cannot subscribe."""
    options = app.options
    async with aclosing(Locator(url, options)) as locator:
        try:
            topology = await locator.locate()
        except SentinelAddress as mistake:
            yield Finding("fail", "Redis", f"Cannot use {without_login(url)}: {mistake}")
            return
        channel = cancellation_channel(options.redis_key_prefix)
        await _subscribe(locator, channel)
        text = f"Subscribed to {channel} at {without_login(url)}{_describe(topology)}"
        yield Finding("ok", "Redis", text)
        if options.coordination:
            async with Master(locator.settings, topology) as master:
                findings = [await _inspect_claims(Commands(master, options))]
                if app.limits and findings[0].verdict == "ok":
                    findings.append(await _inspect_limits(locator, master, options))
            for finding in findings:
                yield finding


async def _subscribe(locator: Locator, channel: str) -> None:
    subscribed = asyncio.Event()
    listener = ChannelListener(locator, channel, on_messages=lambda _: None)
    await race(listener.session(subscribed.set), subscribed.wait())


async def _inspect_limits(locator: Locator, master: Master, options: WorkerOptions) -> Finding:
    commands = Commands(master, options)
    channel = announcement_channel(options.redis_key_prefix, options.worker_id)
    try:
        await _subscribe(locator, channel)
        await master.execute("PUBLISH", channel, _CALLER)
        try:
            replies = await commands.apply_to_records(_CALLER, _LIMIT_CALLS)
        finally:
            await master.execute("DEL", commands.prefix + _LIMIT_CALLS[0].key)
    except (ResponseError, ConfigurationError) as refusal:
        replies = [str(refusal).partition(". Correct")[0]]
    if not (refusals := [reply for reply in replies if isinstance(reply, str)]):
        return Finding("ok", "counting", "Redis can count the jobs' limits")
    needed = sorted(commands_in(SOURCES["limit"]).difference(COMMAND_NAMES))
    return Finding(
        "fail",
        "counting",
        f"Redis cannot count the jobs' limits: {reason_for(refusals[0])}. Let its user run "
        f"{', '.join(needed)}, and PUBLISH and SUBSCRIBE on {channel}.",
    )


def _describe(topology: Topology) -> str:
    match topology.mode:
        case Mode.STANDALONE:
            return ""
        case Mode.SENTINEL:
            replicas = len(topology.subscribe_at) - 1
            return f". The Sentinels name {topology.master} as master, with {replicas} replica(s)"
        case Mode.CLUSTER:
            return f". It is a Redis Cluster, in which {topology.master} holds this worker's keys"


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
        # The entry names no instance, so one that sees it neither counts it nor retires it.
        await commands.join_fleet(_CALLER.encode(), lease_ms=0)
        await _request(commands, "take")
    finally:
        await _remove_traces(commands)


async def _remove_traces(commands: Commands) -> None:
    await commands.leave_fleet(_CALLER.encode())
    await _request(commands, "forget")


async def _request(commands: Commands, verb: Verb) -> None:
    requests = [Request(key, verb) for key in _KEYS]
    while requests:
        del requests[: len(await commands.apply_to_claims(_CALLER, 0, requests))]
