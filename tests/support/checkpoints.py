"""What Redis holds of a run's checkpoint."""

import json


def keys_of(scheduler, occurrence):
    return scheduler.redis.keys(f"*:checkpoint:{occurrence.id}*")


def stored(scheduler, occurrence):
    values = (scheduler.redis.hget(key, "value") for key in keys_of(scheduler, occurrence))
    return json.loads(next(filter(None, values), "null"))


def wait_until_stored(scheduler, occurrence, value):
    __tracebackhide__ = True
    scheduler.wait_until(lambda: stored(scheduler, occurrence) == value, f"checkpoint {value!r}")
