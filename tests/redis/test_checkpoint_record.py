"""The rules of a checkpoint's record, in Redis and in memory alike."""

import pytest

from milvaion_worker.runtime.claims.commands import COMMAND_NAMES, commands_in
from milvaion_worker.runtime.records.client import Call
from milvaion_worker.runtime.records.script import SOURCES
from tests.support.records import TwinRecords

MINUTE = 60_000


@pytest.fixture
def records(redis_server):
    redis_server.start()
    with redis_server.client() as client:
        yield TwinRecords(client)


@pytest.fixture
def call(records):
    return lambda *arguments: records.apply(Call("checkpoint", "run", arguments))


def test_an_earlier_owner_cannot_write_even_after_the_run_has_ended(call):
    first, _ = call("read")
    assert call("save", first, 1, '"é"', MINUTE) == [1]
    second, found = call("read")
    assert found == '"é"'
    assert call("save", first, 2, "2", MINUTE) == [1], "A read alone takes nothing over."

    assert call("save", second, 1, "3", MINUTE) == [1]
    assert call("save", first, 3, "4", MINUTE) == [0]
    assert call("read")[1] == "3"

    call("discard", MINUTE)
    assert call("save", first, 3, "4", MINUTE) == call("save", second, 2, "5", MINUTE) == [0]
    third, found = call("read")
    assert (found, call("save", third, 1, "6", MINUTE)) == ("", [1])


def test_an_owners_late_write_does_not_undo_its_later_one(call):
    token, _ = call("read")
    call("save", token, 2, "2", MINUTE)

    assert call("save", token, 1, "1", MINUTE) == [1]
    assert call("read")[1] == "2"


def test_only_a_save_leaves_a_key(call, records):
    token, _ = call("read")
    call("discard", MINUTE)
    assert not records.memory.records

    call("save", token, 1, "1", MINUTE)
    call("discard", 0)
    assert (call("read")[1], records.memory.records) == ("", {})


def test_it_needs_no_further_permission():
    assert commands_in(SOURCES["checkpoint"]) <= set(COMMAND_NAMES)
