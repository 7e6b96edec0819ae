"""Puts a supervisor together, and imports only the transport that it needs."""

import asyncio
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from milvaion_worker.execution.isolations import MakeExecutor
from milvaion_worker.execution.resources import raise_descriptor_limit
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.runtime.supervisor import Supervisor
from milvaion_worker.runtime.telemetry.observers import observers_of
from milvaion_worker.transports.interface import Logger, Transport

MakeTransport = Callable[[App, Logger], Transport]


def configured_transport(app: App, logger: Logger) -> Transport:
    if app.options.transport == "kafka":
        from milvaion_worker.transports.kafka import KafkaTransport

        return KafkaTransport(app, logger)
    from milvaion_worker.transports.rabbitmq import RabbitMQTransport

    return RabbitMQTransport(app, logger)


@contextmanager
def assemble(
    app: App, make_executor: MakeExecutor, make_transport: MakeTransport
) -> Iterator[Supervisor]:
    """Call this on the event loop that the supervisor will run on."""
    with observers_of(app) as (logger, listeners):
        # asyncio's default handler logs on the event loop, which a full stderr pipe would block.
        asyncio.get_running_loop().set_exception_handler(functools.partial(_log_error, logger))
        app = app.with_options(logger=logger)
        raise_descriptor_limit(app)
        transport = make_transport(app, logger)
        yield Supervisor(app, transport, make_executor(app), logger, listeners)


def _log_error(logger: Logger, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Leaves out asyncio's description of a callback, whose arguments may be job data."""
    what = "Exception in a callback" if "handle" in context else context["message"]
    logger.error("An internal error: %s", what, exc_info=context.get("exception"))
