"""One queue whose consumers share its messages, and a client that follows the real transport."""

import asyncio
from math import inf

from milvaion_worker.transports.interface import Identity, Stage
from tests.simulation import transport
from tests.simulation.network import Connection
from tests.simulation.transport import RECONNECT_AFTER, SESSION_TIMEOUT, Message

_TIMESTAMP_PRECISION = 2.0
_PAUSE_AFTER_FAILURE = 0.25
_IDLE = (Stage.PARKED, Stage.LIMITED)


class Broker(transport.Broker):
    def __init__(self, world):
        super().__init__(world)
        self.consumers = []

    def add(self, work, content=None, **properties):
        token = work.number if work.is_retry else ""
        key = f"{work.occurrence.id}:{int(work.dispatched_at) % 1000}:{token}"
        self.store(Message(work, key, self.world.clock.now, content or work.message, **properties))

    def dispatch(self):
        for message in self.ready():
            takers = (each for each in self.consumers if each.has_room_for(message))
            if consumer := next(takers, None):
                if self.world.scenario.is_round_robin:
                    self.consumers.remove(consumer)
                    self.consumers.append(consumer)
                message.holder = consumer
                consumer.push(message, message.was_delivered)
                message.was_delivered = True

    def requeue(self, messages):
        for message in messages:
            self.world.note("the broker takes {} back", message.work)
            message.holder = None
        self.dispatch()

    def drop(self, consumer):
        if consumer in self.consumers:
            self.consumers.remove(consumer)
        self.requeue([message for message in self.messages if message.holder is consumer])


class Delivery(transport.SimulatedDelivery):
    async def ack(self):
        self._settle(self.transport.broker.remove, self.held)

    async def requeue(self):
        self._settle(self.transport.broker.requeue, [self.held])

    async def hand_back(self):
        await self.hold({})

    async def hold(self, headers):
        client, work, content = self.transport, self.held.work, self.content_with(headers)
        is_redelivered = self.identity.is_redelivered
        # A retry's hop gets the mark that the real transport spares it, which is the harder case.
        if headers or (self.held.hop_ends_at and content.held_since):
            marks = {"is_copy": is_redelivered or self.held.is_copy}
        else:
            marks = {"is_copy": True, "is_copy_of_redelivery": is_redelivered}
        while not self.is_lost:
            if await client.try_once(lambda: client.broker.add(work, content, **marks)):
                break
            await client.wait_to_try_again()
        await self.ack()

    async def publish_retry(self, headers):
        retry, is_copy = self.next_work(headers), False
        while not await self.transport.try_once(
            lambda c=is_copy: self.store_retry(retry, is_copy=c)
        ):
            is_copy = True
            await self.transport.wait_to_try_again()

    def _settle(self, method, argument):
        client = self.transport
        if self in client.deliveries:
            client.forget(self)
            client.channel.to_server(method, argument)
            client.channel.to_server(client.broker.dispatch)
        else:
            self.lose()


class Transport(transport.Transport):
    def __init__(self, instance):
        super().__init__(instance)
        self.holds_retries = not self.world.scenario.has_hops
        self.channel = None
        self._unconfirmed = []
        self._is_open = asyncio.Event()

    @property
    def is_sending(self):
        return not all(confirmed.done() for confirmed in self._unconfirmed)

    def has_room_for(self, message):
        if message.hop_ends_at:
            return self.is_receiving
        held = sum(message.holder is self for message in self.broker.messages)
        parked = sum(delivery.stage in _IDLE for delivery in self.deliveries)
        return self.is_receiving and held - parked <= self.world.scenario.slots

    def connect(self):
        if not self.link.is_up:
            self.loop.call_at(self.link.down_until + RECONNECT_AFTER, self.connect)
            return
        self.broker.drop(self)
        self.channel = Connection(self.link, self.loop)
        self.connection.is_up = True
        self._is_open.set()
        self.broker.consumers.append(self)
        self.broker.dispatch()

    def cut(self, noticed_after):
        """If the client notices soon, the link was reset, and the broker has noticed too."""
        if (channel := self.channel) and not channel.is_broken:
            channel.is_broken = True
            is_silent = noticed_after > SESSION_TIMEOUT
            self.clock.after(SESSION_TIMEOUT if is_silent else 0.0, self._drop, channel)
            self.loop.call_later(noticed_after, self._on_lost)

    def on_session_timeout(self):
        if (channel := self.channel) and not channel.is_broken:
            channel.is_broken = True
            self._drop(channel)
            self.loop.call_soon(self.loop.call_later, 0.05, self._on_lost)

    def close(self, *, is_orderly):
        if (channel := self.channel) and not channel.is_broken:
            channel.to_server(self._drop, channel)

    def rebalance(self):
        for delivery in self.deliveries:
            if delivery.stage in (Stage.WAITING, Stage.LIMITED):
                delivery.recall()

    def note_stage(self, delivery, stage):
        delivery.stage = stage
        if stage in _IDLE:
            self.clock.after(self.link.latency, self.broker.dispatch)

    def push(self, message, is_redelivered):
        self.channel.to_client(self._on_message, self.channel, message, is_redelivered)

    def publish(self, store, *, once=False):
        return self.try_once(store) if once else self.loop.create_task(self._publish(store))

    def try_once(self, store):
        confirmed = self.loop.create_future()
        if self.connection.is_up:
            self._unconfirmed.append(confirmed)
            self.channel.to_server(self._on_publish, self.channel, store, confirmed)
        else:
            confirmed.set_result(False)
        return confirmed

    async def wait_to_try_again(self):
        await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        await self._is_open.wait()

    async def _publish(self, store):
        while not await self.try_once(store):
            await self.wait_to_try_again()
        return True

    def _on_publish(self, channel, store, confirmed):
        store()
        self.clock.at(self.link.confirms_at, channel.to_client, self._resolve, confirmed, True)

    def _resolve(self, confirmed, result):
        if not confirmed.done():
            confirmed.set_result(result)

    def _on_message(self, channel, message, is_redelivered):
        work = message.work
        sent_at = int(work.dispatched_at) if self.world.scenario.has_timestamps else inf
        identity = Identity(
            key=message.key,
            is_redelivered=is_redelivered or message.is_copy_of_redelivery,
            may_be_duplicate=is_redelivered or message.is_copy,
            has_hopped=bool(message.content.not_before),
            handed_over_at=self.instance.wall_clock() if is_redelivered else 0.0,
            key_reused_until=sent_at + _TIMESTAMP_PRECISION,
            is_later_attempt=work.is_retry,
        )
        if channel is self.channel:
            self.deliver(Delivery(self, message, identity))

    def _drop(self, channel):
        if self.channel in (channel, None):
            self.broker.drop(self)

    def _on_lost(self):
        self.clock.after(SESSION_TIMEOUT, self._drop, self.channel)
        self.channel = None
        self._is_open.clear()
        while self._unconfirmed:
            self._resolve(self._unconfirmed.pop(0), False)
        self.lose(self.deliveries)
        self.on_outage_noticed()
        self.loop.call_later(RECONNECT_AFTER, self.connect)
