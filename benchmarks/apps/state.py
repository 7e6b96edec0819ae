"""What a large app has loaded before it takes a job."""

import importlib
import os

_LIBRARIES = ("django.contrib.admin", "sklearn.ensemble", "sklearn.linear_model")

warmed: list[bytes] = []


def load() -> None:
    """The data is in objects of 1 kB, as an app's own would be."""
    warmed.extend(os.urandom(1000) for _ in range(int(os.environ["BENCH_WARM_MB"]) * 1000))
    if os.environ["BENCH_LIBRARIES"] == "True":
        for name in _LIBRARIES:
            importlib.import_module(name)
