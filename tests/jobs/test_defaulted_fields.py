"""A field that was left at its default goes on with the rest of the data."""

import json
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import attrs
import msgspec
import pydantic
import pytest

from milvaion_worker.jobs.data.dispatch_data import dispatch_data
from milvaion_worker.jobs.data.encoding import encode_log_data, to_plain
from milvaion_worker.testing import run_job
from tests.jobs.definitions import received

WHOLE = {"a": 1, "b": "x"}


@dataclass
class Plain:
    a: int
    b: str = "x"


@dataclass(frozen=True)
class Frozen:
    a: int
    b: str = "x"


@dataclass(slots=True)
class Slotted:
    a: int
    b: str = "x"


@dataclass
class WithFactory:
    a: int
    b: str = field(default_factory=lambda: "x")


@dataclass
class Inherited(Plain):
    limit: ClassVar[int] = 3


@dataclass
class OutsideInit:
    a: int
    b: str = field(default="x", init=False)


@dataclass
class Base:
    a: int
    b: str = "base"


class Overriding(Base):
    b = "x"


@dataclass
class InDataclass:
    inner: object


class InStruct(msgspec.Struct, frozen=True, tag="in", rename="pascal"):
    inner: object


class InRow(msgspec.Struct, array_like=True):
    inner: object


class InTuple(NamedTuple):
    inner: object


@attrs.define
class InAttrs:
    inner: object


class InModel(pydantic.BaseModel):
    inner: Frozen


def decoded(kind):
    return received(kind, '{"a": 1}')


@pytest.mark.parametrize(
    "kind", [Plain, Frozen, Slotted, WithFactory, Inherited, OutsideInit, Overriding]
)
def test_a_decoded_dataclass_is_returned_whole(worker, kind):
    @worker.job("EchoJob")
    def echo(ctx, data: kind):
        return data

    assert run_job(worker, "EchoJob", {"a": 1}).result == WHOLE


def test_it_is_dispatched_scheduled_and_logged_whole():
    assert json.loads(dispatch_data(decoded(Plain))) == WHOLE
    assert encode_log_data(decoded(Plain)) == WHOLE


def test_the_handler_finds_the_defaults_in_vars():
    (data,) = received(list[Plain], '[{"a": 1}]')

    assert vars(data) == WHOLE


def test_a_dataclass_may_refer_to_itself():
    @dataclass
    class Ring(Plain):
        next: object = None

        def __post_init__(self):
            self.next = self

    ring = decoded(Ring)

    assert vars(ring) == WHOLE | {"next": ring}


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda inner: [{"k": (inner,)}], [{"k": [WHOLE]}]),
        (lambda inner: {inner}, [WHOLE]),
        (lambda inner: MappingProxyType({"k": inner}), {"k": WHOLE}),
        (InDataclass, {"inner": WHOLE}),
        (InStruct, {"type": "in", "Inner": WHOLE}),
        (InRow, [WHOLE]),
        (InTuple, [WHOLE]),
        (InAttrs, {"inner": WHOLE}),
        (lambda inner: InModel(inner=inner), {"inner": WHOLE}),
    ],
)
def test_one_that_the_app_decoded_itself_is_sent_whole_from_inside_any_value(wrap, expected):
    assert to_plain(wrap(msgspec.convert({"a": 1}, Frozen))) == expected


def test_what_a_type_leaves_out_on_purpose_stays_out():
    class Sparse(msgspec.Struct, omit_defaults=True):
        inner: Frozen = Frozen(1)

    @dataclass
    class Patch:
        name: str | msgspec.UnsetType = msgspec.UNSET
        later: int = field(init=False)
        _token: str = field(default="s3cret", init=False)

    missing = object()

    @dataclass
    class Lookup:
        key: Any = missing

    assert to_plain([Sparse(), Patch(), msgspec.convert({}, Lookup)]) == [{}, {}, {}]
