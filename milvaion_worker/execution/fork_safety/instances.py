"""Finds the objects that the app has made of a library's class."""

import gc
import sys
from typing import Any


def instances_of(module: str, name: str) -> list[Any]:
    """Call it in the template only, since it leaves the heap frozen. It imports nothing."""
    if (base := getattr(sys.modules.get(module), name, None)) is None:
        return []
    classes = [base]
    for each in classes:  # The list grows during the loop, so every generation is visited.
        classes += each.__subclasses__()
    resume_collecting = gc.enable if gc.isenabled() else gc.disable
    gc.disable()  # A collection would finalize the worker's garbage a second time.
    gc.unfreeze()  # The search skips frozen objects.
    try:
        # Unlike get_objects(), this writes to no object, and so copies no page of the heap.
        return [found for found in gc.get_referrers(*classes) if issubclass(type(found), base)]
    finally:
        gc.freeze()
        resume_collecting()
