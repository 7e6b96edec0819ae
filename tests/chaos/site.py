"""The servers, links, scheduler and workers of one run, all private and on loopback."""

import contextlib
import io

from tests.chaos.app import make_app
from tests.chaos.fleet import FAR, Fleet
from tests.chaos.journal import Journal
from tests.chaos.scheduler import ChaosScheduler
from tests.support.processes import Sandbox
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import Waiter
from tests.support.workers import Workers


class Site:
    def __init__(self, cleanup, make_broker, make_redis=RedisServer, *, acks_early=False):
        """`cleanup` is an `ExitStack`, which takes it all down again."""
        self._cleanup = cleanup
        self._acks_early = acks_early
        # What the test harness prints for pytest to capture would bury the report.
        cleanup.enter_context(contextlib.redirect_stdout(io.StringIO()))
        self.sandbox, self.waiter = sandbox, waiter = self._own(Sandbox()), Waiter()
        self.journal = Journal(sandbox.new_directory("journal"))
        self.broker, self.redis = make_broker(sandbox, waiter), make_redis(sandbox)
        self.broker.start()
        self.redis.start()
        self.scheduler = self._own(ChaosScheduler(self.broker, self.redis, self.journal, waiter))
        self.workers = self._own(Workers(sandbox, self.scheduler, waiter))
        self.fleet = Fleet(self._start_worker, waiter)

    def _own(self, thing):
        return self._cleanup.enter_context(contextlib.closing(thing))

    def _start_worker(self, name, **options):
        app = make_app(self.journal, name, acks_early=self._acks_early)
        # glibc keeps each thread's peak after a backlog, which in minutes would look like a leak.
        env = {"MALLOC_ARENA_MAX": "1"}
        return self.workers.start_app(app, wait=False, env=env, **options)


class ProxiedSite(Site):
    """One broker and one Redis, which the far worker reaches through proxies."""

    def __init__(self, cleanup, make_broker, *, acks_early):
        super().__init__(cleanup, make_broker, acks_early=acks_early)
        self.broker_link = self._own(self.broker.open_link())
        self.redis_link = self._own(Proxy(self.redis.port))

    def _start_worker(self, name, **options):
        if name == FAR:
            options |= self.broker.options_through(self.broker_link)
            options["redis_url"] = self.redis.url(port=self.redis_link.port)
        return super()._start_worker(name, **options)
