"""The simulator's model of a claim record must answer as the Lua script does in a real Redis."""

import itertools
import typing
import uuid

import pytest

from milvaion_worker.runtime.claims.client import Risk, Verb
from milvaion_worker.runtime.claims.commands import _CLAIM_RECORDS
from tests.simulation.lease_store import Record, apply

LEASE = 600
OWNERS = ("", "me", "other")


def all_records(now):
    """A lease ends far from now, so that no answer depends on how long the test takes."""
    yield None
    yield Record("done")
    for owner, left, crashes, risk in itertools.product(OWNERS, (-300, 300), (0, 2), Risk):
        yield Record(owner, now + left, crashes, int(risk))


def store(redis, key, record):
    if record and record.owner == "done":
        redis.hset(key, "owner", "done")
    elif record:
        redis.hset(key, mapping=vars(record) | {"until": record.until * 1000})


def load(redis, key, now):
    if fields := {name.decode(): value.decode() for name, value in redis.hgetall(key).items()}:
        until = fields.get("until") and now + to_hundreds(int(fields["until"]) / 1000 - now)
        counts = (int(fields.get(name, 0)) for name in ("crashes", "risk"))
        return Record(fields["owner"], until or 0.0, *counts)
    return None


def to_hundreds(seconds):
    return round(seconds / 100) * 100


@pytest.mark.parametrize("verb", typing.get_args(Verb))
def test_the_model_matches_the_script_for_every_kind_of_record(redis_server, verb):
    redis_server.start()
    with redis_server.client() as redis:
        script, (now, _) = redis.register_script(_CLAIM_RECORDS), redis.time()
        for record, risk in itertools.product(all_records(now), map(int, Risk)):
            key = f"model:{uuid.uuid4()}"
            records = {key: record} if record else {}
            store(redis, key, record)

            ((state, left, *counts),) = script([key], ["me", LEASE * 1000, verb, risk])

            real = [state.decode(), to_hundreds(left / 1000) * 1000, *counts], load(redis, key, now)
            modelled = apply(records, key, verb, risk, "me", LEASE, now), records.get(key)
            assert real == modelled, record
            redis.delete(key)
