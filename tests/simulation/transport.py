"""What the two modelled brokers and their clients have in common."""

from dataclasses import dataclass
from types import SimpleNamespace

from msgspec.json import decode

from milvaion_worker.protocol.incoming import HEADERS_OF_ONE_ATTEMPT, JobMessage
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.outgoing import Stream
from milvaion_worker.transports.interface import Delivery
from tests.simulation.clock import EPOCH
from tests.simulation.scheduler import content_of

SESSION_TIMEOUT = 4.0
"""A broker takes its messages back from a client that is silent for this long."""
RECONNECT_AFTER = 0.3
_HOP = 1.0


@dataclass(eq=False)
class Message:
    work: object
    key: str
    written_at: float
    content: JobMessage
    """The work's message, with the headers of each `hold` since."""
    is_copy: bool = False
    is_copy_of_redelivery: bool = False
    is_moved: bool = False
    was_delivered: bool = False
    holder: object = None
    hop_ends_at: float = 0.0
    """If it is set, the message is delivered only to be sent on."""


class Broker:
    def __init__(self, world):
        self.world = world
        self.messages = []

    def store(self, message):
        now, not_before = self.world.clock.now, message.content.not_before or 0
        if self.world.scenario.has_hops and (time_left := not_before - EPOCH - now) > 0:
            message.hop_ends_at = now + min(time_left, _HOP)
            self.world.clock.at(message.hop_ends_at, self.dispatch)
        self.messages.append(message)
        self.dispatch()

    def ready(self):
        now = self.world.clock.now
        return (each for each in self.messages if not each.holder and each.hop_ends_at <= now)

    def remove(self, message):
        self.messages.remove(message)
        self.world.note("{} is acknowledged", message.work)
        if not any(other.work is message.work for other in self.messages):
            self.world.judge.on_last_ack(message.work)

    def is_with(self, work, transport):
        return any(each.work is work and each.holder is transport for each in self.messages)


class SimulatedDelivery(Delivery):
    def __init__(self, transport, held, identity):
        super().__init__(held.content, held.content.job.id.encode(), held.content.headers)
        self.transport = transport
        self.held = held
        self.identity = identity
        self.stage = None

    def content_with(self, headers):
        if not headers:
            return self.message
        self.transport.world.note("{} is held with {}", self.held.work, headers)
        message = self.message
        return content_of(message.occurrence_id, message.job, message.headers | headers)

    def lose(self):
        self.transport.world.checkpoint_judge.on_loss(self.transport.instance, self.held.work)
        super().lose()

    def next_work(self, headers):
        work, inherited = self.held.work, self.message.headers.items()
        kept = {name: value for name, value in inherited if name not in HEADERS_OF_ONE_ATTEMPT}
        scheduler = self.transport.world.scheduler
        retry = scheduler.new_work(work.occurrence, work.dispatched_at, kept | headers)
        self.transport.world.limit_judge.on_retry(self.transport.instance, work, retry)
        return retry

    def store_retry(self, retry, **properties):
        world = self.transport.world
        world.note("{} is retried as {}", self.held.work, retry)
        self.held.work.retried_at = world.clock.now
        world.broker.add(retry, **properties)


class Transport:
    max_message_bytes = 1_000_000
    is_scheduler_remote = True

    def __init__(self, instance):
        self.connection = SimpleNamespace(is_up=False)
        self.instance = instance
        self.world = instance.world
        self.clock = instance.world.clock
        self.broker = instance.world.broker
        self.loop = instance.loop
        self.link = instance.host.broker_link
        self.is_receiving = True
        self.deliveries = []
        """Those that are neither settled nor known to be lost."""

    def note_stage(self, delivery, stage):
        delivery.stage = stage

    def request_turn(self, delivery):
        return None

    def send(self, message):
        fields, scheduler = decode(message.body), self.world.scheduler
        if message.stream is Stream.DEAD_LETTER:
            work = scheduler.works[fields["id"]]
            self.world.judge.on_dead_letter(self.instance, work)
            return self.publish(lambda: setattr(work, "has_dead_letter", True))
        work, status = scheduler.works[fields["jobId"]], Status(fields["status"])
        is_expiry = status is Status.CANCELLED and bool(fields["exception"])
        self.world.limit_judge.on_send(self.instance, work, status)
        report = self.world.judge.on_send(self.instance, work, status, is_expiry=is_expiry)
        return self.publish(lambda: scheduler.on_status(report), once=message.perishable)

    def deliver(self, delivery):
        self.world.note("{} receives {}", self.instance.name, delivery.held.work)
        delivery.held.work.key = delivery.identity.key
        delivery.held.work.receivers.add(self.instance.name)
        self.deliveries.append(delivery)
        if delivery.held.hop_ends_at:
            delivery.recall()
        self.instance.attempts.receive(delivery)

    def forget(self, delivery):
        if delivery in self.deliveries:
            self.deliveries.remove(delivery)

    def lose(self, deliveries):
        for delivery in list(deliveries):
            self.world.note("{} learns that it has lost {}", self.instance.name, delivery.held.work)
            self.deliveries.remove(delivery)
            delivery.lose()

    def on_outage_noticed(self):
        self.connection.is_up = False
        self.instance.claims.record_recent_acks()
