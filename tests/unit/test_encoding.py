import enum
import json
import math
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import PurePosixPath

import numpy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milvaion_worker.jobs.data.encoding import (
    UnsendableResult,
    encode_log_data,
    encode_result,
)
from milvaion_worker.jobs.running.tracebacks import describe_exception
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.text import clean, format_time, shorten

any_text = st.text(st.characters() | st.sampled_from("\x00\ud800\udfff"), max_size=12)
any_value = st.recursive(
    st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)


class Colour(enum.StrEnum):
    RED = "red"


@dataclass
class Parcel:
    due: date
    colour: Colour


class Invoice(pydantic.BaseModel):
    total_due: float = pydantic.Field(alias="totalDue")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


def assert_storable(value):
    """Fails on NUL, a lone surrogate, NaN or infinity anywhere in a JSON value."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
    assert "\\u0000" not in text.replace("\\\\", "")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def circular():
    value = []
    value.append(value)
    return value


def test_only_nul_and_lone_surrogates_are_replaced():
    assert clean("a\x00b\ud800c\udfff\n\té😀") == "a\ufffdb\ufffdc\ufffd\n\té😀"


def test_a_long_text_keeps_its_start_and_its_end():
    short = shorten("ValueError" + "x" * 500 + "line 7", 60)

    assert len(short) == 60
    assert short.startswith("ValueError")
    assert short.endswith("line 7")
    assert shorten("x" * 60, 60) == "x" * 60


def test_a_time_is_written_in_utc_with_a_literal_z():
    moment = datetime.fromisoformat("2026-12-14T12:00:04.2+03:00")

    assert format_time(moment) == format_time(moment.timestamp()) == "2026-12-14T09:00:04.200Z"


@pytest.mark.parametrize(
    ("value", "result"),
    [
        (None, None),
        ('{"already": "json"}', '{"already": "json"}'),
        ("a\x00\ud800", "a\ufffd\ufffd"),
        (0, "0"),
        (False, "false"),
        ({"é": (1, None)}, '{"é":[1,null]}'),
        ({1: "\ud800", "\x00": 2}, '{"1":"\ufffd","\ufffd":2}'),
        ([math.nan, math.inf], "[null,null]"),
        (Colour.RED, '"red"'),
        (Parcel(date(2026, 12, 14), Colour.RED), '{"due":"2026-12-14","colour":"red"}'),
        ([datetime(2026, 12, 14, tzinfo=UTC)], '["2026-12-14T00:00:00Z"]'),
        ([Decimal("1.10"), PurePosixPath("/a")], '["1.10","/a"]'),
        ([uuid.UUID(int=1)], '["00000000-0000-0000-0000-000000000001"]'),
        (
            [Invoice(totalDue=2.5), Invoice(totalDue=math.nan)],
            '[{"totalDue":2.5},{"totalDue":null}]',
        ),
        ([numpy.array([1.5, math.nan]), numpy.int64(3), numpy.float64(2)], "[[1.5,null],3,2.0]"),
    ],
    ids=ascii,
)
def test_a_result_is_its_own_text_or_json(value, result):
    assert encode_result(value) == result


@given(any_value)
def test_any_result_and_any_log_data_can_be_stored(value):
    assert_storable(json.loads(encode_result([value])))
    data = encode_log_data(value)
    assert_storable(data)
    assert "omitted" not in data


@pytest.mark.parametrize(
    "value", [object(), {"f": print}, circular(), nested(100_000)], ids=lambda v: type(v).__name__
)
def test_a_result_without_a_json_form_says_so(value):
    with pytest.raises(UnsendableResult, match="cannot be encoded as JSON"):
        encode_result(value)


@pytest.mark.parametrize(("character", "size"), [("x", 1), ("é", 2), ('"', 2)])
def test_the_limit_on_a_result_counts_bytes_as_they_travel(character, size):
    largest = character * (limits.RESULT_BYTES // size)

    assert encode_result(largest) == largest
    with pytest.raises(UnsendableResult, match=r"too large.*limit is 900,000"):
        encode_result(largest + character)


def test_log_data_is_always_an_object():
    assert encode_log_data([1]) == {"value": [1]}
    assert encode_log_data({"error": Unprintable()}) == {"error": "<unprintable Unprintable>"}


def test_log_data_that_cannot_be_sent_is_replaced_by_a_note():
    assert "the limit is 64,000" in encode_log_data({"text": "x" * 70_000})["omitted"]
    assert "not encodable" in encode_log_data(circular())["omitted"]


def test_log_data_nests_no_deeper_than_the_scheduler_reads():
    text = json.dumps(encode_log_data(nested(100)))

    assert "nested too deeply" in text
    assert text.count("[") < 60


def test_an_exception_with_a_broken_str_is_still_described():
    try:
        raise Unprintable from ValueError("bad\x00\ud800")
    except Unprintable as error:
        raised = describe_exception(error)

    assert raised.message == "<unprintable Unprintable>"
    assert raised.cause == "ValueError: bad\ufffd\ufffd"
    assert raised.location.startswith("test_encoding.py:")
    assert_storable(raised.traceback)
