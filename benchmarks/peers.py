"""The other workers, each with its fastest settings that still do the stated reporting."""

from dataclasses import dataclass

import dramatiq
import pika
import rq
from celery.signals import before_task_publish
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from benchmarks.apps.with_celery import make_app
from benchmarks.apps.work import work
from benchmarks.contender import Contender


@dataclass(kw_only=True)
class Celery(Contender):
    reports: bool = True
    flags: tuple[str, ...] = ()

    def start(self):
        url = self.site.rabbitmq.url()
        self._app = make_app(url, self.launch.name, reports=self.reports)
        quiet = [
            "--without-gossip",
            "--without-mingle",
            "--without-heartbeat",
            "--loglevel=WARNING",
        ]
        arguments = ["worker", f"--concurrency={self.slots}", *quiet, *self.flags]
        variables = {"BENCH_REPORTS": self.reports, "C_FORCE_ROOT": 1}
        self.launch.start(["-m", "benchmarks.apps.with_celery", *arguments], variables)

    def send(self, kind):
        def note(**_):
            self.note_sending()

        before_task_publish.connect(note)
        self._app.send_task("work", [kind])
        before_task_publish.disconnect(note)


@dataclass(kw_only=True)
class RQ(Contender):
    def start(self):
        self._queue = rq.Queue(self.launch.name, connection=self.site.redis.client())
        variables = {"BENCH_SLOTS": self.slots, **self.app_variables}
        self.launch.start(["-m", "benchmarks.apps.with_rq"], variables)

    def send(self, kind):
        job = self._queue.create_job(work, args=(kind,), timeout=3600)
        self.note_sending()
        self._queue.enqueue_job(job)


@dataclass(kw_only=True)
class Dramatiq(Contender):
    def start(self):
        # The worker says that it is ready before it has declared its queue.
        broker = RabbitmqBroker(url=self.site.rabbitmq.url())
        broker.declare_queue(self.launch.name, ensure=True)
        broker.close()
        shape = ["--processes=2", f"--threads={self.slots // 2}"]
        arguments = ["-m", "dramatiq", "benchmarks.apps.with_dramatiq", *shape]
        self.launch.start(arguments, {"dramatiq_queue_prefetch": 100})

    def send(self, kind):
        queue = self.launch.name
        body = dramatiq.Message(queue, "work", (kind,), {}, {}).encode()
        self.note_sending()
        self.site.channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2))
