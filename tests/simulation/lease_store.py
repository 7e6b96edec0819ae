"""Redis, as workers use it: claim records, saved cancels and the channel for cancels."""

from dataclasses import dataclass

from tests.simulation.network import Connection

ANSWER_TIMEOUT = 2.0
SLOW_ANSWER = 1.8
READ_INTERVAL = 5.0
_TIME_TO_SAVE = 1.0
_RECONNECT_AFTER = 0.3


@dataclass
class Record:
    owner: str
    until: float = 0.0
    crashes: int = 0
    risk: int = 0


def apply(records, key, verb, risk, caller, lease, now):
    """What claim_records.lua does, but for expiry, which takes longer than any history."""
    found = records.get(key, Record(""))
    if found.owner == "done" and verb != "reclaim":
        return ["done", 0, 0, 0]
    is_anothers = found.owner not in ("", "done", caller)
    is_released = key in records and not found.owner
    taken = ["taken", round((found.until - now) * 1000), 0, 0]
    if verb == "overrule" or (verb in ("finish", "finish_briefly") and not is_anothers):
        records[key] = Record("done")
    elif is_anothers and found.until > now:
        return taken
    elif verb == "check":
        return ["free", 0, 0, 0]
    elif verb in ("take", "renew", "reclaim"):
        blame = found.risk if verb == "take" and is_anothers else 0
        crashes = found.crashes + bool(blame)
        records[key] = Record(caller, now + lease, crashes, risk)
        had_owner = is_anothers or is_released
        state = "lapsed" if had_owner else "ours" if found.owner == caller else "new"
        return [state, 0, crashes, blame]
    elif not is_anothers:
        records.pop(key, None)
        if verb == "release_started" or (verb == "release" and (found.crashes or is_released)):
            records[key] = Record("", now + lease, found.crashes)
    return taken if is_anothers else ["ours", 0, 0, 0]


class Redis:
    def __init__(self):
        self.records = {}
        self.cancels = []
        self.wiped_at = -1.0
        self.granted_until = {}
        self.refusals = set()

    def wipe(self, now):
        self.records, self.cancels, self.wiped_at = {}, [], now


class RedisClient:
    """An instance's `LeaseStore` and `CancellationListener`, over one modelled connection."""

    def __init__(self, instance):
        self.connection = None
        self.connected_at = 0.0
        self._instance = instance
        self._world = instance.world
        self._loop = instance.loop
        self._link = instance.host.redis_link
        self._claims = instance.claims
        self._claims.on_work = lambda: self._loop.call_soon(self._send_batch)
        self._is_waiting = False

    @property
    def is_idle(self):
        return not (self._claims.requests or any(self._claims.unsaved_cancels))

    @property
    def is_away(self):
        return not self.connection or self.connection.is_broken

    def connect(self):
        if not self._world.scenario.has_redis:
            return
        if not self._link.is_up:
            self._loop.call_at(self._link.down_until + _RECONNECT_AFTER, self.connect)
            return
        self.connection = Connection(self._link, self._loop)
        self.connected_at = self._loop.time()
        self._is_waiting = False
        self._instance.on_redis_connected()
        self._hear(self._world.redis.cancels[:], True)
        self._claims.restore_cancels(self._world.redis.cancels)
        self._loop.call_later(_TIME_TO_SAVE, self._read_saved_cancels, self.connection)

    def cut(self, noticed_after):
        if self.connection and not self.connection.is_broken:
            self.connection.is_broken = True
            self._loop.call_later(min(noticed_after, ANSWER_TIMEOUT), self._on_lost)

    def publish_cancel(self, occurrence_id):
        if self.connection:
            self.connection.to_client(self._hear, [occurrence_id])

    def _read_saved_cancels(self, connection):
        if not connection.is_broken:
            connection.to_client(self._hear, self._world.redis.cancels[:], True)
            self._loop.call_later(READ_INTERVAL, self._read_saved_cancels, connection)

    def _hear(self, occurrence_ids, is_saved=False):
        for occurrence_id in occurrence_ids:
            self._world.judge.on_cancel_heard(self._instance, occurrence_id)
            self._instance.attempts.cancel(occurrence_id, is_saved=is_saved)

    def _on_lost(self):
        self._claims.fail_all()
        self._loop.call_later(_RECONNECT_AFTER, self.connect)

    def _send_batch(self):
        if self._claims.is_available and not (self._is_waiting or self.is_idle):
            self._is_waiting = True
            batch = self._claims.requests[:], list(self._claims.unsaved_cancels)
            self.connection.to_server(self._serve, *batch)

    def _serve(self, requests, cancels):
        world, name = self._world, self._instance.name
        now, lease = world.clock.now, world.scenario.claim_timeout
        world.redis.cancels += [each for each in cancels if each not in world.redis.cancels]
        replies = []
        for key, verb, risk, _ in requests:
            replies.append(apply(world.redis.records, key, verb, int(risk), name, lease, now))
            if verb in ("take", "renew", "reclaim") and replies[-1][0] in ("ours", "new", "lapsed"):
                world.redis.granted_until[name, key] = now + lease
                if replies[-1][0] != "ours":
                    world.judge.on_new_claim(self._instance, key)
            elif replies[-1][0] == "taken":
                world.redis.refusals.add((name, key))
            world.note("{} asks Redis to {} {}: {}", name, verb, key, replies[-1][0])
        delay = SLOW_ANSWER if now < self._link.slow_until else 0.0
        self.connection.to_client(self._on_replies, replies, cancels, delay=delay)

    def _on_replies(self, replies, cancels):
        if self._claims.is_available:
            self._is_waiting = False
            for occurrence_id in cancels:
                self._claims.unsaved_cancels.discard(occurrence_id)
            self._claims.answer(replies)
            self._world.judge.on_answers(self._instance)
            self._send_batch()
