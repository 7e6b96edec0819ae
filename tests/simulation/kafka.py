"""Partitions that a consumer group shares out, and a client that follows the real transport."""

from collections import deque

from milvaion_worker.transports.interface import Identity
from tests.simulation import transport
from tests.simulation.clock import EPOCH
from tests.simulation.transport import RECONNECT_AFTER, SESSION_TIMEOUT, Message

_PARTITIONS = 2
_CLOCK_SKEW = 5.0
_COMMIT_AFTER = 0.1
_TIME_TO_COMMIT = 1.0
_TIME_TO_REJOIN = 0.3


def _partition_of(message):
    return int(message.work.occurrence.id.removeprefix("job")) // 3 % _PARTITIONS


class Broker(transport.Broker):
    """An offset is committed for each record, as the real commit metadata allows."""

    def __init__(self, world):
        super().__init__(world)
        self.members = []
        self.owners = [None] * _PARTITIONS
        self._revoking = set()
        self._offsets = 0

    def add(self, work, key=None, content=None, *, is_moved=False):
        self._offsets += 1
        own_key = f"{work.occurrence.id}:{self._offsets}"
        now, content = self.world.clock.now, content or work.message
        self.store(
            Message(work, key or own_key, now, content, is_copy=bool(key), is_moved=is_moved)
        )

    def dispatch(self):
        for message in self.ready():
            owner = self.owners[_partition_of(message)]
            if owner and owner.is_receiving:
                message.holder = owner
                owner.to_client(owner.on_record, message, owner.assignments[_partition_of(message)])

    def rebalance(self):
        """A member that is still in the group commits and gives a partition up before it moves."""
        for partition, owner in enumerate(self.owners):
            wanted = self.members[partition % len(self.members)] if self.members else None
            if owner is wanted or partition in self._revoking:
                continue
            if owner:
                self._revoking.add(partition)
                owner.to_client(owner.on_revoked, partition)
            else:
                self.owners[partition] = wanted
                wanted.assign(partition)
        self.dispatch()

    def release(self, member, partitions):
        for partition in partitions:
            if self.owners[partition] is member:
                self._revoking.discard(partition)
                self.owners[partition] = None
        for message in self.messages:
            if message.holder is member and _partition_of(message) in partitions:
                self.world.note("the broker takes {} back", message.work)
                message.holder = None
        self.rebalance()

    def expel(self, member):
        if member in self.members:
            self.members.remove(member)
            self.release(member, range(_PARTITIONS))

    def commit(self, member, message):
        if message.holder is member and message in self.messages:
            self.remove(message)


class Assignment:
    def __init__(self, partition, assigned_at):
        self.partition = partition
        self.assigned_at = assigned_at
        self.is_revoked = False
        self.uncommitted = []


class Delivery(transport.SimulatedDelivery):
    assignment = None

    async def ack(self):
        client = self.transport
        client.forget(self)
        self.assignment.uncommitted.append(self.held)
        if self.assignment.is_revoked:
            self.lose()
        client.loop.call_later(_COMMIT_AFTER, client.commit, self.assignment)
        client.loop.call_later(_TIME_TO_COMMIT, self._check_commit)

    async def requeue(self):
        await self._replace_with(self.message, is_moved=bool(self.held.hop_ends_at))

    async def hand_back(self):
        if self.held.hop_ends_at:
            await self.requeue()
        self.transport.forget(self)

    async def hold(self, headers):
        await self._replace_with(self.content_with(headers), is_moved=True)

    async def publish_retry(self, headers):
        retry = self.next_work(headers)
        await self.transport.publish(lambda: self.store_retry(retry))

    async def _replace_with(self, content, *, is_moved):
        if not self.assignment.is_revoked:
            add, held = self.transport.broker.add, self.held
            await self.transport.publish(
                lambda: add(held.work, held.key, content, is_moved=is_moved)
            )
            await self.ack()

    def _check_commit(self):
        if self.held in self.assignment.uncommitted:
            self.transport.instance.claims.record_recent_acks()


class Transport(transport.Transport):
    """The client library sends again by itself, in order, whatever an outage has held up."""

    holds_retries = False

    def __init__(self, instance):
        super().__init__(instance)
        self.assignments = {}
        self._requests = deque()
        self._replies = deque()
        self._purged = set()
        self._is_closed = False

    @property
    def is_sending(self):
        return bool(self._requests)

    def connect(self):
        self.connection.is_up = self.link.is_up
        self._to_server(self._join)
        if not self.link.is_up:
            self._reconnect()

    def cut(self, noticed_after):
        self.loop.call_later(noticed_after, self._on_silence)
        self.clock.after(SESSION_TIMEOUT, self._check_session, self.clock.now)

    def on_session_timeout(self):
        if self in self.broker.members:
            self.broker.expel(self)
            self.loop.call_soon(self.loop.call_later, _TIME_TO_REJOIN, self._on_expelled)

    def close(self, *, is_orderly):
        if is_orderly and self.link.is_up:
            for assignment in self.assignments.values():
                self.commit(assignment)
            self._to_server(self.broker.expel, self)
        self.clock.after(self.link.latency * 2, setattr, self, "_is_closed", True)
        self.clock.after(SESSION_TIMEOUT, self.broker.expel, self)

    def rebalance(self):
        if self in (members := self.broker.members):
            members.append(members.pop(0))
            self.broker.rebalance()

    def assign(self, partition):
        self.assignments[partition] = Assignment(partition, self.instance.wall_clock())

    def on_revoked(self, partition):
        self.commit(self.assignments[partition])
        self._revoke(self.assignments[partition])
        self._to_server(self.broker.release, self, [partition])

    def on_record(self, message, assignment):
        if assignment.is_revoked or not self.is_receiving:
            return
        was_inherited = EPOCH + message.written_at < assignment.assigned_at + _CLOCK_SKEW
        has_hopped = message.is_copy and message.is_moved
        was_interrupted = message.is_copy and not has_hopped
        identity = Identity(
            key=message.key,
            is_redelivered=was_interrupted,
            may_be_duplicate=was_interrupted or was_inherited,
            has_hopped=has_hopped,
            handed_over_at=assignment.assigned_at,
        )
        delivery = Delivery(self, message, identity)
        delivery.assignment = assignment
        self.deliver(delivery)

    def commit(self, assignment):
        if not assignment.is_revoked:
            for message in assignment.uncommitted:
                self._to_server(self._on_commit, assignment, message)

    def publish(self, store, *, once=False):
        confirmed = self.loop.create_future()
        if once and not self.connection.is_up:
            confirmed.set_result(False)
        else:
            self._to_server(self._on_publish, store, confirmed)
            confirmed.add_done_callback(self._purge)
        return confirmed

    def to_client(self, callback, *args):
        self._transmit(self._replies, self.loop.call_soon, (callback, *args))

    def _to_server(self, callback, *args):
        self._transmit(self._requests, callback, args)

    def _transmit(self, queue, callback, args):
        queue.append((callback, args))
        self.clock.after(self.link.latency, self._arrive, queue)

    def _arrive(self, queue):
        if not self.link.is_up:
            self.clock.at(self.link.down_until, self._arrive, queue)
        elif queue is self._requests and self.instance.frozen_until > self.clock.now + 0.05:
            self.clock.at(self.instance.frozen_until, self._arrive, queue)
        elif not self._is_closed:
            callback, args = queue.popleft()
            callback(*args)

    def _purge(self, confirmed):
        if confirmed.cancelled() and not self.link.is_up:
            self._purged.add(confirmed)

    def _on_publish(self, store, confirmed):
        if confirmed not in self._purged:
            store()
        self.clock.at(self.link.confirms_at, self.to_client, self._confirm, confirmed)

    def _confirm(self, confirmed):
        if not confirmed.done():
            confirmed.set_result(True)

    def _on_commit(self, assignment, message):
        if message.holder is self and message in assignment.uncommitted:
            self.broker.commit(self, message)
            assignment.uncommitted.remove(message)

    def _join(self):
        if self not in self.broker.members and self.is_receiving:
            self.broker.members.append(self)
            self.broker.rebalance()

    def _check_session(self, silent_since):
        if self.link.down_until > silent_since + SESSION_TIMEOUT and self in self.broker.members:
            self.broker.expel(self)
            self.loop.call_later(_TIME_TO_REJOIN, self._on_expelled)

    def _on_expelled(self):
        for assignment in self.assignments.values():
            self._revoke(assignment)
        self._to_server(self._join)

    def _revoke(self, assignment):
        assignment.is_revoked = True
        self.lose(each for each in self.deliveries if each.assignment is assignment)

    def _on_silence(self):
        if not self.link.is_up and self.connection.is_up:
            self.on_outage_noticed()
            self._reconnect()

    def _reconnect(self):
        if self.link.is_up:
            self.connection.is_up = True
        else:
            self.loop.call_at(self.link.down_until + RECONNECT_AFTER, self._reconnect)
