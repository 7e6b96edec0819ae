"""Redis, as workers use it: claims, other records, saved cancels, and the two channels."""

from dataclasses import dataclass
from functools import partial

from milvaion_worker.runtime.records.memory import MemoryRecords
from tests.simulation.clock import EPOCH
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
        self.shared = MemoryRecords()
        self.wiped_at = -1.0
        self.witnesses = set()
        """The instances whose connections the last loss of the data broke."""
        self.granted_until = {}
        self.refusals = set()

    def wipe(self, now, witnesses):
        self.records, self.cancels, self.shared = {}, [], MemoryRecords()
        self.wiped_at, self.witnesses = now, witnesses


class RedisClient:
    """An instance's `LeaseStore` and its listeners, over one modelled connection."""

    def __init__(self, instance):
        self.connection = None
        self.connected_at = 0.0
        self._instance = instance
        self._world = instance.world
        self._loop = instance.loop
        self._link = instance.host.redis_link
        self._claims = instance.claims
        self._records = instance.records
        self._claims.on_work = self._records.on_work = partial(
            self._loop.call_soon, self._send_batch
        )
        self._is_first_connection = True
        self._is_waiting = False

    @property
    def is_away(self):
        return not self.connection or self.connection.is_broken

    def connect(self):
        if not self._world.scenario.has_redis:
            return
        if not self._link.is_up:
            self._give_up()
            self._loop.call_at(self._link.down_until + _RECONNECT_AFTER, self.connect)
            return
        self.connection = Connection(self._link, self._loop)
        self.connected_at = self._loop.time()
        self._is_waiting = False
        self._resume()
        self._hear(self._world.redis.cancels[:], True)
        self._claims.restore_cancels(self._world.redis.cancels, among=self._claims.cancelled)
        self._loop.call_later(_TIME_TO_SAVE, self._read_saved_cancels, self.connection)

    def cut(self, noticed_after):
        if self.connection and not self.connection.is_broken:
            self.connection.is_broken = True
            self._loop.call_later(min(noticed_after, ANSWER_TIMEOUT), self._on_lost)

    def replace_connection(self):
        """As when Sentinel names a new master. Each request without an answer is sent again."""
        if not self.is_away:
            self.connection.is_broken = True
            self.connect()
            self._send_batch()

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

    def _resume(self):
        limiter = self._instance.limiter
        if not self._is_first_connection:
            limiter.close()
        self._is_first_connection = False
        self._claims.is_available = self._records.is_available = True
        self._instance.attempts.renew_claims()
        limiter.open()
        limiter.wake_all()

    def _give_up(self):
        self._is_first_connection = False
        self._instance.limiter.close()
        self._claims.fail_all()
        self._records.fail_all()

    def _on_lost(self):
        self._give_up()
        self._loop.call_later(_RECONNECT_AFTER, self.connect)

    def _send_batch(self):
        """The records and the claims take turns, each with a round trip of its own."""
        if self._claims.is_available and not self._is_waiting:
            if calls := [request.call for request in self._records.requests]:
                self._is_waiting = True
                self.connection.to_server(self._serve_records, calls)
            else:
                self._send_claims()

    def _send_claims(self):
        batch = self._claims.requests[:], list(self._claims.unsaved_cancels)
        self._is_waiting = any(batch)
        if self._is_waiting:
            self.connection.to_server(self._serve_claims, *batch)

    def _serve_records(self, calls):
        world, replies = self._world, []
        now = int(1000 * (EPOCH + world.clock.now))
        for call in calls:
            before = self._checkpoint_in(call)
            reply = world.redis.shared.apply(call, now, partial(self._announce, call.name))
            replies.append(reply)
            world.checkpoint_judge.on_change(self._instance, before, self._checkpoint_in(call))
            world.note(
                "{} calls {:.4}{}: {}", self._instance.name, call.name, call.arguments[:3], reply
            )
        self._reply(self._on_record_replies, replies)

    def _checkpoint_in(self, call):
        return getattr(self._world.redis.shared.records.get(call.key), "value", "")

    def _announce(self, record):
        for other in self._world.instances:
            is_deaf = other.redis.is_away or self._world.clock.now < other.host.deaf_until
            if other is not self._instance and not is_deaf:
                other.redis.connection.to_client(other.limiter.wake, record)

    def _serve_claims(self, requests, cancels):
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
        self._reply(self._on_claim_replies, replies, cancels)

    def _reply(self, callback, *args):
        def receive():
            if self._claims.is_available and connection is self.connection:
                callback(*args)

        connection = self.connection
        is_slow = self._world.clock.now < self._link.slow_until
        connection.to_client(receive, delay=SLOW_ANSWER if is_slow else 0.0)

    def _on_record_replies(self, replies):
        self._records.answer(replies)
        self._send_claims()
        self._send_batch()

    def _on_claim_replies(self, replies, cancels):
        self._is_waiting = False
        for occurrence_id in cancels:
            self._claims.unsaved_cancels.discard(occurrence_id)
        self._claims.answer(replies)
        self._world.judge.on_answers(self._instance)
        self._send_batch()
