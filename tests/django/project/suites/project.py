"""Settings, clients, autodiscovery and dispatches at a commit."""

import dataclasses
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from django.core import checks
from django.db import transaction
from freezegun import freeze_time
from orders.tasks import echo

from milvaion_worker import (
    AsyncClient,
    Client,
    ConfigurationError,
    InvalidRequestError,
    JobRef,
    UnavailableError,
    Worker,
    WorkerOptions,
)
from milvaion_worker.contrib.django import (
    conf,
    dispatch_on_commit,
    get_async_client,
    get_client,
    install,
    use_client,
)
from milvaion_worker.contrib.django.worker import worker
from milvaion_worker.events import JobFinished
from milvaion_worker.testing import LocalScheduler, run_job
from orders.jobs import count, pay

URL = "http://127.0.0.1:1"


def new_worker(**options):
    return Worker(WorkerOptions(worker_id="shop", **options))


def test_the_setting_gives_options_and_variables_fill_the_rest(settings, monkeypatch):
    settings.MILVAION = {
        "WORKER_ID": "shop",
        "api_url": "http://127.0.0.1:2",
        "api_key": None,
        "api_timeout": 3,
        "redis_url": None,
        "kafka": {"brokers": "127.0.0.1:1"},
    }
    for name, value in {"WORKER_ID": "other", "API_KEY": "key", "API_URL": URL}.items():
        monkeypatch.setenv(f"MILVAION_{name}", value)

    options = conf.worker_options()

    assert (options.worker_id, options.api_key, options.redis_url) == ("shop", "key", None)
    assert options.api_url == URL
    assert "127.0.0.1:1" in options.kafka.brokers
    expected = {"worker_id": "shop", "api_url": URL, "api_key": "key", "api_timeout": 3}
    assert conf.client_options() == expected


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"workerid": "shop"}, "Did you mean 'worker_id'"),
        ({"max_parallel_jobs": 0}, "max_parallel_jobs cannot be 0"),
        ({"worker": "shop.own_worker.worker", "isolation": "spawn"}, "would have no effect"),
        ({"worker": "worker"}, "a path such as"),
        ("shop", "must be a dict"),
    ],
)
def test_a_wrong_setting_is_named_by_the_client_and_by_a_system_check(settings, setting, said):
    settings.MILVAION = setting

    with pytest.raises(ConfigurationError, match=said):
        get_client()
    assert [said in each.msg for each in checks.run_checks() if each.id.endswith("E001")] == [True]


def test_the_process_shares_its_clients_until_the_setting_changes(settings):
    with pytest.raises(ConfigurationError, match='Add "api_url" to the setting MILVAION'):
        get_client()
    settings.MILVAION = {"api_url": URL}
    first = (get_client(), get_async_client())

    assert list(map(type, first)) == [Client, AsyncClient]
    assert (get_client(), get_async_client()) == first
    settings.MILVAION = {"worker": "shop.own_worker:worker"}
    assert not {get_client(), get_async_client()} & set(first)
    assert conf.client_options() == {"worker_id": "own", "api_url": URL}


def test_a_test_replaces_the_clients_and_a_job_uses_its_own():
    with_api = new_worker(api_url=URL)
    install(with_api, autodiscover=True)

    with use_client(LocalScheduler(worker)) as scheduler:
        with use_client(Client(URL)) as inner:
            assert get_client() is inner
            with pytest.raises(ConfigurationError, match="no async client"):
                get_async_client()
        assert (get_client(), get_async_client()) == (scheduler, scheduler.async_client)
        assert run_job(with_api, "ClientsJob").result is True


def test_leaving_a_block_restores_the_enclosing_client_even_if_a_client_is_used_twice():
    outer, inner = Client(URL), Client(URL)

    with use_client(outer), use_client(inner):
        with use_client(outer):
            assert get_client() is outer
        assert get_client() is inner


def test_autodiscovery_is_off_by_default():
    plain = new_worker()
    install(plain)

    with pytest.raises(InvalidRequestError, match="no job 'PingJob'"):
        run_job(plain, "PingJob")
    assert run_job(worker, "PingJob").result == "pong"


@pytest.fixture
def add_app(settings, tmp_path, monkeypatch):
    def add(**modules):
        (tmp_path / "extra").mkdir()
        for name, source in {"__init__": "", **modules}.items():
            (tmp_path / f"extra/{name}.py").write_text(f"from milvaion_worker import *\n{source}")
        monkeypatch.syspath_prepend(tmp_path)
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "extra"]

    yield add
    for name in [name for name in sys.modules if name.partition(".")[0] == "extra"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("source", "error", "said"),
    [
        ("import not_installed", ModuleNotFoundError, "not_installed"),
        ("import extra.jobs.nothing", ModuleNotFoundError, "nothing"),
        ("registry = Jobs()", ConfigurationError, "extra.jobs has its Jobs in 'registry'"),
    ],
)
def test_a_mistake_in_a_jobs_module_is_not_swallowed(add_app, source, error, said):
    add_app(jobs=source)

    with pytest.raises(error, match=said):
        install(new_worker(), autodiscover=True)


def test_a_jobs_module_that_imports_its_worker_loses_no_job(add_app):
    add_app(
        worker="from milvaion_worker.contrib.django import install\n"
        "worker = Worker(WorkerOptions(worker_id='shop'))\n"
        "install(worker, autodiscover=True)",
        jobs="from extra.worker import worker\njobs = Jobs()\njobs.add_job('Late', lambda ctx: 1)",
    )

    assert run_job(importlib.import_module("extra.jobs").worker, "Late").result == 1


@pytest.mark.django_db(transaction=True)
def test_typed_data_is_checked_before_the_commit():
    @dataclasses.dataclass
    class Refund:
        cents: int

    refund = JobRef("RefundJob", data=Refund)
    client = mock.create_autospec(Client)

    with transaction.atomic():
        for job, data in [(pay, "one"), (pay, None), (count, 1), (refund, {"cent": 1})]:
            with pytest.raises(InvalidRequestError, match="does not fit"):
                dispatch_on_commit(client, job, data)
        dispatch_on_commit(client, refund, Refund(1), expires=60)
        client.dispatch.assert_not_called()

    client.dispatch.assert_called_once_with(refund, {"cents": 1}, expires=60)


@pytest.mark.django_db(transaction=True)
def test_a_robust_dispatch_that_fails_is_logged_and_later_callbacks_run(caplog):
    client, later = mock.Mock(), mock.Mock()
    client.dispatch.side_effect = [UnavailableError("It is down."), KeyError("pears")] * 2

    with transaction.atomic():
        dispatch_on_commit(client, pay, 1, robust=True)
        dispatch_on_commit(client, "MailJob", "pears", robust=True)
        transaction.on_commit(later)
        with pytest.raises(InvalidRequestError):
            dispatch_on_commit(client, pay, "one", robust=True)

    later.assert_called_once()
    assert caplog.messages == [
        "The dispatch of PayJob after the commit failed with UnavailableError: It is down.",
        "The dispatch of MailJob after the commit failed with KeyError",
    ]
    with pytest.raises(UnavailableError):
        dispatch_on_commit(client, pay, 1)
    dispatch_on_commit(client, pay, 1, robust=True)
    assert "pears" not in caplog.text


def test_the_threads_and_listeners_of_a_local_job_stay_local(settings):
    settings.MILVAION = {"worker_id": "shop", "api_url": URL}
    local, seen = new_worker(), []
    local.on(JobFinished)(lambda _event: seen.append(get_client()._backend.is_local))

    @local.job("PoolJob")
    def pool(ctx):
        with ThreadPoolExecutor() as threads:
            seen.append(threads.submit(get_async_client).result()._backend.is_local)

    run_job(local, pool)
    with LocalScheduler(local, isolated=False) as scheduler:
        scheduler.dispatch(pool).wait(30)

    assert seen == [True] * 4
    assert not get_client()._backend.is_local


def test_a_task_is_enqueued_and_run_while_time_is_frozen():
    with freeze_time("2020-01-01", real_asyncio=True), LocalScheduler(worker) as scheduler:
        result = echo.enqueue(only=1)
        scheduler.drain(30)
        result.refresh()

    assert (result.return_value, result.enqueued_at.year) == (1, 2020)
