import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milvaion_worker.protocol.incoming import (
    UnreadableMessage,
    read_cancellation,
    read_data,
    read_job,
)
from tests.support.messages import load_samples

JOB_ID = "019b7a10-5c2e-7d41-9a63-2f8e4b1c7d05"
FIRST, SECOND, THIRD = (f"01a1c3f2-8b44-7e19-b5d2-6c0a9f3e710{n}" for n in "abc")
DELIVERIES = load_samples("amqp-*") | load_samples("kafka-*")
CANCELLATIONS = load_samples("cancel-*")

any_text = st.text(st.characters() | st.sampled_from("\x00\ud800\udfff"), max_size=12)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=5,
)
any_header = any_json | st.binary(max_size=12) | st.binary(max_size=12).map(bytearray)


def body(**fields):
    return json.dumps({"id": JOB_ID, "jobNameInWorker": "SendEmailJob", **fields}).encode()


def job_with(**fields):
    return read_job(body(**fields), {"OccurrenceId": FIRST}).job


@pytest.mark.parametrize("sample", DELIVERIES.values(), ids=DELIVERIES)
def test_deliveries_of_every_scheduler_version_and_sdk_are_read(sample):
    message = read_job(
        sample["body"].encode(), sample["headers"], sample["properties"].get("correlation_id")
    )

    assert {
        "occurrenceId": message.occurrence_id,
        "jobId": message.job.id,
        "jobName": message.job.name,
        "retryCount": message.retry_count,
        "data": read_data(message.job.raw_data),
        "executionTimeoutSeconds": message.job.execution_timeout,
        "notBeforeMs": message.not_before and round(message.not_before * 1000),
    } == {"notBeforeMs": None, **sample["expect"]}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"OccurrenceId": FIRST, "CorrelationId": SECOND}, FIRST),
        ({"OccurrenceId": FIRST.upper().encode()}, FIRST),
        ({"OccurrenceId": bytearray(FIRST.encode())}, FIRST),
        ({"OccurrenceId": "any", "CorrelationId": SECOND}, SECOND),
        ({"OccurrenceId": b"\xff", "CorrelationId": 7}, THIRD),
        ({"OccurrenceId": "00000000-0000-0000-0000-000000000000"}, THIRD),
        ({}, THIRD),
    ],
)
def test_the_occurrence_id_is_the_first_guid_among_its_three_places(headers, expected):
    assert read_job(body(), headers, THIRD).occurrence_id == expected


@pytest.mark.parametrize(
    ("header", "count"),
    [(2, 2), ("2", 2), (b"2", 2), (2**40, 2**31 - 1), (-1, 0), ("two", 0), (None, 0), (True, 0)],
)
def test_the_retry_count_is_any_integer_or_decimal_text_and_else_zero(header, count):
    assert read_job(body(), {"x-retry-count": header}, FIRST).retry_count == count


@pytest.mark.parametrize(
    ("text", "microsecond"),
    [
        ("2026-12-14T09:00:00Z", 0),
        ("2026-12-14T09:00:00", 0),
        ("2026-12-14T09:00:00.2Z", 200_000),
        ("2026-12-14T09:00:00.1234567", 123_456),
        ("2026-12-14T12:00:00.123+03:00", 123_000),
    ],
)
def test_a_date_has_any_precision_and_zone(text, microsecond):
    assert job_with(executeAt=text).execute_at == datetime(2026, 12, 14, 9, 0, 0, microsecond, UTC)


@pytest.mark.parametrize(
    "text",
    ["0001-01-01T00:00:00", "0001-01-01T00:00:00+03:00", "9999-12-31T23:59:59-05:00", "soon", None],
)
def test_year_one_and_impossible_dates_mean_none(text):
    assert job_with(executeAt=text).execute_at is None


@pytest.mark.parametrize("blank", [None, "", " \r\n"])
def test_blank_data_is_no_data_and_a_blank_display_name_is_the_jobs_name(blank):
    job = job_with(jobData=blank, displayName=blank)

    assert (job.raw_data, job.display_name) == (None, "SendEmailJob")


@pytest.mark.parametrize(("given_seconds", "timeout"), [(None, None), (90, 90), (0, 0), (-1, 0)])
def test_a_timeout_of_zero_or_less_differs_from_an_absent_one(given_seconds, timeout):
    assert job_with(executionTimeoutSeconds=given_seconds).execution_timeout == timeout


def test_unknown_fields_reach_the_handler_but_data_stays_out_of_repr():
    job = job_with(ProjectId=7, jobData='"s3cr3t"')

    assert job["projectId"] == 7
    assert "s3cr3t" not in repr(job)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"", "UTF-8 JSON"),
        (b"\xff\xfe{\x00}\x00", "UTF-8 JSON"),
        (b"[" * 200_000, "UTF-8 JSON"),
        (b"null", "not a JSON object"),
        (b"[]", "not a JSON object"),
        (body(id=None), "no job id"),
        (body(id="7"), "no job id"),
        (body(jobNameInWorker=" "), "no jobNameInWorker"),
        (body(jobNameInWorker=7), "no jobNameInWorker"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_message_that_is_no_job_says_why(message, reason):
    with pytest.raises(UnreadableMessage, match=reason):
        read_job(message, {"OccurrenceId": FIRST})


def test_a_message_without_an_occurrence_id_is_unreadable():
    with pytest.raises(UnreadableMessage, match="no occurrence id"):
        read_job(body(), {}, "not a guid")


@pytest.mark.parametrize(
    ("raw", "problem"),
    [
        ('{"token": s3cr3t}', "line 1, column 11"),
        ('["s3cr3t", NaN]', "no NaN"),
        ('["s3cr3t", ' + "[" * 200_000, "nested too deeply"),
    ],
    ids=["syntax", "nan", "depth"],
)
def test_bad_job_data_is_located_but_never_quoted(raw, problem):
    with pytest.raises(ValueError, match=problem) as caught:
        read_data(job_with(jobData=raw).raw_data)

    assert "s3cr3t" not in str(caught.value)
    assert caught.value.__context__ is None


@given(st.binary(max_size=40) | any_json.map(lambda value: json.dumps(value).encode()))
def test_arbitrary_bytes_are_unreadable_and_cancel_nothing(message):
    assert read_cancellation(message) is None
    with pytest.raises(UnreadableMessage):
        read_job(message, {"OccurrenceId": FIRST})


@given(
    st.dictionaries(
        st.sampled_from(
            [
                "jobData",
                "displayName",
                "executeAt",
                "executionTimeoutSeconds",
                "zombieTimeoutMinutes",
            ]
        ),
        any_json,
    ),
    st.dictionaries(st.sampled_from(["OccurrenceId", "x-retry-count", "x-not-before"]), any_header),
)
def test_no_value_in_an_optional_field_or_header_makes_a_job_unusable(fields, headers):
    message = read_job(body(**fields), headers, FIRST)
    job = message.job

    assert message.occurrence_id == FIRST
    assert 0 <= message.retry_count < 2**31
    assert 0 <= (job.execution_timeout or 0) < 2**31
    assert job.zombie_timeout is None or job.zombie_timeout >= 60
    assert job.execute_at is None or job.execute_at.tzinfo is UTC
    assert job.raw_data is None or job.raw_data.strip()
    assert b"\x00" not in job.display_name.encode()


@given(st.randoms(use_true_random=False), st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_the_case_of_names_and_a_byte_order_mark_change_nothing(random, mark):
    fields = json.loads(body(jobData="[1]", executionTimeoutSeconds=9))
    recased = {
        "".join(random.choice([c.lower(), c.upper()]) for c in name): value
        for name, value in fields.items()
    }

    job = read_job(mark + json.dumps(recased).encode(), {}, FIRST).job

    assert (job.id, job.name) == (JOB_ID, "SendEmailJob")
    assert (job.raw_data, job.execution_timeout) == ("[1]", 9)


@pytest.mark.parametrize("data", ['{"sum":99999999999999.99, "}": [19.90, "\\""]}', "19.90"])
def test_data_that_is_not_in_a_string_keeps_its_digits(data):
    body = f'{{ "id": "{JOB_ID}",\n"JobData" : {data} , "jobNameInWorker": "PayJob"}}'

    assert read_job(body.encode(), {}, FIRST).job.raw_data == data


@pytest.mark.parametrize("sample", CANCELLATIONS.values(), ids=CANCELLATIONS)
def test_cancellations_of_every_scheduler_version_are_read(sample):
    assert read_cancellation(sample["body"].encode()) == sample["expect"]["occurrenceId"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"OccurrenceId": FIRST, "CorrelationId": SECOND}, FIRST),
        ({"OccurrenceId": None, "CorrelationId": SECOND}, SECOND),
        ({"occurrenceId": FIRST.upper()}, FIRST),
        ({"OccurrenceId": FIRST, "Reason": 7}, FIRST),
        ({"JobId": JOB_ID}, None),
    ],
)
def test_a_cancellation_names_an_occurrence_and_never_a_job(fields, expected):
    assert read_cancellation(json.dumps(fields).encode()) == expected
