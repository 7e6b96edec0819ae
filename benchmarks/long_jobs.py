"""What `ctx.save_checkpoint` and `ctx.progress` cost a forked job that calls them for each row."""

import contextlib
import json

from benchmarks.milvaion import Ours
from benchmarks.site import Site
from tests.support.processes import Sandbox

CALLS = 1_000_000
GOAL_MICROSECONDS = 20
TITLES = {
    "number": "`save_checkpoint` of a number",
    "dict": "`save_checkpoint` of a dict with three fields",
    "progress": "`progress` with a total and a message",
}


def measure(rounds):
    """For each kind of call, the microseconds that one took in each round."""
    figures = {kind: [] for kind in TITLES}
    with (
        contextlib.closing(Sandbox()) as sandbox,
        Ours(title="Long jobs", backlog=0).running(Site(sandbox)) as running,
    ):
        for _ in range(rounds):
            for kind, values in figures.items():
                values.append(_time_calls(running, kind))
    return figures


def _time_calls(running, kind):
    running.send("calls", call=kind, count=CALLS)
    began, ended = running.launch.times(2)
    # The job has deferred itself, so its last checkpoint shows that the calls reached Redis.
    if kind == "number":
        running.launch.wait_until(lambda: _stored(running) == [CALLS], "the last checkpoint")
    return (ended - began) / CALLS * 1e6


def _stored(running):
    with running.site.redis.client() as redis:
        keys = redis.keys(f"*:checkpoint:{running.occurrence_id}*")
        return [json.loads(redis.hget(key, "value")) for key in keys]
