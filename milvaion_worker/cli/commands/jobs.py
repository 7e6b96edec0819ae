"""`milvaion-worker jobs`: what an app can run."""

import json
from collections.abc import Iterator
from typing import Any

import click

from milvaion_worker.cli.arguments.loading import load_offline_worker
from milvaion_worker.cli.failures import WRONG_CALL, Failure, explained
from milvaion_worker.cli.output.terminal import echo, paint
from milvaion_worker.jobs.data.job_form import IS_EXAMPLE
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.worker import app_of

_WAITS_SHOWN = 3
_SHOWN_SEPARATELY = ("execution_timeout", "max_retries", "base_retry_delay", "backoff")


@click.command("jobs")
@click.argument("app")
def command(app: str) -> None:
    """List the app's jobs, with their options and data fields."""
    worker = load_offline_worker(app)
    with explained(WRONG_CALL):
        jobs = app_of(worker).jobs.values()
    if not jobs:
        raise Failure(f"{app} has no jobs. Register one with @worker.job.")
    for job in jobs:
        echo(paint(job.name, bold=True))
        for label, lines in _facts(job).items():
            for number, line in enumerate(lines):
                echo(f"  {paint(('' if number else label).ljust(8), 'cyan')} {paint(line)}")


def _facts(job: Job) -> dict[str, list[str]]:
    schema = job.definition.data_schema or {}
    takes_data = schema or job.definition.shape.data_parameter
    return {
        "timeout": [f"{job.timeout:g} s" if job.timeout else "none"],
        "retries": [_retries(job)],
        "options": list(_other_options(job)),
        "data": list(_fields(schema)) or [_type(schema) if takes_data else "none"],
    }


def _retries(job: Job) -> str:
    policy = job.policy
    if not policy.max_retries:
        return "none"
    numbers = range(1, min(policy.max_retries, _WAITS_SHOWN) + 1)
    # The middle of the jitter's range, so that the listing is the same each time.
    waits = [f"{policy.delay(number, roll=lambda: 0.5):g} s" for number in numbers]
    count = "unlimited" if policy.max_retries == INT32_MAX else policy.max_retries
    return f"{count}, after {', '.join(waits)}{', ...' * (policy.max_retries > _WAITS_SHOWN)}"


def _other_options(job: Job) -> Iterator[str]:
    options = job.definition.options
    for info in options.describe():
        value = getattr(options, info.name)
        if not (value is None or info.name in _SHOWN_SEPARATELY or info.name.endswith("_schema")):
            yield f"{info.name}={value!r}"


def _fields(schema: Any, prefix: str = "") -> Iterator[str]:
    if not isinstance(schema, dict):  # `true` is a schema too.
        return
    for name, field in schema.get("properties", {}).items():
        if name in schema.get("required", ()):
            note = ", required"
        elif isinstance(field, dict) and "default" in field and IS_EXAMPLE not in field:
            note = f" = {_json(field['default'])}"
        else:
            note = ""
        yield f"{prefix}{name}: {_type(field)}{note}"
        yield from _fields(field, f"{prefix}{name}.")
    yield from _fields(schema.get("items"), f"{prefix.removesuffix('.')}[].")


def _type(schema: Any) -> str:
    match schema:
        case {"enum": choices}:
            return " | ".join(map(_json, choices))
        case {"anyOf": choices} | {"oneOf": choices}:
            return " | ".join(map(_type, choices))
        case {"type": "array", "items": items}:
            return f"array of {_type(items)}"
        case {"format": name} | {"type": name}:
            return str(name)
    return "any JSON"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
