import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milvaion_worker import InvalidRequestError
from milvaion_worker.client.dispatches import checked_dispatch
from milvaion_worker.jobs.data.dispatch_data import JsonText, dispatch_data
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.payload import RunOptions, read_payload

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(TEXT | st.just("data"), inner, max_size=3)
    ),
    max_leaves=6,
)


def nested(levels):
    return functools.reduce(lambda inner, _: [inner], range(levels), "s3cr3t")


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(JSON, st.none() | st.integers(1, 100))
def test_a_handler_gets_the_data_that_was_dispatched(data, max_attempts):
    payload = read_payload(dispatch_data(data, RunOptions(max_attempts)))

    assert (read_data(payload.raw_data), payload.options.max_attempts) == (data, max_attempts)


@pytest.mark.parametrize("text", ['{"a": [19.90,1E-2], "}": "\\""}', "[ 19.90 ]", "19.90", "{}"])
def test_the_reserved_key_comes_and_goes_without_touching_a_number(text):
    assert read_payload(dispatch_data(JsonText(f" {text}\r\n"), RunOptions(2))) == (
        text,
        RunOptions(2),
    )


def test_the_reserved_key_keeps_its_stored_form():
    assert dispatch_data({"n": 1}, RunOptions(2)) == '{"n": 1, "__milvaion__": {"maxAttempts": 2}}'
    assert read_payload('{"__milvaion__":{"maxAttempts":2,"data":[1]}}') == ("[1]", RunOptions(2))
    assert read_payload('{"__milvaion__":{"maxAttempts":"2"}}') == ("{}", RunOptions())
    assert read_payload('{"__milvaion__":') == ('{"__milvaion__":', RunOptions())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"a": ["Hi {{secret:s3cr3t}}"]}, "allow_secret_references"),
        ({"{{ Secret\n:s3cr3t}}": 1}, "allow_secret_references"),
        (JsonText('"\\u007b{secret:s3cr3t}}"'), "allow_secret_references"),
        (JsonText('"{{\\u00a0secret\\u2003:s3cr3t}}"'), "allow_secret_references"),
        (JsonText('{"a": "{{secret:s3cr3t}}", "a": 1}'), "allow_secret_references"),
        ({"__milvaion__": {"data": "s3cr3t"}}, "reserved"),
        ([float("nan"), "s3cr3t"], "NaN"),
        ("s3cr3t\0", "NUL"),
        ({"s3cr3t\ud800": 1}, "surrogate"),
        ({"s3cr3t": object()}, "no form for object"),
        (nested(65), "64 levels"),
        (nested(100_000), "64 levels"),
        ("s3cr3t" * 700_000, "4,000,000"),
    ],
    ids=lambda value: (
        value if isinstance(value, str) and value.isprintable() and len(value) < 30 else ""
    ),
)
def test_data_that_would_not_arrive_as_given_is_refused_without_quoting_it(data, cause):
    with pytest.raises(InvalidRequestError, match=cause) as raised:
        dispatch_data(data)

    assert "s3cr3t" not in str(raised.value)


def test_data_at_the_limits_is_accepted():
    for data in (nested(64), "{{name}} has a secret: none", "\\u0000"):
        assert json.loads(dispatch_data(data)) == data


def test_the_levels_that_the_reserved_key_adds_count():
    assert read_payload(dispatch_data(nested(62), RunOptions(2))).options.max_attempts == 2
    with pytest.raises(InvalidRequestError, match="64 levels"):
        dispatch_data(nested(63), RunOptions(2))


TRACE = {"traceparent": "00-1-2-01"}


@pytest.mark.parametrize("data", [{"n": 1}, {}, [1], "text", None])
def test_every_option_arrives_beside_the_data(data):
    options = RunOptions(max_attempts=2, expires_at=1_900_000_000.5, trace=TRACE)

    payload = read_payload(dispatch_data(data, options))

    assert (json.loads(payload.raw_data or "null"), payload.options) == (data, options)


def test_members_of_the_wrong_type_or_of_a_later_release_are_ignored():
    reserved = {"expiresAt": [], "trace": {"traceparent": 1}, "later": True}

    assert read_payload(json.dumps({"n": 1, "__milvaion__": reserved})) == (
        '{"n": 1}',
        RunOptions(),
    )


def test_a_trace_cannot_pull_a_secret_in():
    options = RunOptions(trace=TRACE | {"tracestate": "a={{secret:smtp}}"})

    assert read_payload(dispatch_data({}, options)).options.trace == TRACE


def test_a_trace_never_wraps_the_data_of_a_worker_that_may_use_another_sdk():
    def trace_sent(data, worker_id):
        dispatch = checked_dispatch(Target("AJob", worker_id), data, TRACE)
        return read_payload(dispatch.raw_data).options.trace

    assert trace_sent({"n": 1}, "billing") == trace_sent(1, None) == TRACE
    assert checked_dispatch(Target("AJob", "billing"), 1, TRACE).raw_data == "1"
