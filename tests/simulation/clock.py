"""Virtual time, and event loops that run on it and can be frozen or killed."""

import asyncio
import heapq
import itertools
from collections import deque

EPOCH = 1_800_000_000


class Timer:
    __slots__ = ("_when", "args", "callback", "loop")

    def __init__(self, when, callback, args, loop):
        self._when, self.callback, self.args, self.loop = when, callback, args, loop

    def when(self):
        return self._when

    def cancel(self):
        self.callback = None


class Clock:
    def __init__(self):
        self.now = 0.0
        self.ready = deque()
        self._timers = []
        self._order = itertools.count()

    def at(self, when, callback, *args, loop=None):
        timer = Timer(when, callback, args, loop)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def after(self, delay, callback, *args):
        return self.at(self.now + delay, callback, *args)

    def run_until(self, end):
        ready, timers = self.ready, self._timers
        try:
            while ready or (timers and timers[0][0] <= end):
                timer = ready.popleft() if ready else heapq.heappop(timers)[2]
                self.now = max(self.now, timer._when)
                loop = timer.loop
                if loop and loop.backlog is not None:
                    loop.backlog.append(timer)
                elif timer.callback:
                    asyncio._set_running_loop(loop)
                    timer.callback(*timer.args)
        finally:
            asyncio._set_running_loop(None)
        self.now = end


class Loop(asyncio.AbstractEventLoop):
    """As much of an event loop as futures, tasks and timers need."""

    def __init__(self, clock):
        self.backlog = None
        """While the loop stands still, the callbacks that have come due."""
        self.errors = []
        self._clock = clock
        self._coroutines = []

    def freeze(self):
        self.backlog = self.backlog or []

    def thaw(self):
        self._clock.ready += self.backlog
        self.backlog = None

    def close(self):
        self.freeze()
        self.errors = []  # Its tasks complain of being unfinished.
        for coroutine in self._coroutines:
            coroutine.close()

    def time(self):
        return self._clock.now

    def call_soon(self, callback, *args, context=None):
        timer = Timer(0.0, callback, args, self)
        self._clock.ready.append(timer)
        return timer

    def call_at(self, when, callback, *args, context=None):
        return self._clock.at(when, callback, *args, loop=self)

    def call_later(self, delay, callback, *args, context=None):
        return self._clock.at(self._clock.now + delay, callback, *args, loop=self)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, name=None):
        self._coroutines.append(coroutine)
        return asyncio.Task(coroutine, loop=self, name=name)

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        self.errors.append(context)
