"""Plays a scenario: it builds the fleet, injects the faults, and waits for all to settle."""

from contextlib import ExitStack
from unittest.mock import patch

from milvaion_worker.runtime.limits import limiter, waits
from tests.simulation import kafka, rabbitmq
from tests.simulation.checkpoint_invariants import CheckpointJudge
from tests.simulation.clock import Clock
from tests.simulation.instance import Instance
from tests.simulation.invariants import Judge
from tests.simulation.lease_store import Redis
from tests.simulation.limit_invariants import TICK, LimitJudge
from tests.simulation.network import Link
from tests.simulation.scenario import HOSTS, Kind
from tests.simulation.scheduler import Scheduler
from tests.simulation.transport import SESSION_TIMEOUT

_TIME_TO_SETTLE = 200.0
_TIME_TO_DISCARD = 20.0


class Host:
    """A machine, on which a new instance takes the place of one that has ended."""

    def __init__(self, world, name, latency, skew, confirm_delay):
        self.world = world
        self.name = name
        self.skew = skew
        self.broker_link = Link(world.clock, latency, confirm_delay)
        self.redis_link = Link(world.clock, latency)
        self.deaf_until = 0.0
        """Until then, announcements of free places are lost on their way here."""
        self.instances = []
        self.instance = None
        self._start()

    def cut_broker(self, fault):
        self.broker_link.go_down(fault.seconds)
        if self.instance:
            self.instance.transport.cut(fault.noticed_after)

    def cut_redis(self, fault):
        self.redis_link.go_down(fault.seconds)
        if self.instance:
            self.instance.redis.cut(fault.noticed_after)

    def freeze(self, seconds):
        clock, instance = self.world.clock, self.instance
        if instance and instance.loop.backlog is None:
            instance.frozen_until = clock.now + seconds
            instance.loop.freeze()
            if seconds > SESSION_TIMEOUT:
                clock.after(SESSION_TIMEOUT, instance.transport.on_session_timeout)
            clock.after(seconds, self._thaw, instance)

    def kill(self, restart_after, *, is_orderly=False):
        if self.instance:
            self.world.note("{} {}", self.instance.name, "exits" if is_orderly else "dies")
            self.instance.stop(is_orderly=is_orderly)
            self.instance = None
            self.world.clock.after(restart_after, self._start)

    def drain(self, restart_after):
        if self.instance and not self.instance.is_draining:
            self.instance.is_draining = True
            self.call(self.instance.drain, lambda: self.kill(restart_after, is_orderly=True))

    def call(self, function, *args):
        self.instance.loop.call_soon(function, *args)

    def _start(self):
        self.instance = Instance(self, f"{self.name}{len(self.instances) + 1}")
        self.instances.append(self.instance)

    def _thaw(self, instance):
        if instance is self.instance:
            self.world.note("{} thaws", instance.name)
            instance.loop.thaw()


class World:
    def __init__(self, scenario):
        model = {"rabbitmq": rabbitmq, "kafka": kafka}[scenario.broker]
        self.scenario = scenario
        self.clock = Clock()
        self.history = []
        self.judge = Judge(self)
        self.limit_judge = LimitJudge(self)
        self.checkpoint_judge = CheckpointJudge(self)
        self.redis = Redis()
        self.broker = model.Broker(self)
        self.transport_type = model.Transport
        self.scheduler = Scheduler(self)
        self.hosts = [Host(self, HOSTS[index], *host) for index, host in enumerate(scenario.hosts)]

    @property
    def instances(self):
        return [host.instance for host in self.hosts if host.instance]

    @property
    def is_settled(self):
        is_busy = any(each.attempts or each.transport.is_sending for each in self.instances)
        return not (is_busy or self.broker.messages or self.scheduler.undispatched)

    def note(self, *event):
        """Takes a format and its values, which are put together only for a history that is read."""
        self.history.append((self.clock.now, event))

    def play(self):
        for fault in self.scenario.faults:
            self.clock.at(fault.at, self._inject, fault)
        with ExitStack() as exits:
            exits.callback(self._close)
            if self.scenario.keeps_few:
                exits.enter_context(patch.multiple(waits, FRONT=0))
                exits.enter_context(patch.multiple(limiter, FEWEST_KEPT=1, MOST_KEPT=2))
            while not self.is_settled and self.clock.now < _TIME_TO_SETTLE:
                self.clock.run_until(self.clock.now + TICK)
                self.limit_judge.on_tick()
                if self.judge.violation:
                    return
            self.judge.on_end()
            self.limit_judge.on_end()
            if self.scenario.has_checkpoints:
                self.clock.run_until(self.clock.now + _TIME_TO_DISCARD)
                self.checkpoint_judge.on_end()

    def _close(self):
        for host in self.hosts:
            for instance in host.instances:
                instance.loop.close()

    def _inject(self, fault):
        if fault.kind is Kind.CANCEL:
            occurrence = self.scheduler.occurrences[fault.target]
            self.note("{} {}", occurrence.id, fault.kind)
            self.judge.on_cancel_published(occurrence.id)
            for instance in self.instances:
                instance.redis.publish_cancel(occurrence.id)
        elif fault.kind is Kind.REDIS_LOSS:
            self.note("{} for {} s", fault.kind, fault.seconds)
            self.redis.wipe(
                self.clock.now, {each for each in self.instances if not each.redis.is_away}
            )
            for host in self.hosts:
                host.cut_redis(fault._replace(noticed_after=0.0))
        else:
            host = self.hosts[fault.target]
            self.note("{} {} for {} s", host.name, fault.kind, fault.seconds)
            self._hit(host, fault)

    def _hit(self, host, fault):
        match fault.kind:
            case Kind.BROKER_LINK:
                host.cut_broker(fault)
            case Kind.REDIS_LINK:
                host.cut_redis(fault)
            case Kind.BOTH_LINKS:
                host.cut_broker(fault)
                host.cut_redis(fault)
            case Kind.SLOW_BROKER:
                host.broker_link.slow_down(fault.seconds)
            case Kind.SLOW_REDIS:
                host.redis_link.slow_down(fault.seconds)
            case Kind.FREEZE:
                host.freeze(fault.seconds)
            case Kind.KILL:
                host.kill(fault.seconds)
            case Kind.DRAIN:
                host.drain(fault.seconds)
            case Kind.NO_ANNOUNCEMENTS:
                host.deaf_until = max(host.deaf_until, self.clock.now + fault.seconds)
            case Kind.NEW_CONNECTION if host.instance:
                host.call(host.instance.redis.replace_connection)
            case Kind.REBALANCE if host.instance:
                host.call(host.instance.transport.rebalance)
