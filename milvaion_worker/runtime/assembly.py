"""Chooses the transport and the executor, and imports only those."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from milvaion_worker.execution.interface import Executor
from milvaion_worker.jobs.app import App
from milvaion_worker.runtime.observers import BackgroundConsole, Listeners
from milvaion_worker.runtime.supervisor import Supervisor
from milvaion_worker.transports.interface import Console, Transport

if TYPE_CHECKING:
    from milvaion_worker.execution.template import Template

MakeTransport = Callable[[App, Console], Transport]


def configured_transport(app: App, console: Console) -> Transport:
    from milvaion_worker.transports.rabbitmq import RabbitMQTransport

    return RabbitMQTransport(app, console)


@contextmanager
def assemble(
    app: App, template: "Template | None", make_transport: MakeTransport = configured_transport
) -> Iterator[Supervisor]:
    """Call this on the event loop that the supervisor will run on."""
    with (
        closing(BackgroundConsole(app.options.logger)) as console,
        closing(Listeners(app.listeners, console)) as listeners,
    ):
        transport = make_transport(app, console)
        yield Supervisor(app, transport, _executor(app, template), console, listeners)


def _executor(app: App, template: "Template | None") -> Executor:
    if template is None:
        from milvaion_worker.execution.threads import ThreadExecutor

        return ThreadExecutor(app)
    from milvaion_worker.execution.forking import ForkExecutor

    return ForkExecutor(app, template)
