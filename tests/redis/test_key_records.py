"""The rules of an idempotency key's record, in Redis and in memory alike."""

import random

import pytest

from milvaion_worker.runtime.claims.commands import COMMAND_NAMES, commands_in
from milvaion_worker.runtime.idempotency.record import LIFETIME_MS, key_call
from milvaion_worker.runtime.records.memory import MemoryRecords
from milvaion_worker.runtime.records.script import SOURCES
from tests.support.records import TwinRecords


@pytest.fixture
def twins(redis_server):
    redis_server.start()
    with redis_server.client() as redis:
        yield TwinRecords(redis)


@pytest.mark.parametrize(
    ("steps", "owner"),
    [
        ("acquire a, acquire a", "a"),
        ("acquire a, release b", "a"),
        ("acquire a, release a", "next"),
        ("acquire a, release a, acquire b, release a", "b"),
        ("acquire a, complete a, acquire a, release a", "a"),
        ("acquire a, release a, acquire b, complete a, release b", "a"),
        ("complete a, complete b", "a"),
    ],
)
def test_only_an_owner_that_has_not_completed_frees_its_key(twins, steps, owner):
    for step in steps.split(", "):
        twins.apply(key_call("ChargeJob", "k", *step.split()))

    assert twins.apply(key_call("chargejob", "k", "acquire", "next"))[0] == owner


def test_the_twins_agree_on_any_history_and_need_no_new_permission(twins):
    choose = random.Random(0).choice
    for number in range(600):
        verb = choose(["acquire", "release"] * 3 + ["complete"])
        twins.apply(key_call("ChargeJob", str(number // 10), verb, choose("ab")))

    assert commands_in(SOURCES["idempotency"]) <= set(COMMAND_NAMES)


def test_a_key_lasts_a_day_from_the_latest_attempt_and_from_the_completion():
    records, almost = MemoryRecords(), LIFETIME_MS - 1

    def owner_after(verb, run, now):
        return records.apply(key_call("ChargeJob", "k", verb, run), now)[0]

    for number, verb in enumerate(["acquire", "acquire", "complete"]):
        owner_after(verb, "a", number * almost)
        assert owner_after("acquire", "b", (number + 1) * almost) == "a"
    assert owner_after("acquire", "b", 3 * almost + 1) == "b"
