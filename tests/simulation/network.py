"""The way from a host to a server, and the connections over it."""


class Link:
    def __init__(self, clock, latency, confirm_delay=0.0):
        self.clock = clock
        self.latency = latency
        self.confirm_delay = confirm_delay
        self.down_until = 0.0
        self.slow_until = 0.0

    @property
    def is_up(self):
        return self.clock.now >= self.down_until

    @property
    def confirms_at(self):
        """When the broker confirms a message that it takes now."""
        return max(self.slow_until, self.clock.now + self.confirm_delay)

    def go_down(self, seconds):
        self.down_until = max(self.down_until, self.clock.now + seconds)

    def slow_down(self, seconds):
        self.slow_until = max(self.slow_until, self.clock.now + seconds)


class Connection:
    """It keeps the order of packets. Once it is broken, those on their way are lost."""

    def __init__(self, link, loop):
        self.is_broken = False
        self._link = link
        self._clock = link.clock
        self._loop = loop
        self._last_request = self._last_reply = 0.0

    def to_server(self, callback, *args):
        self._last_request = max(self._last_request, self._clock.now + self._link.latency)
        self._clock.at(self._last_request, self._reach_server, callback, args)

    def to_client(self, callback, *args, delay=0.0):
        self._last_reply = max(self._last_reply, self._clock.now + self._link.latency + delay)
        self._clock.at(self._last_reply, self._reach_client, callback, args)

    def _reach_server(self, callback, args):
        if not self.is_broken:
            callback(*args)

    def _reach_client(self, callback, args):
        if not self.is_broken:  # It now waits in the socket, also for a frozen process.
            self._loop.call_soon(callback, *args)
