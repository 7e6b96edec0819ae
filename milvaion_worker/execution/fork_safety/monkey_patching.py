"""gevent's monkey patching, which replaces the sockets and threads that the worker is built on."""

import sys

from milvaion_worker.jobs.registration.app import App

_NEEDED_BY_GREEN_THREADS = {"select", "socket", "threading"}


def find_fatal_patches(app: App) -> str | None:
    if not (monkey := sys.modules.get("gevent.monkey")):
        return None
    patched = set(filter(monkey.is_module_patched, (*_NEEDED_BY_GREEN_THREADS, "queue")))
    if patched & {"queue", "threading"} and not patched >= _NEEDED_BY_GREEN_THREADS:
        unpatched = " and ".join(sorted(_NEEDED_BY_GREEN_THREADS - patched))
        return (
            f"gevent has patched part of the standard library, but not {unpatched}, so the "
            "worker's own threads would hang. Remove the patching, or call monkey.patch_all() "
            'with no arguments and set isolation="thread".'
        )
    if "socket" in patched and app.isolations - {"thread"}:
        return (
            "gevent has patched the socket module, so each job's process would time out without "
            "entering its handler. Remove monkey.patch_all() from what the worker imports, or set "
            'isolation="thread", where jobs run as greenlets and cannot be killed.'
        )
    return None
