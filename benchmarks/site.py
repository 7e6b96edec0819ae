"""Private servers on loopback, and the processes of one contender."""

import contextlib
import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import psutil

from tests.support import amqp, releases
from tests.support.kafka_server import KafkaServer
from tests.support.processes import Sandbox
from tests.support.rabbitmq_server import RabbitMQServer
from tests.support.redis_server import RedisServer
from tests.support.waiting import Waiter

PROJECT = Path(__file__).parents[1]
_DEADLINE = 90


class _PlainRabbitMQ(RabbitMQServer):
    is_traced = False
    schedulers = os.cpu_count()


class Site:
    def __init__(self, sandbox: Sandbox, queue_type: str = "classic") -> None:
        self.sandbox = sandbox
        self.queue_type = queue_type
        self.rabbitmq, self.redis = _PlainRabbitMQ(sandbox), RedisServer(sandbox)
        self.rabbitmq.start()
        self.redis.start()
        self.channel = self.rabbitmq.connect().channel()
        self.channel.exchange_declare(amqp.JOBS_EXCHANGE, "topic", durable=True)
        arguments = {"x-queue-type": "quorum"} if queue_type == "quorum" else {}
        for queue in amqp.SCHEDULER_QUEUES:
            self.channel.queue_declare(queue, durable=True, arguments=arguments)

    @cached_property
    def kafka(self) -> KafkaServer:
        return KafkaServer(self.sandbox)

    @cached_property
    def first_release(self) -> Path:
        return releases.extract_first_release(self.sandbox) or sys.exit(
            releases.WITHOUT_FIRST_RELEASE
        )

    def count_queued(self, queue: str) -> int:
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def clear(self) -> None:
        for queue in amqp.SCHEDULER_QUEUES:
            self.channel.queue_purge(queue)
        self.redis.client().flushall()


class Launch:
    """A running contender, as the machine sees it."""

    def __init__(self, site: Site) -> None:
        self.name = f"bench{secrets.token_hex(4)}"
        self._site = site
        self._journal = site.sandbox.new_directory("journal") / "times"
        self._journal.touch()
        self._waiter = Waiter()

    def start(
        self, arguments: list[str], variables: dict[str, object], directory: Path = PROJECT
    ) -> None:
        """The SDK is imported from `directory`."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MILVAION", "KAFKA"))}
        own = {
            "PYTHONPATH": PROJECT,
            "BENCH_JOURNAL": self._journal,
            "BENCH_QUEUE": self.name,
            "BENCH_AMQP_URL": self._site.rabbitmq.url(),
            "BENCH_REDIS_URL": self._site.redis.url(),
        }
        env = inherited | {name: str(value) for name, value in (own | variables).items()}
        self.process = self._site.sandbox.spawn(
            [sys.executable, *arguments], cwd=directory, env=env
        )
        self._waiter.witnesses.append(self.process.last_lines)

    def wait_until(self, check, what: str):
        self._waiter.until(lambda: check() or self.process.exit_code is not None, what, _DEADLINE)
        if self.process.exit_code is not None:
            self._waiter.fail(f"It exited before {what}.")

    def count_times(self) -> int:
        return self._journal.stat().st_size // 8

    def times(self, count: int) -> list[float]:
        """Wait until the handlers have noted so many, and take them off the journal."""
        self.wait_until(lambda: self.count_times() >= count, f"{count} job(s)")
        data = self._journal.read_bytes()
        self._journal.write_bytes(b"")
        return sorted(int.from_bytes(data[i : i + 8]) / 1e9 for i in range(0, len(data), 8))

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """So that a backlog is whole before any of it is taken, and start-up is not timed."""
        family = self.process.family()
        _signal(family, signal.SIGSTOP)
        yield
        time.sleep(0.5)  # The broker finishes writing.
        _signal(family, signal.SIGCONT)

    def pss_mib(self) -> float:
        total = 0
        for process in self._tree():
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total / 2**20

    def cpu_seconds(self) -> float:
        """From the scheduler's own count, which is finer than clock ticks."""
        files = (f for p in self._tree() for f in Path(f"/proc/{p.pid}/task").glob("*/schedstat"))
        return sum(int(file.read_text().split()[0]) for file in files) / 1e9

    def cpu_seconds_with_ended(self) -> float:
        """In clock ticks, which also count the processes that have been reaped."""
        total = 0.0
        for process in self._tree():
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    def _tree(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]


def _signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
