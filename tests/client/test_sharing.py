"""One client among threads, event loops, forks and jobs."""

import asyncio
import contextlib
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from milvaion_worker import AsyncClient, AsyncRun, Client, ConfigurationError, Run
from milvaion_worker.testing import LocalScheduler, run_job
from tests.support.jobs import succeed
from tests.support.rest import LATE
from tests.support.rest.accounts import KEY, PASSWORD, USER
from tests.support.waiting import DEADLINE


@pytest.mark.parametrize(("blocking", "asynchronous"), [(Client, AsyncClient), (Run, AsyncRun)])
def test_both_clients_have_the_same_operations(blocking, asynchronous):
    def parameters(cls):
        members = inspect.getmembers(cls, inspect.isfunction)
        return {n: inspect.signature(f).parameters for n, f in members if not n.startswith("_")}

    assert parameters(blocking) == parameters(asynchronous)


def test_threads_share_one_login_and_one_definition(api, connect):
    client = connect(api_key=None, api_username=USER, api_password=PASSWORD)

    with ThreadPoolExecutor(8) as threads:
        runs = list(threads.map(client.dispatch, ["MailJob"] * 16))

    assert len({run.id for run in runs}) == 16
    assert len(api.store.jobs) == len(api.accounts.tokens) == 1


def test_an_async_client_serves_concurrent_tasks_and_one_loop_after_another(api):
    client = AsyncClient(**api.options, worker_id="shop")

    async def dispatch_some():
        await asyncio.gather(*(client.dispatch("MailJob") for _ in range(4)))

    asyncio.run(dispatch_some())
    asyncio.run(dispatch_some())

    assert (len(api.store.jobs), len(api.store.occurrences)) == (1, 8)


def test_a_forked_job_uses_a_connection_of_its_own_and_spares_its_parents(api, client, worker):
    @worker.job("FanOutJob")
    def fan_out(ctx):
        with client:
            return client.dispatch("MailJob").id

    client.dispatch("MailJob")
    attempt = run_job(worker, "FanOutJob", isolated=True)
    client.dispatch("MailJob")

    before, in_job, after = (call.client_port for call in api.calls[-3:])
    assert attempt.result in api.store.occurrences
    assert before == after != in_job


@pytest.mark.parametrize("isolated", [True, False])
def test_a_job_can_dispatch_through_the_local_scheduler_that_runs_it(worker, isolated):
    scheduler = LocalScheduler(worker, isolated=isolated)
    worker.add_job("StepJob", succeed)

    @worker.job("FanOutJob")
    async def fan_out(ctx):
        with pytest.raises(ConfigurationError, match="no job"):
            scheduler.dispatch("Nothing")
        run = await scheduler.async_client.dispatch("StepJob")
        return (await run.wait()).result

    with scheduler:
        assert scheduler.dispatch("FanOutJob").wait(DEADLINE).result == "done"
        assert scheduler.stats().completed == 2


@pytest.mark.parametrize("isolated", [True, False])
def test_code_that_closes_its_client_does_not_stop_the_local_scheduler(worker, isolated):
    scheduler = LocalScheduler(worker, isolated=isolated)
    worker.add_job("StepJob", succeed)

    @worker.job("FanOutJob")
    async def fan_out(ctx):
        with scheduler as client:
            run = client.dispatch("StepJob")
        client.close()
        return run.id

    with scheduler:
        with scheduler as client:
            run = client.dispatch("FanOutJob")
        assert scheduler.get_run(run.wait(DEADLINE).result).wait(DEADLINE).result == "done"

    with pytest.raises(RuntimeError, match="has stopped"):
        scheduler.dispatch("StepJob")


@pytest.mark.parametrize("version", [LATE])
def test_from_env_reads_variables_as_they_are_typed(api, monkeypatch):
    monkeypatch.delenv("MILVAION_API_URL", raising=False)
    with pytest.raises(ConfigurationError, match="Set MILVAION_API_URL"):
        Client.from_env()
    monkeypatch.setenv("MILVAION_API_URL", f" {api.url}/\r\n")
    monkeypatch.setenv("MILVAION_API_KEY", f'"{KEY}"')
    monkeypatch.setenv("MILVAION_WORKER_ID", "other")

    with Client.from_env(worker_id="shop") as client:
        assert client.dispatch("MailJob").id in api.store.occurrences


@pytest.mark.parametrize(
    "options",
    [
        {"api_url": "milvaion.example.com"},
        {"api_url": "https://ada:s3cr3t@milvaion.example.com"},
        {"api_key": "s3cr3t\n"},
        {"api_password": "s3cr3t"},
    ],
)
def test_a_bad_option_is_named_and_not_quoted(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))) as raised:
        Client(**{"api_url": "http://127.0.0.1"} | options)

    assert "s3cr3t" not in str(raised.value)


def test_importing_the_package_loads_no_broker_or_http_library():
    code = "import sys, milvaion_worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"httpx", "aiormq", "redis", "confluent_kafka", "asyncio"} & set(loaded)


@pytest.mark.parametrize("client_class", [Client, AsyncClient])
def test_only_the_apps_own_http_calls_reach_a_jobs_log(api, connect, make_worker):
    worker = make_worker(job_log_level="DEBUG")

    @worker.job("ParentJob")
    def parent(ctx):
        with contextlib.closing(connect()) as client:
            client.dispatch("MailJob")
        ctx.log("now the app's own")
        httpx.get(f"{api.url}/own")

    warning, *logs = run_job(worker, "ParentJob").logs

    assert "a Client of its own" in warning.message
    assert logs[0].message == "now the app's own"
    (request,) = [line for line in logs if line.category == "httpx"]
    assert f"GET {api.url}/own" in request.message
