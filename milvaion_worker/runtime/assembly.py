"""Chooses the transport and the executor, and imports only those."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from milvaion_worker.execution.interface import Executor
from milvaion_worker.jobs.app import App
from milvaion_worker.runtime.observers import observers_of
from milvaion_worker.runtime.supervisor import Supervisor
from milvaion_worker.transports.interface import Console, Transport

if TYPE_CHECKING:
    from milvaion_worker.execution.template import Template

MakeTransport = Callable[[App, Console], Transport]


def configured_transport(app: App, console: Console) -> Transport:
    if app.options.transport == "kafka":
        from milvaion_worker.transports.kafka import KafkaTransport

        return KafkaTransport(app, console)
    from milvaion_worker.transports.rabbitmq import RabbitMQTransport

    return RabbitMQTransport(app, console)


@contextmanager
def assemble(
    app: App, template: "Template | None", make_transport: MakeTransport
) -> Iterator[Supervisor]:
    """Call this on the event loop that the supervisor will run on."""
    with observers_of(app) as (console, listeners):
        transport = make_transport(app, console)
        yield Supervisor(app, transport, make_executor(app, template), console, listeners)


def make_executor(app: App, template: "Template | None") -> Executor:
    if template is None:
        from milvaion_worker.execution.threads import ThreadExecutor

        return ThreadExecutor(app)
    from milvaion_worker.execution.forking import ForkExecutor

    return ForkExecutor(app, template)
