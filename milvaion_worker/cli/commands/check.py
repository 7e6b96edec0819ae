"""`milvaion-worker check`: would the worker start here, and if not, what has to change."""

import asyncio
import traceback
from collections.abc import AsyncIterator

import click

from milvaion_worker.cli.arguments.option_flags import Flags, load_with_flags, option_flags
from milvaion_worker.cli.failures import FAILED, Failure, explained
from milvaion_worker.cli.local import check_app, check_variables
from milvaion_worker.cli.output.terminal import echo, lines_of, paint
from milvaion_worker.cli.remote import check_redis
from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.registration.limits import require_redis
from milvaion_worker.options import WorkerOptions, seconds
from milvaion_worker.options.kinds import without_login
from milvaion_worker.options.rabbitmq_url import host_urls
from milvaion_worker.options.worker import require_transport
from milvaion_worker.runtime.telemetry.connection_events import WITHOUT_REDIS
from milvaion_worker.runtime.telemetry.stderr_log import configure_unless_done
from milvaion_worker.transports.findings import Finding
from milvaion_worker.transports.problems import Cause, diagnose
from milvaion_worker.worker import app_of, has_use_for_warm_ups, run_warm_ups

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_LONGEST_WAIT = 10.0


@click.command("check", params=option_flags())
@click.argument("app")
def command(app: str, **flags: str | bool | None) -> None:
    """Test the options, the app, the limits, the broker and Redis, without taking a job.

    It takes the flags of `run`, calls the warm-ups, and exits 1 if a line says `fail`.
    """
    loaded, of_options = _load(app, flags)
    local = [of_options, *check_variables.find_misspelt()]
    if loaded:
        local += [*check_variables.find_overridden(loaded.options), *check_app.inspect(loaded)]
    if not asyncio.run(_report(loaded, local)):
        raise SystemExit(FAILED)


def _load(source: str, flags: Flags) -> tuple[App | None, Finding]:
    try:
        with explained(FAILED):
            worker = load_with_flags(source, flags)
            require_transport(worker.options)
            if has_use_for_warm_ups(worker):
                run_warm_ups(worker)
            app = app_of(worker)
            require_redis(app.limits, app.options)
            configure_unless_done(app.options.logger)
    except Failure as failure:
        if failure.exit_code != FAILED:
            raise
        return None, Finding("fail", "options", failure.message)
    if not app.jobs:
        text = "The worker has no jobs, and would not start. Register one with @worker.job."
        return app, Finding("warn", "options", text)
    options = app.options
    text = f"{options.worker_id} has {len(app.jobs)} job(s) and {options.max_parallel_jobs} slot(s)"
    return app, Finding("ok", "options", text)


async def _report(app: App | None, local: list[Finding]) -> bool:
    """Print each finding as it comes, and say whether all passed."""
    passed = True
    async for finding in _findings(app, local):
        passed &= finding.verdict != "fail"
        verdict = paint(f"{finding.verdict:<5}", _COLOURS[finding.verdict])
        echo(f"{verdict} {finding.subject:<9} " + "\n".join(map(paint, lines_of(finding.text))))
    return passed


async def _findings(app: App | None, local: list[Finding]) -> AsyncIterator[Finding]:
    for finding in local:
        yield finding
    if app:
        for inspect in (_inspect_broker, _inspect_redis):
            for finding in await inspect(app):
                yield finding


async def _inspect_broker(app: App) -> list[Finding]:
    return await (_inspect_kafka if app.options.transport == "kafka" else _inspect_rabbitmq)(app)


async def _inspect_kafka(app: App) -> list[Finding]:
    from milvaion_worker.transports.kafka.inspection import inspect

    address = ",".join(app.options.kafka.brokers)
    setting = "brokers (MILVAION_KAFKA_BOOTSTRAP_SERVERS), tls and sasl_mechanism"
    return await _gather(inspect(app), app.options, "Kafka", address, setting)


async def _inspect_rabbitmq(app: App) -> list[Finding]:
    """A line for each host, and then the queues as the first host that works has them."""
    from milvaion_worker.transports.rabbitmq.inspection import inspect_login, inspect_queues

    async def gather(inspection: AsyncIterator[Finding], url: str) -> list[Finding]:
        setting = "rabbitmq_url (MILVAION_RABBITMQ_URL)"
        return await _gather(inspection, app.options, "RabbitMQ", without_login(url), setting)

    urls = host_urls(app.options.rabbitmq_url)
    logins = await asyncio.gather(*(gather(inspect_login(url), url) for url in urls))
    working = [url for url, (login, *_) in zip(urls, logins, strict=True) if login.verdict == "ok"]
    findings = []
    for url, (login, *_) in zip(urls, logins, strict=True):
        if len(urls) > 1 and without_login(url) not in login.text:
            login = login._replace(text=f"At {without_login(url)}: {login.text}")
        if working and url not in working:
            login = login._replace(verdict="warn")  # The worker starts on another host.
        findings.append(login)
    if working:
        findings += await gather(inspect_queues(app, working[0]), working[0])
    return findings


async def _inspect_redis(app: App) -> list[Finding]:
    if not (url := app.options.redis_url):
        text = f"It is off, so {WITHOUT_REDIS}. Set redis_url (MILVAION_REDIS_URL)."
        return [Finding("warn", "Redis", text)]
    inspection, setting = check_redis.inspect(url, app), "redis_url (MILVAION_REDIS_URL)"
    return await _gather(inspection, app.options, "Redis", without_login(url), setting)


async def _gather(
    inspection: AsyncIterator[Finding],
    options: WorkerOptions,
    service: str,
    address: str,
    setting: str,
) -> list[Finding]:
    """Collect an inspection's findings. An error or a timeout becomes the last finding."""
    findings = []
    try:
        async with asyncio.timeout(min(seconds(options.startup_timeout), _LONGEST_WAIT)):
            async for finding in inspection:
                findings.append(finding)
    except ConfigurationError as refusal:
        findings.append(Finding("fail", service, str(refusal)))
    except Exception as error:
        problem = diagnose(error)
        text = f"{problem.sentence(address)}."
        if problem.cause is Cause.OUTAGE:
            text += f" Start {service}, or correct {setting}."
        elif problem.cause is Cause.BUG:
            text += "\n" + "".join(traceback.format_exception(error)).rstrip()
        findings.append(Finding("fail", service, text))
    return findings
