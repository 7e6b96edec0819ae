"""What the measurements need of a contender."""

import abc
import contextlib
import time
from dataclasses import dataclass, replace

from benchmarks.site import Launch


@dataclass(kw_only=True)
class Contender(abc.ABC):
    title: str
    backlog: int
    """Enough no-op jobs for a few seconds."""
    slots: int = 4
    warm_mb: int = 0
    has_libraries: bool = False
    pause: float = 0.02
    """The least time after a job until the contender is idle again."""

    @abc.abstractmethod
    def start(self):
        """Start `self.launch`."""

    @abc.abstractmethod
    def send(self, kind):
        """Dispatch one job, and call `note_sending` once its message is built."""

    def flush(self):
        """Wait until all that was sent has reached the broker."""
        self.site.count_queued("job_status_updates_queue")

    def wait_until_reported(self):  # noqa: B027 - only Milvaion's statuses are counted
        """Shows that no speed came from leaving a status out."""

    def queues(self):
        return [self.launch.name]

    @property
    def app_variables(self):
        return {"BENCH_WARM_MB": self.warm_mb, "BENCH_LIBRARIES": self.has_libraries}

    def note_sending(self):
        self.sent += 1
        self.sent_at = time.monotonic()

    @contextlib.contextmanager
    def running(self, site, **changes):
        """Yields a copy that has run its first jobs."""
        own = replace(self, **changes)
        own.site, own.launch, own.sent = site, Launch(site), 0
        try:
            own.start()
            for _ in range(2 * own.slots):
                own.send("nothing")
            own.launch.times(own.sent)
            time.sleep(1)  # For the rest of its processes to come up.
            yield own
        finally:
            own.launch.process.destroy()
            for queue in own.queues():
                site.channel.queue_delete(queue)
            site.clear()
