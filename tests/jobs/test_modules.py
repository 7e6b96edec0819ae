"""`Jobs`, `include` and `JobRef`."""

import functools
from dataclasses import dataclass
from typing import Annotated

import pytest

from milvaion_worker import ConfigurationError, JobRef, Jobs
from milvaion_worker.testing import run_job
from milvaion_worker.worker import app_of


@dataclass
class Order:
    cents: int


def charge(ctx, order: Order) -> int:
    return order.cents


def module(path, source):
    """The `Jobs` of a module that has `source` from its second line on."""
    names = {"jobs": Jobs()}
    exec(compile(f"\n{source}", path, "exec"), names)
    return names["jobs"]


def test_a_worker_takes_over_the_jobs_schedules_and_warm_ups_of_each_module(worker):
    orders, mail, warmed = Jobs(), Jobs(), []
    assert orders.job("ChargeJob", max_retries=7)(charge) is charge
    orders.schedule(charge, every="1h", data=Order(5))
    mail.add_job("MailJob", lambda ctx: warmed)
    mail.warm_up(lambda: warmed.append("templates"))

    worker.include(orders, mail)
    worker.include(orders)

    assert run_job(worker, "MailJob").result == ["templates"]
    app = app_of(worker)
    assert app["ChargeJob"].policy.max_retries == 7
    assert [(s.job_name, s.raw_data) for s in app.schedules] == [("ChargeJob", '{"cents": 5}')]


def test_each_worker_gets_a_job_that_is_registered_after_the_include(make_worker):
    jobs, workers = Jobs(), [make_worker(default_max_retries=n) for n in (1, 2)]
    for worker in workers:
        worker.include(jobs)

    jobs.add_job("ChargeJob", charge)

    assert [app_of(worker)["ChargeJob"].policy.max_retries for worker in workers] == [1, 2]


def test_a_clash_names_both_places_and_includes_nothing(worker):
    worker.include(module("orders/jobs.py", "@jobs.job('SendJob')\ndef send(ctx): pass"))
    source = "jobs.add_job('OtherJob', lambda ctx: 1)\n@jobs.job('sendjob')\ndef send(ctx): pass"

    with pytest.raises(ConfigurationError, match=r"at mail/jobs.py:3: .* at orders/jobs.py:2, "):
        worker.include(module("mail/jobs.py", source))

    assert list(app_of(worker).jobs) == ["sendjob"]


def test_a_clash_over_a_shared_handler_or_a_schedule_names_both_places(worker):
    add = "from tests.support.jobs import succeed; jobs.add_job('SendJob', succeed)"
    schedule = "jobs.schedule('SendJob', every='1h')"
    worker.include(module("a.py", add), module("b.py", schedule))

    with pytest.raises(ConfigurationError, match=r"added at c.py:2.*added at a.py:2"):
        worker.include(module("c.py", add))
    with pytest.raises(ConfigurationError, match=r"at d.py:2: .* at b.py:2"):
        worker.include(module("d.py", schedule))


def test_what_only_the_worker_can_refuse_is_refused_at_the_include(make_worker):
    jobs = Jobs()
    jobs.add_job("BigJob", charge, memory_limit_mb=100)

    with pytest.raises(ConfigurationError, match="Cannot register 'BigJob': The memory_limit_mb"):
        make_worker(isolation="thread").include(jobs)


def test_including_the_module_and_not_its_jobs_is_explained(worker):
    with pytest.raises(ConfigurationError, match=r"not a module.*from orders.jobs import jobs"):
        worker.include(functools)


def test_a_reference_gives_its_name_and_its_types_to_a_handler_that_has_none(worker):
    reference = JobRef("ChargeJob", data=Order, result=int)
    worker.add_job(reference, lambda ctx, order: order.cents)

    assert run_job(worker, "ChargeJob", {"cents": 5}).result == 5
    assert "cents" in app_of(worker)["ChargeJob"].definition.data_schema["properties"]


@pytest.mark.parametrize(
    ("types", "problem"),
    [
        ({"data": dict}, r"data=dict, and its handler has .*Order"),
        ({"data": Order, "result": str}, "result=str, and its handler has int"),
    ],
)
def test_a_handler_must_agree_with_its_reference(worker, types, problem):
    with pytest.raises(ConfigurationError, match=f"Cannot register 'ChargeJob': .*{problem}"):
        worker.job(JobRef("ChargeJob", **types))(charge)


def test_a_handler_may_spell_its_references_type_in_another_way(worker):
    @worker.job(JobRef("ChargeJob", data=list[Order]))
    def charge_all(ctx, orders: Annotated[list[Order], "the basket"]):
        return orders[0].cents

    assert run_job(worker, charge_all, [Order(5)]).result == 5


def test_a_hook_can_give_the_context_a_client_of_its_own(worker):
    @worker.around_job
    def connect(ctx):
        ctx.client = "the app's own"
        yield

    worker.add_job("PeekJob", lambda ctx: ctx.client)

    assert run_job(worker, "PeekJob").result == "the app's own"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"name": ""}, "name cannot be ''"),
        ({"name": "A", "worker_id": "a b"}, "worker_id cannot be"),
        ({"name": "A", "data": Jobs}, "Cannot refer to 'A': Job data cannot be decoded as Jobs"),
        ({"name": "A", "result": Jobs}, "Cannot refer to 'A': Its result cannot be built"),
        ({"name": "A", "data": Order(1)}, "Cannot refer to 'A': data takes a type"),
        ({"name": "A", "result": "Order"}, "Cannot refer to 'A': result takes a type"),
    ],
)
def test_a_wrong_reference_is_refused_where_it_is_written(arguments, problem):
    with pytest.raises(ConfigurationError, match=problem):
        JobRef(**arguments)


def test_a_schedule_by_handler_has_its_data_checked_at_once():
    jobs = Jobs()
    jobs.add_job("ChargeJob", charge)

    with pytest.raises(ConfigurationError, match=r"^Cannot schedule 'charge': .* no field 'cent'"):
        jobs.schedule(charge, every="1h", data={"cents": 1, "cent": 1})


def test_a_worker_cannot_schedule_another_workers_job(worker):
    worker.add_job("ChargeJob", charge)
    worker.schedule(JobRef("ChargeJob", worker_id="billing"), every="1h", data={"cents": 1})

    with pytest.raises(ConfigurationError, match="belongs to the worker 'billing'"):
        app_of(worker)
