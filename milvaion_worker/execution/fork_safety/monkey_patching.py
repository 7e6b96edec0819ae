"""gevent's monkey patching, which replaces the sockets and threads that the worker is built on."""

import sys

from milvaion_worker.jobs.registration.app import App

_NEEDED_BY_GREEN_THREADS = {"select", "socket", "threading"}
_REMOVE = "Remove the monkey patching from what the worker imports"


def find_fatal_patches(app: App) -> str | None:
    if not (monkey := sys.modules.get("gevent.monkey")):
        return None
    patched = set(filter(monkey.is_module_patched, (*_NEEDED_BY_GREEN_THREADS, "queue")))
    if "threading" in patched and app.options.transport == "kafka":
        return (
            "gevent has turned threads into greenlets, and the Kafka clients need real ones, so "
            f"the worker would hang as it starts. {_REMOVE}."
        )
    if patched & {"queue", "threading"} and not patched >= _NEEDED_BY_GREEN_THREADS:
        unpatched = " and ".join(sorted(_NEEDED_BY_GREEN_THREADS - patched))
        return (
            f"gevent has patched part of the standard library, but not {unpatched}, so the "
            f"worker's own threads would hang. {_REMOVE}, or, on RabbitMQ, patch all of it and "
            'set isolation="spawn" on the worker.'
        )
    if "socket" in patched and "fork" in app.isolations:
        return (
            "gevent has patched the socket module, so each forked job would time out without "
            f'entering its handler. {_REMOVE}, or set isolation="spawn" on the worker.'
        )
    return None
