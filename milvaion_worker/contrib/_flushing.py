"""A forked job does not run the app's exit hooks, which would send what a library has buffered."""

import threading
from collections.abc import Callable


def flush_within(timeout: float, flush: Callable[[], object]) -> None:
    """Flush in a thread, since a library may ignore its own timeout if its server is silent."""
    flushing = threading.Thread(target=flush, name="milvaion-flush", daemon=True)
    flushing.start()
    flushing.join(timeout)
