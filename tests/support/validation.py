"""Checks a worker's messages at least as strictly as the scheduler, which drops bad ones unseen."""

import collections
import decimal
import functools
import json
import re

import jsonschema

from tests.support.messages import PROTOCOL_FILES, Kind, Status, is_retirement

_LONGEST_REMEMBERED = 100
_MAX_DEPTH = 64
_MAX_DEAD_LETTER_EXCEPTION = 3000
_MAX_DEAD_LETTER_NAME = 200


def find_problems(messages, runs_allowed):
    """`runs_allowed` maps an occurrence id to the number of final statuses that it may get."""
    problems = [
        f"{problem[:300]}\n    in {message!r}"
        for message in messages
        for problem in _check_message(message)
    ]
    return problems or list(_check_order(messages, runs_allowed))


def parse_strictly(text):
    """Tells 30.0 from 30 and refuses NaN, as .NET does and JSON Schema and Python do not."""

    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_float=decimal.Decimal, parse_constant=refuse)


@functools.cache
def _validator(name):
    schema = json.loads((PROTOCOL_FILES / "schemas" / f"{name}.schema.json").read_text())
    usual, fitting = jsonschema.Draft202012Validator, set()

    def check_reference(validator, reference, value, parent):
        """Following a reference is slow, and a batch of logs repeats a few short texts."""
        is_short_text = isinstance(value, str) and len(value) <= _LONGEST_REMEMBERED
        if is_short_text and (reference, value) in fitting:
            return []
        errors = list(usual.VALIDATORS["$ref"](validator, reference, value, parent))
        if is_short_text and not errors:
            fitting.add((reference, value))
        return errors

    return jsonschema.validators.extend(usual, {"$ref": check_reference})(schema)


def _check_schema(name, value):
    return [f"{error.json_path}: {error.message}" for error in _validator(name).iter_errors(value)]


def _check_message(message):
    yield from message.envelope_problems
    if message.kind in (Kind.RETRY, Kind.UNREADABLE):
        return  # Their bodies are the scheduler's own.
    try:
        body = parse_strictly(message.body.decode())
        if _depth(body) > _MAX_DEPTH:
            yield f"It nests more than {_MAX_DEPTH} levels."
        else:
            yield from _check_schema(message.kind, body) or _FURTHER_CHECKS[message.kind](body)
    except (ValueError, RecursionError) as error:
        yield f"It is not strict JSON, or holds a text that should be: {error}"


def _depth(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _check_instance(body):
    if not re.fullmatch(re.escape(body["workerId"]) + "-[0-9a-f]{8}", body["instanceId"]):
        yield "instanceId is not the worker id followed by 8 hex digits."


def _check_status(body):
    yield from _check_instance(body)
    if body.get("correlationId", body["occurrenceId"]) != body["occurrenceId"]:
        yield "correlationId differs from occurrenceId."
    error, by_nobody = body.get("exception"), ("The run expired", "Duplicate of run")
    if body["status"] == Status.CANCELLED and error and not error.startswith(by_nobody):
        yield "The exception would replace the scheduler's note of who cancelled."


def _check_log_batch(body):
    if body["count"] != len(body["logs"]):
        yield "count is not the number of entries."


def _check_registration(body):
    yield from _check_instance(body)
    metadata = parse_strictly(body["metadata"])
    if problems := _check_schema("registration-metadata", metadata):
        yield from problems
        return
    names = set(body["jobTypes"])
    if set(body["routingPatterns"]) != names:
        yield "routingPatterns does not have exactly the names in jobTypes."
    if {config["JobType"] for config in metadata["JobConfigs"]} != names:
        yield "JobConfigs does not have exactly the names in jobTypes."
    for definitions in ("jobDataDefinitions", "jobResultDefinitions"):
        for name, schema in body[definitions].items():
            parse_strictly(schema)
            if name not in names:
                yield f"{definitions} has {name!r}, which is not in jobTypes."


def _check_dead_letter(body):
    if body.get("jobData") is not None:
        parse_strictly(body["jobData"])
    limits = {"exception": _MAX_DEAD_LETTER_EXCEPTION, "displayName": _MAX_DEAD_LETTER_NAME}
    for name, limit in limits.items():
        if len(body[name].encode("utf-16-le")) // 2 > limit:
            yield f"{name} is longer than {limit} UTF-16 units."


_FURTHER_CHECKS = {
    Kind.STATUS: _check_status,
    Kind.LOG_BATCH: _check_log_batch,
    Kind.HEARTBEAT: _check_instance,
    Kind.REGISTRATION: _check_registration,
    Kind.DEAD_LETTER: _check_dead_letter,
}


def _check_order(messages, runs_allowed):
    """The scheduler keeps whatever arrives last, so a late message undoes an ending."""
    endings = collections.Counter()
    departed = set()
    for message in messages:
        if message.kind is Kind.STATUS:
            occurrence_id = message["occurrenceId"]
            if occurrence_id not in runs_allowed:
                yield f"A status for an occurrence that was never dispatched: {message!r}"
            elif endings[occurrence_id] >= runs_allowed[occurrence_id]:
                yield f"A status after the final one: {message!r}"
            endings[occurrence_id] += message["status"] != Status.RUNNING
        elif message.kind is Kind.HEARTBEAT and not is_retirement(message):
            if message["instanceId"] in departed:
                yield f"A heartbeat after the final one: {message!r}"
            if message["isStopping"]:
                departed.add(message["instanceId"])
