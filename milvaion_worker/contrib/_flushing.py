"""A job's process ends with `os._exit`, which sends nothing that a library has buffered."""

import threading
from collections.abc import Callable


def flush_within(timeout: float, flush: Callable[[], object]) -> None:
    """Flush in a thread, since a library may ignore its own timeout if its server is silent."""
    flushing = threading.Thread(target=flush, name="milvaion-flush", daemon=True)
    flushing.start()
    flushing.join(timeout)
