"""Limits as users write them, the keys that they read from data, and limits with no Redis."""

import json
import threading
from dataclasses import dataclass
from typing import Any, TypedDict

import msgspec
import pydantic
import pytest

from milvaion_worker import ConfigurationError, InvalidRequestError, Jobs, Limit, Status
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.testing import LocalScheduler, run_job
from milvaion_worker.transports.interface import MOST_HELD
from milvaion_worker.worker import app_of
from tests.support.limits import HELD, NEARLY_A_SECOND, Starts

RECORD_OF_7 = "4cb28ff33112d6b1ded3e61338f23f29"


@dataclass
class Customer:
    id: int
    tags: list[str]


class Order(msgspec.Struct, rename="camel"):
    shop_id: int
    customer: Customer | None = None


class Invoice(pydantic.BaseModel):
    shop_id: int = pydantic.Field(validation_alias=pydantic.AliasChoices("shop", "store"))
    customer: Customer


class Row(TypedDict):
    shop_id: int


def limit_of(worker, data_type=Any, **options):
    def handler(ctx, data: data_type):
        pass

    worker.add_job("SyncJob", handler, **options)
    (limit,) = app_of(worker).limits
    return limit


def keyed(worker, key, data_type=Any):
    return limit_of(worker, data_type, concurrency_limit=Limit(1, key=key))


@pytest.mark.parametrize(
    ("rate", "amount", "period"),
    [
        ("5/s", 5, 1),
        ("100/m", 100, 60),
        ("1000/h", 1000, 3600),
        ("3/10s", 3, 10),
        (" 10_000 per Day ", 10_000, 86_400),
        (Limit("2 / 5 minutes"), 2, 300),
    ],
)
def test_a_rate_is_read_as_people_write_it(worker, rate, amount, period):
    limit = limit_of(worker, rate_limit=rate)

    assert (limit.amount, limit.period) == (amount, period)


@pytest.mark.parametrize(
    "rate", [5, "5", "0/s", "0.5/s", "5/0s", "5/ms", "5/M", "5/week", "100001/h", "1/32d", Limit(5)]
)
def test_a_bad_rate_is_refused_with_examples(worker, rate):
    with pytest.raises(ConfigurationError, match=r"'SyncJob': rate_limit cannot be .* '1/2s'"):
        limit_of(worker, rate_limit=rate)


@pytest.mark.parametrize("amount", [0, True, 1.5, "5/s", "5", Limit("5/s"), 100_001])
def test_a_bad_concurrency_limit_is_refused(worker, amount):
    with pytest.raises(ConfigurationError, match="must be a whole number from 1 to 100000"):
        limit_of(worker, concurrency_limit=amount)


@pytest.mark.parametrize("key", [lambda order: order.id, "", "customer.", " id", 1])
def test_a_key_is_the_name_of_a_field(key):
    with pytest.raises(ConfigurationError, match="the name of a field"):
        Limit(1, key=key)


@pytest.mark.parametrize(
    ("data_type", "key", "problem"),
    [
        (Order, "shop", r"no field 'shop' at `\$`. Did you mean 'shopId'"),
        (Invoice, "customer.number", r"no field 'number' at `\$.customer`"),
        (Row, "shop_id.id", "no field 'id'"),
        (list[Row], "shop_id", "no field 'shop_id'"),
        (Order, "customer", "is an object or a list"),
        (Invoice, "customer.tags", "is an object or a list"),
    ],
)
def test_a_key_that_the_type_lacks_is_refused_at_the_start(worker, data_type, key, problem):
    with pytest.raises(ConfigurationError, match=f"SyncJob cannot have .*{problem}"):
        keyed(worker, key, data_type)


@pytest.mark.parametrize(
    ("data_type", "key", "spellings"),
    [
        (Order, "shop_id", ['{"shopId": 7}', '{"ShopId": 7.0}', '{"shopid": 1, "shopId": "7"}']),
        (Order, "shopId", ['{"shopId": 7, "__milvaion__": {"maxAttempts": 1}}']),
        (Invoice, "shop_id", ['{"shop": 7}', '{"Store": 7}', '{"store": 1, "shop": 7}']),
        (Order, "customer.id", ['{"Customer": {"Id": 7, "tags": ["\\ud83d"]}}']),
        (dict[str, Any], "a.b", ['{"a": {"b": "\\u0037"}}']),
        (Any, "a", ['{"A": 7e0}']),
    ],
)
def test_equal_values_share_a_record_whose_name_never_changes(worker, data_type, key, spellings):
    limit = keyed(worker, key, data_type)

    assert set(map(limit.record_for, spellings)) == {RECORD_OF_7}
    assert limit.record_for(spellings[0].replace("7", "8")) != RECORD_OF_7


def test_a_uuid_is_one_value_in_either_case_and_other_texts_are_not(worker):
    limit, uuid = keyed(worker, "id"), "019b7a10-5c2e-7d41-9a63-00000000000a"

    values = (uuid, uuid.upper(), "ann", "Ann", None)

    assert len({limit.record_for(json.dumps({"id": value})) for value in values}) == 4


@pytest.mark.parametrize(
    "raw_data",
    [
        None,
        "{",
        '"secret"',
        '{"customer": null}',
        '{"customer": {"name": "secret"}}',
        '{"customer": {"id": ["secret"]}}',
        '{"customer": {"Id": "secret", "ID": 2}}',
        '{"customer": ' + "[" * 100_000,
    ],
    ids=lambda text: str(text)[:45],
)
def test_data_without_the_key_names_the_field_and_no_value(worker, raw_data):
    with pytest.raises(UnfitData, match=r"`customer\.id`") as refusal:
        keyed(worker, "customer.id").record_for(raw_data)

    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("other", [Limit("6/s", name="api"), Limit("5/s", key="id", name="api")])
def test_one_name_with_two_amounts_is_refused_across_modules(worker, other):
    worker.add_job("ReadJob", lambda ctx: None, rate_limit=Limit("5/s", name="api"))
    worker.add_job("CountJob", lambda ctx: None, concurrency_limit=Limit(1, name="api"))
    jobs = Jobs()
    jobs.add_job("WriteJob", lambda ctx: None, rate_limit=other)

    with pytest.raises(ConfigurationError, match=r"'WriteJob'.*ReadJob has the rate_limit 'api'"):
        worker.include(jobs)


@pytest.mark.parametrize(
    ("options", "fix"),
    [({"redis_url": None}, "Set redis_url"), ({"coordination": False}, "Turn coordination")],
)
def test_a_limit_without_redis_is_refused_by_a_worker_but_not_by_a_test(make_worker, options, fix):
    worker = make_worker(**options)
    worker.add_job("SyncJob", lambda ctx: "done", concurrency_limit=1)

    with pytest.raises(ConfigurationError, match=f"SyncJob has a concurrency_limit.*{fix}"):
        worker.run()
    assert run_job(worker, "SyncJob").result == "done"


def test_jobs_with_one_name_share_a_rate_under_the_local_scheduler(worker, tmp_path):
    starts = Starts(tmp_path / "starts")
    for name in ("ReadJob", "WriteJob"):
        worker.add_job(name, starts.note, rate_limit=Limit("3/s", name="api"))

    with LocalScheduler(worker) as scheduler:
        runs = [scheduler.dispatch(name) for name in ("ReadJob", "WriteJob") * 2]
        scheduler.drain(30)

    assert starts.most_within(NEARLY_A_SECOND) <= 3
    assert [run.status() for run in runs] == [Status.COMPLETED] * 4


def test_under_the_local_scheduler_a_backlog_on_one_key_lets_another_pass(worker):
    is_released = threading.Event()

    @worker.job("SyncJob", concurrency_limit=Limit(1, key="shop"))
    def sync(ctx, data: dict[str, str]):
        assert data["shop"] != "big" or is_released.wait(60)

    with LocalScheduler(worker, isolated=False) as scheduler:
        held = [scheduler.dispatch("SyncJob", {"shop": "big"}) for _ in range(MOST_HELD + 2)]
        passing = scheduler.dispatch(sync, {"shop": "small"}).wait(30)
        unkeyed = scheduler.dispatch("SyncJob", {"store": "small"}).wait(30)
        with pytest.raises(InvalidRequestError, match="`shop`, which is the key of a limit"):
            scheduler.dispatch(sync, {"store": "small"})
        held[-1].cancel()
        cancelled = held[-1].wait(30)
        is_released.set()

    assert (passing.status, cancelled.status) == (Status.COMPLETED, Status.CANCELLED)
    assert unkeyed.status is Status.FAILED
    assert "`shop`, which is the key of a limit, is missing" in unkeyed.error


def wait_until_held(waiter, runs):
    waiter.until(
        lambda: all(any(HELD in line.message for line in run.logs()) for run in runs), "holds"
    )


def test_a_job_that_waits_for_its_own_rate_keeps_no_place_from_other_keys(worker, waiter):
    hourly = Limit("1/h", key="shop")
    worker.add_job("SyncJob", lambda ctx, data: None, concurrency_limit=2, rate_limit=hourly)

    with LocalScheduler(worker, isolated=False) as scheduler:
        scheduler.dispatch("SyncJob", {"shop": "big"}).wait(30)
        wait_until_held(waiter, [scheduler.dispatch("SyncJob", {"shop": "big"}) for _ in range(4)])

        assert scheduler.dispatch("SyncJob", {"shop": "small"}).wait(30).status is Status.COMPLETED


def test_a_job_without_a_slot_yields_a_shared_place_to_one_that_has_a_slot(make_worker, waiter):
    worker, is_released = make_worker(max_parallel_jobs=4, claim_timeout=1.5), threading.Event()
    shared = {"concurrency_limit": Limit(2, name="database")}
    worker.add_job("SlowJob", lambda ctx: is_released.wait(60), max_parallel_jobs=1, **shared)
    worker.add_job("QuickJob", lambda ctx: None, **shared)

    with LocalScheduler(worker, isolated=False) as scheduler:
        wait_until_held(waiter, [scheduler.dispatch("SlowJob") for _ in range(3)][2:])

        assert scheduler.dispatch("QuickJob").wait(30).status is Status.COMPLETED
        is_released.set()
