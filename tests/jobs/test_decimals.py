"""Numbers reach a `Decimal` with the digits that were sent, as .NET sends money."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import msgspec
import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field

from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.options import JobOptions
from milvaion_worker.testing import LocalScheduler
from tests.jobs.definitions import received
from tests.support.waiting import DEADLINE

BIG = "99999999999999.99"


@dataclass
class AsDataclass:
    total: Decimal
    rate: float = 0.0
    note: Any = None


class AsTypedDict(TypedDict):
    total: Decimal
    rate: float
    note: Any


class AsStruct(msgspec.Struct):
    total: Decimal
    rate: float
    note: Any


class AsModel(BaseModel):
    total: Decimal
    rate: float
    note: Any


class AsStrictModel(AsModel, strict=True):
    pass


class Pair(NamedTuple):
    rate: float
    total: Decimal


class Payment(msgspec.Struct, tag=True, rename="pascal"):
    amount: Decimal


class Reading(msgspec.Struct, tag=True, rename="pascal"):
    amount: float


class Row(msgspec.Struct, tag=True, array_like=True):
    amount: Decimal


class PaymentModel(BaseModel):
    kind: Literal["payment"]
    amount: Decimal


class ReadingModel(BaseModel):
    kind: Literal["reading"]
    amount: float


class Aliased(BaseModel, populate_by_name=True):
    amount: Decimal = Field(validation_alias=AliasChoices("Amount", AliasPath("sums", 1)))


class Account(BaseModel):
    balance: Decimal | None = None
    parts: list["Account"] = []


def received_by_model(kind, text):
    return received(pydantic.RootModel[kind], text).root


@pytest.mark.parametrize("kind", [AsDataclass, AsTypedDict, AsStruct, AsModel, AsStrictModel])
@pytest.mark.parametrize("number", [BIG, "19.90", "1.5E+400", "0.1234567890123456789012345678901"])
def test_a_decimal_field_is_exact_and_other_fields_get_floats(kind, number):
    data = received(kind, f'{{"total": {number}, "rate": 19.90, "note": {{"a": [19.90]}}}}')

    assert repr(data) == repr(kind(total=Decimal(number), rate=19.9, note={"a": [19.9]}))


@pytest.mark.parametrize("receive", [received, received_by_model])
@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (Decimal | None, "19.90", Decimal("19.90")),
        (list[int | Decimal], "[1, 19.9, 19.90]", [1, Decimal("19.9"), Decimal("19.90")]),
        (Decimal | float, "19.90", 19.9),
        (dict, '{"a": 19.90}', {"a": 19.9}),
        (dict[str, set[Decimal]], '{"a": [19.90]}', {"a": {Decimal("19.90")}}),
        (tuple[Any, Decimal], "[19.90, 19.90]", (19.9, Decimal("19.90"))),
        (tuple[Decimal, ...], "[1.0, 1.00]", (Decimal("1.0"), Decimal("1.00"))),
        (Pair, "[19.90, 19.90]", Pair(19.9, Decimal("19.90"))),
        (list[AsDataclass], '[{"total": 19.90}]', [AsDataclass(Decimal("19.90"))]),
        (
            list[Account | None],
            f'[{{"parts": [{{"balance": {BIG}}}]}}]',
            [Account(parts=[Account(balance=BIG)])],
        ),
    ],
)
def test_decimals_are_found_at_any_depth(receive, kind, text, expected):
    assert repr(receive(kind, text)) == repr(expected)


def test_the_tag_of_a_struct_decides_between_decimal_and_float():
    text = '[{"type": "Payment", "Amount": 1.10}, {"type": "Reading", "Amount": 1.10}]'

    data = received(list[Payment | Reading], text)

    assert [repr(item.amount) for item in data] == ["Decimal('1.10')", "1.1"]
    assert str(received(Row, '["Row", 1.10]').amount) == "1.10"


@pytest.mark.parametrize("discriminator", [None, "kind"])
def test_the_literal_of_a_model_decides_between_decimal_and_float(discriminator):
    kind = Annotated[PaymentModel | ReadingModel, Field(discriminator=discriminator)]
    text = '[{"kind": "payment", "amount": 1.10}, {"kind": "reading", "amount": 1.10}]'

    data = received_by_model(list[kind], text)

    assert [repr(item.amount) for item in data] == ["Decimal('1.10')", "1.1"]


@pytest.mark.parametrize("text", ['{"amount": 1.10}', '{"Amount": 1.10}', '{"sums": [0.5, 1.10]}'])
def test_a_models_aliases_are_followed(text):
    assert str(received(Aliased, text).amount) == "1.10"


def test_a_models_rules_judge_the_exact_number():
    kind = Annotated[Decimal, Field(le=Decimal("99999999999999.98"))]

    with pytest.raises(UnfitData, match="less_than_equal"):
        received_by_model(kind, BIG)


def from_german(value):
    return value.replace(".", "").replace(",", ".") if isinstance(value, str) else value


@pytest.mark.parametrize(
    ("validator", "expected"),
    [
        (pydantic.BeforeValidator(from_german), "19.90"),
        (pydantic.WrapValidator(lambda value, handler: handler(from_german(value))), "19.90"),
        (pydantic.PlainValidator(lambda value: Decimal(str(from_german(value)))), "19.90"),
        (pydantic.AfterValidator(lambda value: value * 2), "39.80"),
        (pydantic.BeforeValidator(lambda value: round(value)), "20"),
    ],
)
def test_a_fields_validator_sees_a_number_and_can_keep_its_digits(validator, expected):
    (amount,) = received_by_model(list[Annotated[Decimal, validator]], "[19.90]")

    assert str(amount) == expected


def test_a_models_validator_can_compute_with_numbers_and_move_them():
    class Order(BaseModel):
        price: Decimal
        doubled: float
        note: Any
        mode: str
        token: pydantic.SecretStr | None = None

        @pydantic.model_validator(mode="before")
        @classmethod
        def unwrap(cls, data, info):
            price = data["payload"]["price"]
            return {"price": price, "doubled": 2 * price, "note": data["note"], "mode": info.mode}

    order = received(Order, f'{{"payload": {{"price": {BIG}}}, "note": [19.90]}}')

    assert (str(order.price), order.doubled, order.mode) == (BIG, 2 * float(BIG), "json")
    assert type(order.note[0]) is float


def test_a_models_own_init_sees_a_number():
    class Order(BaseModel):
        price: Decimal

        def __init__(self, price):
            super().__init__(price=from_german(price))

    assert str(received(Order, '{"price": 19.90}').price) == "19.90"


def test_a_strict_model_with_a_validator_still_takes_a_date_as_text():
    class Invoice(BaseModel, strict=True):
        due: date
        total: Decimal
        fee: Annotated[Decimal, pydantic.BeforeValidator(lambda value: Decimal(str(value)))]

    invoice = received(Invoice, f'{{"due": "2026-01-31", "total": {BIG}, "fee": 1.5}}')

    assert invoice == Invoice(due=date(2026, 1, 31), total=Decimal(BIG), fee=Decimal("1.5"))


def test_a_number_never_becomes_text():
    assert received_by_model(Decimal | str, BIG) == Decimal(BIG)
    with pytest.raises(UnfitData, match=r"Expected `str`, got `float` - at `\$\[1\]`"):
        received(tuple[Decimal, str], "[1.5, 1.5]")


@pytest.mark.parametrize(
    ("schema", "fits", "unfit"),
    [
        ({"multipleOf": 0.01}, "19.99", "19.991"),
        ({"multipleOf": 0.01}, "1e300", "1e999999"),
        ('{"maximum": 99999999999999.98}', "99999999999999.98", BIG),
        ({"enum": [19.9]}, "19.90", "19.900000000000000001"),
        ({"type": "integer"}, "1.0", "1.000000000000000001"),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "type": "integer"}, "1", "1.0"),
    ],
)
def test_a_data_schema_judges_the_exact_number(schema, fits, unfit):
    assert repr(received(Any, fits, data_schema=schema)) == repr(json.loads(fits))
    with pytest.raises(UnfitData):
        received(Any, unfit, data_schema=schema)


def test_what_a_hook_changes_counts_and_the_rest_stays_exact():
    def handler(ctx, sums: list[Decimal]):
        pass

    definition = JobDefinition("PayJob", handler, JobOptions())

    (sums,) = definition.arguments_for([19.9, 2.5, 3.5], "[19.90, 1.50]")

    assert list(map(str, sums)) == ["19.90", "2.5", "3.5"]


def test_a_dispatched_decimal_arrives_as_it_was(worker):
    @worker.job("PayJob")
    def pay(ctx, invoice: AsDataclass):
        return [invoice.total]

    with LocalScheduler(worker, isolated=False) as client:
        run = client.dispatch("PayJob", AsDataclass(Decimal(BIG)), max_attempts=1)

        assert run.wait(DEADLINE).result == [BIG]
