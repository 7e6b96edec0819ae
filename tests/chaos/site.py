"""The servers, links, scheduler and workers of one run, all private and on loopback."""

import contextlib
import io

from tests.chaos.app import make_app
from tests.chaos.brokers import BROKERS
from tests.chaos.fleet import FAR, Fleet
from tests.chaos.journal import Journal
from tests.chaos.scheduler import ChaosScheduler
from tests.support.processes import Sandbox
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import Waiter
from tests.support.workers import Workers


class Site:
    def __init__(self, cleanup, broker_name, *, acks_early):
        """`cleanup` is an `ExitStack`, which takes it all down again."""

        def own(thing):
            return cleanup.enter_context(contextlib.closing(thing))

        # What the test harness prints for pytest to capture would bury the report.
        cleanup.enter_context(contextlib.redirect_stdout(io.StringIO()))
        sandbox, waiter = own(Sandbox()), Waiter()
        self._acks_early = acks_early
        self.journal = Journal(sandbox.new_directory("journal") / "runs.jsonl")
        self.broker = BROKERS[broker_name](sandbox, waiter)
        self.broker_server, self.redis_server = self.broker.server, RedisServer(sandbox)
        self.broker_server.start()
        self.redis_server.start()
        self.broker_link = own(self.broker.open_link())
        self.redis_link = own(Proxy(self.redis_server.port))
        self.scheduler = own(ChaosScheduler(self.broker, self.redis_server, waiter))
        self._workers = own(Workers(sandbox, self.scheduler, waiter))
        self.fleet = Fleet(self._start_worker, waiter)

    def _start_worker(self, name, **options):
        if name == FAR:
            options |= self.broker.options_through(self.broker_link)
            options["redis_url"] = self.redis_server.url(port=self.redis_link.port)
        app = make_app(self.journal, name, acks_early=self._acks_early)
        # Freed memory that glibc keeps for each of librdkafka's threads would look like a leak.
        env = {"MALLOC_ARENA_MAX": "1"}
        return self._workers.start_app(app, wait=False, env=env, **options)
