"""What a handler or a `JobRef` makes of a dispatch's data and of its result."""

import enum
import functools
import re
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple, NewType, TypedDict

import msgspec
import pydantic
import pytest

from milvaion_worker import InvalidRequestError, JobRef, Jobs
from milvaion_worker.client.dispatches import checked_dispatch
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.data.encoding import encode_result
from milvaion_worker.jobs.registration.target import target_of


@dataclass
class Line:
    sku: str
    count: int = 1


@dataclass
class Order:
    lines: list[Line] = field(default_factory=list)
    by_shop: dict[str, Line] = field(default_factory=dict)
    notes: Any = None


@dataclass
class GiftLine(Line):
    wrapping: str = "red"


class Mail(TypedDict):
    to: str


class Card(msgspec.Struct, tag=True, rename="camel"):
    last_digits: str


class Cash(msgspec.Struct, tag=True):
    change: int = 0


class Point(NamedTuple):
    x: int
    y: int


class Customer(pydantic.BaseModel):
    full_name: str = pydantic.Field(alias="fullName")

    @pydantic.computed_field
    def initial(self) -> str:
        return self.full_name[0]


class Open(pydantic.BaseModel, extra="allow"):
    customer: Customer | None = None


class Renaming(pydantic.BaseModel):
    count: int

    @pydantic.model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"count": data.get("amount")}


class Account(pydantic.BaseModel, extra="forbid"):
    user_id: int = pydantic.Field(0, serialization_alias="userId")
    plan: str = pydantic.Field("free", validation_alias="tariff")

    @pydantic.computed_field
    def is_paying(self) -> bool:
        return self.plan != "free"


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Colour(enum.StrEnum):
    RED = "12"


def send(job, data=None, **options):
    return checked_dispatch(target_of(job), data, {}, **options)


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (Order, Order([Line("a")], {"any key": Line("b")}, notes={"free": [{"form": 1}]})),
        (Order, {"Lines": [{"SKU": "a"}]}),
        (Order, None),
        (Card | Cash, Card("1234")),
        (Point, Point(1, 2)),
        (Customer, Customer(fullName="Ada")),
        (Open, {"extra": {"nested": 1}}),
        (Renaming, {"amount": 1}),
        (Login, {"password": "as text"}),
        (Customer, {"fullName": "**********"}),
        (dict, {"a": {"b": 1}}),
        (object, {"a": {"b": 1}}),
        (None, [{"a": 1}]),
    ],
)
def test_data_that_fits_is_sent_as_it_would_be_by_name(kind, data):
    assert send(JobRef("AJob", data=kind), data).raw_data == send("AJob", data).raw_data


@pytest.mark.parametrize(
    ("kind", "data", "problem"),
    [
        (Line, {"sku": "a", "cuont": 2}, r"no field 'cuont' at `\$`. Did you mean 'count'"),
        (Line, GiftLine("a"), "no field 'wrapping'"),
        (Line, {"count": 2}, "missing required field `sku`"),
        (Line, None, "missing required field `sku`"),
        (Line, {"sku": "a", "count": "secret"}, r"Expected `int`, got `str` - at `\$.count`"),
        (Order, {"Lines": [{"sku": "a", "x": 1}]}, r"no field 'x' at `\$.lines\[...\]`"),
        (Order, {"by_shop": {"secret": {"sku": "a", "x": 1}}}, "no field 'x'"),
        (Mail, {"to": "a", "cc": "b"}, "no field 'cc'"),
        (Card | Cash, {"type": "Cash", "lastDigits": "1"}, "no field 'lastDigits'"),
        (Customer, {"fullName": "Ada", "age": 1}, "no field 'age'"),
        (Open, {"customer": {"fullName": "Ada", "age": 1}}, "no field 'age'"),
        (Account, Account(), "writes 'userId' at `.`, and reads only 'user_id'"),
        (list[Login], [Login(password="hunter2")], "replaced a .* with asterisks"),
        (int, "12", "Expected `int`, got `str`"),
        (int, {"secret": 1}, "Expected `int`, got `object`"),
    ],
)
@pytest.mark.parametrize("by", ["handler", "reference"])
def test_a_misfit_or_an_unknown_field_is_refused_and_no_value_is_quoted(by, kind, data, problem):
    def handler(ctx, data: kind): ...

    (jobs := Jobs()).add_job("AJob", handler)
    job = handler if by == "handler" else JobRef("AJob", data=kind)

    with pytest.raises(InvalidRequestError, match=f"does not fit AJob: .*{problem}") as caught:
        send(job, data, max_attempts=2)

    assert not re.search("['`.]secret|hunter2", str(caught.value))
    assert send("AJob", data).target.name == jobs._definitions["ajob"].name


def test_a_handlers_default_and_its_schema_count_and_one_without_data_takes_none():
    jobs = Jobs()
    some = jobs.job("SomeJob")(lambda ctx, limit=10: None)
    ruled = jobs.job("RuledJob", data_schema={"type": "integer", "minimum": 1})(lambda ctx: None)
    bare = jobs.job("BareJob")(lambda ctx: None)

    assert [send(some).raw_data, send(ruled, 1).raw_data] == ["null", "1"]
    with pytest.raises(InvalidRequestError, match="minimum"):
        send(ruled, 0)
    with pytest.raises(InvalidRequestError, match="takes no data"):
        send(bare, {"n": 1})


def test_a_handler_is_found_as_a_method_as_an_object_and_under_a_later_decorator():
    @dataclass
    class Mailer:
        def __call__(self, ctx): ...

        def bounce(self, ctx): ...

    jobs, mailer = Jobs(), Mailer()
    jobs.add_job("MailJob", mailer)
    jobs.add_job("BounceJob", mailer.bounce)
    wrapped = functools.cache(jobs.job("CachedJob")(lambda ctx: None))

    names = [target_of(job).name for job in (mailer, mailer.bounce, wrapped)]

    assert names == ["MailJob", "BounceJob", "CachedJob"]


def test_a_function_that_is_no_job_or_two_jobs_is_refused():
    def handler(ctx): ...

    with pytest.raises(InvalidRequestError, match="handler is not the handler of any job"):
        target_of(handler)

    first, second = Jobs(), Jobs()
    first.add_job("FastJob", handler)
    second.add_job("SlowJob", handler)

    with pytest.raises(InvalidRequestError, match=r"of 'FastJob' at .* and of 'SlowJob' at "):
        target_of(handler)
    assert target_of(handler, second._definitions.values()).name == "SlowJob"


def round_trip(kind, value):
    return target_of(JobRef("AJob", result=kind)).result_decoder.decode(encode_result(value))


@pytest.mark.parametrize("kind", [str, str | None, NewType("Id", str), str | Line])
@pytest.mark.parametrize("text", ["12", "null", "true", '"quoted"', "[1]", " 1.50", "NaN", "", "a"])
def test_text_comes_back_as_it_was_returned(kind, text):
    assert round_trip(kind, text) == text


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, 12),
        (float, 1e22),
        (bool, False),
        (bytes, b"\xff12"),
        (Decimal, Decimal("0.10000000000000000001")),
        (uuid.UUID, uuid.UUID(int=1)),
        (datetime, datetime(2030, 1, 1, tzinfo=UTC)),
        (Colour, Colour.RED),
        (Literal["1", "2"], "1"),
        (Line | None, None),
        (str | Line, Line("a")),
        (dict[int, tuple[str, ...]], {1: ("12",)}),
        (Order, Order([Line("12")])),
        (Card | Cash, Cash()),
        (Line | GiftLine, GiftLine("a")),
        (Order | Line | None, Line("a")),
        (Customer | Account, Account(user_id=5)),
        (dict[str, Account], {"userId": Account(user_id=5, tariff="pro")}),
        (Customer, Customer(fullName="Ada")),
        (list[Path], [Path("12")]),
        (Path, Path("a/12")),
    ],
)
def test_a_result_comes_back_with_its_declared_type(kind, value):
    result = round_trip(kind, value)

    assert (result, type(result)) == (value, type(value))


def test_a_result_with_no_usable_type_is_read_as_by_name():
    def handler(ctx) -> Jobs: ...

    (jobs := Jobs()).add_job("AJob", handler)

    assert [round_trip(kind, "12") for kind in (None, Any)] == [12, 12]
    assert target_of(handler, jobs._definitions.values()).result_decoder.decode("12") == 12


@pytest.mark.parametrize(
    ("kind", "value", "problem"),
    [(Line, {"count": 1}, "`sku`"), (int, "twelve", "got `str`"), (list[int], ["1"], r"\$\[0\]")],
)
def test_a_result_that_does_not_fit_says_where(kind, value, problem):
    with pytest.raises(UnfitData, match=problem):
        round_trip(kind, value)
