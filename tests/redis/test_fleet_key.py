"""What a renewal does to the set of instances."""

import asyncio

from milvaion_worker import WorkerOptions
from milvaion_worker.runtime.claims.commands import Commands
from milvaion_worker.runtime.redis.locator import Locator
from milvaion_worker.runtime.redis.master import Master
from tests.support.redis_server import PASSWORD
from tests.support.scheduler import KEY_PREFIX

FIRST_COMMANDS = "del evalsha hmget hset pexpire pttl script|load time zadd zrange zremrangebyscore"
"""An operator who has allowed only these must not have to allow more."""


def test_a_lapsed_entry_is_kept_for_two_minutes_with_no_further_permission(scheduler):
    redis, key = scheduler.redis, f"{KEY_PREFIX}python:{scheduler.worker_id}:fleet"
    allowed = [f"+{command}" for command in FIRST_COMMANDS.split()]
    redis.execute_command("ACL SETUSER", "few", "on", f">{PASSWORD}", "~*", "+info", *allowed)
    url = scheduler.redis_server.url(user="few")
    now, _ = redis.time()
    redis.zadd(key, {"forgotten": (now - 121) * 1000, "lapsed": (now - 60) * 1000})

    async def join():
        options = WorkerOptions(worker_id=scheduler.worker_id)
        locator = Locator(url, options)
        async with Master(locator.settings, await locator.locate()) as master:
            await locator.aclose()
            return await Commands(master, options).join_fleet(b"own", lease_ms=15_000)

    snapshot = asyncio.run(join())

    assert (b"own" in snapshot.deadlines, snapshot.deadlines[b"lapsed"]) == (False, now - 60)
    assert dict(redis.zrange(key, 0, -1, withscores=True)) == {
        b"lapsed": (now - 60) * 1000,
        b"own": round(snapshot.now * 1000) + 15_000,
    }
    assert 120 < redis.ttl(key) <= 135
